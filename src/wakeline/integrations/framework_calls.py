"""What the framework integrations share: wrap a step, find its span, and run it as a call."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Iterator, Mapping
from contextlib import aclosing, closing
from typing import Any
from urllib.parse import urlsplit

from opentelemetry import trace

from wakeline._runtime.faults import contained, report
from wakeline._runtime.interrupts import suppress
from wakeline._runtime.settings import settings
from wakeline.calls import adoption, foreign, policies, tool_objects, wrappers
from wakeline.calls.call import Call, Outcome
from wakeline.calls.model_call import ModelCall
from wakeline.calls.run_call import resumable_around
from wakeline.calls.tool_call import ToolCall
from wakeline.integrations import barriers
from wakeline.integrations.patching import Patches, Wrapper
from wakeline.pipeline import scope
from wakeline.schema.enums import ExecutionStatus
from wakeline.schema.errors import ApprovalRequired, RunStopped

Events = AsyncGenerator[Any, None]
Step = Callable[[], Any]
Prepare = Callable[[Step, Any, list[Any], dict[str, Any]], Step]
"""`prepare(step, instance, args, kwargs)` returns the step, traced. It may replace arguments."""


def guarded(prepare: Prepare, *, runs_a_tool: bool = False) -> Wrapper:
    """If `prepare` fails, the step is taken untraced, unless that could skip a tool's gate."""

    def wrapper(wrapped: Any, instance: Any, given: Any, kwargs: Any) -> Any:
        args = list(given)

        def step() -> Any:
            return wrapped(*args, **kwargs)

        try:
            traced = prepare(step, instance, args, kwargs)
        except Exception as error:
            report(f"reading a call of {wrapped.__qualname__}", error)
            if runs_a_tool:
                barriers.refuse_if_gated(f"{wrapped.__qualname__} has changed: use another release")
            traced = step
        return traced()

    return wrapper


def cover(patches: Patches, word: str, scaffolding: tuple[str, ...] = ()) -> None:
    """Spans whose instrumentation scope has `word` in its name are no longer calls by themselves.

    Those whose names start like `scaffolding` tell a reader nothing, and are left out.
    """
    adoption.covered[word] = scaffolding
    patches.on_undo(lambda: adoption.covered.pop(word, None))


def own_span(source: str, *names: str, span: trace.Span | None = None) -> trace.Span | None:
    """The framework's span for the step that it is taking, by default the current one.

    None if it records none where wakeline could adopt it. The call then starts its own.
    """
    span = span or trace.get_current_span()
    origin = getattr(span, "instrumentation_scope", None)
    if origin is None or not origin.name.startswith(source) or not span.is_recording():
        return None
    note: foreign.Note | None = getattr(span, foreign.NOTE, None)
    # With no note, it is from a provider that wakeline was not told to join.
    is_free = not note.claimed if note else not settings.instrumented
    return span if is_free and getattr(span, "name", "").startswith(names) else None


def tool_call(
    name: str,
    arguments: Mapping[str, Any],
    *,
    call_id: str | None,
    parse: Callable[[], Mapping[str, Any]] | None = None,
    returns: Callable[[], Any] = lambda: Any,
    span: trace.Span | None = None,
    tool: object = None,
    function: Callable[..., Any] | None = None,
    own_names: tuple[str, ...] = (),
    namespace: tuple[str, ...] = (),
    address: object = None,
) -> ToolCall:
    """The call of a tool that the framework is about to run for a model.

    `parse` gives the arguments as the tool will get them, typed and with their defaults. It
    repeats the framework's validation, so it is used only where a gate reads them.

    `configure_tool` also finds it by `own_names`, which it had before the framework changed its
    name. An approval is tied to the function in `tool`, which is the framework's object, to its
    `namespace` or server, and to that server's `address`.
    """
    function = function or tool_objects.function_of(tool)
    declared = getattr(function, tool_objects.DECLARED, ())
    own_names = tuple(each for each in dict.fromkeys(own_names) if each != name)
    if parse and any(each.gated for each in (*declared, *policies.named(name, *own_names))):
        with suppress(Exception):  # the gate then judges what the model wrote
            arguments = parse()
    call = ToolCall(
        name,
        arguments,
        returns=returns,
        aliases=(*own_names, getattr(function, "__name__", name)),
        call_id=call_id,
        framework=True,
        span=span,
    )
    call.dispatched, call.declared, call.own_names = True, declared, own_names
    call.function, call.namespace, call.address = function, namespace, address
    return call


