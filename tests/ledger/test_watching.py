import asyncio
import hashlib
import logging
import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import wakeline
from tests.ledger.trees import (
    backup_of,
    backups,
    changes_of,
    data_folder,
    names,
    posix_only,
    snapshot,
    summary,
    watched,
)
from tests.support import internals


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def test_a_failing_tool_and_its_subprocess_are_recorded(work):
    @wakeline.tool(watch=work)
    def edit():
        (work / "src/app.py").write_bytes(b"two")
        (work / "notes.txt").rename(work / "moved.txt")
        subprocess.run([sys.executable, "-S", "-c", "import os; os.remove('.env')"], cwd=work)
        raise KeyError

    original = (work / "src/app.py").read_bytes()
    with wakeline.agent("a") as run, pytest.raises(KeyError):
        edit()
    assert summary(run.id) == [
        ("delete", "notes.txt"),
        ("delete", ".env"),
        ("write", "moved.txt"),
        ("edit", "app.py"),
    ]
    moved, _, _, edited = changes_of(run.id)
    assert moved.description == "renamed to moved.txt"
    assert (edited.before["sha256"], edited.after["sha256"]) == (sha256(original), sha256(b"two"))
    assert backup_of(sha256(original)).read_bytes() == original


def test_nested_watches_record_each_change_once_under_the_innermost_call(work):
    wakeline.instrument()
    with wakeline.workflow("outer", watch=work) as outer:
        (work / "src/first").touch()
        with wakeline.agent("inner") as inner, wakeline.tool("t", watch=work / "src"):
            (work / "src/second").touch()
        (work / "third").touch()
    found = changes_of(outer.id)
    assert names(found) == ["first", "second", "third"]
    assert [change.run_id for change in found] == [outer.id, inner.id, outer.id]
    assert not any(change.concurrent for change in found)


def test_tools_and_children_of_a_watched_run_own_their_changes(work):
    wakeline.instrument()
    before = snapshot(work)
    with wakeline.workflow("outer", watch=work) as outer, wakeline.agent("inner") as inner:
        wakeline.tool("first")(shutil.rmtree)(work)
        assert len(changes_of(inner.id)) == 5
        wakeline.tool("second")(work.mkdir)()
    *_, first, second = changes_of(outer.id)
    assert None is not first.execution_id != second.execution_id
    wakeline.rollback(inner.id)
    assert snapshot(work) == before


def test_what_happens_between_calls_is_not_the_agents(work):
    watched(work, lambda: None)
    (work / "notes.txt").write_text("mine")
    run_id = watched(work, (work / "notes.txt").unlink)
    assert changes_of(run_id)[0].before["sha256"] == sha256(b"mine")


def test_several_folders_and_the_ignore_list(work, tmp_path):
    other = tmp_path / "other"
    made = [".git/a", "node_modules/b", "src/__pycache__/c", "d.log", "e"]
    for folder in work, other:
        for name in made:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (work / ".gitignore").write_text("e\n")
    rules = wakeline.Watch(other, ignore=["*.log", "!node_modules/"])
    run_id = watched([work, rules], lambda: [(f / n).touch() for f in (work, other) for n in made])
    assert {Path(change.target) for change in changes_of(run_id)} == {
        *(work / "d.log", work / "e"),
        *(other / "node_modules/b", other / "e"),
    }


@pytest.mark.parametrize(
    ("ignore", "seen"),
    [
        (["src/**", "!src/keep"], ["keep"]),
        (["*", "!*/", "!keep"], ["keep"]),
        ("src/**/", ["keep", "other"]),
        ("./src", []),
        ("{work}/src/other", ["keep"]),
        ([Path("src")], []),
    ],
)
def test_ignore_patterns_mean_what_they_do_in_git_or_say(work, ignore, seen):
    ignore = ignore.format(work=work.as_posix()) if isinstance(ignore, str) else ignore
    rules = wakeline.Watch(work, ignore=ignore)
    run_id = watched(rules, (work / "src/keep").touch, (work / "src/other").touch)
    assert names(changes_of(run_id)) == seen


