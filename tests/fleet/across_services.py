"""Tests of `parent_run_id` that run on both databases. `target` is the store's address."""

import asyncio
import uuid
from contextlib import contextmanager

import pytest

import wakeline
from tests.store.support import start_python
from tests.support import internals
from tests.support.receiver import until

PRICES = {"m": {"input": 10, "output": 10}}
SERVICE = f"""
import sys, wakeline
wakeline.instrument(integrations=[], prices={PRICES})
try:
    with wakeline.context(parent_run_id=input()), wakeline.agent("billing"):
        print("in", flush=True)
        while input() == "spend":
            with wakeline.model("m") as call:
                call.usage(input=600, output=400)
            wakeline.flush()
            print("spent", flush=True)
except wakeline.RunStopped as stop:
    print(type(stop).__name__, flush=True)
"""


def spend():
    with wakeline.model("m") as call:
        call.usage(input=600, output=400)  # a cent


def tell(service, line):
    service.stdin.write(line + "\n")
    service.stdin.flush()
    return service.stdout.readline().strip()


@contextmanager
def child_of(parent, name="billing", **labels):
    """As another service would start it: with no enclosing run."""
    with wakeline.context(parent_run_id=parent, **labels), wakeline.agent(name) as run:
        yield run


def started(name="router", **options):
    wakeline.instrument(integrations=[], prices=PRICES)
    return wakeline.agent(name, **options)


def test_a_child_in_another_process_inherits_labels_and_adds_to_its_parent(target):
    ended = []
    wakeline.on("run.completed", ended.append)
    labels = wakeline.context(user_id="ann", conversation_id="c", labels={"tenant": "acme"})
    with start_python(SERVICE, store=target) as service:
        with labels, started() as run:
            spend()
            assert [tell(service, line) for line in (run.id, "spend")] == ["in", "spent"]
            assert (run.trace.cost, run.trace.cost_is_partial) == (pytest.approx(0.02), False)
            until(lambda: internals.live_runs()[run.id].has_remote_child)
        assert run.trace.cost_is_partial  # the child goes on
        assert [tell(service, line) for line in ("spend", "end")] == ["spent", ""]
        service.finish()
    trace = run.trace
    assert (trace.cost, trace.cost_is_partial) == (pytest.approx(0.03), False)
    assert (trace.usage.input, trace.run.model_calls) == (1800, 3)
    [child] = trace.descendants
    assert (child.user_id, child.conversation_id, child.labels) == ("ann", "c", {"tenant": "acme"})
    assert [(row.key, row.calls) for row in wakeline.costs(by="tenant")] == [
        ({"tenant": "acme"}, 3)
    ]
    assert ended[0].data["cost_is_partial"]
    assert trace.spans[0].attributes["wakeline.run.cost_is_partial"]


def test_a_crashed_child_leaves_the_total_partial(target):
    with start_python(SERVICE, store=target) as service, started() as run:
        assert [tell(service, line) for line in (run.id, "spend")] == ["in", "spent"]
        service.kill()
        service.wait()
    assert (run.trace.cost, run.trace.cost_is_partial) == (pytest.approx(0.01), True)


def test_each_dollar_counts_once_through_several_services(target):
    with started() as top, wakeline.agent("helper") as helper:
        spend()
    with child_of(helper.id, labels={"plan": "free"}) as middle:
        spend()
    with child_of(middle.id, "router", labels={"plan": "pro"}) as bottom:
        spend()
    with wakeline.agent("other") as other:
        spend()
        spend()
    assert bottom.trace.run.labels == {"plan": "pro"}
    by_cost = wakeline.list_runs(order="cost", children=False)
    assert [(run.id, round(run.cost, 4)) for run in by_cost] == [(top.id, 0.03), (other.id, 0.02)]
    assert {run.id for run in wakeline.list_runs(min_cost=0.025)} == {top.id, helper.id}
    assert wakeline.costs().total.cost == pytest.approx(0.05)
    assert wakeline.agent_stats("router").cost == pytest.approx(0.03)
    assert wakeline.agent_stats("billing").cost == pytest.approx(0.02)


def test_a_child_does_not_hide_calls_whose_spans_were_not_stored(target):
    wakeline.shutdown()
    with wakeline.agent("router") as run, wakeline.model("gpt-4o", provider="openai") as call:
        call.usage(input=2000, output=500)
    wakeline.instrument(integrations=[], prices=PRICES)
    with child_of(run.id):
        spend()
    assert wakeline.costs().total.cost == pytest.approx(0.02) == run.trace.cost


@pytest.mark.parametrize(("verb", "stop"), [("pause", "RunPaused"), ("abort", "RunAborted")])
def test_a_signal_reaches_a_running_child_and_a_late_grandchild(target, verb, stop):
    with start_python(SERVICE, store=target) as service, started() as run:
        assert tell(service, run.id) == "in"
        getattr(wakeline, verb)(run.id)
        assert until(lambda: (said := tell(service, "spend")) != "spent" and said) == stop
        service.finish()
        [child] = run.trace.descendants
        with start_python(SERVICE, store=target) as late:
            assert tell(late, child.id) == stop
            late.finish()
    expected = {"pause": "paused", "abort": "aborted"}[verb]
    assert [each.status for each in run.trace.descendants] == [expected] * 2


