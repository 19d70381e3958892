"""Where wakeline's time goes in one row: the caller's by folder, and each background thread's.

It samples, since a tracing profiler would make much of small functions, and miss cold caches.
"""

import os
import signal
import tempfile
import threading
import time
from collections import Counter
from contextlib import chdir
from itertools import count, islice
from pathlib import Path

import contenders
import workload

import wakeline

BLOCKS = 40
INTERVAL = 0.0007
OWNERS = ("wakeline", "openai", "httpx", "workload")
CLIENT = "the client or the tool itself"


def microseconds(sink, row):
    """{part: microseconds of CPU a call}. It runs in this process, with no twin."""
    with tempfile.TemporaryDirectory(prefix="wakeline-bench-") as folder, chdir(folder):
        for name in [name for name in os.environ if name.startswith(("WAKELINE_", "OTEL_"))]:
            del os.environ[name]  # none of the user's stores or endpoints
        contender = contenders.wakeline(sink.url("breakdown"), *row.mode)
        call, numbers = workload.prepare(row.block.work, contender), count()
        length = row.block.run_length

        def support():
            for number in islice(numbers, length or row.block.calls):
                call(number)

        run = contender.agent(support) if length else support

        def block():
            for _ in range(row.block.calls // (length or row.block.calls)):
                run()
            contender.flush()

        block()
        before = _thread_seconds()
        files = _sample(block)
        seconds = _thread_seconds() - before
        wakeline.shutdown()
    callers = seconds.pop(threading.main_thread().name)
    for part, samples in _parts(files, Path(wakeline.__file__).parent).items():
        seconds[part] = callers * samples / files.total()
    return {part: each / BLOCKS / row.block.calls * 1e6 for part, each in seconds.most_common()}


def _sample(block):
    """Counts samples by the file of the innermost frame that one of the `OWNERS` has."""
    files = Counter()

    def note(_, frame):
        if frame and frame.f_code is threading.Condition.wait.__code__:  # this uses no CPU
            return
        while frame and not frame.f_globals.get("__name__", "").startswith(OWNERS):
            frame = frame.f_back
        files[frame and frame.f_code.co_filename] += 1

    signal.signal(signal.SIGALRM, note)
    signal.setitimer(signal.ITIMER_REAL, INTERVAL, INTERVAL)
    for _ in range(BLOCKS):
        block()
    signal.setitimer(signal.ITIMER_REAL, 0)
    return files


def _parts(files, package):
    parts = Counter()
    for file, samples in files.items():
        ours = file and Path(file).is_relative_to(package)
        parts[f"{Path(file).parent.relative_to(package)}/" if ours else CLIENT] += samples
    return parts


def _thread_seconds():
    return Counter(
        {
            thread.name: time.clock_gettime(time.pthread_getcpuclockid(thread.ident))
            for thread in threading.enumerate()
            if thread.name.startswith("wakeline-") or thread is threading.main_thread()
        }
    )
