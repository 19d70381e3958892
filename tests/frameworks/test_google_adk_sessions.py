"""An ADK session with several agents, or with unusual tools, goes on after a stop."""

import logging

import pytest
from google.adk.agents import LoopAgent, ParallelAgent, SequentialAgent
from google.adk.tools import LongRunningFunctionTool, exit_loop
from google.adk.tools.agent_tool import AgentTool
from google.adk.workflow import Workflow

import wakeline
from tests.frameworks.drivers import google_adk as adk
from tests.frameworks.scenario import ANSWER, LOOK, QUESTION, REFUND, Model, outermost
from tests.frameworks.strict_model import StrictModel
from tests.frameworks.test_stops import WAYS, Talk

pytestmark = pytest.mark.filterwarnings("ignore:.*in favor of Workflow:DeprecationWarning")

TRANSFER = [("transfer_to_agent", {"agent_name": "refunds"})]
DELEGATE = [("refunds", {"request": "Pay it back."})]


def talk_to(team, turns=(REFUND,)):
    """`team(refunds)` makes the runner's agent around the one that has the tools."""

    def remembering(refunds):
        refunds.name = "refunds"
        return adk.remembering(team(refunds))

    return Talk(adk, remembering, turns)


async def with_no_run_around(talk):
    with wakeline.context(run_id="job"):
        return await talk.say(QUESTION)


def statuses():
    return {run.status for run in wakeline.list_runs()}


@pytest.mark.parametrize("shape", ["plain", "no way back", "in a sequence"])
async def test_it_goes_on_with_the_agent_that_it_was_transferred_to(shape):
    first = Model(TRANSFER, "The wrong agent")

    def team(refunds):
        refunds.disallow_transfer_to_parent = shape == "no way back"
        desk = adk.agent("desk", "", [], first, sub_agents=[refunds])
        return SequentialAgent(name="all", sub_agents=[desk]) if "sequence" in shape else desk

    talk = talk_to(team, [REFUND] * 2)
    await talk.decide(*[wakeline.approve] * 2, attempt=lambda: with_no_run_around(talk))
    assert (len(first.requests), len(talk.model.requests), statuses()) == (1, 3, {"completed"})


async def test_a_transfer_beside_a_stopped_call_loses_neither():
    def team(first):
        first.name, last = "desk", adk.agent("refunds", "", [], Model(ANSWER))
        return first.clone({"sub_agents": [last]})

    talk = talk_to(team, [[*TRANSFER, *REFUND], "The wrong agent"])
    await talk.decide(wakeline.approve)


@pytest.mark.parametrize("way", WAYS)
async def test_a_sequence_goes_on_after_the_agents_that_had_finished(way):
    first = StrictModel("Noted")
    talk = talk_to(
        lambda refunds: SequentialAgent(
            name="all", sub_agents=[adk.agent("desk", "", [], first), refunds]
        ),
        (LOOK[:1], REFUND),
    )
    await talk.stop(way)
    await talk.goes_on_unbroken()
    assert len(first.requests) == 1


async def test_a_loop_that_had_been_left_is_not_entered_again():
    drafts, reviews = Model("A draft"), Model([("exit_loop", {})])

    def team(refunds):
        pair = [adk.agent("writer", "", [], drafts), adk.agent("critic", "", [exit_loop], reviews)]
        loop = LoopAgent(name="edit", sub_agents=pair, max_iterations=3)
        both = ParallelAgent(name="both", sub_agents=[loop])
        return SequentialAgent(name="all", sub_agents=[both, refunds])

    await talk_to(team).decide(wakeline.approve)
    assert (len(drafts.requests), len(reviews.requests)) == (1, 1)


@pytest.mark.parametrize("shape", ["single turn", "tool", "workflow"])
async def test_an_agent_that_starts_afresh_makes_each_approved_call_once(shape):
    outer = StrictModel(DELEGATE, ANSWER)

    def team(refunds):
        if shape == "workflow":
            return Workflow(name="desk", edges=[("START", refunds)])
        if shape == "tool":
            return adk.agent("desk", "", [AgentTool(refunds)], outer)
        refunds.mode = "single_turn"
        return adk.agent("desk", "", [], outer, sub_agents=[refunds])

    await talk_to(team, [REFUND] * 2).decide_twins("yy")
    assert shape == "workflow" or (len(outer.requests), outer.refused) == (2, 0)


async def test_a_long_running_tool_starts_once_it_is_approved():
    def team(refunds):
        refunds.tools = [LongRunningFunctionTool(refunds.tools[1].func)]
        return refunds

    await talk_to(team).decide_twins("y")


async def test_a_job_that_gives_no_result_leaves_the_continued_run_blocked():
    def refund(order: str, amount: int) -> None:
        """Pay an order back."""
        started.append(amount)

    started = []
    wakeline.instrument()
    wakeline.configure_tool("refund", approval=True)
    runner = adk.runner(adk.agent("desk", "", [LongRunningFunctionTool(refund)], Model(REFUND)))
    with pytest.raises(wakeline.ApprovalRequired) as stop:
        [event async for event in runner.run_async(**adk.turn(QUESTION))]
    wakeline.approve(stop.value.approval_id)
    with wakeline.context(run_id=stop.value.run_id):
        [event async for event in runner.run_async(**adk.turn(QUESTION))]
    assert (started, outermost().status, outermost().reason) == ([900], "blocked", "interrupted")


async def test_the_model_is_asked_again_after_a_call_that_failed_by_itself():
    wakeline.instrument()
    talk = Talk(adk, turns=[LOOK[:1]])
    talk.during_lookup = lambda: 1 / 0
    with pytest.raises(ZeroDivisionError):
        await talk.attempt()
    talk.model.turns = (ANSWER,)
    assert await talk.attempt() == ANSWER


async def test_a_failure_is_logged_but_a_stop_is_not(caplog):
    talk = Talk(adk)
    await talk.stop("approval")
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]
    talk.during_lookup = lambda: 1 / 0
    talk.model.turns = (LOOK[:1] * 9,)
    with pytest.raises(ZeroDivisionError):
        await talk.attempt()
    assert "ZeroDivisionError" in caplog.text
