"""The real provider clients on a mock transport, and the replies to give them.

server = Server(chat_reply(tool_calls=[("lookup", {"id": 1})]), Events(chat_chunks("Done")))
server.openai().chat.completions.create(model="gpt-4o", messages=HELLO)
server.bodies  # what was sent
"""

import asyncio
import importlib
import io
import json
import re
import struct
import threading
import zlib
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HELLO = [{"role": "user", "content": "Hello"}]
GPT, CLAUDE, GEMINI = "gpt-4o", "claude-sonnet-4-5", "gemini-2.5-flash"
NOVA = "us.amazon.nova-pro-v1:0"
AWS_KEYS = {"aws_access_key": "test", "aws_secret_key": "test", "aws_region": "us-east-1"}


@dataclass
class Reply:
    """`body` is JSON data, text, bytes, or a list of pieces of bytes.

    A piece that is an exception is raised there, and `HANG` waits for ever (async only).
    """

    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)
    content_type: str = "application/json"

    def pieces(self):
        if isinstance(self.body, list):
            return self.body
        body = self.body if isinstance(self.body, str | bytes) else json.dumps(self.body)
        return [body.encode() if isinstance(body, str) else body]


HANG = object()


def Events(events):
    """Server-sent events, one a read. An exception or `HANG` may stand among them."""

    def encode(event):
        if not isinstance(event, dict):
            return event
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {json.dumps(event)}\n\n".encode()

    return Reply([encode(event) for event in events], content_type="text/event-stream")


def AwsEvents(events):
    """Amazon's binary event stream, of events such as `{"messageStop": {...}}`."""

    def encode(event):
        if not isinstance(event, dict):
            return event
        ((kind, payload),) = event.items()
        form = "exception" if kind.endswith("Exception") else "event"
        named = {":message-type": form, f":{form}-type": kind, ":content-type": "application/json"}
        headers = b"".join(
            bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
            for name, value in named.items()
        )
        body = headers + json.dumps(payload).encode()
        prelude = struct.pack(">II", len(body) + 16, len(headers))
        message = prelude + struct.pack(">I", zlib.crc32(prelude)) + body
        return message + struct.pack(">I", zlib.crc32(message))

    kind = "application/vnd.amazon.eventstream"
    return Reply([encode(event) for event in events], content_type=kind)


def failure(status):
    """An error reply that a client retries at once, if it retries that status."""
    error = {"error": {"message": "It failed", "type": "failure", "code": status}}
    return Reply(error, status, {"retry-after-ms": "1"})


def http_of(package, module="_base_client"):
    """The HTTP library of this version of a client: httpx2, or httpx before it."""
    base = importlib.import_module(f"{package}.{module}")
    return getattr(base, "httpx2", None) or base.httpx


class Server:
    """Gives its replies in turn, and the last one for ever.

    A reply is JSON data, a `Reply`, an exception to raise, or a function from the request's
    JSON to one of those.
    """

    def __init__(self, *replies):
        self.replies = replies
        self.requests = []
        self.bodies = []
        self.pieces_read = 0
        self.closed = 0

    def openai(self, client="OpenAI", **options):
        """`client` may also be `AsyncOpenAI`, `AzureOpenAI` and so on."""
        return self._stainless("openai", client, {"api_key": "test", **options})

    def async_openai(self, **options):
        return self.openai("AsyncOpenAI", **options)

    def anthropic(self, client="Anthropic", **options):
        if "Bedrock" in client:
            keys = AWS_KEYS
        elif "Vertex" in client:
            keys = {"access_token": "test", "project_id": "test", "region": "us-east5"}
        else:
            keys = {"api_key": "test"}
        return self._stainless("anthropic", client, {**keys, **options})

    def async_anthropic(self, **options):
        return self.anthropic("AsyncAnthropic", **options)

    def gemini(self, vertex=False, **http_options):
        """Keep the result in a variable: this client closes itself when it is collected."""
        from google import genai

        http = http_of("google.genai", "_api_client")
        options = genai.types.HttpOptions(
            httpx_client=self.http_client(http),
            httpx_async_client=self.http_client(http, is_async=True),
            **http_options,
        )
        return genai.Client(vertexai=vertex, api_key="test", http_options=options)

    def bedrock(self, attempts=1, service="bedrock-runtime"):
        import boto3
        from botocore.config import Config

        client = boto3.client(
            service,
            region_name="us-east-1",
            aws_access_key_id="test",
            aws_secret_access_key="test",
            config=Config(retries={"total_max_attempts": attempts}, defaults_mode="legacy"),
        )
        client.meta.events.register("before-send", self._answer_botocore)
        return client

    def http_client(self, http, is_async=False):
        """An httpx or httpx2 client, for a framework that builds the provider's client itself."""

        class Body(_Body, http.SyncByteStream, http.AsyncByteStream):
            pass

        def answer(request):
            reply = self._reply_to(request, request.content)
            headers = {"content-type": reply.content_type, **reply.headers}
            return http.Response(reply.status, headers=headers, stream=Body(self, reply))

        client = http.AsyncClient if is_async else http.Client
        return client(transport=http.MockTransport(answer), trust_env=False)

    @contextmanager
    def listening(self):
        """Serve on loopback and give the URL, for a library that takes no transport."""
        reply_to = self._reply_to

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                reply = reply_to(self, self.rfile.read(int(self.headers["content-length"])))
                self.send_response(reply.status)
                for header in {"content-type": reply.content_type, **reply.headers}.items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(b"".join(reply.pieces()))

            def log_message(self, *_):
                pass

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
            threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
            try:
                yield f"http://127.0.0.1:{listener.server_port}"
            finally:
                listener.shutdown()

    def _stainless(self, package, client, options):
        http_client = self.http_client(http_of(package), client.startswith("Async"))
        build = getattr(importlib.import_module(package), client)
        return build(**{"http_client": http_client, "max_retries": 0, **options})

    def _answer_botocore(self, request, **_):
        from botocore.awsrequest import AWSResponse

        reply = self._reply_to(request, request.body)
        headers = {"content-type": reply.content_type, **reply.headers}
        return AWSResponse(request.url, reply.status, headers, _Body(self, reply))

    def _reply_to(self, request, content):
        reply = self.replies[min(len(self.requests), len(self.replies) - 1)]
        self.requests.append(request)
        self.bodies.append(json.loads(content) if content else None)
        if callable(reply):
            reply = reply(self.bodies[-1])
        if isinstance(reply, BaseException):
            raise reply
        return reply if isinstance(reply, Reply) else Reply(reply)


