"""Do the scores predict? Replays real runs through the public API, and exits 1 below a floor.

python benchmarks/scores_accuracy.py [FILE.jsonl ...] [--shuffle SEED]
"""

import argparse
import json
import random
import sys
import tempfile
from bisect import bisect_left, bisect_right
from contextlib import suppress
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import wakeline

DATA = Path(__file__).resolve().parents[2] / "shared/data/runs"
# By file, and by whether earlier runs' outcomes are recorded.
LEAST_AUROC = {
    ("tau-airline", False): 0.65,
    ("tau-airline", True): 0.72,
    ("agentdojo", False): 0.74,
    ("agentdojo", True): 0.83,
}
MOST_BRIER = {("agentdojo", True): 0.235}


class Prediction(NamedTuple):
    trust: float  # `expected`, as the run started
    risk: wakeline.Risk  # as it ended
    passed: bool


def load(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines() if line]


def act_out(steps):
    for calls in steps:
        with wakeline.model("recorded", provider="replay"):
            pass
        for call in calls:
            call_tool(call)


def call_tool(recorded):
    @wakeline.tool(recorded["tool"])
    def tool(arguments):
        if recorded["failed"]:
            raise RuntimeError
        return recorded["result"]

    with suppress(RuntimeError):
        tool(recorded["arguments"])


def replay(records, *, outcomes):
    """Each run's scores are read before its own outcome is recorded."""
    predictions = []
    for record in records:
        with wakeline.context(case=record["case"]), wakeline.agent(record["agent"]) as run:
            trust = wakeline.inspect(run.id).run.trust.expected
            act_out(record["steps"])
        predictions.append(Prediction(trust, wakeline.inspect(run.id).run.risk, record["passed"]))
        if outcomes:
            wakeline.record_outcome(run.id, record["passed"])
    return predictions


def auroc(predictions):
    """The chance that a failed run had a higher risk than a passed one. A tie counts half."""
    passed = sorted(each.risk.score for each in predictions if each.passed)
    return fmean(
        (bisect_left(passed, each.risk.score) + bisect_right(passed, each.risk.score)) / 2
        for each in predictions
        if not each.passed
    ) / len(passed)


def brier(predictions):
    return fmean((each.trust - each.passed) ** 2 for each in predictions)


def failures_by_level(predictions):
    for level in wakeline.RiskLevel:
        if failed := [not each.passed for each in predictions if each.risk.level is level]:
            yield f"{level} {fmean(failed):.0%} of {len(failed)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=sorted(DATA.glob("*.jsonl")))
    parser.add_argument("--shuffle", type=int, metavar="SEED", help="replay in another order")
    options = parser.parse_args()
    if not options.files:
        parser.error(f"there are no recorded runs in {DATA}; name some files")
    missed = False
    print(f"{'runs':<14}{'outcomes':<10}{'AUROC':<7}{'Brier':<7}failed, by risk level")
    for path in options.files:
        records = load(path)
        if options.shuffle is not None:
            random.Random(options.shuffle).shuffle(records)
        for outcomes in (False, True):
            with tempfile.TemporaryDirectory() as folder:
                wakeline.instrument(store=Path(folder, "replay.db"))
                predictions = replay(records, outcomes=outcomes)
                wakeline.shutdown()
            area, error, key = auroc(predictions), brier(predictions), (path.stem, outcomes)
            short = area < LEAST_AUROC.get(key, 0) or error > MOST_BRIER.get(key, 1)
            missed |= short
            print(
                f"{path.stem:<14}{'recorded' if outcomes else 'none':<10}{area:<7.3f}{error:<7.3f}"
                + ", ".join(failures_by_level(predictions))
                + "  MISSED" * short
            )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
