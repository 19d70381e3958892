"""An OTLP receiver on loopback whose answers a test scripts."""

import gzip
import socket
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

HANG = "hang"


def until(check, timeout=20):
    deadline = time.monotonic() + timeout
    while not (result := check()):
        assert time.monotonic() < deadline, f"still {result!r} after {timeout} s"
        time.sleep(0.02)
    return result


class _Receiver:
    def __init__(self):
        self.script = deque()  # the next answers; after them, `answer`
        self.answer = None  # None accepts
        self.bodies = []  # of accepted requests
        self.attempts = []  # (time, headers) of every request

    def resource_spans(self):
        requests = map(ExportTraceServiceRequest.FromString, list(self.bodies))
        return [entry for request in requests for entry in request.resource_spans]

    def spans(self):
        return [span for r in self.resource_spans() for s in r.scope_spans for span in s.spans]

    def names(self):
        return sorted(span.name for span in self.spans())

    def _next_answer(self, headers):
        self.attempts.append((time.monotonic(), headers))
        return self.script.popleft() if self.script else self.answer

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


class HttpReceiver(_Receiver):
    """An answer is `HANG`, a status, or (status, headers, body). It refuses until `listen`."""

    def __init__(self, *, listening=True, max_bytes=None, tls=None):
        super().__init__()
        self._closed = threading.Event()
        self._listening = False
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                if self.headers["Content-Encoding"] == "gzip":
                    body = gzip.decompress(body)
                traces = self.path.partition("?")[0].endswith("/v1/traces")
                answer = receiver._next_answer(self.headers) if traces else receiver.answer
                if answer == HANG:
                    receiver._closed.wait()
                    return
                if max_bytes and len(body) > max_bytes:
                    answer = 413
                if answer is None and traces:
                    receiver.bodies.append(body)
                status, headers, reply = answer if type(answer) is tuple else (answer, {}, b"")
                self.send_response(status or 200)
                for header in {**headers, "Content-Length": str(len(reply))}.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(reply)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self._server.request_queue_size = socket.SOMAXCONN
        self._server.handle_error = lambda *_: None  # clients are killed on purpose
        self._server.server_bind()
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        if listening:
            self.listen()

    def listen(self):
        self._listening = True
        self._server.server_activate()
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._closed.set()
        if self._listening:
            self._server.shutdown()
        self._server.server_close()


class GrpcReceiver(_Receiver):
    """An answer is a status code, (status code, trailers), or the bytes of a response."""

    def __init__(self, max_bytes=4 << 20):
        import grpc

        super().__init__()
        options = [("grpc.max_receive_message_length", max_bytes)]
        self._server = grpc.server(ThreadPoolExecutor(2), options=options)
        service = grpc.method_handlers_generic_handler(
            "opentelemetry.proto.collector.trace.v1.TraceService",
            {"Export": grpc.unary_unary_rpc_method_handler(self._export)},
        )
        self._server.add_generic_rpc_handlers([service])
        self.url = f"grpc://127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"
        self._server.start()

    def _export(self, body, context):
        answer = self._next_answer(dict(context.invocation_metadata()))
        if answer is None:
            self.bodies.append(body)
            return b""
        if isinstance(answer, bytes):
            return answer
        code, trailers = answer if type(answer) is tuple else (answer, ())
        context.set_trailing_metadata(trailers)
        return context.abort(code, "scripted")

    def close(self):
        self._server.stop(0).wait()
