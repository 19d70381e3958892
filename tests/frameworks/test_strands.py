import logging
from contextlib import suppress
from functools import partial

import pytest
import strands
from strands import Agent
from strands.hooks import AfterModelCallEvent, AfterToolCallEvent, BeforeModelCallEvent
from strands.models import Model as BaseModel
from strands.multiagent import GraphBuilder, Swarm
from strands.session import FileSessionManager
from strands.tools.executors import _executor

import wakeline
from tests.frameworks.drivers import strands as driver
from tests.frameworks.scenario import (
    ANSWER,
    COST_OF_A_TURN,
    LOOK,
    PRICES,
    QUESTION,
    REFUND,
    Model,
    Shop,
    outermost,
    stored_bytes,
    tree,
)
from tests.frameworks.test_stops import AT_ONCE, Talk
from tests.support.providers import GPT, converse_events, failure


class Unpatched(BaseModel):
    structured_output = update_config = None

    def get_config(self):
        return {"model_id": GPT}

    async def stream(self, *_, **__):
        for event in converse_events("Hello", usage=(100, 20)):
            yield event


def test_an_agent_that_is_used_again_is_billed_for_each_run_alone():
    wakeline.instrument(prices=PRICES)
    agent = driver.agent("support", "Be kind.", [], Model("Hello"))
    agent("One")
    agent("Two")
    assert [run.cost for run in wakeline.list_runs()] == pytest.approx([COST_OF_A_TURN] * 2)


def test_a_model_that_wakeline_does_not_patch_is_billed_and_gated():
    wakeline.instrument(prices=PRICES)
    agent = strands.Agent(Unpatched(), name="support", callback_handler=None)
    budget = wakeline.Budget(model_calls=1)
    with pytest.raises(wakeline.BudgetExceeded), wakeline.agent("support", budget=budget):
        agent("One")
        agent("Two")
    assert outermost().cost == pytest.approx(COST_OF_A_TURN)


def graph_of(agent):
    builder = GraphBuilder()
    builder.add_node(agent, agent.name)
    builder.set_max_node_executions(5)
    return builder.build()


TEAMS = {"alone": lambda agent: agent, "graph": graph_of, "swarm": lambda agent: Swarm([agent])}


def answer_to(paused):
    (interrupt,) = paused.interrupts
    return [{"interruptResponse": {"interruptId": interrupt.id, "response": "yes"}}]


@pytest.mark.parametrize("team", TEAMS)
def test_its_interrupt_blocks_the_run_and_the_response_continues_it(team):
    @strands.tool(context=True)
    def refund(order: str, amount: int, tool_context: strands.ToolContext) -> str:
        """Pay an order back."""
        return tool_context.interrupt("ask", reason="a large refund")

    wakeline.instrument()
    agent = TEAMS[team](Shop(driver, REFUND, tools=[refund]).agent())
    paused = agent("Refund it")
    assert (outermost().status, outermost().reason) == ("blocked", "interrupted")
    assert any(line.endswith("support > tool refund: stopped") for line in tree(outermost().id))

    assert ANSWER in str(agent(answer_to(paused)))
    assert {(run.status, run.attempts) for run in wakeline.list_runs()} == {("completed", 2)}


def test_conversations_whose_interrupts_share_an_id_each_continue_their_own_run():
    wakeline.instrument()
    waiting = {}
    for user in ("ada", "bob"):
        agent = driver.agent("support", "Be kind.", [], Model("Hello"))
        agent.hooks.add_callback(BeforeModelCallEvent, lambda event: event.interrupt("ask"))
        with wakeline.context(user_id=user):
            waiting[user] = agent, answer_to(agent("Hello"))
    assert waiting["ada"][1] == waiting["bob"][1]

    agent, answer = waiting["ada"]
    agent(answer)
    statuses = {run.user_id: run.status for run in wakeline.list_runs()}
    assert statuses == {"ada": "completed", "bob": "blocked"}


