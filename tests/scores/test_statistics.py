from collections import Counter, defaultdict
from math import comb, fsum
from statistics import fmean, quantiles

import pytest

import wakeline
from benchmarks import scores_accuracy as recorded
from tests.scores.agents import crash, run, search, swallow, think
from tests.scores.made_up import store_runs
from tests.store.support import run_row
from tests.support import internals
from wakeline.store import run_table


def test_agent_stats():
    run(lambda: think(1_000_000), case="x")
    run(lambda: [think(2_000_000), swallow(KeyError), swallow(OSError)], case="x", passed=False)
    run(lambda: [think(3_000_000), crash()], case="y", passed=True)
    run(lambda: [wakeline.abort(wakeline.current_run().id), search()], case="y")
    stats = wakeline.agent_stats("a")
    assert (stats.runs, stats.completed_runs, stats.passed_runs, stats.failed_runs) == (4, 2, 2, 1)
    assert stats.success_rate == 2 / 3
    assert stats.success_interval == pytest.approx((0.2077, 0.9385), abs=1e-4)
    assert (stats.cost, stats.cost_is_partial, stats.cost_per_success) == (6, False, 3)
    assert (stats.costs.p50, stats.costs.max, stats.durations.count) == (1.5, 3, 4)
    assert stats.failures_by_tool == {"fetch": 2}
    assert stats.pass_k == {1: 0.75, 2: 0}
    assert [point.score for point in stats.trust_trajectory][2:] == [stats.trust.score]


def test_an_unknown_cost_is_not_zero():
    run(lambda: think(5, "unpriced"))
    stats = wakeline.agent_stats("a")
    assert (stats.cost, stats.costs, stats.cost_per_success) == (None, None, None)
    run(lambda: think(1_000_000))
    stats = wakeline.agent_stats("a")
    assert (stats.cost, stats.cost_is_partial, stats.costs.count) == (1, True, 1)


def test_an_agent_inside_itself_is_not_charged_twice():
    run(lambda: run(lambda: run(lambda: think(1_000_000)), "b"))
    assert [wakeline.agent_stats(name).cost for name in "ab"] == [1, 1]


@pytest.mark.parametrize(
    ("agents", "parent_of_first"),
    [
        ("abcda", None),
        ("bcda", "removed"),
        ("a", "removed"),
        ("ab", "run 1"),
        ("abcd", "run 3"),
        ("bcda", "run 2"),
        ("bacda", "removed"),
    ],
)
def test_a_line_of_parents_may_be_long_broken_or_a_ring(agents, parent_of_first):
    parents = [parent_of_first, *(f"run {index}" for index in range(len(agents)))]
    rows = [
        run_row(f"run {index}", agent=agent, parent_id=parents[index], root_id="root", cost=1.0)
        for index, agent in enumerate(agents)
    ]
    with internals.store().transaction() as tx:
        run_table.put_many(tx, rows)
    assert wakeline.agent_stats("a").cost == 1


def test_an_unknown_name_gives_zeros():
    for stats in (wakeline.agent_stats("nobody"), wakeline.workflow_stats("nobody")):
        assert (stats.runs, stats.success_rate, stats.cost, stats.durations.p50) == (0, 0, 0, 0)
    assert wakeline.top_agents() == []


def test_workflow_stats():
    @wakeline.workflow("w")
    def flow(last):
        with wakeline.phase("plan"):
            run(lambda: think(1_000_000))
        with wakeline.phase("act"):
            last()

    flow(search)
    with pytest.raises(RuntimeError):
        flow(crash)
    stats = wakeline.workflow_stats("w")
    assert (stats.runs, stats.success_rate, stats.cost) == (2, 0.5, 2)
    phases = [(name, phase.runs, phase.failures) for name, phase in stats.phases.items()]
    assert phases == [("plan", 2, 0), ("act", 2, 1)]
    assert 0 < stats.phases["plan"].durations.max < stats.durations.max
    assert [each.agent for each in wakeline.top_agents()] == ["a"]


