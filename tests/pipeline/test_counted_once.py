"""Two reports are one call only on evidence that ties them together."""

import contextvars

import pytest
from opentelemetry import trace

import wakeline
from tests.pipeline.spans import PRICES, agent, all_runs, chat, feed, span, usage


@pytest.fixture
def tracer():
    wakeline.instrument(prices=PRICES)
    return trace.get_tracer("theirs")


def ask(tokens=100):
    with wakeline.model("m") as call:
        call.usage(tokens, 1)


def elsewhere(work):
    contextvars.Context().run(work)


def cost_of(name):
    return wakeline.list_runs(agent=name)[0].cost


def test_an_unrelated_run_with_as_many_tokens_takes_no_bill_away(tracer):
    with wakeline.agent("mine"):
        theirs = tracer.start_span("chat", attributes=chat(100))
        elsewhere(wakeline.agent("other")(ask))
        theirs.end()
    assert (cost_of("mine"), cost_of("other")) == (1, 1)


@pytest.mark.parametrize("meanwhile", [ask, wakeline.agent("other")(ask)])
def test_a_hosted_agent_is_billed_whatever_happens_meanwhile(tracer, meanwhile):
    with tracer.start_as_current_span("agent", attributes=agent("hosted", **usage(100))):
        elsewhere(meanwhile)
    assert cost_of("hosted") == 1


@pytest.mark.parametrize(("beside", "total"), [((60, 39), 0.99), ((7,), 1.07)])
def test_an_agent_that_is_never_current_repeats_only_calls_that_add_up(tracer, beside, total):
    with wakeline.agent("outer"):
        theirs = tracer.start_span("agent", attributes=agent("inner", **usage(100)))
        for tokens in beside:
            ask(tokens)
        theirs.end()
    assert cost_of("outer") == pytest.approx(total)


@pytest.mark.parametrize(
    ("ids", "source", "calls"),
    [
        (("r1", "r1"), "callbacks", 1),
        ((None, None), "callbacks", 1),
        (("r1", "r2"), "callbacks", 2),
        (("r1", "r1"), "theirs", 2),
    ],
)
def test_side_by_side_in_one_run(ids, source, calls):
    root = span(agent())
    first = span(chat(100, ids[0]), root, (2, 9))
    feed([root, first, span(chat(100, ids[1]), root, (1, 10), source=source)])
    [run] = all_runs()
    assert (run.model_calls, run.cost) == (calls, calls)


def test_a_run_is_not_free_because_its_request_was_billed_outside_it():
    root, outside = span(agent()), span(chat(100, "r1"), None, (2, 9))
    feed([root, outside, span(chat(100, "r1"), root, (1, 10), source="callbacks")])
    [run] = all_runs()
    billed = [each.cost for each in wakeline.get_trace(run.id).spans if each.cost]
    assert (run.cost, billed) == (1, [])


def test_a_decision_about_a_stored_run_is_no_attempt():
    wakeline.instrument()
    with wakeline.workflow("release", commit="manual") as committed:
        pass
    wakeline.commit(committed.id, "done")
    with pytest.raises(wakeline.ApprovalRequired), wakeline.agent("support") as aborted:
        wakeline.tool("refund", approval=True)(len)("")
    wakeline.abort(aborted.id)
    runs = [wakeline.inspect(each.id).run for each in (committed, aborted)]
    assert [(run.status, run.attempts) for run in runs] == [("completed", 1), ("aborted", 1)]
