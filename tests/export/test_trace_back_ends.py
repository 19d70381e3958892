"""Back ends such as Phoenix, which take traces alone."""

import sqlite3
import threading
from collections import Counter
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import wakeline
from tests.support import internals
from tests.support.receiver import GrpcReceiver, HttpReceiver


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.server.paths[self.path] += 1
        self.send_response(200 if self.path == "/v1/traces" else self.server.status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def back_end():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths, server.status = Counter(), 405
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        wakeline.shutdown()
        server.shutdown()


@wakeline.agent
def support(question):
    wakeline.tool("find")(lambda order: "shipped")(7)
    return "It shipped."


def work():
    with wakeline.agent("desk") as run:
        support("Where?")
    wakeline.score(run.id, "tone", 1)
    return wakeline.flush(30)


@pytest.mark.parametrize("status", [404, 405])
def test_metrics_and_logs_are_offered_once_and_nothing_is_said(back_end, status, caplog):
    back_end.status = status
    wakeline.instrument(endpoint=back_end.url)
    assert [work(), work(), work()] == [True] * 3
    assert (caplog.messages, internals.drops()) == ([], {})
    wakeline.shutdown()
    assert back_end.paths.pop("/v1/traces") >= 3
    assert back_end.paths == {"/v1/metrics": 1, "/v1/logs": 1}


def test_the_same_over_grpc(caplog):
    with GrpcReceiver() as receiver:
        wakeline.instrument(endpoint=receiver.url)
        assert [work(), work()] == [True] * 2
        wakeline.shutdown()
        assert (len(receiver.spans()), caplog.messages) == (6, [])


def test_an_address_given_for_metrics_must_take_them(back_end, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", back_end.url)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", f"{back_end.url}/mistyped")
    wakeline.instrument()
    assert not work()
    assert "mistyped (HTTP 405)" in caplog.text


def test_a_back_end_that_stops_taking_metrics_is_reported(back_end, caplog):
    back_end.status = 200
    wakeline.instrument(endpoint=back_end.url)
    assert work()
    back_end.status = 404
    assert not work()
    assert "/v1/metrics (HTTP 404)" in caplog.text


@pytest.mark.parametrize("content", [False, True])
def test_a_run_has_its_input_and_output_only_with_content(content):
    with HttpReceiver() as receiver:
        wakeline.instrument(endpoint=receiver.url, capture_content=content)
        support("Where?")
        wakeline.shutdown()
    pairs = [pair for span in receiver.spans() for pair in span.attributes]
    found = {pair.key: pair.value.string_value for pair in pairs if pair.key.endswith(".value")}
    turn = {"input.value": '{"question":"Where?"}', "output.value": "It shipped."}
    assert found == (turn if content else {})


def test_digests_are_stored_and_reach_no_exporter():
    host, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(host))
    with HttpReceiver() as receiver:
        wakeline.instrument(endpoint=receiver.url, tracer_provider=provider, capture_content=True)
        support("Where?")
        wakeline.shutdown()
    with closing(sqlite3.connect(".wakeline/wakeline.db")) as db:
        [(digests,)] = db.execute("SELECT digests FROM spans WHERE kind = 'tool'")
    for sent in str(receiver.spans()), str([span.to_json() for span in host.get_finished_spans()]):
        assert "execute_tool find" in sent
        assert not any(digest in sent for digest in digests.split(":"))
