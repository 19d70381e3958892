"""The life of every traced call: gate, span, context, outcome."""

import logging
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from traceback import walk_stack
from typing import TYPE_CHECKING, Any, cast

from opentelemetry import context, trace
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.trace import Link, Span, SpanKind, StatusCode

from wakeline._runtime import exits
from wakeline._runtime.faults import contained, report
from wakeline._runtime.interrupts import is_interrupt, left_our_code, pass_on
from wakeline._runtime.settings import settings
from wakeline.calls import delivery, exceptions, finalisers, foreign, light_spans
from wakeline.calls.light_spans import LightSpan
from wakeline.events import loops
from wakeline.gates import admission
from wakeline.pipeline import publish, scope, span_attributes
from wakeline.pipeline.records import CallRecord
from wakeline.pipeline.steps import pipeline
from wakeline.schema import attributes as attr
from wakeline.schema.enums import COMPLETED, FAILED, Kind

if TYPE_CHECKING:
    from wakeline.ledger.declarations import Plan
    from wakeline.ledger.watching import Recording

MAX_REASON_LENGTH = 1000
NO_RESULT: Any = object()

Outcome = tuple[BaseException | None, Any]  # the error, and the result or `NO_RESULT`
EndReader = Callable[[BaseException | None, Any], Outcome | None]


