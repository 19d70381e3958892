"""The sink against receivers that misbehave."""

import sqlite3
import time

import grpc
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, Decision, StaticSampler

import wakeline
from tests.support.receiver import HANG, GrpcReceiver, HttpReceiver, until
from wakeline.diagnostics import faults
from wakeline.export import courier
from wakeline.export.endpoint import resolve
from wakeline.export.sink import SpanSink
from wakeline.store import active, outbox, spans


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(courier, "FIRST_BACKOFF", 0.02)
    monkeypatch.setattr(courier, "DELAY", 0.05)
    faults.forget()


@pytest.fixture
def store(tmp_path):
    yield active.configure(tmp_path / "store.db")
    active.reset()


@pytest.fixture
def receiver():
    with HttpReceiver() as receiver:
        yield receiver


@pytest.fixture
def open_sink(store):
    sinks = []

    def open_sink(url, store=store):
        sinks.append(SpanSink(store, resolve(url)))
        return sinks[-1]

    yield open_sink
    for sink in sinks:
        sink.close(0)


def add(sink, *names, keep=True, sampler=ALWAYS_ON, **attributes):
    provider = TracerProvider(sampler, Resource({"service.name": "shop"}), shutdown_on_exit=False)
    tracer = provider.get_tracer("test")
    for name in names:
        span = tracer.start_span(name, attributes=attributes)
        span.end()
        sink.add(span, keep=keep)
    return span


def numbered(count):
    return [f"{number:05}" for number in range(count)]


def stored(store):
    with store.reading() as tx:
        return sorted(row.name for row in spans.after(tx, 0, 10**6))


def waiting(store):
    with store.reading() as tx:
        return sum(entry.spans for entry in outbox.waiting(tx))


def partial_success(rejected):
    part = {"rejected_spans": rejected, "error_message": "too old"}
    return ExportTraceServiceResponse(partial_success=part).SerializeToString()


@pytest.mark.parametrize("kind", [HttpReceiver, GrpcReceiver])
def test_spans_are_stored_and_delivered_with_the_standard_settings(
    kind, store, open_sink, monkeypatch
):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-key=sesame")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
    with kind() as receiver:
        sink = open_sink(receiver.url)
        add(sink, "both")
        add(sink, "exported", keep=False)
        add(sink, "kept", sampler=StaticSampler(Decision.RECORD_ONLY))
        assert sink.flush(20)
    assert receiver.names() == ["both", "exported"]
    assert receiver.attempts[0][1]["x-key"] == "sesame"
    assert (stored(store), waiting(store)) == (["both", "kept"], 0)


@pytest.mark.parametrize("with_store", [True, False])
def test_the_same_process_delivers_when_the_collector_returns(with_store, store, open_sink, caplog):
    with HttpReceiver(listening=False) as receiver:
        sink = open_sink(receiver.url, store if with_store else None)
        add(sink, "a", "b")
        until(lambda: caplog.messages)
        assert not sink.flush(0.2)
        receiver.listen()
        until(lambda: receiver.names() == ["a", "b"])
        assert sink.flush(10)
    [warning] = caplog.messages
    assert "Connection refused" in warning
    assert not faults.drops


def test_the_next_sink_delivers_them_unchanged_and_only_to_their_endpoint(
    store, open_sink, receiver, monkeypatch, tmp_path
):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-key=sesame")
    url = receiver.url.replace("//", "//user:hunter2@") + "?token=swordfish"
    receiver.answer = 503
    first = open_sink(url)
    span = add(first, "late")
    first.close(0.5)
    assert waiting(store) == 1
    on_disk = b"".join(path.read_bytes() for path in tmp_path.glob("store.db*") if path.is_file())
    assert b"late" in on_disk
    assert not any(secret in on_disk for secret in (b"sesame", b"hunter2", b"swordfish"))

    with HttpReceiver() as other:
        assert open_sink(other.url).flush(10)
    assert not other.attempts

    receiver.answer = None
    assert open_sink(url).flush(10)
    [arrived] = receiver.spans()
    assert int.from_bytes(arrived.trace_id) == span.context.trace_id
    assert arrived.start_time_unix_nano == span.start_time
    assert receiver.resource_spans()[0].resource.attributes[0].value.string_value == "shop"
    assert waiting(store) == 0


