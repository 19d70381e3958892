"""Span export against receivers that misbehave."""

import io
import sqlite3
import time
from contextlib import closing

import grpc
import pytest
import requests
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

import wakeline
from tests.support import internals
from tests.support.receiver import HANG, GrpcReceiver, HttpReceiver, until

STORE = "store.db"


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    internals.set_limits(monkeypatch, export_backoff=0.02, export_delay=0.05)


@pytest.fixture
def receiver():
    with HttpReceiver() as receiver:
        yield receiver


def start(url, store=STORE):
    """As a new process would. Returns a function that reads the `wakeline.dropped` metric."""
    wakeline.shutdown()
    reader = InMemoryMetricReader()
    meters = MeterProvider([reader], shutdown_on_exit=False)
    wakeline.instrument("shop", endpoint=url, store=store, meter_provider=meters, integrations=[])

    def dropped():
        data = reader.get_metrics_data()
        return {
            point.attributes["wakeline.signal"]: point.value
            for resource in (data.resource_metrics if data else ())
            for scope in resource.scope_metrics
            for metric in scope.metrics
            if metric.name == "wakeline.dropped"
            for point in metric.data.data_points
            if point.value
        }

    dropped()  # the metric counts from its last reading, which an earlier test may have made
    return dropped


def add(*names, **attributes):
    """A run of one span for each name."""
    for name in names:
        with wakeline.agent(name):
            span = trace.get_current_span()
            span.update_name(name)
            span.set_attributes(attributes)
    return span


def numbered(count):
    return [f"{number:05}" for number in range(count)]


def query(sql):
    """Reads what is on disk, without the flush that wakeline's own readers begin with."""
    with closing(sqlite3.connect(STORE, timeout=20)) as database:
        return [value for (value,) in database.execute(sql)]


def stored():
    return sorted(query("SELECT name FROM spans"))


def waiting():
    return sum(query("SELECT spans FROM outbox"))


def partial_success(rejected):
    part = {"rejected_spans": rejected, "error_message": "too old"}
    return ExportTraceServiceResponse(partial_success=part).SerializeToString()


