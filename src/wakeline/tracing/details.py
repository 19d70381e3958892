"""The convention's log-based event for a model call: its attributes, with structured content."""

from collections.abc import Mapping
from typing import Any

from wakeline.export import log_export
from wakeline.runs import describe
from wakeline.runs.execution import Execution
from wakeline.schema import attributes as attr


def emit(call: Execution, fields: Mapping[str, Any]) -> None:
    """It goes where the call's span goes, so not if the sampler dropped that."""
    if call.operation == "embeddings" or not call.span.get_span_context().trace_flags.sampled:
        return
    whose = describe.whose(call)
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
