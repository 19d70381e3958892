"""What is particular to the OpenAI Agents SDK: handoffs, guardrails, its tools and its pause."""

import asyncio
import sys
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import NonCallableMock

import agents
import pytest
from agents import Agent, GuardrailFunctionOutput, Runner, RunState, function_tool
from agents.extensions.models.litellm_model import LitellmModel
from agents.mcp import MCPServerStdio
from agents.tool import invoke_function_tool
from agents.tool_context import ToolContext
from openai.types.responses import Response, ResponseCompletedEvent

import wakeline
from tests.frameworks.drivers import openai_agents as sdk
from tests.frameworks.scenario import (
    ANSWER,
    COST_OF_A_TURN,
    PRICES,
    QUESTION,
    REFUND,
    USAGE,
    Model,
    Shop,
    outermost,
    stored_bytes,
    tree,
)
from tests.support.providers import GPT, Events, Server, chat_chunks, chat_reply, response_reply
from wakeline.integrations import registry

# The mock finds its turn by counting tools' results, and a handoff leaves one.
HANDED = [("handed", {})]


def agent(name, *turns, tools=(), **options):
    return sdk.agent(name, "Be SECRET-kind.", tools, Model(*turns, ANSWER), **options)


def handing_to(target, name):
    return agent(name, [(f"transfer_to_{target.name}", {})], handoffs=[target])


def refund_tool(refunds, **options):
    @function_tool(**options)
    async def refund(order: str, amount: int = 500) -> str:
        """Pay an order back."""
        await asyncio.sleep(0.1)
        refunds.append(amount)
        return "refunded"

    return refund


@pytest.fixture(params=["run", "stream"])
def run(request):
    async def streamed(*args, **options):
        result = Runner.run_streamed(*args, **options)
        async for _ in result.stream_events():
            pass
        return result

    return Runner.run if request.param == "run" else streamed


async def test_an_agent_that_is_handed_the_work_is_a_child_under_the_handoff(run):
    events = []
    wakeline.instrument(prices=PRICES, observer=events.append)
    billing = agent("billing", HANDED, [("transfer_to_refunds", {})], handoffs=[agent("refunds")])
    triage = handing_to(billing, "triage")
    await run(triage, QUESTION, run_config=agents.RunConfig(group_id="chat-1"))

    assert tree(outermost().id) == [
        "triage > handoff billing > billing > handoff refunds > refunds > model: completed",
        "triage > handoff billing > billing > handoff refunds > refunds: completed",
        "triage > handoff billing > billing > handoff refunds: completed",
        "triage > handoff billing > billing > model: completed",
        "triage > handoff billing > billing: completed",
        "triage > handoff billing: completed",
        "triage > model: completed",
        "triage: completed",
    ]
    assert outermost().cost == pytest.approx(3 * COST_OF_A_TURN)
    assert {each.conversation_id for each in wakeline.list_runs()} == {"chat-1"}
    handoffs = [(e.agent, e.kind) for e in events if "handoff" in e.kind]
    assert handoffs == [
        ("triage", "handoff.started"),
        ("billing", "handoff.started"),
        ("billing", "handoff.completed"),
        ("triage", "handoff.completed"),
    ]


async def test_a_budget_follows_a_handoff(run):
    wakeline.instrument()
    with pytest.raises(wakeline.BudgetExceeded):
        async with wakeline.agent("triage", budget=wakeline.Budget(model_calls=1)):
            await run(handing_to(agent("billing"), "triage"), QUESTION)
    reasons = {each.agent: each.reason for each in wakeline.list_runs()}
    assert reasons == {"triage": "budget_exceeded", "billing": "budget_exceeded"}


async def test_a_run_that_a_gate_refuses_raises_and_does_not_hang(run):
    wakeline.instrument()
    with pytest.raises(wakeline.RunAborted):
        async with wakeline.agent("desk") as desk:
            wakeline.abort(desk.id)
            await asyncio.wait_for(run(agent("support"), QUESTION), 10)


