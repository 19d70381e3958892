"""What watching costs, against a plain walk of the same tree in the same run.

python benchmarks/ledger.py
"""

import asyncio
import os
import statistics
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import wakeline

FILES = 10_000
ROUNDS = 40
MOST_TIME = 2.0  # times a walk before the call and another after it
MOST_GROWTH = 1.5  # in peak memory, from the smallest file to the largest
MOST_CROWDING = 12.0  # in processor time, from ten runs that watch one folder to fifty


def walk(folder):
    with os.scandir(folder) as entries:
        for entry in entries:
            entry.stat(follow_symlinks=False)
            if entry.is_dir(follow_symlinks=False):
                walk(entry.path)


def timed(function, *arguments):
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def time_ratio(root, folders):
    for index in range(FILES):
        path = root / f"package{index % folders}" / f"module{index}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"value = {index}\n" * 100)

    def edit(number):
        path.write_text(f"value = {-number}\n")

    def plain(number):
        walk(root)
        edit(number)
        walk(root)

    watched = wakeline.tool("edit", watch=root)(edit)
    with wakeline.agent("benchmark") as run:
        first = timed(watched, 1)
        pairs = [(timed(plain, 2 * n), timed(watched, 2 * n + 1)) for n in range(1, ROUNDS + 1)]
    assert len(wakeline.inspect(run.id).changes) == ROUNDS + 1
    walks, calls = (statistics.median(times) for times in zip(*pairs, strict=True))
    ratio = statistics.median(call / walked for walked, call in pairs)
    print(
        f"{FILES:,} files in {folders:>5,} folders: two walks {walks * 1000:4.0f} ms, "
        f"watched call {calls * 1000:4.0f} ms, ratio {ratio:.2f} (first call {first:.1f} s)"
    )
    return ratio


def peak_memory(root, mebibytes):
    """Python's peak over the backup, an edit and the rollback of one file."""
    root.mkdir()
    path = root / "data.bin"
    with path.open("wb") as file:
        for _ in range(mebibytes):
            file.write(os.urandom(2**20))
    tracemalloc.start()
    with wakeline.agent("benchmark", watch=root) as run, path.open("r+b") as file:
        file.write(b"edited")
    assert len(wakeline.rollback(run.id).restored) == 1
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 2**20


async def crowd(root, runs):
    """The processor time of runs that watch one folder at once, and write a file each."""
    root.mkdir()
    together = asyncio.Barrier(runs)

    async def write(number):
        async with wakeline.agent("benchmark", watch=root):
            await together.wait()
            (root / f"{number}.txt").write_text(str(number))

    started = time.process_time()
    await asyncio.gather(*map(write, range(runs)))
    wakeline.flush()
    return time.process_time() - started


def crowd_ratio(folder):
    def cost(runs, number):
        return asyncio.run(crowd(folder / f"crowd{runs}-{number}", runs))

    cost(1, 0)  # imports
    ratio = statistics.median(cost(50, number) / cost(10, number) for number in range(5))
    print(f"Fifty runs that watch one folder cost {ratio:.1f} times what ten do")
    return ratio


def main(folder):
    os.environ["WAKELINE_DATA_DIR"] = str(folder / "data")
    wakeline.instrument(store=folder / "wakeline.db")
    ratios = [time_ratio(folder / f"tree{folders}", folders) for folders in (1000, 100, 1)]
    peak_memory(folder / "imports", 1)
    peaks = {size: peak_memory(folder / f"file{size}", size) for size in (1, 32, 512)}
    for size, peak in peaks.items():
        print(f"A file of {size:>3} MiB: peak memory {peak:.2f} MiB")
    crowding = crowd_ratio(folder)
    wakeline.shutdown()
    flat = peaks[512] <= peaks[1] * MOST_GROWTH
    return max(ratios) <= MOST_TIME and flat and crowding <= MOST_CROWDING


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        met = main(Path(temporary))
    sys.exit(0 if met else "A target was missed.")
