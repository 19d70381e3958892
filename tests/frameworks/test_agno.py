"""Agno's sessions, retries, teams, workflows and pauses."""

import asyncio

import pytest
from agno.agent import Agent
from agno.db.in_memory import InMemoryDb
from agno.team import Team
from agno.workflow import Step, Workflow

import wakeline
from tests.frameworks.drivers import agno as driver
from tests.frameworks.scenario import ANSWER, QUESTION, REFUND, Model, outermost, tree


@pytest.fixture
def refunds():
    wakeline.instrument()
    wakeline.configure_tool("refund", approval=True)
    return []


def support(model, refunds, *, confirm=False, **options):
    @driver.tool(requires_confirmation=confirm)
    def refund(order: str, amount: int) -> str:
        """Pay an order back."""
        refunds.append(amount)
        return "refunded"

    return Agent(name="support", model=driver.chat_model(model), tools=[refund], **options)


def finish(runner, how):
    async def run_async():
        if how == "arun":
            return await runner.arun(QUESTION)
        return [event async for event in runner.arun(QUESTION, stream=True)]

    if how.startswith("a"):
        return asyncio.run(run_async())
    return list(runner.run(QUESTION, stream=True)) if how == "stream" else runner.run(QUESTION)


def block_and_continue(runner, how, refunds, *models):
    with pytest.raises(wakeline.ApprovalRequired) as stop:
        finish(runner, how)
    assert [len(model.requests) for model in models] == [1] * len(models)
    assert (refunds, outermost().status) == ([], "blocked")
    wakeline.approve(stop.value.approval_id)
    with wakeline.context(run_id=stop.value.run_id):
        finish(runner, how)
    assert (refunds, outermost().status) == ([900], "completed")
    return tree(outermost().id)


EVERY_WAY = pytest.mark.parametrize("how", ["run", "stream", "arun", "astream"])


@EVERY_WAY
def test_a_stop_is_not_retried_and_stays_out_of_the_history(refunds, how):
    model, db = Model(REFUND, ANSWER), InMemoryDb()
    agent = support(model, refunds, retries=2, db=db, add_history_to_context=True, session_id="s")
    block_and_continue(agent, how, refunds, model)
    assert [each["role"] for each in model.bodies[-1]["messages"]] == ["user", "assistant", "tool"]
    assert outermost().conversation_id == "s"


def test_a_spent_budget_reaches_no_fallback_model():
    wakeline.instrument()
    model, spare = Model(REFUND, ANSWER), Model(ANSWER)
    agent = support(model, [], fallback_models=[driver.chat_model(spare)])
    budget = wakeline.Budget(model_calls=1)
    with pytest.raises(wakeline.BudgetExceeded), wakeline.agent("support", budget=budget):
        agent.run(QUESTION)
    assert (len(model.requests), spare.requests) == (1, [])


@EVERY_WAY
def test_a_members_stop_blocks_its_team(refunds, how):
    model = Model(REFUND, ANSWER)
    lead = Model([("delegate_task_to_member", {"member_id": "support", "task": "Pay."})], ANSWER)
    team = Team(name="desk", model=driver.chat_model(lead), members=[support(model, refunds)])
    lines = block_and_continue(team, how, refunds, model, lead)
    assert "desk > tool delegate_task_to_member > support > tool refund: completed" in lines


@EVERY_WAY
def test_a_steps_stop_blocks_its_workflow(refunds, how):
    model = Model(REFUND, ANSWER)
    workflow = Workflow(name="desk", steps=[Step("pay", agent=support(model, refunds))])
    lines = block_and_continue(workflow, how, refunds, model)
    assert "desk > support > tool refund: completed" in lines


def test_the_gate_sees_what_a_tool_hook_has_changed(refunds):
    def double(function_call, arguments):
        arguments["amount"] *= 2
        return function_call(**arguments)

    with pytest.raises(wakeline.ApprovalRequired):
        support(Model(REFUND, ANSWER), refunds, tool_hooks=[double]).run(QUESTION)
    (request,) = wakeline.inspect("last").pending_approvals
    assert request.arguments["amount"] == 1800


@pytest.mark.parametrize("how", ["continue_run", "acontinue_run"])
def test_its_own_confirmation_blocks_the_run_and_continues_it(how):
    wakeline.instrument()
    refunds = []
    agent = support(Model(REFUND, ANSWER), refunds, confirm=True, db=InMemoryDb())
    paused = agent.run(QUESTION)
    assert (outermost().status, outermost().reason) == ("blocked", "interrupted")
    paused.requirements[0].confirm()
    done = getattr(agent, how)(
        run_id=paused.run_id, session_id=paused.session_id, requirements=paused.requirements
    )
    assert (asyncio.run(done) if how.startswith("a") else done).content == ANSWER
    assert (outermost().status, outermost().attempts, refunds) == ("completed", 2, [900])


def paying(log, how):
    pay = wakeline.tool("pay", approval=True)(lambda: "paid")

    def charge(_):
        log.append("charge")
        return pay()

    async def charge_later(given):
        return charge(given)

    first = Step(
        "charge", executor=charge_later if how.startswith("a") else charge, skip_on_failure=True
    )
    return Workflow(name="desk", steps=[first, Step("ship", executor=lambda _: log.append("ship"))])


@EVERY_WAY
def test_a_stopped_function_is_neither_retried_nor_skipped(how):
    wakeline.instrument()
    with pytest.raises(wakeline.ApprovalRequired) as stop:
        finish(paying(log := [], how), how)
    assert log == ["charge"]
    wakeline.approve(stop.value.approval_id)
    with wakeline.context(run_id=stop.value.run_id):
        finish(paying(log, how), how)
    assert (log, outermost().status) == (["charge", "charge", "ship"], "completed")


@pytest.mark.parametrize("how", ["run", "astream"])
def test_a_denied_function_does_not_ask_again(how):
    asked = []
    wakeline.instrument(approver=lambda request: bool(asked.append(request)))
    finish(paying(log := [], how), how)
    assert (len(asked), log) == (1, ["charge", "ship"])


def test_the_model_is_told_that_a_generator_was_corrected(refunds):
    def refund(order: str, amount: int):
        """Pay an order back."""
        yield f"refunded {amount}"

    model = Model(REFUND, ANSWER)
    agent = Agent(name="support", model=driver.chat_model(model), tools=[refund])
    with pytest.raises(wakeline.ApprovalRequired) as stop:
        agent.run(QUESTION)
    wakeline.approve(stop.value.approval_id, arguments={"amount": 75})
    with wakeline.context(run_id=stop.value.run_id):
        agent.run(QUESTION)
    told = model.bodies[-1]["messages"][-1]["content"]
    assert told.startswith("refunded 75") and told.endswith('changed to: {"amount": 75}')
