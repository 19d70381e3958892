"""The Responses API."""

from collections import Counter
from typing import Any

from wakeline.integrations.models import messages
from wakeline.integrations.models.exchange import Exchange, Setting
from wakeline.integrations.models.fields import Fields, count, each, fields, number, word
from wakeline.integrations.models.messages import Message, Part, Prompt
from wakeline.integrations.openai.chat import output_type, stated_cost
from wakeline.integrations.openai.content import parts_of, result_of, text_of, tools_of
from wakeline.pricing.charges import Charges
from wakeline.schema import attributes
from wakeline.schema.rows import Tokens

UNFINISHED = ("queued", "in_progress")

_LAST_EVENTS = frozenset({"response.completed", "response.incomplete", "response.failed"})
_NOTABLE = _LAST_EVENTS | {"response.created", "error"}
_DELTAS = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "text",
    "response.reasoning_text.delta": "reasoning",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.function_call_arguments.delta": "tool_call",
    "response.custom_tool_call_input.delta": "tool_call",
}
# What is kept of a hosted or built-in tool's call. The rest may hold screenshots and images.
_CALL_DETAILS = ("action", "arguments", "code", "operation", "queries", "server_label", "status")
# The hosted tools that are billed beside the tokens
_FEES = {
    "web_search_call": "web_searches",
    "file_search_call": "storage_searches",
    "code_interpreter_call": "code_interpreter_calls",
    "image_generation_call": "generated_images",
}


class Responses(Exchange):
    api = "responses"
    settings = (
        Setting("max_output_tokens", attributes.MAX_TOKENS, count),
        Setting("temperature", attributes.TEMPERATURE, number),
        Setting("top_p", attributes.TOP_P, number),
        Setting("previous_response_id", attributes.PREVIOUS_RESPONSE_ID, word),
        Setting(
            "reasoning", attributes.REASONING_LEVEL, lambda how: word(fields(how).get("effort"))
        ),
        Setting("text", attributes.OUTPUT_TYPE, lambda how: output_type(fields(how).get("format"))),
    )
    status: str | None = None
    _fees: Counter[str] | None = None

    def prompt(self, request: Fields) -> Prompt:
        given = request.get("input")
        history = [{"role": "user", "content": given}] if isinstance(given, str) else each(given)
        return Prompt(
            [_message(item) for item in history],
            parts_of(request.get("instructions")),
            tools_of(request.get("tools")),
        )

    def read(self, reply: Fields) -> None:
        self.response_id = reply.get("id") or self.response_id
        self.response_model = reply.get("model") or self.response_model
        self.tier = reply.get("service_tier")
        self.status = word(reply.get("status"))
        if self.status in UNFINISHED:
            return
        self.usage = fields(reply.get("usage"))
        output = each(reply.get("output"))
        if fees := [_FEES[item["type"]] for item in output if _has_fee(item)]:
            self._fees = Counter(fees)
        if self.status == "failed":
            self.failed(fields(reply.get("error")).get("code"))
        if reason := self._reason(reply, output):
            self.reasons[0] = reason
        if self.detailed and output:
            self.answers[0] = [part for item in output for part in _parts(item)]

    def is_plain(self, chunk: Any) -> bool:
        kind = getattr(chunk, "type", None)
        return type(kind) is str and kind not in _NOTABLE

    def add(self, chunk: Fields) -> bool:
        kind, position = word(chunk.get("type")), count(chunk.get("output_index"))
        if kind in _DELTAS:
            if self.detailed:
                self.draft().write(position, chunk.get("delta"), _DELTAS[kind])
                if _DELTAS[kind] == "text":
                    self.say(chunk.get("delta"))
        elif kind == "response.output_item.added":
            item = fields(chunk.get("item"))
            if self.detailed and item.get("type") in ("function_call", "custom_tool_call"):
                self.draft().put(position, *_parts(item))
        elif kind == "error":
            self.failed(chunk.get("code"))
        elif response := fields(chunk.get("response")):
            self.complete = kind in _LAST_EVENTS
            self.read(response if self.complete else {**response, "status": "in_progress"})
        return True

    def tokens(self, usage: Fields) -> Tokens:
        return tokens_of(usage)

    def written_in(self, chunk: Fields) -> object:
        return chunk.get("delta") if chunk.get("type") in _DELTAS else None

    def charges(self, usage: Fields) -> Charges | None:
        if self._fees or "cost" in usage or "cost_in_usd_ticks" in usage:
            return Charges(stated_cost(usage, self.service.provider), self._fees)
        return None

    def _reason(self, reply: Fields, output: list[Fields]) -> str | None:
        """This API has no finish reason, so its status is put in the words of chat."""
        if self.status == "completed":
            return "tool_calls" if any(item.get("call_id") for item in output) else "stop"
        if self.status == "incomplete":
            reason = word(fields(reply.get("incomplete_details")).get("reason"))
            return "length" if reason == "max_output_tokens" else reason
        return "error" if self.status == "failed" else self.status


def _has_fee(item: Fields) -> bool:
    if word(item.get("type")) not in _FEES or item.get("status") == "failed":
        return False
    return fields(item.get("action")).get("type") in (None, "search")  # opening a page is free


def tokens_of(usage: Fields) -> Tokens:
    cache = fields(usage.get("input_tokens_details"))
    return Tokens(
        count(usage.get("input_tokens")),
        count(usage.get("output_tokens")),
        count(cache.get("cached_tokens")),
        count(cache.get("cache_write_tokens")),
        count(fields(usage.get("output_tokens_details")).get("reasoning_tokens")),
    )


def _message(item: Fields) -> Message:
    return messages.message(item.get("role") or "assistant", _parts(item))


def _parts(item: Fields) -> list[Part]:
    kind, call_id = word(item.get("type")) or "message", item.get("call_id")
    if kind == "message":
        return parts_of(item.get("content"))
    if kind == "reasoning":
        thought = text_of(item.get("content")) or text_of(item.get("summary"))
        return [messages.text(thought, "reasoning")] if thought else []
    if kind in ("function_call", "custom_tool_call"):
        arguments = item.get("arguments", item.get("input"))
        return [messages.tool_call(call_id, item.get("name"), arguments)]
    if kind.endswith("_call_output"):
        return [messages.tool_result(call_id, result_of(item.get("output")))]
    if not kind.endswith("_call"):
        return [messages.other(kind)]
    name = item.get("name") or kind.removesuffix("_call")
    details = {key: item[key] for key in _CALL_DETAILS if item.get(key)}
    if call_id:
        return [messages.tool_call(call_id, name, details)]
    parts = [messages.server_tool_call(item.get("id"), name, details)]
    if kind == "image_generation_call" and (image := item.get("result")):
        parts.append(messages.blob(None, image, "image"))
    return parts
