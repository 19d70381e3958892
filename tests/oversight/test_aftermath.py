"""What a stop, a refusal or an approved call leaves behind."""

import asyncio
import contextlib
import contextvars
import functools

import pytest

import wakeline
from wakeline import ApprovalRequired, Budget, BudgetExceeded, InvalidTransition

pytestmark = pytest.mark.usefixtures("wakeline_capture")


@pytest.fixture
def send():
    return wakeline.tool("send", approval=True)(lambda to: to)


def blocked(agent):
    with pytest.raises(ApprovalRequired) as stop:
        agent()
    return stop.value


def test_a_run_continued_inside_the_handler_fails_with_its_own_error():
    @wakeline.agent
    @wakeline.tool(approval=True)
    def refund():
        raise ConnectionError

    try:
        refund()
    except ApprovalRequired as stop:
        wakeline.approve(stop.approval_id)
        with pytest.raises(ConnectionError), wakeline.context(run_id=stop.run_id):
            refund()
    state = wakeline.inspect("last")
    assert (state.run.status, state.run.reason) == ("failed", "ConnectionError")
    assert [each.status for each in state.executions] == ["failed"]


def test_a_fallback_after_a_childs_spent_budget_fails_with_its_own_error():
    search = wakeline.tool("search")(lambda: None)
    with pytest.raises(KeyError), wakeline.agent("parent") as run:
        try:
            wakeline.agent("child", budget=Budget(tool_calls=0))(search)()
        except BudgetExceeded:
            {}["cached"]
    assert wakeline.inspect(run.id).run.reason == "KeyError"


def test_a_retry_does_not_turn_a_refused_run_into_a_new_one(send):
    agent = wakeline.agent("agent")(lambda: send("a"))
    stop = blocked(agent)
    wakeline.approve(stop.approval_id)
    wakeline.pause(stop.run_id)
    with wakeline.context(run_id=stop.run_id):
        for _ in range(2):
            with pytest.raises(InvalidTransition, match="paused"):
                agent()
        wakeline.resume(stop.run_id)
        assert agent() == "a"
    assert len(wakeline.list_runs()) == 1


def test_a_shortened_id_starts_no_second_run(send):
    agent = wakeline.agent("agent")(lambda: send("a"))
    run_id = blocked(agent).run_id
    with pytest.raises(InvalidTransition, match=run_id), wakeline.context(run_id=run_id[:8]):
        agent()


def test_a_continued_run_hands_its_labels_on(send, wakeline_capture):
    agent = wakeline.agent("agent")(wakeline.agent("child")(lambda: send("a")))
    with wakeline.context(conversation_id="c-1"):
        stop = blocked(agent)
    wakeline.approve(stop.approval_id)
    with wakeline.context(run_id=stop.run_id):
        agent()
    labels = [span.attributes.get("gen_ai.conversation.id") for span in wakeline_capture.spans]
    assert labels == ["c-1"] * 5


@pytest.mark.parametrize("pack", [lambda rows: rows, lambda rows: {"pages": [rows]}])
@pytest.mark.parametrize("lazily", [iter, lambda rows: (row for row in rows)])
def test_keeping_a_result_uses_up_no_iterator(pack, lazily):
    wakeline.instrument(approver=lambda request: True)
    rows = lazily([1, 2, 3])
    wakeline.tool("export", approval=True)(lambda: pack(rows))()
    assert list(rows) == [1, 2, 3]


def test_a_replay_is_awaitable_only_if_the_call_was(send):
    async def fetch():
        return "page"

    gated = wakeline.tool("fetch", approval=True)
    blocking = gated(functools.wraps(fetch)(lambda: asyncio.run(fetch())))
    deferring = gated(lambda: fetch())
    agent = wakeline.agent("agent")(lambda: [blocking(), asyncio.run(deferring()), send("a")])
    for _ in range(3):
        with wakeline.context(run_id="job"):
            wakeline.approve(blocked(agent).approval_id)
    with wakeline.context(run_id="job"):
        assert agent() == ["page", "page", "a"]


def test_a_coroutine_that_is_never_started_leaves_no_running_run():
    async def work():
        pytest.fail("it ran")

    wakeline.agent("agent")(lambda: work())().close()
    assert wakeline.inspect("last").run.status == "aborted"


def test_no_child_stays_blocked_once_its_run_is_over(send):
    child = wakeline.agent("child")(lambda: send("a"))
    with wakeline.agent("parent") as run:
        wakeline.approve(blocked(child).approval_id)
        child()
    state = wakeline.inspect(run.id)
    assert state.run.status == "completed"
    assert [each.status for each in state.children] == ["aborted", "completed"]


def test_aborting_a_child_takes_back_its_unused_approval(send):
    parent = wakeline.agent("parent")(wakeline.agent("child")(lambda: send("a")))
    stop = blocked(parent)
    wakeline.approve(stop.approval_id)
    wakeline.abort(wakeline.inspect(stop.run_id).children[0].id)
    with wakeline.context(run_id=stop.run_id):
        assert blocked(parent).approval_id != stop.approval_id


def test_a_task_that_outlives_an_aborted_run_uses_none_of_its_approvals(send):
    with contextlib.suppress(ApprovalRequired), wakeline.agent("agent") as run:
        straggler = contextvars.copy_context()
        send("a")
    wakeline.approve(wakeline.inspect(run.id).pending_approvals[0].id)
    wakeline.abort(run.id)
    with pytest.raises(wakeline.RunAborted):
        straggler.run(send, "a")
    assert not wakeline.inspect(run.id).pending_approvals


def test_tracing_a_frameworks_tool_keeps_the_gate_on_its_name():
    framework_tool = type("Tool", (), {"__module__": "langchain_core.tools", "name": "refund"})()
    wakeline.configure_tool("refund", approval=True)
    wakeline.tool(framework_tool)
    blocked(wakeline.tool("refund")(lambda: None))
