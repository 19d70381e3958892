"""What each kind of call records."""

import asyncio
import contextlib

import pytest
from inline_snapshot import snapshot
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

import wakeline
from tests.support.providers import GPT, HELLO, Server, chat_reply

VARYING = ("wakeline.run.id", "wakeline.run.parent_id", "wakeline.risk.", "wakeline.trust.")


def test_the_spans_of_a_whole_run(wakeline_capture):
    wakeline_capture.instrument(prices={"m": {"input": 2, "output": 10, "cache_read": 0.2}})
    labels = wakeline.context(conversation_id="c", user_id="u", case="refund", version="v1")
    with labels, wakeline.workflow("desk"), wakeline.phase("route"):
        assert wakeline.guardrail("on topic")(lambda: False)() is False
        with wakeline.handoff("support", reason="billing"), wakeline.agent("support"):
            with wakeline.model("m", provider="local") as call:
                call.usage(input=1000, output=250, cache_read=800, reasoning=200)
            with contextlib.suppress(KeyError), wakeline.tool("lookup", expected_errors=KeyError):
                raise KeyError("a secret")
    assert {
        span.name: (
            {k: v for k, v in span.attributes.items() if not k.startswith(VARYING)},
            [event.name for event in span.events],
        )
        for span in wakeline_capture.spans
    } == snapshot(
        {
            "guardrail on topic": (
                {
                    "wakeline.guardrail.name": "on topic",
                    "openinference.span.kind": "GUARDRAIL",
                    "wakeline.kind": "guardrail",
                    "gen_ai.agent.name": "desk",
                    "gen_ai.conversation.id": "c",
                    "wakeline.guardrail.triggered": True,
                },
                ["wakeline.guardrail.triggered"],
            ),
            "chat m": (
                {
                    "gen_ai.operation.name": "chat",
                    "gen_ai.provider.name": "local",
                    "gen_ai.request.model": "m",
                    "wakeline.kind": "model",
                    "gen_ai.agent.name": "support",
                    "gen_ai.conversation.id": "c",
                    "gen_ai.usage.input_tokens": 1000,
                    "gen_ai.usage.output_tokens": 250,
                    "gen_ai.usage.cache_read.input_tokens": 800,
                    "gen_ai.usage.reasoning.output_tokens": 200,
                    "wakeline.cost": 0.00306,
                },
                [],
            ),
            "execute_tool lookup": (
                {
                    "gen_ai.operation.name": "execute_tool",
                    "gen_ai.tool.name": "lookup",
                    "wakeline.kind": "tool",
                    "gen_ai.agent.name": "support",
                    "gen_ai.conversation.id": "c",
                    "error.type": "KeyError",
                    "wakeline.error.expected": True,
                },
                [],
            ),
            "invoke_agent support": (
                {
                    "gen_ai.operation.name": "invoke_agent",
                    "wakeline.run.case": "refund",
                    "wakeline.run.version": "v1",
                    "user.id": "u",
                    "wakeline.kind": "agent",
                    "gen_ai.agent.name": "support",
                    "gen_ai.conversation.id": "c",
                    "wakeline.run.status": "completed",
                    "wakeline.run.input_tokens": 1000,
                    "wakeline.run.output_tokens": 250,
                    "wakeline.run.cost": 0.00306,
                    "wakeline.run.model_calls": 1,
                    "wakeline.run.tool_calls": 1,
                },
                [],
            ),
            "handoff support": (
                {
                    "gen_ai.transfer.target.name": "support",
                    "openinference.span.kind": "CHAIN",
                    "wakeline.kind": "handoff",
                    "gen_ai.agent.name": "desk",
                    "gen_ai.conversation.id": "c",
                    "wakeline.reason": "billing",
                },
                ["wakeline.handoff.started", "wakeline.handoff.completed"],
            ),
            "phase route": (
                {
                    "wakeline.phase.name": "route",
                    "openinference.span.kind": "CHAIN",
                    "wakeline.kind": "phase",
                    "gen_ai.agent.name": "desk",
                    "gen_ai.conversation.id": "c",
                },
                [],
            ),
            "invoke_workflow desk": (
                {
                    "gen_ai.operation.name": "invoke_workflow",
                    "wakeline.run.case": "refund",
                    "wakeline.run.version": "v1",
                    "user.id": "u",
                    "gen_ai.workflow.name": "desk",
                    "openinference.span.kind": "CHAIN",
                    "wakeline.kind": "workflow",
                    "gen_ai.agent.name": "desk",
                    "gen_ai.conversation.id": "c",
                    "wakeline.run.status": "completed",
                    "wakeline.run.input_tokens": 1000,
                    "wakeline.run.output_tokens": 250,
                    "wakeline.run.cost": 0.00306,
                    "wakeline.run.model_calls": 1,
                    "wakeline.run.tool_calls": 1,
                },
                ["wakeline.commit.attempted", "wakeline.commit.auto", "wakeline.commit.done"],
            ),
        }
    )


