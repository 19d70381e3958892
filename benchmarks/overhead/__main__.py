"""Measure the CPU that wakeline and its peers add to an application. See docs/performance.md."""

import argparse
import os
import platform
import sys
from collections import defaultdict
from importlib.metadata import version

import breakdown
import measure
import report
from rows import EVERYTHING, OTHER_REQUESTS, PEERS, ROWS, RUN_LENGTHS, STARTS, TRACES
from sink import Sink

CONTENDERS = ("wakeline", *PEERS)
PARTS = (*ROWS, "other-request", "start", "flat")
# A row that is close to its target, on either side, gets this many times more samples.
MORE_IF_CLOSE = 3
LEGEND = """\
Each figure is a median, with its quartiles. The ratio is wakeline's to the cheapest peer's.
Calls are made inside an agent run, and only traces are sent, unless the row says otherwise.
Langfuse records the content of model calls in every row, since it has no switch for that."""


def parse_arguments():
    parser = argparse.ArgumentParser(prog="make bench ARGS=", description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=CONTENDERS)
    parser.add_argument(
        "--quick", action="store_true", help="a third of the blocks, and runs of up to 10,000"
    )
    parser.add_argument(
        "--release", action="store_true", help="measure against the last release, not the peers"
    )
    parser.add_argument("--profile", choices=ROWS, help="show where wakeline's time goes instead")
    return parser.parse_args()


def calls(sink, rows, names, rounds):
    # One process can be a little faster than another all its life, so each round starts new ones.
    samples = defaultdict(lambda: defaultdict(list))

    def add_round(alike, contenders):
        for (row, name), found in measure.added_cpu(sink, alike, contenders, blocks=5).items():
            samples[row][name] += found

    for number in range(1, rounds + 1):
        print(f"round {number} of {rounds}", file=sys.stderr)
        for mode in dict.fromkeys(row.mode for row in rows):
            add_round([row for row in rows if row.mode == mode], names)
    for row in rows:
        if report.is_close(samples[row], row.target):
            print(f"{row.title}: close to its target, so more rounds", file=sys.stderr)
            for _ in range(MORE_IF_CLOSE * rounds):
                add_round([row], ["wakeline", report.cheapest_peer(samples[row])])
    lines = [(row.title, samples[row], row.target) for row in rows]
    return report.against_peers("µs added", lines, names)


def start(sink, rows, names, rounds):
    def setups(row, contenders):
        return [(name, row.mode) for name in contenders if name in ("wakeline", *row.peers)]

    distinct = dict.fromkeys(setup for row in rows for setup in setups(row, names))
    times = 1 + 3 * rounds
    found, lines = measure.start_up(sink, distinct, times), []
    for row in rows:
        samples = {name: found[row.stage, name, mode] for name, mode in setups(row, names)}
        if report.is_close(samples, row.target):
            pair = setups(row, ["wakeline", report.cheapest_peer(samples)])
            more = measure.start_up(sink, pair, MORE_IF_CLOSE * times)
            for name, mode in pair:
                samples[name] += more[row.stage, name, mode]
        lines.append((row.title, samples, row.target))
    return report.against_peers("ms of CPU", lines, names)


def other_requests(sink, rounds):
    pairs = defaultdict(list)
    for _ in range(4 * rounds):  # two processes that run the same code differ by up to 2%
        for title, block in OTHER_REQUESTS.items():
            pairs[title] += measure.other_request(sink, block, blocks=2)
    return report.other_requests(pairs)


def flat(sink, longest):
    modes = {"traces only": TRACES, "everything on": EVERYTHING}
    return report.flatness(
        {title: measure.by_run_length(sink, mode, longest) for title, mode in modes.items()}
    )


def main():
    options, sink = parse_arguments(), Sink()
    if row := ROWS.get(options.profile):
        report.shares(row.title, breakdown.microseconds(sink, row), apart=breakdown.CLIENT)
        return 0
    names, rounds = list(dict.fromkeys(options.contenders)), 1 if options.quick else 3
    print(
        f"Python {platform.python_version()}, openai {version('openai')}, "
        f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}\n{LEGEND}",
        flush=True,
    )
    holds = True
    rows, starts = [row for key, row in ROWS.items() if key in options.rows], STARTS
    if options.release:
        names, against = ["wakeline", "release"], {"peers": ("release",), "target": 1}
        rows, starts = ([row._replace(**against) for row in some] for some in (rows, starts))
    if rows:
        holds &= calls(sink, rows, names, rounds)
    if "other-request" in options.rows and "wakeline" in names:
        holds &= other_requests(sink, rounds)
    if "start" in options.rows:
        holds &= start(sink, starts, names, rounds)
    if "flat" in options.rows and "wakeline" in names:
        holds &= flat(sink, RUN_LENGTHS[-2 if options.quick else -1])
    return 0 if holds else 1


sys.exit(main())
