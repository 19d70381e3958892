"""What wakeline knows about a span that someone else made, while it is open."""

from collections.abc import Callable

from opentelemetry import trace
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import Span, SpanContext

from wakeline.pipeline.records import NO_LABELS, Labels

NOTE = "_wakeline_note"


class Note:
    """Kept on the span itself, so that it goes when the span does."""

    given: Labels = NO_LABELS  # by `context`, where the span started
    on_end: Callable[[], None] | None = None
    claimed: bool = False  # a call makes the copy, or there is none
    ended: bool = False
    skipped: bool = False  # what starts under it from now on hangs from its parent

    def __init__(
        self, parent: SpanContext | None, read: Callable[[Span], None] | None = None
    ) -> None:
        self.parent = parent  # of the copy
        # Set while the span has yet to say what it is. Some say so only after they have started.
        self.read = read


def note_on(span: Span) -> Note:
    if (note := getattr(span, NOTE, None)) is None:
        note = Note(getattr(span, "parent", None))
        setattr(span, NOTE, note)
    return note


def claim(span: Span) -> None:
    note = note_on(span)
    note.claimed, note.read = True, None


def hide(span: Span) -> None:
    """Leave the span out, and close the gap in the tree."""
    claim(span)
    note_on(span).skipped = True


def looked_through(span: Span) -> Span:
    """What a new span should hang from, in place of `span`."""
    note: Note | None = getattr(span, NOTE, None)
    if note is None or not note.skipped:
        return span
    return trace.NonRecordingSpan(note.parent) if note.parent else trace.INVALID_SPAN


def parent_of(span: Span | ReadableSpan) -> SpanContext | None:
    """What wakeline's copy of the span hangs from."""
    note: Note | None = getattr(span, NOTE, None)
    return note.parent if note else getattr(span, "parent", None)
