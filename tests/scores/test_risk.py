import contextvars
import queue
import sqlite3
import threading
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import wakeline
from tests.scores.agents import crash, elsewhere, risk, run, search, searches, swallow, think
from tests.support import internals
from wakeline import Budget, Expect

CALM = pytest.approx(0.119, abs=0.001)
UNEVENTFUL = pytest.approx(0.385, abs=0.001)  # once it has completed


@pytest.fixture
def wait(monkeypatch):
    """Moves the clock on."""
    now = [time.time_ns()]

    def time_ns():
        now[0] += 1000
        return now[0]

    monkeypatch.setattr(time, "time_ns", time_ns)
    monkeypatch.setattr(time, "perf_counter_ns", lambda: time_ns() - 10**18)
    return lambda seconds: now.__setitem__(0, now[0] + int(seconds * 1e9))


def loop(times=10):
    for _ in range(times):
        search()


def test_an_uneventful_run_is_low_and_has_nothing_to_say():
    found = risk(run(lambda: searches(30)))
    assert (found.score, found.level, found.reasons) == (UNEVENTFUL, "low", ())


def test_a_loop_raises_risk_call_by_call_and_escalates_once():
    with wakeline.agent("a") as handle:
        scores = [search() and risk().score for _ in range(10)]
    assert scores == sorted(set(scores))
    found = wakeline.inspect(handle.id)
    assert found.run.risk.level == "high"
    assert found.run.risk.reasons == (
        "9 tool calls repeated an earlier one with the same arguments, most recently search.",
    )
    [escalation] = found.escalations
    assert "6 tool calls repeated" in escalation.reason
    assert [each.attributes["wakeline.risk.score"] for each in found.executions] == scores


def test_polling_that_brings_news_is_no_loop():
    numbers = iter(range(50))
    poll = wakeline.tool("poll")(lambda: next(numbers))
    assert risk(run(lambda: [poll() for _ in range(50)])).level == "low"


def test_a_run_recovers_from_early_trouble():
    with wakeline.agent("a"):
        loop()
        searches(40)
        assert risk().level == "low"


def test_a_failing_streak_counts_across_model_turns_and_less_when_declared():
    def streak(error):
        for key in range(5):
            think()
            swallow(error, key)
        live.append(risk().level)

    live = []
    unexpected, declared = (
        risk(run(lambda: streak(OSError))),
        risk(run(lambda: streak(KeyError), "b")),
    )
    assert live == ["high", "low"]
    assert (unexpected.level, declared.level) == ("high", "medium")
    assert unexpected.reasons == (
        "The last 5 tool calls in a row failed.",
        "5 of 10 calls failed, most recently fetch.",
    )


def test_triggered_guardrails_and_dangerous_tools_count():
    def work():
        wakeline.guardrail("fine")(lambda: True)()
        wakeline.guardrail("pii")(lambda: False)()
        wakeline.tool("peek", risk="trivial")(lambda: None)()
        wakeline.tool("drop", risk="irreversible")(lambda: None)()

    assert risk(run(work)).reasons == (
        "1 guardrail check triggered, most recently pii.",
        "1 call went to dangerous tools, most recently drop (irreversible).",
    )


def test_expectations_are_held_against_steps_and_tokens():
    expect = Expect(steps=2, tokens=1000)
    assert risk(run(lambda: [think(500), search()], expect=expect)).score == UNEVENTFUL
    found = risk(run(lambda: [think(4000), searches(2)], "b", expect=expect))
    assert found.level == "high"
    assert found.reasons == (
        "The run has taken 3 steps, against 2 steps expected.",
        "The run has taken 4,000 tokens, against 1,000 tokens expected.",
    )


@pytest.mark.parametrize(("seconds", "level"), [(0.99, "low"), (5, "high")])
def test_time_counts_from_a_second_over(wait, seconds, level):
    found = risk(run(lambda: wait(seconds), expect=Expect(seconds=0.001)))
    assert (found.level, bool(found.reasons)) == (level, level == "high")


