"""Who hears of an execution: the `stream()` calls around it, and the bus's subscribers."""

from collections.abc import Mapping
from contextvars import copy_context
from datetime import UTC, datetime
from typing import Any

from opentelemetry import context, trace

from wakeline.events import bus
from wakeline.pipeline import event_data, scope
from wakeline.pipeline.records import CallRecord, Labels
from wakeline.schema.events import KINDS, TEXT_DELTA
from wakeline.schema.frozen import frozen


class Tap:
    """Sits in `Labels.taps`, and so hears of all that is opened under those labels."""

    aborted = False  # the gates then refuse all that is opened under it

    def hear(self, event: Any) -> None:
        pass


# Marks what a subscriber itself runs. The bus is not told of that, or it could feed on itself.
ASIDE = Tap()
_ASIDE_LABELS = Labels(taps=(ASIDE,))


def listens(execution: CallRecord | None, kind: str) -> bool:
    if execution is None or not (taps := execution.labels.taps):
        return kind in bus.subscribers
    return taps[-1] is not ASIDE


def send(execution: CallRecord | None, kind: str, data: Mapping[str, Any]) -> int:
    """Build the event and deliver it. Returns how many of the bus's subscribers received it."""
    from wakeline.events.event import Event

    taps = execution.labels.taps if execution else ()
    if execution is None:
        about = {name: data.get(name) for name in ("run_id", "agent")}
    else:
        about = {**event_data.whose(execution), "conversation_id": execution.labels.conversation_id}
    labels = execution.labels.custom if execution else data.get("labels") or {}
    if kind != TEXT_DELTA:
        data = frozen({name: data.get(name) for name in KINDS[kind].__annotations__})
    event = Event(kind=kind, timestamp=datetime.now(UTC), data=data, labels=labels, **frozen(about))
    for tap in taps:
        tap.hear(event)
    return 0 if ASIDE in taps else publish(kind, event)


def publish(topic: str, message: object) -> int:
    if topic not in bus.subscribers:
        return 0
    return copy_context().run(_publish_aside, topic, message)


def _publish_aside(topic: str, message: object) -> int:
    """Step out of the run, so that traced code in a subscriber joins no trace and no budget."""
    scope.open_execution.set(None)
    scope.open_labels.set(_ASIDE_LABELS)
    scope.borrowed.set(None)
    context.attach(trace.set_span_in_context(trace.INVALID_SPAN))
    return bus.publish(topic, message)