async def test_an_agent_as_a_tool_is_a_child_under_the_tool(run):
    wakeline.instrument()
    billing = agent("billing").as_tool("ask", "Ask billing.")
    await run(agent("support", [("ask", {"input": "Paid?"})], tools=[billing]), QUESTION)
    assert "support > tool ask > billing > model: completed" in tree(outermost().id)
    assert (outermost().model_calls, outermost().tool_calls) == (3, 1)


def check(trips):
    def polite(*_):
        return GuardrailFunctionOutput("SECRET-why", tripwire_triggered=trips)

    return polite


@pytest.mark.parametrize("side", ["input", "output"])
@pytest.mark.parametrize("trips", [False, True])
async def test_a_guardrail_is_recorded_and_its_tripwire_is_no_error(run, side, trips):
    events = []
    wakeline.instrument(observer=lambda event: events.append(event.kind))
    guardrail = getattr(agents, f"{side}_guardrail")(check(trips))
    support = agent("support", **{f"{side}_guardrails": [guardrail]})
    if trips:
        with pytest.raises(getattr(agents, f"{side.title()}GuardrailTripwireTriggered")):
            await run(support, QUESTION)
    else:
        await run(support, QUESTION)

    ended = outermost()
    ending = ("aborted", "guardrail_triggered") if trips else ("completed", None)
    assert (ended.status, ended.reason) == ending
    assert "support > guardrail polite: completed" in tree(ended.id)
    assert not [line for line in tree(ended.id) if line.endswith("failed")]
    assert events.count("guardrail.triggered") == trips
    assert b"SECRET" not in stored_bytes()


async def test_an_output_guardrail_belongs_to_the_last_agent(run):
    wakeline.instrument()
    billing = agent("billing", output_guardrails=[agents.output_guardrail(check(False))])
    await run(handing_to(billing, "triage"), QUESTION)
    line = "triage > handoff billing > billing > guardrail polite: completed"
    assert line in tree(outermost().id)


async def test_a_tool_that_a_guardrail_rejects_is_not_run_or_counted():
    @agents.tool_input_guardrail
    def small(_):
        return agents.ToolGuardrailFunctionOutput.reject_content("SECRET-too much")

    wakeline.instrument()
    tool = refund_tool([], tool_input_guardrails=[small])
    await Runner.run(agent("support", REFUND, tools=[tool]), QUESTION)
    (guardrail,) = [e for e in wakeline.inspect(outermost().id).executions if e.kind != "model"]
    assert (guardrail.name, guardrail.attributes["wakeline.reason"]) == ("small", "reject_content")
    assert b"SECRET" not in stored_bytes()


async def test_too_many_turns_fail_the_run(run):
    wakeline.instrument()
    with pytest.raises(agents.MaxTurnsExceeded):
        await run(agent("support", REFUND, tools=[refund_tool([])]), QUESTION, max_turns=1)
    assert (outermost().status, outermost().reason) == ("failed", "MaxTurnsExceeded")


@pytest.mark.parametrize("mode", ["immediate", "after_turn"])
async def test_a_cancelled_stream_is_a_cancelled_run(mode):
    wakeline.instrument()
    result = Runner.run_streamed(agent("support", REFUND, tools=[refund_tool([])]), QUESTION)
    async for event in result.stream_events():
        if event.type == "raw_response_event":
            result.cancel(mode)
    await asyncio.wait([result.run_loop_task])
    assert (outermost().status, outermost().reason) == ("aborted", "cancelled")


async def test_a_tool_that_times_out_has_failed():
    wakeline.instrument()
    await Runner.run(agent("support", REFUND, tools=[refund_tool([], timeout=0.01)]), QUESTION)
    (span,) = [e for e in wakeline.inspect(outermost().id).executions if e.kind == "tool"]
    assert (span.status, span.error_type) == ("failed", "ToolTimeoutError")


