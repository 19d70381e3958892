"""An Agents SDK conversation that the server keeps goes on after a stop."""

from functools import partial

import pytest

from tests.frameworks.drivers import openai_agents as sdk
from tests.frameworks.scenario import ANSWER
from tests.frameworks.test_stops import AT_ONCE, WAYS, Talk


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


@pytest.mark.parametrize("how", ["run", "stream"])
@pytest.mark.parametrize("goes_on", [True, False])
async def test_a_finished_call_of_a_stopped_turn_keeps_its_result(how, goes_on):
    def on_server(agent):
        return partial(getattr(sdk, how), agent, conversation_id="conv_1")

    talk = Talk(sdk, on_server, AT_ONCE)
    await talk.stop("approval")
    await (talk.goes_on_unbroken() if goes_on else talk.say("Anything new?"))
    assert (len(talk.looked), str(talk.model.kept).count("shipped")) == (1, 1)