class _Body:
    def __init__(self, server, reply):
        self._server = server
        self._pieces = reply.pieces()
        self._file = None

    def __iter__(self):
        for piece in self._pieces:
            if isinstance(piece, BaseException):
                raise piece
            self._server.pieces_read += 1
            yield piece

    async def __aiter__(self):
        for piece in self:
            if piece is HANG:
                await asyncio.Event().wait()
            yield piece

    def close(self):
        self._server.closed += 1

    async def aclose(self):
        self.close()

    # What botocore expects of urllib3
    def stream(self, **_):
        return iter(self)

    def read(self, size=None):
        self._file = self._file or io.BytesIO(b"".join(self))
        return self._file.read(size)


# Replies. Each takes the text, `tool_calls` as (name, arguments) pairs, and `usage` as
# (input, output) tokens.


def _words(text):
    return re.findall(r"\s*\S+", text or "")


def _calls(tool_calls):
    return [(f"call_{n}_{name}", name, arguments) for n, (name, arguments) in enumerate(tool_calls)]


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def chat_reply(text="Hi there", *, tool_calls=(), usage=(10, 5), model=GPT):
    message = {"role": "assistant", "content": None if tool_calls else text}
    if tool_calls:
        message["tool_calls"] = [
            {
                "id": id,
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(args)},
            }
            for id, name, args in _calls(tool_calls)
        ]
    reason = "tool_calls" if tool_calls else "stop"
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": usage
        and {"prompt_tokens": usage[0], "completion_tokens": usage[1], "total_tokens": sum(usage)},
    }


def chat_chunk(delta, finish_reason=None, *, index=0, model=GPT):
    choice = {"index": index, "delta": delta, "finish_reason": finish_reason}
    header = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": model}
    return {**header, "choices": [choice]}


def chat_chunks(text="Hi there", *, tool_calls=(), usage=(10, 5), model=GPT):
    """With `usage=None` there is no usage chunk, as when the request did not ask for one."""
    reply = chat_reply(text, tool_calls=tool_calls, usage=usage, model=model)
    (choice,) = reply["choices"]
    deltas = [{"role": "assistant", "content": ""}]
    deltas += [{"content": word} for word in _words(choice["message"]["content"])]
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        start, rest = _halves(call["function"]["arguments"])
        opening = {**call, "index": index, "function": {**call["function"], "arguments": start}}
        deltas += [{"tool_calls": [opening]}]
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": rest}}]}]
    chunks = [chat_chunk(delta, model=model) for delta in deltas]
    chunks.append(chat_chunk({}, choice["finish_reason"], model=model))
    if usage:
        chunks.append({**chunks[0], "choices": [], "usage": reply["usage"]})
    return chunks


def embeddings_reply(tokens=8, model="text-embedding-3-small"):
    return {
        "object": "list",
        "model": model,
        "data": [{"object": "embedding", "index": 0, "embedding": [0.5, 0.25, 0.125]}],
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
    }


