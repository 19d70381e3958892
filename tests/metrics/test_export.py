"""Metrics sent to an OTLP/HTTP receiver on loopback."""

import multiprocessing
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

import wakeline
from tests.support import internals


class Receiver(ThreadingHTTPServer):
    status = 200

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.exports, self.headers = [], []
        self.answering = threading.Event()
        self.answering.set()

    def input_tokens(self):
        """Each export's instance id and input tokens, in order of arrival."""
        return [
            (labels(export.resource)["service.instance.id"], point.sum)
            for export in self.exports
            for metric in export.scope_metrics[0].metrics
            for point in metric.histogram.data_points
            if labels(point).get("gen_ai.token.type") == "input"
        ]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.answering.wait()
        if self.server.status == 200:
            self.server.headers.append(self.headers)
            self.server.exports += ExportMetricsServiceRequest.FromString(body).resource_metrics
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *_):
        pass


def labels(holder):
    return {pair.key: pair.value.string_value for pair in holder.attributes}


@pytest.fixture
def receiver(monkeypatch):
    with Receiver() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_ENDPOINT", f"{server.url}/v1/metrics")
        yield server
        server.status = 200
        server.answering.set()
        wakeline.shutdown()
        server.shutdown()


def start():
    wakeline.instrument("shop", store=False, integrations=[])


def ask(tokens, model="acme-1"):
    with wakeline.model(model, provider="acme") as call:
        call.usage(input=tokens, output=0)


