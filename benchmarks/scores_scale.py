"""Do the scores stay cheap as runs grow long and stores grow large? Prints ratios.

python -m benchmarks.scores_scale
"""

import argparse
import os
import tempfile
import time
import tracemalloc
from contextlib import suppress
from functools import partial
from pathlib import Path

import wakeline
from tests.scores.made_up import store_runs
from tests.stack.rig.postgres import Postgres
from tests.support import internals
from wakeline.pipeline import run_scores

ROUNDS = 7
SHAPE = {  # of the store: each option's default and meaning
    "agents": (10, "how many agents"),
    "cases": (500, "how many cases"),
    "nested": (0.1, "the share of runs that are inside another"),
    "remote": (0.0, "the share of nested runs that ran in another process"),
    "scored": (0.0, "the share of runs that have each of two named scores"),
}
# What one would write by hand for each agent's success, cost and durations.
BARE = """SELECT runs.agent, COUNT(*), SUM(cost), AVG(seconds), MAX(seconds),
    SUM(COALESCE(passed, CASE status WHEN 'completed' THEN 1 ELSE 0 END)) {}
    FROM runs LEFT JOIN outcomes ON run_id = id GROUP BY runs.agent"""
# `top_agents` gives these too. SQLite has no such function.
PERCENTILES = "".join(
    f", percentile_cont(ARRAY[0.5, 0.9, 0.95, 0.99]) WITHIN GROUP (ORDER BY {column})"
    for column in ("cost", "seconds")
)


@wakeline.tool
def look_up(key):
    return key


def scoring_per_call(calls):
    """The least seconds that revising the risk takes, over the last 30 calls of a run."""
    take, times = run_scores.take, []

    def timed(run, call):
        started = time.perf_counter()
        alarm = take(run, call)
        times.append(time.perf_counter() - started)
        return alarm

    run_scores.take = timed
    with wakeline.context(case="long"), wakeline.agent(f"of {calls}"):
        for key in range(calls):
            look_up(key)
    run_scores.take = take
    return min(times[-30:])


def with_server(pid):
    """Our CPU time, and that of a server and its children, living or ended."""
    ticks = 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields = stat.read_text().rpartition(")")[2].split()
            if pid in (stat.parent.name, fields[1]):
                ticks += sum(map(int, fields[11:15]))
    return time.process_time() + ticks / os.sysconf("SC_CLK_TCK")


def peak_megabytes(work):
    work()
    tracemalloc.start()
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 1e6


def ranking(engine, store, shape, aggregates, clock=time.process_time):
    """With ten agents or fewer all are returned, so every run is read for its percentiles."""
    wakeline.instrument(store=store)
    memory = []
    for seed, count in enumerate((10_000, 90_000)):
        store_runs(count, **shape, seed=seed)
        internals.store().engine.compact()  # PostgreSQL gathers its statistics
        memory.append(peak_megabytes(wakeline.top_agents))
    works = {name: partial(internals.query, sql) for name, sql in aggregates.items()}
    works["top_agents"] = wakeline.top_agents
    seconds = dict.fromkeys(works, 0.0)
    for _ in range(ROUNDS):
        for name, work in works.items():
            started = clock()
            work()
            seconds[name] += (clock() - started) / ROUNDS
    ours = seconds.pop("top_agents")
    print(f"{engine}: top_agents on 100,000 runs takes {ours:.2f} s of CPU")
    for name, bare in seconds.items():
        print(f"  against {name}: {ours / bare:.1f}")
    few, many = memory
    print(f"  Python's peak memory against 10,000 runs: {many / few:.1f} ({many:.1f} MB)")
    wakeline.shutdown()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, (default, meaning) in SHAPE.items():
        parser.add_argument(f"--{name}", type=type(default), default=default, help=meaning)
    shape = vars(parser.parse_args())
    bare = {"a bare aggregate": BARE.format("")}
    with tempfile.TemporaryDirectory() as folder:
        wakeline.instrument(store=Path(folder, "long.db"))
        long, short = scoring_per_call(100_000), scoring_per_call(100)
        print(f"risk at call 100,000 against call 100: {long / short:.2f} ({long * 1e6:.1f} µs)")
        wakeline.shutdown()
        ranking("SQLite", Path(folder, "many.db"), shape, bare)
    with tempfile.TemporaryDirectory() as folder, Postgres(Path(folder)) as server:
        pid = Path(folder, "data/postmaster.pid").read_text().split()[0]
        ranking(
            "PostgreSQL",
            server.new_database(),
            shape,
            bare | {"the same with percentiles": BARE.format(PERCENTILES)},
            partial(with_server, pid),
        )


if __name__ == "__main__":
    main()
