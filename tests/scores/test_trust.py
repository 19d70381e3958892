import pytest

import wakeline
from tests.scores.agents import (
    crash,
    elsewhere,
    fetch,
    run,
    search,
    searches,
    swallow,
    trust,
)
from tests.support import internals


def earn(runs=15, agent="a", **options):
    for _ in range(runs):
        run(agent=agent, **options)
    return trust(agent).score


def test_a_new_agent_has_no_trust_and_an_even_chance():
    assert (trust().score, trust().expected, trust().evidence) == (0, 0.5, 0)
    run()
    assert (trust().score, trust().expected) == pytest.approx((0.27, 2 / 3), abs=0.001)


def test_trust_rises_slowly_and_falls_fast():
    before = earn()
    rise = earn(1) - before
    run(crash)
    assert 0 < 10 * rise < before - trust().score


def test_cheap_calls_cannot_farm_it():
    run(lambda: searches(200), "busy")
    run(agent="idle")
    assert trust("busy") == trust("idle")


@pytest.mark.parametrize("fail", [fetch, swallow])
def test_an_unexpected_error_costs_much_more_than_a_declared_one(fail):
    def cost(error):
        agent = error.__name__
        before = earn(agent=agent)
        run(lambda: fail(error), agent)
        return before - trust(agent).score

    assert cost(RuntimeError) > 3 * abs(cost(KeyError))


def test_a_stop_by_a_person_costs_nothing(store):
    wakeline.shutdown()
    wakeline.instrument(store=store, approver=lambda request: False)
    earn()
    before = trust()
    stopped = [
        run(lambda: [wakeline.abort(wakeline.current_run().id), search()]),
        run(lambda: [wakeline.pause(wakeline.current_run().id), search()]),
        run(wakeline.tool("refund", approval=True)(lambda: None)),
    ]
    statuses = [wakeline.inspect(each).run.status for each in stopped]
    assert statuses == ["aborted", "paused", "failed"]
    assert trust() == before


def test_an_outcome_replaces_a_runs_evidence_and_the_last_one_stands():
    first = run()
    earn(3)
    for passed in (False, True, False):
        wakeline.record_outcome(first, passed)
    run(crash, "twin")
    earn(3, "twin")
    assert trust() == trust("twin")
    # The next run sees it at once.
    assert wakeline.inspect(run()).run.trust == trust()


def test_an_outcome_recorded_during_the_run_counts_once():
    found = wakeline.inspect(run(lambda: wakeline.record_outcome("last", False))).run
    assert found.trust == trust()
    assert (trust().evidence, trust().score, found.risk.reasons) == (1, 0, ())


def test_a_continued_run_counts_once():
    for work in (crash, search):
        with wakeline.context(run_id="r"):
            run(work)
    assert (trust().evidence, trust().expected) == (1, 2 / 3)
    assert wakeline.inspect("r").run.trust == trust()


def test_what_other_processes_learn_arrives_crashes_included(store, monkeypatch):
    internals.set_limits(monkeypatch, history_fresh_for=0)
    run()
    code = """
wakeline.record_outcome("last", False)
with wakeline.agent("a"):
    wakeline.flush()
    os._exit(9)
"""
    assert elsewhere(store, code) == 9
    assert (trust().score, trust().evidence) == (0, pytest.approx(1.98))
    assert wakeline.inspect(run()).run.trust == trust()


def test_runs_that_end_during_a_batch_share_one_write(store, monkeypatch):
    sizes, opened = [], internals.store()
    internals.spy(monkeypatch, "write scores", lambda tx, runs: runs and sizes.append(len(runs)))
    with opened.transaction():  # holds the batch back
        for _ in range(20):
            run()
            opened.later(lambda tx: run())  # a busy host ends another between two jobs
    assert wakeline.flush()
    assert wakeline.agent_stats("a").runs == sum(sizes) == 40
    assert len(sizes) <= 4


def test_trust_survives_cleanup():
    earn(270, version="1")
    run(version="1", passed=True)
    before = trust()
    wakeline.cleanup(run_retention=0)
    assert wakeline.agent_stats("a").runs == 0
    assert trust() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("nope", True), "no run 'nope'"),
        (("last", "false"), "passed must be True or False"),
        (("last", None), "passed must be True or False"),
        (("last", 0.5), "passed must be True or False"),
        ((7, True), "run_id must be a string"),
    ],
)
def test_a_bad_outcome_is_refused(arguments, message):
    run()
    with pytest.raises(wakeline.WakelineError, match=message):
        wakeline.record_outcome(*arguments)
    assert trust().confirmed == 0


class TestUntilTrust:
    @pytest.fixture
    def asks(self, store):
        """Whether a refund in a new run asks a person."""
        asked = []
        wakeline.shutdown()
        wakeline.instrument(store=store, approver=lambda request: not asked.append(request))
        refund = wakeline.tool("refund", approval=wakeline.Approval(until_trust=0.8))(lambda: 1)

        def asks(version="1", first=lambda: None):
            asked.clear()
            found = wakeline.inspect(run(lambda: [first(), refund()], version=version))
            [approval] = found.approvals
            assert approval.status == ("approved" if asked else "waived")
            return bool(asked)

        return asks

    def test_only_outcomes_of_this_version_earn_it(self, asks):
        assert earn(30, version="1") > 0.8
        assert asks()
        earn(11, version="1", passed=True)
        assert asks()
        earn(2, version="1", passed=True)
        assert not asks()
        assert asks(version="2")

    def test_a_failure_loses_it_and_unconfirmed_runs_do_not_win_it_back(self, asks):
        earn(15, version="1", passed=True)
        run(crash, version="1")
        earn(260, version="1")
        assert asks()
        earn(30, version="1", passed=True)
        assert not asks()

    def test_high_risk_suspends_it(self, asks):
        earn(15, version="1", passed=True)
        assert asks(first=lambda: [search() for _ in range(8)])
        assert not asks()
