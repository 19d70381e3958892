"""smolagents' code agents, memory and retries."""

import time
from contextlib import nullcontext

import pytest
import smolagents

import wakeline
from tests.frameworks.drivers import smolagents as driver
from tests.frameworks.scenario import ANSWER, COST_OF_A_TURN, PRICES, REFUND, Model, outermost, tree
from tests.support.providers import GPT

CODE = """<code>
try:
    paid = refund("7", 900)
except Exception:
    paid = "nothing"
final_answer(paid)
</code>"""


class Coder(smolagents.Model):
    """It has no client that wakeline patches."""

    def generate(self, messages, **options):
        return smolagents.ChatMessage("assistant", CODE, token_usage=smolagents.TokenUsage(100, 20))


@pytest.fixture
def refunds():
    wakeline.instrument(prices=PRICES)
    wakeline.configure_tool("refund", approval=True)
    return []


def refund_tool(refunds):
    @smolagents.tool
    def refund(order: str, amount: int) -> str:
        """Pay an order back.

        Args:
            order: Its number.
            amount: In dollars.
        """
        refunds.append(amount)
        return "refunded"

    return refund


def test_the_models_code_cannot_catch_a_stop(refunds):
    agent = smolagents.CodeAgent([refund_tool(refunds)], Coder(model_id=GPT), verbosity_level=-1)
    with pytest.raises(wakeline.ApprovalRequired) as stop:
        agent.run("Refund it.")
    (request,) = wakeline.inspect("last").pending_approvals
    assert (request.arguments, refunds) == ({"order": "7", "amount": 900}, [])

    wakeline.approve(request.id)
    with wakeline.context(run_id=stop.value.run_id):
        assert agent.run("Refund it.") == "refunded"
    assert (refunds, outermost().cost) == ([900], pytest.approx(2 * COST_OF_A_TURN))


def test_code_gets_a_corrected_calls_own_result_and_the_model_a_note(refunds):
    agent = smolagents.CodeAgent([refund_tool(refunds)], Coder(model_id=GPT), verbosity_level=-1)
    with pytest.raises(wakeline.ApprovalRequired) as stop:
        agent.run("Refund it.")
    wakeline.approve(stop.value.approval_id, arguments={"amount": 75})
    with wakeline.context(run_id=stop.value.run_id):
        assert agent.run("Refund it.") == "refunded"
    assert refunds == [75]
    assert 'changed to: {"amount": 75}' in agent.memory.steps[-1].observations


def test_a_kept_memory_has_the_task_once_and_no_error(refunds):
    model = Model(REFUND, ANSWER)
    agent = driver.agent("support", "Help.", [refund_tool(refunds)], model)
    with pytest.raises(wakeline.ApprovalRequired) as stop:
        agent.run("Refund it.", reset=False)
    wakeline.approve(stop.value.approval_id)
    with wakeline.context(run_id=stop.value.run_id):
        assert agent.run("Refund it.", reset=False) == ANSWER
    said = str(model.bodies[-1]["messages"][1:])
    assert (said.count("Refund it."), "Error" in said) == (1, False)


def test_a_managed_agents_stop_reaches_the_caller(refunds):
    billing = driver.agent("billing", "Pay.", [refund_tool(refunds)], Model(REFUND, ANSWER))
    billing.description = "It pays."
    lead = Model([("billing", {"task": "Refund it."})], ANSWER)
    agent = smolagents.ToolCallingAgent(
        [], driver.chat_model(lead), name="support", managed_agents=[billing], verbosity_level=-1
    )
    with pytest.raises(wakeline.ApprovalRequired):
        agent.run("Refund it.")
    assert (len(lead.requests), outermost().status) == (1, "blocked")
    assert "support > billing: stopped" in tree(outermost().id)


def test_a_stop_is_not_taken_for_a_rate_limit(refunds):
    model, tries = driver.chat_model(Model(ANSWER)), []
    model.retryer.wait_seconds = 0

    def refused():
        tries.append(1)
        raise wakeline.RunPaused("run 429 is paused", run_id="429")

    with pytest.raises(wakeline.RunPaused):
        model.retryer(refused)
    assert tries == [1]


@pytest.mark.parametrize("hangs", [False, True])
def test_the_time_limit_of_code_counts_its_work_and_not_the_wait(hangs):
    wakeline.instrument(approver=lambda _: time.sleep(1.2 * (not hangs)) or True)
    refund = wakeline.tool("refund", approval=True)(lambda: time.sleep(1.2 * hangs) or "refunded")
    executor = smolagents.LocalPythonExecutor([], timeout_seconds=1)
    executor.send_tools({"refund": refund})
    expected = pytest.raises(Exception, match="maximum execution time") if hangs else nullcontext()
    with wakeline.agent("support"), expected:
        assert executor("refund()").output == "refunded"
