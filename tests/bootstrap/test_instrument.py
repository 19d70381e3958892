import threading
from pathlib import Path

import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, Decision, Sampler, SamplingResult
from opentelemetry.util._once import Once

import wakeline
from tests.support.providers import GPT, HELLO, Server, chat_reply
from tests.support.receiver import HttpReceiver

STANDARD_CONTENT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"

work = wakeline.agent("a")(wakeline.tool("t")(lambda text="hello": text))


@pytest.fixture
def receiver():
    with HttpReceiver() as running:
        yield running


@pytest.fixture
def host(monkeypatch):
    """An application's own provider, in a process whose global one has not been set."""
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", None)
    monkeypatch.setattr(trace, "_TRACER_PROVIDER_SET_ONCE", Once())
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    provider.names = lambda: [span.name for span in exporter.get_finished_spans()]
    return provider


def stored_names():
    return [span.name for span in wakeline.get_trace("last").spans]


def test_decorated_code_runs_without_set_up_and_leaves_nothing():
    assert work() == "hello"
    assert (wakeline.list_runs(), wakeline.flush(), list(Path().iterdir())) == ([], True, [])


@pytest.mark.parametrize("host_first", [True, False])
def test_a_hosts_provider_is_joined_whenever_it_is_set(host, host_first, caplog):
    if host_first:
        trace.set_tracer_provider(host)
    wakeline.instrument()
    tracer = trace.get_tracer("host")
    if not host_first:
        trace.set_tracer_provider(host)
    with tracer.start_as_current_span("request"):
        work()
    assert stored_names() == ["a", "t"]
    wakeline.shutdown()
    tracer.start_span("later").end()
    assert host.names() == ["execute_tool t", "invoke_agent a", "request", "later"]
    assert (trace.get_tracer_provider(), caplog.text) == (host, "")


@pytest.mark.parametrize(
    ("choice", "exported"),
    [(None, {"query"}), ("runs", {"query"}), ("ALL", {"query", "request"}), ("none", set())],
)
def test_which_of_the_hosts_spans_are_exported(host, receiver, choice, exported):
    wakeline.instrument(tracer_provider=host, endpoint=receiver.url, host_spans=choice)
    tracer = host.get_tracer("host")
    with tracer.start_as_current_span("request"), wakeline.agent("a"):
        tracer.start_span("query").end()
    assert wakeline.flush()
    assert {span.name for span in receiver.spans()} == {"invoke_agent a", *exported}


def test_a_host_that_exports_to_the_standard_endpoint_gets_no_doubles(host, receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
    host.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
    wakeline.instrument(tracer_provider=host)
    work()
    assert wakeline.flush()
    assert len(receiver.spans()) == 2


def test_a_sampler_that_forgets_the_attributes_costs_the_store_nothing():
    class Forgetful(Sampler):
        def should_sample(self, *_, **__):
            return SamplingResult(Decision.RECORD_AND_SAMPLE)

        def get_description(self):
            return "forgetful"

    wakeline.instrument(tracer_provider=TracerProvider(sampler=Forgetful()))
    work()
    assert stored_names() == ["a", "t"]


@pytest.mark.parametrize("whose", ["ours", "the host's"])
def test_the_sampler_thins_the_export_and_not_the_store(receiver, monkeypatch, whose):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "always_off")
    provider = None if whose == "ours" else TracerProvider(sampler=ALWAYS_OFF)
    wakeline.instrument(endpoint=receiver.url, tracer_provider=provider)
    work()
    assert wakeline.flush()
    assert (receiver.spans(), stored_names()) == ([], ["a", "t"])


def test_instrumenting_again_and_undoing_it():
    client = Server(chat_reply("Hi")).openai()

    def model_calls():
        with wakeline.agent("a"):
            client.chat.completions.create(model=GPT, messages=HELLO)
        return sum(run.model_calls for run in wakeline.list_runs())

    start, before = threading.Thread.start, set(threading.enumerate())
    for _ in range(3):
        wakeline.instrument()
    assert model_calls() == 1
    wakeline.shutdown()
    left = [thread for thread in set(threading.enumerate()) - before if "prices" not in thread.name]
    for thread in left:
        thread.join(5)
    assert (threading.Thread.start, [thread for thread in left if thread.is_alive()]) == (start, [])
    assert model_calls() == 1
    wakeline.instrument()
    assert model_calls() == 2


def test_a_later_call_adds_options_and_keeps_the_rest(tmp_path):
    seen = []
    wakeline.instrument(store=tmp_path / "runs.db", observer=seen.append)
    wakeline.instrument(capture_content=True)
    wakeline.instrument()
    work()
    assert (len(seen), wakeline.get_trace("last").output) == (4, "hello")
    assert not (tmp_path / ".wakeline").exists()


@pytest.mark.parametrize(
    ("variables", "option", "captured"),
    [
        ({}, None, False),
        ({"WAKELINE_CAPTURE_CONTENT": " Yes "}, None, True),
        ({"WAKELINE_CAPTURE_CONTENT": "1"}, False, False),
        ({STANDARD_CONTENT_VARIABLE: "span_only"}, None, True),
        ({STANDARD_CONTENT_VARIABLE: "SPAN_AND_EVENT"}, None, True),
        ({STANDARD_CONTENT_VARIABLE: "EVENT_ONLY"}, None, False),
        ({STANDARD_CONTENT_VARIABLE: "nonsense"}, None, False),
        ({STANDARD_CONTENT_VARIABLE: "SPAN_ONLY", "WAKELINE_CAPTURE_CONTENT": "off"}, None, False),
    ],
)
def test_where_the_content_setting_comes_from(monkeypatch, variables, option, captured):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    wakeline.instrument(capture_content=option)
    work()
    assert (wakeline.get_trace("last").output == "hello") is captured


def test_options_come_from_variables(monkeypatch, wakeline_capture):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "standard")
    monkeypatch.setenv("WAKELINE_PRICES", '{"m": {"input": 1000000, "output": 0}}')
    for service in ("standard", "ours"):
        wakeline_capture.instrument()
        with wakeline.model("m", provider="test") as call:
            call.usage(input=2, output=0)
        span = wakeline_capture.spans[-1]
        assert (span.resource.attributes["service.name"], span.attributes["wakeline.cost"]) == (
            service,
            2,
        )
        monkeypatch.setenv("WAKELINE_SERVICE_NAME", "ours")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"endpoint": "ftp://collector"}, "endpoint"),
        ({"store": "a file/store.db"}, "store"),
        ({"capture_content": "maybe"}, "capture_content must be true, false"),
        ({"metrics": 7}, "metrics must be true or false"),
        ({"redact": "emails"}, "redact must be a function"),
        ({"approver": True}, "approver must be a function"),
        ({"tracer_provider": object()}, "tracer_provider"),
        ({"integrations": ["opnai"]}, "opnai"),
        ({"prices": {"m": {"input": 1}}}, "prices"),
        ({"prices": "{"}, "not valid JSON"),
        ({"service_name": 5}, "service_name"),
        ({"host_spans": "some"}, "all, runs or none"),
    ],
)
def test_a_wrong_option_raises_and_the_earlier_set_up_stands(tmp_path, options, message):
    (tmp_path / "a file").touch()
    wakeline.instrument()
    with pytest.raises(wakeline.ConfigurationError, match=message):
        wakeline.instrument(**options)
    wakeline.instrument()
    work()
    assert stored_names() == ["a", "t"]
