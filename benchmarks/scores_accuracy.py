"""Do the scores predict? Replays real runs through the public API, and exits 1 below a floor.

python benchmarks/scores_accuracy.py                  fit the weights, leaving each set out in turn
python benchmarks/scores_accuracy.py FILE.jsonl ...   try the shipped weights on other runs
"""

import argparse
import json
import random
import sys
import tempfile
from bisect import bisect_left, bisect_right
from contextlib import suppress
from itertools import product
from math import exp
from pathlib import Path
from statistics import fmean
from typing import NamedTuple
from unittest import mock

import wakeline
from wakeline.pipeline.history import history_of
from wakeline.schema.levels import HIGH_RISK
from wakeline.scoring import final_risk
from wakeline.store import active

DATA = Path(__file__).resolve().parents[2] / "shared/data/runs"
SEEDS = (1, 2, 3)
# Whether runs have a case, and whether their outcomes are recorded.
SETTINGS = {
    "both": (True, True),
    "cases": (True, False),
    "outcomes": (False, True),
    "neither": (False, False),
}
SHRINKAGE = 0.001
# With cases: by file, and by whether earlier runs' outcomes are recorded.
LEAST_AUROC = {
    ("tau-airline", False): 0.65,
    ("tau-airline", True): 0.72,
    ("agentdojo", False): 0.74,
    ("agentdojo", True): 0.83,
}
MOST_BRIER = {("agentdojo", True): 0.235}


class Prediction(NamedTuple):
    trust: float  # `expected`, as the run started
    risk: float  # as it ended
    passed: bool
    steps: int
    tokens: int | None
    weighed: tuple  # what `final_risk.weigh` was given, which no fitted weight affects

    def under(self, weights):
        return self._replace(risk=final_risk.weigh(*self.weighed, weights).score)


def load(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines() if line]


