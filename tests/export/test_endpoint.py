"""These addresses are not reachable, so the tests read them where they are resolved."""

import pytest

import wakeline
from wakeline.otlp.endpoint import Destination, resolve


@pytest.mark.parametrize("end", ["", "/", "/v1/traces", "/v1/traces/", "/v1/traces/v1/traces", " "])
@pytest.mark.parametrize("base", ["http://localhost:4318", "https://example.com/otlp"])
def test_every_spelling_gives_the_same_urls(base, end):
    endpoint = resolve(base + end)
    assert endpoint.traces == Destination(f"{base}/v1/traces", "http")
    assert endpoint.metrics.url == f"{base}/v1/metrics"
    assert endpoint.logs.url == f"{base}/v1/logs"
    assert not endpoint.from_otel_variables


def test_nothing_is_exported_unless_an_endpoint_is_set():
    assert resolve(None) is None


def test_the_argument_beats_our_variable_which_beats_the_standard_ones(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://standard:4318")
    assert resolve(None).from_otel_variables
    monkeypatch.setenv("WAKELINE_ENDPOINT", "http://ours")
    assert resolve(None).traces.url == "http://ours/v1/traces"
    assert resolve("http://argument").traces.url == "http://argument/v1/traces"


def test_a_signals_own_variable_is_used_as_it_is_and_for_that_signal_alone(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "http://host/ingest")
    endpoint = resolve(None)
    assert (endpoint.traces.url, endpoint.metrics) == ("http://host/ingest", None)


def test_a_signal_can_be_switched_off(monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "None")
    endpoint = resolve("http://host")
    assert (endpoint.traces, endpoint.logs.url) == (None, "http://host/v1/logs")


@pytest.mark.parametrize(
    ("url", "protocol", "expected"),
    [
        ("http://host:4317", "", ("http://host:4317", "grpc")),
        ("http://host:4317", "http/protobuf", ("http://host:4317/v1/traces", "http")),
        ("grpc://host:9", "", ("http://host:9", "grpc")),
        ("https://host/v1/traces", "GRPC", ("https://host", "grpc")),
        ("host:443", "grpc", ("host:443", "grpc")),
    ],
)
def test_the_protocol(monkeypatch, url, protocol, expected):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
    assert resolve(url).traces == Destination(*expected)


@pytest.mark.parametrize(
    "url", ["localhost:4318", "ftp://u:hunter2@h", "http://u:hunter2@h:port", "http://", "a b", 7]
)
def test_an_unusable_endpoint_is_refused_without_quoting_it(url):
    with pytest.raises(wakeline.ConfigurationError, match="endpoint") as caught:
        wakeline.instrument(endpoint=url)
    assert "hunter2" not in str(caught.value)


def test_a_label_holds_no_credential_and_a_key_outlives_a_new_password():
    old = resolve(f"https://u:old@host/{'t' * 32}?key=k").traces
    new = resolve(f"https://u:new@host/{'t' * 32}?key=k").traces
    other_tenant = resolve(f"https://u:old@host/{'t' * 32}?key=j").traces
    assert old.label == "https://host/***/v1/traces"
    assert old.key == new.key != other_tenant.key
