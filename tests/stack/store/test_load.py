"""Bursts, crowds, outages and sudden deaths, on real servers."""

import signal
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import wakeline
from tests.stack.rig.process import Server, eventually, fetch, free_address
from tests.store.support import ROOT
from tests.support.commands import cli
from tests.support.internals import query
from tests.support.receiver import HANG, HttpReceiver

pytestmark = pytest.mark.timeout(600)
sqlite = pytest.mark.parametrize("target", ["sqlite"], indirect=True)
both = pytest.mark.parametrize("target", ["sqlite", "postgres"], indirect=True)


def count(table):
    return query(f"SELECT COUNT(*) FROM {table}")[0][0]


def succeed(*arguments):
    result = cli(*arguments)
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize(
    ("target", "protocol", "threads"),
    [("sqlite", "grpc", 8), ("postgres", "http", 1)],
    indirect=["target"],
)
def test_a_burst_is_all_stored_and_all_delivered(
    protocol, threads, start, collector, trace_sink, service
):
    env = {"OTEL_SERVICE_NAME": service, "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}
    url = getattr(collector, f"{protocol}_url")
    growth, _ = start("burst", 50_000, threads, endpoint=url, env=env).finish().split()
    assert float(growth) < 100
    assert (count("spans"), count("outbox")) == (50_000, 0)
    eventually(lambda: len(trace_sink.spans(service)) >= 50_000)
    assert Counter(Counter(span.span_id for span in trace_sink.spans(service)).values()) == {
        1: 50_000
    }


@sqlite
@pytest.mark.parametrize("fault", ["refuses", "never answers"])
def test_spans_that_a_collector_missed_all_arrive_later(fault, start):
    with HttpReceiver(listening=fault != "refuses") as receiver:
        receiver.answer = HANG
        output = start("burst", 10_000, endpoint=receiver.url).finish(quiet=False)
        assert float(output.split()[0]) < 100
        receiver.answer = None
        if fault == "refuses":
            receiver.listen()
        succeed("export")
    assert len({span.span_id for span in receiver.spans()}) == count("spans") == 10_000
    assert count("outbox") == 0


@sqlite
@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_a_running_process_outlives_a_restart_of_the_real_collector(
    protocol, target, collector, trace_sink, service, monkeypatch
):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
    wakeline.instrument(service, endpoint=getattr(collector, f"{protocol}_url"), metrics=False)
    collector.stop()
    try:
        with wakeline.agent("during the outage"):
            pass
        assert not wakeline.flush(2)
    finally:
        collector.start()
    [span] = eventually(lambda: trace_sink.spans(service))
    assert span.name == "invoke_agent during the outage"


@sqlite
def test_nothing_acknowledged_is_lost_to_a_hundred_kills(start):
    quiet = {"PYTHONWARNINGS": "ignore::DeprecationWarning"}
    lines = start("victims", 100, env=quiet).finish().splitlines()

    assert query("PRAGMA integrity_check") == [("ok",)]
    told = defaultdict(set)
    for what, run_id in map(str.split, lines):
        told[what].add(run_id)
    tables = {"checkpoint": "checkpoints", "change": "changes"}
    for what, table in (tables | {"request": "approvals", "decision": "decisions"}).items():
        assert len(told[what]) > 100
        assert told[what] <= {run_id for (run_id,) in query(f"SELECT run_id FROM {table}")}
    steps = Counter(run_id for (run_id,) in query("SELECT run_id FROM spans WHERE name = 'step'"))
    assert steps.total() > 100
    assert not wakeline.list_runs(status="running")
    assert {run.reason for run in wakeline.list_runs(status="failed")} == {"crashed"}
    succeed("verify")


@both
def test_a_kill_costs_at_most_the_last_second_of_spans_and_the_rest_is_delivered(start):
    with HttpReceiver() as receiver:
        receiver.answer = 503
        child = start("spans_until_killed", endpoint=receiver.url)
        first = child.stdout.readline()
        time.sleep(2.5)
        died = time.time()
        child.kill()
        due = sum(float(line.split()[2]) < died - 1 for line in [first, *child.stdout])
        child.wait()
        assert count("spans") >= due > 0
        receiver.answer = None
        wakeline.instrument(endpoint=receiver.url, metrics=False)
        assert wakeline.flush()
    assert len(receiver.spans()) >= due


@both
def test_eight_processes_on_one_store_keep_exact_totals(start):
    children = [start("contend", 50) for _ in range(8)]
    for child in children:
        assert child.stdout.readline() == "ready\n"
    for child in children:
        print(file=child.stdin, flush=True)
    for child in children:
        child.finish()
    stats = wakeline.agent_stats("worker")
    assert (stats.runs, stats.success_rate) == (400, 1)
    totals = "SELECT SUM(input_tokens), SUM(cost) FROM"
    assert query(f"{totals} runs") == query(f"{totals} spans") == [(40_000, pytest.approx(0.048))]
    tables = ("spans", "checkpoints", "changes", "evidence")
    assert [count(table) for table in tables] == [1200, 400, 400, 400]
    succeed("verify")


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGQUIT], ids=["shutdown", "crash"])
def test_a_restart_of_postgres_under_load(how, start, postgres):
    def tell(word):
        print(word, file=child.stdin, flush=True)
        return child.stdout.readline().split()

    with HttpReceiver() as receiver:
        child = start("steady", endpoint=receiver.url)
        assert tell("ask")[0] == "ApprovalRequired"
        time.sleep(1)
        postgres.stop(how)
        try:
            refusal, runs_before = tell("ask")
            exported = len(receiver.spans())
            eventually(lambda: len(receiver.spans()) > exported + 500)
            assert refusal == "StoreError"
            assert int(tell("ask")[1]) > int(runs_before)
        finally:
            postgres.start()
        assert tell("ask")[0] == "ApprovalRequired"
        flushed, runs, drops = tell("stop")
        child.finish(quiet=False)
    assert (flushed, drops) == ("True", "0")
    assert wakeline.agent_stats("worker").runs == int(runs)
    assert not wakeline.list_runs(agent="worker", status="failed")
    assert count("spans") == len(receiver.spans()) >= int(runs) * 5
    assert count("approvals") == 2
    assert len(child.errors.splitlines()) == 1, child.errors


