"""Ollama's own API. A stream is one JSON object a line, each shaped like a whole reply."""

from wakeline.integrations.models import messages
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
from wakeline.integrations.models.messages import Message, Part, Prompt
from wakeline.integrations.models.services import service_at
from wakeline.integrations.openai.content import parts_of, tools_of
from wakeline.schema import attributes
from wakeline.schema.rows import Tokens


class Chat(Exchange):
    streams_json_lines = True
    reports_zero = True  # for a request that only loads the model
    settings = (
        Setting("num_predict", attributes.MAX_TOKENS, count),
        Setting("temperature", attributes.TEMPERATURE, number),
        Setting("top_p", attributes.TOP_P, number),
        Setting("top_k", attributes.TOP_K, number),
        Setting("seed", attributes.SEED, integer),
        Setting("stop", attributes.STOP_SEQUENCES, words),
    )

    def options(self, request: Fields) -> Fields:
        return fields(request.get("options"))

    def prompt(self, request: Fields) -> Prompt:
        history = [_message(message) for message in each(request.get("messages"))]
        return Prompt(history, tools=tools_of(request.get("tools")))

    def read(self, reply: Fields) -> None:
        self._read_header(reply)
        if self.detailed:
            self.answers[0] = _parts(_said(reply))

    def add(self, chunk: Fields) -> bool:
        self._read_header(chunk)
        self.complete = chunk.get("done") is True
        for part in _parts(_said(chunk)) if self.detailed else ():
            if part["type"] in ("text", "reasoning"):
                self.draft().write(part["type"], part["content"], part["type"])
                self.say(part["content"] if part["type"] == "text" else None)
            else:
                self.draft().put(id(part), part)
        return True

    def tokens(self, usage: Fields) -> Tokens:
        if not usage:
            return Tokens()
        # A count of zero is left out.
        return Tokens(count(usage.get("prompt_eval_count", 0)), count(usage.get("eval_count", 0)))

    def _read_header(self, reply: Fields) -> None:
        self.response_model = reply.get("model") or self.response_model
        self.usage = {
            key: reply[key] for key in ("prompt_eval_count", "eval_count") if key in reply
        }
        if reason := word(reply.get("done_reason")):
            self.reasons[0] = reason
        if remote := word(reply.get("remote_host")):  # a local server has passed it on
            self.service = service_at(remote, "ollama")


class Generate(Chat):
    operation = "text_completion"

    def prompt(self, request: Fields) -> Prompt:
        asked = {"role": "user", "content": request.get("prompt"), "images": request.get("images")}
        return Prompt([_message(asked)], parts_of(request.get("system")))


class Embed(Exchange):
    operation = "embeddings"

    def read(self, reply: Fields) -> None:
        self.response_model = reply.get("model")
        self.usage = {"prompt_eval_count": reply.get("prompt_eval_count")}
        for vector in items(reply.get("embeddings"))[:1]:
            self.call.attributes[attributes.EMBEDDING_DIMENSIONS] = len(items(vector))

    def tokens(self, usage: Fields) -> Tokens:
        return Tokens(count(usage.get("prompt_eval_count")))


def _said(reply: Fields) -> Fields:
    generated = {"content": reply.get("response"), "thinking": reply.get("thinking")}
    return fields(reply.get("message")) or generated


def _message(message: Fields) -> Message:
    if message.get("role") == "tool":
        result = messages.tool_result(message.get("tool_call_id"), message.get("content"))
        return messages.message("tool", [result])
    return messages.message(message.get("role"), _parts(message))


def _parts(message: Fields) -> list[Part]:
    thought = word(message.get("thinking"))
    parts = [messages.text(thought, "reasoning")] if thought else []
    parts += parts_of(message.get("content"))
    parts += [messages.blob(None, image, "image") for image in items(message.get("images"))]
    for call in each(message.get("tool_calls")):
        asked = fields(call.get("function"))
        parts.append(messages.tool_call(call.get("id"), asked.get("name"), asked.get("arguments")))
    return parts
