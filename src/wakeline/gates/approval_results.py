"""Keep an approved call's result as JSON, so that a continued run need not make the call again."""

from typing import Any, NamedTuple

from wakeline._runtime.interrupts import pass_on
from wakeline.content.introspection import is_loaded

MAX_RESULT_BYTES = 32 * 1024 * 1024
DEFERRED = ",deferred"
_UNDECLARED: dict[str, Any] = {"plain": Any, "tuple": tuple}


class Replay(NamedTuple):
    result: Any
    deferred: bool  # a plain function returned a coroutine, which gave the result


def dump(result: object, annotation: Any, *, deferred: bool = False) -> str | None:
    """The result as JSON, or None if it would not come back equal."""
    from pydantic import TypeAdapter

    if not is_loaded(result):
        return None  # pydantic would load it or use it up
    # The annotation may not describe what was really returned, so plain JSON gets a try too.
    for label, described in {"typed": annotation, **_UNDECLARED}.items():
        if described is tuple and type(result) is not tuple:  # a named one equals a plain one
            continue
        try:
            adapter = TypeAdapter(described)
            text = adapter.dump_json(result, round_trip=True, by_alias=True, warnings=False)
            if len(text) <= MAX_RESULT_BYTES and adapter.validate_json(text) == result:
                return f"{label}{DEFERRED if deferred else ''}:{text.decode()}"
        except Exception:  # the result's own code runs here, and may raise anything
            pass_on()
            continue
    return None


def load(kept: str | None, annotation: Any) -> Replay | None:
    """None if the result cannot be restored."""
    from pydantic import PydanticUserError, TypeAdapter, ValidationError

    if kept is None:
        return None
    label, _, text = kept.partition(":")
    try:
        described = _UNDECLARED.get(label.removesuffix(DEFERRED), annotation)
        result = TypeAdapter(described).validate_json(text)
        return Replay(result, label.endswith(DEFERRED))
    except (ValidationError, PydanticUserError):
        return None
