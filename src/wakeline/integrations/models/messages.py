"""The GenAI conventions' message format."""

import json
from typing import Any, NamedTuple

from wakeline.integrations.models.fields import Fields, word

Part = dict[str, Any]
Message = dict[str, Any]

_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "max_output_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_calls": "tool_call",
    "tool_use": "tool_call",
    "function_call": "tool_call",
    "refusal": "content_filter",
    "safety": "content_filter",
    "content_filtered": "content_filter",
    "guardrail_intervened": "content_filter",
}
_MODALITIES = ("image", "audio", "video")


class Prompt(NamedTuple):
    messages: list[Message]
    system: list[Part] | None = None
    tools: list[Part] | None = None


def message(role: object, parts: list[Part]) -> Message:
    if parts and all(part["type"] == "tool_call_response" for part in parts):
        role = "tool"  # some providers send tools' results in the user's name
    return {"role": word(role) or "user", "parts": parts}


def answer(parts: list[Part], reason: str) -> Message:
    reason = reason.lower()
    return {
        "role": "assistant",
        "parts": parts,
        "finish_reason": _FINISH_REASONS.get(reason, reason),
    }


def text(content: object, kind: str = "text") -> Part:
    return {"type": kind, "content": content if isinstance(content, str) else ""}


def tool_call(call_id: object, name: object, arguments: object) -> Part:
    if isinstance(arguments, str):
        try:
            arguments = json.loads(arguments)
        except (ValueError, RecursionError):
            arguments = arguments or None  # the model wrote bad JSON, or was cut short
    name = word(name) or ""
    return {"type": "tool_call", "id": word(call_id), "name": name, "arguments": arguments}


def tool_result(call_id: object, response: object) -> Part:
    return {"type": "tool_call_response", "id": word(call_id), "response": response}


def server_tool_call(call_id: object, name: object, details: Fields) -> Part:
    """A call of a tool that the provider runs itself."""
    name = word(name) or ""
    call = {"type": name, **details}
    return {"type": "server_tool_call", "id": word(call_id), "name": name, "server_tool_call": call}


def server_tool_result(call_id: object, kind: str, response: object) -> Part:
    name = "server_tool_call_response"
    return {"type": name, "id": word(call_id), name: {"type": kind, "response": response}}


def tool(name: object, description: object, parameters: object, kind: object = None) -> Part:
    kind = word(kind) or "function"
    definition: Part = {"type": kind, "name": word(name) or kind}
    if word(description):
        definition["description"] = description
    if parameters:
        definition["parameters"] = parameters
    return definition


def blob(mime_type: object, data: object, modality: str | None = None) -> Part:
    """Inline media, as bytes or base64. Only its type and size are kept."""
    mime_type = word(mime_type)
    if isinstance(data, str):
        if data.startswith("data:") and (comma := data.find(",", 0, 300)) > 0:
            mime_type, data = data[5:comma].partition(";")[0] or mime_type, data[comma + 1 :]
        size = f", {len(data.rstrip('=')) * 3 // 4} bytes"
    else:
        size = f", {len(data)} bytes" if isinstance(data, bytes | bytearray) else ""
    part = _media("blob", mime_type, modality)
    return {**part, "content": f"[{mime_type or part['modality']}{size}]"}


def link(uri: object, mime_type: object = None, modality: str | None = None) -> Part:
    if isinstance(uri, str) and uri.startswith("data:"):
        return blob(mime_type, uri, modality)
    return {**_media("uri", word(mime_type), modality), "uri": word(uri) or ""}


def file(file_id: object, modality: str | None = None) -> Part:
    return {**_media("file", None, modality), "file_id": word(file_id) or ""}


def other(kind: object) -> Part:
    """A part of a type that we do not know, and so cannot rid of its media."""
    return {"type": word(kind) or "unknown"}


def _media(kind: str, mime_type: str | None, modality: str | None) -> Part:
    family = (mime_type or "").partition("/")[0]
    modality = family if family in _MODALITIES else modality or "document"
    return {"type": kind, "modality": modality, "mime_type": mime_type}


class Draft:
    """A streamed reply's parts so far. Each has a key, and grows by fragments."""

    def __init__(self) -> None:
        self._parts: dict[object, tuple[Part, list[str]]] = {}

    def __contains__(self, key: object) -> bool:
        return key in self._parts

    def put(self, key: object, part: Part) -> None:
        self._parts[key] = part, []

    def write(self, key: object, fragment: object, kind: str = "text") -> None:
        """Add to a part's text or a tool call's arguments. `kind` is for a part that is new."""
        if isinstance(fragment, str) and fragment:
            if key not in self._parts:
                self.put(
                    key, tool_call(None, None, None) if kind == "tool_call" else text("", kind)
                )
            self._parts[key][1].append(fragment)

    def fragments(self, key: object) -> list[str]:
        """The list that `write` adds to."""
        return self._parts[key][1]

    def parts(self) -> list[Part]:
        return [_completed(part, "".join(pieces)) for part, pieces in self._parts.values()]


def _completed(part: Part, written: str) -> Part:
    if not written:
        return part
    if part["type"] == "tool_call":
        return tool_call(part["id"], part["name"], written)
    if part["type"] == "server_tool_call":
        arguments = tool_call(None, None, written)["arguments"]
        return server_tool_call(part["id"], part["name"], {"arguments": arguments})
    return {**part, "content": part.get("content", "") + written}
