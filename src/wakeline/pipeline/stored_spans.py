"""From a placed span to what the store keeps of it, and back when its trace gets more spans."""

from typing import Any

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanContext, Status, StatusCode

from wakeline.otlp.span_rows import span_row
from wakeline.pipeline import screening, span_attributes, span_reader, span_tree
from wakeline.pipeline.conventions import USAGE_PREFIXES
from wakeline.pipeline.span_tree import Node, Placed
from wakeline.schema import attributes as attr
from wakeline.schema.enums import Kind
from wakeline.store.engine import Row
from wakeline.store.spans import SpanRow

# A stored span is written again if one of these, or a label, has changed.
_PLACEMENT = (
    *(attr.KIND, attr.RUN_ID, attr.RUN_PARENT_ID, attr.USER_ID, attr.CONVERSATION_ID),
    *(attr.RUN_COST, attr.RUN_MODEL_CALLS, attr.RUN_TOOL_CALLS, attr.COST, *attr.TOKENS),
)


def copy_of(span: ReadableSpan, placed: Placed, keeps_content: bool) -> ReadableSpan:
    _, call, run = placed
    if call is None:
        return screening.plain_copy(span, span.parent, run, keeps_content)
    if call.kind is Kind.TOOL and keeps_content:
        call.attributes |= span_reader.tool_content(span.attributes or {})
    if call.source != attr.SCOPE:  # so that another view of it is still known as one, later
        call.attributes[attr.REPORTED_BY] = call.source
    span_attributes.closing(call)
    return screening.call_copy(span, span.parent, call, (), keeps_content)


def node_of(row: SpanRow, key: bytes) -> Node:
    [node, *_] = span_tree.nodes_of(_span_of(row, row.attributes), key)
    node.span, node.is_new = None, False
    if (call := node.read) and row.digests:  # the content that they were made of may be off
        digests = (each or call.unknown_digest for each in row.digests.split(":"))
        call.arguments_digest, call.result_digest = digests
    return node


def restated(row: SpanRow, placed: Placed) -> list[Row]:
    """The stored span's new row, if later spans have changed its run or taken its bill."""
    _, call, run = placed
    kept = {k: v for k, v in row.attributes.items() if not k.startswith(USAGE_PREFIXES)}
    if call:
        kept |= span_attributes.opening(call)[1] | span_attributes.closing(call)
    else:
        kept = screening.as_no_call(kept) | ({attr.RUN_ID: run.id} if run else {})
    labels = (name for name in kept if name.startswith(attr.LABEL_PREFIX))
    if all(kept.get(name) == row.attributes.get(name) for name in (*_PLACEMENT, *labels)):
        return []
    return [span_row(_span_of(row, kept), kept, row.service)]


def _span_of(row: SpanRow, attributes: dict[str, Any]) -> ReadableSpan:
    trace_id = int(row.trace_id, 16)
    return ReadableSpan(
        row.span_name,
        SpanContext(trace_id, int(row.span_id, 16), is_remote=False),
        SpanContext(trace_id, int(row.parent_id, 16), is_remote=False) if row.parent_id else None,
        Resource.get_empty(),
        attributes,
        status=Status(StatusCode.ERROR if row.status == "failed" else StatusCode.UNSET),
        start_time=row.started_ns,
        end_time=row.ended_ns,
    )