def test_a_child_is_continued_once_its_parent_is_resumed(target):
    with pytest.raises(wakeline.RunPaused), started() as run:
        wakeline.pause(run.id)
        spend()

    @wakeline.agent
    async def billing():
        return "ran"

    with wakeline.context(parent_run_id=run.id), pytest.raises(wakeline.RunPaused) as paused:
        asyncio.run(billing())
    assert f"run {run.id} is paused" in str(paused.value)
    with wakeline.context(run_id=paused.value.run_id), pytest.raises(wakeline.RunPaused):
        asyncio.run(billing())
    wakeline.resume(run.id)
    with wakeline.context(run_id=paused.value.run_id):
        assert asyncio.run(billing()) == "ran"


def test_a_pause_that_the_parent_outran_holds_no_child(target):
    with started() as run:
        wakeline.pause(run.id)
    wakeline.flush()
    with child_of(run.id) as child:
        spend()
    assert child.trace.status == "completed"


@pytest.mark.parametrize("amount", [{"cost": 0.03}, {"tokens": 3000}, {"model_calls": 3}])
def test_a_shared_budget_covers_both_sides(target, amount):
    with start_python(SERVICE, store=target) as service:
        budget = wakeline.Budget(**amount, shared=True)
        with pytest.raises(wakeline.BudgetExceeded) as stop, started(budget=budget) as run:
            spend()
            said = [tell(service, line) for line in (run.id, "spend", "spend", "spend")]
            spend()
        service.finish()
    assert said == ["in", "spent", "spent", "BudgetExceeded"]
    assert (stop.value.run_id, stop.value.name, [stop.value.limit]) == (run.id, None, [*amount])
    assert {each.reason for each in wakeline.list_runs()} == {"budget_exceeded"}
    assert run.trace.cost == pytest.approx(0.03)


def test_only_a_shared_budget_outlives_its_run_and_reaches_grandchildren(target):
    with started(budget=wakeline.Budget(tool_calls=0)) as own:
        pass
    with child_of(own.id), wakeline.tool("allowed"):
        pass
    with started(budget=wakeline.Budget(tool_calls=1, cost=1, strict=True, shared=True)) as run:
        pass
    with child_of(run.id) as child, wakeline.tool("first"):
        pass
    for call, why in (wakeline.tool("second"), "tool_calls"), (wakeline.model("new"), "no price"):
        refused = pytest.raises(wakeline.BudgetExceeded, match=why)
        with refused, child_of(child.id), wakeline.agent("inner"), call:
            pass


def test_a_child_that_starts_before_its_parent_is_stored_inherits_later(target, caplog):
    wakeline.instrument(integrations=[])
    code = """
        import wakeline
        with wakeline.context(run_id="slow", labels={"tenant": "acme"}), wakeline.agent("router"):
            pass
    """
    with child_of("slow") as child:
        assert "The parent run slow cannot be read" in caplog.text
        start_python(code, store=target).finish()
        until(lambda: child.trace.run.labels == {"tenant": "acme"})


def test_rules_and_filters_for_an_agent_cover_its_children_in_other_processes(target):
    with started() as top, wakeline.agent("helper") as helper:
        pass
    wakeline.flush()
    wakeline.set_limit("none", per="day", model_calls=0, where={"agent": "router"})
    with start_python(SERVICE, store=target) as service:
        assert [tell(service, line) for line in (helper.id, "spend")] == ["in", "BudgetExceeded"]
        service.finish()
    wakeline.disable(tool="refund", where={"agent": "Router"})
    with child_of(top.id) as middle:
        pass
    wakeline.flush()
    with pytest.raises(wakeline.ApprovalDenied), child_of(middle.id), wakeline.tool("refund"):
        pass
    with pytest.raises(wakeline.ApprovalRequired) as stop, child_of(helper.id):
        wakeline.tool("pay", approval=True)(lambda: None)()
    for agent in "ROUTER", "helper", "Billing":
        assert [each.id for each in wakeline.list_approvals(agent=agent)] == [
            stop.value.approval_id
        ]
    assert wakeline.list_approvals(agent="other") == []
    wakeline.disable(agent="router")
    with pytest.raises(wakeline.RunPaused, match="agent router"), child_of(middle.id):
        pass


def test_calls_outside_any_run_have_the_parents_labels_limits_and_budget(target, caplog):
    budget = wakeline.Budget(model_calls=2, shared=True)
    with wakeline.context(user_id="ann", labels={"tenant": "acme"}), started(budget=budget) as run:
        pass
    wakeline.flush()
    wakeline.set_limit("t", per="day", tool_calls=0, where={"tenant": "acme", "agent": "router"})

    @wakeline.tool
    async def look(): ...

    with wakeline.context(parent_run_id=run.id):
        with pytest.raises(wakeline.BudgetExceeded, match="the limit 't'"):
            asyncio.run(look())
        spend()
        spend()
        with pytest.raises(wakeline.BudgetExceeded, match="router ran out"):
            spend()
    [row] = wakeline.costs(by=["tenant", "user_id"])
    assert (row.key, row.calls) == ({"tenant": "acme", "user_id": "ann"}, 2)
    assert caplog.text.count("outside any run") == 1


def test_a_generated_id_may_be_typed_in_other_forms_but_a_chosen_one_may_not(target, caplog):
    with wakeline.context(labels={"tenant": "acme"}):
        with started() as run:
            pass
        with wakeline.context(run_id="job-10"), wakeline.agent("router"):
            pass
    wakeline.flush()
    for typed in run.id[:8], run.id.upper(), uuid.UUID(run.id):
        with child_of(typed):
            pass
    assert [each.labels for each in run.trace.descendants] == [{"tenant": "acme"}] * 3
    assert "cannot be read" not in caplog.text
    with child_of("job-1") as child:
        pass
    assert child.trace.run.labels == {}
    assert "no run in this store has that id" in caplog.text
