"""Work that an agent returns to be done later: a generator, or the body of a response."""

import dis
import gc
import weakref
from collections.abc import Callable
from functools import partial
from itertools import takewhile
from operator import attrgetter
from types import AsyncGeneratorType, CodeType, FrameType, FunctionType, GeneratorType
from typing import Any

from wakeline._runtime.faults import contained, warn_once
from wakeline.calls import finalisers
from wakeline.pipeline import scope

MAX_REMEMBERED = 10_000

_GENERATORS = (GeneratorType, AsyncGeneratorType)
_LAZY = (*_GENERATORS, FunctionType, partial, map, filter)
_DATA = frozenset({str, dict, list, int, float, bool})
_BODIES = ("body_iterator", "_iterator", "response")  # in Starlette, Django and Werkzeug
# Prefixes of the instructions between the value of a `return` and the call of its block's exit
_EXITING = ("LOAD_CO", "PRECALL", "CALL", "GET_AWAITABLE", "PUSH_NULL", "SEND", "EXTENDED_ARG")
_budget_of = attrgetter("budget")
_Trace = Callable[..., Callable[[], Any]]

_searched: set[tuple[CodeType, int]] = set()  # the ways out of blocks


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


def hold(call: Any, result: Any, trace: _Trace) -> Any:
    """What to return if the run has to stay open for `result`, else None."""
    if type(result) in _DATA:
        return None

    def inside(body: Any) -> Any:
        finalisers.watch()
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
            type(each) in _LAZY or type(each).__module__ == "itertools"
            for each in (result, *members)
        ):
            _warn(call)
        for name in _BODIES:
            if type(held.get(name)) in _GENERATORS:
                held[name] = inside(held[name])
                note_response(result, call.parent)
                return result
    return None


def note_response(response: object, call: Any) -> None:
    """A block's exit is not told what the block returns, so its run keeps the newest response."""
    if call and call.run and (position := _position(response)) is not None:
        call.run.call.response = weakref.ref(response), position


def hold_for_block(call: Any, frame: FrameType, trace: _Trace) -> bool:
    """Whether the run has to stay open, now that `frame` has left its block."""
    if not (call.response or _has_budget(call)):
        return False
    with contained("reading what a block returned"):
        made, position = call.response or (lambda: None, None)
        if (response := made()) is not None and _position(response) == position:
            hold(call, response, trace)
            return True
        if _has_budget(call) and _returns_a_generator(scope.block_frame(frame) or frame):
            _warn(call)
    return False


def _position(response: object) -> int | None:
    """How far its body has got, if that is a generator which has not ended."""
    for name in _BODIES:
        if type(body := vars(response).get(name)) in _GENERATORS and (frame := _frame_of(body)):
            return frame.f_lasti
    return None


def _frame_of(generator: Any) -> FrameType | None:
    frame: FrameType | None = getattr(generator, "gi_frame", getattr(generator, "ag_frame", None))
    return frame


def _returns_a_generator(frame: FrameType) -> bool:
    """Only the collector can reach a value on its way out, so each `return` is searched once."""
    code, place = frame.f_code, frame.f_lasti
    if (code, place) in _searched or len(_searched) >= MAX_REMEMBERED:
        return False
    _searched.add((code, place))
    before = takewhile(lambda step: step.offset < place, dis.get_instructions(code))
    if [step.opname for step in before if not step.opname.startswith(_EXITING)][-1] != "SWAP":
        return False
    names = {*code.co_names, *code.co_varnames, *code.co_freevars, *code.co_cellvars}
    for young in (*gc.get_objects(0), *gc.get_objects(1)):
        if type(young) in _GENERATORS and (own := _frame_of(young)) and not _has_started(own):
            its = own.f_code
            if its.co_name in names or any(its is each for each in code.co_consts):
                return True
    return False


def _has_started(frame: FrameType) -> bool:
    taken = frame.f_code.co_code[: frame.f_lasti + 1 : 2]
    return dis.opmap["RESUME"] in taken[taken.index(dis.opmap["RETURN_GENERATOR"]) :]


def _has_budget(call: Any) -> bool:
    return any(map(_budget_of, call.run.lineage))


def _warn(call: Any) -> None:
    if _has_budget(call):
        message = (
            "%s returned work that may run after its run has ended, outside its budget and its"
            " bill. Do that work inside the agent, or make it an agent of its own."
        )
        warn_once(("returned work", call.name), message, call.name)
