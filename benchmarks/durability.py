"""The store and the outbox under load and under faults. Exits 1 if a target is missed.

python -m benchmarks.durability [span_cost] [burst] [exit_delay] [kill] [scale] [scale_postgres]
[soak] [contention]
"""

import itertools
import os
import random
import sqlite3
import statistics
import sys
import tempfile
import time
import timeit
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

import wakeline
from tests.stack.rig.postgres import Postgres
from tests.stack.store import workloads
from tests.store.support import start_python
from tests.support.receiver import HANG, HttpReceiver
from wakeline.otlp.endpoint import resolve
from wakeline.otlp.span_queue import SpanQueue
from wakeline.store import active
from wakeline.store.migrations import MIGRATIONS

RUNS = (10_000, 100_000)  # of ten spans each
CONTENTION_ROUNDS = 10

start = partial(start_python, Path(workloads.__file__))
missed = []


def report(what, figure, most):
    print(f"{what:<68}{figure:>8.2f}   at most {most:g}", flush=True)
    if figure > most:
        missed.append(what)


def count_spans(store):
    with closing(sqlite3.connect(store)) as connection:
        return connection.execute("SELECT COUNT(*) FROM spans").fetchone()[0]


def chat_spans(count):
    tracer = TracerProvider(shutdown_on_exit=False).get_tracer("benchmark")
    for _ in range(count):
        attributes = {
            "wakeline.kind": "model",
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": "gpt-4o",
            "gen_ai.response.model": "gpt-4o-2024-08-06",
            "gen_ai.response.id": f"chatcmpl-{os.urandom(12).hex()}",
            "gen_ai.response.finish_reasons": ["stop"],
            "gen_ai.usage.input_tokens": random.randrange(100_000),
            "gen_ai.usage.output_tokens": random.randrange(1000),
            "wakeline.cost": random.random(),
            "server.address": "api.openai.com",
            "server.port": 443,
        }
        span = tracer.start_span("chat gpt-4o", attributes=attributes)
        span.end()
        yield span


def span_cost(folder):
    """CPU of all threads from a span's end to its delivery. The receiver is another process."""
    code = """
        from tests.support.receiver import HttpReceiver
        with HttpReceiver() as receiver:
            print(receiver.url, flush=True)
            input()
            print(len(receiver.spans()))
    """
    size, rounds = 500, 30
    with start_python(code, store="off") as receiver:
        url = receiver.stdout.readline().strip()
        sdk = BatchSpanProcessor(OTLPSpanExporter(f"{url}/v1/traces"))
        alone = SpanQueue(None, resolve(url))
        stored = SpanQueue(active.configure(folder / "cost.db"), resolve(url))
        contenders = {
            "the SDK": (sdk.on_end, sdk.force_flush),
            "export": (alone.add, partial(alone.flush, 30)),
            "export and store": (stored.add, partial(stored.flush, 30)),
        }
        costs = {name: [] for name in contenders}
        for _ in range(rounds):
            for name, (add, flush) in contenders.items():
                spans = list(chat_spans(size))
                started = time.process_time()
                for span in spans:
                    add(span)
                flush()
                costs[name].append((time.process_time() - started) / size * 1e6)
        sdk.shutdown()
        alone.close(1)
        stored.close(1)
        print(file=receiver.stdin, flush=True)
        assert int(receiver.finish()) == size * rounds * len(contenders)
    cost = {name: statistics.median(each) for name, each in costs.items()}
    for name in ("export", "export and store"):
        what = f"CPU a span, {name}: {cost[name]:.0f} us over the SDK's {cost['the SDK']:.0f} us"
        report(what, cost[name] / cost["the SDK"], 1)


def burst(folder):
    for threads in (1, 8):
        store = folder / f"burst-{threads}.db"
        with HttpReceiver() as receiver:
            child = start("burst", "50000", str(threads), store=store, endpoint=receiver.url)
            growth = float(child.finish().split()[0])
        lost = 100_000 - count_spans(store) - len({span.span_id for span in receiver.spans()})
        report(f"50,000 spans on {threads} thread(s): not stored or not delivered", lost, 0)
        report(f"50,000 spans on {threads} thread(s): growth of memory, MB", growth, 100)


def exit_delay(folder):
    def seconds_to_exit(endpoint):
        delays = []
        for _ in range(3):
            child = start("burst", "1000", store=folder / "exit.db", endpoint=endpoint)
            done = float(child.finish(quiet=False).split()[1])
            delays.append(time.time() - done)
        return statistics.median(delays)

    usual = seconds_to_exit("")
    for fault in ("refuses", "never answers"):
        with HttpReceiver(listening=fault != "refuses") as receiver:
            receiver.answer = HANG
            delay = seconds_to_exit(receiver.url) - usual
            report(f"The collector {fault}: seconds added to the exit", delay, 2)
            receiver.answer = None
            if fault == "refuses":
                receiver.listen()
            start("burst", "1", store=folder / "exit.db", endpoint=receiver.url).finish()
        lost = 3001 - len({span.span_id for span in receiver.spans()})
        report(f"The collector {fault}: spans that did not arrive later", lost, 0)


def kill(folder):
    worst, chance = 0, random.Random(1)
    for number in range(100):
        store = folder / f"kill-{number}.db"
        with start("spans_until_killed", store=store) as child:
            first = child.stdout.readline()
            time.sleep(chance.uniform(0, 1.2))
            died = time.time()
            child.kill()
            ends = [float(line.split()[2]) for line in [first, *child.stdout]]
        worst = max([worst, *(died - ended for ended in ends[count_spans(store) :])])
    report("100 kills: age of the oldest span lost, seconds", worst, 1)


