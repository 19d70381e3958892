"""Do the scores stay cheap as runs grow long and stores grow large? Prints ratios."""

import tempfile
import time
from pathlib import Path

import wakeline
from wakeline.pipeline import run_scores

AGENTS, CASES = 10, 500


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


def add_runs(count):
    for index in range(count):
        with wakeline.context(case=str(index % CASES)), wakeline.agent(f"agent {index % AGENTS}"):
            look_up(index % 7)
    wakeline.flush(600)


def cpu_seconds(work, *arguments):
    started = time.process_time()
    work(*arguments)
    return time.process_time() - started


def ranking_seconds():
    return min(cpu_seconds(wakeline.top_agents, "success_rate") for _ in range(3))


def main():
    with tempfile.TemporaryDirectory() as folder:
        wakeline.instrument(store=Path(folder, "long.db"))
        long, short = scoring_per_call(100_000), scoring_per_call(100)
        print(f"risk at call 100,000 against call 100: {long / short:.2f} ({long * 1e6:.1f} µs)")
        wakeline.shutdown()

        wakeline.instrument(store=Path(folder, "many.db"))
        add_runs(10_000)
        few = ranking_seconds()
        add_runs(90_000)
        many = ranking_seconds()
        print(f"top_agents at 100,000 runs against 10,000: {many / few:.1f} ({many:.2f} s)")
        wakeline.shutdown()


if __name__ == "__main__":
    main()
