"""A person's corrections to a call's arguments: which are possible, and whether they are valid."""

import json
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from wakeline._runtime.interrupts import pass_on
from wakeline.content.introspection import text_of
from wakeline.schema.errors import ConfigurationError

MAX_LENGTH = 100_000

Schema = Mapping[str, Any]
_TYPES = {bool: "boolean", int: "number", float: "number", str: "string"}
_TYPES |= {list: "array", dict: "object"}
# A schema that has none of these allows any value.
_RULES = frozenset({"type", "enum", "const", "anyOf", "oneOf", "allOf", "$ref"})
_DECIMAL = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


class Parameters(NamedTuple):
    """What the maker of a call gives, so that its arguments can be corrected."""

    schema: Callable[[], Schema]  # the JSON schema of an object, with a property for each
    # Makes the tool get these JSON values. It raises if the tool's own validation refuses them.
    correct: Callable[[dict[str, Any]], object]


def schema_for(
    parameters: Parameters | None, arguments: Mapping[str, Any], shown: Mapping[str, Any]
) -> str | None:
    """The schema to store. It has only the arguments that a person sees as they are."""
    if parameters is None:
        return None
    try:
        declared = parameters.schema()
        properties = {}
        for name, schema in declared.get("properties", {}).items():
            if name not in arguments or name not in shown:
                continue
            is_typed, value, seen = _RULES & schema.keys(), arguments[name], shown[name]
            # Only its declared type makes a decimal or a date of the text again.
            if _is_same(value, seen) or (is_typed and seen and text_of(value) == seen):
                kind = None if is_typed else _TYPES.get(type(seen))
                properties[name] = {**schema, "type": kind} if kind else schema
                if type(value) is Decimal:  # its schema allows any text
                    properties[name] = {**schema, "pattern": _DECIMAL}
        shared = {key: declared[key] for key in ("$defs", "definitions") if key in declared}
        whole = {"type": "object", "properties": properties, "additionalProperties": False}
        return json.dumps(whole | shared, allow_nan=False) if properties else None
    except Exception:  # the tool's own types make its schema, and may raise anything
        pass_on()
        return None


def _is_same(value: Any, shown: Any) -> bool:
    """Types are compared first, so that no code of the value's runs."""
    if type(value) is not type(shown):
        return False
    if isinstance(shown, list):
        return len(value) == len(shown) and all(map(_is_same, value, shown))
    if isinstance(shown, dict):
        return list(value) == list(shown) and all(map(_is_same, value.values(), shown.values()))
    return bool(value == shown)


def checked(given: object, tool: str, arguments: str, parameters: str | None) -> str | None:
    """What `given` changes in a request's stored `arguments`, as JSON."""
    if given is None:
        return None
    if not isinstance(given, Mapping):
        raise ConfigurationError('arguments must look like {"amount": 100}')
    shown, schema = json.loads(arguments), json.loads(parameters or '{"properties": {}}')
    for name in given:
        if name not in schema["properties"]:
            problem = (
                f"{name!r} cannot be corrected: its value is masked, shortened or not JSON, or"
                " wakeline cannot replace it"
                if name in shown
                else f"this call of {tool} has no argument {name!r}"
            )
            others = ", ".join(schema["properties"]) or "none"
            raise ConfigurationError(f"{problem}. Those that can be corrected: {others}")
    try:
        text = json.dumps(dict(given), allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigurationError(f"corrected arguments must be JSON: {error}") from None
    if len(text) > MAX_LENGTH:
        raise ConfigurationError(f"corrected arguments have at most {MAX_LENGTH:,} characters")
    new = {name: each for name, each in json.loads(text).items() if not _is_same(each, shown[name])}
    _validate(new, schema)
    return json.dumps(new) if new else None


def _validate(changes: dict[str, Any], schema: Schema) -> None:
    from jsonschema import Draft202012Validator as Validator
    from jsonschema.exceptions import best_match
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    # With an empty registry, no reference in the schema is fetched.
    validator = Validator(schema, registry=Registry(), format_checker=Validator.FORMAT_CHECKER)
    try:
        error = best_match(validator.iter_errors(changes))
    except (Unresolvable, RecursionError) as problem:
        raise ConfigurationError(
            f"the correction cannot be checked: {problem}. Approve the call as it is, or deny it"
        ) from None
    if error:
        place = ".".join(map(str, error.absolute_path))
        forms = {"number": "a number, as 1250.5", "integer": "a whole number, as 1250"}
        forms[_DECIMAL] = forms["number"]
        form = error.validator in ("type", "pattern") and forms.get(str(error.validator_value))
        why = f"write {form}, not {error.instance!r}" if form else error.message
        raise ConfigurationError(f"{place} cannot have that value: {why[:500]}")


def with_note(result: Any, changes: Mapping[str, Any]) -> Any:
    """A result for the model, which would otherwise report what it had asked for."""
    if not changes:
        return result
    if isinstance(result, str):
        return f"{result}\n\n{note(changes)}"
    if isinstance(result, list):
        return [*result, note(changes)]
    return {"result": result, "note": note(changes)}


def note(changes: Mapping[str, Any]) -> str:
    listed = json.dumps(changes, ensure_ascii=False)
    return f"A person corrected this call before it ran. These arguments were changed to: {listed}"
