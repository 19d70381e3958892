"""A request's arguments as a person types them, in a form or on a command line."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from wakeline.schema.formats import printable
from wakeline.schema.oversight import ApprovalRequest


class Field(NamedTuple):
    name: str
    text: str
    is_json: bool  # or else the text is the value itself
    choices: dict[str, str]  # each text with its caption, if only these are allowed


def as_typed(value: Any) -> tuple[str, bool]:
    """The text, and whether it is JSON. A string is, if a form would hide, alter or mistake it."""
    if isinstance(value, str) and printable(value, lines=True) == value and value != "null":
        return value, False
    text = json.dumps(value, ensure_ascii=False, indent=2)
    return text if printable(text, lines=True) == text else json.dumps(value, indent=2), True


def fields_of(request: ApprovalRequest) -> list[Field]:
    fields = []
    for name in request.correctable:
        value = request.arguments[name]
        if allowed := _allowed(request.parameters, name):
            choices = {json.dumps(each): as_typed(each)[0] for each in (*allowed, value)}
            fields.append(Field(name, json.dumps(value), True, choices))
        else:
            fields.append(Field(name, *as_typed(value), {}))
    return fields


def _allowed(parameters: Mapping[str, Any], name: str) -> list[Any]:
    schema = parameters["properties"][name]
    schema = parameters.get("$defs", {}).get(schema.get("$ref", "").split("/")[-1], schema)
    return [True, False] if schema.get("type") == "boolean" else schema.get("enum", [])


def changes_in(request: ApprovalRequest, typed: Mapping[str, str]) -> dict[str, Any]:
    """The new values, from the texts of its fields by name. One left as it was is no change."""
    changes = {}
    for field in fields_of(request):
        text = typed.get(field.name, field.text).replace("\r\n", "\n")  # as browsers send it
        if text != field.text:
            is_json = field.is_json or text == "null"
            changes[field.name] = typed_value(text, field.name, request) if is_json else text
    return changes


def typed_value(text: str, name: str, request: ApprovalRequest) -> Any:
    """`order=17` is text if the argument is text now, or can only be. `order='"17"'` always is."""
    try:
        value = json.loads(text.lower() if text.lower() in ("true", "false") else text)
    except (ValueError, RecursionError):
        return text
    schema = request.parameters.get("properties", {}).get(name, {})
    types = [each.get("type") for each in schema.get("anyOf", [schema])]
    if isinstance(value, str) or (value is None and "null" in types):
        return value
    is_text = isinstance(request.arguments.get(name), str) or types == ["string", "null"]
    return text if is_text else value