@both
def test_gunicorn_with_preload_delivers_every_request_once(target, tmp_path):
    address = free_address()
    command = [Path(sys.executable).with_name("gunicorn"), "--preload", "-w", 3, "-b", address]
    with HttpReceiver() as receiver:
        env = {"WAKELINE_ENDPOINT": receiver.url, "PYTHONPATH": str(ROOT), "HOME": str(tmp_path)}
        command.append("tests.stack.store.workloads:preloaded()")
        server = Server(tmp_path, command, env=env)
        server.is_ready = lambda: "Booting worker" in server.log.read_text()
        with server, ThreadPoolExecutor(6) as pool:
            workers = set(pool.map(fetch, (f"http://{address}/{n}" for n in range(200))))
    expected = sorted(["start-up", *(f"request {n}" for n in range(200))])
    assert len(workers) > 1
    assert receiver.names() == [f"invoke_agent {name}" for name in expected]
    assert (
        sorted(run.agent for run in wakeline.list_runs(status="completed", limit=999)) == expected
    )


@sqlite
def test_live_objects_and_threads_level_off(start):
    """Resident memory also follows the longest queue so far, so the benchmark watches that."""
    with HttpReceiver() as receiver:
        lines = start("soak", 2500, endpoint=receiver.url).finish().splitlines()
    _, objects, threads, drops = zip(*(map(float, line.split()) for line in lines), strict=True)
    assert min(objects[-2:]) - objects[5] < 500  # over 750 runs or more
    assert (threads[-1], drops[-1]) == (threads[2], 0)
    assert count("spans") == 25_000
