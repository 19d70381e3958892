"""The pure estimators, against known values and seeded simulations."""

import copy
import json
import math
import random

import pytest

from benchmarks import scores_accuracy
from wakeline.scoring.baselines import Ending, PastRun, Peers
from wakeline.scoring.estimators import pass_k, wilson
from wakeline.scoring.paired_difference import difference
from wakeline.scoring.risk import RiskMeter


def test_wilson_interval_has_the_textbook_values():
    assert wilson(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert wilson(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)
    assert wilson(20, 20)[1] == 1


def test_pass_k_counts_a_case_up_to_its_number_of_runs():
    assert pass_k({(2, 3): 1, (1, 1): 2}) == pytest.approx({1: 8 / 9, 2: 1 / 3, 3: 0})


@pytest.mark.parametrize(("cases", "repeats"), [(8, 1), (50, 1), (10, 4), (1, 40)])
def test_the_paired_interval_covers_a_true_change(cases, repeats):
    rng = random.Random(cases)

    def covers():
        sizes = [rng.lognormvariate(0, 1) for _ in range(cases)]
        pairs = [
            [[size + shift + rng.gauss(0, 0.3) for _ in range(repeats)] for shift in (0, 0.5)]
            for size in sizes
        ]
        found = difference(pairs, 0.05)
        return found.low <= 0.5 <= found.high

    assert sum(covers() for _ in range(400)) / 400 >= 0.93


def test_too_few_runs_bound_nothing():
    found = difference([([1.0], [9.0])] * 3, 0.05)
    assert (found.low, found.high) == (-math.inf, math.inf)


def test_runs_that_all_agree_do_not_claim_certainty():
    found = difference([([1], [1])] * 20, 0.05, binary=True)
    assert found.low < -0.05 and found.high > 0.05


def feed(meter, rng, count):
    for _ in range(count):
        name = f"tool{rng.randrange(200)}"
        meter.call("tool", name, failed=rng.random() < 0.2)
        meter.tool(name, f"{rng.randrange(3)}", f"{rng.randrange(2)}", "critical")
        meter.mark(name, f"{rng.random()}", None)
        meter.revise()


def test_a_risk_meter_carries_on_from_json_as_if_nothing_had_happened():
    whole, first = RiskMeter(), RiskMeter()
    for meter in (whole, first):
        meter.expect({"steps": 90})
        feed(meter, random.Random(1), 50)
        meter.progress(0.5)
    whole.recent.clear()
    second = RiskMeter.from_json(json.loads(json.dumps(first.to_json())))
    for meter in (whole, second):
        feed(meter, random.Random(2), 50)
    assert json.dumps(second.to_json()) == json.dumps(whole.to_json())


def test_a_risk_meter_stops_growing():
    meter, rng = RiskMeter(), random.Random(3)
    feed(meter, rng, 500)
    early = len(json.dumps(meter.to_json()))
    feed(meter, rng, 10_000)
    assert len(json.dumps(meter.to_json())) < early * 1.05
    assert len(meter.recent) == 64


def test_the_fit_recovers_the_weights_that_made_the_outcomes():
    rng = random.Random(4)

    def simulate():
        idle, record = rng.random(), rng.gauss(0, 1)
        failed = rng.random() < 1 / (1 + math.exp(1 - 2 * idle - 0.5 * record))
        evidence = {"idle": (idle,), "record": (record,), "repeats": (float(not failed) / 100,)}
        return scores_accuracy.Prediction(0.5, 0.5, not failed, 1, None, (evidence, None))

    weights = scores_accuracy.fit([[simulate() for _ in range(3000)]])
    found = [weights[kind] for kind in ("base", "idle", "record")]
    assert (found, weights["repeats"]) == (pytest.approx([-1, 2, 0.5], abs=0.3), 0)


def test_peers_that_take_one_run_at_a_time_are_those_of_all_the_runs():
    rng, runs, peers = random.Random(1), [], Peers((), "agent")
    for number in range(300):
        result = rng.choice(list(Ending)), rng.choice([None, None, True, False])
        sizes = rng.randrange(4), rng.random(), rng.choice([0, 900, rng.randrange(9999)])
        runs.append(PastRun(str(number), number, "a", None, None, False, *result, *sizes))
        earlier, before = peers, copy.deepcopy(vars(peers))
        peers = peers.after(runs[-1])
        assert vars(peers) == vars(Peers(runs, "agent"))
        assert vars(earlier) == before  # runs that are still going hold it
