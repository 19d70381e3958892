"""Make calls of the spans of any instrumentor that follows the GenAI conventions or OpenInference.

They join runs, costs and scores like any other. But a span processor cannot refuse anything, so
they pass no gate: what they use is counted, and stops the run's next gated call.
"""

import sys
from functools import partial
from typing import Any, cast

from opentelemetry import trace
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import Span, StatusCode

from wakeline import content
from wakeline._runtime.faults import contained, warn_once
from wakeline._runtime.settings import settings
from wakeline.calls import exceptions, foreign, policies
from wakeline.calls.call import MAX_NAME_LENGTH, Call
from wakeline.calls.model_call import ModelCall, outer_view
from wakeline.calls.reported_model import ReportedModelCall
from wakeline.calls.run_call import RunCall
from wakeline.calls.steps import GuardrailCall
from wakeline.calls.tool_call import ToolCall
from wakeline.pipeline import conventions, duplicates, scope, screening
from wakeline.pipeline.conventions import Attributes
from wakeline.pipeline.records import CallRecord
from wakeline.schema import attributes as attr
from wakeline.schema.enums import ExecutionStatus, Kind
from wakeline.schema.errors import InvalidTransition

# The frameworks that an integration follows through their hooks, by a word in the name of an
# instrumentation scope. Their spans make no calls, and those whose names start so are left out.
covered: dict[str, tuple[str, ...]] = {}


def read(span: Span) -> None:
    """Adopt the span if it says by now what it is. The pipeline and new calls ask again later."""
    with contained("adopting a span"):
        readable = cast(ReadableSpan, span)
        source = _source(readable)
        for word, scaffolding in covered.copy().items():
            if word in source:
                foreign.note_on(span).read = None
                if readable.name.startswith(scaffolding):
                    foreign.hide(span)
                return
        attributes = readable.attributes or {}
        if kind := conventions.kind_of(attributes):
            foreign.note_on(span).read = None
            name = conventions.name_of(kind, attributes, readable.name)
            _ADOPTERS[kind](span, kind, name, getattr(span, scope.SPAN_TAG, None))


def _source(span: ReadableSpan) -> str:
    return span.instrumentation_scope.name if span.instrumentation_scope else ""


def _attributes(span: Span) -> Attributes:
    return cast(ReadableSpan, span).attributes or {}


def _watch(call: Call, span: Span, parent: CallRecord | None) -> None:
    """Place the call where its span is, and have it end with the span."""
    call.observed = True
    call.place_under(parent)
    call.started_ns = cast(ReadableSpan, span).start_time or 0
    foreign.note_on(span).on_end = partial(_finish, call, span)


def _adopt_model(span: Span, _: Kind, name: str, parent: CallRecord | None) -> None:
    operation = conventions.operation_of(_attributes(span))
    if (outer := outer_view(parent)) and outer.may_enclose(operation):
        # A second view of a request that is already traced.
        if not (isinstance(outer, ReportedModelCall) and outer.adopt(span)):
            foreign.hide(span)
        foreign.note_on(span).on_end = partial(_lend_usage, span, outer)
        return
    call = _ObservedModel(name, provider=None, operation=operation, span=span)
    call.source = _source(cast(ReadableSpan, span))
    _watch(call, span, parent)
    setattr(span, scope.SPAN_TAG, call)


class _ObservedModel(ReportedModelCall):
    def is_billed_elsewhere(self, error: BaseException | None) -> bool:
        if super().is_billed_elsewhere(error):
            return True
        if self._inner or not duplicates.is_duplicate(self, self.source):
            return False
        # It is too late to hide the span from its children, so it stays, as a plain one.
        foreign.note_on(self.span).claimed = False
        setattr(self.span, scope.SPAN_TAG, self.parent)
        return True


def _lend_usage(span: Span, call: ModelCall) -> None:
    if not call.ended_ns and call.tokens is None:
        call.tokens = conventions.tokens_of(_attributes(span))


def _adopt_tool(span: Span, _: Kind, name: str, parent: CallRecord | None) -> None:
    if isinstance(parent, ToolCall) and parent.name == name and not parent.ended_ns:
        foreign.hide(span)
        return
    call_id = conventions.text(_attributes(span), attr.TOOL_CALL_ID, "tool.id")
    call = ToolCall(name, {}, call_id=call_id, framework=True, span=span)
    _watch(call, span, parent)
    call.open()