def test_slow_progress_is_seen_before_the_expectation_is_spent():
    with wakeline.agent("a", expect=Expect(steps=10)) as handle:
        searches(8)
        handle.progress(0.8)
        assert risk().score == CALM
        handle.progress(0.2)
        assert risk().reasons == ("The run is on course for 40 steps, against 10 steps expected.",)
    assert risk(handle.id).score == UNEVENTFUL


def test_early_progress_predicts_the_rest_and_outranks_history():
    run(lambda: searches(2))
    with wakeline.agent("a") as handle:
        searches(10)
        handle.progress(0.5)
        assert risk().score == CALM
        for query in range(10, 40):
            search(query)
        assert risk().reasons == (
            "The run has taken 40 steps, where its early progress predicted 20 steps.",
        )


def test_predictions_come_from_the_case_else_the_agent():
    for _ in range(3):
        run(lambda: searches(2), case="small")
    for _ in range(3):
        run(lambda: searches(20), case="large")

    def reasons(case):
        with wakeline.context(case=case), wakeline.agent("a"):
            searches(20)
            return risk().reasons

    assert reasons("large") == ()
    assert reasons("small") == (
        "The run has taken 20 steps, where this case usually takes 2 steps.",
    )
    with wakeline.context(case="new"), wakeline.agent("a"):
        searches(80)
        assert "where this agent usually takes" in risk().reasons[0]


def test_a_run_that_leaves_out_its_cases_work_is_marked_when_it_ends():
    for agent in "abc":
        run(search, agent, case="c")
    found = risk(run(think, "d", case="c"))
    assert found.level != "low"
    assert found.reasons[0] == "The run called no tool, unlike 3 of 3 earlier runs."


def test_a_risk_that_turns_high_as_the_run_ends_escalates_too():
    for _ in range(5):
        run(search, case="c", passed=False)
    [escalation] = wakeline.inspect(run(search, case="c")).escalations
    assert "overlap by up to 100% with 5 failed runs" in escalation.reason


def test_outcomes_inform_later_runs_but_never_rewrite_a_risk():
    first = run(lambda: search("wrong"), case="c")
    before = risk(first)
    wakeline.record_outcome(first, False)
    run(lambda: search("right"), case="c", passed=True)
    assert risk(first) == before
    wrong, right = (risk(run(lambda q=q: search(q), case="c")) for q in ("wrong", "right"))
    assert wrong.score > 5 * right.score
    assert wrong.reasons == (
        "Its tool calls overlap by up to 100% with 1 failed run of this case, "
        "and end as 1 of them did.",
    )


def test_a_bad_record_alone_never_stops_a_run_and_a_good_one_never_hides_a_loop():
    for _ in range(20):
        run(crash, "bad", case="hard")
        run(search, "good", case="easy", passed=True)
    fresh = run(search, "bad", case="hard", budget=Budget(risk=0.5))
    assert wakeline.inspect(fresh).run.status == "completed"
    assert risk(run(lambda: loop(7), "good", case="easy")).level == "high"


def test_a_cases_record_is_still_at_hand_after_a_long_pause():
    for _ in range(15):
        run(crash, case="hard")
    for _ in range(20):
        run(search, case="easy")
    assert wakeline.flush()
    internals.expire_history()
    found = wakeline.inspect(run(search, case="hard", budget=Budget(risk=0.3))).run
    assert (found.reason, found.tool_calls) == ("budget_exceeded", 0)


def test_a_risk_budget_stops_a_loop_in_a_child():
    found = wakeline.inspect(
        run(lambda: wakeline.agent("child")(loop)(100), budget=Budget(risk=0.8))
    ).run
    assert (found.status, found.reason, found.tool_calls) == ("failed", "budget_exceeded", 7)


def test_a_risk_budget_leaves_a_healthy_long_run_alone():
    def work(turns):
        for turn in range(turns):
            think(1000), search(turn)
            if turn % 20 == 10:
                swallow(OSError, turn)

    for _ in range(5):
        run(lambda: work(50))
    found = wakeline.inspect(run(lambda: work(150), budget=Budget(risk=0.8)))
    assert (found.run.status, found.run.model_calls, found.escalations) == ("completed", 150, [])


