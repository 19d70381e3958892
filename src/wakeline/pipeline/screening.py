"""Keep content out of other people's spans, or mask it where the user asked for it.

Instrumentors put prompts under names of their own, and add new ones. So on a span about AI, any
text counts as content unless it is listed here. On the host's other spans it is the reverse.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.trace import Link

from wakeline import content
from wakeline._runtime.settings import settings
from wakeline.pipeline.conventions import USAGE_PREFIXES
from wakeline.schema import attributes as attr

_ABOUT_AI = (
    *("gen_ai.", "llm.", "openinference.", "traceloop.", "mcp.", "gcp.vertex.agent."),
    *("pydantic_ai.", "langsmith.", "langfuse.", "ai.", "adk."),
)
# Every span of these is about AI, whatever its attributes are called.
_AI_SCOPES = (
    *("gcp.vertex.agent", "google.adk", "strands.", "pydantic-ai", "litellm"),
    *("mcp-python-sdk", "fastmcp", "openinference."),
)
_CONTENT = (
    *attr.CONTENT,
    *("exception.stacktrace", "input.value", "output.value"),
    *("traceloop.entity.input", "traceloop.entity.output"),
)
_LABELS = frozenset(
    {
        *(attr.OPERATION, attr.PROVIDER, attr.CONVERSATION_ID, attr.OUTPUT_TYPE),
        *(attr.AGENT_NAME, attr.WORKFLOW_NAME, attr.HANDOFF_TARGET),
        *(attr.TOOL_NAME, attr.TOOL_TYPE, attr.TOOL_CALL_ID),
        *(attr.REQUEST_MODEL, attr.REASONING_LEVEL, attr.PREVIOUS_RESPONSE_ID),
        *(attr.RESPONSE_ID, attr.RESPONSE_MODEL, attr.FINISH_REASONS),
        *(attr.ERROR_TYPE, attr.EXCEPTION_TYPE, attr.SERVER_ADDRESS, attr.USER_ID),
        *("gen_ai.agent.id", "gen_ai.agent.version", "gen_ai.data_source.id"),
        *("gen_ai.prompt.name", "gen_ai.prompt.version", attr.OPENINFERENCE_KIND, "session.id"),
        *("mcp.method.name", "mcp.session.id", "mcp.protocol.version", "jsonrpc.request.id"),
        *("rpc.response.status_code", "http.request.method", "http.route"),
    }
)


def is_about_ai(span: ReadableSpan) -> bool:
    if span.instrumentation_scope and span.instrumentation_scope.name.startswith(_AI_SCOPES):
        return True
    names = (*(span.attributes or ()), *(event.name for event in span.events))
    return any(name.startswith(_ABOUT_AI) for name in names)


def reports_on_ai(given: Mapping[str, Any], events: Iterable[Event]) -> bool:
    """Whether there is usage or text of a model call among them, beyond names and ids."""
    return any(each.name.startswith(_ABOUT_AI) for each in events) or any(
        name.startswith(USAGE_PREFIXES)
        or (name.startswith(_ABOUT_AI) and _is_content(name, value, about_ai=True))
        for name, value in given.items()
    )


def attributes(given: Mapping[str, Any] | None, *, about_ai: bool) -> dict[str, Any]:
    """Usage is left out too: only a billable call may put it back."""
    kept: dict[str, Any] = {}
    for name, value in (given or {}).items():
        if name.startswith(USAGE_PREFIXES):
            continue
        if not _is_content(name, value, about_ai):
            kept[name] = value
        elif settings.content_on_spans:
            kept[name] = masked(value)
            if name not in attr.CONTENT:  # so that `cleanup` can find it
                kept[attr.OTHER_CONTENT] = (*kept.get(attr.OTHER_CONTENT, ()), name)
    return kept


def events(given: Iterable[Event], *, about_ai: bool) -> list[Event]:
    keeps_all = settings.content_on_spans or not about_ai
    return [
        Event(each.name, attributes(each.attributes, about_ai=about_ai), each.timestamp)
        for each in given
        if keeps_all or each.name == "exception" or each.name.startswith(attr.EVENT_PREFIX)
    ]


def links(given: Iterable[Link], *, about_ai: bool) -> list[Link]:
    return [Link(each.context, attributes(each.attributes, about_ai=about_ai)) for each in given]


def _is_content(name: str, value: object, about_ai: bool) -> bool:
    if name.startswith(_CONTENT):
        return True
    is_label = name in _LABELS or name.startswith(attr.EVENT_PREFIX)
    return about_ai and not is_label and not isinstance(value, int | float)


def masked(value: object) -> str:
    if not isinstance(value, str):
        return content.render(value)
    if value.startswith(("{", "[")):
        # As data, so that secret keys are found, and what is cut to size still parses.
        try:
            return content.render(json.loads(value))
        except (ValueError, RecursionError):
            pass
    return content.render_text(value)