def test_a_flush_and_a_shutdown_send_once_with_the_standard_headers(receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=agents")
    start()
    ask(7)
    assert wakeline.flush()
    wakeline.shutdown()

    assert [tokens for _, tokens in receiver.input_tokens()] == [7]
    assert labels(receiver.exports[0].resource)["service.name"] == "shop"
    assert receiver.headers[0]["x-team"] == "agents"


def test_retries_leave_the_programs_random_numbers_alone(receiver):
    receiver.status = 503
    start()
    before = random.getstate()
    ask(7)
    assert not wakeline.flush(1)
    receiver.status = 200
    assert wakeline.flush(10)
    assert random.getstate() == before


def test_a_process_that_recorded_nothing_sends_nothing(receiver):
    start()
    wakeline.shutdown()
    assert receiver.exports == []


def test_exports_repeat_at_the_standard_interval(receiver, monkeypatch):
    monkeypatch.setenv("OTEL_METRIC_EXPORT_INTERVAL", "20")
    start()
    ask(7)
    while len(receiver.exports) < 3:
        time.sleep(0.01)
    assert {tokens for _, tokens in receiver.input_tokens()} == {7}


@pytest.mark.parametrize("interval", ["soon", "0", "-5", "nan"])
def test_a_bad_interval_is_ignored_with_a_warning(receiver, monkeypatch, caplog, interval):
    monkeypatch.setenv("OTEL_METRIC_EXPORT_INTERVAL", interval)
    start()
    assert f"ignores OTEL_METRIC_EXPORT_INTERVAL={interval!r}" in caplog.text


def test_delta_temporality_is_honoured(receiver, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", "delta")
    start()
    for tokens in (7, 5):
        ask(tokens)
        assert wakeline.flush()
    assert [tokens for _, tokens in receiver.input_tokens()] == [7, 5]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_forked_workers_report_their_own_calls_alone(receiver, monkeypatch):
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "service.instance.id=pod-1")
    start()
    ask(100)
    assert wakeline.flush()
    ask(1000)
    for tokens in (1, 2):
        worker = multiprocessing.get_context("fork").Process(target=ask, args=(tokens,))
        worker.start()
        worker.join()
    assert wakeline.flush()

    latest = dict(receiver.input_tokens())
    assert sorted(latest.values()) == [1, 2, 1100]
    assert all(instance.startswith("pod-1-") for instance in latest)


def test_a_refusal_warns_once_and_the_totals_arrive_later(receiver, caplog):
    receiver.status = 403
    start()
    for _ in range(2):
        ask(7)
        assert not wakeline.flush()
    receiver.status = 200
    assert wakeline.flush()

    (warning,) = caplog.messages
    assert "HTTP 403" in warning
    assert [tokens for _, tokens in receiver.input_tokens()] == [14]
    assert not internals.drops()


def test_a_receiver_that_never_answers_holds_up_nothing_and_the_loss_is_counted(
    receiver, monkeypatch, caplog
):
    internals.set_limits(monkeypatch, shutdown_seconds=0.1)
    receiver.answering.clear()
    start()
    ask(7)
    assert not wakeline.flush(0.05)
    assert f"metrics have not reached {receiver.url}" in caplog.text
    wakeline.shutdown()
    assert internals.drops() == {"metrics": 1}


def test_a_name_that_is_not_valid_text_spoils_no_export(receiver):
    start()
    ask(7, model="bad\udc80" + "x" * 10_000)
    assert wakeline.flush()
    assert receiver.exports[0].ByteSize() < 5000
    assert [tokens for _, tokens in receiver.input_tokens()] == [7]


@pytest.mark.parametrize("exemplars", ["trace_based", "always_off"])
@pytest.mark.parametrize("temporality", ["cumulative", "delta", "lowmemory"])
def test_the_points_are_those_that_the_sdk_would_send(
    receiver, monkeypatch, temporality, exemplars
):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE", temporality)
    monkeypatch.setenv("OTEL_METRICS_EXEMPLAR_FILTER", exemplars)

    def sent(flush):
        receiver.exports.clear()
        for batch in ((0, 4, 5, 15, 16, 10**9), (3,), (17, 2)):
            for tokens in batch:
                with wakeline.agent("a"):
                    ask(tokens, model=f"acme-{len(batch) % 2}")
            assert flush()
        return [sorted(comparable(export), key=str) for export in receiver.exports]

    options = {"store": False, "integrations": [], "prices": {"acme-1": {"input": 1, "output": 1}}}
    wakeline.instrument("shop", **options)
    ours = sent(wakeline.flush)
    wakeline.shutdown()
    host = MeterProvider([PeriodicExportingMetricReader(OTLPMetricExporter())])
    wakeline.instrument("shop", meter_provider=host, **options)
    try:
        assert ours == sent(host.force_flush) and len(ours) == 3 and all(ours)
    finally:
        host.shutdown()


def comparable(export):
    """Each point, without what depends on the clock or on ids."""
    [group] = export.scope_metrics
    for metric in group.metrics:
        data = getattr(metric, metric.WhichOneof("data"))
        points = list(data.data_points)
        for point in points:
            assert point.start_time_unix_nano <= point.time_unix_nano
            point.start_time_unix_nano = min(point.start_time_unix_nano, 1)
            point.time_unix_nano = 0
            point.attributes.sort(key=lambda pair: pair.key)
            if metric.unit == "s" or "risk" in metric.name or "trust" in metric.name:
                for name in {"sum", "min", "max", "bucket_counts", "as_double"} & set(dir(point)):
                    point.ClearField(name)
            sizes = {(len(each.trace_id), len(each.span_id)) for each in point.exemplars}
            point.ClearField("exemplars")
            yield str(point), sizes, metric.name
        data.ClearField("data_points")
        yield str(group.scope), str(metric)


def test_an_exemplar_leads_to_its_call(receiver):
    start()
    with wakeline.model("acme-1", provider="acme"):
        span = trace.get_current_span().get_span_context()
    ended_by = time.time_ns()
    time.sleep(0.05)
    assert wakeline.flush()
    metrics = {each.name: each for each in receiver.exports[0].scope_metrics[0].metrics}
    [point] = metrics["gen_ai.client.operation.duration"].histogram.data_points
    [exemplar] = point.exemplars
    assert int.from_bytes(exemplar.trace_id) == span.trace_id
    assert int.from_bytes(exemplar.span_id) == span.span_id
    assert exemplar.as_double == point.sum == point.min == point.max > 0
    assert point.start_time_unix_nano < exemplar.time_unix_nano < ended_by + 10**6


def test_every_call_of_many_threads_is_counted_once(receiver):
    def work():
        for _ in range(50):
            with wakeline.model("acme-1", provider="acme") as call:
                call.usage(input=1, output=1)

    start()
    with ThreadPoolExecutor(4) as pool:
        for done in [pool.submit(work) for _ in range(3)] + [pool.submit(wakeline.flush)]:
            done.result()
    assert wakeline.flush()
    assert receiver.input_tokens()[-1][1] == 150


def test_exponential_buckets_are_honoured(receiver, monkeypatch):
    name = "OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION"
    monkeypatch.setenv(name, "base2_exponential_bucket_histogram")
    start()
    ask(7)
    assert wakeline.flush()
    metrics = {each.name: each for each in receiver.exports[0].scope_metrics[0].metrics}
    points = metrics["gen_ai.client.token.usage"].exponential_histogram.data_points
    assert sorted(point.sum for point in points) == [0, 7]