@pytest.mark.parametrize("status", [429, 502, 503, 504])
def test_a_passing_failure_is_retried(status, open_sink, receiver):
    receiver.script += [status, status]
    sink = open_sink(receiver.url)
    add(sink, "a")
    assert sink.flush(10)
    assert (receiver.names(), len(receiver.attempts)) == (["a"], 3)


def test_retry_after_is_obeyed_even_by_a_flush(open_sink, receiver):
    receiver.script.append((429, {"Retry-After": "1"}, b""))
    sink = open_sink(receiver.url)
    add(sink, "a")
    assert sink.flush(10)
    (first, _), (second, _) = receiver.attempts
    assert second - first >= 1


def test_an_invalid_batch_is_dropped_counted_and_blocks_nothing(store, open_sink, receiver):
    receiver.script.append(400)
    sink = open_sink(receiver.url)
    add(sink, "bad", "bad")
    assert not sink.flush(10)
    add(sink, "good")
    assert sink.flush(10)
    assert (receiver.names(), faults.drops, waiting(store)) == (["good"], {"spans": 2}, 0)


@pytest.mark.parametrize(
    "answer", [301, 401, 404, 500, (200, {"Content-Type": "text/html"}, b"<html>")]
)
def test_a_refused_batch_is_not_retried_but_kept_for_a_person(
    answer, store, open_sink, receiver, caplog
):
    receiver.script.append(answer)
    sink = open_sink(receiver.url)
    add(sink, "refused")
    assert not sink.flush(10)
    sink.close(1)
    sink = open_sink(receiver.url)
    add(sink, "next")
    assert sink.flush(10)
    assert (receiver.names(), waiting(store), faults.drops) == (["next"], 1, {})
    assert "wakeline export" in caplog.text


def test_a_partial_success_is_counted_and_not_retried(store, open_sink, receiver, caplog):
    receiver.script.append((200, {}, partial_success(2)))
    sink = open_sink(receiver.url)
    add(sink, "a", "b", "c")
    assert not sink.flush(10)
    assert (len(receiver.attempts), faults.drops, waiting(store)) == (1, {"spans": 2}, 0)
    assert "too old" in caplog.text


@pytest.mark.parametrize("kind", [HttpReceiver, GrpcReceiver])
def test_a_batch_that_is_too_large_is_split_and_only_a_giant_is_lost(kind, store, open_sink):
    with kind(max_bytes=100_000) as receiver:
        sink = open_sink(receiver.url)
        add(sink, "giant", **dict.fromkeys("abc", "x" * 50_000))
        add(sink, *numbered(60), text="x" * 10_000)
        assert not sink.flush(20)
    assert receiver.names() == numbered(60)
    assert (faults.drops, waiting(store)) == ({"spans": 1}, 0)


def test_batches_stay_under_the_usual_four_megabytes(open_sink, receiver):
    sink = open_sink(receiver.url, None)
    add(sink, *numbered(200), text="x" * 50_000)
    assert sink.flush(20)
    assert receiver.names() == numbered(200)
    assert max(map(len, receiver.bodies)) < 4_000_000


def test_grpc_codes_follow_the_specification(store, open_sink):
    throttled = Status(code=8)
    throttled.details.add().Pack(RetryInfo(retry_delay={"nanos": 300_000_000}))
    codes = grpc.StatusCode
    with GrpcReceiver() as receiver:
        sink = open_sink(receiver.url)

        def send(name, *answers):
            receiver.script += answers
            add(sink, name)
            return sink.flush(20)

        trailers = [("grpc-status-details-bin", throttled.SerializeToString())]
        assert send("retried", (codes.RESOURCE_EXHAUSTED, trailers), codes.UNAVAILABLE)
        assert receiver.attempts[1][0] - receiver.attempts[0][0] >= 0.3
        assert not send("invalid", codes.INVALID_ARGUMENT)
        assert not send("partly", partial_success(1))
        assert not send("no quota", codes.RESOURCE_EXHAUSTED)
        assert not send("no key", codes.UNAUTHENTICATED)
    assert (receiver.names(), faults.drops, waiting(store)) == (["retried"], {"spans": 2}, 2)


