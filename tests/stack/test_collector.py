"""The shipped Collector configurations, under faults and in production."""

import contextlib
import json
import re
import signal
import subprocess

import openai
import pytest
import yaml
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import wakeline
from tests.stack.rig.backends import Collector
from tests.stack.rig.process import CONFIG, ROOT, eventually, installed
from tests.support.commands import scripted_model
from wakeline.schema import attributes

SECRET = "swordfish-7731"


@pytest.fixture
def start_collector(tmp_path_factory, jaeger, trace_sink, prometheus):
    def start(overlay=None):
        folder = tmp_path_factory.mktemp("collector")
        backends = {"jaeger": jaeger, "tempo": trace_sink, "prometheus": prometheus}
        return stack.enter_context(Collector(folder, overlay=overlay, **backends))

    with contextlib.ExitStack() as stack:
        yield start
        wakeline.shutdown()


@wakeline.agent
def healthy(question=SECRET):
    with wakeline.model("acme-1", provider="acme") as call:
        call.usage(input=10, output=0)
    return question


def send(runs):
    for _ in range(runs):
        healthy()
    assert wakeline.flush()


def test_no_trace_is_lost_when_jaeger_and_then_the_collector_restart(
    start_collector, jaeger, trace_sink, service
):
    collector = start_collector()
    wakeline.instrument(service, endpoint=collector.http_url)

    send(40)
    jaeger.stop()  # with those still on their way
    try:
        send(40)
        eventually(lambda: len(trace_sink.spans(service)) >= 160)  # the other back end carries on
        collector.stop(signal.SIGKILL)  # what it acknowledged is on its disk
        collector.start()
        send(40)
    finally:
        jaeger.start()
    send(40)

    stored = {run.trace_id for run in wakeline.list_runs(limit=1000)}
    assert len(stored) == 160
    eventually(lambda: len({span.span_id for span in jaeger.search(service)}) == 320)
    assert {span.trace_id for span in jaeger.search(service)} == stored


def test_metrics_wait_for_prometheus(collector, prometheus, service):
    wakeline.instrument(service, endpoint=collector.http_url)
    prometheus.stop()
    try:
        send(3)
    finally:
        prometheus.start()
    runs = f'sum(wakeline_runs_total{{service_name="{service}"}})'
    assert eventually(lambda: prometheus.query(runs)) == [({}, 3)]


@wakeline.agent
def failing(question=SECRET):
    """Leaves the secret wherever wakeline or another instrumentation keeps content."""
    others = ["input.value", "gen_ai.prompt", "gen_ai.completion.0.content", "llm.input_messages.0"]
    others += ["gcp.vertex.agent.llm_request", "a name (of [their own"]
    planted = dict.fromkeys([*attributes.CONTENT, *others], question)
    with trace.get_tracer("other").start_as_current_span("other", attributes=planted) as span:
        span.add_event("gen_ai.user.message", {"content": question})
        raise ValueError(question)


@wakeline.agent
def blocked():
    wakeline.tool("refund", approval=True)(print)(SECRET)


@wakeline.agent
def risky():
    """Goes round in circles, yet completes with no error."""
    for _ in range(30):
        wakeline.tool("lookup")(str)("the same")


def test_the_default_pipeline_keeps_content(collector, jaeger, service):
    wakeline.instrument(service, endpoint=collector.http_url, capture_content=True)
    healthy(SECRET)
    assert wakeline.flush()
    assert SECRET in repr(jaeger.wait_for(service, spans=2))


def test_jaeger_stores_spans_with_very_long_values(collector, jaeger, service):
    wakeline.instrument(service, endpoint=collector.http_url, capture_content=True)
    healthy("語" * 70_000)
    assert wakeline.flush()
    other = TracerProvider(resource=Resource({"service.name": service}), shutdown_on_exit=False)
    exporter = OTLPSpanExporter(f"{collector.http_url}/v1/traces")
    other.add_span_processor(SimpleSpanProcessor(exporter))
    with other.get_tracer("other").start_span("other", attributes={"page": "語" * 70_000}) as span:
        span.add_event("read", {"page": "x" * 70_000})

    spans = {span.name: span for span in jaeger.wait_for(service, spans=3)}
    output = json.loads(spans["invoke_agent healthy"].attributes["wakeline.run.output"])
    assert output.endswith("語[shortened]")
    assert spans["other"].attributes["page"] == "語" * 20_000


def settings(name):
    return yaml.safe_load((CONFIG / f"{name}.yaml").read_text())


