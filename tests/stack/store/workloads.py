"""Programs that put a store under load: `python workloads.py NAME [ARGUMENTS]`.

The stack tests check what they leave behind, and benchmarks/durability.py measures them.
"""

import gc
import itertools
import os
import random
import signal
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import wakeline
from wakeline._runtime import faults
from wakeline.otlp import encoding

PRICES = {"model": {"input": 1.0, "output": 2.0}}


def say(*words):
    os.write(1, f"{' '.join(map(str, words))}\n".encode())  # one write, so never half a line


def memory(field):
    """Megabytes, from Linux's own accounts."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


@wakeline.tool
def step(number):
    return number


@wakeline.tool(approval=True)
def refund(order):
    return order


def ask_model():
    with wakeline.model("model", provider="test") as call:
        call.usage(input=100, output=10)


@wakeline.agent("worker")
def one_run(steps=3):
    ask_model()
    for number in range(steps):
        step(number)


def burst(spans, threads=1):
    """Prints the growth of memory. It does not flush: the exit has to."""
    before = memory("VmRSS")

    @wakeline.agent("burst")
    def share(_):
        for number in range(spans // threads - 1):
            step(number)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(share, range(threads)))
    say(memory("VmHWM") - before, time.time())


def until_killed():
    """Prints each thing once wakeline has acknowledged it."""
    for _ in itertools.count():
        with suppress(wakeline.ApprovalRequired), wakeline.agent("victim") as run:
            for number in range(3):
                step(number)
            wakeline.checkpoint({"at": run.id})
            say("checkpoint", run.id)
            wakeline.record_change("api", "orders")
            say("change", run.id)
            try:
                refund(run.id)
            except wakeline.ApprovalRequired as stop:
                say("request", run.id)
                wakeline.approve(stop.approval_id)
                say("decision", run.id)
                raise


def victims(count):
    """Forks them, which is quicker than starting them, and kills each at a random moment."""
    chance = random.Random(count)
    with suppress(wakeline.ApprovalRequired), wakeline.agent("warm-up"):
        wakeline.record_change("api", "orders")
        refund("order")
    for _ in range(count):
        if not (victim := os.fork()):
            try:
                until_killed()
            finally:
                traceback.print_exc()
                os._exit(1)
        time.sleep(chance.uniform(0, 0.4))
        os.kill(victim, signal.SIGKILL)
        os.waitpid(victim, 0)


def spans_until_killed():
    """No transaction here hurries the queue along."""
    with wakeline.agent("victim") as run:
        for number in itertools.count():
            step(number)
            say("span", run.id, time.time())
            time.sleep(0.002)


def contend(runs):
    say("ready")
    input()
    for number in range(runs):
        with wakeline.agent("worker"):
            ask_model()
            step(number)
            wakeline.checkpoint(number)
            wakeline.record_change("api", "orders")


def steady():
    """Runs agents until a line arrives. Each line before it asks for an approval."""
    done, count = threading.Event(), 0

    def load():
        nonlocal count
        while not done.wait(0.005):
            one_run()
            count += 1

    thread = threading.Thread(target=load)
    thread.start()
    while input() == "ask":
        try:
            with wakeline.agent("asker"):
                refund("order")
        except wakeline.WakelineError as error:
            say(type(error).__name__, count)
    done.set()
    thread.join()
    say(wakeline.flush(30), count, sum(faults.drops.values()))


def soak(runs):
    """Prints the memory and live objects after each tenth. Every run has new ids, and some fail."""
    for number in range(1, runs + 1):
        labels = wakeline.context(user_id=f"u{number}", conversation_id=f"c{number}")
        with suppress(ValueError), labels, wakeline.agent(f"agent-{number % 2}"):
            ask_model()
            for each in range(8):
                step(each)
            if number % 3 == 0:
                raise ValueError
        if number % (runs // 10) == 0:
            wakeline.flush(60)
            encoding._span_attributes.clear()  # it fills and empties in turn, which hides a leak
            gc.collect()
            objects, threads = sys.getallocatedblocks(), threading.active_count()
            say(memory("VmRSS"), objects, threads, sum(faults.drops.values()))


def runs_and_exit(count):
    """Waits for a line first, so that many can start together. It does not flush."""
    say("ready")
    input()
    for _ in range(count):
        one_run()


def application(environ, start_response):
    """For gunicorn."""
    with wakeline.agent(f"request {environ['PATH_INFO'][1:]}"):
        start_response("200 OK", [])
    return [b"%d" % os.getpid()]


def preloaded():
    wakeline.instrument()
    with wakeline.agent("start-up"):
        return application


if __name__ == "__main__":
    wakeline.instrument(prices=PRICES)
    globals()[sys.argv[1]](*map(int, sys.argv[2:]))
