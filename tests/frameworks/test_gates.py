"""Budgets, pause, abort and approvals stop each framework's own tools and model calls."""

import asyncio

import pytest
from opentelemetry.sdk.trace import TracerProvider, sampling

import wakeline
from tests.frameworks.scenario import (
    ANSWER,
    ASK,
    COST_OF_A_TURN,
    LOOK,
    PRICES,
    REFUND,
    Shop,
    outermost,
    tree,
)
from wakeline import Budget

LOOKUP = LOOK[:1]


@pytest.fixture(params=["instrumented", "dropping sampler", "SDK disabled", "no instrument()"])
def any_setup(request, monkeypatch):
    if request.param == "SDK disabled":
        monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    if request.param == "dropping sampler":
        provider = TracerProvider(sampling.ALWAYS_OFF, shutdown_on_exit=False)
        wakeline.instrument(tracer_provider=provider)
    elif request.param != "no instrument()":
        wakeline.instrument()


def refund_tool(driver, refunds, way="by name"):
    def refund(order: str, amount: int) -> str:
        """Pay an order back."""
        refunds.append(amount)
        return "SECRET-refunded"

    rule = wakeline.Approval(when=lambda arguments: arguments["amount"] > 100)
    if way == "ours above":
        return wakeline.tool(approval=rule)(driver.tool(refund))
    if way == "ours below":
        return driver.tool(wakeline.tool(approval=rule)(refund))
    wakeline.configure_tool("refund", approval=rule)
    return driver.tool(refund)


@pytest.mark.parametrize("how", ["run", "stream"])
async def test_a_budget_stops_the_next_model_call(driver, any_setup, how):
    shop = Shop(driver)
    with pytest.raises(wakeline.BudgetExceeded) as stop:
        async with wakeline.agent("desk", budget=Budget(model_calls=1)):
            await shop.run(how)
    assert (stop.value.limit, shop.requests) == ("model_calls", 1)
    statuses = {run.agent: (run.status, run.reason) for run in wakeline.list_runs()}
    assert statuses == dict.fromkeys(["desk", "support"], ("failed", "budget_exceeded"))


async def test_a_budget_stops_the_next_tool(driver, any_setup):
    shop = Shop(driver, LOOKUP, ASK)
    with pytest.raises(wakeline.BudgetExceeded) as stop:
        async with wakeline.agent("desk", budget=Budget(tool_calls=1)):
            await shop.run()
    assert (stop.value.limit, shop.ran, shop.requests) == ("tool_calls", ["lookup"], 2)


async def test_a_sub_agent_spends_its_parents_budget(driver):
    wakeline.instrument(prices=PRICES)
    shop = Shop(driver)
    with pytest.raises(wakeline.BudgetExceeded):
        async with wakeline.agent("desk", budget=Budget(cost=2.5 * COST_OF_A_TURN)):
            await shop.run()
    assert (len(shop.model.requests), len(shop.billing_model.requests)) == (2, 1)
    assert outermost().cost == pytest.approx(3 * COST_OF_A_TURN)


async def test_a_stop_in_a_sub_agent_reaches_the_caller(driver):
    wakeline.instrument()
    shop = Shop(driver, ASK)
    with pytest.raises(wakeline.BudgetExceeded):
        async with wakeline.agent("desk", budget=Budget(model_calls=1)):
            await shop.run()
    assert shop.requests == 1
    assert "desk > support > tool ask_billing: stopped" in tree(outermost().id)


@pytest.mark.parametrize("how", ["run", "stream"])
@pytest.mark.parametrize(
    ("signal", "stop", "status"),
    [("pause", wakeline.RunPaused, "paused"), ("abort", wakeline.RunAborted, "aborted")],
)
async def test_pause_and_abort_stop_the_run(driver, how, signal, stop, status):
    wakeline.instrument()

    def send():
        getattr(wakeline, signal)(wakeline.current_run().id)

    shop = Shop(driver, LOOKUP, ASK, during_lookup=send)
    with pytest.raises(stop):
        await shop.run(how)
    assert (shop.ran, shop.requests, outermost().status) == (["lookup"], 1, status)
    assert not [line for line in tree(outermost().id) if line.endswith("failed")]


