"""Work that an agent returns to be done later: a generator, or the body of a response."""

import weakref
from collections.abc import Callable
from types import AsyncGeneratorType, FunctionType, GeneratorType
from typing import Any

from wakeline._runtime.faults import contained, warn_once

_GENERATORS = (GeneratorType, AsyncGeneratorType)
_BODIES = ("body_iterator", "_iterator", "response")  # in Starlette, Django and Werkzeug


class _Begun:
    """A call that has begun, for a wrapper that would begin it at the generator's first step."""

    def __init__(self, call: Any) -> None:
        self._call = call
        self.unread: Any = None

    def begin(self) -> None:
        self.unread.detach()

    async def begin_async(self) -> None:
        self.begin()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._call, name)


def hold(call: Any, result: Any, trace: Callable[..., Callable[[], Any]]) -> Any:
    """What to return if the run has to stay open for `result`, else None."""

    def inside(body: Any) -> Any:
        begun = _Begun(call)
        traced = trace(lambda: body, isinstance(body, AsyncGeneratorType), lambda *_: begun)()
        begun.unread = weakref.finalize(traced, call.finish)
        return traced

    with contained("reading what an agent returned"):
        if type(result) in _GENERATORS:
            return inside(result)
        is_response = any(kind.__name__.endswith("Response") for kind in type(result).__mro__)
        held = getattr(result, "__dict__", {}) if is_response else {}
        members = result[:3] if type(result) is tuple else ()
        if held.get("background") or any(
            type(each) in (*_GENERATORS, FunctionType) for each in (result, *members)
        ):
            _warn(call)
        for name in _BODIES:
            if type(held.get(name)) in _GENERATORS:
                held[name] = inside(held[name])
                return result
    return None


def _warn(call: Any) -> None:
    if any(run.budget for run in call.run.lineage):
        message = (
            "%s returned work that may run after its run has ended, outside its budget and its"
            " bill. Do that work inside the agent, or make it an agent of its own."
        )
        warn_once(("returned work", call.name), message, call.name)
