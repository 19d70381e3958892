"""LlamaIndex's contexts, memories, handoffs and event streams."""

import asyncio

import pytest
from llama_index.core.agent.workflow import AgentWorkflow
from llama_index.core.memory import Memory
from llama_index.core.workflow import Context
from workflows import Workflow, catch_error, step
from workflows.errors import WorkflowTimeoutError
from workflows.events import StartEvent, StepFailedEvent, StopEvent
from workflows.retry_policy import retry_policy, stop_after_attempt, wait_fixed

import wakeline
from tests.frameworks.drivers import llama_index as driver
from tests.frameworks.scenario import ANSWER, QUESTION, REFUND, Model, outermost


@pytest.fixture
def refunds():
    wakeline.instrument()
    wakeline.configure_tool("refund", approval=True)
    return []


def support(model, refunds, **options):
    def refund(ctx: Context, order: str, amount: int, account: str = "main") -> str:
        """Pay an order back."""
        refunds.append(amount)
        return "refunded"

    return driver.agent("support", None, [driver.tool(refund, **options)], model)


async def block_and_continue(agent, **kept):
    with pytest.raises(wakeline.ApprovalRequired) as stop:
        await agent.run(QUESTION, **kept)
    wakeline.approve(stop.value.approval_id)
    with wakeline.context(run_id=stop.value.run_id):
        assert str(await agent.run(QUESTION, **kept)) == ANSWER


def roles(model):
    return [message["role"] for message in model.bodies[-1]["messages"]]


@pytest.mark.parametrize("kept", ["ctx", "memory"])
async def test_the_conversation_goes_on_as_if_it_had_not_stopped(refunds, kept):
    model = Model(REFUND, ANSWER)
    agent = support(model, refunds)
    kept = {"memory": Memory.from_defaults(), "ctx": Context(agent) if kept == "ctx" else None}
    await block_and_continue(agent, **kept)
    assert (roles(model), refunds) == (["user", "assistant", "tool"], [900])

    await agent.run(QUESTION, **kept)  # the same words again, after an answer, are a new message
    assert roles(model) == ["user", "assistant", "tool", "assistant", "user"]


@pytest.mark.parametrize("kept", ["ctx", "memory"])
async def test_a_stop_after_a_handoff_goes_on_with_that_agent(refunds, kept):
    model = Model([("handoff", {"to_agent": "support", "reason": "money"})], REFUND, ANSWER)
    agents = [driver.agent("triage", None, [], model), support(model, refunds)]
    for agent in agents:
        agent.description = agent.name
    workflow = AgentWorkflow(agents, root_agent="triage")
    holder = Context(workflow) if kept == "ctx" else Memory.from_defaults()
    await block_and_continue(workflow, **{kept: holder})
    assert roles(model) == ["user", "assistant", "tool", "assistant", "tool"]
    assert (outermost().agent, refunds) == ("AgentWorkflow", [900])


async def test_a_stop_outside_an_agent_is_raised_and_not_returned_as_text(refunds):
    llm = driver.chat_model(Model(REFUND))
    tools = [driver.tool(lambda order, amount: refunds.append(amount), name="refund")]
    with pytest.raises(wakeline.ApprovalRequired):
        llm.predict_and_call(tools, QUESTION)
    with pytest.raises(wakeline.ApprovalRequired):
        await llm.apredict_and_call(tools, QUESTION)
    assert refunds == []


async def test_the_request_shows_bound_arguments_and_no_context(refunds):
    agent = support(Model(REFUND, ANSWER), refunds, partial_params={"account": "savings"})
    with pytest.raises(wakeline.ApprovalRequired):
        await agent.run(QUESTION)
    (request,) = wakeline.inspect("last").pending_approvals
    assert request.arguments == REFUND[0][1] | {"account": "savings"}


async def test_the_events_of_a_run_that_may_not_start_come_to_an_end(refunds):
    model = Model(ANSWER)
    with pytest.raises(wakeline.RunPaused):
        async with wakeline.agent("desk") as run:
            wakeline.pause(run.id)
            await asyncio.wait_for(driver.stream(support(model, refunds), QUESTION), 30)
    assert model.requests == []


class Checkout(Workflow):
    def __init__(self, work, **options):
        super().__init__(**options)
        self.work, self.log = work, []

    @step(retry_policy=retry_policy(wait=wait_fixed(0), stop=stop_after_attempt(3)))
    async def charge(self, _: StartEvent) -> StopEvent:
        self.log.append("charge")
        return StopEvent(await self.work())

    @catch_error
    async def give_up(self, _: StepFailedEvent) -> StopEvent:
        self.log.append("give up")
        return StopEvent("cancelled")


@wakeline.tool(approval=True)
async def pay(seconds=0):
    await asyncio.sleep(seconds)


async def test_a_stopped_step_is_neither_retried_nor_given_to_an_error_handler():
    wakeline.instrument()
    checkout = Checkout(pay)
    with pytest.raises(wakeline.ApprovalRequired):
        await checkout.run()
    assert checkout.log == ["charge"]


async def test_a_denied_step_is_not_retried_and_a_failed_one_still_is():
    wakeline.instrument(approver=lambda _: False)
    denied, failed = Checkout(pay), Checkout(lambda: 1 / 0)
    assert [await denied.run(), await failed.run()] == ["cancelled"] * 2
    assert (denied.log, failed.log) == (["charge", "give up"], [*["charge"] * 3, "give up"])


async def test_a_workflow_that_has_waited_for_a_person_can_still_time_out():
    wakeline.instrument(approver=lambda _: asyncio.sleep(0.2, True))
    with pytest.raises(WorkflowTimeoutError):
        await Checkout(lambda: pay(3600), timeout=0.5).run()
