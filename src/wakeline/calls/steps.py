"""Phases, guardrails and handoffs."""

from typing import Any

from opentelemetry.trace import Span

from wakeline.calls.call import Call
from wakeline.pipeline import publish
from wakeline.pipeline.records import CallRecord
from wakeline.schema import attributes as attr
from wakeline.schema.enums import ExecutionStatus, Kind

MAX_REASON_LENGTH = 1000


class PhaseCall(Call):
    def __init__(self, name: str, *, parent: CallRecord | None = None, span: Span | None = None):
        super().__init__(Kind.PHASE, name, parent=parent, span=span)

    def describe(self) -> tuple[str, dict[str, Any]]:
        return f"phase {self.name}", {attr.PHASE_NAME: self.name, attr.OPENINFERENCE_KIND: "CHAIN"}


class GuardrailCall(Call):
    def __init__(self, name: str, *, parent: CallRecord | None = None, span: Span | None = None):
        super().__init__(Kind.GUARDRAIL, name, parent=parent, span=span)

    def describe(self) -> tuple[str, dict[str, Any]]:
        attributes = {attr.GUARDRAIL_NAME: self.name, attr.OPENINFERENCE_KIND: "GUARDRAIL"}
        return f"guardrail {self.name}", attributes

    def trigger(self, reason: str | None = None) -> None:
        self.triggered = True
        if reason is not None:
            self.reason = str(reason)[:MAX_REASON_LENGTH]

    def conclude(self, error: BaseException | None, result: Any) -> None:
        if result is False or self.status is ExecutionStatus.FAILED:
            self.trigger(self.reason or self.error_type)
        self.attributes[attr.GUARDRAIL_TRIGGERED] = self.triggered
        if self.reason:
            self.attributes[attr.REASON] = self.reason
        if self.triggered:
            data = {"guardrail": self.name, "reason": self.reason}
            publish.occurred(self, "guardrail.triggered", data)
        super().conclude(error, result)


class Check:
    """What `with wakeline.guardrail(...) as check` gives."""

    __slots__ = ("_call",)

    def __init__(self, call: GuardrailCall) -> None:
        self._call = call

    def trigger(self, reason: str | None = None) -> None:
        """Record that the check found a problem. `reason` is a label, and is always recorded."""
        self._call.trigger(reason)


class HandoffCall(Call):
    def __init__(
        self,
        to: str,
        reason: str | None = None,
        *,
        parent: CallRecord | None = None,
        span: Span | None = None,
    ) -> None:
        super().__init__(Kind.HANDOFF, to, parent=parent, span=span)
        if reason is not None:
            self.reason = self.attributes[attr.REASON] = str(reason)[:MAX_REASON_LENGTH]

    def describe(self) -> tuple[str, dict[str, Any]]:
        attributes = {attr.HANDOFF_TARGET: self.name, attr.OPENINFERENCE_KIND: "CHAIN"}
        return f"handoff {self.name}", attributes
