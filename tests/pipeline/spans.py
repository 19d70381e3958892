"""Ended spans of somebody else's agent, built by hand so that their order and times are ours."""

import itertools
import time

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, Status, StatusCode, TraceFlags

import wakeline

PRICES = {"m": {"input": 10_000, "output": 0}}  # a cent for each input token
DAYS_AGO = time.time_ns() - 3 * 86_400 * 10**9
RESOURCE = Resource({"service.name": "shop"})
_ids = itertools.count(1)


def ids(trace_id=None):
    return SpanContext(trace_id or next(_ids), next(_ids), False, TraceFlags(TraceFlags.SAMPLED))


def span(attributes, parent=None, at=(0, 100), *, failed=False, source="theirs", name="span"):
    """`parent` is a span, or the ids of one that never comes. `at` is in seconds."""
    above = getattr(parent, "context", parent)
    return ReadableSpan(
        name,
        ids(above and above.trace_id),
        above,
        RESOURCE,
        attributes,
        status=Status(StatusCode.ERROR if failed else StatusCode.UNSET),
        start_time=DAYS_AGO + int(at[0] * 1e9),
        end_time=DAYS_AGO + int(at[1] * 1e9),
        instrumentation_scope=InstrumentationScope(source),
    )


def agent(name="support", **more):
    return {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name, **more}


def usage(tokens):
    return {
        "gen_ai.request.model": "m",
        "gen_ai.usage.input_tokens": tokens,
        "gen_ai.usage.output_tokens": 1,
    }


def chat(tokens=100, response_id=None):
    named = {"gen_ai.response.id": response_id} if response_id else {}
    return {"gen_ai.operation.name": "chat", **usage(tokens), **named}


def tool(name="look", arguments="{}"):
    return {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.arguments": arguments,
        "gen_ai.tool.call.result": "nothing",
    }


def feed(*batches, **options):
    """Each batch is flushed before the next."""
    processor = wakeline.SpanProcessor(**{"prices": PRICES, **options})
    for batch in batches:
        for each in batch:
            processor.on_end(each)
        assert processor.force_flush()
    processor.shutdown()


def all_runs():
    return wakeline.list_runs(limit=10_000)[::-1]
