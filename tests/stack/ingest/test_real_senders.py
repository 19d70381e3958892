"""The Vercel AI SDK under Node, and the Collector, send to `wakeline serve`."""

import json
import os
import re
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

import wakeline
from tests.stack.rig.process import ROOT, Server, eventually, free_address, installed, port_of
from tests.support.commands import scripted_model
from tests.web.server import INGEST_TOKEN, contents, serving

[SNIPPET] = re.findall(r"```ts\n(.*?)```", (ROOT / "docs" / "web.md").read_text(), re.S)
VARIANTS = {
    "json": SNIPPET,
    "protobuf": SNIPPET.replace("otlp-http", "otlp-proto"),
    "older spans": SNIPPET.replace("{ OpenTelemetry }", "{ LegacyOpenTelemetry as OpenTelemetry }"),
}


@pytest.fixture
def store(request, monkeypatch):
    if request.param == "postgres":
        monkeypatch.setenv("WAKELINE_STORE", request.getfixturevalue("postgres_url"))


def run_agents(url, variant="json", **variables):
    """Gives each agent's usage, as the SDK counted it."""
    Path("node_modules").symlink_to(installed("node/node_modules"))
    Path("package.json").write_text('{"type": "module"}')
    Path("tracing.ts").write_text(VARIANTS[variant])
    shutil.copy(Path(__file__).with_name("agent.ts"), ".")
    env = {
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{url}/v1/traces",
        "OTEL_EXPORTER_OTLP_TRACES_HEADERS": f"Authorization=Bearer%20{INGEST_TOKEN}",
    }
    with scripted_model() as model:
        command = [installed("bin/node"), "agent.ts", model]
        return json.loads(subprocess.check_output(command, env=os.environ | env | variables))


def check_runs(counted):
    runs = wakeline.list_runs()
    assert sorted(run.agent for run in runs) == ["streamer", "support"]
    for run in runs:
        read, written = (counted[run.agent][name] for name in ("inputTokens", "outputTokens"))
        assert (run.status, run.model_calls, run.tool_calls) == ("completed", 2, 1)
        assert (run.usage.input, run.usage.output) == (read, written)
        assert run.cost == pytest.approx((0.15 * read + 0.60 * written) / 1e6)
        assert run.trust.evidence > 0
        assert "tool find_order" in wakeline.get_trace(run.id).pretty()
    [row] = wakeline.costs(by=["provider", "model"])
    assert (row.key, row.calls) == ({"provider": "openai", "model": "gpt-4o-mini"}, 4)
    assert row.cost == pytest.approx(sum(run.cost for run in runs))
    return True


@pytest.mark.parametrize(
    ("store", "variant", "compression", "content"),
    [
        ("sqlite", "json", "none", False),
        ("sqlite", "protobuf", "gzip", True),
        ("sqlite", "older spans", "none", False),
        ("postgres", "json", "gzip", True),
        ("postgres", "protobuf", "none", False),
        ("postgres", "older spans", "none", True),
    ],
    indirect=["store"],
)
def test_an_agent_in_typescript_gets_runs_costs_and_scores(store, variant, compression, content):
    with serving(kill=True, WAKELINE_CAPTURE_CONTENT=str(content)) as url:
        counted = run_agents(url, variant, OTEL_EXPORTER_OTLP_COMPRESSION=compression)
    check_runs(counted)
    assert [text in contents() for text in ("A-1042", "on Monday")] == [content] * 2


def collector_for(address, encoding):
    """It sends each span in a request of its own, several at a time, until it is taken."""
    receiver, health = free_address(), free_address()
    exporter = {
        "endpoint": f"http://{address}",
        "encoding": encoding,
        "headers": {"Authorization": f"Bearer {INGEST_TOKEN}"},
        "retry_on_failure": {"initial_interval": "200ms", "max_interval": "500ms"},
        "sending_queue": {"batch": {"sizer": "items", "min_size": 1, "max_size": 1}},
    }
    config = {
        "receivers": {"otlp": {"protocols": {"http": {"endpoint": receiver}}}},
        "exporters": {"otlp_http": exporter},
        "extensions": {"health_check": {"endpoint": health}},
        "service": {
            "extensions": ["health_check"],
            "pipelines": {"traces": {"receivers": ["otlp"], "exporters": ["otlp_http"]}},
            "telemetry": {"metrics": {"level": "none"}},
        },
    }
    Path("collector.yaml").write_text(json.dumps(config))
    command = [installed("bin/otelcol"), "--config", "collector.yaml"]
    return Server(Path.cwd(), command, health=f"http://{health}"), f"http://{receiver}"


@pytest.mark.parametrize(
    ("store", "encoding"), [("sqlite", "json"), ("postgres", "proto")], indirect=["store"]
)
def test_the_collector_delivers_all_through_an_outage(store, encoding, request):
    """On SQLite the server is down at first, and on PostgreSQL the database."""
    address = free_address()
    collector, url = collector_for(address, encoding)
    server = serving("--port", port_of(address))
    with collector, ExitStack() as running:
        if "WAKELINE_STORE" in os.environ:
            running.enter_context(server)
            (postgres := request.getfixturevalue("postgres")).stop()
            try:
                counted = run_agents(url)
                eventually(lambda: "The store cannot be written now" in collector.log.read_text())
            finally:
                postgres.start()
        else:
            counted = run_agents(url)
            running.enter_context(server)
        eventually(lambda: check_runs(counted))
    assert "Dropping data" not in collector.log.read_text()
    assert "Partial success" not in collector.log.read_text()
