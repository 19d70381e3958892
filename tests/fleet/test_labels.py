import asyncio
import enum
import itertools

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
        ({"price€": "x"}, "cannot name a label"),
        ({"agent": "x"}, "wakeline's own"),
        ({"tenant": "x" * 257}, "limit is 256"),
        ({f"l{number}": "x" for number in range(33)}, "limit is 32"),
    ],
)
def test_a_wrong_label_is_refused(labels, cause):
    with pytest.raises(wakeline.ConfigurationError, match=cause):
        wakeline.context(labels=labels)


@pytest.mark.parametrize(
    ("given", "ruled"), [("ग्राहक", "ग्राहक"), ("ลูกค้า", "ลูกค้า"), ("cafe\u0301", "caf\u00e9")]
)
def test_a_name_may_have_combining_marks(given, ruled):
    wakeline.instrument()
    wakeline.disable(tool="look", where={ruled: "acme"})
    with pytest.raises(wakeline.ApprovalDenied), wakeline.context(labels={given: "acme"}):
        wakeline.tool("look")(len)("")


@pytest.mark.parametrize("is_async", [False, True])
def test_a_generator_keeps_the_labels_that_it_was_made_under(is_async):
    wakeline.instrument()
    look = wakeline.tool("look")(lambda: "found")
    wakeline.disable(tool="look", where={"tenant": "acme"})

    def plain():
        yield "first"
        yield look()

    async def awaiting():
        yield "first"
        yield look()

    async def drain(items):
        return [item async for item in items]

    support = wakeline.agent("support")(awaiting if is_async else plain)
    consume = (lambda items: asyncio.run(drain(items))) if is_async else list
    with wakeline.context(run_id="made", user_id="u1", labels={"tenant": "acme"}):
        items = support()
    with wakeline.context(labels={"plan": "gold"}):
        with pytest.raises(wakeline.ApprovalDenied):
            consume(items)
        assert consume(support()) == ["first", "found"]
    run = wakeline.inspect("made").run
    assert (run.user_id, run.labels) == ("u1", {"tenant": "acme", "plan": "gold"})


def test_a_continued_run_can_gain_a_label_but_not_change_one():
    wakeline.instrument()
    support = wakeline.agent("support")(refund)
    with pytest.raises(wakeline.ApprovalRequired) as stop:
        wakeline.context(labels={"tenant": "acme"})(support)()
    run_id = wakeline.approve(stop.value.approval_id).run_id
    with pytest.raises(wakeline.ConfigurationError, match="it has tenant='acme'"):
        wakeline.context(run_id=run_id, labels={"tenant": "beta"})(support)()
    labels = {"tenant": "acme", "plan": "gold"}
    assert wakeline.context(run_id=run_id, labels=labels)(support)() == "done"
    assert wakeline.inspect(run_id).run.labels == labels


Plan = enum.Enum("Plan", {"FREE": "free"}, type=str)


@pytest.mark.parametrize(
    ("forms", "stored"), [((Plan.FREE, "free"), "free"), ((True, "true", "True"), "true")]
)
def test_labels_rules_and_filters_share_one_form_of_a_value(forms, stored):
    wakeline.instrument()
    for given, asked in itertools.product(forms, repeat=2):
        wakeline.set_limit("none", per="day", tool_calls=0, where={"plan": asked})
        refused = pytest.raises(wakeline.BudgetExceeded)
        with refused, wakeline.context(labels={"plan": given}), wakeline.agent("a") as run:
            wakeline.tool("look")(len)("")
        found = wakeline.list_runs(labels={"plan": asked})
        assert {each.id: each.labels for each in found}[run.id] == {"plan": stored}
