import asyncio
import contextlib
import threading
from collections import namedtuple
from datetime import date

import pytest
from pydantic import BaseModel

import wakeline
from tests.support import internals
from wakeline import ApprovalRequired, Budget, InvalidTransition

pytestmark = pytest.mark.usefixtures("wakeline_capture")


class Receipt(BaseModel):
    to: str
    on: date


@pytest.fixture
def sent():
    return []


@pytest.fixture
def send(sent):
    @wakeline.tool(approval=True)
    def send(to: str) -> "Receipt":
        sent.append(to)
        return Receipt(to=to, on=date(2026, 1, len(sent)))

    return send


def approve_until_done(agent, *, most):
    run_id, asked = None, 0
    while True:
        try:
            with wakeline.context(run_id=run_id):
                return agent(), asked
        except ApprovalRequired as stop:
            run_id, asked = stop.run_id, asked + 1
            assert asked <= most
            wakeline.approve(stop.approval_id)


def test_each_approved_call_runs_once_and_is_replayed_by_occurrence(send, sent, wakeline_capture):
    agent = wakeline.agent("a")(lambda: [send("x"), send("x"), send("y")])
    receipts, asked = approve_until_done(agent, most=3)
    assert (sent, asked) == (["x", "x", "y"], 3)
    assert receipts == [Receipt(to=to, on=date(2026, 1, day)) for day, to in enumerate("xxy", 1)]
    state = wakeline.inspect("last")
    assert [each.replayed for each in state.executions] == [False, True, False, True, True, False]
    assert (state.run.tool_calls, state.run.attempts) == (3, 4)
    attempts = [span for span in wakeline_capture.spans if span.name == "invoke_agent a"]
    assert len({span.context.trace_id for span in attempts}) == 4
    assert [span.links[0].context.span_id for span in attempts[1:]] == [
        span.context.span_id for span in attempts[:-1]
    ]


def test_a_checkpoint_keeps_the_first_answer_of_a_model_that_changes_its_mind(send, sent):
    answers = iter(["x", "x", "z"] + ["other"] * 9)

    @wakeline.agent
    def agent():
        saved = wakeline.current_run().latest_checkpoint
        plan = saved.state if saved else [next(answers)]
        while True:
            wakeline.checkpoint(plan)
            send(plan[-1])
            if len(plan) == 3:
                return plan
            plan = [*plan, next(answers)]

    assert approve_until_done(agent, most=3) == (["x", "x", "z"], 3)
    assert sent == ["x", "x", "z"]


def test_checkpointing_again_on_the_way_does_not_lose_a_replay(send, sent):
    @wakeline.agent
    def agent():
        wakeline.checkpoint({"plan": ["x", "y"]})
        send("x")
        send("y")

    approve_until_done(agent, most=2)
    assert sent == ["x", "y"]


def test_a_blocked_child_blocks_its_ancestors_and_is_attached_again(send, sent, blocked):
    seen = []

    @wakeline.agent
    def worker(to):
        run = wakeline.current_run()
        seen.append((to, run.id, run.latest_checkpoint and run.latest_checkpoint.state))
        wakeline.checkpoint(to)
        return send(to) if to == "second" else None

    boss = wakeline.workflow("boss")(lambda: [worker("first"), worker("second")])
    stop = blocked(boss)
    state = wakeline.inspect(stop.run_id)
    assert [run.status for run in (state.run, *state.children)] == [
        "blocked",
        "completed",
        "blocked",
    ]
    assert (state.run.agent, state.pending_approvals[0].agent) == ("boss", "worker")
    with wakeline.context(run_id=seen[1][1]), pytest.raises(InvalidTransition, match=stop.run_id):
        worker("second")

    wakeline.approve(stop.approval_id)
    with wakeline.context(run_id=stop.run_id):
        boss()
    assert seen[2][2] is None
    assert seen[3] == ("second", seen[1][1], "second")
    assert sent == ["second"]
    assert {child.status for child in wakeline.inspect(stop.run_id).children} == {"completed"}


def test_a_finished_childs_approved_call_is_not_made_again(send, sent):
    @wakeline.agent
    def child():
        send("x")
        wakeline.checkpoint("done")

    approve_until_done(wakeline.agent("parent")(lambda: (child(), send("y"))), most=2)
    assert sent == ["x", "y"]


