"""After a stop, each framework's conversation goes on as if there had been no break.

A driver whose framework keeps a conversation outside the agent has `remembering(agent)`, which
returns `async say(prompt)`.
"""

from functools import partial

import pytest

import wakeline
from tests.frameworks.scenario import ANSWER, LOOK, QUESTION, REFUND, outermost
from tests.frameworks.strict_model import StrictModel, is_malformed


class Talk:
    def __init__(self, driver, remembering=None):
        self.ran, self.during_lookup = [], lambda: None

        def lookup(order: str) -> str:
            """Find an order."""
            self.during_lookup()
            return "shipped"

        def refund(order: str, amount: int) -> str:
            """Pay an order back."""
            self.ran.append(amount)
            return "refunded"

        self.model = StrictModel(LOOK[:1], REFUND, ANSWER)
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

    async def goes_on_unbroken(self):
        assert await self.attempt() == ANSWER
        assert (self.ran, self.model.refused, outermost().status) == ([900], 0, "completed")
        seen = self.model.seen
        assert sum(kind == "user" and QUESTION in text for kind, text in seen) == 1
        told = str([self.model.kept or self.model.bodies[-1]])
        assert (told.count("shipped"), told.count("refunded")) == (1, 1)


WAYS = ["approval", "pause", "model_calls", "tool_calls"]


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


def test_the_model_refuses_a_call_without_its_result_and_a_result_without_its_call():
    call = {"role": "assistant", "tool_calls": [{"id": "1"}]}
    result, user = {"role": "tool", "tool_call_id": "1"}, {"role": "user", "content": "Hi"}
    shapes = [call, result], [call], [result], [call, user, result], [call, result, result]
    assert [is_malformed({"messages": each}) for each in shapes] == [False, *[True] * 4]
