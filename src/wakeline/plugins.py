"""What a plug-in needs to follow an agent framework. docs/plugins.md has a whole one.

A plug-in wraps three of the framework's functions, and takes each call of them as a `Run`, a
`Request` or a `Tool`. These trace it, bill it and hold it to the gates.
"""

import inspect
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, aclosing, closing, contextmanager
from copy import copy
from functools import partial
from typing import Any

from wakeline._runtime.faults import contained
from wakeline.api.run_handle import Model
from wakeline.calls import exceptions, retrievals, wrappers
from wakeline.calls.call import NO_RESULT, Call
from wakeline.calls.model_call import ModelCall
from wakeline.calls.resumption import Resumption
from wakeline.calls.run_call import INTERRUPTED, RunCall
from wakeline.calls.signatures import Signature
from wakeline.calls.tool_call import ToolCall
from wakeline.gates import admission, corrections
from wakeline.integrations import framework_calls, stops, timeouts
from wakeline.integrations.patching import Patches
from wakeline.pipeline import conventions, scope
from wakeline.schema import attributes as attr
from wakeline.schema.enums import Kind, RunStatus
from wakeline.schema.errors import ApprovalDenied, RunStopped

__all__ = [
    "Patches",
    "Phase",
    "Request",
    "Retrieval",
    "Run",
    "Tool",
    "cover",
    "hold_timeouts",
    "is_refusal",
]

_Function = Callable[..., Any]
_Read = Callable[[Any], object]


def cover(patches: Patches, word: str) -> None:
    """Keep another instrumentor of the framework from reporting the same calls again.

    Spans whose instrumentation scope has `word` in its name stay plain spans, until the
    `patches` are undone.
    """
    framework_calls.cover(patches, word)


def hold_timeouts(patches: Patches, module: str) -> None:
    """Make the timeouts that `module` sets stand still while a person is asked inside them.

    That covers `asyncio.timeout`, `asyncio.wait_for`, and `result` on its thread pools' futures.
    """
    patches.when_imported(module, partial(timeouts.hold_in, patches))


def is_refusal(error: BaseException) -> bool:
    """Whether it is a person's no, or is or wraps a stop. Neither must be tried again."""
    return stops.is_final(error)


class _Attempt(Resumption):
    """What the steps of a `Run` find it by."""

    stop_as: type[BaseException] | None = None
    stop: RunStopped | None = None  # the first that one of its steps has met


class _Step:
    _call: Call

    def wrap(self, function: _Function, read: _Read | None = None) -> _Function:
        """`function`, to be called once as this step. It may be async, a generator, or both.

        `read` is given its result, or each item that it yields, while the step is open.
        """

        def take(value: Any) -> bool:
            if read:
                with contained("reading a framework's result"):
                    read(value)
            return self._passes_items_on()

        inner = _within(self._inside, function, take)
        traced = wrappers.wrap(inner, lambda _, keywords: self._call_with(keywords))
        return _within(self._outside, traced, give=self._give)

    def _call_with(self, keywords: Mapping[str, Any]) -> Call:
        return self._call

    def _give(self, result: Any) -> Any:
        return result

    def _passes_items_on(self) -> bool:
        return True

    def _around(self) -> _Attempt | None:
        """Of the `Run` that this is a step of. Only there does the framework get a stop first."""
        self._call.place()
        parent = self._call.parent
        found = parent.resumption if isinstance(parent, RunCall) else None
        return found if isinstance(found, _Attempt) else None

    @contextmanager
    def _inside(self) -> Iterator[None]:
        yield

    @contextmanager
    def _outside(self) -> Iterator[None]:
        attempt = self._around()
        try:
            # A tool may still be an approved one, or need a request of its own.
            if attempt and attempt.stop and self._call.kind is Kind.MODEL:
                raise copy(attempt.stop)
            yield
        except Exception as error:
            if attempt is None or (stop := exceptions.stop_behind(error)) is None:
                raise
            attempt.stop = attempt.stop or stop
            if attempt.stop_as:
                raise attempt.stop_as(str(stop)) from stop
            raise stop from None


