"""The committed dashboards' queries, on a real Prometheus behind the real Collector."""

import math
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import wakeline
from tests.stack import dashboards
from tests.stack.dashboards import BOARDS, fill, values
from tests.stack.rig.process import ROOT, eventually

DEMO = "demo-traffic"
DOCS = (ROOT / "docs/stack.md").read_text()

ONE_CALL = """
import sys, wakeline
service, tokens = sys.argv[1], int(sys.argv[2])
wakeline.instrument(service, prices={"acme-1": {"input": 3.0, "output": 15.0}})
with wakeline.agent("one-shot"), wakeline.model("acme-1", provider="acme") as call:
    call.usage(input=1000 + 37 * tokens, output=tokens)
"""

# As Pydantic AI does, a framework records the standard metrics on the program's own provider.
WITH_A_FRAMEWORK = """
import sys, wakeline
from opentelemetry import metrics
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import Resource

readers = [PeriodicExportingMetricReader(OTLPMetricExporter())]
metrics.set_meter_provider(MeterProvider(readers, Resource.create({"service.name": sys.argv[1]})))
wakeline.instrument(sys.argv[1])
with wakeline.model("acme-1", provider="acme") as call:
    call.usage(input=100, output=20)

meter = metrics.get_meter("a-framework")
labels = {"gen_ai.request.model": "acme-1", "gen_ai.operation.name": "chat"}
usage = meter.create_histogram("gen_ai.client.token.usage", "{token}")
usage.record(100, {**labels, "gen_ai.token.type": "input"})
usage.record(20, {**labels, "gen_ai.token.type": "output"})
duration = meter.create_histogram("gen_ai.client.operation.duration", "s")
duration.record(1, {**labels, "error.type": "Timeout"})
"""


def python(collector, *arguments, **env):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("OTEL_", "WAKELINE_"))}
    env = {**inherited, "OTEL_EXPORTER_OTLP_ENDPOINT": collector.http_url, **env}
    subprocess.run([sys.executable, *map(str, arguments)], env=env, check=True)


@pytest.fixture(scope="module")
def traffic(collector, prometheus, tmp_path_factory):
    data = str(tmp_path_factory.mktemp("data"))
    script = ROOT / "examples/traffic.py"
    python(collector, script, "--rounds", 1, "--service", DEMO, WAKELINE_DATA_DIR=data)
    eventually(lambda: prometheus.query(f'wakeline_dropped_total{{service_name="{DEMO}"}}'))
    eventually(lambda: prometheus.query("otelcol_receiver_accepted_spans"))


def shown(prometheus, board, title, service, **variables):
    (target,) = dashboards.panel(board, title)["targets"]
    query = fill(target["expr"], service=service, **variables)
    return sum(value for _, value in prometheus.query(query))


@pytest.mark.parametrize("board", sorted(BOARDS))
def test_every_query_has_data_after_the_demo_traffic(board, traffic, prometheus):
    empty = []
    for panel in dashboards.panels(board):
        for target in (target for target in panel["targets"] if "expr" in target):
            result = prometheus.query(fill(target["expr"], service=DEMO))
            legend = set(re.findall(r"\{\{(\w+)\}\}", target["legendFormat"]))
            if not any(math.isfinite(v) and legend <= set(labels) for labels, v in result):
                empty.append((panel["title"], target["refId"]))
    assert empty == []


def test_the_variables_offer_what_the_traffic_used(traffic, prometheus):
    offered = {}
    for variable in BOARDS["overview"]["templating"]["list"]:
        query = fill(variable["query"], service=DEMO)
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", query).groups()
        offered[variable["name"]] = prometheus.api(f"label/{label}/values", **{"match[]": selector})

    assert DEMO in offered["service"]
    assert offered["agent"] == [
        "cleanup",
        "poller",
        "researcher",
        "router",
        "support",
        "translator",
    ]
    assert offered["model"] == ["claude-haiku-4-5", "gpt-4o", "gpt-4o-mini", "in-house-7b"]
    haiku = {"agent": "researcher", "model": "claude-haiku-4-5"}
    assert shown(prometheus, "overview", "Tokens", DEMO, **haiku) == 3 * 6400
    assert shown(prometheus, "overview", "Approvals waiting", DEMO) == 1


def test_exemplars_lead_to_real_traces(traffic, prometheus, jaeger):
    (target,) = dashboards.panel("models", "Call duration, 95th percentile")["targets"]
    found = prometheus.api("query_exemplars", query=fill(target["expr"], service=DEMO))
    trace_id = next(values(found, "trace_id"))
    assert eventually(lambda: jaeger.trace(trace_id))[0].resource["service.name"] == DEMO