def test_one_lucky_run_does_not_outrank_99_of_100():
    run(agent="lucky")
    for index in range(100):
        run(crash if index == 99 else None, "steady")
        run(agent="busy", passed=False)

    def ranking(by, **options):
        return [each.agent for each in wakeline.top_agents(by, **options)]

    assert ranking("success_rate") == ranking("Trust Score") == ["steady", "lucky", "busy"]
    assert ranking("completed_runs", limit=2) == ["busy", "steady"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "luck"}, "cannot rank by 'luck': use completed_runs, success_rate, trust_score"),
        *(({"limit": limit}, "limit must be a whole number, 1 or more") for limit in (0, -1, 1.5)),
    ],
)
def test_a_bad_ranking_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        wakeline.top_agents(**options)


def spread(values):
    if not values:
        return None
    cuts = quantiles(values, n=100, method="inclusive") if len(values) > 1 else values * 99
    ranks = {f"p{rank}": cuts[rank - 1] for rank in (50, 90, 95, 99)}
    return {"count": len(values), "mean": fmean(values), "max": max(values), **ranks}


def by_hand(runs, outcomes, scores, parents):
    """An agent's figures, from each of its runs as `list_runs` gives them."""

    def ancestors(run):
        while run := parents[run.id]:
            yield run.agent

    results, cases = [], defaultdict(list)
    for each in runs:
        passed = outcomes.get(each.id, {"completed": True, "failed": False}.get(each.status))
        if passed is not None:
            results.append(passed)
            cases[each.case].append(passed)
    cases.pop(None, None)
    finished = [each for each in runs if each.status in ("completed", "failed", "aborted")]
    cost = fsum(each.cost or 0 for each in runs if each.agent not in ancestors(each))
    is_partial = any(each.cost_is_partial for each in runs)
    given = {name: [of[each.id] for each in runs if each.id in of] for name, of in scores.items()}
    return {
        "runs": len(runs),
        "completed_runs": Counter(each.status for each in runs)["completed"],
        "passed_runs": results.count(True),
        "failed_runs": results.count(False),
        "cost": None if is_partial and not cost else cost,
        "cost_is_partial": is_partial,
        "costs": spread([each.cost for each in finished if not each.cost_is_partial]),
        "durations": spread([each.seconds for each in finished]),
        **{f"scores.{name}": spread(values) for name, values in given.items()},
        "pass_k": {
            k: fmean(chances)
            for k in range(1, 11)
            if (
                chances := [comb(sum(c), k) / comb(len(c), k) for c in cases.values() if c[k - 1 :]]
            )
        },
    }


@pytest.mark.parametrize(("count", "remote"), [(25, 0.3), (900, 0), (900, 0.3)])
def test_the_database_agrees_with_plain_python(count, remote):
    outcomes, scores = store_runs(count, agents=6, cases=15, nested=0.4, remote=remote, scored=0.3)
    runs = {each.id: each for each in wakeline.list_runs(limit=count, children=True)}
    parents = {each.id: runs.get(each.parent_id) for each in runs.values()}
    top = wakeline.top_agents()
    assert sum(stats.runs for stats in top) == count
    for stats in top + [wakeline.agent_stats(stats.agent) for stats in top]:
        own = [each for each in runs.values() if each.agent == stats.agent]
        found = stats.model_dump()
        found |= {f"scores.{name}": found["scores"].get(name) for name in scores}
        for name, expected in by_hand(own, outcomes, scores, parents).items():
            assert found[name] == (expected and pytest.approx(expected, rel=1e-12)), name


@pytest.mark.skipif(not recorded.DATA.is_dir(), reason="../shared/data/runs is absent")
def test_tau_bench_gives_its_published_pass_k_and_risk_predicts_failure():
    predictions = recorded.replay(recorded.load(recorded.DATA / "tau-airline.jsonl"), outcomes=True)
    pass_k = {k: round(each, 3) for k, each in wakeline.agent_stats("gpt-4o").pass_k.items()}
    assert pass_k == {1: 0.420, 2: 0.273, 3: 0.220, 4: 0.200}
    assert recorded.auroc(predictions) >= recorded.LEAST_AUROC["tau-airline", True]