def keep_result(call: ToolCall, result: object) -> None:
    """Another call may yet stop their turn, and this one must not be made again with it."""
    has_ended = call.status in (ExecutionStatus.COMPLETED, ExecutionStatus.FAILED)
    if has_ended and call.call_id and call.resumption:
        call.resumption.finished_calls[call.call_id] = result, bool(call.approval_id)


def swallowed_stop(call: ToolCall) -> RunStopped | None:
    """The stop that an agent met inside this tool, if it still holds the run."""
    stop = call.resumption.inner_stops.pop(call, None) if call.resumption else None
    return stop if call.run and call.run.stops else None


def kept_result(call_id: str | None) -> Any:
    """What this call gave before its turn was stopped, or None if it has to be made."""
    owner = resumable_around(scope.current())
    return owner and owner.resumption and owner.resumption.kept_results.pop(call_id or "", None)


def address_of(server: Any) -> object:
    """An MCP server's URL or command, without the parts that may hold a changing credential."""
    if isinstance(url := getattr(server, "url", server), str):
        parts = urlsplit(url)
        return parts.netloc.rpartition("@")[2] + parts.path
    return [server.command, *server.args] if hasattr(server, "command") else None


async def traced(
    call: Call, work: Callable[[], Awaitable[Any]], read: Callable[[Any], object] | None = None
) -> Any:
    """Await `work` as `call`. `read` may note on the call what the result says."""

    async def body() -> Any:
        result = await work()
        if read:
            with contained("reading a framework's result"):
                read(result)
        return result

    return await wrappers.awaited_as(call, body)


async def traced_tool(
    call: ToolCall,
    work: Callable[[], Awaitable[Any]],
    read: Callable[[Any], object] | None = None,
) -> Any:
    """The same in a framework that cancels a turn's other tools as soon as one of them raises."""
    try:
        return await traced(call, work, read)
    except ApprovalRequired:
        if call.resumption:
            await call.resumption.let_tools_finish(call)
        raise


def watched(call: Call, events: Events, read: Callable[[Any], object]) -> Events:
    """Iterate `events` as `call`. `read` may note on the call what each one says."""

    async def body() -> Events:
        async with aclosing(events):
            async for event in events:
                with contained("reading a framework's event"):
                    read(event)
                yield event

    return wrappers.iterated_as(call, body)


class ModelRequest:
    """Run a framework's request as `call`, and read its reply if no patched client brings it.

    `read_reply` is called at the end of a stream too, with `NO_RESULT`.
    """

    def __init__(
        self, call: ModelCall, read_chunk: Callable[[Any], None], read_reply: Callable[[Any], None]
    ) -> None:
        self._call, self._read_chunk, self._read_reply = call, read_chunk, read_reply
        call.at_end(self._read_end)

    def invoke(self, step: Step) -> Any:
        return wrappers.called_as(self._call, step)

    def invoke_async(self, step: Step) -> Any:
        return wrappers.awaited_as(self._call, step)

    def stream(self, step: Step) -> Any:
        return wrappers.traced_generator(self._follow, lambda *_: self._call)(step())

    def stream_async(self, step: Step) -> Any:
        return wrappers.traced_async_generator(self._follow_async, lambda *_: self._call)(step())

    def _follow(self, chunks: Any) -> Iterator[Any]:
        with closing(chunks):
            for chunk in chunks:
                self._take(chunk)
                yield chunk

    async def _follow_async(self, chunks: Any) -> AsyncIterator[Any]:
        try:
            async for chunk in chunks:
                self._take(chunk)
                yield chunk
        finally:
            if close := getattr(chunks, "aclose", None):
                await close()

    def _take(self, chunk: Any) -> None:
        call = self._call
        if not call.served_by_inner:
            if call.first_chunk_seconds is None:
                call.first_chunk_seconds = (call.now_ns() - call.started_ns) / 1e9
            with contained("reading a framework's stream"):
                self._read_chunk(chunk)

    def _read_end(self, error: BaseException | None, result: Any) -> Outcome:
        call = self._call
        if not (call.served_by_inner or call.cached):
            with contained("reading a framework's reply"):
                self._read_reply(result)
        # A stream that the caller left had begun, so it must not pass for a skipped request.
        was_left = isinstance(error, GeneratorExit) and not call.inner
        return None if was_left else error, result