def test_gates_read_the_live_risk_even_after_the_run_has_completed():
    with wakeline.agent("a", budget=Budget(risk=0.3)) as handle:
        inside = contextvars.copy_context()
    assert inside.run(search) == "found same"
    assert risk(handle.id).score == UNEVENTFUL


def test_an_unusual_way_counts_only_until_the_case_has_outcomes():
    def unusual(case, passed):
        for _ in range(3):
            run(search, case, case=case)
        run(search, case, case=case, passed=passed)
        return risk(run(wakeline.tool("other")(lambda: 1), case, case=case))

    assert unusual("unjudged", None).reasons == (
        "Its tool calls overlap by only 0% with 4 earlier runs of this case.",
    )
    assert unusual("judged", False).reasons == ()


def test_ending_as_a_passed_run_did_counts_whatever_the_way():
    run(lambda: [search(1), search("right")], case="c", passed=True)
    ends_so = risk(run(lambda: [search(2), search("right")], "b", case="c"))
    goes_on = risk(run(lambda: [search("right"), search(2)], "d", case="c"))
    assert ends_so.score < goes_on.score / 2


def test_a_failed_last_call_counts_for_more_than_one_that_was_mended():
    last = risk(run(lambda: [search(), swallow(OSError)]))
    mended = risk(run(lambda: [swallow(OSError), search()], "b"))
    assert last.reasons[0] == "The last tool call failed."
    assert last.score > mended.score + 0.25


def test_length_is_in_tokens_where_they_are_known():
    for _ in range(3):
        run(lambda: think(1000))
    found = risk(run(lambda: think(5000)))
    assert (found.level, found.reasons) == (
        "medium",
        ("At 5,000 tokens this is a long job for an agent that usually takes 1,000.",),
    )


def test_another_process_carries_on_a_runs_risk_and_shares_its_history(store):
    code = """
search = wakeline.tool("search")(lambda query: f"found {query}")
with wakeline.context(case="c"), wakeline.agent("a"):
    search("same")
with wakeline.context(run_id="r"), wakeline.agent("b"):
    search(1), search(1), search(1)
    raise SystemExit(3)
"""
    assert elsewhere(store, code) == 3
    # Only equal digests in both processes make this run just like the first.
    assert risk(run(search, case="c")).score < risk(run(search, "new")).score
    with wakeline.context(run_id="r"), wakeline.agent("b"):
        search(1), search(1)
    assert risk("r").reasons[0].startswith("3 tool calls repeated")


def test_scores_need_no_store():
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    wakeline.shutdown()
    wakeline.instrument(store=False, tracer_provider=provider)
    for _ in range(3):
        run(loop)
    attributes = exporter.get_finished_spans()[-1].attributes
    assert attributes["wakeline.risk.level"] == "high"
    assert attributes["wakeline.trust.score"] == pytest.approx(0.52, abs=0.01)


def test_runs_go_on_under_a_lock_and_still_learn_from_each_other(store):
    with closing(sqlite3.connect(store, isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        ids = [run(work, case="c") for work in (search, search, think)]
    assert "The run called no tool, unlike 2 of 2 earlier runs." in risk(ids[-1]).reasons


def test_a_store_that_never_answers_is_waited_for_once(monkeypatch):
    answer, waits = threading.Event(), []
    internals.replace(monkeypatch, "read scores", lambda *_: answer.wait(60) and [])

    class Bell(queue.SimpleQueue):
        def get(self, timeout):
            waits.append(timeout)
            return super().get(timeout=timeout)

    bells = SimpleNamespace(SimpleQueue=Bell, Empty=queue.Empty)
    internals.replace(monkeypatch, "history's queue module", bells)
    try:
        for case in "abcde":
            run(search, case=case)
    finally:
        answer.set()
    assert sum(waits) <= internals.limit("history_patience")