async def block_approve_and_continue(shop, refunds, how="run"):
    with pytest.raises(wakeline.ApprovalRequired) as stop:
        await shop.run(how)
    run_id = stop.value.run_id
    blocked = wakeline.inspect(run_id)
    (request,) = blocked.pending_approvals
    assert (blocked.run.agent, blocked.run.status) == ("support", "blocked")
    assert (request.tool, request.arguments) == REFUND[0]
    assert (refunds, shop.requests) == ([], 1)

    wakeline.approve(request.id)
    with wakeline.context(run_id=run_id):
        assert await shop.run(how) == ANSWER
    run = outermost()
    assert (run.id, run.status, run.attempts, run.tool_calls) == (run_id, "completed", 2, 1)
    assert refunds == [900]
    return run


@pytest.mark.parametrize("how", ["run", "stream"])
@pytest.mark.parametrize("way", ["by name", "ours above", "ours below"])
async def test_an_approval_blocks_the_run_until_it_is_given(driver, way, how):
    wakeline.instrument()
    refunds = []
    shop = Shop(driver, REFUND, tools=[refund_tool(driver, refunds, way)])
    lines = tree((await block_approve_and_continue(shop, refunds, how)).id)
    assert lines.count("support > tool refund: completed") == 1
    assert not [line for line in lines if line.endswith("failed") or line.count("tool") > 1]


async def test_approvals_hold_in_any_setup(driver, any_setup):
    refunds = []
    shop = Shop(driver, REFUND, tools=[refund_tool(driver, refunds)])
    await block_approve_and_continue(shop, refunds)


@pytest.mark.parametrize("way", ["by name", "ours below"])
async def test_an_approved_call_is_replayed_and_not_run_again(driver, way):
    wakeline.instrument()
    refunds = []
    second = [("refund", {"order": "another", "amount": 500})]
    shop = Shop(driver, REFUND, second, tools=[refund_tool(driver, refunds, way)])
    for _ in range(2):
        with pytest.raises(wakeline.ApprovalRequired) as stop, wakeline.context(run_id="job"):
            await shop.run()
        wakeline.approve(stop.value.approval_id)
    with wakeline.context(run_id="job"):
        assert await shop.run() == ANSWER
    assert refunds == [900, 500]
    assert str(shop.model.bodies[-1]).count("SECRET-refunded") == 2


@pytest.mark.parametrize("way", ["by name", "ours below"])
@pytest.mark.parametrize("approved", [True, False])
async def test_an_approver_decides_on_the_spot_and_the_agent_goes_on(driver, way, approved):
    async def approver(request):
        await asyncio.sleep(0.01)
        return approved

    wakeline.instrument(approver=approver)
    refunds = []
    shop = Shop(driver, REFUND, tools=[refund_tool(driver, refunds, way)])
    assert await shop.run() == ANSWER
    assert refunds == [900] * approved
    assert ("denied" in str(shop.model.bodies[-1])) != approved
    assert outermost().status == "completed"


async def test_of_two_calls_that_wait_together_only_the_approved_one_runs(driver):
    wakeline.instrument()
    refunds = []
    both = [*REFUND, ("refund", {"order": "another", "amount": 500})]
    shop = Shop(driver, both, tools=[refund_tool(driver, refunds)])
    for done in ([], [900]):
        with pytest.raises(wakeline.ApprovalRequired), wakeline.context(run_id="job"):
            await shop.run()
        assert refunds == done
        waiting = wakeline.inspect("job").pending_approvals
        wakeline.approve(max(waiting, key=lambda request: request.arguments["amount"]).id)
    with wakeline.context(run_id="job"):
        assert await shop.run() == ANSWER
    assert refunds == [900, 500]


async def test_a_call_that_the_rule_lets_through_needs_no_approval(driver):
    wakeline.instrument()
    refunds = []
    small = [("refund", {"order": "small", "amount": 5})]
    await Shop(driver, small, tools=[refund_tool(driver, refunds)]).run()
    assert refunds == [5]


async def test_an_action_by_name_puts_the_call_in_the_ledger(driver):
    wakeline.instrument()
    wakeline.configure_tool("lookup", risk="irreversible", action="api")
    await Shop(driver, LOOKUP).run()
    (change,) = wakeline.inspect(outermost().id).changes
    assert change.risk == "irreversible"