def test_parallel_children_ask_together(send, sent):
    @wakeline.agent
    async def child(to):
        await asyncio.to_thread(send, to)

    @wakeline.agent
    async def parent():
        await asyncio.gather(child("x"), child("y"), return_exceptions=True)

    asyncio.run(parent())
    state = wakeline.inspect("last")
    assert (state.run.status, len(state.pending_approvals)) == ("blocked", 2)
    for request in state.pending_approvals:
        wakeline.approve(request.id)
    with wakeline.context(run_id=state.run.id):
        asyncio.run(parent())
    assert (sorted(sent), wakeline.inspect(state.run.id).run.status) == (["x", "y"], "completed")


Pair = namedtuple("Pair", "first second")


def test_a_pair_comes_back_as_a_pair(send):
    made = []
    fetch = wakeline.tool("fetch", approval=True)(lambda: made.append(1) or ("ok", {"id": 1}))
    results = []
    approve_until_done(wakeline.agent("a")(lambda: (results.append(fetch()), send("x"))), most=2)
    assert (made, results) == ([1], [("ok", {"id": 1})] * 2)


@pytest.mark.parametrize("outcome", [threading.Lock, lambda: Pair(1, 2), lambda: 1 / 0])
def test_a_call_that_left_no_result_needs_a_new_approval_that_says_so(send, blocked, outcome):
    risky = wakeline.tool("risky", approval=True)(lambda: outcome())

    @wakeline.agent
    def agent():
        with contextlib.suppress(ZeroDivisionError):
            risky()
        send("x")

    stop = blocked(agent)
    for _ in range(2):
        wakeline.approve(stop.approval_id)
        stop = blocked(agent, run_id=stop.run_id)
    (request,) = wakeline.inspect(stop.run_id).pending_approvals
    assert (request.tool, "may already have taken effect" in request.reason) == ("risky", True)


def test_the_budget_carries_on(send, blocked):
    @wakeline.agent(budget=Budget(tokens=150))
    def agent():
        with wakeline.model("m", provider="test") as call:
            call.usage(input=100, output=0)
        send("x")

    stop = blocked(agent)
    wakeline.approve(stop.approval_id)
    with wakeline.context(run_id=stop.run_id), pytest.raises(wakeline.BudgetExceeded, match="200"):
        agent()


def test_a_replay_uses_up_no_tool_call(send, sent):
    agent = wakeline.agent("a", budget=Budget(tool_calls=2))(lambda: (send("x"), send("y")))
    approve_until_done(agent, most=2)
    assert sent == ["x", "y"]


def test_results_are_dropped_once_the_run_cannot_be_continued(wakeline_capture):
    tool = wakeline.tool("t", approval=True)(lambda: "a private result")
    approve_until_done(wakeline.agent("a")(tool), most=1)
    assert internals.query("SELECT result FROM approvals") == [(None,)]


def test_only_the_next_outermost_run_takes_the_name():
    with wakeline.context(run_id="job-1"):
        with wakeline.agent("a") as first, wakeline.agent("b") as child:
            pass
        with wakeline.agent("a") as second:
            pass
    assert first.id == "job-1"
    assert "job-1" not in (child.id, second.id)


def test_what_cannot_be_continued_is_refused_and_a_failure_can_be():
    def attempt(name="a", fail=False):
        with wakeline.context(run_id="job"), wakeline.agent(name) as run:
            if fail:
                wakeline.checkpoint(Receipt(to="x", on=date(2026, 1, 1)), name="half")
                raise KeyError
            return run.latest_checkpoint

    with pytest.raises(KeyError):
        attempt(fail=True)
    with pytest.raises(InvalidTransition, match="belongs to 'a'"):
        attempt("b")
    saved = attempt()
    assert (saved.name, saved.state) == ("half", {"to": "x", "on": "2026-01-01"})
    with pytest.raises(InvalidTransition, match="it is completed"):
        attempt()


@pytest.mark.parametrize(
    ("state", "cause"),
    [({1, 2}, "holds a set"), (float("nan"), "not JSON"), ("x" * 2**25, "the limit is")],
    ids=["set", "nan", "huge"],
)
def test_a_bad_checkpoint_changes_nothing(state, cause):
    with wakeline.agent("a") as run:
        wakeline.checkpoint("good")
        with pytest.raises(wakeline.ConfigurationError, match=cause):
            wakeline.checkpoint(state)
    assert run.latest_checkpoint.state == wakeline.inspect(run.id).latest_checkpoint.state == "good"


def test_a_checkpoint_needs_a_run_and_a_store(wakeline_capture):
    with pytest.raises(wakeline.WakelineError, match="needs a run"):
        wakeline.checkpoint(1)
    wakeline_capture.instrument(store=False)
    with wakeline.agent("a"), pytest.raises(wakeline.StoreError):
        wakeline.checkpoint(1)
