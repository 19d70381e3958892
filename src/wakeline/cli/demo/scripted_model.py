"""A model that follows a few rules, and serves them as OpenAI chat completions on the loopback."""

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

Json = dict[str, Any]

GREETING = "Hello! I am a scripted model, and this is all that I have to say."


def reply(request: Json) -> Json:
    """Call, one a turn, each tool whose name shares a word with the question; then answer.

    If no name does, the first tool is called. A result that says "try again" is obeyed.
    """
    messages = request["messages"]
    asked = max((i for i, message in enumerate(messages) if message["role"] == "user"), default=0)
    question = _text(messages[asked])
    called = [c["function"]["name"] for m in messages[asked:] for c in m.get("tool_calls") or ()]
    results = [_text(message) for message in messages[asked:] if message["role"] == "tool"]

    tools = [tool["function"] for tool in request.get("tools") or ()]
    if called and results and "try again" in results[-1].lower():
        due = [tool for tool in tools if tool["name"] == called[-1]]
    else:
        wanted = [tool for tool in tools if _words(tool["name"]) & _words(question)] or tools[:1]
        due = [tool for tool in wanted if tool["name"] not in called]

    if not due or request.get("tool_choice") == "none":
        return {"role": "assistant", "content": results[-1] if results else GREETING}
    arguments = _value("", due[0].get("parameters") or {"type": "object"}, question)
    call = {
        "id": f"call_{len(messages)}",
        "type": "function",
        "function": {"name": due[0]["name"], "arguments": json.dumps(arguments)},
    }
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def usage(request: Json, message: Json) -> Json:
    """About one token in four characters."""
    read = len(json.dumps([request["messages"], request.get("tools")])) // 4
    written = len(message["content"] or json.dumps(message["tool_calls"][0]["function"])) // 4 + 1
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _text(message: Json) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else " ".join(p.get("text", "") for p in content)


def _words(text: str) -> set[str]:
    return set(re.findall("[a-z]{4,}", text.lower()))


def _value(name: str, schema: Json, question: str) -> Any:
    """A value that fits the schema, taken from the question where it has one."""
    if choices := schema.get("enum"):
        return next((c for c in choices if str(c).lower() in question.lower()), choices[0])
    match schema.get("type"):
        case "object":
            fields = schema.get("properties", {}).items()
            return {field: _value(field, inner, question) for field, inner in fields}
        case "array":
            return [_value(name, schema.get("items", {}), question)]
        case "boolean":
            return True
        case "number" | "integer" as kind:
            found = re.search(r"\$(\d+(?:\.\d+)?)", question) or re.search(r"(\d+)", question)
            number = float(found[1]) if found else 1
            return int(number) if kind == "integer" else number
    if name.endswith("id") and (found := re.search(r"(?<![$.])\b[A-Za-z-]*\d[\w-]*", question)):
        return found[0]
    names = re.findall(r"(?<=[a-z] )[A-Z][a-z]+", question)
    return names[-1] if names else question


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
