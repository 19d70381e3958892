import pytest

import wakeline

refund = wakeline.tool("refund", approval=True)(lambda: "done")


def test_labels_add_up_and_reach_runs_spans_events_and_approvals(wakeline_capture):
    with (
        pytest.raises(wakeline.ApprovalRequired) as stop,
        wakeline.context(labels={"tenant": "acme", "plan": 1}),
        wakeline.agent("support"),
        wakeline.context(labels={"plan": "gold", "tenant": None}),
    ):
        wakeline.tool("look")(len)("")
        refund()
    outer, inner = {"tenant": "acme", "plan": "1"}, {"tenant": "acme", "plan": "gold"}
    state = wakeline.inspect(stop.value.run_id)
    assert (state.run.labels, state.approvals[0].labels) == (outer, inner)
    assert state.executions[0].attributes["wakeline.label.plan"] == "gold"
    told = {event.kind: event.labels for event in wakeline_capture.events}
    assert (told["run.started"], told["tool.completed"]) == (outer, inner)
    assert all(labels["tenant"] == "acme" for labels in told.values())


def test_a_continued_run_and_a_decision_from_outside_keep_the_labels(wakeline_capture):
    support = wakeline.agent("support")(refund)
    with pytest.raises(wakeline.ApprovalRequired) as stop:
        wakeline.context(labels={"tenant": "acme"})(support)()
    wakeline.approve(stop.value.approval_id)
    wakeline.context(run_id=stop.value.run_id)(support)()
    assert wakeline.inspect("last").run.labels == {"tenant": "acme"}
    assert {event.labels.get("tenant") for event in wakeline_capture.events} == {"acme"}


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (["tenant"], "must look like"),
        ({"two words": "x"}, "cannot name a label"),
        ({"agent": "x"}, "wakeline's own"),
        ({"tenant": "x" * 257}, "limit is 256"),
        ({f"l{number}": "x" for number in range(33)}, "limit is 32"),
    ],
)
def test_a_wrong_label_is_refused(labels, cause):
    with pytest.raises(wakeline.ConfigurationError, match=cause):
        wakeline.context(labels=labels)
