"""The object that serves as a decorator, a `with` block and an `async with` block."""

import sys
import threading
import weakref
from collections.abc import Callable
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from wakeline.calls import finalisers, wrappers
from wakeline.calls.call import Call
from wakeline.calls.run_call import RunCall
from wakeline.calls.signatures import Signature
from wakeline.pipeline import scope
from wakeline.schema.errors import ConfigurationError

Handle = TypeVar("Handle")
Decorated = TypeVar("Decorated")

MakeCall = Callable[[tuple[Any, ...], dict[str, Any]], Call]
# Given a name and the function, or None for a block, returns what makes each call.
Prepare = Callable[[str, "Callable[..., Any] | None", Signature | None], MakeCall]


class _Statement(threading.local):
    exit: "weakref.ref[partial[None]] | None" = None


_statement = _Statement()


class _WatchedExit:
    """An `__exit__` whose block can tell when the `with` statement lets go of it.

    A signal handler can raise at a function's first instruction, where no `try` reaches.
    """

    def __init__(self, method: Callable[..., None]) -> None:
        self._method = method

    def __get__(self, block: object, kind: type | None = None) -> Callable[..., None]:
        if block is None:
            return self._method
        bound = partial(self._method, block)
        _statement.exit = weakref.ref(bound)
        return bound


class Scope(Generic[Handle]):
    """What `agent(...)`, `tool(...)` and the rest return. It can be reused, also concurrently."""

    def __init__(
        self, what: str, name: str | None, prepare: Prepare, handle: Callable[[Any], Handle]
    ) -> None:
        if name is not None and (not isinstance(name, str) or not name.strip()):
            raise ConfigurationError(f"{what}() takes a name first, not {name!r}")
        self._what, self._name, self._prepare, self._handle = what, name, prepare, handle
        self._open: list[Call] = []
        self._untie: dict[Call, Callable[[], None]] = {}

    def __call__(self, target: Decorated) -> Decorated:
        if isinstance(target, classmethod | staticmethod):
            return cast(Decorated, type(target)(self(target.__func__)))
        if not callable(target):
            raise ConfigurationError(f"{self._what}() decorates a function, not {target!r}")
        name = self._name or _name_of(target)
        return cast(
            Decorated, wrappers.wrap(target, self._prepare(name, target, Signature(target)))
        )

    def __enter__(self) -> Handle:
        call = self._new_call()
        try:
            if (held := _statement.exit and _statement.exit()) and held.args[0] is self:
                finalisers.watch()
                call.block_exit = weakref.ref(held, partial(self._never_left, call))
            del held  # or a traceback would keep it
            call.begin()
            return self._entered(call)
        except BaseException as error:
            self._recover(call, error)
            raise

    async def __aenter__(self) -> Handle:
        call = self._new_call()
        try:
            await call.begin_async()
            return self._entered(call)
        except BaseException as error:
            self._recover(call, error)
            raise

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        call = None
        try:
            call = self._innermost()
            self._leave(call)
            if not (type(call) is RunCall and _stays_open(call, error)):
                call.finish(error)
            call.block_exit = None
        except BaseException as interrupt:
            self._recover(call or self._innermost(), interrupt)
            raise
        if error is not None:
            call.surface(error)

    if not TYPE_CHECKING:
        __exit__ = _WatchedExit(__exit__)

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        call = None
        try:
            call = self._innermost()
            self._leave(call)
            if not (type(call) is RunCall and _stays_open(call, error)):
                await call.finish_async(error)
        except BaseException as interrupt:
            self._recover(call or self._innermost(), interrupt)
            raise
        if error is not None:
            call.surface(error)

    def _new_call(self) -> Call:
        if self._name is None:
            raise ConfigurationError(f'a block needs a name: with {self._what}("name")')
        return self._prepare(self._name, None, None)((), {})

    def _entered(self, call: Call) -> Handle:
        self._open.append(call)
        call.enter()
        if untie := scope.tie_to_generator(sys._getframe(2)):
            self._untie[call] = untie
        return self._handle(call)

    def _innermost(self) -> Call:
        block = scope.generator_block()
        ours = block.execution if block else scope.open_execution.get()
        while ours is not None and ours not in self._open:
            ours = ours.parent
        return ours or self._open[-1]

    def _leave(self, call: Call) -> None:
        self._forget(call)
        call.leave()

    def _forget(self, call: Call) -> None:
        if untie := self._untie.pop(call, None):
            untie()
        self._open.remove(call)

    def _recover(self, call: Call, error: BaseException) -> None:
        call.block_exit = None
        if call in self._open:
            self._forget(call)
        call.recover(error)

    def _never_left(self, call: Call, _: object) -> None:
        # The collector lets go of a dropped generator's blocks first, and then leaves them.
        if not finalisers.collector.at_work:
            self._recover(call, KeyboardInterrupt())


def _stays_open(call: RunCall, error: BaseException | None) -> bool:
    return error is None and wrappers.held_open_by_block(call, sys._getframe(2))


def _name_of(target: object) -> str:
    inner = getattr(target, "func", target)  # of a partial
    return str(getattr(inner, "__name__", type(inner).__name__))
