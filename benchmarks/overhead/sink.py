"""A loopback OTLP/HTTP receiver that notes what each contender sent."""

import threading
from collections import defaultdict
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from workload import MARK


@dataclass
class Received:
    spans: int = 0
    content: bool = False
    metrics: bool = False


class Sink(ThreadingHTTPServer):
    """The first part of a request's path names its sender."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.received = defaultdict(Received)
        self.lock = threading.Lock()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def url(self, sender):
        return f"http://127.0.0.1:{self.server_port}/{sender}"

    def take(self, sender):
        """What has come since the last time."""
        with self.lock:
            return self.received.pop(sender, Received())


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        with self.server.lock:
            received = self.server.received[self.path.split("/")[1]]
            if self.path.endswith("/v1/traces"):
                resources = ExportTraceServiceRequest.FromString(body).resource_spans
                received.spans += sum(len(s.spans) for r in resources for s in r.scope_spans)
                received.content |= MARK.encode() in body
            received.metrics |= self.path.endswith("/v1/metrics")
        self.send_response(200)
        self.send_header("content-type", "application/x-protobuf")
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass
