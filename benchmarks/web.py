"""Do the pages stay quick as runs and history grow? `python -m benchmarks.web`.

It times whole requests to a real `wakeline serve`, in turns, and takes each page's best time.
"""

import shutil
import sys
import tempfile
import time
from contextlib import ExitStack
from math import inf
from urllib.request import Request, urlopen

import wakeline
from benchmarks import history
from tests.web.server import TOKEN, serving
from wakeline.web.rendering import STATIC

MOST_FOR_A_RUN, MOST_FOR_THE_LIST, MOST_BYTES = 3, 2, 300_000
SEARCHES = [
    "",
    "?status=failed",
    "?agent=agent+1",
    "?label=tenant%3D2",
    "?order=cost",
    "?order=risk",
    "?order=duration",
]


def record_runs(path):
    """Half of the steps are model calls. A nested run has ten steps, and is one of them."""
    wakeline.instrument(store=path, capture_content=True, prices={"m": {"input": 1, "output": 2}})

    def take(steps):
        for number in range(steps):
            if number % 2:
                wakeline.tool("look_up")(lambda key: "found " * 50)(number)
                continue
            with wakeline.model("m") as call:
                call.messages(input="asked " * 200, output="answered " * 50)
                call.usage(1000, 100)

    for steps in 100, 10_000:
        with wakeline.context(run_id=f"flat-{steps}"), wakeline.agent("flat"):
            take(steps)
        with wakeline.context(run_id=f"nested-{steps}"), wakeline.agent("nested"):
            for _ in range(steps // 10):
                with wakeline.agent("inner"):
                    take(9)
    wakeline.flush(600)
    wakeline.shutdown()


def seconds(address):
    started = time.perf_counter()
    with urlopen(Request(address, headers={"authorization": f"Bearer {TOKEN}"})) as response:
        response.read()
    return time.perf_counter() - started


def is_within(most, name, small, large):
    best = {small: inf, large: inf}
    for _ in range(20):
        best = {address: min(so_far, seconds(address)) for address, so_far in best.items()}
    ratio = best[large] / best[small]
    print(f"{ratio:5.2f}  {best[small] * 1000:5.1f} ms to {best[large] * 1000:5.1f} ms  {name}")
    return ratio <= most


def main(store=None):
    """`store` may be the URL of an empty PostgreSQL database, for the long runs."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        stores = store or f"{folder}/runs.db", f"{folder}/day.db", f"{folder}/history.db"
        record_runs(stores[0])
        history.record_a_day(stores[1])
        shutil.copy(stores[1], stores[2])
        history.add_days(stores[2], range(1, 100))
        runs, day, whole = (stack.enter_context(serving(WAKELINE_STORE=each)) for each in stores)

        print("A run of 10,000 steps, against one of 100:")
        held = [
            is_within(
                MOST_FOR_A_RUN,
                f"{shape}, page {page}",
                f"{runs}/runs/{shape}-100",
                f"{runs}/runs/{shape}-10000?page={page}",
            )
            for shape in ("flat", "nested")
            for page in (1, 80)
        ]
        print("The list on 100,000 runs, against 1,000:")
        held += [
            is_within(MOST_FOR_THE_LIST, f"/{query}", f"{day}/{query}", f"{whole}/{query}")
            for query in SEARCHES
        ]
    size = sum(file.stat().st_size for file in STATIC.values())
    print(f"Static files: {size / 1000:.1f} kB")
    return not all(held) or size > MOST_BYTES


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
