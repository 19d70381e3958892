"""Make calls of the spans of any instrumentor that follows the GenAI conventions or OpenInference.

They join runs, costs and scores like any other. But a span processor cannot refuse anything, so
they pass no gate: what they use is counted, and stops the run's next gated call.
"""

import sys
from functools import partial
from typing import cast

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import Span

from wakeline._runtime.faults import contained, warn_once
from wakeline._runtime.settings import settings
from wakeline.calls import exceptions, foreign, missed_gates, policies
from wakeline.calls.call import Call
from wakeline.calls.model_call import ModelCall, outer_view
from wakeline.calls.run_call import RunCall
from wakeline.calls.tool_call import ToolCall
from wakeline.pipeline import conventions, run_scores, scope, span_reader
from wakeline.pipeline.conventions import Attributes
from wakeline.pipeline.records import NO_LABELS, CallRecord, digest_key
from wakeline.pipeline.steps import pipeline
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
    if isinstance(parent, Call) and parent.observed and not parent.ended_ns:
        _read_labels(parent, parent.span)
    call.place_under(parent)
    _read_labels(call, span)
    call.started_ns = cast(ReadableSpan, span).start_time or 0
    foreign.note_on(span).on_end = partial(_finish, call, span)


def _read_labels(call: Call, span: Span) -> None:
    """`context` outranks the span, and the span its parent. A span may add some until it ends."""
    if call.span is not span or (said := span_reader.labels_of(_attributes(span))) == NO_LABELS:
        return
    labels = span_reader.inherited(said, call.labels)
    call.labels = labels = span_reader.inherited(foreign.note_on(span).given, labels)
    if (run := call.run) and run.call is call:
        run.labels = labels
        if (run.case, run.version) != (labels.case, labels.version):
            run.case, run.version = labels.case, labels.version
            run_scores.start(run)  # it has other peers now


def _adopt_model(span: Span, _: Kind, name: str, parent: CallRecord | None) -> None:
    operation = conventions.operation_of(_attributes(span))
    if (outer := outer_view(parent)) and outer.may_enclose(operation):
        # A second view of a request that is already traced.
        if not outer.adopt(span):
            foreign.hide(span)
        foreign.note_on(span).on_end = partial(_lend_usage, span, outer)
        return
    call = ModelCall(name, provider=None, operation=operation, framework=True, span=span)
    call.source = _source(cast(ReadableSpan, span)) or "unknown"
    _watch(call, span, parent)
    setattr(span, scope.SPAN_TAG, call)
    for run in call.run.lineage if call.run else ():
        run.has_model_span = True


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
    try:
        call.begin()
    except InvalidTransition as refusal:
        call.started_ns, foreign.note_on(span).claimed = 0, False
        warn_once(("adopt", name), "%s goes on outside any run, as %s", name, refusal)


def _adopt_guardrail(span: Span, _: Kind, name: str, parent: CallRecord | None) -> None:
    call = Call(Kind.GUARDRAIL, name, span=span)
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
    error = _note_failure(call, readable)
    with contained("reading an adopted span"):
        _read_labels(call, span)
        if isinstance(call, ModelCall):
            span_reader.read_model(call, attributes)
        elif isinstance(call, ToolCall):
            _read_tool(call, attributes)
        elif isinstance(call, RunCall) and call.run and not call.run.has_model_span:
            _bill_hosted_agent(call, attributes)
    call.finish(error)


def _note_failure(call: Call, span: ReadableSpan) -> BaseException | None:
    """The exception itself says whether it was a failure, and is often still being handled."""
    if (name := span_reader.error_type_of(span)) is None:
        return None
    error = sys.exception()
    if error is not None and (
        name in ("_OTHER", type(error).__name__)
        or exceptions.status_of(error) is not ExecutionStatus.FAILED
    ):
        return error
    if meaning := span_reader.error_meaning_of(span):
        return exceptions.standing_for(meaning)
    call.error_type = name
    return None


def _read_tool(call: ToolCall, attributes: Attributes) -> None:
    if (declared := policies.named(call.name)) and not call.met_its_gates:
        policy = policies.combined(declared)
        call.risk = policy.risk
        call.error_expected = call.error_type in {each.__name__ for each in policy.expected_errors}
        call.expected_errors = policy.expected_errors
        missed_gates.saw(call.run, [call.name])  # so that its result is not reported as well
        if policy.gated:
            missed_gates.report(
                call.run,
                call.name,
                "ran without its approval or ledger entry: wakeline sees it only through another"
                " instrumentor's span",
            )
    span_reader.read_tool(call, attributes, digest_key(call.run.store if call.run else None))
    if settings.content_on_spans:
        call.attributes |= span_reader.tool_content(attributes)


def _bill_hosted_agent(run: RunCall, attributes: Attributes) -> None:
    """An agent that a provider hosts reports its usage, but no model calls."""
    call = ModelCall("", provider=None, framework=True, parent=run)
    call.place()
    span_reader.read_model(call, attributes)
    call.started_ns, call.ends_at_ns = run.started_ns, run.ends_at_ns
    if not pipeline.bills.cover(call, run.ends_at_ns):
        call.finish()
