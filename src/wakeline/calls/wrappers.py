"""Wrap a function of any shape in a traced call, and keep its shape."""

import inspect
import sys
import weakref
from asyncio import CancelledError
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from functools import partial, wraps
from types import BuiltinFunctionType, CoroutineType, FrameType, FunctionType, MethodType
from typing import Any, Protocol, TypeAlias, cast

from wakeline.calls import finalisers, returned_work
from wakeline.calls.pickling import DecoratedFunction, DecoratedObject, at_its_name
from wakeline.pipeline import scope
from wakeline.pipeline.records import CallRecord, Labels


class Around(Protocol):
    """What the wrappers drive around a function: a `Call`, or the labels of `context`."""

    replayed: bool
    deferred: bool
    result: Any
    # New values for a function's arguments: by keyword, or by position counted from the end
    corrected: "dict[Any, Any] | None"

    def begin(self) -> None: ...
    async def begin_async(self) -> None: ...
    def enter(self) -> None: ...
    def leave(self) -> None: ...
    def item_reader(self) -> Callable[[Any], None] | None: ...
    def finish(self, error: BaseException | None = ..., result: Any = ...) -> None: ...
    async def finish_async(self, error: BaseException | None = ..., result: Any = ...) -> None: ...
    def surface(self, error: BaseException) -> None: ...
    def recover(self, error: BaseException) -> None: ...


Function: TypeAlias = Callable[..., Any]
Make: TypeAlias = Callable[[tuple[Any, ...], dict[str, Any]], Around]


def wrap(target: Function, make: Make) -> Function:
    """`make` must be picklable, since it travels with what this returns."""
    redo = partial(wrap, make=make)
    if isinstance(target, FunctionType | MethodType | BuiltinFunctionType):
        traced = wraps(target)(_traced(target, target, make))
        if inspect.isgeneratorfunction(target) or inspect.isasyncgenfunction(target):

            def made_here(*args: Any, **kwargs: Any) -> Any:
                if (labels := scope.labels_here()) is None:
                    return traced(*args, **kwargs)
                return wraps(target)(_traced(target, target, make, labels))(*args, **kwargs)

            return cast(Function, DecoratedFunction(traced, target, redo, wraps(target)(made_here)))
        # Under `@`, it takes its target's name, and `pickle` finds it there.
        if type(target) is FunctionType and at_its_name(target) is not target:
            return traced
        return cast(Function, DecoratedFunction(traced, target, redo))
    shape = target if inspect.isclass(target) or hasattr(target, "func") else type(target).__call__

    def call(bound: Function, instance: object, args: Any, kwargs: Any) -> Any:
        first = () if instance is None else (instance,)
        traced = _traced(bound, shape, lambda a, k: make((*first, *a), k), scope.labels_here())
        return traced(*args, **kwargs)

    return DecoratedObject(target, call, redo)


def called_as(call: Around, body: Callable[[], Any]) -> Any:
    """For an integration, which makes its call first."""
    return traced_function(body, lambda *_: call)()