@pytest.mark.parametrize("team", ["graph", "swarm", "as a tool"])
def test_a_members_stop_reaches_the_caller_and_is_no_failure(team):
    wakeline.instrument()
    wakeline.configure_tool("lookup", approval=True)
    shop = Shop(driver, LOOK[:1])
    if team == "as a tool":
        asking = Model([("support", {"input": "Where is it?"})], ANSWER)
        outer = driver.agent("desk", "Be kind.", [shop.agent().as_tool()], asking)
    else:
        outer = TEAMS[team](shop.agent())
    with pytest.raises(wakeline.ApprovalRequired):
        outer("Where is it?")
    assert ({run.status for run in wakeline.list_runs()}, shop.ran) == ({"blocked"}, [])
    assert not [line for line in tree(outermost().id) if line.endswith("failed")]


def test_a_stop_that_no_model_call_follows_reaches_the_caller():
    wakeline.instrument()
    wakeline.configure_tool("lookup", approval=True)
    agent = Shop(driver, LOOK[:1]).agent()
    agent.hooks.add_callback(AfterToolCallEvent, lambda _: agent.cancel(after_current_tools=True))
    with pytest.raises(wakeline.ApprovalRequired):
        agent("Where is it?")


def test_a_swarm_whose_member_fails_has_failed():
    wakeline.instrument()
    shop = Shop(driver)
    shop.model.replies = (failure(400),)
    assert Swarm([shop.agent()])("Where is it?").status.value == "failed"
    assert (outermost().kind, outermost().status) == ("workflow", "failed")


def test_a_rule_sees_the_tools_defaults():
    @strands.tool
    def refund(order: str, amount: int, currency: str = "EUR") -> str:
        """Pay an order back."""
        raise AssertionError("it was not approved")

    wakeline.instrument()
    wakeline.configure_tool("refund", approval=True)
    with pytest.raises(wakeline.ApprovalRequired):
        Shop(driver, REFUND, tools=[refund]).agent()("Refund it")
    assert wakeline.inspect("last").pending_approvals[0].arguments["currency"] == "EUR"


def graph():
    builder = GraphBuilder()
    for name in ("draft", "review"):
        builder.add_node(driver.agent(name, "Be SECRET.", [], Model("SECRET")), name)
    builder.add_edge("draft", "review")
    builder.set_graph_id("publish")
    builder.set_max_node_executions(5)
    return builder.build()


def test_a_graph_is_a_workflow_and_its_agents_are_children():
    wakeline.instrument(prices=PRICES)
    graph()("Write SECRET")
    run = outermost()
    assert (run.kind, run.cost) == ("workflow", pytest.approx(2 * COST_OF_A_TURN))
    assert tree(run.id) == [
        "publish > draft > model: completed",
        "publish > draft: completed",
        "publish > review > model: completed",
        "publish > review: completed",
        "publish: completed",
    ]
    assert b"SECRET" not in stored_bytes()


def test_a_budget_stops_a_graph():
    wakeline.instrument()
    budget = wakeline.Budget(model_calls=1)
    with pytest.raises(wakeline.BudgetExceeded), wakeline.workflow("publish", budget=budget):
        graph()("Write")
    assert outermost().model_calls == 1


@pytest.mark.contained_errors
@pytest.mark.parametrize("gated", [False, True])
def test_a_release_that_passes_its_arguments_otherwise(monkeypatch, gated):
    wakeline.instrument()
    wakeline.configure_tool("lookup", approval=gated)
    patched = _executor._run_tool

    def by_keyword(ctx, extra_kwargs, tool_context):
        return patched(ctx=ctx, extra_kwargs=extra_kwargs, tool_context=tool_context)

    shop = Shop(driver, LOOK[:1])
    with monkeypatch.context() as release:
        release.setattr(_executor, "_run_tool", by_keyword)
        assert driver.run_sync(shop.agent(), "Hello") == ANSWER
    assert shop.ran == ([] if gated else ["lookup"])


async def test_a_stream_that_is_left_early_ends_its_run():
    wakeline.instrument()
    events = Shop(driver).agent().stream_async("Hello")
    async for event in events:
        if "data" in event:
            break
    await events.aclose()
    assert wakeline.current_run() is None
    assert outermost().status == "completed"


