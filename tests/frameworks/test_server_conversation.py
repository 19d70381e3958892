"""An Agents SDK conversation, on the server or in a session, goes on after a stop."""

import sys
from functools import partial

import agents
import pytest

import wakeline
from tests.frameworks.drivers import openai_agents as sdk
from tests.frameworks.scenario import ANSWER, LOOK, REFUND
from tests.frameworks.test_stops import AT_ONCE, VERDICTS, WAYS, Talk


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
@pytest.mark.parametrize("verdicts", VERDICTS)
async def test_like_calls_in_successive_turns_each_get_their_own_verdict(how, verdicts):
    def on_server(agent):
        return partial(getattr(sdk, how), agent, conversation_id="conv_1")

    await Talk(sdk, on_server, [REFUND] * len(verdicts)).decide_twins(verdicts)


@pytest.mark.parametrize("how", ["run", "stream"])
@pytest.mark.parametrize("goes_on", [True, False])
async def test_a_finished_call_of_a_stopped_turn_keeps_its_result(how, goes_on):
    def on_server(agent):
        return partial(getattr(sdk, how), agent, conversation_id="conv_1")

    talk = Talk(sdk, on_server, AT_ONCE)
    await talk.stop("approval")
    await (talk.goes_on_unbroken() if goes_on else talk.say("Anything new?"))
    assert (len(talk.looked), str(talk.model.kept).count("shipped")) == (1, 1)


@pytest.mark.parametrize("how", ["run", "stream"])
@pytest.mark.parametrize("kept", ["on the server", "in a session"])
@pytest.mark.parametrize("way", ["approval", "pause", "model_calls"])
async def test_it_goes_on_with_the_agent_that_it_had_been_handed_to(way, kept, how):
    checks, readers = [], []

    class Session(agents.SQLiteSession):
        async def get_items(self, *args, **kwargs):
            readers.append(sys._getframe(1).f_globals["__name__"].partition(".")[0])
            return await super().get_items(*args, **kwargs)

    def check(*_):
        checks.append(1)
        return agents.GuardrailFunctionOutput(None, False)

    def behind_two_handoffs(refunds):
        refunds.name, model = "refunds", refunds.model
        billing = refunds.clone(name="billing", tools=[], handoffs=[agents.handoff(refunds)])
        allow = agents.InputGuardrail(check, run_in_parallel=False)
        first = agents.Agent("support", model=model, handoffs=[billing], input_guardrails=[allow])
        if kept == "in a session":
            return partial(getattr(sdk, how), first, session=Session("visit"))
        return partial(getattr(sdk, how), first, conversation_id="conv_1")

    handoffs = [[(f"transfer_to_{name}", {})] for name in ("billing", "refunds")]
    talk = Talk(sdk, behind_two_handoffs, (*handoffs, LOOK[:1], REFUND))
    await talk.stop(way)
    readers.clear()
    await talk.goes_on_unbroken()
    assert readers.count("wakeline") == (kept == "in a session")
    runs = sorted((each.agent, each.status) for each in wakeline.list_runs())
    assert runs == [(name, "completed") for name in ("billing", "refunds", "support")]
    assert len(checks) == 2
