"""`on` and `on_any`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, overload

from wakeline.events.bus import Subscription
from wakeline.schema import events as kinds
from wakeline.schema.errors import ConfigurationError

if TYPE_CHECKING:
    from wakeline.events.event import Data, Event

    Subscriber: TypeAlias = Callable[[Event[Data]], object]

Unsubscribe: TypeAlias = Callable[[], None]


@overload
def on(kind: kinds.RunKind, fn: Subscriber[kinds.RunData]) -> Unsubscribe: ...
@overload
def on(kind: Literal["run.signalled"], fn: Subscriber[kinds.SignalData]) -> Unsubscribe: ...
@overload
def on(kind: kinds.ModelKind, fn: Subscriber[kinds.ModelData]) -> Unsubscribe: ...
@overload
def on(kind: Literal["model.retry"], fn: Subscriber[kinds.RetryData]) -> Unsubscribe: ...
@overload
def on(kind: Literal["text.delta"], fn: Subscriber[kinds.TextData]) -> Unsubscribe: ...
@overload
def on(kind: Literal["tool.started"], fn: Subscriber[kinds.ToolStartData]) -> Unsubscribe: ...
@overload
def on(kind: kinds.ToolKind, fn: Subscriber[kinds.ToolData]) -> Unsubscribe: ...
@overload
def on(
    kind: Literal["guardrail.triggered"], fn: Subscriber[kinds.GuardrailData]
) -> Unsubscribe: ...
@overload
def on(kind: Literal["handoff.started"], fn: Subscriber[kinds.HandoffStartData]) -> Unsubscribe: ...
@overload
def on(kind: Literal["handoff.completed"], fn: Subscriber[kinds.HandoffData]) -> Unsubscribe: ...
@overload
def on(
    kind: Literal["approval.requested"], fn: Subscriber[kinds.ApprovalRequestData]
) -> Unsubscribe: ...
@overload
def on(
    kind: Literal["approval.decided"], fn: Subscriber[kinds.ApprovalDecisionData]
) -> Unsubscribe: ...
@overload
def on(kind: Literal["escalation.raised"], fn: Subscriber[kinds.EscalationData]) -> Unsubscribe: ...
@overload
def on(kind: kinds.LimitKind, fn: Subscriber[kinds.LimitData]) -> Unsubscribe: ...
@overload
def on(kind: Literal["budget.exceeded"], fn: Subscriber[kinds.BudgetData]) -> Unsubscribe: ...
@overload
def on(kind: Literal["change.recorded"], fn: Subscriber[kinds.ChangeData]) -> Unsubscribe: ...
@overload
def on(
    kind: Literal["change.imminent"], fn: Subscriber[kinds.ImminentChangeData]
) -> Unsubscribe: ...
@overload
def on(kind: Literal["checkpoint.saved"], fn: Subscriber[kinds.CheckpointData]) -> Unsubscribe: ...
@overload
def on(kind: kinds.StepStartKind, fn: Subscriber[kinds.StepStartData]) -> Unsubscribe: ...
@overload
def on(kind: kinds.StepKind, fn: Subscriber[kinds.StepData]) -> Unsubscribe: ...
@overload
def on(kind: str, fn: Callable[[Event], object]) -> Unsubscribe: ...
def on(kind: str, fn: Callable[[Any], object]) -> Unsubscribe:
    """Call `fn` with each event of this `kind`, in the thread where it happens.

    `wakeline.schema.events` has the kinds, such as `"tool.failed"`. Returns a function that
    unsubscribes.
    """
    topic = kind.strip().lower() if isinstance(kind, str) else None
    if topic not in kinds.KINDS:
        raise ConfigurationError(
            f"{kind!r} is not a kind of event: use one of {', '.join(kinds.KINDS)}"
        )
    return subscribe(fn, topic)


def on_any(fn: Callable[[Event], object]) -> Unsubscribe:
    """Call `fn` with every event but `text.delta`, which is content and is asked for by name."""
    return subscribe(fn, *kinds.CONTENT_FREE_KINDS)


def check_subscriber(fn: object, role: str = "A subscriber") -> None:
    if not callable(fn):
        raise ConfigurationError(f"{role} must be a function, not {fn!r}")
    for function in (fn, type(fn).__call__):
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigurationError(
                f"{role} cannot be async: nothing would await it. To handle events in async code, "
                "use `async for event in wakeline.stream(agent).events`."
            )
        if inspect.isgeneratorfunction(function):
            raise ConfigurationError(f"{role} cannot be a generator: its body would never run")


def subscribe(fn: Callable[[Any], object], *topics: str) -> Unsubscribe:
    check_subscriber(fn)
    import_module("wakeline.events.event")  # now, and not in the middle of an agent's call
    return Subscription(fn, topics).cancel