class Call(CallRecord):
    """Drive it with `begin`, then `enter` and `leave` around the work, then `finish`.

    Only `begin` raises, and only when a gate refuses. Give `parent` where the ambient context
    cannot be trusted, and `span` to adopt one that someone else starts and ends. Give `recover`
    whatever comes out of these steps, since a signal handler can raise in any of them.

    `ModelCall`, `ToolCall` and `RunCall` are its only subclasses. An integration makes one of the
    four, sets its fields, and uses `at_end` for what it can read only from the outcome.
    """

    span: Span = trace.INVALID_SPAN
    span_kind = SpanKind.INTERNAL
    expected_errors: tuple[type[BaseException], ...] = ()
    result: Any = NO_RESULT  # of a replayed call
    corrected: dict[Any, Any] | None = None  # a person's values for its function's arguments
    deferred = False  # its plain function returned a coroutine, which does the work
    framework = False  # a framework reports it, and a layer above or below may see the same call
    adopted = False
    observed = False  # known only from someone else's span, so it passed no gate
    ends_at_ns = 0  # if not when `finish` is called
    block_exit: object = None  # keeps the watch on the `with` statement that it is the block of
    plan: "Plan | None" = None  # what a tool or a run has declared for the ledger
    _recording: "Recording | None" = None
    _end_readers: tuple[EndReader, ...] = ()
    _placed = False
    _opening: dict[str, Any] | None = None  # the attributes that our own, recorded span began with
    _parent_is_given = False
    _outer: tuple[CallRecord | None, context.Context] | None = None

    def __init__(
        self, kind: Kind, name: str, *, parent: CallRecord | None = None, span: Span | None = None
    ) -> None:
        CallRecord.__init__(self, kind, name)
        if parent is not None:
            self.parent, self._parent_is_given = parent, True
        if span is not None:
            foreign.claim(span)
            self.use_span(span, adopted=True)

    @property
    def is_recorded(self) -> bool:
        """Whether a span of it has yet to reach the store and the exporters."""
        return self.adopted or self._opening is not None

    def use_span(self, span: Span, *, adopted: bool = False) -> None:
        self.span, self.context, self.adopted = span, span.get_span_context(), adopted

    def add_event(self, name: str, attributes: Mapping[str, Any]) -> None:
        if self.span.is_recording():
            self.span.add_event(name, attributes)

    def trigger(self, reason: str | None = None) -> None:
        """A guardrail has found a problem."""
        self.triggered = True
        if reason is not None:
            self.reason = str(reason)[:MAX_REASON_LENGTH]

    def at_end(self, read: EndReader) -> None:
        """Call `read(error, result)` before the call is recorded.

        It may set the call's fields, and return an outcome to record in place of the given one.
        The program still gets the original.
        """
        self._end_readers += (read,)

    def begin(self) -> None:
        self.place()
        admission.admit(self)
        self.open()

    async def begin_async(self) -> None:
        """As `begin`, but a call that has to wait does not block the event loop."""
        self.place()
        await admission.prepare(self)
        self.begin()

    def place(self) -> None:
        """Find the parent, the run and the labels."""
        if self._placed:
            return
        if finalisers.postponed:
            finalisers.catch_up()
        span = light_spans.current_span()
        if (note := getattr(span, foreign.NOTE, None)) and note.read:
            note.read(span)  # it may be a call itself
        self.place_under(self.parent or scope.current(span))
        if self.parent is not scope.open_execution.get() and scope.generator_block():
            self._parent_is_given = True  # this context has lost the block's span too

    def place_under(self, parent: CallRecord | None) -> None:
        self._placed, self.parent = True, parent
        offset = parent.clock_offset_ns if parent else 0
        self.clock_offset_ns = offset or (
            time.time_ns() - time.perf_counter_ns() - settings.backdate_ns
        )
        self.labels = scope.labels(parent)
        self.run = parent.run if parent else None

    def open(self, links: Sequence[Link] = ()) -> None:
        """Start the span. The gates have let the call through."""
        self.started_ns = self.started_ns or self.now_ns()
        try:
            if exits.before_work:
                exits.work_begins()
            name, attributes = span_attributes.opening(self)
            if self.adopted:
                self._open_adopted(attributes, links)
            else:
                self._start_span(name, attributes, links)
        except Exception as error:
            report("starting a span", error)
        self._publish_start()

    def _publish_start(self) -> None:
        publish.started(self)

    def _open_adopted(self, attributes: dict[str, Any], links: Sequence[Link]) -> None:
        self._show_the_host(attributes, links)
        # A framework may keep its model span current while it runs the tools that were asked for.
        if self.kind is not Kind.MODEL:
            setattr(self.span, scope.SPAN_TAG, self)

    def _show_the_host(self, attributes: dict[str, Any], links: Sequence[Link] = ()) -> None:
        """Add to an adopted span, while it is open, what its owner has not said itself."""
        span = self.span
        if span.is_recording() and not getattr(span, "end_time", None):
            said = getattr(span, "attributes", None) or {}
            span.set_attributes({name: attributes[name] for name in attributes if name not in said})
            for link in links:
                span.add_link(link.context)

    def _start_span(self, name: str, attributes: dict[str, Any], links: Sequence[Link]) -> None:
        above = light_spans.current_span()
        if (self._parent_is_given or above is trace.INVALID_SPAN) and isinstance(self.parent, Call):
            above = self.parent.span
        elif above is not trace.INVALID_SPAN and type(above) is not LightSpan:
            above = foreign.looked_through(above)
        kind, started_ns = self.span_kind, self.started_ns
        if (tracer := settings.light_tracer) and not links:
            self.span = light = LightSpan(
                tracer, self, name, above.get_span_context(), kind, attributes
            )
            self.context, self._opening = light.context, attributes
            return
        arguments = (name, trace.set_span_in_context(above), kind, attributes, links, started_ns)
        span = settings.tracer.start_span(*arguments)
        if settings.unsampled_tracer is not None and not span.is_recording():
            span = settings.unsampled_tracer.start_span(*arguments)
        self.use_span(span)
        if span.is_recording():
            self._opening = attributes
            setattr(span, scope.SPAN_TAG, self)

    def _start_recording(self) -> None:
        """Call this once the span is open. If the ledger refuses, the call fails unrun."""
        inherited = self._watched_around()
        if inherited and self.framework and loops.running():
            inherited = ()  # a hook may not hold up the loop, and the run's own watch sees all
        if inherited or self.plan is not None:
            from wakeline.ledger.declarations import Plan

            recording = None
            try:
                if recording := (self.plan or Plan()).open(self, inherited):
                    recording.start()
                self._recording = recording
            except BaseException as error:
                self._recording = recording
                self.finish(error)
                raise

    async def _start_recording_async(self) -> None:
        if self.plan is not None or self._watched_around():
            await loops.in_thread(self._start_recording, undo=self.finish)

    def _watched_around(self) -> tuple[Any, ...]:
        run = self.run
        if run is not None and run.call is self:
            run = run.parent
        return () if run is None or self.replayed else run.watched

    def enter(self) -> None:
        """Become the parent of whatever starts next."""
        outer = context.get_current()
        self._outer = (scope.open_execution.get(), outer)
        scope.open_execution.set(self)
        context.attach(context.Context({**outer, light_spans.CURRENT_SPAN: self.span}))

    def leave(self) -> None:
        outer = self._outer
        # A block can be left from another task, whose context is none of its business.
        inner = scope.open_execution.get()
        while inner is not None and inner is not self:
            inner = inner.parent
        if outer and inner:
            context.attach(outer[1])
            scope.open_execution.set(outer[0])
        self._outer = None  # last, so that an interrupted `leave` can be repeated

    def capture(self, attribute: str, value: object) -> None:
        """Record content, if the user asked for it."""
        if settings.content_on_spans:
            from wakeline.content.rendering import render

            self.attributes[attribute] = render(value)

    def item_reader(self) -> Callable[[Any], None] | None:
        """What to show each item to, if its function is a generator."""
        return None

    def finish(self, error: BaseException | None = None, result: Any = NO_RESULT) -> None:
        """End the call. A second `finish` does nothing."""
        if (recording := self._recording) is not None:
            self._recording = None
            try:
                recording.close(error)
            except BaseException:  # an interrupt, and the folders may still be watched
                recording.close(error)
                raise
            finally:
                Call.finish(self, error, result)
        if self.ended_ns or not self.started_ns:
            return
        self.ended_ns = self.ends_at_ns or self.now_ns()
        try:
            if finalisers.collector.at_work:
                finalisers.postponed.append(partial(self._read_and_end, error, result))
            elif self._end_readers:
                self._read_and_end(error, result)
            else:
                self._end(error, result)
        except BaseException as interrupt:
            self.recover(interrupt)
            raise

    async def finish_async(
        self, error: BaseException | None = None, result: Any = NO_RESULT
    ) -> None:
        # A coroutine that is being closed may not await.
        if self._ends_on_disk(error) and not isinstance(error, GeneratorExit):
            await loops.clean_up_in_thread(partial(self.finish, error, result), error)
        else:
            self.finish(error, result)

    def _ends_on_disk(self, error: BaseException | None) -> bool:
        return self._recording is not None

    def cut_short(self, error_type: str) -> None:
        """The process is about to die. End the span as failed, and leave the run as it is."""
        if not self.adopted and self.is_recorded:
            self.status, self.error_type = FAILED, error_type
            self._end_span(None, self.now_ns())

    def recover(self, error: BaseException) -> None:
        """After an interrupt, leave it ended, not current, and with nothing reserved."""
        if not is_interrupt(error):
            return
        with contained("ending an interrupted call"):
            self.leave()
            self._finish_interrupted(error)
            if (run := self.run) and run.call is not self:
                with run.lock:
                    run.reserve(self, None)
            # `finish` itself may have been interrupted. A reply that came is still paid for.
            if self.tokens and run and self.ended_ns and not self.in_totals:
                self._end(None, NO_RESULT)
            elif self._opening is not None:
                self.status = exceptions.status_of(error)
                self.error_type = exceptions.type_name(error)
                self._end_span(error, self.ended_ns)
            if self.ticket:
                self.ticket.settle()

    def _finish_interrupted(self, error: BaseException) -> None:
        self.finish(error)

    def surface(self, error: BaseException) -> None:
        """Raise what the caller should get in place of `error`, if anything."""

    def _read_and_end(self, error: BaseException | None, result: Any) -> None:
        readers, self._end_readers = self._end_readers, ()
        for read in readers:
            with contained("reading how a call ended"):
                error, result = read(error, result) or (error, result)
        self._end(error, result)

    def _end(self, error: BaseException | None, result: Any) -> None:
        """Each kind of call takes these three steps, with what it records in between."""
        self._set_status(error)
        if self.kind is Kind.GUARDRAIL and (result is False or self.status is FAILED):
            self.trigger(self.reason or self.error_type)
        pipeline.process(self)
        self._close_span(error)

    def _set_status(self, error: BaseException | None) -> None:
        if error is None:  # a failure may have been reported, and not raised
            self.status = FAILED if self.error_type else COMPLETED
            return
        with contained("reading an exception"):
            self.status = exceptions.status_of(error)
            if self.status is FAILED:
                self.error_type = self.error_type or exceptions.type_name(error)
                self.error_expected |= isinstance(error, self.expected_errors)

    def _close_span(self, error: BaseException | None) -> None:
        try:
            if self.adopted:
                self._end_adopted(error)
            else:
                self._end_span(error, self.ended_ns)
        except Exception as fault:
            report("ending a span", fault)

    def _end_span(self, error: BaseException | None, ended_ns: int) -> None:
        opening, self._opening = self._opening, None
        if opening is None:
            return
        span, failed = self.span, self.status is FAILED
        span_attributes.closing(self)
        # The two point at each other, and would wait for the garbage collector.
        setattr(span, scope.SPAN_TAG, None)
        if type(span) is LightSpan:
            if not failed and (ended := span.end_if_untouched(self.attributes, ended_ns)):
                delivery.take(ended, span, self)
                return
            span = span.in_full()
        events = self._exception_events(error)
        try:
            if span.is_recording():  # or somebody else has ended it
                if failed:
                    span.set_status(StatusCode.ERROR)
                for event in events:
                    span.add_event(event.name, event.attributes)
                span.set_attributes(self.attributes)
                span.end(ended_ns)
        finally:
            if hasattr(span, "instrumentation_scope"):  # a vendor's provider may not be the SDK's
                from wakeline.pipeline import screening

                own, ended = opening | self.attributes, cast(ReadableSpan, span)
                delivery.take(screening.own_copy(ended, own, events, failed, ended_ns), span, self)

    def _end_adopted(self, error: BaseException | None) -> None:
        """Its owner ends the span, and decides on its status. Our copy does not wait for that."""
        span_attributes.closing(self)
        events = self._exception_events(error)
        self._show_the_host(self.attributes)
        if getattr(self.span, scope.SPAN_TAG, None) is self:
            setattr(self.span, scope.SPAN_TAG, self.parent)
        if self.observed and self.kind is Kind.MODEL and not self.billable:
            # A second report. It is too late to hide it from its children, so it stays, as plain.
            foreign.note_on(self.span).claimed = False
            return
        span, parent = cast(ReadableSpan, self.span), foreign.parent_of(self.span)
        from wakeline.pipeline import screening

        copy = screening.call_copy(span, parent, self, events, settings.content_on_spans)
        delivery.take(copy, self.span, self)

    def _exception_events(self, error: BaseException | None) -> Sequence[Event]:
        """The exception as an event, if content is on."""
        if error is not None and self.status is FAILED and settings.content_on_spans:
            with contained("recording an exception"):
                from wakeline.content.rendering import render_text

                details = {
                    attr.EXCEPTION_TYPE: exceptions.type_name(error),
                    attr.EXCEPTION_MESSAGE: render_text(_message_of(error)),
                }
                return [Event("exception", details, self.ended_ns)]
        return ()


def handoff_call(to: str, reason: str | None = None, **place: Any) -> Call:
    call = Call(Kind.HANDOFF, to, **place)
    if reason is not None:
        call.reason = str(reason)[:MAX_REASON_LENGTH]
    return call


def _pass_on_from(logger: logging.Logger) -> None:
    """The SDK logs and drops what is raised in a span processor, also in ours or for our span.

    A filter would not do, since none runs on a logger that is silenced.
    """
    ours = (Call._start_span.__code__, Call._end_span.__code__)

    def exception(*args: Any, stacklevel: int = 1, **kwargs: Any) -> None:
        if (error := sys.exception()) is not None:
            stack = walk_stack(sys._getframe())
            if left_our_code(error) or any(frame.f_code in ours for frame, _ in stack):
                pass_on()
        type(logger).exception(logger, *args, stacklevel=stacklevel + 1, **kwargs)

    vars(logger)["exception"] = exception


_pass_on_from(logging.getLogger("opentelemetry.sdk.trace"))
_pass_on_from(logging.getLogger("opentelemetry.sdk.trace.export"))


def _message_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        pass_on()
        return "<unprintable>"
