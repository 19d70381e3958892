"""One request to a model, whichever client makes it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from opentelemetry import context
from opentelemetry.trace import INVALID_SPAN, Span, SpanKind

from wakeline._runtime.faults import contained
from wakeline._runtime.settings import settings
from wakeline.calls import exceptions, foreign
from wakeline.calls.call import Call
from wakeline.gates import admission
from wakeline.pipeline import (
    assumed_usage,
    event_data,
    publish,
    scope,
    span_attributes,
    subscribers,
)
from wakeline.pipeline.records import CallRecord
from wakeline.pipeline.steps import pipeline
from wakeline.pricing import prices
from wakeline.schema import attributes as attr
from wakeline.schema.enums import MODEL, ExecutionStatus
from wakeline.schema.events import TEXT_DELTA

if TYPE_CHECKING:
    from wakeline.calls.request_parts import Parts

# A framework may open a stream in another task, and take only OpenTelemetry's context along.
REPORTED = context.create_key("wakeline.reported_model")


class ModelCall(Call):
    """With `framework`, it is a request as a framework or an instrumentor sees it, from outside.

    Such a call gates and bills a request whose client wakeline does not patch. If a patched client
    begins a call inside it, that call takes its place and its span, and this one leaves no trace.
    So it starts a span of its own only when it ends.
    """

    span_kind = SpanKind.CLIENT
    any_reported = False  # whether this process has ever set `REPORTED`
    # Of a framework's call
    inner: tuple["ModelCall", ...] = ()  # the calls of patched clients that took its place
    _rejected = 0  # how many of them, from the first, brought no reply that it kept
    cached = False  # the framework answered by itself, so it leaves no trace either
    by_hand = True  # a `wakeline.model` block, unless it is a framework's
    one_attempt = False  # seen on the wire, where each retry is a request of its own
    _parts: "Parts | None" = None
    _lent_span: Span | None = None
    _content: dict[str, Any] | None = None  # for the log-based event

    def __init__(
        self,
        model: str,
        provider: str | None,
        operation: str = "chat",
        attributes: dict[str, Any] | None = None,
        *,
        framework: bool = False,
        parent: CallRecord | None = None,
        span: Span | None = None,
    ) -> None:
        Call.__init__(self, MODEL, model, parent=parent, span=span)
        self.provider, self.operation = provider, operation
        self.request, self.framework = attributes or {}, framework

    def begin(self) -> None:
        self.place()
        self.take_over()
        admission.admit(self)
        if self.framework:
            self.started_ns = self.now_ns()
        else:
            self.open()
        prices.warm()

    def take_over(self) -> None:
        if not self.admitted and (outer := outer_view(self.parent)):
            outer._hand_bill_to(self)

    def enter(self) -> None:
        if not self.framework:
            Call.enter(self)
            return
        self._outer = (scope.open_execution.get(), context.get_current())
        scope.open_execution.set(self)
        ModelCall.any_reported = True
        context.attach(context.set_value(REPORTED, self))

    def adopt(self, span: Span) -> bool:
        """Use a span that started inside this call, if it has none and has been lent none."""
        if not self.framework or self.adopted or self.inner:
            return False
        foreign.claim(span)
        self.use_span(span, adopted=True)
        return True

    @property
    def served_by_inner(self) -> bool:
        """Whether a patched client has brought the reply, or is about to."""
        return any(
            each.status is not ExecutionStatus.FAILED for each in self.inner[self._rejected :]
        )

    def reject(self, request: "ModelCall") -> None:
        """The framework will ask again. Bill `request`, unless a patched client's call has."""
        if not self.served_by_inner:
            request.place()
            self._hand_place_to(request)
            request.started_ns = self.started_ns
            request.finish()
        self._rejected, self.started_ns = len(self.inner), self.now_ns()

    def may_enclose(self, operation: str) -> bool:
        """Whether a request of this kind, made now, could be the one that this call stands for."""
        return not self.ended_ns and self.is_like(operation)

    def _hand_bill_to(self, inner: "ModelCall") -> None:
        """Two layers see one request. The inner one is nearer to the wire, so it is the bill."""
        if self.framework:
            if self.may_enclose(inner.operation):
                self._hand_place_to(inner)
        elif self.billable and not self.ended_ns:
            self.billable = False
            self._withdraw(inner)

    def _hand_place_to(self, inner: "ModelCall") -> None:
        self._withdraw(inner)
        self.inner += (inner,)
        inner.parent, inner._parent_is_given = self.parent, self._parent_is_given
        if self.adopted and not inner.adopted:
            inner.use_span(self.span, adopted=True)
            self._lent_span = self.span
            self.use_span(INVALID_SPAN)
        elif self._lent_span:  # a retry, or a fallback: it goes beside the first request
            foreign.note_on(self._lent_span).skipped = True

    def _withdraw(self, heir: "ModelCall | None" = None) -> None:
        if heir:  # limits count the request once
            heir.metered, self.metered = self.metered, False
        if self.ticket:
            self.ticket.release()
        if self.run:
            self.run.withdraw(self)

    def forget_failed_attempt(self) -> None:
        """To a framework, a request and its retries are one call."""
        if self.inner and (last := self.inner[-1]).one_attempt and last.error_type:
            last._withdraw()

    def take_part(self, part: "ModelCall", end: Callable[[], None]) -> None:
        """Stand for a request that only the wire sees. Raises if a gate refuses it."""
        if self._parts is None:
            from wakeline.calls.request_parts import Parts

            self._parts = Parts(self)
            self.at_end(self._fill_in)
        self._parts.admit(part, end)

    def end_part(self, part: "ModelCall", error: BaseException | None) -> None:
        if self._parts:
            part._set_status(error)
            part._note_lost_reply(error)
            with contained("recording a request"):
                self._parts.add(part)

    def _fill_in(self, error: BaseException | None, result: Any) -> None:
        if self._parts and isinstance(last := self._parts.fill_in(), ModelCall):
            self._content = {**(last._content or {}), **(self._content or {})}

    def _note_lost_reply(self, error: BaseException | None) -> None:
        if error is not None and self.tokens is None and exceptions.was_sent_in_vain(error):
            self.lose_reply()

    def lose_reply(self) -> None:
        why = "the request was sent and its reply did not come, so it may be billed"
        self.attributes.setdefault(attr.USAGE_UNKNOWN, why)

    def capture(self, attribute: str, value: object) -> None:
        from wakeline.content.rendering import redacted, render, render_recurring

        if settings.content_on_spans:
            recurs = attribute == attr.TOOL_DEFINITIONS
            self.attributes[attribute] = render_recurring(value) if recurs else render(value)
        if settings.content_in_events:
            self._content = {**(self._content or {}), attribute: redacted(value)}

    @property
    def wants_text(self) -> bool:
        return subscribers.listens(self, TEXT_DELTA)

    def text(self, delta: str) -> None:
        publish.text(self, delta)

    def retried(self, reason: str | None = None) -> None:
        """The client is about to send the request again."""
        self.retries += 1
        publish.occurred(self, "model.retry", {"attempt": self.retries + 1, "reason": reason})

    def _end(self, error: BaseException | None, result: Any) -> None:
        if self.framework:
            if self._leaves_no_trace(error):
                self._withdraw()
                return
            self._parent_is_given = True  # the context in which it ends may be anybody's
            self.open()
        self._set_status(error)
        if error is not None:
            self._note_lost_reply(error)
        pipeline.process(self)
        if self.ticket:
            self.ticket.settle()
        elif self.observed or self.inner:
            admission.count_ungated(self)
        if self._content and self.billable:
            with contained("recording a call's content"):
                self._emit_details(self._content)
        self._close_span(error)

    def _leaves_no_trace(self, error: BaseException | None) -> bool:
        if self.cached:
            return True
        if error is not None and exceptions.status_of(error) is ExecutionStatus.COMPLETED:
            return self.tokens is None or bool(self.inner)  # the framework skipped the request
        # After a patched client has failed, a fallback may have answered.
        answered = error is None and self.tokens is not None
        return bool(self.inner) and (not answered or self.served_by_inner)

    def _emit_details(self, structured: dict[str, Any]) -> None:
        """The convention's log-based event. It goes where the span goes, so only if sampled."""
        if self.operation == "embeddings" or not self.context.trace_flags.sampled:
            return
        from wakeline.otlp import log_export

        whose = event_data.whose(self)
        attributes = {
            **span_attributes.opening(self)[1],
            **span_attributes.closing(self),
            **structured,
            attr.ERROR_TYPE: self.error_type,
            attr.CONVERSATION_ID: self.labels.conversation_id,
            attr.AGENT_NAME: whose["agent"],
            attr.RUN_ID: whose["run_id"],
        }
        log_export.emit(
            attr.DETAILS_EVENT, attributes, trace_id=whose["trace_id"], span_id=whose["span_id"]
        )


def outer_view(parent: CallRecord | None) -> ModelCall | None:
    """The model call of a layer above, for a request that starts under `parent`."""
    reported = ModelCall.any_reported and context.get_current().get(REPORTED)
    if isinstance(reported, ModelCall) and not reported.ended_ns and reported.parent is parent:
        return reported
    return parent if isinstance(parent, ModelCall) else None


def note_unseen_request() -> None:
    """A request that may be a model's has gone by unrecorded, so the run's cost is partial."""
    with contained("noting a request"):
        if (call := scope.current()) and call.run:
            assumed_usage.add_unknown(call.run)