def test_the_loss_of_a_repository_is_recorded_as_not_reversible(work):
    for folder in ".git", "src/.hg", "src/__pycache__":
        (work / folder).mkdir()
    run_id = watched(work, (work / ".git").rmdir, lambda: shutil.rmtree(work / "src"))
    assert names(c for c in changes_of(run_id) if c.reversible == "no") == [".git", ".hg"]
    result = wakeline.rollback(run_id)
    assert (names(result.restored), names(result.manual)) == (["src", "app.py"], [".hg", ".git"])


@pytest.mark.skipif(sys.platform != "linux", reason="relies on Linux's longest path")
def test_a_path_too_long_to_open_does_not_hide_the_other_changes(work, monkeypatch):
    def burrow():
        (work / "notes.txt").unlink()
        monkeypatch.chdir(work)
        for _ in range(17):
            Path("d" * 255).mkdir()
            os.chdir("d" * 255)
        os.chdir(work.parent)

    assert names(wakeline.rollback(watched(work, burrow)).restored) == ["notes.txt"]


def test_a_store_inside_the_folder_is_left_out(work):
    wakeline.instrument(store=work / "traces.db")
    run_id = watched(work, lambda: wakeline.record_change("api", "x"))
    assert summary(run_id) == [("api", "x")]


def test_a_same_size_edit_within_one_tick_of_the_clock_is_seen(work, monkeypatch):
    """Stands in for a file system whose timestamps do not move between the two writes."""
    real, frozen = internals.part("a file's signature"), float(int(time.time()) + 60)

    class Coarse:
        size, unpack = real.size, real.unpack

        def pack(mode, size, mtime, ctime, inode):
            return real.pack(mode, size, mtime and frozen, ctime and frozen, inode)

    internals.replace(monkeypatch, "a file's signature", Coarse)
    notes = work / "notes.txt"
    run_id = watched(work, lambda: notes.write_text("NOTES\n"), lambda: notes.write_text("Notes\n"))
    assert summary(run_id) == [("edit", "notes.txt")] * 2


@posix_only
def test_settled_files_are_not_read_and_a_forged_mtime_hides_nothing(work, monkeypatch):
    notes, read = work / "notes.txt", []
    time.sleep(0.06)
    watched(work, lambda: None)
    internals.spy(monkeypatch, "read a file's state", lambda path, **_: read.append(path))

    def edit():
        status = notes.stat()
        notes.write_text("NOTES\n")
        os.utime(notes, ns=(status.st_atime_ns, status.st_mtime_ns))

    assert summary(watched(work, edit)) == [("edit", "notes.txt")]
    assert set(read) == {str(work), str(notes)}


@posix_only
def test_what_cannot_be_backed_up_is_not_reversible(work):
    (work / "big").write_bytes(b"x" * 101)
    os.mkfifo(work / "pipe")
    rules = wakeline.Watch(work, max_file_bytes=100)
    run_id = watched(rules, (work / "big").unlink, (work / "pipe").unlink)
    big, pipe = changes_of(run_id)
    assert (big.reversible, pipe.reversible, big.before["sha256"]) == (
        "no",
        "no",
        sha256(b"x" * 101),
    )
    assert names(wakeline.rollback(run_id).manual) == ["pipe", "big"]


def test_a_file_that_one_watch_passed_over_is_backed_up_by_the_next(work):
    time.sleep(0.06)
    watched(wakeline.Watch(work, max_file_bytes=1), lambda: None)
    assert changes_of(watched(work, (work / "notes.txt").unlink))[0].reversible == "yes"


def test_backups_that_were_deleted_are_made_again(work):
    time.sleep(0.06)
    watched(work, lambda: None)
    shutil.rmtree(data_folder() / "backups")
    assert changes_of(watched(work, (work / "notes.txt").unlink))[0].reversible == "yes"


