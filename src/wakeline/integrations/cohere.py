"""Cohere's chat and embeddings. The counts are the billed ones, without its own preamble."""

from wakeline.integrations.models import messages
from wakeline.integrations.models.exchange import Exchange, Setting
from wakeline.integrations.models.fields import (
    Fields,
    count,
    each,
    fields,
    integer,
    number,
    word,
    words,
)
from wakeline.integrations.models.messages import Message, Part, Prompt
from wakeline.integrations.openai.content import parts_of, result_of, tools_of
from wakeline.schema import attributes
from wakeline.schema.rows import Tokens

_ROLES = {"CHATBOT": "assistant", "SYSTEM": "system", "TOOL": "tool"}


class Chat(Exchange):
    settings = (
        Setting("max_tokens", attributes.MAX_TOKENS, count),
        Setting("temperature", attributes.TEMPERATURE, number),
        Setting("p", attributes.TOP_P, number),
        Setting("k", attributes.TOP_K, number),
        Setting("seed", attributes.SEED, integer),
        Setting("stop_sequences", attributes.STOP_SEQUENCES, words),
        Setting("frequency_penalty", attributes.FREQUENCY_PENALTY, number),
        Setting("presence_penalty", attributes.PRESENCE_PENALTY, number),
    )

    def prompt(self, request: Fields) -> Prompt:
        history = [_message(message) for message in each(request.get("messages"))]
        return Prompt(history, tools=tools_of(request.get("tools")))

    def read(self, reply: Fields) -> None:
        self.response_id = reply.get("id")
        self._note_end(reply, "usage")
        if self.detailed:
            self.answers[0] = _parts(fields(reply.get("message")))

    def add(self, chunk: Fields) -> bool:
        kind, delta = chunk.get("type"), fields(chunk.get("delta"))
        if kind == "message-start":
            self.response_id = chunk.get("id")
        elif kind == "message-end":
            self._note_end(delta, "usage")
            self.complete = True
        elif self.detailed:
            said, draft, index = fields(delta.get("message")), self.draft(), chunk.get("index")
            content, call = fields(said.get("content")), fields(said.get("tool_calls"))
            draft.write("thought", content.get("thinking") or said.get("tool_plan"), "reasoning")
            draft.write("text", content.get("text"))
            self.say(content.get("text"))
            function = fields(call.get("function"))
            if kind == "tool-call-start":
                draft.put(index, messages.tool_call(call.get("id"), function.get("name"), None))
            draft.write(index, function.get("arguments"), "tool_call")
        return True

    def tokens(self, usage: Fields) -> Tokens:
        counts = fields(usage.get("billed_units") or usage.get("tokens"))
        return Tokens(count(counts.get("input_tokens")), count(counts.get("output_tokens")))

    def _note_end(self, end: Fields, usage: str) -> None:
        self.usage = fields(end.get(usage))
        if reason := word(end.get("finish_reason")):
            self.reasons[0] = reason
            if reason in ("ERROR", "TIMEOUT"):
                self.failed(reason)


class FirstChat(Chat):
    """Version 1 of the API."""

    streams_json_lines = True

    def prompt(self, request: Fields) -> Prompt:
        history = [
            messages.message(_ROLES.get(str(turn.get("role"))), parts_of(turn.get("message")))
            for turn in (*each(request.get("chat_history")), request)
        ]
        return Prompt(history, parts_of(request.get("preamble")), tools_of(request.get("tools")))

    def read(self, reply: Fields) -> None:
        self.response_id = reply.get("generation_id")
        self._note_end(reply, "meta")
        if self.detailed:
            self.answers[0] = parts_of(reply.get("text")) + [
                messages.tool_call(None, call.get("name"), call.get("parameters"))
                for call in each(reply.get("tool_calls"))
            ]

    def add(self, chunk: Fields) -> bool:
        if chunk.get("event_type") == "stream-end":
            self.read({**chunk, **fields(chunk.get("response"))})
            self.complete = True
        elif self.detailed and chunk.get("event_type") == "text-generation":
            self.draft().write("text", chunk.get("text"))
            self.say(chunk.get("text"))
        return True


class Embed(Exchange):
    operation = "embeddings"
    settings = (Setting("output_dimension", attributes.EMBEDDING_DIMENSIONS, count),)

    def read(self, reply: Fields) -> None:
        self.response_id = reply.get("id")
        self.usage = fields(fields(reply.get("meta")).get("billed_units"))

    def tokens(self, usage: Fields) -> Tokens:
        if usage.get("images") or usage.get("image_tokens"):
            self.why_no_usage = "images are billed apart from the tokens that the reply counts"
            return Tokens()
        return Tokens(count(usage.get("input_tokens")))


def _message(message: Fields) -> Message:
    if message.get("role") == "tool":
        result = result_of(message.get("content"))
        return messages.message("tool", [messages.tool_result(message.get("tool_call_id"), result)])
    return messages.message(message.get("role"), _parts(message))


def _parts(message: Fields) -> list[Part]:
    plan = word(message.get("tool_plan"))
    parts = [messages.text(plan, "reasoning")] if plan else []
    parts += parts_of(message.get("content"))
    for call in each(message.get("tool_calls")):
        asked = fields(call.get("function"))
        parts.append(messages.tool_call(call.get("id"), asked.get("name"), asked.get("arguments")))
    return parts