def test_a_guardrail_is_triggered_in_three_ways_only(wakeline_capture):
    for verdict in (True, None, 0, False):
        wakeline.guardrail("returns")(lambda verdict=verdict: verdict)()
    with pytest.raises(ValueError, match="blocked"), wakeline.guardrail("raises"):
        raise ValueError("blocked")
    with wakeline.guardrail("calls") as check:
        check.trigger("pii")
    verdicts = [span.attributes["wakeline.guardrail.triggered"] for span in wakeline_capture.spans]
    assert verdicts == [False] * 3 + [True] * 3
    assert [event.data["reason"] for event in wakeline_capture.events] == [
        None,
        "ValueError",
        "pii",
    ]


def test_a_model_block_around_a_patched_client_is_billed_once(wakeline_capture):
    client = Server(chat_reply("Hi", usage=(70, 30))).openai()
    with wakeline.agent("a", budget=wakeline.Budget(model_calls=1)) as run:  # noqa: SIM117
        with wakeline.model(GPT, provider="openai") as call:
            client.chat.completions.create(model=GPT, messages=HELLO)
            call.usage(input=70, output=30)
    record = wakeline.inspect(run.id).run
    assert (record.usage.total, record.model_calls, record.cost_is_partial) == (100, 1, False)
    billed = [s for s in wakeline_capture.spans if "gen_ai.usage.input_tokens" in s.attributes]
    assert len(billed) == wakeline_capture.kinds.count("model.completed") == 1


def test_unknown_usage_is_not_zero(wakeline_capture):
    with wakeline.agent("a") as run, wakeline.model(GPT, provider="openai"):
        pass
    record = wakeline.inspect(run.id).run
    assert (record.usage.input, record.cost, record.cost_is_partial) == (None, None, True)


@pytest.mark.parametrize(
    ("error", "status", "reason"),
    [
        (KeyError("x"), "failed", "KeyError"),
        (KeyboardInterrupt(), "aborted", "cancelled"),
        (SystemExit(0), "completed", None),
        (SystemExit(3), "failed", "SystemExit"),
    ],
)
def test_an_exception_passes_through_unchanged(wakeline_capture, error, status, reason):
    with pytest.raises(type(error)) as caught, wakeline.agent("a") as run, wakeline.tool("t"):
        raise error
    record = wakeline.inspect(run.id).run
    assert (caught.value, record.status, record.reason) == (error, status, reason)
    assert [span.status.is_ok for span in wakeline_capture.spans] == [status != "failed"] * 2


async def test_cancellation_passes_through_and_is_no_failure(wakeline_capture):
    @wakeline.agent
    async def slow():
        await wait()

    @wakeline.tool
    async def wait():
        deadline.reschedule(0)
        await asyncio.sleep(10)

    with pytest.raises(TimeoutError):
        async with asyncio.timeout(None) as deadline:
            await slow()
    assert [span.attributes["wakeline.status"] for span in wakeline_capture.spans] == [
        "cancelled"
    ] * 2


@pytest.mark.parametrize("capture", [False, True])
def test_content_is_recorded_only_when_asked_for(wakeline_capture, capture):
    wakeline_capture.instrument(capture_content=capture)

    @wakeline.agent
    def agent(question):
        wakeline.tool("echo")(lambda text: "MARK-result")("MARK-argument")
        with contextlib.suppress(ValueError), wakeline.tool("fail"):  # noqa: SIM117
            with trace.get_tracer("host").start_as_current_span("query"):
                raise ValueError("MARK-message")
        return "MARK-answer"

    agent("MARK-question")
    wakeline.shutdown()
    files = [path for path in wakeline_capture.store.parent.rglob("*") if path.is_file()]
    stored = b"".join(path.read_bytes() for path in files)
    told = "".join(span.to_json() for span in wakeline_capture.spans)
    for mark in ("question", "argument", "result", "message", "answer"):
        assert (f"MARK-{mark}".encode() in stored, f"MARK-{mark}" in told) == (capture, capture)
    assert "MARK" not in repr(wakeline_capture.events)


@pytest.mark.contained_errors
@pytest.mark.parametrize("hook", ["on_start", "on_end"])
def test_a_broken_processor_of_the_hosts_does_not_reach_the_agent(hook):
    provider = TracerProvider()
    provider.add_span_processor(type("Broken", (SpanProcessor,), {hook: lambda *_, **__: 1 / 0})())
    wakeline.instrument(tracer_provider=provider)
    assert wakeline.agent("a")(wakeline.tool("t")(lambda: "fine"))() == "fine"
    assert wakeline.inspect("last").run.tool_calls == 1