def _adopt_run(span: Span, kind: Kind, name: str, parent: CallRecord | None) -> None:
    call = RunCall(kind, name, framework=True, span=span)
    _watch(call, span, parent)
    attributes = _attributes(span)
    call.label(
        conversation_id=conventions.text(attributes, attr.CONVERSATION_ID, "session.id"),
        user_id=conventions.text(attributes, attr.USER_ID),
    )
    try:
        call.begin()
    except InvalidTransition as refusal:
        call.started_ns, foreign.note_on(span).claimed = 0, False
        warn_once(("adopt", name), "%s goes on outside any run, as %s", name, refusal)


def _adopt_guardrail(span: Span, _: Kind, name: str, parent: CallRecord | None) -> None:
    call = GuardrailCall(name, span=span)
    _watch(call, span, parent)
    call.open()


_ADOPTERS = {
    Kind.MODEL: _adopt_model,
    Kind.TOOL: _adopt_tool,
    Kind.AGENT: _adopt_run,
    Kind.WORKFLOW: _adopt_run,
    Kind.GUARDRAIL: _adopt_guardrail,
}


def _finish(call: Call, span: Span) -> None:
    readable = cast(ReadableSpan, span)
    attributes = _attributes(span)
    call.ends_at_ns = readable.end_time or 0
    error = (
        _note_failure(call, readable) if readable.status.status_code is StatusCode.ERROR else None
    )
    with contained("reading an adopted span"):
        if isinstance(call, ModelCall):
            _read_model(call, attributes)
        elif isinstance(call, ToolCall):
            _read_tool(call, attributes)
        elif isinstance(call, RunCall) and call.run:
            _bill_hosted_agent(call, attributes)
    call.finish(error)


def _note_failure(call: Call, span: ReadableSpan) -> BaseException | None:
    """The exception itself says whether it was a failure, and is often still being handled."""
    told = [span.attributes or {}, *(event.attributes or {} for event in reversed(span.events))]
    types = (conventions.text(each, attr.ERROR_TYPE, attr.EXCEPTION_TYPE) for each in told)
    name = next(filter(None, types), "").rpartition(".")[2]
    error = sys.exception()
    if error is not None and (
        name in ("", type(error).__name__)
        or exceptions.status_of(error) is not ExecutionStatus.FAILED
    ):
        return error
    call.error_type = name[:MAX_NAME_LENGTH] or "_OTHER"
    return None


def _read_model(call: ModelCall, attributes: Attributes) -> None:
    call.name = conventions.name_of(Kind.MODEL, attributes, "")[:MAX_NAME_LENGTH]
    call.provider = conventions.provider_of(attributes)
    call.response_model = conventions.response_model_of(attributes)
    call.tokens = conventions.tokens_of(attributes)
    if isinstance(seconds := attributes.get(attr.TIME_TO_FIRST_CHUNK), float):
        call.first_chunk_seconds = seconds
    if response_id := conventions.text(attributes, attr.RESPONSE_ID):
        call.attributes[attr.RESPONSE_ID] = response_id


def _read_tool(call: ToolCall, attributes: Attributes) -> None:
    if (policy := policies.by_name.get(call.name)) and not call.joined:
        call.risk = policy.risk
        call.error_expected = call.error_type in {each.__name__ for each in policy.expected_errors}
        call.expected_errors = policy.expected_errors
        if policy.gated:
            warn_once(
                ("ungated", call.name),
                "The tool %r ran without its approval or ledger entry: wakeline sees it only"
                " through another instrumentor's span. Decorate it with wakeline.tool.",
                call.name,
            )
    arguments = conventions.text(attributes, attr.TOOL_ARGUMENTS, "input.value")
    result = conventions.text(attributes, attr.TOOL_RESULT, "output.value")
    if call.run:
        # Calls whose arguments are not known must not look like one call, repeated.
        unknown: Any = trace.format_span_id(call.span.get_span_context().span_id)
        call.arguments_digest = content.digest(arguments or unknown, call.key())
        call.result_digest = content.digest(result or unknown, call.key())
    if settings.content_on_spans:
        for name, text in ((attr.TOOL_ARGUMENTS, arguments), (attr.TOOL_RESULT, result)):
            if text is not None:
                call.attributes[name] = screening.masked(text)


def _bill_hosted_agent(run: RunCall, attributes: Attributes) -> None:
    """An agent that a provider hosts reports its usage, but no model calls."""
    tokens = conventions.tokens_of(attributes)
    if tokens is None or run.run.totals.model_calls or duplicates.any_during(run, run.ends_at_ns):
        return
    call = ReportedModelCall("", provider=None, parent=run)
    call.place()
    _read_model(call, attributes)
    call.started_ns, call.ends_at_ns = run.started_ns, run.ends_at_ns
    call.finish()
