"""The Messages API."""

from collections.abc import Iterator
from typing import Any

from wakeline.integrations.models import messages
from wakeline.integrations.models.exchange import Exchange, Setting
from wakeline.integrations.models.fields import (
    NOTHING,
    Fields,
    count,
    each,
    fields,
    number,
    plus,
    word,
    words,
)
from wakeline.integrations.models.messages import Part, Prompt
from wakeline.pricing.charges import Charges, Iteration
from wakeline.pricing.regions import DEARER_REGIONS
from wakeline.schema import attributes
from wakeline.schema.rows import Tokens

_COUNTS = (
    "input_tokens",
    "output_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
)


class Messages(Exchange):
    api = "anthropic"
    settings = (
        Setting("max_tokens", attributes.MAX_TOKENS, count),
        Setting("temperature", attributes.TEMPERATURE, number),
        Setting("top_p", attributes.TOP_P, number),
        Setting("top_k", attributes.TOP_K, number),
        Setting("stop_sequences", attributes.STOP_SEQUENCES, words),
        Setting(
            "output_config", attributes.REASONING_LEVEL, lambda how: word(fields(how).get("effort"))
        ),
    )

    def prompt(self, request: Fields) -> Prompt:
        return Prompt(
            [
                messages.message(message.get("role"), _parts(message.get("content")))
                for message in each(request.get("messages"))
            ],
            _parts(request.get("system")),
            [_tool(tool) for tool in each(request.get("tools"))],
        )

    def read(self, reply: Fields) -> None:
        self.response_id, self.response_model = reply.get("id"), reply.get("model")
        self._note(reply.get("stop_reason"), fields(reply.get("usage")))
        if self.detailed and not self.streamed:
            self.answers[0] = _parts(reply.get("content"))

    def is_plain(self, chunk: Any) -> bool:
        return getattr(chunk, "type", None) == "content_block_delta"

    def add(self, chunk: Fields) -> bool:
        match chunk.get("type"):
            case "content_block_delta" if self.detailed:
                delta = fields(chunk.get("delta"))
                said = delta.get("text")
                written = said or delta.get("partial_json") or delta.get("thinking")
                self.draft().write(count(chunk.get("index")), written)
                self.say(said)
            case "content_block_start" if self.detailed:
                block = _part(fields(chunk.get("content_block")))
                self.draft().put(count(chunk.get("index")), block)
            case "message_start":
                message = fields(chunk.get("message"))
                # Its count of output is a placeholder. A stream cut short never gives the real one.
                usage = {**fields(message.get("usage")), "output_tokens": None}
                self.read({**message, "usage": usage})
            case "message_delta":
                news = fields(chunk.get("usage")).items()
                usage = {**self.usage, **{key: value for key, value in news if value is not None}}
                self._note(fields(chunk.get("delta")).get("stop_reason"), usage)
            case "message_stop":
                self.complete = True
        return True

    def tokens(self, usage: Fields) -> Tokens:
        return _tokens(usage)

    def charges(self, usage: Fields) -> Charges | None:
        return charges_of(usage)

    def _note(self, stop_reason: object, usage: Fields) -> None:
        self.usage, self.tier, self.speed = usage, usage.get("service_tier"), usage.get("speed")
        # A stream begins under the name of the model that was asked for.
        self.response_model = fallback_model(usage) or self.response_model
        if reason := word(stop_reason):
            self.reasons[0] = reason


def _tokens(usage: Fields) -> Tokens:
    fresh, output, read, written = (count(usage.get(key)) for key in _COUNTS)
    thinking = count(fields(usage.get("output_tokens_details")).get("thinking_tokens"))
    return Tokens(plus(fresh, read, written), output, read, written, thinking)


def charges_of(usage: Fields) -> Charges | None:
    searches = count(fields(usage.get("server_tool_use")).get("web_search_requests"))
    region = word(usage.get("inference_geo"))
    iterations = tuple(_other_iterations(usage)) if usage.get("iterations") else ()
    if searches or iterations or region in DEARER_REGIONS:
        return Charges(None, {"web_searches": searches} if searches else None, iterations, region)
    return None


def fallback_model(usage: Fields) -> str | None:
    steps = usage.get("iterations")
    last = fields(steps[-1]) if steps and isinstance(steps, list) else NOTHING
    return word(last.get("model")) if last.get("type") == "fallback_message" else None


def _other_iterations(usage: Fields) -> Iterator[Iteration]:
    """Those that the totals leave out: compaction, advisors, and models that declined."""
    fallback = fallback_model(usage)
    for step in each(usage.get("iterations")):
        kind, model = step.get("type"), word(step.get("model"))
        declined = kind == "message" and fallback is not None and model not in (None, fallback)
        if declined or kind not in ("message", "fallback_message"):
            tokens = _tokens(step)
            for_an_hour = count(fields(step.get("cache_creation")).get("ephemeral_1h_input_tokens"))
            units = {"cache_write_1h_tokens": for_an_hour} if for_an_hour else {}
            # A refusal before any output is billed only for some causes.
            yield Iteration(model, tokens, units, is_billed=not declined or bool(tokens.output))


def _tool(tool: Fields) -> Part:
    kind = None if tool.get("type") == "custom" else tool.get("type")
    return messages.tool(tool.get("name"), tool.get("description"), tool.get("input_schema"), kind)


def _parts(content: object) -> list[Part]:
    if isinstance(content, str):
        return [messages.text(content)]
    return [_part(block) for block in each(content)]


def _part(block: Fields) -> Part:
    match kind := word(block.get("type")):
        case "text":
            return messages.text(block.get("text"))
        case "thinking":
            return messages.text(block.get("thinking"), "reasoning")
        case "tool_use":
            return messages.tool_call(block.get("id"), block.get("name"), block.get("input"))
        case "tool_result":
            return messages.tool_result(block.get("tool_use_id"), _result(block.get("content")))
        case "server_tool_use" | "mcp_tool_use":
            details = {"arguments": block.get("input")}
            return messages.server_tool_call(block.get("id"), block.get("name"), details)
        case "image" | "document":
            return _source(fields(block.get("source")), kind)
        case "web_search_result" | "web_fetch_result":
            return {"type": kind, "url": block.get("url"), "title": block.get("title")}
        case str() if kind.endswith("_tool_result"):
            result = _result(block.get("content"))
            return messages.server_tool_result(block.get("tool_use_id"), kind, result)
        case str() if "stdout" in block:
            return {"type": kind, "stdout": block["stdout"], "stderr": block.get("stderr")}
    return messages.other(kind)


def _result(content: object) -> object:
    if content is None or isinstance(content, str):
        return content
    return _parts(content) if isinstance(content, list | tuple) else _part(fields(content))


def _source(source: Fields, modality: str) -> Part:
    match source.get("type"):
        case "url":
            return messages.link(source.get("url"), modality=modality)
        case "file":
            return messages.file(source.get("file_id"), modality)
        case "text":
            return messages.text(source.get("data"))
    return messages.blob(source.get("media_type"), source.get("data"), modality)
