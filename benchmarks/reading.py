"""Do searches and cost tables stay cheap as history grows? `python -m benchmarks.reading`."""

import os
import shutil
import sys
import tempfile
import time
import tracemalloc
from contextlib import redirect_stdout
from functools import partial
from math import inf
from pathlib import Path

import wakeline
from benchmarks import history
from wakeline.cli.app import app

MOST = 2
FILTERS = [
    *[{}, {"agent": "agent 1"}, {"status": "failed"}, {"user_id": 3}, {"user_id": "nobody"}],
    *[{"labels": {"tenant": 2}}, {"labels": {"tenant": "nobody"}}, {"tool": "tool 1"}],
    *[{"model": "m", "min_cost": 0.015}, {"outcome": "none"}, {"ended_since": "12h"}],
    {"since": "5d", "until": "4d", "order": "cost"},
    *[{"tool": "none such"}, {"model": "none such"}, {"min_cost": 5}, {"order": "cost"}],
]
QUESTIONS = {
    **{f"runs {each}": partial(wakeline.list_runs, limit=50, **each) for each in FILTERS},
    "one day's costs": partial(wakeline.costs, by=["tenant", "model"], since="5d", until="4d"),
}


def cpu_seconds(work):
    started = time.process_time()
    work()
    return time.process_time() - started


def peak_bytes_of_listing_all():
    with Path(os.devnull).open("w") as nowhere, redirect_stdout(nowhere):
        tracemalloc.start()
        app(["runs", "--all", "--json"], standalone_mode=False)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return peak


def measure(path, found):
    os.environ["WAKELINE_STORE"] = path
    for name, ask in QUESTIONS.items():
        found[name] = min(found.get(name, inf), *(cpu_seconds(ask) for _ in range(3)))
    if (name := "memory of listing all runs") not in found:
        found[name] = peak_bytes_of_listing_all()
    wakeline.shutdown()


def main():
    small, large = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        tenth, whole = f"{folder}/tenth.db", f"{folder}/whole.db"
        history.record_a_day(tenth)
        shutil.copy(tenth, whole)
        history.add_days(tenth, range(1, 10))
        history.add_days(whole, range(1, 100))
        for _ in range(3):  # in turns, so that both meet the same load
            measure(tenth, small)
            measure(whole, large)
    print("100,000 runs and a million calls, against a tenth of that:")
    for name, figure in large.items():
        shown = f"{figure / 2**20:.1f} MiB" if "memory" in name else f"{figure * 1000:.1f} ms"
        print(f"{figure / small[name]:5.2f}  {shown:>10}  {name}")
    return any(large[name] > MOST * small[name] for name in large)


if __name__ == "__main__":
    sys.exit(main())
