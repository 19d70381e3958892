import contextlib
import json

import pytest

import wakeline
from tests.support.commands import cli
from wakeline import InvalidTransition, RunAborted, RunPaused

pytestmark = pytest.mark.usefixtures("wakeline_capture")

step = wakeline.tool("step")(lambda: None)
ask = wakeline.tool("ask", approval=True)(lambda note="": None)


def test_a_paused_run_cannot_go_on_until_it_is_resumed(wakeline_capture):
    with pytest.raises(RunPaused) as caught, wakeline.agent("outer") as run:
        wakeline.pause(run.id)
        with contextlib.suppress(RunPaused), wakeline.agent("inner"):
            pass
        step()
    assert (caught.value.run_id, wakeline.inspect(run.id).run.status) == (run.id, "paused")
    again = wakeline.context(run_id=run.id)(wakeline.agent("outer")(lambda: step()))
    with pytest.raises(InvalidTransition, match="resume it first"):
        again()
    wakeline.resume(run.id)
    again()
    assert [kind for kind in wakeline_capture.kinds if kind.startswith("run.")] == [
        f"run.{each}"
        for each in ["started", "signalled", "paused", "signalled", "resumed", "completed"]
    ]


def test_pausing_a_child_stops_the_run_that_can_be_continued():
    with pytest.raises(RunPaused) as caught, wakeline.agent("outer") as outer:
        with contextlib.suppress(RunPaused), wakeline.agent("inner") as inner:
            wakeline.pause(inner.id)
            step()
        step()
    assert caught.value.run_id == outer.id
    wakeline.resume(outer.id)
    with (
        wakeline.context(run_id=outer.id),
        wakeline.agent("outer"),
        wakeline.agent("inner") as again,
    ):
        step()
    assert again.id == inner.id


def test_resume_lifts_a_pause_from_a_run_that_is_still_there():
    with wakeline.agent("a") as run:
        wakeline.pause(run.id)
        with pytest.raises(RunPaused):
            step()
        wakeline.resume(run.id)
        step()
    assert wakeline.inspect(run.id).run.status == "completed"


def test_abort_cascades_and_cancels_approvals(blocked, wakeline_capture):
    agent = wakeline.agent("outer")(wakeline.agent("inner")(ask))
    stop = blocked(agent)
    with wakeline.context(parent_run_id=stop.run_id):
        remote = blocked(ask)
    wakeline.abort(stop.run_id, reason="wrong customer")
    state = wakeline.inspect(stop.run_id)
    assert {(run.status, run.reason) for run in (state.run, *state.children)} == {
        ("aborted", "wrong customer")
    }
    assert wakeline_capture.kinds.count("run.aborted") == 3
    for approval_id in (stop.approval_id, remote.approval_id):
        with pytest.raises(InvalidTransition, match="cancelled"):
            wakeline.approve(approval_id)
    with wakeline.context(run_id=stop.run_id), pytest.raises(InvalidTransition, match="aborted"):
        agent()


def test_an_abort_is_sticky_and_no_error():
    with wakeline.agent("outer") as outer, wakeline.agent("inner"):
        wakeline.abort(outer.id)
        for _ in range(2):
            with pytest.raises(RunAborted):
                step()
    state = wakeline.inspect(outer.id)
    assert [run.status for run in (state.run, *state.children)] == ["aborted"] * 2


@pytest.mark.parametrize(
    "act",
    [wakeline.pause, wakeline.resume, wakeline.abort, lambda id_: wakeline.commit(id_, "done")],
)
def test_an_impossible_change_changes_nothing(act):
    with wakeline.agent("a") as run:
        pass
    with pytest.raises(InvalidTransition, match="completed"):
        act(run.id)
    with pytest.raises(wakeline.RunNotFound):
        act("no-such-run")
    assert wakeline.inspect(run.id).run.status == "completed"


def test_an_escalation_is_kept_and_the_run_goes_on(wakeline_capture):
    with wakeline.agent("outer") as outer, wakeline.agent("inner") as inner:
        wakeline.escalate("angry customer")
        step()
    (raised,) = wakeline.inspect(outer.id).escalations
    assert (raised.run_id, raised.source, raised.reason) == (inner.id, "agent", "angry customer")
    assert "escalation.raised" in wakeline_capture.kinds


def test_workflows_commit_on_their_own_or_wait():
    with wakeline.workflow("nightly") as automatic:
        step()
    with pytest.raises(KeyError), wakeline.workflow("nightly"):
        raise KeyError
    with wakeline.workflow("release", commit="manual") as manual:
        pass
    assert wakeline.inspect(manual.id).run.status == "pending_commit"
    wakeline.commit(manual.id, "Shipped 1.2")
    assert wakeline.inspect(manual.id).run.status == "completed"
    assert [(each.run_id, each.automatic) for each in wakeline.list_commits()] == [
        (manual.id, False),
        (automatic.id, True),
    ]
    assert [each.summary for each in wakeline.list_commits(agent="release")] == ["Shipped 1.2"]


def test_the_approval_commands(blocked):
    first, second = blocked(ask, "\x1b[2J[red]x"), blocked(ask)
    listing = cli("approvals").output
    assert first.approval_id[:8] in listing and "[red]x" in listing and "\x1b" not in listing
    assert len(json.loads(cli("approvals", "--json").stdout)) == 2

    assert first.run_id in cli("approve", first.approval_id[:8], "--by", "ops").output
    denied = json.loads(cli("deny", second.approval_id, "--note", "no", "--json").stdout)
    assert (denied["status"], denied["decision"]["note"]) == ("denied", "no")
    late = cli("deny", first.approval_id)
    assert (late.exit_code, "already approved by ops" in late.output) == (1, True)
    assert "No request waits" in cli("approvals").output
    assert "denied" in cli("approvals", "last").output


def test_the_steering_commands(blocked):
    blocked(ask)
    for command, outcome in (("pause", "paused"), ("resume", "resumed"), ("abort", "aborted")):
        assert f"of ask is {outcome}." in cli(command, "last").output
    assert cli("pause", "last").exit_code == 1
    with wakeline.workflow("release", commit="manual"):
        pass
    assert json.loads(cli("commit", "last", "Shipped", "--json").stdout)["summary"] == "Shipped"
