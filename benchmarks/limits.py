"""What a limit adds to a call, and whether that grows with the store.

    python benchmarks/limits.py [--stored 1000000] [--calls 300]

Two SQLite stores get a thousand and `--stored` calls, spread over the present month up to now, as
spans and as a limit's usage. Rounds of model calls then alternate between the stores, under that
limit and under none. Each figure is the lowest of its rounds' medians.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import wakeline
from wakeline.gates.metering import Allowance
from wakeline.store import active, meters, rule_tables
from wakeline.store.spans import SpanRow

ROUNDS = 5
FEW = 1000
MOST = 1.3


def use(store: Path) -> None:
    wakeline.instrument(store=store, integrations=[], prices={"m": {"input": 1, "output": 1}})


def call(plan: str) -> float:
    with wakeline.context(labels={"tenant": "acme", "plan": plan}):
        started = time.perf_counter()
        with wakeline.model("m") as model:
            model.usage(input=10, output=10)
        return time.perf_counter() - started


def fill(store: Path, calls: int) -> None:
    """One real call, then copies of it."""
    use(store)
    wakeline.set_limit("month", per="month", cost=10**6, each="tenant", where={"plan": "limited"})
    call("limited")
    wakeline.flush()
    copied = ", ".join(name for name in SpanRow._fields if name not in ("seq", "started_ns"))
    with active.require().transaction() as tx:
        tx.execute(
            f"""WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)
            INSERT INTO spans (started_ns, written_ns, {copied})
            SELECT started_ns + i, written_ns, {copied} FROM n, spans WHERE seq = 1""",
            [calls - 1],
        )
        allowance = Allowance.of(rule_tables.limits(tx)[0], "acme", now := int(time.time()))
        steps = min(calls, 10_000)  # more than a month has quarters of an hour
        each = calls // steps
        for step in range(steps):
            at = allowance.start + (now - allowance.start) * step // steps
            meters.add(tx, allowance.meter, at, meters.Usage(20_000 * each, 20 * each, each))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stored", type=int, default=10**6)
    parser.add_argument("--calls", type=int, default=300)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        few, many, bare = (Path(folder, f"{name}.db") for name in ("few", "many", "bare"))
        fill(few, FEW)
        fill(many, options.stored)
        cases = {
            f"limited, after {FEW:,} calls": (few, "limited"),
            f"limited, after {options.stored:,} calls": (many, "limited"),
            "beside a limit that does not cover it": (few, "other"),
            "in a store with no limit": (bare, "other"),
        }
        best = dict.fromkeys(cases, float("inf"))
        for _ in range(ROUNDS):
            for name, (store, plan) in cases.items():
                use(store)
                median = statistics.median(call(plan) for _ in range(options.calls))
                best[name] = min(best[name], median)
        wakeline.shutdown()
    for name, seconds in best.items():
        print(f"{name:<42}{seconds * 1e6:8.1f} µs")
    small, large, *_ = best.values()
    print(f"{'large store / small store':<42}{large / small:8.2f}")
    if large / small > MOST:
        raise SystemExit(f"a limited call must not grow by more than {MOST} times")


if __name__ == "__main__":
    main()
