"""A call's span: its name, the attributes that it starts with, and those that it ends with."""

import json
from contextlib import suppress
from typing import Any

from wakeline.pipeline.records import NO_LABELS, CallRecord, Labels, LiveRun
from wakeline.schema import attributes as attr
from wakeline.schema.enums import COMPLETED, FAILED, MODEL, RUN_KINDS, TOOL, Kind
from wakeline.schema.levels import RiskLevel

_CHAIN = {attr.OPENINFERENCE_KIND: "CHAIN"}
_TURN = ((attr.RUN_INPUT, attr.INPUT_VALUE), (attr.RUN_OUTPUT, attr.OUTPUT_VALUE))
# The first word of the span's name, and the attributes that every span of that kind has
_SHAPES: dict[Kind, tuple[str, dict[str, Any]]] = {
    Kind.AGENT: ("invoke_agent", {attr.OPERATION: "invoke_agent"}),
    Kind.WORKFLOW: ("invoke_workflow", {attr.OPERATION: "invoke_workflow", **_CHAIN}),
    Kind.PHASE: ("phase", _CHAIN),
    Kind.MODEL: ("", {}),
    Kind.TOOL: ("execute_tool", {attr.OPERATION: "execute_tool"}),
    Kind.GUARDRAIL: ("guardrail", {attr.OPENINFERENCE_KIND: "GUARDRAIL"}),
    Kind.HANDOFF: ("handoff", _CHAIN),
    Kind.RETRIEVAL: ("retrieval", {attr.OPERATION: "retrieval"}),
}


def opening(call: CallRecord) -> tuple[str, dict[str, Any]]:
    """The span's name, and the attributes that a sampler may want to see."""
    kind, name, run, labels = call.kind, call.name, call.run, call.labels
    word, fixed = _SHAPES[kind]
    attributes = {**fixed, attr.KIND: kind._value_}
    if kind is MODEL:
        word = attributes[attr.OPERATION] = call.operation
        attributes |= call.request
        if call.provider:
            attributes[attr.PROVIDER] = call.provider
        # So that its cost can be told by it, where its run does not say the same.
        if labels.version and not (run and run.version == labels.version):
            attributes[attr.RUN_VERSION] = labels.version
    elif call.call_id:
        attributes[attr.TOOL_CALL_ID] = call.call_id
    elif run and kind in RUN_KINDS:
        if run.parent_id is not None:
            attributes[attr.RUN_PARENT_ID] = run.parent_id
        if run.case is not None:
            attributes[attr.RUN_CASE] = run.case
        if run.version is not None:
            attributes[attr.RUN_VERSION] = run.version
        if labels.user_id is not None:
            attributes[attr.USER_ID] = labels.user_id
    if name:
        attributes[attr.NAME_BY_KIND[kind]] = name
    if run:
        attributes[attr.RUN_ID] = run.id
        attributes[attr.AGENT_NAME] = run.agent
    if labels is not NO_LABELS:
        _add_labels(labels, run, attributes)
    return f"{word} {name}" if name else word, attributes


def _add_labels(labels: Labels, run: LiveRun | None, attributes: dict[str, Any]) -> None:
    # For `costs` and `forget`, where its run does not say the same.
    if labels.user_id and not (run and run.labels.user_id == labels.user_id):
        attributes[attr.USER_ID] = labels.user_id
    if labels.conversation_id:
        attributes[attr.CONVERSATION_ID] = labels.conversation_id
    for name, value in labels.custom.items():
        attributes[attr.LABEL_PREFIX + name] = value


def closing(call: CallRecord) -> dict[str, Any]:
    """Add to the call's attributes what is known once it has been through the pipeline."""
    kind, attributes = call.kind, call.attributes
    if kind is MODEL:
        _add_model(call, attributes)
    elif kind is TOOL:
        if call.risk:
            attributes[attr.TOOL_RISK] = call.risk.value
        if call.approval_id:
            attributes[attr.APPROVAL_ID] = call.approval_id
        if call.replayed:
            attributes[attr.TOOL_REPLAYED] = True
    elif call.run and kind in RUN_KINDS:
        _add_run(call.run, attributes)
    elif kind is Kind.GUARDRAIL:
        attributes[attr.GUARDRAIL_TRIGGERED] = call.triggered
    if call.reason:
        attributes[attr.REASON] = call.reason
    if call.status is FAILED:
        attributes[attr.ERROR_TYPE] = call.error_type or "_OTHER"
        if call.error_expected:
            attributes[attr.ERROR_EXPECTED] = True
    elif call.status is not COMPLETED:
        attributes[attr.STATUS] = call.status.value
    return attributes


def _unquoted(rendered: str) -> str:
    """A text as it reads. Any other value stays JSON."""
    if rendered.startswith('"'):
        with suppress(ValueError):  # also a lone surrogate, which no exporter can encode
            return str(json.loads(rendered)).encode().decode()
    return rendered


def _add_model(call: CallRecord, attributes: dict[str, Any]) -> None:
    if call.response_model:
        attributes[attr.RESPONSE_MODEL] = call.response_model
    if call.first_chunk_seconds is not None:
        attributes[attr.TIME_TO_FIRST_CHUNK] = call.first_chunk_seconds
    if call.retries:
        attributes[attr.RETRIES] = call.retries
    if not call.billable:
        attributes[attr.KIND], attributes[attr.PHASE_NAME] = Kind.PHASE.value, call.name
        return
    for name, count in zip(attr.TOKENS, call.tokens or ()):  # noqa: B905
        if count is not None:
            attributes[name] = count
    if call.cost is not None:
        attributes[attr.COST] = call.cost
        if call.left_out:
            attributes[attr.COST_LEAVES_OUT] = ", ".join(sorted(call.left_out))
    if call.source != attr.SCOPE:
        attributes[attr.REPORTED_BY] = call.source


def _add_run(run: LiveRun, attributes: dict[str, Any]) -> None:
    totals, tokens, risk = run.totals, run.totals.tokens, run.scores.risk
    attributes[attr.RUN_STATUS] = run.status._value_
    if run.reason is not None:
        attributes[attr.REASON] = run.reason
    if tokens.input is not None:
        attributes[attr.RUN_INPUT_TOKENS] = tokens.input
    if tokens.output is not None:
        attributes[attr.RUN_OUTPUT_TOKENS] = tokens.output
    if (cost := totals.cost) is not None:
        attributes[attr.RUN_COST] = cost
    if totals.unpriced_calls or run.has_remote_child:
        attributes[attr.RUN_COST_IS_PARTIAL] = True
    attributes[attr.RUN_MODEL_CALLS] = totals.model_calls
    attributes[attr.RUN_TOOL_CALLS] = totals.tool_calls
    attributes[attr.RISK_SCORE] = risk
    attributes[attr.RISK_LEVEL] = RiskLevel.of(risk)._value_
    attributes[attr.TRUST_SCORE] = run.scores.trust.score
    for ours, theirs in _TURN:
        if ours in attributes:
            attributes[theirs] = _unquoted(attributes[ours])
