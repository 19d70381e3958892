"""A person's correction reaches each framework's tool, and the model is told of it."""

import json

import pytest

import wakeline
from tests.frameworks.scenario import ANSWER, REFUND, Shop
from tests.frameworks.test_gates import refund_tool


@pytest.mark.parametrize("way", ["by name", "ours above", "ours below"])
async def test_the_tool_gets_the_correction_and_the_model_is_told(driver, way):
    wakeline.instrument()
    refunds = []
    shop = Shop(driver, REFUND, tools=[refund_tool(driver, refunds, way)])

    async def attempt(then_fail=False):
        async with wakeline.context(run_id="job"), wakeline.agent("desk"):
            assert await shop.run() == ANSWER
            if then_fail:
                raise ConnectionError

    def told():
        last = json.dumps(shop.model.bodies[-1]).replace("\\", "")
        return "SECRET-refunded" in last and 'changed to: {"amount": 75}' in last

    with pytest.raises(wakeline.ApprovalRequired):
        await attempt()
    [request] = wakeline.list_approvals()
    assert request.correctable == ["order", "amount"]
    with pytest.raises(wakeline.ConfigurationError, match="a whole number"):
        wakeline.approve(request.id, arguments={"amount": 7.5})
    wakeline.approve(request.id, arguments={"amount": 75})
    own_loop = driver.__name__.endswith("reference")  # it passes results on by itself
    with pytest.raises(ConnectionError):
        await attempt(then_fail=True)
    assert (refunds, told()) == ([75], not own_loop)
    await attempt()
    assert (refunds, told()) == ([75], not own_loop)


async def test_the_model_is_told_beside_a_result_that_is_no_text(driver):
    def refund(order: str, amount: int) -> dict:
        """Pay an order back."""
        return {"receipt": "R-1"}

    wakeline.instrument()
    tool = driver.tool(wakeline.tool(approval=True)(refund))
    shop = Shop(driver, REFUND, tools=[tool])
    with (
        pytest.raises(wakeline.ApprovalRequired) as stop,
        wakeline.context(run_id="job"),
        wakeline.agent("desk"),
    ):
        await shop.run()
    wakeline.approve(stop.value.approval_id, arguments={"amount": 75})
    with wakeline.context(run_id="job"), wakeline.agent("desk"):
        await shop.run()
    last, own_loop = json.dumps(shop.model.bodies[-1]), driver.__name__.endswith("reference")
    assert ("R-1" in last, "A person corrected" in last) == (True, not own_loop)
