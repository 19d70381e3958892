"""One contender's process. It works only when it is given a turn, and reports its CPU time."""

import json
import os
import socket
import sys
import time
from itertools import count, islice

import contenders
import workload

_numbers = count()
_answers = os.fdopen(os.dup(1), "w", buffering=1)


def answer(value=None):
    _answers.write(json.dumps(value) + "\n")


def stay_on_loopback():
    """Not an audit hook, which would be called, and timed, for much besides sockets."""
    resolve = socket.getaddrinfo

    def only_the_sink(host, *args, **kwargs):
        if host != "127.0.0.1":
            print(f"a contender tried to reach {host}", file=sys.stderr, flush=True)
            os._exit(1)
        return resolve(host, *args, **kwargs)

    socket.getaddrinfo = only_the_sink


def in_turns(calls, turn):
    for done in range(calls):
        if done % turn == 0:
            answer()
            if not sys.stdin.readline():
                os._exit(1)
        yield next(_numbers)


def on_a_roomy_stack(function):
    """CPython keeps frames in 16 KiB chunks, and maps a new one for each call that crosses an edge.

    A loop that happens to sit there is up to eight times slower, and a wrapper's frame more or less
    decides whose does. A huge frame gets a chunk with room for all that it calls.
    """
    function.__code__ = function.__code__.replace(co_stacksize=70_000)
    return function


def time_block(contender, call, calls, turn, run_length):
    """Seconds of CPU on all threads, until the last span is delivered."""
    numbers = in_turns(calls, turn)

    def support():
        for number in islice(numbers, run_length or calls):
            call(number)

    support.__name__ += f"_{run_length}"  # or a long run would be an anomaly among short ones
    run = contender.agent(support) if run_length else support
    started = time.process_time()
    for _ in range(calls // (run_length or calls)):
        run()
    contender.flush()
    return time.process_time() - started


@on_a_roomy_stack
def main(name, sink, content, everything):
    sys.stdout = open(os.devnull, "w")  # noqa: SIM115, PTH123  (some greet the user)
    stay_on_loopback()
    # What the client itself loads on first use is no contender's cost.
    chat = workload.prepare("chat", None)
    chat(0)
    started = time.process_time()
    contender = getattr(contenders, name)(sink, content, everything)
    ready = time.process_time()
    chat(0)
    contender.flush()
    answer({"ready": ready - started, "delivered": time.process_time() - started})
    prepared = {}
    for line in sys.stdin:
        work, *sizes = json.loads(line)
        if work not in prepared:
            prepared[work] = workload.prepare(work, contender, sink)
        answer(time_block(contender, prepared[work], *sizes))


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