@pytest.mark.parametrize("goes_on", [True, False])
async def test_a_finished_call_of_a_stopped_turn_keeps_its_result(goes_on, tmp_path):
    def restored_each_time(first):
        def say(prompt):
            session = FileSessionManager("visit", storage_dir=str(tmp_path / "sessions"))
            tools = list(first.tool_registry.registry.values())
            agents.append(Agent(first.model, name="support", tools=tools, session_manager=session))
            return driver.run(agents[-1], prompt)

        return say

    agents = []
    talk = Talk(driver, restored_each_time, AT_ONCE)
    await talk.stop("approval")
    await (talk.goes_on_unbroken() if goes_on else talk.say("Anything new?"))
    assert (len(talk.looked), str(talk.model.bodies[-1]).count("shipped")) == (1, 1)
    assert (talk.model.refused, agents[-1].state.get()) == (0, {})


@pytest.mark.parametrize("shape", ["in tools", "as_tool", "with its context", "caught"])
async def test_a_stop_inside_an_agent_that_serves_as_a_tool_is_not_its_result(shape):
    outer = Model([("refunds", {"input": "Pay it back."})], ANSWER)

    def behind_another(inner):
        async def refunds(input: str) -> str:
            """Ask for a refund."""
            try:
                return await driver.run(inner, input)
            except Exception:
                return "It failed."

        inner.name = "refunds"
        tools = {"in tools": inner, "caught": strands.tool(refunds)}
        tool = tools.get(shape) or inner.as_tool(preserve_context=shape != "as_tool")
        return partial(driver.run, driver.agent("support", "", [tool], outer))

    await Talk(driver, behind_another, [REFUND] * 2).decide_twins("yy")
    assert (len(outer.requests), outer.bodies[-1]["messages"][-1]["role"]) == (2, "tool")
    assert ANSWER in str(outer.bodies[-1])


@pytest.mark.parametrize("kept", ["in the graph", "in a session"])
async def test_a_graph_goes_on_after_the_nodes_that_had_finished(kept, tmp_path):
    first, results = Model(REFUND, "Paid once"), []

    def after_another(last):
        def build():
            tools = list(last.tool_registry.registry.values())
            builder = GraphBuilder().set_max_node_executions(5)
            builder.add_node(driver.agent("desk", "", tools, first), "desk")
            builder.add_node(driver.agent("refunds", "", tools, talk.model), "refunds")
            builder.add_edge("desk", "refunds")
            if kept == "in a session":
                builder.set_session_manager(FileSessionManager("visit", storage_dir=str(tmp_path)))
            return builder.build()

        async def say(prompt):
            if kept == "in a session" or not graphs:
                graphs.append(build())
            results.append(await graphs[-1].invoke_async(prompt))
            return str(results[-1].results["refunds"].result).strip()

        graphs = []
        return say

    talk = Talk(driver, after_another, [REFUND])
    await talk.decide(wakeline.approve, wakeline.approve)
    assert [node.node_id for node in results[0].execution_order] == ["desk", "refunds"]
    assert (results[0].status.value, str(first.bodies[-1]).count(QUESTION)) == ("completed", 1)


@pytest.mark.parametrize("way", ["approval", "model_calls"])
async def test_a_stop_is_neither_retried_by_a_hook_nor_logged_as_a_failure(way, caplog):
    failures = []

    def retry(event):
        if event.exception:
            failures.append(event.exception)
            event.retry = len(failures) < 5

    def retrying(agent):
        agent.hooks.add_callback(AfterToolCallEvent, retry)
        agent.hooks.add_callback(AfterModelCallEvent, retry)
        return partial(driver.run, agent)

    talk = Talk(driver, retrying)
    await talk.stop(way)
    await talk.goes_on_unbroken()
    assert len(set(map(type, failures))) == 1 and len(failures) <= 2
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]


async def test_a_call_whose_id_an_earlier_turn_had_too_is_made_once():
    talk = Talk(driver, turns=(REFUND, REFUND * 2))
    talk.model.new_ids = False
    wakeline.instrument()
    wakeline.configure_tool("refund", approval=True)
    for _ in range(8):
        with suppress(wakeline.ApprovalRequired):
            assert await talk.attempt() == ANSWER
            break
        for request in wakeline.list_approvals():
            wakeline.approve(request.id)
    assert talk.ran == [900] * 3
