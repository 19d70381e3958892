"""A model call as a framework or another instrumentor sees it, from outside the client."""

import time
from typing import Any

from opentelemetry import context
from opentelemetry.trace import INVALID_SPAN, Span

from wakeline._runtime.settings import settings
from wakeline.calls import exceptions, foreign
from wakeline.calls.model_call import REPORTED, ModelCall, outer_view
from wakeline.gates import admission
from wakeline.pipeline import scope
from wakeline.schema.enums import ExecutionStatus


class ReportedModelCall(ModelCall):
    """It gates and bills a request whose client wakeline does not patch.

    If a patched client begins a call inside it, that call takes its place and its span, and this
    one leaves no trace. So it starts a span of its own only when it ends.
    """

    _inner: tuple[ModelCall, ...] = ()
    _lent: Span | None = None

    def begin(self) -> None:
        self.place()
        if outer := outer_view(self.parent):
            outer.hand_bill_to(self)
        admission.admit(self)
        self.started_ns = time.time_ns()
        settings.prices.warm()

    def enter(self) -> None:
        self._outer = (scope.open_execution.get(), context.get_current())
        scope.open_execution.set(self)
        context.attach(context.set_value(REPORTED, self))

    def adopt(self, span: Span) -> bool:
        """Use a span that started inside this call, unless there is one already."""
        if self.adopted or self._inner:
            return False
        foreign.claim(span)
        self.use_span(span, adopted=True)
        return True

    def hand_bill_to(self, inner: ModelCall) -> None:
        if not self.may_enclose(inner.operation):
            return
        self.withdraw()
        self._inner += (inner,)
        inner.parent, inner._parent_is_given = self.parent, self._parent_is_given
        if self.adopted and not inner.adopted:
            inner.use_span(self.span, adopted=True)
            self._lent = self.span
            self.use_span(INVALID_SPAN)
        elif self._lent:  # a retry, or a fallback: it goes beside the first request
            foreign.note_on(self._lent).skipped = True

    def is_billed_elsewhere(self, error: BaseException | None) -> bool:
        if error is not None and exceptions.status_of(error) is ExecutionStatus.COMPLETED:
            return self.tokens is None or bool(self._inner)  # the framework skipped the request
        if not self._inner:
            return False
        # After a patched client has failed, a fallback may have answered.
        answered = error is None and self.tokens is not None
        return not answered or any(
            each.status is not ExecutionStatus.FAILED for each in self._inner
        )

    def _conclude(self, error: BaseException | None, result: Any) -> None:
        if self.is_billed_elsewhere(error):
            self.withdraw()
            return
        self._parent_is_given = True  # the context in which it ends may be anybody's
        self.open()
        super()._conclude(error, result)