def test_links_and_documented_searches_name_what_spans_really_carry(traffic, jaeger):
    """Tempo is not run, so each name in a search is looked for in the traffic's spans."""
    text = " ".join([*dashboards.traceql_queries(), DOCS])
    attributes = set(re.findall(r"[{&|(] ?span\.([\w.]+)", text))
    events = set(re.findall(r'event:name = "(.*?)"', text))
    assert attributes
    assert events

    def nothing_is_missing():
        spans = jaeger.search(DEMO)
        assert attributes - {name for span in spans for name in span.attributes} == set()
        assert events - {name for span in spans for name, _ in span.events} == set()
        return True

    eventually(nothing_is_missing, timeout=10)


def test_the_documented_jaeger_searches_find_the_traffic(traffic, jaeger):
    searches = re.findall(r"^\|.*?\| `([^`{]+=[^`]+)` \| `\{", DOCS, re.M)
    run_id = eventually(lambda: jaeger.search(DEMO))[0].attributes["wakeline.run.id"]
    assert len(searches) > 5
    for search in searches:
        tags = dict(tag.split("=") for tag in search.replace("=ID", f"={run_id}").split())
        found = eventually(lambda tags=tags: jaeger.tagged(DEMO, tags), timeout=10)
        assert len(found) < len(jaeger.tagged(DEMO, {})), search


def test_the_documented_promql_gives_the_dashboards_total(traffic, prometheus):
    (query,) = re.findall(r"```promql\n(.*?)```", DOCS, re.S)
    ((_, total),) = prometheus.query(query)
    assert total == pytest.approx(shown(prometheus, "overview", "Cost", ".*"))


def test_the_alerts_run_on_series_that_exist(traffic, prometheus):
    rules = prometheus.api("rules")["groups"][0]["rules"]
    known = prometheus.api("label/__name__/values")
    for rule in rules:
        prometheus.query(rule["query"])
        for name in re.findall(r"\b(?:wakeline|otelcol)_\w+(?=[\[{ )])(?<!_signal)", rule["query"]):
            assert name in known, rule["name"]
        for pattern in re.findall(r'__name__=~"(.*?)"', rule["query"]):
            assert any(re.fullmatch(pattern, name) for name in known), rule["name"]


@pytest.mark.timeout(300)
def test_totals_equal_the_stores_after_50_one_call_processes(
    collector, prometheus, service, tmp_path
):
    def one_call(number):
        env = {"WAKELINE_STORE": str(tmp_path / "w.db")}
        if number % 5 == 0:
            env["OTEL_EXPORTER_OTLP_ENDPOINT"] = collector.grpc_url
            env["OTEL_EXPORTER_OTLP_PROTOCOL"] = "grpc"
        python(collector, "-c", ONE_CALL, service, number, **env)

    with ThreadPoolExecutor(5) as pool:
        list(pool.map(one_call, range(50)))

    wakeline.instrument(store=tmp_path / "w.db")
    runs = wakeline.list_runs(limit=100)
    assert len(runs) == 50
    tokens = sum(run.usage.input + run.usage.output for run in runs)
    cost = sum(run.cost for run in runs)
    eventually(lambda: shown(prometheus, "overview", "Runs", service) == 50)
    assert shown(prometheus, "overview", "Tokens", service) == tokens
    assert shown(prometheus, "overview", "Cost", service) == pytest.approx(cost, rel=1e-9)

    # However the time is cut up, a graph's bars add up to the same total.
    (target,) = dashboards.panel("overview", "Cost by agent")["targets"]
    query, now = fill(target["expr"], service=service, __interval="2s"), int(time.time())
    (series,) = prometheus.api("query_range", query=query, start=now - 600, end=now + 4, step=2)[
        "result"
    ]
    assert len(series["values"]) > 1
    assert sum(float(value) for _, value in series["values"]) == pytest.approx(cost, rel=1e-9)


def test_a_frameworks_own_standard_metrics_are_left_out(collector, prometheus, service, tmp_path):
    python(collector, "-c", WITH_A_FRAMEWORK, service, WAKELINE_STORE=str(tmp_path / "w.db"))

    from_both = f'sum(gen_ai_client_token_usage_sum{{service_name="{service}"}})'
    eventually(lambda: prometheus.query(from_both) == [({}, 240)])
    assert shown(prometheus, "overview", "Tokens", service) == 120
    assert shown(prometheus, "models", "Tokens by type", service) == 120
    assert shown(prometheus, "overview", "Model errors", service) == 0


def test_a_long_lived_process_counts_only_what_fell_in_the_time_range(
    collector, prometheus, service
):
    wakeline.instrument(service, endpoint=collector.http_url)

    def spend(tokens, total):
        with wakeline.model("acme-1", provider="acme") as call:
            call.usage(input=tokens)
        assert wakeline.flush()
        eventually(lambda: shown(prometheus, "overview", "Tokens", service) == total)

    spend(1000, total=1000)
    between = time.time()
    spend(7, total=1007)

    (target,) = dashboards.panel("overview", "Tokens")["targets"]
    query = fill(target["expr"], service=service, __range_s="60")
    (result,) = prometheus.api("query", query=query, time=between + 60)["result"]
    assert result["value"][1] == "7"