def response_reply(text="Hi there", *, tool_calls=(), usage=(10, 5), model=GPT, **more):
    output = [
        {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name}
        | {"arguments": json.dumps(args), "status": "completed"}
        for id, name, args in _calls(tool_calls)
    ] or [
        {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
        | {"content": [{"type": "output_text", "text": text, "annotations": []}]}
    ]
    return {
        "id": "resp_1",
        "object": "response",
        "created_at": 1,
        "model": model,
        "status": "completed",
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "top_p": 1.0,
        "tools": [],
        "usage": usage
        and {
            "input_tokens": usage[0],
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": usage[1],
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": sum(usage),
        },
        **more,
    }


def response_events(text="Hi there", **reply):
    response = response_reply(text, **reply)
    started = {**response, "status": "in_progress", "output": [], "usage": None}
    events = [("created", {"response": started})]
    for index, item in enumerate(response["output"]):
        at = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "message":
            part = {"type": "output_text", "text": "", "annotations": []}
            events += [("output_item.added", {**at, "item": {**item, "content": []}})]
            at = {**at, "content_index": 0, "logprobs": []}
            events += [("content_part.added", {**at, "part": part})]
            events += [("output_text.delta", {**at, "delta": word}) for word in _words(text)]
        else:
            events += [("output_item.added", {**at, "item": {**item, "arguments": ""}})]
            halves = _halves(item["arguments"])
            events += [("function_call_arguments.delta", {**at, "delta": half}) for half in halves]
        events += [("output_item.done", {"output_index": index, "item": item})]
    events += [(response["status"], {"response": response})]
    return [
        {"type": f"response.{kind}", "sequence_number": number, **event}
        for number, (kind, event) in enumerate(events)
    ]


def message_reply(text="Hi there", *, tool_calls=(), usage=(10, 5), model=CLAUDE):
    calls = [
        {"type": "tool_use", "id": id, "name": name, "input": args}
        for id, name, args in _calls(tool_calls)
    ]
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": calls or [{"type": "text", "text": text}],
        "stop_reason": "tool_use" if calls else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": usage[0], "output_tokens": usage[1]},
    }


def message_events(text="Hi there", **reply):
    message = message_reply(text, **reply)
    usage = message["usage"]
    started = {**message, "content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    events = [{"type": "message_start", "message": started}]
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            opening = {**block, "text": ""}
            deltas = [{"type": "text_delta", "text": word} for word in _words(text)]
        else:
            opening, halves = {**block, "input": {}}, _halves(json.dumps(block["input"]))
            deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves]
        events += [{"type": "content_block_start", "index": index, "content_block": opening}]
        events += [{"type": "content_block_delta", "index": index, "delta": one} for one in deltas]
        events += [{"type": "content_block_stop", "index": index}]
    stop = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    written = {"output_tokens": usage["output_tokens"]}
    return [
        *events,
        {"type": "message_delta", "delta": stop, "usage": written},
        {"type": "message_stop"},
    ]


def gemini_reply(text="Hi there", *, tool_calls=(), usage=(10, 5), model=GEMINI):
    calls = [{"functionCall": {"name": name, "args": args}} for name, args in tool_calls]
    content = {"role": "model", "parts": calls or [{"text": text}]}
    return {
        "responseId": "gemini-1",
        "modelVersion": model,
        "candidates": [{"content": content, "finishReason": "STOP", "index": 0}],
        "usageMetadata": {
            "promptTokenCount": usage[0],
            "candidatesTokenCount": usage[1],
            "totalTokenCount": sum(usage),
        },
    }


def gemini_chunks(text="Hi there", **reply):
    *start, last = [""] if reply.get("tool_calls") else _words(text)
    final = gemini_reply(last, **reply)
    so_far = {"promptTokenCount": final["usageMetadata"]["promptTokenCount"]}
    return [
        final
        | {"candidates": [{"content": {"role": "model", "parts": [{"text": word}]}}]}
        | {"usageMetadata": so_far}
        for word in start
    ] + [final]


def converse_reply(text="Hi there", *, tool_calls=(), usage=(10, 5)):
    calls = [
        {"toolUse": {"toolUseId": id, "name": name, "input": args}}
        for id, name, args in _calls(tool_calls)
    ]
    return {
        "output": {"message": {"role": "assistant", "content": calls or [{"text": text}]}},
        "stopReason": "tool_use" if calls else "end_turn",
        "usage": {"inputTokens": usage[0], "outputTokens": usage[1], "totalTokens": sum(usage)},
        "metrics": {"latencyMs": 1},
    }


def converse_events(text="Hi there", **reply):
    whole = converse_reply(text, **reply)
    events = [{"messageStart": {"role": "assistant"}}]
    for index, block in enumerate(whole["output"]["message"]["content"]):
        at = {"contentBlockIndex": index}
        if call := block.get("toolUse"):
            opening = {"toolUse": {"toolUseId": call["toolUseId"], "name": call["name"]}}
            events += [{"contentBlockStart": {**at, "start": opening}}]
            deltas = [{"toolUse": {"input": half}} for half in _halves(json.dumps(call["input"]))]
        else:
            deltas = [{"text": word} for word in _words(text)]
        events += [{"contentBlockDelta": {**at, "delta": delta}} for delta in deltas]
        events += [{"contentBlockStop": at}]
    return [
        *events,
        {"messageStop": {"stopReason": whole["stopReason"]}},
        {"metadata": {"usage": whole["usage"], "metrics": whole["metrics"]}},
    ]
