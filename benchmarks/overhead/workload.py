"""The work that all trace: the real `openai` client on a mock transport, and a tool."""

import json

import httpx2
import openai

MODEL = "gpt-4o-mini"
# In the prompt and in the tool's arguments, so that the sink can tell whether content was sent.
MARK = "Llanfairpwll"

_QUESTION = f"My parcel to {MARK} was due on Monday and has still not come. Where has it got to?"
_ANSWER = "It went through our warehouse on Friday night, and the carrier expects it tomorrow."
_CALL = {"name": "find_order", "arguments": '{"order_id": 1042, "town": "Bangor"}'}
MESSAGES = [
    {"role": "system", "content": "You answer for a shop. Be brief, and look orders up. " * 4},
    {"role": "user", "content": _QUESTION},
    {"role": "assistant", "tool_calls": [{"id": "call_1", "type": "function", "function": _CALL}]},
    {"role": "tool", "tool_call_id": "call_1", "content": '{"status": "shipped", "days": 3}'},
    *[{"role": "assistant", "content": _ANSWER}, {"role": "user", "content": _QUESTION}] * 3,
]
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": f"{verb}_order",
            "description": f"Use this to {verb} one of the customer's orders.",
            "parameters": {
                "type": "object",
                "properties": {
                    "order_id": {"type": "integer", "description": "The number on the receipt."},
                    "town": {"type": "string", "description": "Where it is to be delivered."},
                },
                "required": ["order_id", "town"],
            },
        },
    }
    for verb in ("find", "cancel", "refund")
]

_HEADER = {
    "id": "chatcmpl-NUMBER",
    "created": 1_790_000_000,
    "model": f"{MODEL}-2024-07-18",
    "service_tier": "default",
}
_USAGE = {
    "prompt_tokens": 412,
    "completion_tokens": 200,
    "total_tokens": 612,
    "prompt_tokens_details": {"cached_tokens": 0, "audio_tokens": 0},
    "completion_tokens_details": {"reasoning_tokens": 0, "audio_tokens": 0},
}


def _reply():
    message = {"role": "assistant", "content": f"NUMBER: {_ANSWER}"}
    choice = {"index": 0, "message": message, "finish_reason": "stop"}
    body = {**_HEADER, "object": "chat.completion", "choices": [choice], "usage": _USAGE}
    return json.dumps(body).encode()


def _events(count):
    deltas = [{"role": "assistant", "content": ""}, *[{"content": "word "}] * (count - 3)]
    chunks = [
        *({"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas),
        {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]},
        {"choices": [], "usage": _USAGE},
    ]
    lines = [json.dumps({**_HEADER, "object": "chat.completion.chunk", **each}) for each in chunks]
    return "".join(f"data: {line}\n\n" for line in [*lines, "[DONE]"]).encode()


def _model_call(body, content_type, **options):
    numbered = body

    def answer(_):
        return httpx2.Response(200, headers={"content-type": content_type}, content=numbered)

    http = httpx2.Client(transport=httpx2.MockTransport(answer), trust_env=False)
    client = openai.OpenAI(api_key="none", http_client=http)

    def call(number):
        nonlocal numbered
        numbered = body.replace(b"NUMBER", b"%d" % number)
        # As in a conversation, the last two messages are new, and so is the reply.
        latest = [{**each, "content": f"{number}. {each['content']}"} for each in MESSAGES[-2:]]
        messages = [*MESSAGES[:-2], *latest]
        return client.chat.completions.create(
            model=MODEL, messages=messages, tools=TOOLS, temperature=0.2, max_tokens=300, **options
        )

    return call


def _stream(chunks):
    usage = {"include_usage": True}
    start = _model_call(_events(chunks), "text/event-stream", stream=True, stream_options=usage)

    def call(number):
        assert sum(1 for _ in start(number)) == chunks

    return call


def _other_request(url, transport=None):
    """A POST to a service that is no model."""
    http = httpx2.Client(transport=transport, trust_env=False)
    return lambda number: http.post(f"{url}/orders/{number}", json={"note": _QUESTION})


def find_order(order_id: int, town: str) -> dict:
    """Look an order up."""
    return {"order_id": order_id, "status": "shipped"}


def prepare(work, contender, sink=None):
    """A function that does the work once. It takes a number, so that no two calls are alike."""
    if work == "chat":
        return _model_call(_reply(), "application/json")
    if work == "post":
        return _other_request(sink)
    if work == "post-mock":  # the least that a request can cost
        transport = httpx2.MockTransport(lambda _: httpx2.Response(200, content=b'{"ok": true}'))
        return _other_request("https://shop.test", transport)
    if work.startswith("stream-"):
        return _stream(int(work.removeprefix("stream-")))
    tool = contender.tool(find_order)
    return lambda number: tool(number, MARK)