def test_each_batch_and_trace_fits_every_limit_on_its_way():
    exporters, tempo = settings("collector")["exporters"], settings("tempo")
    for name, receivers in (
        ("jaeger", settings("jaeger")["receivers"]),
        ("tempo", tempo["distributor"]["receivers"]),
    ):
        batch = exporters[f"otlp_grpc/{name}"]["sending_queue"]["batch"]
        assert batch["sizer"] == "bytes"
        assert (
            batch["max_size"]
            < receivers["otlp"]["protocols"]["grpc"]["max_recv_msg_size_mib"] << 20
        )

    overrides = tempo["overrides"]["defaults"]
    assert batch["max_size"] < overrides["ingestion"]["burst_size_bytes"]
    assert max(batch["max_size"], overrides["global"]["max_bytes_per_trace"]) < min(
        tempo["server"]["grpc_server_max_recv_msg_size"],
        tempo["server"]["grpc_server_max_send_msg_size"],
        tempo["querier"]["frontend_worker"]["grpc_client_config"]["max_send_msg_size"],
    )


def test_tempo_indexes_spans_that_are_as_late_as_traces_are_kept():
    tempo = settings("tempo")
    kept = settings("jaeger")["extensions"]["jaeger_storage"]["backends"]["disk"]["badger"]["ttl"]
    for wal in tempo["live_store"]["wal"], tempo["storage"]["trace"]["wal"]:
        assert wal["ingestion_time_range_slack"] == kept["spans"]


def test_production_strips_content_samples_traces_and_counts_everything(
    start_collector, jaeger, trace_sink, prometheus, service
):
    collector = start_collector("production.yaml")
    wakeline.instrument(service, endpoint=collector.http_url, capture_content=True)
    send(300)
    for agent in (failing, blocked, risky) * 10:
        with contextlib.suppress(ValueError, wakeline.ApprovalRequired):
            agent()
    assert wakeline.flush()
    assert wakeline.list_runs(agent="risky")[0].risk.level == "high"

    def kept(agent):
        return [span for span in jaeger.search(service) if span.name == f"invoke_agent {agent}"]

    eventually(lambda: [len(kept(agent)) for agent in ("failing", "blocked", "risky")] == [10] * 3)
    assert 5 < len(kept("healthy")) < 70  # a tenth of 300, give or take five deviations
    assert not any(span.failed for span in kept("blocked") + kept("risky"))
    root, other = jaeger.trace(kept("failing")[0].trace_id)
    assert root.failed
    assert root.attributes["error.type"] == "ValueError"
    assert ("exception", {"exception.type": "ValueError"}) in other.events
    _, call = jaeger.trace(kept("healthy")[0].trace_id)
    assert call.attributes["gen_ai.usage.input_tokens"] == 10

    assert SECRET not in repr(jaeger.search(service))
    assert SECRET not in repr(eventually(lambda: trace_sink.spans(service)))
    tokens = f'sum(gen_ai_client_token_usage_sum{{service_name="{service}"}})'
    assert prometheus.query(tokens) == [({}, 3000)]


def test_production_keeps_a_trace_whose_root_has_not_arrived(start_collector, jaeger, service):
    collector = start_collector("production.yaml")
    wakeline.instrument(service, endpoint=collector.http_url)
    for number in range(1, 21):
        flags = trace.TraceFlags(trace.TraceFlags.SAMPLED)
        parent = trace.SpanContext(number << 64, number, is_remote=True, trace_flags=flags)
        with trace.use_span(trace.NonRecordingSpan(parent)):
            healthy()
    assert wakeline.flush()

    collector.stop()  # it then judges what it holds, as it would at the end of its wait

    collector.start()
    assert len(jaeger.wait_for(service, spans=40)) == 40


def test_the_documented_overlay_for_another_back_end_is_valid(tmp_path):
    (overlay,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/stack.md").read_text(), re.S)
    (tmp_path / "vendor.yaml").write_text(overlay)
    configs = [f"--config={path}" for path in (CONFIG / "collector.yaml", tmp_path / "vendor.yaml")]
    command = [installed("bin/otelcol"), "validate", *configs]
    subprocess.run(command, env={"QUEUE_DIRECTORY": str(tmp_path)}, check=True)


@pytest.mark.parametrize("overlay", [None, "production.yaml"])
def test_log_events_are_printed_and_production_strips_them(overlay, start_collector, monkeypatch):
    collector = start_collector(overlay)
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "EVENT_ONLY")
    wakeline.instrument(endpoint=collector.http_url)
    with (
        scripted_model() as url,
        openai.OpenAI(base_url=url, api_key="none") as client,
        wakeline.agent("a") as run,
    ):
        client.chat.completions.create(model="m", messages=[{"role": "user", "content": SECRET}])
    wakeline.record_outcome(run.id, False, note=SECRET)
    assert wakeline.flush()

    printed = collector.log.read_text()
    assert "gen_ai.request.model=m" in printed
    assert "gen_ai.evaluation.name=" in printed
    assert (SECRET in printed) == (overlay is None)