def test_a_silent_collector_keeps_the_deadline_and_the_store_fills(store, open_sink, receiver):
    receiver.answer = HANG
    sink = open_sink(receiver.url)
    add(sink, "a")
    started = time.monotonic()
    assert not sink.flush(0.5)
    assert time.monotonic() - started < 5  # the exporter itself would wait 10 s
    assert (stored(store), waiting(store)) == (["a"], 1)


def test_a_backlog_leaves_memory_for_the_disk_and_comes_back(
    store, open_sink, receiver, monkeypatch
):
    monkeypatch.setattr("wakeline.export.waiting.SPILL_AT", 20_000)
    monkeypatch.setattr("wakeline.export.waiting.MAX_MEMORY", 100_000)
    receiver.answer = 503
    sink = open_sink(receiver.url)
    for name in numbered(40):
        add(sink, name, text="x" * 10_000)
        assert store.flush()
    receiver.answer = None
    assert sink.flush(20)
    assert (receiver.names(), faults.drops, waiting(store)) == (numbered(40), {}, 0)


def test_without_a_store_memory_is_bounded_and_every_loss_is_counted(
    open_sink, receiver, monkeypatch
):
    monkeypatch.setattr("wakeline.export.waiting.SPILL_AT", 20_000)
    monkeypatch.setattr("wakeline.export.waiting.MAX_MEMORY", 100_000)
    receiver.answer = 503
    sink = open_sink(receiver.url, None)
    for name in numbered(40):
        add(sink, name, text="x" * 10_000)
        sink.hand_over(10)
    receiver.answer = None
    assert not sink.flush(20)
    assert 0 < len(receiver.names()) == 40 - faults.drops["spans"] < 20
    assert receiver.names()[-1] == "00039"


def test_the_outbox_has_a_limit(store, open_sink, receiver, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_BYTES", 35_000)
    monkeypatch.setattr("wakeline.export.waiting.LOOK_EVERY", 0)
    receiver.answer = 401
    sink = open_sink(receiver.url)
    for name in numbered(6):
        add(sink, name, text="x" * 10_000)
        sink.flush(10)
    sink.flush(10)
    assert (waiting(store), faults.drops) == (3, {"spans": 3})


def test_export_carries_on_while_the_store_is_locked(store, open_sink, receiver):
    sink = open_sink(receiver.url)
    other = sqlite3.connect(store.location)
    other.execute("BEGIN IMMEDIATE")
    add(sink, "a")
    until(lambda: receiver.names() == ["a"])
    assert not sink.flush(0.1)
    other.close()
    assert sink.flush(10)
    assert (stored(store), waiting(store)) == (["a"], 0)


def test_metrics_and_log_events_warn_once_each_and_quote_no_credential(caplog, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "0.1")
    with HttpReceiver(listening=False) as receiver:
        wakeline.instrument(endpoint=f"{receiver.url}?token=swordfish")
        for _ in range(2):
            with wakeline.agent("a") as run:
                pass
            wakeline.record_outcome(run.id, True)
        until(lambda: not wakeline.flush(0.1) and faults.drops["log events"] == 2)
    assert {record.name for record in caplog.records} == {"wakeline"}
    assert "swordfish" not in caplog.text


def test_export_carries_on_with_a_corrupt_store(open_sink, receiver, tmp_path):
    (tmp_path / "broken.db").write_bytes(b"not a database" * 100)
    sink = open_sink(receiver.url, active.configure(tmp_path / "broken.db"))
    add(sink, "a")
    assert not sink.flush(10)
    assert receiver.names() == ["a"]
