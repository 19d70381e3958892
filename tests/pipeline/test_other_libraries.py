"""What wakeline knows of frameworks holds with no instrument(), and with none of them imported."""

import subprocess
import sys

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import StatusCode

import wakeline
from tests.pipeline.spans import agent, all_runs, chat, feed, span, tool

ENDINGS = [
    ("langgraph.errors.GraphInterrupt", "blocked", "interrupted", "stopped"),
    ("GraphInterrupt", "blocked", "interrupted", "stopped"),
    ("pydantic_ai.exceptions.CallDeferred", "blocked", "interrupted", "stopped"),
    ("asyncio.exceptions.CancelledError", "aborted", "cancelled", "cancelled"),
    ("InputGuardrailTripwireTriggered", "aborted", "guardrail_triggered", "stopped"),
    ("langgraph.errors.ParentCommand", "completed", None, "completed"),
    ("shop.errors.GraphInterrupt", "failed", "GraphInterrupt", "failed"),
    ("ValueError", "failed", "ValueError", "failed"),
]


def status_of(copy):
    if copy.status.status_code is StatusCode.ERROR:
        return "failed"
    return copy.attributes.get("wakeline.status", "completed")


def tool_copy(exporter):
    (copy,) = (each for each in exporter.get_finished_spans() if each.name == "execute_tool look")
    return copy


@pytest.mark.parametrize(("error", "status", "reason", "of_tool"), ENDINGS)
def test_control_flow_in_an_ended_span_is_no_failure(error, status, reason, of_tool):
    exporter, said = InMemorySpanExporter(), {"error.type": error}
    root = span(agent(**said), failed=True)
    feed([span(tool() | said, root, (1, 2), failed=True), root], exporter=exporter)
    (run,) = all_runs()
    assert (run.status, run.reason) == (status, reason)
    copy = tool_copy(exporter)
    assert status_of(copy) == of_tool
    assert ("error.type" in copy.attributes) == (of_tool == "failed")


@pytest.mark.parametrize(("error", "status", "reason", "of_tool"), ENDINGS)
def test_a_span_inside_a_live_run_ends_in_the_same_way(error, status, reason, of_tool):
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(wakeline.SpanProcessor(exporter))
    tracer, said = provider.get_tracer("theirs"), {"error.type": error}
    with wakeline.agent("outer"), tracer.start_as_current_span("a", attributes=agent(**said)) as a:
        a.set_status(StatusCode.ERROR)
        with tracer.start_as_current_span("t", attributes=tool() | said) as called:
            called.set_status(StatusCode.ERROR)
    assert provider.force_flush()
    provider.shutdown()
    (run,) = (each for each in all_runs() if each.agent == "support")
    if status == "blocked":  # and then the run around it ended
        status, reason = "aborted", "not_continued"
    assert (run.status, run.reason) == (status, reason)
    assert status_of(tool_copy(exporter)) == of_tool


def test_a_programs_own_exception_with_a_frameworks_name_is_a_failure():
    class CallDeferred(Exception):
        pass

    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(wakeline.SpanProcessor())
    tracer, said = provider.get_tracer("theirs"), agent(**{"error.type": "CallDeferred"})
    with pytest.raises(CallDeferred), tracer.start_as_current_span("a", attributes=said):
        raise CallDeferred
    provider.shutdown()
    assert [(run.status, run.reason) for run in all_runs()] == [("failed", "CallDeferred")]


SCREENED = """
import sys
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from wakeline import SpanProcessor

exporter, provider = InMemorySpanExporter(), TracerProvider()
provider.add_span_processor(SpanProcessor(exporter, store=False))
for source, attributes in [
    ("pydantic-ai", {"final_result": "secret"}),
    ("theirs", {"gcp.vertex.agent.llm_request": "secret"}),
    ("theirs", {"mcp.method.name": "tools/call", "arguments": "secret"}),
    ("theirs", {"db.system": "sqlite"}),
]:
    provider.get_tracer(source).start_span("span", attributes=attributes).end()
provider.force_flush()
print(sorted(value for each in exporter.get_finished_spans() for value in each.attributes.values()))
assert not {"pydantic_ai", "google.adk", "mcp", "langgraph", "agents"} & set(sys.modules)
"""


def test_a_frameworks_content_is_screened_in_a_process_that_patches_nothing():
    done = subprocess.run([sys.executable, "-c", SCREENED], capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip()) == (0, "['sqlite', 'tools/call']"), done.stderr


def test_a_usage_of_zeros_is_unknown_and_not_free():
    root = span(agent())
    feed([span(chat(0) | {"gen_ai.usage.output_tokens": 0}, root), root])
    (run,) = all_runs()
    assert (run.model_calls, run.cost, run.cost_is_partial) == (1, None, True)


def test_a_call_whose_input_is_no_count_has_a_partial_cost():
    root = span(agent())
    feed([span(chat(-5) | {"gen_ai.usage.output_tokens": 200}, root), root])
    (run,) = all_runs()
    assert (run.usage.output, run.cost_is_partial) == (200, True)