@pytest.mark.parametrize("kind", [HttpReceiver, GrpcReceiver])
def test_spans_are_stored_and_delivered_with_the_standard_settings(kind, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-key=sesame")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
    with kind() as receiver:
        start(receiver.url)
        add("both")
        trace.get_tracer("host").start_span("exported").end()
        with trace.use_span(trace.NonRecordingSpan(trace.SpanContext(1, 1, is_remote=True))):
            add("kept")  # under a parent that was not sampled
        assert wakeline.flush(20)
    assert receiver.names() == ["both", "exported"]
    assert receiver.attempts[0][1]["x-key"] == "sesame"
    assert (stored(), waiting()) == (["both", "kept"], 0)


@pytest.mark.parametrize("with_store", [True, False])
def test_the_same_process_delivers_when_the_collector_returns(with_store, caplog):
    with HttpReceiver(listening=False) as receiver:
        dropped = start(receiver.url, STORE if with_store else False)
        add("a", "b")
        until(lambda: caplog.messages)
        assert not wakeline.flush(0.2)
        receiver.listen()
        until(lambda: receiver.names() == ["a", "b"])
        assert wakeline.flush(10)
    [warning] = caplog.messages
    assert "Connection refused" in warning
    assert not dropped()


def test_the_next_process_delivers_them_unchanged_and_only_to_their_endpoint(
    receiver, monkeypatch, tmp_path
):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-key=sesame")
    url = receiver.url.replace("//", "//user:hunter2@") + "?token=swordfish"
    receiver.answer = 503
    start(url)
    span = add("late")
    wakeline.shutdown()
    assert waiting() == 1
    on_disk = b"".join(path.read_bytes() for path in tmp_path.glob("store.db*") if path.is_file())
    assert b"late" in on_disk
    assert not any(secret in on_disk for secret in (b"sesame", b"hunter2", b"swordfish"))

    with HttpReceiver() as other:
        start(other.url)
        assert wakeline.flush(10)
    assert not other.attempts

    receiver.answer = None
    start(url)
    assert wakeline.flush(10)
    [arrived] = receiver.spans()
    assert int.from_bytes(arrived.trace_id) == span.context.trace_id
    assert arrived.start_time_unix_nano == span.start_time
    resource = {pair.key: pair.value for pair in receiver.resource_spans()[0].resource.attributes}
    assert resource["service.name"].string_value == "shop"
    assert waiting() == 0


@pytest.mark.parametrize("status", [429, 502, 503, 504])
def test_a_passing_failure_is_retried(status, receiver):
    receiver.script += [status, status]
    start(receiver.url)
    add("a")
    assert wakeline.flush(10)
    assert (receiver.names(), len(receiver.attempts)) == (["a"], 3)


def test_retry_after_is_obeyed_even_by_a_flush(receiver):
    receiver.script.append((429, {"Retry-After": "1"}, b""))
    start(receiver.url)
    add("a")
    assert wakeline.flush(10)
    (first, _), (second, _) = receiver.attempts
    assert second - first >= 1


def test_an_invalid_batch_is_dropped_counted_and_blocks_nothing(receiver):
    receiver.script.append(400)
    dropped = start(receiver.url)
    add("bad", "bad")
    assert not wakeline.flush(10)
    add("good")
    assert wakeline.flush(10)
    assert (receiver.names(), dropped(), waiting()) == (["good"], {"spans": 2}, 0)


@pytest.mark.parametrize(
    "answer", [301, 401, 404, 500, (200, {"Content-Type": "text/html"}, b"<html>")]
)
def test_a_refused_batch_is_not_retried_but_kept_for_a_person(answer, receiver, caplog):
    receiver.script.append(answer)
    start(receiver.url)
    add("refused")
    assert not wakeline.flush(10)
    dropped = start(receiver.url)
    add("next")
    assert wakeline.flush(10)
    assert (receiver.names(), waiting(), dropped()) == (["next"], 1, {})
    assert "wakeline export" in caplog.text


def test_a_partial_success_is_counted_and_not_retried(receiver, caplog):
    receiver.script.append((200, {}, partial_success(2)))
    dropped = start(receiver.url)
    add("a", "b", "c")
    assert not wakeline.flush(10)
    assert (len(receiver.attempts), dropped(), waiting()) == (1, {"spans": 2}, 0)
    assert "too old" in caplog.text


@pytest.mark.parametrize("kind", [HttpReceiver, GrpcReceiver])
def test_a_batch_that_is_too_large_is_split_and_only_a_giant_is_lost(kind):
    with kind(max_bytes=100_000) as receiver:
        dropped = start(receiver.url)
        add("giant", **dict.fromkeys("abc", "x" * 50_000))
        add(*numbered(60), text="x" * 10_000)
        assert not wakeline.flush(20)
    assert receiver.names() == numbered(60)
    assert (dropped(), waiting()) == ({"spans": 1}, 0)


def test_batches_stay_under_the_usual_four_megabytes(receiver):
    start(receiver.url, False)
    add(*numbered(200), text="x" * 50_000)
    assert wakeline.flush(20)
    assert receiver.names() == numbered(200)
    assert max(map(len, receiver.bodies)) < 4_000_000


def test_grpc_codes_follow_the_specification():
    throttled = Status(code=8)
    throttled.details.add().Pack(RetryInfo(retry_delay={"nanos": 300_000_000}))
    codes = grpc.StatusCode
    with GrpcReceiver() as receiver:
        dropped = start(receiver.url)

        def send(name, *answers):
            receiver.script += answers
            add(name)
            return wakeline.flush(20)

        trailers = [("grpc-status-details-bin", throttled.SerializeToString())]
        assert send("retried", (codes.RESOURCE_EXHAUSTED, trailers), codes.UNAVAILABLE)
        assert receiver.attempts[1][0] - receiver.attempts[0][0] >= 0.3
        assert not send("invalid", codes.INVALID_ARGUMENT)
        assert not send("partly", partial_success(1))
        assert not send("no quota", codes.RESOURCE_EXHAUSTED)
        assert not send("no key", codes.UNAUTHENTICATED)
    assert (receiver.names(), dropped(), waiting()) == (["retried"], {"spans": 2}, 2)


def test_a_silent_collector_keeps_the_deadline_and_the_store_fills(receiver):
    receiver.answer = HANG
    start(receiver.url)
    add("a")
    started = time.monotonic()
    assert not wakeline.flush(0.5)
    assert time.monotonic() - started < 5  # the exporter itself would wait 10 s
    assert (stored(), waiting()) == (["a"], 1)


def test_a_backlog_leaves_memory_for_the_disk_and_comes_back(receiver, monkeypatch):
    internals.set_limits(monkeypatch, export_spill_at=20_000, export_memory=100_000)
    receiver.answer = 503
    dropped = start(receiver.url)
    for count, name in enumerate(numbered(40), 1):
        add(name, text="x" * 10_000)
        until(lambda: not wakeline.flush(0.02) and waiting() == count)  # noqa: B023
    receiver.answer = None
    assert wakeline.flush(20)
    assert (receiver.names(), dropped(), waiting()) == (numbered(40), {}, 0)


def test_without_a_store_memory_is_bounded_and_every_loss_is_counted(receiver, monkeypatch):
    internals.set_limits(
        monkeypatch, export_spill_at=20_000, export_memory=100_000, export_batch_bytes=1
    )
    receiver.answer = 503
    dropped = start(receiver.url, False)
    add(*numbered(40), text="x" * 10_000)
    until(lambda: dropped().get("spans", 0) > 20)
    receiver.answer = None
    assert not wakeline.flush(20)
    assert 0 < len(receiver.names()) == 40 - dropped()["spans"] < 20
    assert receiver.names()[-1] == "00039"


def test_the_outbox_has_a_limit(receiver, monkeypatch):
    internals.set_limits(monkeypatch, outbox_bytes=35_000, outbox_look_every=0)
    receiver.answer = 401
    dropped = start(receiver.url)
    for name in numbered(6):
        add(name, text="x" * 10_000)
        wakeline.flush(10)
    wakeline.flush(10)
    assert (waiting(), dropped()) == (3, {"spans": 3})


def test_export_carries_on_while_the_store_is_locked(receiver):
    start(receiver.url)
    other = sqlite3.connect(STORE)
    other.execute("BEGIN IMMEDIATE")
    add("a")
    until(lambda: receiver.names() == ["a"])
    assert not wakeline.flush(0.1)
    other.close()
    assert wakeline.flush(10)
    assert (stored(), waiting()) == (["a"], 0)


def test_metrics_and_log_events_warn_once_each_and_quote_no_credential(caplog, monkeypatch):
    internals.set_limits(monkeypatch, store_upkeep_every=0.1)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.1")
    with HttpReceiver(listening=False) as receiver:
        wakeline.instrument(endpoint=f"{receiver.url}?token=swordfish", store=STORE)
        for _ in range(2):
            with wakeline.agent("a") as run:
                pass
            wakeline.record_outcome(run.id, True)
        lost = "SELECT number FROM drops WHERE what = 'log events'"
        until(lambda: not wakeline.flush(0.1) and sum(query(lost)) == 2)
    assert {record.name for record in caplog.records} == {"wakeline"}
    assert "swordfish" not in caplog.text


def test_export_carries_on_with_a_corrupt_store(receiver, tmp_path):
    (tmp_path / "broken.db").write_bytes(b"not a database" * 100)
    start(receiver.url, "broken.db")
    add("a")
    assert not wakeline.flush(10)
    assert receiver.names() == ["a"]


@pytest.mark.parametrize("scope", ["OTLP", "OTLP_TRACES"])
def test_each_setting_does_what_it_does_in_the_official_exporter(scope, monkeypatch):
    chosen = {"HEADERS": "x-key=a%20b", "COMPRESSION": "deflate", "TIMEOUT": "7"}
    chosen |= {name: f"{name}.pem" for name in ("CERTIFICATE", "CLIENT_KEY", "CLIENT_CERTIFICATE")}
    for name, value in chosen.items():
        monkeypatch.setenv(f"OTEL_EXPORTER_{scope}_{name}", value)
    for name in "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NO_PROXY", "no_proxy":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HTTPS_PROXY", "http://proxy.test:3128")
    sent = []

    def send(_, request, timeout, **options):
        sent.append(({**request.headers, "Content-Length": 0}, round(timeout), options))
        response = requests.Response()
        response.status_code, response.raw = 200, io.BytesIO()
        return response

    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", send)
    OTLPSpanExporter("https://collector.test/v1/traces").export([])
    wakeline.instrument(endpoint="https://collector.test", store=False, metrics=False)
    with wakeline.agent("a"):
        pass
    assert wakeline.flush()
    theirs, ours = sent
    assert ours == theirs and ours[2]["cert"] == ("CLIENT_CERTIFICATE.pem", "CLIENT_KEY.pem")
