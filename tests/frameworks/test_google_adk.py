import pytest
from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.models.lite_llm import LiteLlm
from google.adk.tools import FunctionTool
from google.adk.tools.agent_tool import AgentTool
from google.adk.workflow import Workflow
from google.genai import types

import wakeline
from tests.frameworks.drivers import google_adk as driver
from tests.frameworks.scenario import (
    ANSWER,
    COST_OF_A_TURN,
    PRICES,
    REFUND,
    Model,
    Shop,
    outermost,
    stored_bytes,
    tree,
)
from tests.support.providers import GEMINI, GPT


class Unpatched(BaseLlm):
    async def generate_content_async(self, llm_request, stream=False):
        usage = {"prompt_token_count": 100, "candidates_token_count": 5, "thoughts_token_count": 15}
        yield LlmResponse(content=types.ModelContent("Hello"), usage_metadata=usage)


async def events_of(runner, message):
    return [event async for event in runner.run_async(**driver.turn(message))]


async def test_the_session_and_its_user_label_the_run():
    wakeline.instrument()
    await Shop(driver).run()
    assert (outermost().conversation_id, outermost().user_id) == ("visit", "ada")


async def test_a_model_span_ends_before_its_tools_start():
    wakeline.instrument()
    await Shop(driver).run()
    first_model, first_tool, *_ = wakeline.inspect(outermost().id).executions
    assert (first_model.kind, first_tool.kind) == ("model", "tool")
    assert first_model.ended_at <= first_tool.started_at


async def test_a_transfer_is_a_handoff_and_a_child_run():
    wakeline.instrument(prices=PRICES)
    billing = driver.agent("billing", "Be exact.", [], Model(ANSWER))
    transfer = Model([("transfer_to_agent", {"agent_name": "billing"})])
    await driver.run(driver.agent("support", "Be kind.", [], transfer, sub_agents=[billing]), "Hi")
    assert outermost().cost == pytest.approx(2 * COST_OF_A_TURN)
    assert tree(outermost().id) == [
        "support > billing > model: completed",
        "support > billing: completed",
        "support > handoff billing: completed",
        "support > model: completed",
        "support: completed",
    ]


async def test_an_agent_as_a_tool_is_a_child_run():
    wakeline.instrument()
    billing = AgentTool(driver.agent("billing", "Be exact.", [], Model("Paid")))
    model = Model([("billing", {"request": "Paid?"})], ANSWER)
    await driver.run(driver.agent("support", "Be kind.", [billing], model), "Hi")
    assert "support > tool billing > billing > model: completed" in tree(outermost().id)


async def test_a_workflow_has_phases_gated_tools_and_child_runs():
    def prepare() -> dict:
        return {"order": "7"}

    def refund(order: str) -> str:
        """Pay an order back."""
        return "refunded"

    asked = []
    wakeline.instrument(approver=lambda request: not asked.append(request.tool))
    wakeline.configure_tool("refund", approval=True)
    writer = driver.agent("writer", "Be brief.", [], Model(ANSWER))
    steps = Workflow(name="returns", edges=[("START", prepare, FunctionTool(refund), writer)])
    await events_of(driver.runner(steps), "Hi")

    seen = wakeline.inspect(outermost().id)
    assert (seen.run.kind, asked) == ("workflow", ["refund"])
    assert [each.name for each in seen.executions if each.kind == "phase"] == ["prepare", "refund"]
    assert tree(seen.run.id) == [
        "returns > tool refund: completed",
        "returns > writer > model: completed",
        "returns > writer: completed",
        "returns: completed",
    ]


async def test_its_confirmation_blocks_the_run_and_the_answer_continues_it():
    def refund(order: str, amount: int) -> str:
        """Pay an order back."""
        return "refunded"

    wakeline.instrument()
    tool = FunctionTool(refund, require_confirmation=True)
    runner = driver.runner(Shop(driver, REFUND, tools=[tool]).agent())
    (question,) = [each for each in await events_of(runner, "Hi") if each.long_running_tool_ids]
    assert (outermost().status, outermost().reason) == ("blocked", "interrupted")

    (call,) = question.get_function_calls()
    answer = types.FunctionResponse(id=call.id, name=call.name, response={"confirmed": True})
    await events_of(runner, types.Part(function_response=answer))
    run = outermost()
    assert (run.status, run.attempts, run.tool_calls) == ("completed", 2, 1)


async def test_a_rule_sees_the_tools_defaults():
    def refund(order: str, amount: int, currency: str = "EUR") -> str:
        """Pay an order back."""
        raise AssertionError("it was not approved")

    wakeline.instrument()
    wakeline.configure_tool("refund", approval=True)
    with pytest.raises(wakeline.ApprovalRequired):
        await Shop(driver, REFUND, tools=[refund]).run()
    assert wakeline.inspect("last").pending_approvals[0].arguments["currency"] == "EUR"


async def test_a_model_that_wakeline_does_not_patch_is_billed_and_gated():
    wakeline.instrument(prices=PRICES)
    agent = LlmAgent(name="support", model=Unpatched(model=GEMINI))
    with pytest.raises(wakeline.BudgetExceeded):
        async with wakeline.agent("support", budget=wakeline.Budget(model_calls=1)):
            await driver.run(agent, "One")
            await driver.run(agent, "Two")
    assert outermost().cost == pytest.approx(COST_OF_A_TURN)


async def test_over_litellm_over_the_openai_client_there_is_one_bill():
    wakeline.instrument(prices=PRICES)
    model = LiteLlm(f"openai/{GPT}", client=Model(ANSWER).async_openai())
    assert await driver.run(LlmAgent(name="support", model=model), "Hi") == ANSWER
    assert (outermost().model_calls, outermost().cost) == (1, pytest.approx(COST_OF_A_TURN))
    assert tree(outermost().id) == ["support > model: completed", "support: completed"]


async def test_the_legacy_schema_leaks_no_content_and_repeats_no_usage(monkeypatch):
    monkeypatch.setenv("ADK_TELEMETRY_SCHEMA_VERSION_OPT_IN", "1")
    wakeline.instrument(prices=PRICES)
    await Shop(driver).run()
    spans = wakeline.get_trace(outermost().id).spans
    assert sum(span.usage.input or 0 for span in spans if span.kind != "agent") == 400
    assert all(span.kind for span in spans)
    assert b"SECRET" not in stored_bytes()
