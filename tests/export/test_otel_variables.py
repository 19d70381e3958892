"""The specification's variables, with values that the SDK or wakeline cannot use."""

import pytest
from opentelemetry import trace

import wakeline
from tests.support.receiver import GrpcReceiver, HttpReceiver

OTLP = "OTEL_EXPORTER_OTLP"
LIMITS = [
    "ATTRIBUTE_COUNT",
    "ATTRIBUTE_VALUE_LENGTH",
    "SPAN_ATTRIBUTE_COUNT",
    "SPAN_ATTRIBUTE_VALUE_LENGTH",
    "SPAN_EVENT_COUNT",
    "SPAN_LINK_COUNT",
    "EVENT_ATTRIBUTE_COUNT",
    "LINK_ATTRIBUTE_COUNT",
]
# Each with a word that the warning must have.
UNUSABLE = [
    *((f"OTEL_{of}_LIMIT", bad, f"OTEL_{of}_LIMIT") for of in LIMITS for bad in ("-1", "1k")),
    (f"{OTLP}_PROTOCOL", "http/json", "http/json"),
    (f"{OTLP}_TRACES_PROTOCOL", "HTTP/JSON", "http/json"),
    (f"{OTLP}_PROTOCOL", "thrift", "thrift"),
    (f"{OTLP}_COMPRESSION", "zstd", "zstd"),
    (f"{OTLP}_TIMEOUT", "0", "TIMEOUT"),
    (f"{OTLP}_TRACES_TIMEOUT", "-1", "TIMEOUT"),
    (f"{OTLP}_METRICS_TIMEOUT", "10s", "TIMEOUT"),
    (f"{OTLP}_HEADERS", "no pair", "eader"),
    (f"{OTLP}_METRICS_TEMPORALITY_PREFERENCE", "other", "TEMPORALITY"),
    (f"{OTLP}_METRICS_DEFAULT_HISTOGRAM_AGGREGATION", "other", "AGGREGATION"),
    (f"{OTLP}_METRICS_ENDPOINT", "unix:///run/otel.sock", "METRICS_ENDPOINT"),
    ("OTEL_METRIC_EXPORT_INTERVAL", "60s", "60s"),
    ("OTEL_METRICS_EXEMPLAR_FILTER", "with_sampled_trace", "EXEMPLAR_FILTER"),
    ("OTEL_METRICS_EXPORTER", "prometheus", "prometheus"),
    ("OTEL_LOGS_EXPORTER", "otlp/stdout", "otlp/stdout"),
    ("OTEL_TRACES_EXPORTER", "zipkin, OTLP", "zipkin"),
    ("OTEL_TRACES_SAMPLER", "parentbased_jaeger_remote", "jaeger_remote"),
    ("OTEL_TRACES_SAMPLER", "xray", "xray"),
    ("OTEL_RESOURCE_ATTRIBUTES", "no pair", "no pair"),
    ("OTEL_EXPERIMENTAL_RESOURCE_DETECTORS", "missing", "missing"),
    ("OTEL_CONFIG_FILE", "otel.yaml", "OTEL_CONFIG_FILE"),
]


@pytest.fixture
def receiver(monkeypatch):
    with HttpReceiver() as receiver:
        monkeypatch.setenv(f"{OTLP}_ENDPOINT", receiver.url)
        yield receiver


def run_an_agent():
    wakeline.instrument(store=False)
    with wakeline.agent("support"):
        trace.get_current_span().set_attribute("note", "0123456789")


def note(receiver):
    [span] = receiver.spans()
    return next(pair.value.string_value for pair in span.attributes if pair.key == "note")


@pytest.mark.parametrize(("name", "value", "word"), UNUSABLE)
def test_an_unusable_value_warns_and_the_span_arrives_whole(
    name, value, word, receiver, monkeypatch, caplog
):
    monkeypatch.setenv(name, value)
    run_an_agent()
    assert wakeline.flush()
    assert note(receiver) == "0123456789"
    assert word in caplog.text


def test_empty_values_and_settings_for_parts_that_are_not_used_are_harmless(
    receiver, monkeypatch, caplog
):
    for name in {name for name, _, _ in UNUSABLE if name.endswith(("LIMIT", "PROTOCOL", "OUT"))}:
        monkeypatch.setenv(name, "")
    monkeypatch.setenv("OTEL_METRICS_EXEMPLAR_FILTER", "ALWAYS_OFF")
    monkeypatch.setenv("OTEL_BSP_MAX_QUEUE_SIZE", "0")
    monkeypatch.setenv("OTEL_METRIC_EXPORT_TIMEOUT", "30s")
    run_an_agent()
    assert wakeline.flush()
    assert (note(receiver), caplog.text) == ("0123456789", "")


def test_an_unusable_limit_gives_way_to_the_general_one(receiver, monkeypatch):
    monkeypatch.setenv("OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT", "-1")
    monkeypatch.setenv("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "4")
    run_an_agent()
    assert wakeline.flush()
    assert note(receiver) == "0123"


@pytest.mark.parametrize("compression", ["none", "", "zstd", "GZIP"])
def test_grpc_delivers_with_any_compression(compression, monkeypatch):
    monkeypatch.setenv(f"{OTLP}_COMPRESSION", compression)
    monkeypatch.setenv("OTEL_METRICS_EXPORTER", "none")
    with GrpcReceiver() as receiver:
        monkeypatch.setenv(f"{OTLP}_ENDPOINT", receiver.url)
        run_an_agent()
        assert wakeline.flush()
    assert note(receiver) == "0123456789"


@pytest.mark.parametrize("url", ["unix:///run/otel.sock", "localhost:4318", "ftp://u:hunter2@h"])
def test_an_unusable_endpoint_warns_once_and_the_run_is_stored(url, monkeypatch, caplog):
    monkeypatch.setenv(f"{OTLP}_ENDPOINT", url)
    wakeline.instrument()
    with wakeline.agent("support"):
        pass
    assert wakeline.inspect("last").run.status == "completed"
    [warning] = caplog.messages
    assert f"{OTLP}_ENDPOINT" in warning
    assert "hunter2" not in warning


def test_log_events_outlive_an_unusable_limit(receiver, monkeypatch):
    monkeypatch.setenv("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "-1")
    monkeypatch.setenv("OTEL_LOGRECORD_ATTRIBUTE_COUNT_LIMIT", "many")
    wakeline.instrument()
    with wakeline.agent("support") as run:
        pass
    wakeline.record_outcome(run.id, True)
    assert wakeline.flush()
