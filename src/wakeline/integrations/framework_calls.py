"""For integrations of frameworks that have spans of their own, or other people's instrumentors."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from typing import Any

from opentelemetry import trace

from wakeline._runtime.faults import contained
from wakeline._runtime.settings import settings
from wakeline.calls import adoption, foreign, wrappers
from wakeline.calls.call import Call
from wakeline.integrations.framework_tool import FrameworkTool
from wakeline.integrations.patching import Patches
from wakeline.schema.errors import ApprovalRequired

Events = AsyncGenerator[Any, None]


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
    call: FrameworkTool,
    work: Callable[[], Awaitable[Any]],
    read: Callable[[Any], object] | None = None,
) -> Any:
    """The same in a framework that cancels a turn's other tools as soon as one of them raises."""
    try:
        return await traced(call, work, read)
    except ApprovalRequired:
        if call.owner:
            await call.owner.let_tools_finish(call)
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
