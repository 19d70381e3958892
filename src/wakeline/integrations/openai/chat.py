"""Chat completions, which most compatible services also speak, and the older text completions."""

from typing import Any

from wakeline._runtime.faults import report
from wakeline.integrations.models import estimates, messages
from wakeline.integrations.models.exchange import Exchange, Setting
from wakeline.integrations.models.fields import (
    Fields,
    count,
    each,
    fields,
    integer,
    items,
    number,
    word,
    words,
)
from wakeline.integrations.models.messages import Draft, Message, Part, Prompt
from wakeline.integrations.openai.content import parts_of, result_of, text_of, tools_of
from wakeline.pricing.charges import Charges
from wakeline.schema import attributes
from wakeline.schema.rows import Tokens

NOT_ASKED = (
    "the stream did not ask for usage: pass stream_options={'include_usage': True}, "
    "or call instrument(stream_usage=True)"
)


def output_type(form: object) -> str | None:
    kind = word(fields(form).get("type"))
    return "json" if kind and kind.startswith("json") else kind


def stated_cost(usage: Fields, provider: str | None) -> float | None:
    """The dollars that a compatible service says it has charged."""
    if ticks := count(usage.get("cost_in_usd_ticks")):  # xAI
        return ticks / 1e10
    cost = usage.get("cost")
    dollars = number(fields(cost).get("total_cost", cost))  # Perplexity itemises it
    if dollars is not None and usage.get("is_byok"):
        # With the user's own key, OpenRouter's cost is only its fee.
        upstream = number(fields(usage.get("cost_details")).get("upstream_inference_cost"))
        dollars = None if upstream is None else dollars + upstream
    # A gateway may write zero for a model that it has no price for.
    is_free = dollars == 0 and provider == "openrouter"
    return dollars if dollars is not None and (is_free or 0 < dollars < 2**53) else None


class Chat(Exchange):
    api = "chat"
    settings = (
        Setting("max_tokens", attributes.MAX_TOKENS, count),
        Setting("max_completion_tokens", attributes.MAX_TOKENS, count),
        Setting("temperature", attributes.TEMPERATURE, number),
        Setting("top_p", attributes.TOP_P, number),
        Setting("seed", attributes.SEED, integer),
        Setting("stop", attributes.STOP_SEQUENCES, words),
        Setting("frequency_penalty", attributes.FREQUENCY_PENALTY, number),
        Setting("presence_penalty", attributes.PRESENCE_PENALTY, number),
        Setting("n", attributes.CHOICE_COUNT, lambda n: None if n == 1 else count(n)),
        Setting("reasoning_effort", attributes.REASONING_LEVEL, word),
        Setting("response_format", attributes.OUTPUT_TYPE, output_type),
    )
    _choices: "dict[int, _StreamedChoice] | None" = None
    _text: list[str] | None = None  # the first choice's so far

    def expect_usage(self, may_ask: bool) -> None:
        """A stream reports its usage only when asked, in a last chunk that has no choices."""
        options = fields(self.request.get("stream_options"))
        if may_ask and options.get("include_usage") is None:
            self.added_to_request = {"stream_options": {**options, "include_usage": True}}
        elif not options.get("include_usage"):
            self.why_no_usage = NOT_ASKED

    def prompt(self, request: Fields) -> Prompt:
        return Prompt(
            [_message(message) for message in each(request.get("messages"))],
            tools=tools_of(request.get("tools") or request.get("functions")),
        )

    def read(self, reply: Fields) -> None:
        self._read_header(reply)
        for index, each_choice in enumerate(items(reply.get("choices"))):
            choice = fields(each_choice)
            if reason := word(choice.get("finish_reason")):
                self.reasons[index] = reason
            if self.detailed:
                said = fields(choice.get("message")) or {"content": choice.get("text")}
                self.answers[index] = _parts(said)

    def is_plain(self, chunk: Any) -> bool:
        try:
            (choice,) = chunk.choices
            return choice.finish_reason is None and chunk.usage is None
        except (AttributeError, TypeError, ValueError):
            return False

    def skim(self, chunk: Any) -> bool:
        # Nearly every chunk is a little text, which needs no search through its fields.
        try:
            delta = chunk.choices[0].delta
            text = None if delta.tool_calls else delta.content
        except (AttributeError, LookupError, TypeError):
            text = None
        if text and type(text) is str and self.is_plain(chunk):
            self.call.delivered += estimates.written(text)
            return True
        return super().skim(chunk)

    def keep_text(self, chunk: Any) -> bool:
        # Nearly every chunk has nothing but more of the first choice's text.
        try:
            (choice,) = chunk.choices
            delta = choice.delta
            said, extra = delta.__dict__, delta.__pydantic_extra__
            if extra:
                said = {**said, **extra}
            if (
                type(text := said["content"]) is str
                and text
                and not (said.get("tool_calls") or said.get("function_call"))
                and not (said.get("reasoning_content") or said.get("reasoning"))
                and not (choice.index or choice.finish_reason)
                and chunk.usage is None
                and self._text
            ):
                self._text.append(text)
                return True
        except (AttributeError, LookupError, TypeError, ValueError):
            pass
        return self.skim_text(chunk)

    def skim_text(self, chunk: Any) -> bool:
        if self.call.is_reserved or not self.is_plain(chunk):
            return False
        (choice,) = chunk.choices
        if not (delta := fields(getattr(choice, "delta", None))):
            return False
        try:
            self._add_delta(count(getattr(choice, "index", 0)) or 0, delta)
        except Exception as error:
            report("reading a stream", error)
        return True

    def add(self, chunk: Fields) -> bool:
        self._read_header(chunk)
        choices = items(chunk.get("choices"))
        for choice in map(fields, choices):
            index = count(choice.get("index")) or 0
            if reason := word(choice.get("finish_reason")):
                self.reasons[index] = reason
            if self.detailed:
                self._add_delta(
                    index, fields(choice.get("delta")) or {"content": choice.get("text")}
                )
        if error := fields(chunk.get("error")):
            self.failed(error.get("code"))
        if choices or chunk.get("usage") is None:
            return True
        self.complete = bool(self.reasons)
        return not self.added_to_request

    def tokens(self, usage: Fields) -> Tokens:
        sent, received = count(usage.get("prompt_tokens")), count(usage.get("completion_tokens"))
        cache = fields(usage.get("prompt_tokens_details"))
        reasoning = count(fields(usage.get("completion_tokens_details")).get("reasoning_tokens"))
        if sent is not None and received is not None:
            # xAI and Gemini leave reasoning out of the completion, but not out of the total.
            unlisted = (count(usage.get("total_tokens")) or 0) - sent - received
            if unlisted > 0 and (unlisted == reasoning or self._is_googles()):
                received, reasoning = received + unlisted, unlisted
        cached = cache.get("cached_tokens")
        if cached is None:
            cached = usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens")
        written = cache.get("cache_write_tokens") or cache.get("cache_creation_tokens")
        return Tokens(sent, received, count(cached), count(written), reasoning)

    def charges(self, usage: Fields) -> Charges | None:
        if "cost" in usage or "cost_in_usd_ticks" in usage:
            return Charges(stated_cost(usage, self.service.provider))
        return None

    def _is_googles(self) -> bool:
        return self.service.provider.startswith("gcp.") or "gemini" in self.call.model

    def _read_header(self, reply: Fields) -> None:
        self.response_id = reply.get("id") or self.response_id
        self.response_model = reply.get("model") or self.response_model
        self.tier = reply.get("service_tier") or self.tier
        if (usage := reply.get("usage")) is None and "x_groq" in reply:
            usage = fields(reply["x_groq"]).get("usage")
        if usage is not None:
            self.usage = fields(usage)

    def _add_delta(self, index: int, delta: Fields) -> None:
        if self._choices is None:
            self._choices = {}
        if (choice := self._choices.get(index)) is None:
            choice = self._choices[index] = _StreamedChoice(self.draft(index))
        draft = choice.draft
        if thought := delta.get("reasoning_content") or delta.get("reasoning"):
            draft.write("thought", thought, "reasoning")
        if written := text_of(delta.get("content") or delta.get("refusal")):
            draft.write("text", written)
            if index == 0:
                self._text = draft.fragments("text")
                self.say(written)
        for call in items(delta.get("tool_calls")):
            choice.add_call(fields(call))
        if function := delta.get("function_call"):
            choice.add_call({"function": function})


