"""After a stop, each framework's conversation goes on as if there had been no break.

A driver whose framework keeps a conversation outside the agent has `remembering(agent)`, which
returns `async say(prompt)`. One whose framework has a timeout around a tool has
`hurried(function, model, seconds)`, which returns an awaitable run under that timeout.
"""

import asyncio
from functools import partial
from pathlib import Path

import pytest

import wakeline
from tests.frameworks.conftest import DRIVERS
from tests.frameworks.scenario import ANSWER, LOOK, QUESTION, REFUND, Model, outermost
from tests.frameworks.strict_model import StrictModel, is_malformed


class Talk:
    def __init__(self, driver, remembering=None, turns=(LOOK[:1], REFUND)):
        self.ran, self.looked, self.during_lookup = [], [], lambda: None

        def lookup(order: str) -> str:
            """Find an order."""
            self.looked.append(order)
            self.during_lookup()
            return "shipped"

        def refund(order: str, amount: int) -> str:
            """Pay an order back."""
            self.ran.append(amount)
            return "refunded"

        self.model = StrictModel(*turns, ANSWER)
        tools = [driver.tool(lookup), driver.tool(refund)]
        agent = driver.agent("support", "Be kind.", tools, self.model)
        remembering = remembering or getattr(driver, "remembering", None)
        self.say = remembering(agent) if remembering else partial(driver.run, agent)

    async def attempt(self, **limits):
        with wakeline.context(run_id="job"):
            async with wakeline.agent("support", budget=wakeline.Budget(**limits or {"cost": 9})):
                return await self.say(QUESTION)

    async def stop(self, way):
        """Stop the first attempt, and then lift that stop."""
        wakeline.instrument()
        wakeline.configure_tool("refund", approval=way == "approval")
        if way == "pause":
            self.during_lookup = partial(wakeline.pause, "job")
        with pytest.raises(wakeline.RunStopped) as stop:
            await self.attempt(**({way: 1} if way.endswith("calls") else {}))
        self.during_lookup = lambda: None
        if way == "approval":
            wakeline.approve(stop.value.approval_id)
        elif way == "pause":
            wakeline.resume("job")

    async def decide(self, *verdicts, attempt=None):
        """Give one verdict at each stop, and see the attempt after the last one through."""
        wakeline.instrument()
        wakeline.configure_tool("refund", approval=True)
        attempt = attempt or self.attempt
        for verdict in verdicts:
            with pytest.raises(wakeline.ApprovalRequired) as stop:
                await attempt()
            verdict(stop.value.approval_id)
        assert await attempt() == ANSWER
        assert self.ran == [900] * verdicts.count(wakeline.approve)
        assert (self.model.refused, outermost().status) == (0, "completed")
        assert sum(kind == "user" and QUESTION in text for kind, text in self.model.seen) <= 1

    async def decide_twins(self, verdicts):
        await self.decide(
            *(wakeline.approve if each == "y" else wakeline.deny for each in verdicts)
        )
        told = str([self.model.kept or self.model.bodies[-1]])
        assert (told.count("refunded"), "was denied" in told) == (len(self.ran), "n" in verdicts)

    async def goes_on_unbroken(self):
        assert await self.attempt() == ANSWER
        assert (self.ran, self.model.refused, outermost().status) == ([900], 0, "completed")
        seen = self.model.seen
        assert sum(kind == "user" and QUESTION in text for kind, text in seen) == 1
        told = str([self.model.kept or self.model.bodies[-1]])
        assert (told.count("shipped"), told.count("refunded")) == (1, 1)


WAYS = ["approval", "pause", "model_calls", "tool_calls"]
AT_ONCE = ([LOOK[0], *REFUND],)
VERDICTS = ["yyy", "yn", "ny"]
TIMEOUT = 2


@pytest.mark.parametrize("way", WAYS)
async def test_the_conversation_goes_on_unbroken(driver, way):
    talk = Talk(driver)
    await talk.stop(way)
    await talk.goes_on_unbroken()


async def test_another_prompt_finds_a_valid_conversation(driver):
    talk = Talk(driver)
    await talk.stop("tool_calls")
    assert await talk.say("Anything new?") == ANSWER
    assert talk.model.refused == 0


async def test_a_turn_of_which_one_call_is_stopped_goes_on_unbroken(driver):
    talk = Talk(driver, turns=AT_ONCE)
    await talk.stop("approval")
    talk.model.turns = (LOOK[:1], REFUND, ANSWER)  # it asks only for the results that it lacks
    await talk.goes_on_unbroken()


@pytest.mark.parametrize("verdicts", VERDICTS)
async def test_like_calls_in_successive_turns_each_get_their_own_verdict(driver, verdicts):
    await Talk(driver, turns=[REFUND] * len(verdicts)).decide_twins(verdicts)


async def test_a_persons_no_is_not_asked_again(driver):
    talk, asked = Talk(driver), []
    wakeline.instrument(approver=lambda request: bool(asked.append(request)))
    wakeline.configure_tool("refund", approval=True)
    assert await talk.attempt() == ANSWER
    assert (len(asked), talk.ran, talk.model.refused) == (1, [], 0)


def has_timeouts(name):
    return "def hurried" in Path(__file__).with_name("drivers").joinpath(f"{name}.py").read_text()


@pytest.mark.parametrize("driver", list(filter(has_timeouts, DRIVERS)), indirect=True)
async def test_waiting_for_a_person_uses_up_no_timeout(driver):
    waits, ran = [TIMEOUT * 1.1, 0], []

    @wakeline.tool(approval=True)
    def refund(order: str, amount: int) -> str:
        """Pay an order back."""
        ran.append(amount)
        return "refunded"

    wakeline.instrument(approver=lambda _: asyncio.sleep(waits.pop(), True))
    for seconds in 600, TIMEOUT:  # the first pays for the imports
        model = Model(REFUND, ANSWER)
        assert await driver.hurried(refund, model, seconds) == ANSWER
    assert (ran, "refunded" in str(model.bodies[-1])) == ([900] * 2, True)


def test_the_model_refuses_a_call_without_its_result_and_a_result_without_its_call():
    call = {"role": "assistant", "tool_calls": [{"id": "1"}]}
    result, user = {"role": "tool", "tool_call_id": "1"}, {"role": "user", "content": "Hi"}
    shapes = [call, result], [call], [result], [call, user, result], [call, result, result]
    assert [is_malformed({"messages": each}) for each in shapes] == [False, *[True] * 4]
