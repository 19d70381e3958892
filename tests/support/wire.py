"""Replies in Cohere's and Ollama's formats, and what a capture says of calls and runs."""

import json

from tests.support.providers import Reply


def Lines(objects):
    pieces = [json.dumps(each).encode() + b"\n" for each in objects]
    return Reply(pieces, content_type="application/x-ndjson")


def in_pieces(reply, size, compress=None, encoding="gzip"):
    """The same reply, cut every `size` bytes."""
    body = b"".join(reply.pieces())
    body, headers = (compress(body), {"content-encoding": encoding}) if compress else (body, {})
    pieces = [body[at : at + size] for at in range(0, len(body), size)]
    return Reply(pieces, reply.status, headers, reply.content_type)


_COHERE_USAGE = {
    "billed_units": {"input_tokens": 10.0, "output_tokens": 5.0},
    "tokens": {"input_tokens": 210.0, "output_tokens": 7.0},
}


def cohere_reply():
    message = {"role": "assistant", "content": [{"type": "text", "text": "Hi there"}]}
    return {"id": "c1", "finish_reason": "COMPLETE", "message": message, "usage": _COHERE_USAGE}


def cohere_events():
    return [
        {"type": "message-start", "id": "c1", "delta": {"message": {"role": "assistant"}}},
        *(
            {"type": "content-delta", "index": 0, "delta": {"message": {"content": {"text": text}}}}
            for text in ("Hi", " there")
        ),
        {"type": "message-end", "delta": {"finish_reason": "COMPLETE", "usage": _COHERE_USAGE}},
    ]


def cohere_first_reply():
    return {"text": "Hi there", "finish_reason": "COMPLETE", "meta": _COHERE_USAGE}


def cohere_first_events():
    return [
        {"event_type": "text-generation", "text": "Hi there"},
        {"event_type": "stream-end", "finish_reason": "COMPLETE", "response": cohere_first_reply()},
    ]


def ollama_reply(text="Hi there", **more):
    end = {"done": True, "done_reason": "stop", "prompt_eval_count": 10, "eval_count": 5}
    return {"model": "llama3.2", "message": {"role": "assistant", "content": text}, **end, **more}


def ollama_lines():
    start = {"model": "llama3.2", "message": {"role": "assistant", "content": "Hi"}, "done": False}
    return [start, ollama_reply(" there")]


def calls(capture):
    """The attributes of each billable model span."""
    return [s.attributes for s in capture.spans if s.attributes["wakeline.kind"] == "model"]


def totals(capture):
    """The latest run's model calls and cost, and whether that is partial."""
    run = next(s.attributes for s in capture.spans[::-1] if "wakeline.run.status" in s.attributes)
    names = ("wakeline.run.model_calls", "wakeline.run.cost", "wakeline.run.cost_is_partial")
    count, cost, partial = map(run.get, names)
    return count, cost and round(cost, 10), bool(partial)
