"""The messages that a user reports for a model call, in the GenAI conventions' format."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any


def messages_of(given: object, role: str) -> list[dict[str, Any]]:
    """`given` is one message or a list. What names no role is said by `role`."""
    listed = given if isinstance(given, list | tuple) else [given]
    return [_message(each, role) for each in listed]


def _fields(value: object) -> Mapping[str, Any]:
    if isinstance(value, dict):
        return value
    return vars(value) if hasattr(type(value), "model_fields") else {}


def _message(given: object, role: str) -> dict[str, Any]:
    fields = _fields(given)
    if "role" not in fields:
        return {"role": role, "parts": [_part(given)]}
    content = fields.get("parts", fields.get("content"))
    if fields["role"] == "tool" and "parts" not in fields:
        call_id = fields.get("tool_call_id")
        content = {"type": "tool_call_response", "id": call_id, "response": content}
    parts = content if isinstance(content, list | tuple) else [content] if content else []
    kept = {name: fields[name] for name in ("role", "name", "finish_reason") if fields.get(name)}
    calls = map(_tool_call, fields.get("tool_calls") or ())
    return {**kept, "parts": [*map(_part, parts), *calls]}


def _part(given: object) -> Mapping[str, Any]:
    match fields := _fields(given):
        case {"text": str(text)} if "type" in fields or len(fields) == 1:
            return {"type": "text", "content": text}
        case {"type": "tool_use"}:
            return _tool_call(fields)
        case {"type": "tool_result"}:
            said = {"id": fields.get("tool_use_id"), "response": fields.get("content")}
            return {"type": "tool_call_response", **said}
        case {"type": str()}:
            return fields
    return {"type": "text" if isinstance(given, str) else "data", "content": given}


def _tool_call(given: object) -> dict[str, Any]:
    call = _fields(given)
    function = _fields(call.get("function")) or call
    arguments = function.get("arguments", function.get("input"))
    with suppress(TypeError, ValueError, RecursionError):
        arguments = json.loads(arguments)
    name = function.get("name")
    return {"type": "tool_call", "id": call.get("id"), "name": name, "arguments": arguments}