def act_out(steps, tokens):
    for calls in steps:
        with wakeline.model("recorded", provider="replay") as model:
            if tokens:  # only the run's total was recorded
                model.usage(input=tokens // len(steps), output=0)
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


def replay(records, *, outcomes, cases=True):
    """Each run's scores are read before its own outcome is recorded."""
    predictions = []
    for record in records:
        steps, tokens = record["steps"], record.get("tokens")
        with (
            mock.patch.object(final_risk, "weigh", wraps=final_risk.weigh) as weigh,
            wakeline.context(case=record["case"] if cases else None),
            wakeline.agent(record["agent"]) as run,
        ):
            history_of(active.current()).read_wanted()  # or a busy machine could change the result
            trust = wakeline.list_runs(limit=1)[0].trust.expected
            act_out(steps, tokens)
        risk = wakeline.list_runs(limit=1)[0].risk.score
        length = len(steps) + sum(map(len, steps))
        prediction = Prediction(trust, risk, record["passed"], length, tokens, weigh.call_args.args)
        assert prediction.under(final_risk.WEIGHTS) == prediction
        predictions.append(prediction)
        if outcomes:
            wakeline.record_outcome(run.id, record["passed"])
    return predictions


def replay_all(path, seeds):
    """For each setting, one replay in a new store for each seed. None keeps the file's order."""
    replays = {setting: [] for setting in SETTINGS}
    for (setting, (cases, outcomes)), seed in product(SETTINGS.items(), seeds):
        records = load(path)
        if seed is not None:
            random.Random(seed).shuffle(records)
        with tempfile.TemporaryDirectory() as folder:
            prices = {"recorded": {"input": 0, "output": 0}}
            wakeline.instrument(store=Path(folder, "replay.db"), prices=prices)
            replays[setting].append(replay(records, outcomes=outcomes, cases=cases))
            wakeline.shutdown()
    return replays


def fit(replays):
    """Logistic regression by coordinate descent, in which each replay counts the same.

    A slight ridge penalty steadies it, and no finding may point against its own sentence.
    """
    rows = [(each, 1 / len(one) / len(replays)) for one in replays for each in one]
    columns = {kind: [] for kind in final_risk.WEIGHTS}
    for row, (each, share) in enumerate(rows):
        for kind, (amount, *_) in ({"base": (1.0,)} | each.weighed[0]).items():
            columns[kind].append((row, amount, share, not each.passed))
    weights, log_odds = dict.fromkeys(columns, 0.0), [0.0] * len(rows)
    while True:
        before = dict(weights)
        for kind, column in columns.items():
            slope, curve = SHRINKAGE * weights[kind], SHRINKAGE
            for row, amount, share, failed in column:
                chance = 1 / (1 + exp(-log_odds[row]))
                slope += share * amount * (chance - failed)
                curve += share * amount * amount * chance * (1 - chance)
            step = -slope / curve if kind == "base" else max(-slope / curve, -weights[kind])
            weights[kind] += step
            for row, amount, _, _ in column:
                log_odds[row] += step * amount
        if all(abs(weights[kind] - before[kind]) < 1e-3 for kind in weights):
            return {kind: round(weight, 2) for kind, weight in weights.items()}


def auroc(predictions, by="risk"):
    """The chance that a failed run had a higher risk than a passed one. A tie counts half."""
    passed = sorted(getattr(each, by) for each in predictions if each.passed)
    failed = [getattr(each, by) for each in predictions if not each.passed]
    below = fmean((bisect_left(passed, each) + bisect_right(passed, each)) / 2 for each in failed)
    return below / len(passed)


def calibration_error(predictions):
    """How far the risk is from the share that failed, on average over ten bands of risk."""
    gaps = [0.0] * 10
    for each in predictions:
        gaps[min(int(each.risk * 10), 9)] += each.risk - (not each.passed)
    return sum(map(abs, gaps)) / len(predictions)


def figures(replays):
    runs = [each for one in replays for each in one]
    high = [not each.passed for each in runs if each.risk >= HIGH_RISK]
    return {
        "AUROC": fmean(map(auroc, replays)),
        "steps": auroc(runs, "steps"),
        "failed": fmean(not each.passed for each in runs),
        "risk": fmean(each.risk for each in runs),
        "cal.err": calibration_error(runs),
        "precision": fmean(high) if high else float("nan"),
        "recall": sum(high) / sum(not each.passed for each in runs),
        "trust": fmean((each.trust - each.passed) ** 2 for each in runs),
    }


def report(sets):
    """Print the figures, and say whether any missed its floor."""
    missed = False
    print("\nAUROC of risk, and of steps alone; share failed, mean risk and calibration error;")
    print("precision and recall of `high`; Brier score of trust")
    for setting, (cases, outcomes) in SETTINGS.items():
        rows = {name: figures(replays[setting]) for name, replays in sets.items()}
        columns = list(next(iter(rows.values())))
        rows["mean"] = {column: fmean(row[column] for row in rows.values()) for column in columns}
        print(f"\n{'with ' + setting:<16}" + "".join(f"{column:>10}" for column in columns))
        for name, row in rows.items():
            key = (name, outcomes) if cases else None
            short = row["AUROC"] < LEAST_AUROC.get(key, 0) or row["trust"] > MOST_BRIER.get(key, 1)
            missed |= short
            print(f"{name:<16}" + "".join(f"{x:>10.3f}" for x in row.values()) + "  MISSED" * short)
    for name, replays in sets.items():
        counted = {
            setting: [[each for each in one if each.tokens] for one in replays[setting]]
            for setting in SETTINGS
        }
        if len({each.passed for each in counted["both"][0]}) == 2:
            runs = counted["both"][0]
            print(f"\n{name}, {len(runs)} runs with tokens: alone {auroc(runs, 'tokens'):.3f}")
            for setting, each in counted.items():
                print(f"risk with {setting} {fmean(map(auroc, each)):.3f}")
    return missed


def hold_out(sets):
    """Score each set with weights that were fitted on the others."""

    def without(left_out):
        others = (replays for name, replays in sets.items() if name != left_out)
        return fit([one for replays in others for setting in replays.values() for one in setting])

    held_out = {}
    for name, replays in sets.items():
        print(f"without {name}:", weights := without(name))
        held_out[name] = {
            setting: [[each.under(weights) for each in one] for one in replays[setting]]
            for setting in replays
        }
    print("with all sets:", without(None), "\nshipped:", final_risk.WEIGHTS)
    return held_out


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--shuffle", type=int, metavar="SEED", help="replay in this one order")
    options = parser.parse_args()
    files = options.files or sorted(DATA.glob("*.jsonl"))
    if not files:
        parser.error(f"there are no recorded runs in {DATA}; name some files")
    for path in files:
        if len({record["passed"] for record in load(path)}) < 2:
            parser.error(f"{path} needs both passed and failed runs")
    seeds = [options.shuffle] if options.files or options.shuffle is not None else SEEDS
    sets = {path.stem: replay_all(path, seeds) for path in files}
    return int(report(sets if options.files else hold_out(sets)))


if __name__ == "__main__":
    sys.exit(main())
