import itertools
import random

import pytest

import wakeline
from tests.scores.agents import crash, run, think
from tests.support import internals


def suite(version, *, cases=12, failing=0, tokens=1000, model="m"):
    for case in range(cases):

        def work(case=case):
            think(tokens * (10 + case), model)
            if case < failing:
                crash()

        run(work, case=str(case), version=version)


def test_success_decides_and_says_by_how_much():
    suite("old")
    suite("new", failing=9, cases=14)
    found = wakeline.compare("a", "old", "new")
    assert (found.verdict, found.cases, found.unpaired_cases) == ("worse", 12, 2)
    assert found.figures.keys() == {"success", "cost", "tokens", "calls", "seconds"}
    assert found.reasons == (
        "success went from 100.0% to 25.0%: -75.0 points (-100.0 to -33.2 points), "
        "past its margin of 0 points.",
        "2 of 14 cases could not be compared: only the candidate ran it (2 cases).",
    )
    assert wakeline.compare("a", "new", "old").verdict == "better"
    assert wakeline.compare("a", "old", "new", margins={"success": 0.75}).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("margins", "verdict"),
    [
        (None, "inconclusive"),
        ({"cost": 0.2}, "worse"),
        ({"Tokens": 0.2}, "worse"),
        ({"cost": 0.5}, "inconclusive"),
        ({"calls": 0}, "inconclusive"),
    ],
)
def test_another_figure_decides_only_past_its_margin(margins, verdict):
    suite("old")
    suite("new", tokens=1500)
    found = wakeline.compare("a", "old", "new", margins=margins)
    assert found.verdict == verdict
    low, high = found.figures["cost"].interval
    assert (low, found.figures["cost"].change, high) == pytest.approx((0.5, 0.5, 0.5))


def test_one_large_case_does_not_drown_out_a_rise_in_all():
    for case, size in enumerate([1000, *range(1, 10)]):
        run(lambda size=size: think(size * 100), case=str(case), version="old")
        run(lambda size=size: think(size * 150 + 20), case=str(case), version="new")
    assert wakeline.compare("a", "old", "new", margins={"cost": 0.2}).verdict == "worse"


def test_a_cost_that_was_zero_can_rise():
    suite("old", tokens=0)
    suite("new")
    [reason] = wakeline.compare("a", "old", "new", margins={"cost": 0.2}).reasons
    assert reason.startswith("cost went from $0.00 to $0.0155: up from zero")


def test_a_saving_is_not_better_while_success_looks_worse():
    suite("old")
    suite("cheap", tokens=100)
    suite("cheap and shaky", tokens=100, failing=2)
    verdicts = [
        wakeline.compare("a", "old", version, margins={"cost": 0.2}).verdict
        for version in ("cheap", "cheap and shaky")
    ]
    assert verdicts == ["better", "inconclusive"]


def test_runs_with_no_case_are_compared_as_one():
    for _ in range(8):
        run(version="old", passed=True)
        run(version="new", passed=False)
    assert wakeline.compare("a", "old", "new").verdict == "worse"


@pytest.mark.parametrize(
    ("arguments", "margins", "message"),
    [
        (
            ("a", "old", "typo"),
            None,
            "no finished runs of version 'typo'; it has 'far', 'new', 'old'",
        ),
        (("b", "old", "new"), None, "it has no runs at all"),
        (("a", "old", "old"), None, "both 'old'"),
        (("a", "old", "far"), None, "share no case"),
        (("a", "old", "new"), {"luck": 1}, "'luck' has no margin"),
        (("a", "old", "new"), {"cost": -1}, "the margin of cost must be a number"),
        (("a", "old", "new"), {"cost": float("nan")}, "the margin of cost must be a number"),
        (("a", "old", "new"), {"cost": 0.2}, "cost has a margin, but no case has it"),
    ],
)
def test_a_comparison_that_cannot_be_made_is_refused(arguments, margins, message):
    suite("old", cases=1)
    suite("new", cases=1, model="unpriced")
    run(case="other", version="far")
    with pytest.raises(ValueError, match=message):
        wakeline.compare(*arguments, margins=margins)


def simulate(monkeypatch, *, cases, repeats, loss=0.0, margins=None, trials=300):
    """The verdicts on made-up runs, which skip the store so that there can be many."""
    rng, row = random.Random(cases), internals.part("a run's figures")

    ids = map(str, itertools.count())

    def figures(tx, agent, since_ns):
        return [
            row(
                *(next(ids), str(case), version, "completed", int(rng.random() < chance - lost)),
                *(size * rng.lognormvariate(0, 0.5), 0, 1, 1, rng.expovariate(1 / size), True),
            )
            for case in range(cases)
            for chance, size in [(rng.uniform(0.4, 1), rng.lognormvariate(0, 1))]
            for version, lost in [("old", 0), ("new", loss)] * repeats
        ]

    internals.replace(monkeypatch, "read runs' figures", figures)
    return [wakeline.compare("a", "old", "new", margins=margins).verdict for _ in range(trials)]


@pytest.mark.parametrize("margins", [None, {"cost": 0, "seconds": 0}])
@pytest.mark.parametrize(("cases", "repeats"), [(5, 1), (50, 1), (15, 4), (1, 50)])
def test_equal_versions_are_told_apart_in_at_most_5_percent(monkeypatch, cases, repeats, margins):
    verdicts = simulate(monkeypatch, cases=cases, repeats=repeats, margins=margins)
    assert verdicts.count("inconclusive") / len(verdicts) >= 0.95


def test_a_real_loss_is_found(monkeypatch):
    verdicts = simulate(monkeypatch, cases=50, repeats=4, loss=0.15, trials=100)
    assert verdicts.count("worse") >= 75 and "better" not in verdicts
