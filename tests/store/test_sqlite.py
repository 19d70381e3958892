"""The contract on SQLite, and what can go wrong with a file."""

import itertools
import os
import shutil
import sqlite3
import stat
import sys
import threading
import time
from contextlib import closing

import pytest

from tests.store.contract import Contract, count, counter, ids, put
from tests.store.support import run_row, select, start_python
from tests.support.receiver import until
from wakeline._runtime import faults
from wakeline.schema.errors import ConfigurationError, StoreError
from wakeline.store import active, run_table, writer
from wakeline.store import store as store_module


@pytest.fixture(autouse=True)
def fresh(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("WAKELINE_STORE", raising=False)
    active.reset()
    faults.forget()
    yield
    active.reset()


@pytest.fixture
def target(tmp_path):
    return tmp_path / "data" / "store.db"


@pytest.fixture
def store(target):
    return active.configure(target)


def stored(store):
    with store.reading() as tx:
        return sorted(ids(select(tx)))


class TestContract(Contract):
    pass


def test_reading_creates_nothing_and_writing_makes_a_private_folder(tmp_path):
    store = active.current()
    assert stored(store) == []
    assert not (tmp_path / ".wakeline").exists()
    put(store, run_row("a"))
    assert stored(store) == ["a"]
    folder = tmp_path / ".wakeline"
    assert (folder / ".gitignore").read_text() == "*\n"
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (folder, folder / "wakeline.db")]
    assert modes == [0o700, 0o600]
    with store.reading() as tx:
        assert tx.one("PRAGMA journal_mode") == ("wal",)


def test_the_nearest_store_upward_is_used(tmp_path, monkeypatch):
    location = active.configure().location
    active.reset()
    (tmp_path / "a" / "b").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "a" / "b")
    assert active.current().location == location == str(tmp_path / ".wakeline" / "wakeline.db")
    assert active.configure(tmp_path).location == location
    assert active.configure(tmp_path / ".wakeline").location == location


@pytest.mark.parametrize("word", ["false", "Off", " 0 "])
def test_the_store_can_be_switched_off(word, monkeypatch):
    monkeypatch.setenv("WAKELINE_STORE", word)
    assert active.current() is None
    with pytest.raises(StoreError, match="WAKELINE_STORE"):
        active.require()


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("file/store.db", "cannot be written"),
        ("mysql://u:hunter2@host/db", "not mysql://"),
        ("host=h password=hunter2", "postgresql://"),
        ("Host=h;Password=hunter2", "postgresql://"),
        ('"postgresql://u:hunter2@host/db"', "no quotes"),
        ("jdbc:postgresql://host/db?password=hunter2", "no quotes or prefix"),
        ("Postgresql:/u:hunter2@host/db", "postgresql://"),
        ("u:hunter2@host/db", "postgresql://"),
        ("postgresql://u:hunter2@127.0.0.1:1/db?sslmode=on", "invalid sslmode"),
        ("postgresql://u:hunter2@127.0.0.1:1/db?connect_timeout=x", "connect_timeout"),
        ("postgresql://u:hunter2@x@/db", "percent-encoded"),
        ("postgresql://u:hunter2/x@127.0.0.1/db", "percent-encoded"),
        ("postgresql://u:hunter2%zz@127.0.0.1/db", "percent-encoded"),
        (":memory:", "store=False"),
        (7, "not int"),
    ],
)
def test_an_unusable_target_names_its_cause_and_no_password(bad, cause, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ConfigurationError, match=cause) as caught:
        active.configure(bad)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("path", ["me@work/a.db", "12:30/me@work.db", "postgres/host.db"])
def test_a_path_may_look_a_little_like_an_address(path, tmp_path):
    assert active.configure(f"./{path}").location == str(tmp_path / path)


