from contextlib import suppress

import pytest

import wakeline
from tests.events.agents import SECRET, kinds
from tests.support import internals
from wakeline.schema.events import KINDS


@wakeline.tool(approval=True)
def refund(order):
    return "refunded"


@wakeline.agent
def clerk():
    return refund(SECRET)


def test_a_run_that_blocks_and_is_continued(wakeline_capture):
    handle = wakeline.stream(clerk)
    with pytest.raises(wakeline.ApprovalRequired) as asked:
        handle.result()
    assert kinds(handle.events) == ["run.started", "approval.requested", "run.blocked"]
    wakeline.approve(asked.value.approval_id, by="operator", note=SECRET)
    with wakeline.context(run_id=handle.run_id):
        assert wakeline.stream(clerk).result() == "refunded"
    events = wakeline_capture.events
    assert kinds(events)[3:] == [
        "approval.decided",
        "run.resumed",
        "tool.started",
        "tool.completed",
        "run.completed",
    ]
    assert {(event.run_id, event.agent) for event in events} == {(handle.run_id, "clerk")}
    assert all(event.data.keys() == KINDS[event.kind].__annotations__.keys() for event in events)
    assert not any(SECRET in event.model_dump_json() for event in events)
    figures, stored = wakeline.measure(events), wakeline.inspect(handle.run_id).run
    assert (figures.runs, figures.approvals, figures.approvals_granted) == (1, 1, 1)
    assert figures.tool_calls == stored.tool_calls == 1
    assert figures.seconds == pytest.approx(stored.seconds)


def test_all_subscribers_see_a_request_before_the_decision_that_one_makes(wakeline_capture):
    later = []
    wakeline.on("approval.requested", lambda event: wakeline.approve(event.data["approval_id"]))
    wakeline.on_any(later.append)
    with wakeline.agent("patient"), wakeline.tool("pay", approval=wakeline.Approval(wait=10)):
        pass
    approvals = [kind for kind in kinds(later) if kind.startswith("approval")]
    assert approvals == ["approval.requested", "approval.decided"]
    assert later[-1].kind == "run.completed"


def test_subscribers_that_set_each_other_off_are_stopped(wakeline_capture):
    def contradict(event):
        (wakeline.resume if event.data["signal"] == "pause" else wakeline.pause)(event.run_id)

    wakeline_capture.instrument(store=False)
    wakeline.on("run.signalled", contradict)
    with suppress(wakeline.RunPaused), wakeline.agent("a") as run:
        wakeline.pause(run.id)
    assert internals.drops()["events"] == 1
