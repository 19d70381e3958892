"""Watching changes no lock, time or byte, and its backups are the state from just before a run."""

import mmap
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest

import wakeline
from tests.ledger.trees import (
    changes_of,
    names,
    posix_only,
    start_python,
    summary,
    watched,
)
from tests.support.commands import cli
from wakeline.ledger import file_access
from wakeline.ledger.open_files import _descriptors, _processes
from wakeline.ledger.scan import has_settled

pytestmark = posix_only
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs O_NOATIME or /proc")
fcntl = pytest.importorskip("fcntl")

TRY_LOCK = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)"


def is_locked(path):
    tried = subprocess.run([sys.executable, "-S", "-c", TRY_LOCK, path], stderr=subprocess.PIPE)
    return b"BlockingIOError" in tried.stderr


def let_settle(path):
    while not has_settled(path.stat().st_ctime, time.time()):
        time.sleep(0.01)


def test_nothing_that_reads_a_file_drops_its_lock(work):
    notes = work / "notes.txt"
    with notes.open("a", buffering=1) as file:
        assert not is_locked(notes)
        fcntl.lockf(file, fcntl.LOCK_EX)
        run_id = watched(work, lambda: file.write("agent\n"), (work / "new").touch)
        assert is_locked(notes)
        assert wakeline.preflight(work).rehearsal.passed
        assert "+agent" in cli("changes", run_id, "--diff").stdout
        assert cli("changes", run_id, "--markdown").exit_code == 0
        result = wakeline.rollback(run_id, force=True)
        assert (names(result.restored), names(result.conflicts)) == (["new"], ["notes.txt"])
        assert is_locked(notes)


def test_a_lock_taken_in_the_middle_of_a_read_stays(work):
    big = work / "big"
    big.write_bytes(bytes(2**20))
    chunks = file_access.read_chunks(str(big))
    size = len(next(chunks))
    with big.open("a") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        assert size + sum(map(len, chunks)) == 2**20
        assert is_locked(big)


def test_rows_committed_beside_another_process_survive_a_watch(work):
    other = "import sqlite3; d = sqlite3.connect('app.db'); d.execute('insert into t values (1)')"
    with closing(sqlite3.connect(work / "app.db", isolation_level=None)) as db:
        db.executescript("pragma journal_mode = wal; create table t(x)")
        for _ in range(3):
            watched(work, lambda: db.execute("insert into t values (1)"))
            subprocess.run([sys.executable, "-c", other + "; d.commit(); d.close()"], cwd=work)
    with closing(sqlite3.connect(work / "app.db")) as db:
        assert db.execute("select count(*) from t").fetchone() == (6,)


@linux_only
def test_no_time_of_a_file_or_folder_moves(work):
    def times():
        return [(s.st_atime_ns, s.st_mtime_ns, s.st_ctime_ns) for s in map(os.stat, paths)]

    paths = [work / "src", work / "src/app.py", work / "notes.txt"]
    for path in paths:
        os.utime(path, (1, 2))  # so old that any read would renew it
    before = times()
    run_id = watched(work, (work / "new").touch)
    assert wakeline.preflight(work).rehearsal.passed
    assert names(wakeline.rollback(run_id).restored) == ["new"]
    assert times() == before


@pytest.fixture(params=["disk", "memory"])
def folder(request, work):
    if request.param == "disk":
        yield work
    elif not Path("/dev/shm").is_dir():
        pytest.skip("needs a tmpfs")
    else:
        with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
            yield Path(name).resolve()


@linux_only
@pytest.mark.parametrize("neighbours", [0, 70])
def test_edits_through_a_mapping_are_backed_up_and_recorded(folder, neighbours):
    path = folder / "mapped"
    path.write_bytes(b"." * 100)
    for number in range(neighbours):
        (folder / str(number)).touch()
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as view:
        view[:3] = b"one"
        let_settle(path)
        watched(folder, lambda: None)
        view[:3] = b"two"
        let_settle(path)
        run_id = watched(folder, lambda: view.write(b"run"))
        assert summary(run_id) == [("edit", "mapped")]
        assert names(wakeline.rollback(run_id, force=True).conflicts) == ["mapped"]
    wakeline.rollback(run_id)
    assert path.read_bytes()[:4] == b"two."


@linux_only
def test_a_mapping_that_is_read_before_it_is_written(folder):
    def count():
        with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as view:
            view[0] += 1

    path = folder / "counter"
    path.write_bytes(bytes(8))
    let_settle(path)
    watched(folder, lambda: None)
    count()
    wakeline.rollback(watched(folder, path.unlink))
    assert path.read_bytes()[0] == 1


@pytest.mark.parametrize("watch_on", ["tool", "agent"])
def test_a_call_is_refused_if_a_backup_has_no_room(work, monkeypatch, watch_on):
    real = shutil.disk_usage(work)
    watched(work, lambda: None)
    tool = wakeline.tool("delete", watch=work if watch_on == "tool" else None)(Path.unlink)
    with wakeline.agent("a", watch=work if watch_on == "agent" else None) as run:
        with monkeypatch.context() as patch:
            patch.setattr(shutil, "disk_usage", lambda _: real._replace(free=2**20))
            (work / "notes.txt").write_text("the only copy")
            with pytest.raises(wakeline.StoreError, match=r"notes\.txt.*No space"):
                tool(work / "notes.txt")
        tool(work / "notes.txt")
    deleted = changes_of(run.id)[-1]
    assert (deleted.action, deleted.reversible, deleted.before["size"]) == ("delete", "yes", 13)


@linux_only
def test_a_reader_that_a_tool_killed_is_replaced(work):
    def kill_the_reader():
        [reader] = file_access._readers.values()
        with (work / "big").open("wb") as file:
            file.truncate(2**20)
        with closing(file_access.read_chunks(str(work / "big"))) as chunks:
            next(chunks)
            [pid] = [p for p in _processes() if str(work / "big") in dict(_descriptors(p)).values()]
        os.kill(pid, signal.SIGKILL)
        with suppress(ConnectionError):
            assert reader.socket.recv(1) == b""
        (work / "notes.txt").write_text("agent")

    wakeline.rollback(watched(work, kill_the_reader))
    assert (work / "notes.txt").read_text() == "notes\n"


def test_the_reader_is_no_child_of_the_program_and_a_fork_has_its_own(work):
    code = """
        def edit(name):
            with wakeline.agent("a", watch=sys.argv[1]) as run:
                Path(sys.argv[1], name).unlink()
            print(len(wakeline.rollback(run.id).restored), flush=True)
        edit(".env")
        if not os.fork():
            edit("notes.txt")
            os._exit(0)
        os.wait()
        edit(".env")
        try:
            os.wait()
        except ChildProcessError:
            print("no child")
    """
    assert start_python(code, work).communicate()[0] == "1\n1\n1\nno child\n"


def test_without_a_python_to_start_an_open_file_is_refused_and_not_read(work, monkeypatch):
    monkeypatch.setattr(file_access, "_readers", {})
    monkeypatch.setattr(file_access, "_interpreter", lambda: str(work / "no python"))
    assert wakeline.rollback(watched(work, (work / ".env").unlink)).restored
    with (work / "locked").open("w") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        with pytest.raises(wakeline.StoreError, match="would drop this program's locks"):
            watched(work, pytest.fail)
        assert is_locked(work / "locked")
