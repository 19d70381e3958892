"""Crews, and the ways of CrewAI that the common scenario does not take."""

import asyncio

import crewai
import pytest
from crewai.flow import Flow, HumanFeedbackPending, human_feedback, listen, start

import wakeline
from tests.frameworks.drivers import crewai as driver
from tests.frameworks.scenario import ANSWER, COST_OF_A_TURN, PRICES, REFUND, Model, outermost, tree
from tests.frameworks.strict_model import StrictModel
from tests.support.providers import GPT


def refund_tool(refunds, name="refund"):
    def refund(order: str, amount: int) -> str:
        """Pay an order back."""
        refunds.append(amount)
        return "refunded"

    return driver.tool(name)(refund)


def crew_of(agent, *, in_background=False, **options):
    task = crewai.Task(
        description="Refund it.", expected_output="Text", agent=agent, async_execution=in_background
    )
    return crewai.Crew(name="desk", agents=[agent], tasks=[task], **options)


def kick_off(crew, how):
    if how == "akickoff":
        return asyncio.run(crew.akickoff()).raw
    output = crew.kickoff()
    if how == "stream":
        list(output)
        return output.result.raw
    return output.raw


@pytest.mark.parametrize("how", ["kickoff", "akickoff", "stream", "background"])
def test_a_crew_is_blocked_with_no_retry_and_continued(how):
    wakeline.instrument(prices=PRICES)
    wakeline.configure_tool("refund", approval=True)
    refunds, model = [], StrictModel(REFUND, ANSWER)
    agent = driver.agent("support", "Help.", [refund_tool(refunds)], model)
    crew = crew_of(agent, in_background=how == "background", stream=how == "stream", cache=True)

    with pytest.raises(wakeline.ApprovalRequired) as stop:
        kick_off(crew, how)
    assert (refunds, len(model.requests), outermost().status) == ([], 1, "blocked")

    wakeline.approve(stop.value.approval_id)
    with wakeline.context(run_id=stop.value.run_id):
        assert kick_off(crew, how) == ANSWER
    run = outermost()
    assert (run.agent, run.status, refunds) == ("desk", "completed", [900])
    assert run.cost == pytest.approx(3 * COST_OF_A_TURN)
    assert "desk > support > tool refund: completed" in tree(run.id)
    assert [kind for kind, _ in model.seen] == ["system", "user", "call", "result"]


def test_a_batch_is_continued_as_one_run_and_pays_each_input_once():
    wakeline.instrument()
    wakeline.configure_tool("refund", approval=True)
    refunds, run_id = [], None
    crew = crew_of(driver.agent("support", "Help.", [refund_tool(refunds)], Model(REFUND, ANSWER)))
    for _ in range(2):
        with pytest.raises(wakeline.ApprovalRequired) as stop, wakeline.context(run_id=run_id):
            crew.kickoff_for_each([{}, {}])
        wakeline.approve(stop.value.approval_id)
        run_id = stop.value.run_id
    with wakeline.context(run_id=run_id):
        assert [each.raw for each in crew.kickoff_for_each([{}, {}])] == [ANSWER] * 2
    assert (refunds, outermost().agent) == ([900, 900], "desk batch")


def test_an_async_tasks_time_limit_does_not_count_the_wait():
    waits = [2.2, 0]
    wakeline.instrument(approver=lambda _: asyncio.sleep(waits.pop(), True))
    wakeline.configure_tool("refund", approval=True)
    for seconds in 600, 2:  # the first pays for the imports
        agent = driver.agent("support", "Help.", [refund_tool([])], Model(REFUND, ANSWER))
        agent.max_execution_time = seconds
        assert kick_off(crew_of(agent), "akickoff") == ANSWER


def returns(refunds, **options):
    def support():
        return driver.agent("support", "Help.", [refund_tool(refunds)], Model(REFUND, ANSWER))

    class Returns(Flow):
        @start()
        def first(self):
            return crew_of(support()).kickoff().raw

        @listen(first)
        async def second(self):
            return (await support().kickoff_async("Once more.")).raw

    return Returns(**options)


@pytest.mark.parametrize("stream", [False, True])
def test_a_flow_is_one_run_and_a_budget_spans_it(stream):
    def finish():
        output = returns(refunds, stream=stream).kickoff()
        return list(output) and output.result if stream else output

    wakeline.instrument(prices=PRICES)
    refunds = []
    assert finish() == ANSWER
    run = outermost()
    assert (run.agent, run.kind, run.model_calls, run.tool_calls) == ("Returns", "workflow", 4, 2)
    budget = wakeline.Budget(tool_calls=1)
    with pytest.raises(wakeline.BudgetExceeded), wakeline.workflow("Returns", budget=budget):
        finish()
    assert refunds == [900] * 3


def test_a_flow_that_waits_for_feedback_is_blocked_and_continued():
    class Later:
        def request_feedback(self, context, flow):
            raise HumanFeedbackPending(context)

    class Review(Flow):
        @start()
        @human_feedback("Good?", provider=Later())
        def draft(self):
            return "draft"

    wakeline.instrument()
    pending = Review().kickoff()
    assert (outermost().status, outermost().reason) == ("blocked", "interrupted")
    Review.from_pending(pending.context.flow_id).resume("Yes")
    assert (outermost().status, outermost().attempts) == ("completed", 2)


@pytest.mark.parametrize("name", ["Refund Order", "refund_order"])
def test_a_tool_is_configured_by_its_own_name_or_by_the_models(name):
    wakeline.instrument()
    wakeline.configure_tool(name, approval=True)
    refunds, model = [], Model([("refund_order", REFUND[0][1])], ANSWER)
    agent = driver.agent("support", "Help.", [refund_tool(refunds, "Refund Order")], model)
    with pytest.raises(wakeline.ApprovalRequired):
        agent.kickoff("Refund it.")
    assert refunds == []


class InProse(crewai.BaseLLM):
    """A model with no tool calls of its own, and no client that wakeline patches."""

    def call(self, messages, *args, **kwargs):
        self._track_token_usage_internal({"prompt_tokens": 100, "completion_tokens": 20})
        if "denied" in str(messages):
            return "Final Answer: It was denied."
        return 'Thought: pay\nAction: refund\nAction Input: {"order": "7", "amount": 900}'

    def supports_function_calling(self):
        return False


def test_a_model_of_ones_own_is_billed_and_a_no_is_asked_for_once():
    asked, refunds = [], []
    wakeline.instrument(prices=PRICES, approver=lambda request: bool(asked.append(request)))
    wakeline.configure_tool("refund", approval=True)
    agent = crewai.Agent(
        role="support",
        goal="Help.",
        backstory="",
        tools=[refund_tool(refunds)],
        llm=InProse(model=GPT),
    )
    assert agent.kickoff("Refund it.").raw == "It was denied."
    assert ([request.arguments for request in asked], refunds) == (
        [{"order": "7", "amount": 900}],
        [],
    )
    assert outermost().cost == pytest.approx(2 * COST_OF_A_TURN)


def test_a_function_that_the_model_calls_itself_is_gated():
    wakeline.instrument(approver=lambda request: False)
    wakeline.configure_tool("refund", approval=True)
    refunds, llm = [], driver.chat_model(Model(REFUND, ANSWER))
    functions = {"refund": lambda order, amount: refunds.append(amount)}
    with wakeline.agent("support"):
        llm.call("Refund it.", available_functions=functions)
    (request,) = wakeline.inspect("last").approvals
    assert (request.status, refunds) == ("denied", [])