@pytest.mark.parametrize("where", ["itself", "after a handoff", "as a tool"])
async def test_its_own_pause_blocks_the_run_and_its_saved_state_continues_it(run, where):
    wakeline.instrument()
    refunds = []

    def build():
        tools = [refund_tool(refunds, needs_approval=True)]
        if where == "after a handoff":
            return handing_to(agent("billing", HANDED, REFUND, tools=tools), "support")
        if where == "as a tool":
            billing = agent("billing", REFUND, tools=tools).as_tool("ask", "Ask billing.")
            return agent("support", [("ask", {"input": "Pay."})], tools=[billing])
        return agent("support", REFUND, tools=tools)

    saved = (await run(build(), QUESTION)).to_state().to_string()
    blocked = wakeline.list_runs()
    assert {(each.status, each.reason) for each in blocked} == {("blocked", "interrupted")}

    wakeline.shutdown()  # nothing but the store is left
    wakeline.instrument()
    support = build()
    state = await RunState.from_string(support, saved)
    state.approve(*state.get_interruptions())
    assert (await run(support, state)).final_output == ANSWER

    continued = [(each.id, each.status, each.attempts) for each in wakeline.list_runs()]
    assert continued == [(each.id, "completed", 2) for each in blocked]
    assert (refunds, outermost().tool_calls) == ([900], 2 if where == "as a tool" else 1)
    assert not [line for line in tree(outermost().id) if line.endswith("failed")]


async def test_a_call_that_still_waits_does_not_cancel_an_approved_one(run):
    wakeline.instrument()
    wakeline.configure_tool("refund", approval=True)
    refunds, both = [], [*REFUND, ("refund", {"order": "b", "amount": 5})]
    support = agent("support", both, tools=[refund_tool(refunds)])
    for waiting in (2, 1):
        with pytest.raises(wakeline.ApprovalRequired), wakeline.context(run_id="job"):
            await run(support, QUESTION)
        pending = wakeline.inspect("job").pending_approvals
        assert (len(pending), len(refunds)) == (waiting, 2 - waiting)
        wakeline.approve(pending[0].id)
    with wakeline.context(run_id="job"):
        await run(support, QUESTION)
    assert sorted(refunds) == [5, 900]


@pytest.mark.parametrize("written", [{}, {"amount": "500"}])
async def test_a_rule_sees_what_the_tool_will_get(written):
    seen = []
    wakeline.instrument()
    wakeline.configure_tool("refund", approval=wakeline.Approval(when=seen.append))
    call = [("refund", {"order": "1", **written})]
    await Runner.run(agent("support", call, tools=[refund_tool([])]), QUESTION)
    assert seen == [{"order": "1", "amount": 500}]


@pytest.mark.parametrize("name", ["refund", "pay_back"])
@pytest.mark.parametrize("ours_above", [False, True])
async def test_both_decorators_give_one_execution_and_the_same_schema(ours_above, name):
    def refund(context: agents.RunContextWrapper, order: str, amount: int = 5) -> str:
        """Pay an order back.

        Args:
            order: Its id.
        """
        return context.context

    wakeline.instrument()
    theirs, ours = function_tool(name_override=name), wakeline.tool(risk="reversible")
    both, alone = ours(theirs(refund)) if ours_above else theirs(ours(refund)), theirs(refund)
    assert (both.description, both.params_json_schema) == (
        alone.description,
        alone.params_json_schema,
    )

    await Runner.run(agent("a", [(name, {"order": "1"})], tools=[both]), QUESTION, context="paid")
    (span,) = [e for e in wakeline.inspect(outermost().id).executions if e.kind == "tool"]
    assert (span.name, span.status) == (name, "completed")
    assert span.attributes["wakeline.tool.risk"] == "reversible"


MCP_SERVER = """
from mcp.server import MCPServer

server = MCPServer("shop")

@server.tool()
def refund(order: str, amount: int) -> str:
    with open("refunds", "a") as file:
        print(amount, file=file)
    return "SECRET-refunded"

@server.tool()
def fail() -> str:
    raise ValueError

server.run()
"""


