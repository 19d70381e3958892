"""The Collector and its back ends, on the shipped files with only addresses and paths changed."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from urllib.error import HTTPError
from urllib.parse import urlencode

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc

from tests.stack.rig.process import (
    CONFIG,
    Server,
    eventually,
    fetch,
    free_address,
    installed,
    port_of,
)


class Collector(Server):
    def __init__(self, folder, *, jaeger, tempo, prometheus, overlay=None, own_metrics=None):
        grpc_address, http_address, health = free_address(), free_address(), free_address()
        self.grpc_url, self.http_url = f"http://{grpc_address}", f"http://{http_address}"
        env = {
            "OTLP_GRPC_ADDRESS": grpc_address,
            "OTLP_HTTP_ADDRESS": http_address,
            "HEALTH_ADDRESS": health,
            "JAEGER_ADDRESS": jaeger.otlp_address,
            "TEMPO_ADDRESS": tempo.otlp_address,
            "PROMETHEUS_ADDRESS": prometheus.address,
            "OWN_METRICS_HOST": "127.0.0.1",
            "OWN_METRICS_PORT": port_of(own_metrics or free_address()),
            "QUEUE_DIRECTORY": str(folder),
        }
        configs = [f"--config={CONFIG / name}" for name in ("collector.yaml", overlay) if name]
        command = [installed("bin/otelcol"), *configs]
        super().__init__(folder, command, env=env, health=f"http://{health}")


@dataclass(frozen=True)
class Span:
    """A span as Jaeger returns it. `events` holds (name, attributes) pairs."""

    trace_id: str
    span_id: str
    parent_id: str | None
    name: str
    failed: bool
    start: int
    attributes: dict
    events: list
    resource: dict


class Jaeger(Server):
    def __init__(self, folder):
        self.otlp_address, query = free_address(), free_address()
        self.url = f"http://{query}"
        env = {
            "OTLP_GRPC_ADDRESS": self.otlp_address,
            "QUERY_HTTP_ADDRESS": query,
            "QUERY_GRPC_ADDRESS": free_address(),
            "DATA_DIRECTORY": str(folder),
            "OTEL_TRACES_SAMPLER": "always_off",  # as in docker-compose.yml
        }
        command = [installed("bin/jaeger"), "--config", CONFIG / "jaeger.yaml"]
        super().__init__(folder, command, env=env, health=f"{self.url}/api/v3/services")

    def trace(self, trace_id):
        """The spans of one trace that have arrived so far, in order of their start."""
        return self._spans(f"traces/{trace_id}")

    def tagged(self, service, tags):
        """The ids of the traces that the UI's search finds for these tags."""
        query = urlencode({"service": service, "tags": json.dumps(tags), "limit": 1000})
        found = json.loads(fetch(f"{self.url}/api/traces?{query}"))["data"]
        return {trace["traceID"] for trace in found}

    def search(self, service):
        """The spans of all a service's traces."""
        now = datetime.now(UTC)
        query = {
            "query.service_name": service,
            "query.start_time_min": (now - timedelta(hours=1)).isoformat(),
            "query.start_time_max": (now + timedelta(hours=1)).isoformat(),
            "query.num_traces": 100_000,
        }
        return self._spans(f"traces?{urlencode(query)}")

    def wait_for(self, service, spans):
        """A service's spans, once at least that many have arrived."""
        eventually(lambda: len(self.search(service)) >= spans)
        return self.search(service)

    def _spans(self, path):
        try:
            result = json.loads(fetch(f"{self.url}/api/v3/{path}"))["result"]
        except HTTPError as error:
            if error.code == 404:
                return []
            raise
        spans = [
            Span(
                trace_id=span["traceId"],
                span_id=span["spanId"],
                parent_id=span.get("parentSpanId") or None,
                name=span["name"],
                failed=span.get("status", {}).get("code") == 2,
                start=int(span["startTimeUnixNano"]),
                attributes=_attributes(span),
                events=[
                    (event.get("name"), _attributes(event)) for event in span.get("events", ())
                ],
                resource=_attributes(batch["resource"]),
            )
            for batch in result["resourceSpans"]
            for scope in batch["scopeSpans"]
            for span in scope["spans"]
        ]
        return sorted(spans, key=lambda span: span.start)


def _attributes(holder):
    return {pair["key"]: _value(pair["value"]) for pair in holder.get("attributes", ())}


def _value(tagged):
    if "intValue" in tagged:
        return int(tagged["intValue"])
    if "arrayValue" in tagged:
        return [_value(item) for item in tagged["arrayValue"].get("values", ())]
    return next(iter(tagged.values()), None)


class Prometheus(Server):
    def __init__(self, folder):
        self.address, self.scraped_address = free_address(), free_address()
        self.url = f"http://{self.address}"
        config = (CONFIG / "prometheus.yaml").read_text()
        (folder / "prometheus.yaml").write_text(
            config.replace("collector:8888", self.scraped_address)
        )
        shutil.copy(CONFIG / "alerts.yaml", folder)
        command = [
            installed("bin/prometheus"),
            "--config.file=prometheus.yaml",
            f"--web.listen-address={self.address}",
            "--web.enable-otlp-receiver",
            "--enable-feature=exemplar-storage",
        ]
        super().__init__(folder, command, health=f"{self.url}/-/ready")

    def api(self, path, **parameters):
        try:
            return json.loads(fetch(f"{self.url}/api/v1/{path}?{urlencode(parameters, True)}"))[
                "data"
            ]
        except HTTPError as error:
            raise ValueError(f"{error.read().decode()} for {parameters}") from error

    def query(self, promql):
        """An instant query's (labels, value) pairs."""
        result = self.api("query", query=promql)["result"]
        return [(series["metric"], float(series["value"][1])) for series in result]


class TraceSink(trace_service_pb2_grpc.TraceServiceServicer):
    """An OTLP receiver in the test's own process, at the address where Tempo would be."""

    def __init__(self):
        self.otlp_address = free_address()
        self.requests = []
        options = [("grpc.max_receive_message_length", 20 << 20)]
        self._server = grpc.server(ThreadPoolExecutor(2), options=options)
        trace_service_pb2_grpc.add_TraceServiceServicer_to_server(self, self._server)
        self._server.add_insecure_port(self.otlp_address)

    def Export(self, request, context):
        self.requests.append(request)
        return trace_service_pb2.ExportTraceServiceResponse()

    def spans(self, service):
        """The protobuf spans that a service has sent, repeats included."""
        return [
            span
            for request in list(self.requests)
            for batch in request.resource_spans
            if any(
                pair.key == "service.name" and pair.value.string_value == service
                for pair in batch.resource.attributes
            )
            for scope in batch.scope_spans
            for span in scope.spans
        ]

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(None).wait()
