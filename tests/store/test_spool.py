"""What a process cannot write before it ends reaches the store through the next one."""

import shutil
import signal
import sqlite3
import threading
from contextlib import closing, contextmanager

import pytest

import wakeline
from tests.store.contract import count, counter, ids
from tests.store.support import run_row, select, start_python
from tests.support.receiver import HttpReceiver
from wakeline._runtime import faults
from wakeline.store import active, engine, spool, writer
from wakeline.store import store as store_module

PRELUDE = """
import signal, sys, wakeline
from wakeline.store import store
store.LEAVE_WAIT = 0
wakeline.instrument(metrics=False, prices={"model": {"input": 1.0, "output": 2.0}})
if True:"""


@pytest.fixture
def target(tmp_path, monkeypatch):
    monkeypatch.setattr(store_module, "LEAVE_WAIT", 0)
    monkeypatch.setenv("WAKELINE_STORE", str(path := tmp_path / "store.db"))
    active.configure(path)
    active.reset()
    return path


@contextmanager
def locked(target):
    with closing(sqlite3.connect(target)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


def leave(target, *jobs):
    """End this process's use of the store while it is locked. Returns the spool's files."""
    with locked(target):
        store = active.configure(target)
        for job in jobs:
            store.later(job)
        active.reset()
    return list(store.engine.spool.iterdir())


@pytest.mark.parametrize(
    ("ending", "code"), [("", 0), ("signal.raise_signal(signal.SIGTERM)", -signal.SIGTERM)]
)
def test_a_lock_that_outlasts_the_exit_loses_nothing(ending, code, target):
    program = f"""
    with wakeline.workflow("deploy"), wakeline.agent("planner"):
        with wakeline.model("model", provider="test") as call:
            call.usage(input=1000, output=100)
    {ending}
    """
    with HttpReceiver(listening=False) as receiver:
        with locked(target):
            child = start_python(PRELUDE + program, store=target, endpoint=receiver.url)
            child.finish(code, quiet=False)
        assert "for the next process" in child.errors
        assert "dropping spans" not in child.errors

        [run] = wakeline.list_runs(agent="deploy")
        assert (run.status, run.cost) == ("completed", pytest.approx(0.0012))
        assert len(wakeline.get_trace(run.id).spans) == 3
        assert [commit.run_id for commit in wakeline.list_commits()] == [run.id]
        with active.require().reading() as tx:
            evidence = tx.query("SELECT agent, ending FROM evidence ORDER BY agent")
        assert evidence == [("deploy", "clean"), ("planner", "clean")]
        assert not list(active.require().engine.spool.iterdir())

        receiver.listen()
        start_python(PRELUDE + " wakeline.flush()", store=target, endpoint=receiver.url).finish()
    assert len(receiver.spans()) == 3


def test_a_run_whose_end_is_in_the_spool_is_not_continued_as_a_crash(target):
    program = """
    with wakeline.context(run_id="job"), wakeline.agent("a"):
        print(flush=True)
        input()
    """
    with start_python(PRELUDE + program, store=target) as child:
        child.stdout.readline()
        with locked(target):
            print(file=child.stdin, flush=True)
            child.finish(quiet=False)
    refused = pytest.raises(wakeline.InvalidTransition, match="completed")
    with refused, wakeline.context(run_id="job"), wakeline.agent("a"):
        pass


def test_a_file_that_outlives_its_commit_is_not_written_again(target, tmp_path):
    [file] = leave(target, count, count)
    shutil.copy(file, tmp_path / "copy")
    assert counter(active.configure(target)) == 2
    shutil.copy(tmp_path / "copy", file)
    assert (counter(active.require()), file.exists()) == (2, False)


def test_a_refused_write_takes_no_other_with_it(target):
    leave(target, count, lambda tx: tx.execute("DELETE FROM nowhere"), count)
    assert (counter(active.configure(target)), faults.drops["writes"]) == (2, 1)
    faults.forget()


def test_a_damaged_file_is_reported_and_kept_and_holds_up_no_other(target, caplog):
    [file] = leave(target, count)
    (damaged := file.with_name(f"0{file.name}")).write_bytes(file.read_bytes()[:-5])
    assert (counter(active.configure(target)), damaged.exists()) == (1, True)
    assert f"cannot read the writes in {damaged}" in caplog.text


def test_a_full_spool_counts_what_it_refuses(target, monkeypatch):
    monkeypatch.setattr(spool, "MAX_BYTES", -1)
    (target.parent / "store.db-processes" / "spool").mkdir(parents=True)
    assert (leave(target, count), faults.drops["writes"]) == ([], 1)


def test_an_exit_that_overtakes_a_slow_writer_writes_each_job_once(target, monkeypatch):
    monkeypatch.setattr(writer, "JOBS_PER_BATCH", 2)
    monkeypatch.setattr(writer, "RETRY_AFTER", 0.01)
    store, begun, go_on = active.configure(target), threading.Event(), threading.Event()
    stuck = []

    def slow(tx):
        if not stuck:
            stuck.append(threading.current_thread())
            begun.set()
            go_on.wait(60)

    store.save_run(run_row("a"))
    for job in (slow, count, count, count):
        store.later(job)
    assert begun.wait(60)
    active.reset()
    go_on.set()
    stuck[0].join(60)
    store = active.configure(target)
    assert counter(store) == 3
    with store.reading() as tx:
        assert ids(select(tx)) == ["a"]
    assert not faults.contained_errors


def test_a_queue_that_is_emptied_between_two_batches_is_no_error(target, monkeypatch):
    monkeypatch.setattr(writer, "JOBS_PER_BATCH", 1)
    store = active.configure(target)
    # As a finaliser does that reads the store.
    store.writer.add(engine.Job(count, then=lambda stored: store.writer.drain(10)))
    store.later(count)
    assert (counter(store), list(faults.contained_errors)) == (2, [])
