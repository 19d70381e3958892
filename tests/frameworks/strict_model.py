"""A scripted model that answers a malformed conversation with 400, as the real ones do."""

import json
from collections import Counter

from tests.frameworks.scenario import Model
from tests.support.providers import failure


def entries(body):
    """The conversation as ("call", key), ("result", key) and (role, text), in any API."""
    for item in body.get("contents") or body.get("input") or body["messages"]:
        if "parts" in item:
            for part in item["parts"]:
                if call := part.get("functionCall"):
                    yield "call", call["name"]
                elif result := part.get("functionResponse"):
                    yield "result", result["name"]
                else:
                    yield item["role"], part.get("text")
        elif item.get("type") in ("function_call", "function_call_output"):
            yield "result" if "output" in item else "call", item["call_id"]
        elif item.get("role") == "tool":
            yield "result", item["tool_call_id"]
        elif item.get("tool_calls"):
            yield from (("call", call["id"]) for call in item["tool_calls"])
        else:
            yield item.get("role"), json.dumps(item.get("content"))


def is_malformed(body):
    waiting = Counter()
    for kind, key in entries(body):
        if kind in ("call", "result"):
            waiting[key] += 1 if kind == "call" else -1
            if waiting[key] < 0:
                return True
        elif kind == "user" and +waiting:
            return True
    return bool(+waiting)


class StrictModel(Model):
    """With a `conversation` in the request, it keeps the items as the Responses API does."""

    def __init__(self, *turns):
        super().__init__(*turns)
        self.kept, self.refused, self.seen = [], 0, []

    def _answer(self, body):
        if is_kept := body.get("conversation"):
            body = {**body, "input": [*self.kept, *body["input"]]}
        if is_malformed(body):
            self.refused += 1
            return failure(400)
        self.seen = list(entries(body))
        reply = super()._answer(body)
        if is_kept:
            last = reply if isinstance(reply, dict) else reply.body[-1].partition(b"data: ")[2]
            whole = last if isinstance(last, dict) else json.loads(last)["response"]
            self.kept = [*body["input"], *whole["output"]]
        return reply