class Completion(Chat):
    operation = "text_completion"

    def prompt(self, request: Fields) -> Prompt:
        prompts = words(request.get("prompt")) or ()
        return Prompt([messages.message("user", parts_of(prompt)) for prompt in prompts])


class _StreamedChoice:
    """Sorts the fragments of tool calls. Servers leave out ids or positions, or repeat them."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self._calls: list[Part] = []
        self._at: dict[int | None, Part] = {}

    def add_call(self, fragment: Fields) -> None:
        function = fields(fragment.get("function") or fragment.get("custom"))
        call_id, name = word(fragment.get("id")), word(function.get("name"))
        position = count(fragment.get("index"))
        call = self._at.get(position)
        if position is None and call_id:
            call = next((known for known in self._calls if known["id"] == call_id), None)
        elif call and name and call["name"]:
            # A second name under a new id, or under nothing at all, opens a new call.
            is_new = call_id != call["id"] if call_id else position is None
            call = None if is_new else call
        if call is None:
            call = messages.tool_call(call_id, name, None)
            self._calls.append(call)
            self.draft.put(id(call), call)
        call["id"], call["name"] = call["id"] or call_id, call["name"] or name or ""
        self._at[position] = self._at[None] = call
        arguments = function.get("arguments") or function.get("input")
        if isinstance(arguments, dict):
            call["arguments"] = arguments
        self.draft.write(id(call), arguments)


def _message(message: Fields) -> Message:
    role = message.get("role")
    if role == "tool" or role == "function":
        result = result_of(message.get("content"))
        parts = [messages.tool_result(message.get("tool_call_id"), result)]
        return {"role": "tool", "parts": parts}
    converted = {"role": word(role) or "user", "parts": _parts(message)}
    if name := word(message.get("name")):
        converted["name"] = name
    return converted


def _parts(message: Fields) -> list[Part]:
    parts = parts_of(message.get("content") or message.get("refusal"))
    if message.get("role") == "user":
        return parts
    if thought := word(message.get("reasoning_content") or message.get("reasoning")):
        parts.insert(0, messages.text(thought, "reasoning"))
    if audio := fields(message.get("audio")):
        parts += [
            messages.blob(None, audio.get("data"), "audio"),
            *parts_of(audio.get("transcript")),
        ]
    calls = each(message.get("tool_calls"))
    if function := message.get("function_call"):
        calls.append({"function": function})
    for call in calls:
        function = fields(call.get("function") or call.get("custom"))
        arguments = function.get("arguments", function.get("input"))
        parts.append(messages.tool_call(call.get("id"), function.get("name"), arguments))
    return parts