class Run(_Step):
    """An agent's work on one input, or with `workflow` that of several agents.

    A stop that one of its steps meets is raised when it ends, whatever the framework made of it.
    Until then it travels as `stop_as(message)`: name an exception that the framework does not
    retry. `resumes` is the bookmark that an earlier run gave to `pause`, and continues that run.
    """

    _call: RunCall

    def __init__(
        self,
        name: str,
        *,
        input: object = None,
        workflow: bool = False,
        conversation_id: str | None = None,
        user_id: str | None = None,
        stop_as: type[BaseException] | None = None,
        resumes: str | None = None,
    ) -> None:
        self._attempt = _Attempt(resumes, resuming=resumes is not None)
        self._attempt.stop_as = stop_as
        self._labels = {"conversation_id": conversation_id, "user_id": user_id}
        self._call = RunCall(
            Kind.WORKFLOW if workflow else Kind.AGENT,
            name,
            arguments=None if input is None else {"input": input},
            framework=True,
            resumption=self._attempt,
        )
        self._call.at_end(lambda error, _: (error, NO_RESULT))  # `output` says what to record

    @property
    def stopped(self) -> bool:
        """Whether one of its steps has met a stop."""
        return self._attempt.stop is not None

    @property
    def seconds_waited(self) -> float:
        """How long its calls have waited for a person so far."""
        return self._call.seconds_waited

    def output(self, value: object) -> None:
        """Record the answer, if content is on."""
        self._call.capture(attr.RUN_OUTPUT, value)

    def fail(self, reason: str) -> None:
        """The framework reports a failure without raising. `reason` is a label, not content."""
        self._call.ending = (RunStatus.FAILED, reason)

    def cancel(self) -> None:
        """The framework reports a cancellation without raising."""
        self._call.ending = (RunStatus.ABORTED, "cancelled")

    def pause(self, bookmark: str) -> None:
        """The framework has paused by itself, and will resume from what `bookmark` names."""
        self._call.ending, self._attempt.bookmark = INTERRUPTED, bookmark

    def _passes_items_on(self) -> bool:
        return not self.stopped  # a reader who left at the framework's last event would miss it

    def _around(self) -> _Attempt | None:
        self._call.label(**self._labels)
        return super()._around()

    @contextmanager
    def _inside(self) -> Iterator[None]:
        carrier = self._attempt.stop_as or Exception
        try:
            yield
        except (Exception, carrier):
            self._raise_stop()
            raise
        self._raise_stop()

    def _raise_stop(self) -> None:
        call = self._call
        try:
            if call.run.stops and (self.stopped or call.ending != INTERRUPTED):
                admission.admit(call, count=False)  # of several stops, it knows which one wins
            if self._attempt.stop:
                raise self._attempt.stop
        except RunStopped as stop:
            self._attempt.stop = stop
            raise stop from None


class Phase(_Step):
    """A step of a workflow, which runs the user's own code.

    `on_denial` is given an `ApprovalDenied` that leaves it, which must not be tried again.
    """

    def __init__(self, name: str, *, on_denial: _Read = lambda _: None) -> None:
        self._call, self._on_denial = Call(Kind.PHASE, name), on_denial

    @contextmanager
    def _inside(self) -> Iterator[None]:
        try:
            yield
        except ApprovalDenied as denial:
            self._on_denial(copy(denial))
            raise


class Request(_Step):
    """One request to a model. If a client that wakeline patches sends it, that call is the bill."""

    _call: ModelCall

    def __init__(self, model: str, *, provider: str | None = None) -> None:
        self._call = ModelCall(model, provider=conventions.provider_named(provider), framework=True)

    def usage(
        self,
        input: int | None = None,
        output: int | None = None,
        *,
        cache_read: int | None = None,
        cache_write: int | None = None,
        reasoning: int | None = None,
    ) -> None:
        """Report tokens as for `wakeline.model`. With no input and no output they stay unknown."""
        if input or output:
            Model(self._call).usage(
                input, output, cache_read=cache_read, cache_write=cache_write, reasoning=reasoning
            )


