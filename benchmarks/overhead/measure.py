"""The three measurements: CPU added to a call, its growth with a run's length, and start-up."""

from collections import defaultdict
from contextlib import ExitStack, contextmanager

from rows import RUN_LENGTHS, TOOL, TRACES
from turns import Block, Process, take_turns


@contextmanager
def _started(processes):
    with ExitStack() as stack:
        running = [stack.enter_context(process) for process in processes]
        for process in running:
            process.wait_until_ready()
        yield running


def added_cpu(sink, rows, names, blocks):
    """For rows of one mode, in fresh processes: {(row, contender): microseconds in each block}."""
    mode = rows[0].mode
    names = [n for n in names if n == "wakeline" or any(n in row.peers for row in rows)]
    samples = defaultdict(list)
    with _started(Process(name, mode, sink) for name in ("twin", *names)) as running:
        twin, *contenders = running
        for row in rows:
            take_turns(dict.fromkeys(running, row.block.warm_up()))
            for _ in range(blocks):
                for contender in contenders:
                    traced, plain = take_turns({contender: row.block, twin: row.block})
                    samples[row, contender.name].append(traced - plain)
    return samples


def other_request(sink, block, blocks):
    """For each block, the microseconds of a request with wakeline and without."""
    with _started(Process(name, TRACES, sink) for name in ("wakeline", "twin")) as running:
        take_turns(dict.fromkeys(running, block.warm_up()))
        return [take_turns(dict.fromkeys(running, block)) for _ in range(blocks)]


def by_run_length(sink, mode, longest):
    """One process for each length of run makes tool calls: {length: microseconds a call}."""
    lengths = [length for length in RUN_LENGTHS if length <= longest]
    totals = [max(length, longest // 5) for length in lengths]
    blocks = [Block("tool", n, n // 100, length) for n, length in zip(totals, lengths, strict=True)]
    with _started(Process("wakeline", mode, sink) for _ in lengths) as running:
        take_turns(dict.fromkeys(running, TOOL))
        return dict(zip(lengths, take_turns(dict(zip(running, blocks, strict=True))), strict=True))


def start_up(sink, setups, times):
    """For each (contender, mode): {(stage, contender, mode): milliseconds in each start}."""
    samples = defaultdict(list)
    for _ in range(times):
        for name, mode in setups:
            with Process(name, mode, sink) as process:
                for stage, seconds in process.wait_until_ready().items():
                    samples[stage, name, mode].append(seconds * 1e3)
    return samples