async def awaited_as(call: Around, body: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
    """The same for a coroutine."""
    try:
        await call.begin_async()
        return await _awaited(call, body)
    except BaseException as error:
        call.recover(error)
        raise


def iterated_as(
    call: Around, body: Callable[[], AsyncGenerator[Any, Any]]
) -> AsyncGenerator[Any, Any]:
    """The same for an async generator. The call begins at its first step."""
    events: AsyncGenerator[Any, Any] = traced_async_generator(body, lambda *_: call)()
    return events


def _traced(
    function: Function, shape: Function, make: Make, labels: Labels | None = None
) -> Function:
    """A generator keeps the `labels` that it was made under, as it may be iterated elsewhere."""
    if inspect.isasyncgenfunction(shape):
        return traced_async_generator(function, make, labels)
    if inspect.isgeneratorfunction(shape):
        return traced_generator(function, make, labels)
    if inspect.iscoroutinefunction(shape):
        return traced_coroutine(function, make)
    return traced_function(function, make)


def _correct(new: dict[Any, Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """Change `kwargs`, and return the new `args`."""
    kwargs.update((place, value) for place, value in new.items() if isinstance(place, str))
    return tuple(new.get(place, value) for place, value in enumerate(args, -len(args)))


def traced_function(function: Function, make: Make) -> Function:
    def traced(*args: Any, **kwargs: Any) -> Any:
        call = make(args, kwargs)
        try:
            call.begin()
            if call.corrected:
                args = _correct(call.corrected, args, kwargs)
            call.enter()
            try:
                result = call.result if call.replayed else function(*args, **kwargs)
            except BaseException as error:
                call.leave()
                call.finish(error)
                call.surface(error)
                raise
            call.leave()
            # An async function under someone's plain decorator has not done its work yet.
            if type(result) is CoroutineType or call.deferred:
                return _deferred(call, result)
            if (held := _held_open(call, result)) is not None:
                return held
            call.finish(None, result)
        except BaseException as error:
            call.recover(error)
            raise
        return result

    return traced


def _held_open(call: Around, result: Any) -> Any:
    """A run stays open for work that its function returns. None if there is no such work."""
    if result is None or not (isinstance(call, CallRecord) and call.run and call.run.call is call):
        return None
    return returned_work.hold(call, result, _traced_steps)


def held_open_by_block(call: CallRecord, frame: FrameType) -> bool:
    """The same for a response that was made in a run's block, which `frame` has left."""
    return returned_work.hold_for_block(call, frame, _traced_steps)


def _traced_steps(body: Function, is_async: bool, make: Make) -> Function:
    return (traced_async_generator if is_async else traced_generator)(body, make)


def _deferred(call: Around, work: Any) -> Coroutine[Any, Any, Any]:
    """The call has begun, so it must end even if what this returns is never started."""

    async def finish() -> Any:
        unstarted.detach()
        return await _awaited(call, lambda: work)

    def abandon() -> None:
        if not call.replayed:
            work.close()
        call.finish(CancelledError())

    finalisers.watch()
    call.deferred, coroutine = True, finish()
    unstarted = weakref.finalize(coroutine, abandon)
    return coroutine


def traced_coroutine(function: Function, make: Make) -> Function:
    async def traced(*args: Any, **kwargs: Any) -> Any:
        call = make(args, kwargs)
        try:
            await call.begin_async()
            if call.corrected:
                args = _correct(call.corrected, args, kwargs)
            return await _awaited(call, lambda: function(*args, **kwargs))
        except BaseException as error:
            call.recover(error)
            raise

    return traced


async def _awaited(call: Around, start: Callable[[], Coroutine[Any, Any, Any]]) -> Any:
    call.enter()
    try:
        result = call.result if call.replayed else await start()
    except BaseException as error:
        call.leave()
        await call.finish_async(error)
        call.surface(error)
        raise
    call.leave()
    if (held := _held_open(call, result)) is not None:
        return held
    await call.finish_async(None, result)
    return result


class _Inside:
    """A generator's own context: current while its body runs, and never between its items."""

    def __init__(self, call: Around) -> None:
        finalisers.watch()
        call.enter()
        self._own = scope.snapshot()
        self._outer: scope.Snapshot | None = None
        call.leave()

    def __enter__(self) -> None:
        self._outer = scope.snapshot()
        scope.swap(self._own)

    def __exit__(self, *_: object) -> None:
        if self._outer:
            self._own = scope.swap(self._outer)
            self._outer = None


def traced_generator(function: Function, make: Make, labels: Labels | None = None) -> Function:
    def traced(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        call = make(args, kwargs)
        try:
            with scope.filled_in(labels):
                call.begin()
                if call.corrected:
                    args = _correct(call.corrected, args, kwargs)
                inside, read = _Inside(call), call.item_reader()
            try:
                body: Generator[Any, Any, Any] = function(*args, **kwargs)
                step: Callable[[Any], Any] = body.send
                given: Any = None
                while True:
                    try:
                        with inside:
                            item = step(given)
                    except StopIteration as done:
                        result = done.value
                        break
                    if read:
                        read(item)
                    try:
                        step, given = body.send, (yield item)
                    except BaseException as thrown:  # `close` throws too
                        step, given = body.throw, thrown
            except BaseException as error:
                inside.__exit__()  # an interrupt may have landed in the switch itself
                call.finish(error)
                call.surface(error)
                raise
            call.finish()
        except BaseException as error:
            call.recover(error)
            raise
        return result

    return traced


def traced_async_generator(
    function: Function, make: Make, labels: Labels | None = None
) -> Function:
    async def traced(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        call = make(args, kwargs)
        try:
            with scope.filled_in(labels):
                await call.begin_async()
                if call.corrected:
                    args = _correct(call.corrected, args, kwargs)
                inside, read = _Inside(call), call.item_reader()
            try:
                body: AsyncGenerator[Any, Any] = function(*args, **kwargs)
                step = _first_step(body)
                while True:
                    try:
                        with inside:
                            item = await step
                    except StopAsyncIteration:
                        break
                    if read:
                        read(item)
                    try:
                        step = body.asend((yield item))
                    except BaseException as thrown:  # `aclose` throws too
                        step = body.athrow(thrown)
            except BaseException as error:
                inside.__exit__()
                await call.finish_async(error)
                call.surface(error)
                raise
            await call.finish_async()
        except BaseException as error:
            call.recover(error)
            raise

    return traced


def _first_step(body: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    """Hide the body from the event loop, which would close it and its wrapper at the same time."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return body.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