class Retrieval(_Step):
    """One search for documents that match `query`, in the data source `name`."""

    def __init__(self, name: str, *, query: object = None) -> None:
        self._call = retrievals.retrieval_call(name, query)

    def documents(self, found: Sequence[object]) -> None:
        """Report what was found, as for `wakeline.retrieval`."""
        retrievals.record_documents(self._call, found)

    def wrap(self, function: _Function, read: _Read | None = None) -> _Function:
        outer = scope.current()
        # As when an override calls its base class, or an async method the sync one.
        if outer and (outer.kind, outer.name) == (Kind.RETRIEVAL, self._call.name):
            return function
        return super().wrap(function, read)


class Tool(_Step):
    """One call of a tool. If it is denied, it raises `ApprovalDenied` as the tool's own error.

    Args:
        arguments: What the model gave it, by name.
        function: The user's. An approval is tied to it, and it gives the arguments' defaults.
        aliases: The tool's other names.
        returns: The result's type, if not the one that `function` declares. An approved call's
            result is kept, to be given again when its run is continued.
        call_id: The model's id for this call.
        tell: Takes the model a note of a person's correction. Without it, the note is added to a
            result that is plain data.
    """

    _call: ToolCall

    def __init__(
        self,
        name: str,
        arguments: Mapping[str, Any],
        *,
        function: _Function | None = None,
        aliases: tuple[str, ...] = (),
        returns: Any = None,
        call_id: str | None = None,
        tell: Callable[[str], object] | None = None,
    ) -> None:
        self._tell = tell
        signature = self._signature = Signature(function) if function else None
        self._call = framework_calls.tool_call(
            name,
            signature.bind((), dict(arguments)) if signature else arguments,
            call_id=call_id,
            own_names=aliases,
            function=function,
            returns=signature.returns if signature and not returns else lambda: returns or Any,
        )

    def wrap(self, function: _Function, read: _Read | None = None) -> _Function:
        return function if self._is_open() else super().wrap(function, read)

    def _call_with(self, keywords: Mapping[str, Any]) -> Call:
        """A person can correct the arguments that the wrapped function gets by keyword."""
        call = self._call
        if signature := self._signature:
            names = [name for name in call.arguments if name in keywords]

            def correct(changes: dict[str, Any]) -> None:
                call.corrected = signature.placed(changes, 0)

            call.parameters = corrections.Parameters(lambda: signature.schema(names), correct)
        return call

    def _give(self, result: Any) -> Any:
        if changes := self._call.changes:
            if self._tell:
                self._tell(corrections.note(changes))
            elif isinstance(result, str | dict | int | float | None) or _is_data_list(result):
                return corrections.with_note(result, changes)
        return result

    def _is_open(self) -> bool:
        """Whether this is the current call again, as when an override calls its base class."""
        ours, outer = self._call, scope.current()
        if not isinstance(outer, ToolCall) or outer.name != ours.name:
            return False
        given, again = outer.arguments, ours.arguments
        same = given.keys() == again.keys() and all(given[key] is again[key] for key in given)
        return same and outer.dispatched


def _is_data_list(result: object) -> bool:
    """A list of the framework's own objects has no place for a note."""
    return isinstance(result, list) and all(isinstance(each, str | dict) for each in result)


def _within(
    block: Callable[[], AbstractContextManager[None]],
    function: _Function,
    take: Callable[[Any], bool] = lambda _: True,
    give: Callable[[Any], Any] = lambda result: result,
) -> _Function:
    """A function of the same shape that does its work in `block`, and shows `take` what comes."""

    def plain(*args: Any, **kwargs: Any) -> Any:
        with block():
            take(result := function(*args, **kwargs))
            return give(result)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        with block():
            take(result := await function(*args, **kwargs))
            return give(result)

    def generator(*args: Any, **kwargs: Any) -> Iterator[Any]:
        with block(), closing(function(*args, **kwargs)) as items:
            yield from filter(take, items)
        if note := give(""):
            yield note

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        with block():
            async with aclosing(function(*args, **kwargs)) as items:
                async for item in items:
                    if take(item):
                        yield item
        if note := give(""):
            yield note

    if inspect.isasyncgenfunction(function):
        return async_generator
    if inspect.isgeneratorfunction(function):
        return generator
    return coroutine if inspect.iscoroutinefunction(function) else plain