def test_a_change_to_what_is_found_creates_no_store(tmp_path):
    store = active.current()
    with store.transaction(create=False) as tx:
        assert select(tx) == []
    assert not (tmp_path / ".wakeline").exists()
    store.save_run(run_row("a"))
    with store.transaction(create=False) as tx:
        run_table.put(tx, run_table.get(tx, "a")._replace(id="b"))
    assert stored(store) == ["a", "b"]


def test_no_caller_waits_for_a_store_that_was_down_unless_it_needs_the_lasting_key(target):
    key = active.configure(target).key
    active.reset()
    healthy = target.read_bytes()
    target.write_bytes(b"down" * 1000)
    store = active.configure(target)
    with pytest.raises(StoreError, match="corrupt"):
        store.lasting_key()
    target.write_bytes(healthy)
    assert store.key != key
    assert store.lasting_key() == key == store.key


def test_an_unusable_default_is_only_reported(tmp_path, caplog):
    (tmp_path / ".wakeline").touch()
    store = active.configure()
    store.save_run(run_row("a"))
    assert not store.flush()
    assert len(store.key) == 32
    [warning] = caplog.messages
    assert "cannot be written" in warning


def test_another_programs_database_is_left_alone(tmp_path):
    with closing(sqlite3.connect("shop.db")) as shop:
        shop.execute("CREATE TABLE orders (id)")
    before = (tmp_path / "shop.db").read_bytes()
    with pytest.raises(ConfigurationError, match="not a wakeline store"):
        active.configure("shop.db")
    assert (tmp_path / "shop.db").read_bytes() == before


@pytest.mark.parametrize("spared", [0, 100, 4096])
def test_a_corrupt_file_is_reported_once_and_never_overwritten(spared, store, target, caplog):
    put(store, run_row("old"))
    active.reset()
    healthy = target.read_bytes()
    target.write_bytes(corrupt := healthy[:spared] + b"\xa5" * (len(healthy) - spared))
    store = active.configure(target)
    store.save_run(run_row("new"))
    assert not store.flush()
    assert not store.flush()
    with pytest.raises(StoreError, match="corrupt"):
        put(store, run_row("refused"))
    [warning] = caplog.messages
    assert "corrupt" in warning
    assert target.read_bytes() == corrupt

    target.rename("kept.db")
    assert stored(store) == ["new"]


@pytest.mark.parametrize("delete", [os.remove, lambda path: shutil.rmtree(path.parent)])
def test_a_deleted_store_is_made_anew(delete, store, target, caplog):
    put(store, run_row("old"))
    delete(target)
    put(store, run_row("new", status="running", ended_ns=None))
    active.reset()
    with active.configure(target).reading() as tx:
        assert [(row.id, row.status) for row in select(tx)] == [("new", "running")]
    [warning] = caplog.messages
    assert "deleted" in warning


def test_a_lock_holds_up_no_queued_write_and_loses_none(store, target, caplog, monkeypatch):
    monkeypatch.setattr(writer, "REPORT_LOCK_AFTER", 0)
    with closing(sqlite3.connect(target)) as other:
        other.execute("BEGIN IMMEDIATE")
        store.save_run(run_row("a"))
        store.later(count)
        with pytest.raises(StoreError, match="locked"), store.transaction(wait=0.1):
            pass
        until(lambda: caplog.messages)
        assert not store.flush(0.1)
    assert (stored(store), counter(store)) == (["a"], 1)
    [warning] = caplog.messages
    assert "locked" in warning


