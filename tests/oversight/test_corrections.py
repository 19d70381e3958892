"""Approving a call with other arguments."""

import asyncio
import inspect
import json
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, Field

import wakeline
from tests.oversight.refunds import Desk
from tests.support.commands import cli

pytestmark = pytest.mark.usefixtures("queue_store")


def ask(call):
    with pytest.raises(wakeline.ApprovalRequired):
        attempt(call)
    [request] = wakeline.list_approvals()
    return request


def attempt(call):
    with wakeline.context(run_id="job"), wakeline.agent("desk"):
        return call()


def test_the_call_runs_once_with_the_new_arguments_and_both_are_kept():
    wakeline.instrument(capture_content=True)
    desk, crashes = Desk(), [ConnectionError]

    def call():
        answer = desk.refund("A-17", 250)
        if crashes:
            raise crashes.pop()
        return answer

    wakeline.approve(ask(call).id, arguments={"amount": 99.5, "order": "A-17"})
    with pytest.raises(ConnectionError):
        attempt(call)
    assert (attempt(call), desk.paid) == ("paid 99.5", [("A-17", 99.5)])
    [request] = wakeline.inspect("job").approvals
    assert request.arguments == {"order": "A-17", "amount": 250}
    assert request.decision.arguments == {"amount": 99.5}
    spans = [span for span in wakeline.get_trace("job").spans if span.kind == "tool"]
    assert json.loads(spans[0].attributes["gen_ai.tool.call.arguments"])["amount"] == 99.5
    wakeline.cleanup(content_retention=0.001)
    [request] = wakeline.inspect("job").approvals
    assert (request.arguments, request.decision.arguments) == ({}, None)


def plain(a, /, b, c=3, *, d=4, **more):
    return [a, b, c, d, more]


async def coroutine(a, /, b, c=3, *, d=4, **more):
    return [a, b, c, d, more]


def generator(a, /, b, c=3, *, d=4, **more):
    yield from [a, b, c, d, more]


async def async_generator(a, /, b, c=3, *, d=4, **more):
    for each in [a, b, c, d, more]:
        yield each


class Shop:
    @wakeline.tool(approval=True)
    def method(self, a, /, b, c=3, *, d=4, **more):
        return [a, b, c, d, more]

    def __call__(self, a, /, b, c=3, *, d=4, **more):
        return [a, b, c, d, more]


@pytest.mark.parametrize("shape", [plain, coroutine, generator, async_generator, Shop(), None])
def test_any_parameter_of_any_kind_of_function(shape):
    tool = wakeline.tool("t", approval=True)(shape) if shape else Shop().method

    async def drain(items):
        return [each async for each in items]

    def call():
        result = tool(1, b=2, e=5)
        result = drain(result) if inspect.isasyncgen(result) else result
        return list(asyncio.run(result) if inspect.isawaitable(result) else result)

    request = ask(call)
    assert sorted(request.correctable) == list("abcde")
    wakeline.approve(request.id, arguments={"a": 10, "b": 20, "c": 30, "d": 40, "e": 50})
    assert attempt(call) == [10, 20, 30, 40, {"e": 50}]


def not_on_sundays(day):
    if day and day.weekday() == 6:
        raise ValueError("closed")
    return day


def pay(
    amount: Annotated[int, Field(gt=0)],
    price: Decimal,
    memo: str,
    token: str,
    loose,
    speed: Literal["slow", "fast"] = "slow",
    day: Annotated[date | None, AfterValidator(not_on_sundays)] = None,
):
    return amount, price, day


def paying():
    gated = wakeline.tool(approval=True)(pay)
    return gated(5, Decimal("1.5"), "long " * 500_000, "Bearer sk-" + "a1B2" * 12, "text")


def test_a_correction_is_checked_and_a_wrong_one_decides_nothing():
    request = ask(paying)
    assert request.correctable == ["amount", "price", "loose", "speed", "day"]
    assert request.parameters["properties"]["speed"]["enum"] == ["slow", "fast"]
    for arguments, problem in [
        ({"amount": "5"}, "amount .* write a whole number"),
        ({"amount": True}, "amount .* write a whole number"),
        ({"amount": 0}, "amount .* minimum"),
        ({"amount": float("nan")}, "must be JSON"),
        ({"speed": "warp"}, "speed .* not one of"),
        ({"day": "soon"}, "day "),
        ({"loose": 1}, "loose .* not of type 'string'"),
        ({"loose": "x" * 100_000}, "at most 100,000"),
        ({"price": "12,50"}, "price .* write a number"),
        ({"memo": "short"}, "'memo' cannot be corrected"),
        ({"token": "other"}, "'token' cannot be corrected"),
        ({"amuont": 1}, "no argument 'amuont'.* amount, price, loose, speed, day"),
        ([1], "must look like"),
    ]:
        with pytest.raises(wakeline.ConfigurationError, match=problem):
            wakeline.approve(request.id, arguments=arguments)
    wakeline.approve(request.id, arguments={"amount": 7.0, "price": "1.10", "day": "2026-01-05"})
    assert repr(attempt(paying)) == repr((7, Decimal("1.10"), date(2026, 1, 5)))


def test_a_value_that_the_tools_own_validator_refuses_denies_the_call():
    wakeline.approve(ask(paying).id, arguments={"day": "2026-01-04"})
    with pytest.raises(wakeline.ApprovalDenied, match="corrected arguments"):
        attempt(paying)


@pytest.mark.parametrize("amount", [10, "ten"])
@pytest.mark.parametrize("store", [None, False])
def test_an_approver_can_correct(amount, store):
    decision = wakeline.Decision(True, arguments={"amount": amount})
    wakeline.instrument(store=store, approver=lambda _: decision)
    assert Desk().support() == ("paid 10.0" if amount == 10 else "declined")


def test_the_command_reads_a_value_by_its_arguments_type():
    desk = Desk()
    stop = desk.ask()
    wrong = cli("approve", stop.approval_id, "--set", "amount=lots")
    assert (wrong.exit_code, "write a number" in wrong.output) == (2, True)
    done = cli("approve", stop.approval_id, "--set", "amount=12.5", "--set", "order=17")
    assert 'amount=12.5, order="17"' in done.stdout
    desk.carry_on(stop)
    assert desk.paid == [("17", 12.5)]