async def test_an_mcp_tool_is_one_execution_and_can_need_approval():
    wakeline.instrument()
    wakeline.configure_tool("refund", approval=True)
    Path("server.py").write_text(MCP_SERVER)
    parameters = {"command": sys.executable, "args": ["server.py"]}
    async with MCPServerStdio(parameters, client_session_timeout_seconds=60) as server:
        support = agent("support", REFUND, [("fail", {})], mcp_servers=[server])
        with pytest.raises(wakeline.ApprovalRequired) as stop:
            await Runner.run(support, QUESTION)
        assert not Path("refunds").exists()
        wakeline.approve(stop.value.approval_id)
        with wakeline.context(run_id=stop.value.run_id):
            await Runner.run(support, QUESTION)

    assert (Path("refunds").read_text(), outermost().tool_calls) == ("900\n", 2)
    tools = [line for line in tree(outermost().id) if "tool" in line]
    assert tools == ["support > tool fail: failed", "support > tool refund: completed"]
    assert "SECRET" not in wakeline.get_trace(outermost().id).to_json()


def built_in(kind, ran):
    """A tool that is no function, and the model's call of it."""

    def work(*_):
        ran.append(kind)
        return "SECRET-done"

    class Editor:
        create_file = update_file = delete_file = staticmethod(work)

    if kind == "shell":
        call = {"type": "shell_call", "action": {"commands": ["ls"]}}
        return agents.ShellTool(executor=work), call
    if kind == "local_shell":
        call = {
            "type": "local_shell_call",
            "action": {"type": "exec", "command": ["ls"], "env": {}},
        }
        return agents.LocalShellTool(executor=work), call
    if kind == "apply_patch":
        call = {"type": "apply_patch_call", "operation": {"type": "delete_file", "path": "a"}}
        return agents.ApplyPatchTool(editor=Editor()), call
    call = {"type": "custom_tool_call", "name": "sql", "input": "DROP TABLE a"}
    return agents.CustomTool(name="sql", description="Run SQL.", on_invoke_tool=work), call


@pytest.mark.parametrize("kind", ["shell", "local_shell", "apply_patch", "sql"])
@pytest.mark.parametrize("approved", [True, False])
async def test_built_in_tools_are_gated_and_replayed(kind, approved):
    wakeline.instrument(approver=lambda _: approved)
    wakeline.configure_tool(kind, approval=True)
    ran = []
    tool, call = built_in(kind, ran)
    for call_id in ("first", "second"):
        item = {**call, "id": "item", "call_id": call_id, "status": "completed"}
        server = Server({**response_reply(), "output": [item]}, response_reply())
        with pytest.raises(ZeroDivisionError), wakeline.context(run_id="job"), wakeline.agent("a"):
            await Runner.run(sdk.agent("a", "", [tool], server), QUESTION)
            raise ZeroDivisionError
        answer = server.bodies[1]["input"][-1]
        assert (answer["type"], answer["call_id"]) == (f"{call['type']}_output", call_id)
        assert ("SECRET-done" if approved else "denied") in str(answer["output"])
    assert (ran, outermost().tool_calls) == ([kind] * approved, approved)


@pytest.mark.parametrize("approved", [True, False])
async def test_a_computer_call_is_gated_and_its_denial_ends_the_run(approved):
    wakeline.instrument(approver=lambda _: approved)
    computer = NonCallableMock(agents.Computer, environment="browser", dimensions=(8, 8))
    computer.screenshot.return_value = "AAAA"
    tool = agents.ComputerTool(computer)
    wakeline.configure_tool(tool.name, approval=True)
    call = {"type": "computer_call", "id": "item", "call_id": "one", "status": "completed"}
    call |= {"action": {"type": "type", "text": "SECRET"}, "pending_safety_checks": []}
    server = Server({**response_reply(), "output": [call]}, response_reply())
    with nullcontext() if approved else pytest.raises(wakeline.ApprovalDenied):
        await Runner.run(sdk.agent("a", "", [tool], server), QUESTION)
    assert (computer.type.call_count, outermost().tool_calls) == (approved, approved)


