"""An Agents SDK conversation that the server keeps goes on after a stop."""

from functools import partial

import pytest

from tests.frameworks.drivers import openai_agents as sdk
from tests.frameworks.scenario import ANSWER
from tests.frameworks.test_stops import WAYS, Talk


@pytest.mark.parametrize("how", ["run", "stream"])
@pytest.mark.parametrize("way", [*WAYS, "another prompt"])
async def test_a_conversation_that_the_server_keeps(way, how):
    talk = Talk(sdk, lambda agent: partial(getattr(sdk, how), agent, conversation_id="conv_1"))
    await talk.stop(way if way in WAYS else "tool_calls")
    if way in WAYS:
        await talk.goes_on_unbroken()
        assert len(talk.model.requests) == 3
    assert await talk.say("Anything new?") == ANSWER
    assert (talk.model.refused, talk.ran) == (0, [900] * (way in WAYS))