def test_a_long_reader_holds_up_no_writer(store, target):
    with closing(sqlite3.connect(target)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM runs").fetchall()
        assert put(store, run_row("a")) == [True]


def test_what_waits_for_a_store_is_bounded_and_losses_are_counted(store, target, monkeypatch):
    monkeypatch.setattr(writer, "MAX_WAITING_RUNS", 10)
    monkeypatch.setattr(writer, "MAX_WAITING_JOBS", 10)
    with closing(sqlite3.connect(target)) as other:
        other.execute("BEGIN IMMEDIATE")
        for number in range(100):
            store.save_run(run_row(str(number)))
            store.later(count)
    assert 10 <= len(stored(store)) == 100 - faults.drops["runs"] <= 20
    assert 10 <= counter(store) == 100 - faults.drops["writes"] <= 20


def test_a_full_disk_is_reported_once_and_outlived(target):
    child = start_python(
        """
        import resource
        from tests.store.support import run_row, select
        from wakeline.store import active
        store = active.configure()
        resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, resource.RLIM_INFINITY))
        for number in range(3):
            store.save_run(run_row(str(number), state="x" * 500_000))
            print(store.flush())
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        with store.reading() as tx:
            print(len(select(tx)))
        """,
        store=target,
    )
    assert child.finish(quiet=False).split() == ["False", "False", "False", "3"]
    [warning] = child.errors.splitlines()
    assert "full" in warning


def test_a_read_only_store_can_be_read_and_refuses_the_rest(store, target):
    put(store, run_row("a"))
    active.reset()
    target.chmod(0o444)
    target.parent.chmod(0o555)
    child = start_python(
        """
        import ctypes, os
        from tests.store.support import run_row, select
        from wakeline.schema.errors import ConfigurationError
        from wakeline.store import active
        if os.geteuid() == 0:  # give up the capabilities with which root ignores permissions
            libc = ctypes.CDLL(None)
            assert libc.capset((ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)()) == 0
        store = active.current()
        store.save_run(run_row("b"))
        with store.reading() as tx:
            print([row.id for row in select(tx)], store.flush())
        try:
            active.configure()
        except ConfigurationError as error:
            print(error)
        """,
        store=target,
    )
    read, refusal = child.finish(quiet=False).splitlines()
    target.parent.chmod(0o700)
    assert read == "['a'] False"
    assert "read-only" in refusal
    assert "dropping runs" in child.errors


def test_a_large_store_is_pointed_out_once(store, caplog, monkeypatch):
    monkeypatch.setattr(store_module, "LARGE", 1000)
    monkeypatch.setattr(store_module, "UPKEEP_EVERY", 0.01)
    for name in "ab":
        store.save_run(run_row(name))
        assert store.flush()
        time.sleep(0.02)
    [warning] = caplog.messages
    assert "wakeline cleanup" in warning


def test_queued_writes_arrive_unasked_and_closing_ends_the_thread(store, target):
    before = set(threading.enumerate())
    store.save_run(run_row("a"))
    with closing(sqlite3.connect(target)) as other:
        until(lambda: other.execute("SELECT id FROM runs").fetchall() == [("a",)])
    active.reset()
    until(lambda: set(threading.enumerate()) <= before)


@pytest.mark.parametrize("line", range(1, 9))
def test_a_change_is_kept_whenever_it_comes_while_the_row_is_taken(store, line):
    lines = itertools.count(1)

    def change_at_the_line(frame, event, _):
        if event == "line" and next(lines) == line:
            store.save_run(run_row("a", revision=2, cost=5.0))
        return change_at_the_line if frame.f_code.co_name == "_take_rows" else None

    store.save_run(run_row("a", revision=1))
    before = sys.gettrace()
    sys.settrace(change_at_the_line)
    try:
        store.writer.drain(10)
    finally:
        sys.settrace(before)
    if next(lines) == 1:
        pytest.skip("the writer's thread came first")
    assert store.flush()
    with store.reading() as tx:
        assert run_table.get(tx, "a").cost == 5


def test_upkeep_does_not_go_on_after_closing(store, monkeypatch):
    steps = []

    def stay_alive():
        steps.append("started")
        time.sleep(0.1)
        steps.append("ended")

    monkeypatch.setattr(store.engine, "stay_alive", stay_alive)
    store.save_run(run_row("a"))
    until(lambda: steps)
    active.reset()
    assert steps == ["started", "ended"]