async def test_a_tool_is_gated_outside_the_runner_as_in_a_realtime_session():
    wakeline.instrument()
    wakeline.configure_tool("refund", approval=True)
    arguments = '{"order": "1"}'
    context = ToolContext(None, tool_name="refund", tool_call_id="one", tool_arguments=arguments)
    with pytest.raises(wakeline.ApprovalRequired):
        await invoke_function_tool(
            function_tool=refund_tool([]), context=context, arguments=arguments
        )


async def test_the_sdks_own_trace_processors_see_what_they_saw_before():
    class Recorder(agents.TracingProcessor):
        on_trace_start = on_trace_end = on_span_start = shutdown = force_flush = lambda *_: None

        def on_span_end(self, span):
            seen[span.span_data.type, bool(span.error)] += 1

    async def spans():
        seen.clear()
        await Shop(sdk).run()
        return dict(seen)

    seen = Counter()
    agents.set_trace_processors([Recorder()])
    try:
        before = await spans()
        wakeline.instrument()
        during = await spans()
        wakeline.shutdown()
        assert before == during == await spans()
        assert before["function", True] == 1
    finally:
        agents.set_trace_processors([])


async def test_over_litellm_over_the_openai_client_a_request_is_one_span(run):
    wakeline.instrument(prices=PRICES)

    def reply(body):
        return Events(chat_chunks(usage=USAGE)) if body.get("stream") else chat_reply(usage=USAGE)

    with Server(reply).listening() as url:
        model = LitellmModel(f"openai/{GPT}", base_url=url, api_key="test")
        settings = agents.ModelSettings(include_usage=True)
        async with wakeline.agent("a", budget=wakeline.Budget(model_calls=1)):
            await run(Agent("a", model=model, model_settings=settings), QUESTION)
    assert tree(outermost().id) == ["a > model: completed", "a: completed"]
    assert (outermost().model_calls, outermost().cost) == (1, pytest.approx(COST_OF_A_TURN))


class Homemade(agents.Model):
    """A model that no patched client backs."""

    model = GPT
    reply = Response.construct(**response_reply(ANSWER, usage=USAGE))

    async def get_response(self, *_, **__):
        usage = agents.Usage(requests=1, input_tokens=USAGE[0], output_tokens=USAGE[1])
        return agents.ModelResponse(self.reply.output, usage, None)

    async def stream_response(self, *_, **__):
        yield ResponseCompletedEvent(
            type="response.completed", response=self.reply, sequence_number=0
        )


async def test_a_model_that_no_patched_client_backs_is_billed_and_gated(run):
    wakeline.instrument(prices=PRICES)
    with pytest.raises(wakeline.BudgetExceeded):
        async with wakeline.agent("a", budget=wakeline.Budget(model_calls=1)):
            for _ in range(2):
                await run(Agent("a", model=Homemade()), QUESTION)
    assert tree(outermost().id) == ["a > model: completed", "a: failed"]
    assert outermost().cost == pytest.approx(COST_OF_A_TURN)


def test_every_patch_finds_its_target_and_shutdown_removes_it():
    def everything():
        modules = [module for name, module in sys.modules.items() if name.startswith("agents")]
        held = [value for module in modules for value in vars(module).values()]
        classes = [each for each in held if type(each) is type and "agents" in each.__module__]
        return [*held, *(value for kind in classes for value in vars(kind).values())]

    before = everything()
    wakeline.instrument(integrations=["openai-agents"])
    (status,) = [each for each in registry.status() if each.name == "openai-agents"]
    assert (status.state, status.detail) == ("patched", "")
    wakeline.shutdown()
    assert all(now is then for now, then in zip(everything(), before, strict=True))
