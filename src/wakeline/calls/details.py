"""The convention's log-based event for a model call: its attributes, with structured content."""

from collections.abc import Mapping
from typing import Any

from wakeline.otlp import log_export
from wakeline.pipeline import event_data
from wakeline.pipeline.records import CallRecord
from wakeline.schema import attributes as attr


def emit(call: CallRecord, fields: Mapping[str, Any]) -> None:
    """It goes where the call's span goes, so not if the sampler dropped that."""
    if call.operation == "embeddings" or not call.context.trace_flags.sampled:
        return
    whose = event_data.whose(call)
    attributes = {
        **fields,
        attr.ERROR_TYPE: call.error_type,
        attr.CONVERSATION_ID: call.labels.conversation_id,
        attr.AGENT_NAME: whose["agent"],
        attr.RUN_ID: whose["run_id"],
    }
    log_export.emit(
        attr.DETAILS_EVENT, attributes, trace_id=whose["trace_id"], span_id=whose["span_id"]
    )