def contention(folder):
    """Sixteen processes make a store, write 50 runs each and exit, while every core is busy."""
    whole = """SELECT COUNT(*) FROM runs JOIN evidence ON evidence.run_id = runs.id
        WHERE status = 'completed' AND (SELECT COUNT(*) FROM spans WHERE run_id = runs.id) = 5"""
    with ExitStack() as running:
        for _ in range(os.cpu_count()):
            running.enter_context(start_python("while True: pass", store="off"))
        for number in range(1, CONTENTION_ROUNDS + 1):
            path = folder / f"contention-{number}.db"
            writers = [
                running.enter_context(start("runs_and_exit", "50", store=path)) for _ in range(16)
            ]
            for writer in writers:
                writer.stdout.readline()
            for writer in writers:
                print(file=writer.stdin, flush=True)
            for writer in writers:
                writer.finish(quiet=False)
            with active.configure(path).reading() as tx:
                [(kept,)] = tx.query(whole)
            spooled = sum("for the next process" in writer.errors for writer in writers)
            faults = sum("Traceback" in w.errors or "dropping" in w.errors for w in writers)
            what = f"16 processes, round {number}, of which {spooled} spooled"
            report(f"{what}: runs lost of 800", 800 - kept, 0)
            report(f"{what}: processes with errors", faults, 0)


def fill(store, runs):
    """One real run of ten spans, copied under new ids, times and agents. Returns a copy's id."""
    wakeline.instrument(store=store)
    workloads.one_run(steps=8)
    wakeline.shutdown()
    copies = [(n, os.urandom(16).hex()) for n in range(1, runs)]
    changed = dict.fromkeys(("id", "root_id", "run_id", "trace_id"), "new_id")
    changed |= {name: f"{name} - n * 1000000000" for name in ("started_ns", "ended_ns")}
    changed |= {"agent": "'agent-' || (n % 20)"}
    with closing(sqlite3.connect(":memory:")) as schema:
        schema.executescript(";".join(itertools.chain(*MIGRATIONS)))
        columns = {
            table: [row[1] for row in schema.execute(f"PRAGMA table_info({table})")]
            for table in ("runs", "spans", "evidence")
        }
    columns["spans"].remove("seq")
    with active.configure(store).transaction() as tx:
        tx.execute("CREATE TEMP TABLE copies (n BIGINT, new_id TEXT)")
        tx.insert("copies", copies)
        for table, names in columns.items():
            values = ", ".join(changed.get(name, name) for name in names)
            tx.execute(f"CREATE TEMP TABLE one AS SELECT * FROM {table}")
            into = f"{table} ({', '.join(names)})"
            tx.execute(f"INSERT INTO {into} SELECT {values} FROM copies CROSS JOIN one")
            tx.execute("DROP TABLE one")
        assert tx.one("SELECT COUNT(*) FROM spans") == (runs * 10,)
    wakeline.cleanup()  # PostgreSQL gathers its statistics, as autovacuum would have
    return copies[len(copies) // 2][1]


def compare_sizes(engine, stores):
    samples = {store: fill(store, runs) for store, runs in zip(stores, RUNS, strict=True)}
    queries = {
        "inspect": (wakeline.inspect, 1.5),
        "list_runs": (lambda _: wakeline.list_runs(), 1.5),
        "list_runs of an agent": (lambda _: wakeline.list_runs(agent="agent-3"), 1.5),
        "list_runs of a status": (lambda _: wakeline.list_runs(status="failed"), 1.5),
        "top_agents": (lambda _: wakeline.top_agents(), 10),
    }
    for name, (query, most) in queries.items():
        times = {store: [] for store in stores}
        for _ in range(5):
            for store, run_id in samples.items():
                active.configure(store)
                times[store] += timeit.repeat(partial(query, run_id), number=1, repeat=3)
        small, large = (min(each) * 1000 for each in times.values())
        what = f"{engine}, {name}: {large:.1f} ms over {small:.1f} ms at a tenth"
        report(what, large / small, most)


def scale(folder):
    compare_sizes("SQLite", [folder / f"{runs}.db" for runs in RUNS])


def scale_postgres(folder):
    with Postgres(folder) as server:
        compare_sizes("PostgreSQL", [server.new_database() for _ in RUNS])
        wakeline.shutdown()


def soak(folder):
    with HttpReceiver() as receiver:
        receiver.answer = 200  # accepts, and keeps nothing
        child = start("soak", "100000", store=folder / "soak.db", endpoint=receiver.url)
        lines = [[float(word) for word in line.split()] for line in child.stdout]
        child.finish(quiet=False)
    memory = [line[0] for line in lines]
    print("Memory after each 10,000 runs, MB:", *(f"{each:.0f}" for each in memory))
    report("100,000 runs: growth of memory over the second half, MB", memory[-1] - memory[4], 10)
    report("100,000 runs: spans not stored", 1_000_000 - count_spans(folder / "soak.db"), 0)


if __name__ == "__main__":
    every = span_cost, burst, exit_delay, kill, scale, scale_postgres, soak, contention
    parts = {part.__name__: part for part in every}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))
            wakeline.shutdown()
    sys.exit(f"Missed: {'; '.join(missed)}" if missed else 0)