@pytest.mark.parametrize("limit", [{"max_files": 2}, {"max_bytes": 30}])
def test_a_folder_past_a_limit_is_refused_before_the_tool_runs(work, limit):
    with pytest.raises(wakeline.ConfigurationError, match=next(iter(limit))):
        watched(wakeline.Watch(work, **limit), pytest.fail)
    assert not backups()
    watched(wakeline.Watch(work, ignore=".env", **limit), lambda: None)


def test_backups_may_not_lie_in_the_watched_folder(work, monkeypatch):
    monkeypatch.setenv("WAKELINE_DATA_DIR", str(work / "data"))
    with pytest.raises(wakeline.ConfigurationError, match="WAKELINE_DATA_DIR"):
        watched(work, pytest.fail)


def test_one_log_line_announces_the_watch(work, caplog):
    with caplog.at_level(logging.INFO, "wakeline"):
        watched(work, lambda: None, lambda: None)
    [line] = caplog.messages
    assert f"Watching {work} (3 files)" in line


@pytest.mark.parametrize("on", ["tool", "agent"])
async def test_changes_made_while_two_tools_ran_are_marked_and_roll_back(work, on):
    before, both = snapshot(work), asyncio.Barrier(2)

    @wakeline.tool(watch=work if on == "tool" else None)
    async def write(name, together=True):
        if together:
            await both.wait()
        (work / name).touch()
        if together:
            await both.wait()

    async with wakeline.agent("a", watch=work if on == "agent" else None) as run:
        await asyncio.gather(write("a"), write("b"))
        await write("c", together=False)
    assert [(Path(c.target).name, c.concurrent) for c in changes_of(run.id)] == [
        ("a", True),
        ("b", True),
        ("c", False),
    ]
    wakeline.rollback(run.id)
    assert snapshot(work) == before


def test_a_change_that_another_run_may_have_made_is_a_conflict(work):
    both = threading.Barrier(2)

    def agent(name):
        return watched(work, lambda: (both.wait(), (work / name).touch(), both.wait()))

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(agent, "ab")
    assert summary(first) == summary(second) == [("write", "a"), ("write", "b")]
    result = wakeline.rollback(first)
    assert (names(result.conflicts), result.restored) == (["b", "a"], ())
    assert second in result.conflicts[0].detail


async def test_an_async_tool_scans_off_the_loop_and_a_cancelled_one_is_recorded(work, monkeypatch):
    threads, wrote = set(), asyncio.Event()
    internals.spy(monkeypatch, "list a folder", lambda _: threads.add(threading.get_ident()))

    @wakeline.tool(watch=work)
    async def hang():
        (work / "a").touch()
        wrote.set()
        await asyncio.sleep(60)

    async with wakeline.agent("a") as run:
        task = asyncio.create_task(hang())
        await wrote.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
    assert summary(run.id) == [("write", "a")]
    assert threads and threading.get_ident() not in threads


def test_cleanup_drops_only_the_backups_that_nothing_needs(work):
    notes = work / "notes.txt"
    watched(work, lambda: None)
    notes.write_text("mine")  # so the first content belongs to no change
    run_id = watched(work, lambda: notes.write_text("the agent's"))
    held = backups()
    assert wakeline.cleanup(dry_run=True).backups == 1
    assert wakeline.cleanup(run_retention=0, dry_run=True).backups == 5
    assert backups() == held

    tomorrow = time.time_ns() + 86_400 * 10**9  # so that only the idle folder's index expires
    internals.execute("UPDATE runs SET ended_ns = ? WHERE id = ?", tomorrow, run_id)
    wakeline.cleanup(run_retention=0)
    assert backups() == {sha256(b"mine"), sha256(b"the agent's")}
    wakeline.rollback(run_id)
    assert notes.read_text() == "mine"

    internals.execute("DELETE FROM runs")
    wakeline.cleanup(run_retention=0)
    assert not backups()
    assert changes_of(watched(work, notes.unlink))[0].reversible == "yes"
