import pytest
import strands
from strands.models import Model as BaseModel
from strands.multiagent import GraphBuilder
from strands.tools.executors import _executor

import wakeline
from tests.frameworks.drivers import strands as driver
from tests.frameworks.scenario import (
    ANSWER,
    COST_OF_A_TURN,
    LOOK,
    PRICES,
    REFUND,
    Model,
    Shop,
    outermost,
    stored_bytes,
    tree,
)
from tests.support.providers import GPT, converse_events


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


def test_its_interrupt_blocks_the_run_and_the_response_continues_it():
    @strands.tool(context=True)
    def refund(order: str, amount: int, tool_context: strands.ToolContext) -> str:
        """Pay an order back."""
        return tool_context.interrupt("ask", reason="a large refund")

    wakeline.instrument()
    agent = Shop(driver, REFUND, tools=[refund]).agent()
    (interrupt,) = agent("Refund it").interrupts
    assert (outermost().status, outermost().reason) == ("blocked", "interrupted")
    assert "support > tool refund: stopped" in tree(outermost().id)

    response = {"interruptResponse": {"interruptId": interrupt.id, "response": "yes"}}
    assert str(agent([response])).strip() == ANSWER
    assert (outermost().status, outermost().attempts) == ("completed", 2)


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
