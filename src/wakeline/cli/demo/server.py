"""A scripted model that speaks OpenAI's chat completions on the loopback interface."""

import itertools
import json
import re
import socketserver
import threading
import time
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from wakeline.cli.demo.script import Json, reply, usage


@contextmanager
def scripted_model(*, latency: float = 0, busy: Container[int] = ()) -> Iterator[str]:
    """Serve until the block ends, and give the `base_url`.

    Each answer takes `latency` seconds. The requests numbered in `busy`, from 1, get a 429.
    """
    with _Server(latency, busy) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True)
        thread.start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}/v1"
        finally:
            server.shutdown()
            thread.join()


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, latency: float, busy: Container[int]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.latency, self.busy = latency, busy
        self.numbers = itertools.count(1)


class _Handler(BaseHTTPRequestHandler):
    server: _Server

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        number = next(self.server.numbers)
        with suppress(ConnectionError):  # a client may stop reading
            if not self.path.endswith("/chat/completions"):
                self._refuse(HTTPStatus.NOT_FOUND, "The scripted model has chat completions only.")
            elif number in self.server.busy:
                self._refuse(HTTPStatus.TOO_MANY_REQUESTS, "The scripted model is busy.")
            else:
                self._complete(body, number)

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def _complete(self, body: bytes, number: int) -> None:
        try:
            request = json.loads(body)
            message = reply(request)
            head = {"id": f"chatcmpl-{number}", "created": int(time.time())}
            head["model"] = request["model"]
        except (ValueError, LookupError, TypeError) as error:
            self._refuse(HTTPStatus.BAD_REQUEST, f"This is no chat request: {error!r}")
            return
        time.sleep(self.server.latency)
        finish = "tool_calls" if "tool_calls" in message else "stop"
        if not request.get("stream"):
            choice = {"index": 0, "message": message, "finish_reason": finish}
            whole = {"object": "chat.completion", "choices": [choice]}
            self._send(HTTPStatus.OK, head | whole | {"usage": usage(request, message)})
            return
        self._start(HTTPStatus.OK, "text/event-stream")
        for chunk in _chunks(request, message, finish):
            event = json.dumps(head | {"object": "chat.completion.chunk"} | chunk)
            self.wfile.write(f"data: {event}\n\n".encode())
            time.sleep(self.server.latency / 20)
        self.wfile.write(b"data: [DONE]\n\n")

    def _refuse(self, status: HTTPStatus, why: str) -> None:
        self._send(status, {"error": {"message": why, "type": status.name.lower()}})

    def _send(self, status: HTTPStatus, body: Json) -> None:
        self._start(status, "application/json")
        self.wfile.write(json.dumps(body).encode())

    def _start(self, status: HTTPStatus, content_type: str) -> None:
        self.send_response(status)
        self.send_header("content-type", content_type)
        if status is HTTPStatus.TOO_MANY_REQUESTS:
            self.send_header("retry-after-ms", "50")
        self.end_headers()


def _chunks(request: Json, message: Json, finish: str) -> Iterator[Json]:
    deltas: list[Json] = [{"role": "assistant", "content": ""}]
    deltas += ({"content": word} for word in re.findall(r"\S+\s*|\s+", message["content"] or ""))
    deltas += ({"tool_calls": [{"index": 0} | call]} for call in message.get("tool_calls", ()))
    for delta in deltas:
        yield {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]}
    if (request.get("stream_options") or {}).get("include_usage"):
        yield {"choices": [], "usage": usage(request, message)}
