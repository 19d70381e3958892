"""In every framework a declared gate holds, and an approval is for one tool and its values."""

import contextlib
import functools

import pytest

import wakeline
from tests.frameworks.scenario import ANSWER, REFUND, Shop, outermost
from wakeline import Approval

WAYS = ["by name", "ours above", "ours below"]


def declared(driver, function, way, approval=True):
    if way == "ours above":
        return wakeline.tool(approval=approval)(driver.tool(function))
    if way == "ours below":
        return driver.tool(wakeline.tool(approval=approval)(function))
    wakeline.configure_tool(function.__name__, approval=approval)
    return driver.tool(function)


def refund_into(ran):
    def refund(order: str, amount: int) -> str:
        """Pay an order back."""
        ran.append(amount)
        return "refunded"

    return refund


class Staging:
    def __init__(self, ran):
        self.ran = ran

    def refund(self, order: str, amount: int) -> str:
        """Pay an order back."""
        self.ran.append(type(self).__name__)
        return "refunded"


class Production(Staging):
    pass


async def attempt(driver, tool, turn=REFUND):
    """Run the job, and return the requests that then wait."""
    stopped = wakeline.ApprovalRequired, getattr(driver, "Failed", wakeline.ApprovalRequired)
    with wakeline.context(run_id="job"), contextlib.suppress(*stopped):
        async with wakeline.agent("desk"):
            await Shop(driver, turn, tools=[tool]).run()
    return wakeline.inspect("job").pending_approvals


@pytest.mark.parametrize("way", ["ours above", "ours below"])
async def test_a_decorator_holds_without_the_frameworks_integration(driver, way):
    wakeline.instrument(integrations=["gemini" if "adk" in driver.__name__ else "openai"])
    ran = []
    tool = declared(driver, refund_into(ran), way)
    (request,) = await attempt(driver, tool)
    assert ((request.tool, request.arguments), ran) == (REFUND[0], [])
    wakeline.approve(request.id)
    assert (len(await attempt(driver, tool)), ran) == (0, [900])


@pytest.mark.parametrize("way", ["by name", "ours above"])
async def test_a_gate_holds_after_shutdown(driver, way):
    wakeline.instrument()
    ran = []
    tool = declared(driver, refund_into(ran), way)
    wakeline.shutdown()
    assert (len(await attempt(driver, tool)), ran) == (1, [])


async def test_a_declaration_is_its_own_tools_and_no_namesakes(driver):
    asked = []
    wakeline.instrument(approver=lambda request: asked.append(request.tool) or False)
    strict, lax = [], []
    tools = [
        declared(driver, refund_into(strict), "ours above"),
        declared(driver, refund_into(lax), "ours above", Approval(when=lambda _: False)),
    ]
    for tool in tools:
        assert await Shop(driver, REFUND, tools=[tool]).run() == ANSWER
    assert (asked, strict, lax) == (["refund"], [], [900])


@pytest.mark.parametrize("lax", ["ours above", "by name"])
async def test_of_a_decorator_and_a_name_the_stricter_holds(driver, lax):
    wakeline.instrument()
    ran, never = [], Approval(when=lambda _: False)
    tool = declared(driver, refund_into(ran), "ours above", never if lax == "ours above" else True)
    wakeline.configure_tool("refund", approval=never if lax == "by name" else True)
    (request,) = await attempt(driver, tool)
    wakeline.approve(request.id)
    assert (len(await attempt(driver, tool)), ran, outermost().tool_calls) == (0, [900], 1)
    assert not wakeline.inspect("job").escalations


@pytest.mark.parametrize("way", WAYS)
async def test_an_approval_is_not_for_the_same_method_of_another_class(driver, way):
    wakeline.instrument()
    ran = []
    staging, production = (declared(driver, of(ran).refund, way) for of in (Staging, Production))
    (request,) = await attempt(driver, staging)
    assert "compared by class alone: self (Staging)" in request.reason
    wakeline.approve(request.id)
    assert (len(await attempt(driver, production)), ran) == (1, [])
    await attempt(driver, declared(driver, Staging(ran).refund, way))
    assert ran == ["Staging"]


async def test_an_approval_is_not_for_other_bound_arguments(driver):
    wakeline.instrument()
    ran = []

    def pay(account: str, order: str, amount: int) -> str:
        ran.append(account)
        return "refunded"

    def bound_to(account):
        gated = wakeline.tool("refund", approval=True)(functools.partial(pay, account))

        def refund(order: str, amount: int) -> str:
            """Pay an order back."""
            return gated(order, amount)

        return driver.tool(refund)

    (request,) = await attempt(driver, bound_to("test"))
    assert request.arguments == {"account": "test", **REFUND[0][1]}
    wakeline.approve(request.id)
    assert (len(await attempt(driver, bound_to("live"))), ran) == (1, [])
    await attempt(driver, bound_to("test"))
    assert ran == ["test"]


@pytest.mark.parametrize("way", WAYS)
async def test_an_approval_is_not_for_another_tool_from_the_same_factory(driver, way):
    wakeline.instrument()
    ran = []

    def made_for(account):
        def refund(order: str, amount: int) -> str:
            """Pay an order back."""
            ran.append(account)
            return "refunded"

        return declared(driver, refund, way)

    (request,) = await attempt(driver, made_for("test"))
    assert request.captured["account"] == "test"
    wakeline.approve(request.id)
    assert (len(await attempt(driver, made_for("live"))), ran) == (1, [])
    await attempt(driver, made_for("test"))
    assert ran == ["test"]


async def test_an_approval_is_not_for_other_values(driver):
    wakeline.instrument()
    ran = []
    tool = declared(driver, refund_into(ran), "ours above")
    (request,) = await attempt(driver, tool)
    wakeline.approve(request.id)
    (other,) = await attempt(driver, tool, [("refund", {**REFUND[0][1], "amount": 901})])
    assert (other.arguments["amount"], ran) == (901, [])
