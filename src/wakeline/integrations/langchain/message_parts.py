"""LangChain's messages in the GenAI conventions' format. A text model's are plain strings."""

from typing import Any

from wakeline.integrations.models import messages
from wakeline.integrations.models.fields import Fields, items, word
from wakeline.integrations.models.messages import Message, Part

_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}


def text_of(reply: Any) -> str:
    return reply if isinstance(reply, str) else str(reply.text)


def replies_in(result: Any) -> list[Any]:
    """A text model answers a batch of prompts, each with a list of its own."""
    generations = [
        generation
        for entry in items(getattr(result, "generations", None))
        for generation in (entry if isinstance(entry, list) else [entry])
    ]
    return [getattr(generation, "message", generation.text) for generation in generations]


def prompt(model: Any, given: Any) -> list[Message]:
    return [
        messages.message(_ROLES.get(each.type, each.type), _parts(each))
        for each in model._convert_input(given).to_messages()
    ]


def answer(reply: Any) -> Message:
    if isinstance(reply, str):
        return messages.answer([messages.text(reply)], "stop")
    reason = word(reply.response_metadata.get("finish_reason"))
    implied = "tool_call" if getattr(reply, "tool_calls", None) else "stop"
    return messages.answer(_parts(reply), reason or implied)


def _parts(message: Any) -> list[Part]:
    if message.type == "tool":
        return [messages.tool_result(message.tool_call_id, text_of(message))]
    return [_part(block) for block in message.content_blocks]


def _part(block: Fields) -> Part:
    kind = block.get("type")
    if kind in ("text", "reasoning"):
        return messages.text(block.get(kind), kind)
    if kind in ("tool_call", "tool_call_chunk"):
        return messages.tool_call(block.get("id"), block.get("name"), block.get("args"))
    modality = kind if kind in ("image", "audio", "video") else None
    if "base64" in block:
        return messages.blob(block.get("mime_type"), block["base64"], modality)
    if "url" in block:
        return messages.link(block["url"], block.get("mime_type"), modality)
    return messages.other(kind)
