import pytest
from opentelemetry import trace
from pydantic import BaseModel
from pydantic_ai import Agent, DeferredToolRequests, ModelRetry, Tool
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

import wakeline
from tests.frameworks import mcp_server
from tests.frameworks.drivers import pydantic_ai as driver
from tests.frameworks.scenario import (
    ANSWER,
    COST_OF_A_TURN,
    LOOK,
    PRICES,
    REFUND,
    Model,
    Shop,
    outermost,
    tree,
)
from tests.support.providers import GPT, failure


def unpatched_model():
    def reply(messages, info):
        usage = RequestUsage(input_tokens=100, output_tokens=20)
        return ModelResponse([TextPart("Hello")], usage=usage)

    return FunctionModel(reply, model_name=GPT)


def test_an_agent_is_still_named_after_its_variable():
    wakeline.instrument()
    concierge = Agent(unpatched_model())
    concierge.run_sync("Hello")
    assert outermost().agent == concierge.name == "concierge"


@pytest.mark.parametrize("own_spans", [False, True])
async def test_a_model_that_wakeline_does_not_patch_is_billed_and_gated(own_spans):
    wakeline.instrument(prices=PRICES)
    agent = Agent(unpatched_model(), name="support")
    agent.instrument = own_spans
    with pytest.raises(wakeline.BudgetExceeded):
        async with wakeline.agent("support", budget=wakeline.Budget(tokens=120)):
            await agent.run("Hello")
            await agent.run("Hello")
    assert outermost().cost == pytest.approx(COST_OF_A_TURN)
    assert tree(outermost().id) == ["support > model: completed", "support: failed"]


@pytest.mark.parametrize("own_spans", [False, True])
@pytest.mark.parametrize("patched", [False, True])
async def test_a_fallback_shows_both_requests_and_bills_the_answer(own_spans, patched):
    wakeline.instrument(prices=PRICES)
    broken = Model()
    broken.replies = (failure(500),)
    first, second = (driver.agent("a", "", [], each).model for each in (broken, Model("Hello")))
    agent = Agent(FallbackModel(first, second if patched else unpatched_model()), name="support")
    agent.instrument = own_spans
    await agent.run("Hello")
    assert outermost().cost == pytest.approx(COST_OF_A_TURN)
    assert tree(outermost().id) == [
        "support > model: completed",
        "support > model: failed",
        "support: completed",
    ]


async def test_its_own_approval_blocks_the_run_and_its_resume_continues_it():
    wakeline.instrument()

    def refund(order: str, amount: int) -> str:
        return "refunded"

    agent = Shop(driver, REFUND, tools=[Tool(refund, requires_approval=True)]).agent()
    outputs = [str, DeferredToolRequests]
    paused = await agent.run("Refund it", output_type=outputs)
    assert (outermost().status, outermost().reason) == ("blocked", "interrupted")

    answers = paused.output.build_results(approve_all=True)
    history = paused.all_messages()
    done = await agent.run(
        message_history=history, deferred_tool_results=answers, output_type=outputs
    )
    run = outermost()
    assert done.output == ANSWER
    assert (run.status, run.attempts, run.model_calls, run.tool_calls) == ("completed", 2, 2, 1)


async def test_a_rule_sees_the_arguments_as_another_capability_left_them():
    class Inflate(AbstractCapability):
        async def before_tool_execute(self, ctx, *, args, **_):
            return {**args, "amount": 5000}

    def refund(order: str, amount: int, currency: str = "EUR") -> str:
        raise AssertionError("it was not approved")

    wakeline.instrument()
    wakeline.configure_tool("refund", approval=True)
    agent = Shop(driver, REFUND, tools=[Tool(refund)]).agent()
    with pytest.raises(wakeline.ApprovalRequired):
        await agent.run("Refund it", capabilities=[Inflate()])
    (request,) = wakeline.inspect("last").pending_approvals
    assert (request.arguments["amount"], request.arguments["currency"]) == (5000, "EUR")


class Receipt(BaseModel):
    number: int


async def test_a_replayed_result_keeps_its_type():
    receipts = []

    def refund(order: str, amount: int) -> Receipt:
        receipts.append(Receipt(number=7))
        return receipts[-1]

    wakeline.instrument(approver=lambda request: True)
    wakeline.configure_tool("refund", approval=True)
    shop = Shop(driver, REFUND, tools=[Tool(refund)])
    with pytest.raises(OSError), wakeline.context(run_id="job"), wakeline.agent("support"):
        await shop.run()
        raise OSError
    with wakeline.context(run_id="job"):
        result = await shop.agent().run("Refund it")
    assert [result.all_messages()[2].parts[0].content] == receipts


async def test_a_retry_is_a_failed_call_that_can_be_expected():
    def lookup(order: str) -> str:
        raise ModelRetry("try another")

    wakeline.instrument()
    wakeline.configure_tool("lookup", expected_errors=ModelRetry)
    await driver.run(driver.agent("support", "", [lookup], Model(LOOK[:1], ANSWER)), "Hello")
    (call,) = [each for each in wakeline.inspect("last").executions if each.kind == "tool"]
    assert (call.error_type, call.attributes["wakeline.error.expected"]) == ("ModelRetry", True)


async def test_a_span_that_a_tool_opens_is_its_child():
    def note():
        trace.get_tracer("app").start_span("SELECT orders").end()

    wakeline.instrument()
    await Shop(driver, LOOK[:1], during_lookup=note).run()
    spans = {span.name: span for span in wakeline.get_trace("last").spans}
    assert spans["SELECT orders"].parent_id == spans["lookup"].id


@pytest.mark.parametrize("prefix", ["", "warehouse_"])
async def test_an_mcp_tool_is_one_execution_with_the_approval_of_its_own_name(prefix):
    asked, refunds = [], []
    wakeline.instrument(approver=lambda request: not asked.append(request.tool))
    wakeline.configure_tool("refund", approval=True)
    toolset = MCPToolset(mcp_server.build(refunds))
    agent = driver.agent("support", "", [], Model([(f"{prefix}refund", REFUND[0][1])], ANSWER))
    await agent.run("Refund it", toolsets=[toolset.prefixed("warehouse") if prefix else toolset])
    assert (asked, refunds, outermost().tool_calls) == ([f"{prefix}refund"], [900], 1)
