"""Rollbacks of databases, open files, copies of a project and git repositories."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import wakeline
from tests.ledger.test_rollback import KILLED_IN_A_ROLLBACK
from tests.ledger.trees import (
    backup_of,
    changes_of,
    names,
    posix_only,
    snapshot,
    start_python,
    watched,
)
from tests.support import internals
from tests.support.commands import cli

pytestmark = posix_only


def connect(work, mode="wal"):
    db = sqlite3.connect(work / "app.db", isolation_level=None)
    db.executescript(f"pragma journal_mode = {mode}; create table if not exists t(x)")
    return db


def insert(db, count):
    db.executemany("insert into t values (randomblob(900))", [()] * count)


def write(work, count, *, checkpoint=False, crash=False):
    """With `crash`, the log stays behind as it does when a program is killed."""
    with closing(connect(work)) as db:
        insert(db, count)
        if checkpoint:
            db.execute("pragma wal_checkpoint(truncate)")
            insert(db, 1)
        left = {path: path.read_bytes() for path in work.glob("app.db*")} if crash else {}
    for path, content in left.items():
        path.write_bytes(content)


def rows(work):
    """Counted in a copy, since opening a database changes its files."""
    copy = shutil.copytree(work, work.with_name("opened"))
    with closing(sqlite3.connect(copy / "app.db")) as db:
        assert db.execute("pragma integrity_check").fetchall() == [("ok",)]
        [(count,)] = db.execute("select count(*) from t")
    shutil.rmtree(copy)
    return count


WAYS = {
    "closed": {},
    "crashed": {"crash": True},
    "checkpointed": {"crash": True, "checkpoint": True},
}


@pytest.mark.parametrize("later", [None, *WAYS])
@pytest.mark.parametrize("during", WAYS)
@pytest.mark.parametrize("before", ["closed", "crashed"])
def test_a_database_goes_back_whole_or_not_at_all(work, before, during, later):
    write(work, 10, **WAYS[before])
    run_id = watched(work, lambda: write(work, 20, **WAYS[during]))
    if later:
        write(work, 5, **WAYS[later])
        files = snapshot(work)
        assert wakeline.rollback(run_id).conflicts
        assert snapshot(work) == files
    count = rows(work)
    result = wakeline.rollback(run_id, force=bool(later))
    assert (rows(work), result.conflicts, result.manual) == (10, (), ())
    assert not wakeline.rollback(run_id).conflicts
    wakeline.rollback(result.run_id)
    assert rows(work) == count


@pytest.mark.parametrize("crash", [False, True])
def test_rows_that_came_between_two_calls_are_a_conflict(work, crash):
    write(work, 10)
    step = wakeline.tool("write", watch=work)(write)
    with wakeline.agent("a") as run:
        step(work, 20, crash=crash)
        write(work, 5, crash=True)
        step(work, 1)
    assert (wakeline.rollback(run.id).restored, rows(work)) == ((), 36)
    wakeline.rollback(run.id, force=True)
    assert rows(work) == 10


@pytest.mark.parametrize("mode", ["wal", "delete", "persist"])
def test_an_open_database_stays_even_by_force(work, mode):
    with closing(connect(work, mode)) as db:
        insert(db, 10)
        run_id = watched(work, lambda: insert(db, 20), (work / "new").touch)
        result = wakeline.rollback(run_id, force=True)
        assert names(result.restored) == ["new"]
        assert all("in use: this process" in item.detail for item in result.conflicts)
        insert(db, 1)
    assert rows(work) == 31
    wakeline.rollback(run_id, force=True)
    assert rows(work) == 10


@pytest.mark.parametrize("harm", [Path.unlink, lambda p: p.write_bytes(p.read_bytes()[::-1])])
def test_a_database_stays_if_one_of_its_backups_is_lost(work, harm):
    write(work, 10, crash=True)
    run_id = watched(work, lambda: write(work, 20))
    [log] = [change for change in changes_of(run_id) if change.target.endswith("-wal")]
    harm(backup_of(log.before["sha256"]))
    files, result = snapshot(work), wakeline.rollback(run_id, force=True)
    assert (snapshot(work), result.restored) == (files, ())
    assert "app.db" in names(result.conflicts + result.manual)


def test_a_rollback_of_a_database_that_is_killed_at_any_step_can_be_run_again(work):
    write(work, 10, crash=True)
    with start_python(KILLED_IN_A_ROLLBACK, work, "last") as victim:
        for step in range(100):
            run_id = watched(work, lambda: write(work, 20, crash=True, checkpoint=True))
            wakeline.flush()
            print(step, file=victim.stdin, flush=True)
            if victim.stdout.readline().strip() == "0":
                break
            assert (wakeline.rollback(run_id).conflicts, rows(work)) == ((), 10)
    assert (5 < step < 99, rows(work)) == (True, 10)


@pytest.mark.parametrize(("checkpoints", "restored"), [(1, True), (99, False)])
def test_a_checkpoint_between_the_copies_of_a_database_and_its_log(
    work, monkeypatch, checkpoints, restored
):
    def add(self, path, content=None):
        copied = real(self, path, content)
        if path.endswith("app.db") and next(left, None) is not None:
            insert(db, 10)
            db.execute("pragma wal_checkpoint(truncate)")
        return copied

    real, left = internals.part("back up a file"), iter(range(checkpoints))
    with closing(connect(work)) as db:
        insert(db, 10)
        internals.replace(monkeypatch, "back up a file", add)
        with wakeline.agent("a", watch=work) as run:
            internals.replace(monkeypatch, "back up a file", real)
            db.close()
            (work / "app.db").unlink()
    result = wakeline.rollback(run.id)
    if restored:
        assert rows(work) == 20
    else:
        assert (result.restored, "app.db" in names(result.manual)) == ((), True)


def test_a_log_that_is_not_watched_keeps_its_database_as_it_is(work):
    write(work, 10)
    rules = wakeline.Watch(work, ignore="*-wal")
    run_id = watched(rules, lambda: write(work, 20, checkpoint=True, crash=True))
    assert (wakeline.rollback(run_id, force=True).restored, rows(work)) == ((), 31)


def test_a_file_that_is_only_named_like_a_log_is_on_its_own(work):
    for name in "travel", "travel-journal":
        (work / name).write_text("before")
    run_id = watched(work, *((work / name).unlink for name in ("travel", "travel-journal")))
    (work / "travel").write_text("mine")
    assert names(wakeline.rollback(run_id).restored) == ["travel-journal"]


@pytest.fixture(params=["proc", "lsof"])
def either_source(request, monkeypatch):
    if request.param == "lsof":
        if not shutil.which("lsof"):
            pytest.skip("needs lsof")
        internals.replace(monkeypatch, "the /proc folder", "/no such folder")


def test_a_file_that_another_process_writes_to_is_a_conflict(work, either_source):
    notes = work / "notes.txt"
    run_id = watched(work, lambda: notes.write_text("agent"))
    code = "file = open(sys.argv[1], 'r+'); print(flush=True); input(); file.write('A')"
    with start_python(code, notes) as process:
        process.stdout.readline()
        [conflict] = wakeline.rollback(run_id, force=True).conflicts
        process.communicate("\n")
    assert conflict.detail == f"it is in use: process {process.pid} writes to it"
    assert notes.read_text() == "Agent"


def test_force_restores_a_file_in_place_for_those_who_read_or_append(work):
    notes = work / "notes.txt"
    with notes.open("a", buffering=1) as log, notes.open() as reader:
        run_id = watched(work, lambda: log.write("agent\n"))
        assert names(wakeline.rollback(run_id).conflicts) == ["notes.txt"]
        assert names(wakeline.rollback(run_id, force=True).restored) == ["notes.txt"]
        log.write("later\n")
        assert reader.read() == notes.read_text() == "notes\nlater\n"


def test_a_log_that_the_run_made_or_removed_is_a_conflict_while_it_is_open(work):
    with (work / "notes.txt").open("a"):
        with wakeline.agent("a", watch=work) as run:
            log = (work / "new.log").open("a")
            (work / "notes.txt").unlink()
        with log:
            assert sorted(names(wakeline.rollback(run.id).conflicts)) == ["new.log", "notes.txt"]
            assert names(wakeline.rollback(run.id, force=True).conflicts) == ["new.log"]
    assert (work / "notes.txt").read_text() == "notes\n"


def test_the_mode_of_an_open_file_is_restored(work):
    before, notes = snapshot(work), work / "notes.txt"
    with notes.open("a") as log:
        wakeline.rollback(watched(work, lambda: notes.chmod(0o700)))
        assert os.path.samestat(os.fstat(log.fileno()), notes.stat())
    assert snapshot(work) == before


def test_a_file_that_was_opened_after_the_plan_was_shown_stays(work):
    run_id = watched(work, (work / "new.log").touch)
    command = [sys.executable, "-m", "wakeline", "rollback", run_id, "--json"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, **pipes) as asking:
        shown = b""
        while b"Restore 1 path?" not in shown:
            more = asking.stderr.read1()
            assert more, shown
            shown += more
        with (work / "new.log").open("a"):
            answer = asking.communicate(b"y\n")[0]
    assert [each["target"] for each in json.loads(answer)["conflicts"]] == [str(work / "new.log")]
    assert (work / "new.log").exists()


@pytest.mark.parametrize("duplicate", [shutil.copytree, shutil.move])
@pytest.mark.parametrize("name", ["copy", "elsewhere/work"])
def test_a_rollback_in_a_copy_restores_the_copy(work, tmp_path, monkeypatch, duplicate, name):
    copy = tmp_path / name
    monkeypatch.chdir(work)
    run_id = watched(".", (work / "notes.txt").unlink, (work / "src/new").touch)
    wakeline.shutdown()
    after = snapshot(work)
    duplicate(work, copy)
    monkeypatch.chdir(copy)
    result = wakeline.rollback(run_id, force=True)
    assert [item.target for item in result.restored] == [f"{copy}/src/new", f"{copy}/notes.txt"]
    assert (copy / "notes.txt").read_text() == "notes\n"
    assert snapshot(work) == (after if duplicate is shutil.copytree else {})


def test_a_copy_leaves_a_folder_that_was_not_copied_along(work, tmp_path, monkeypatch):
    (project := tmp_path / "project").mkdir()
    monkeypatch.chdir(project)
    watched(work, (work / "notes.txt").unlink)
    wakeline.shutdown()
    monkeypatch.chdir(shutil.copytree(project, tmp_path / "copy"))
    result = cli("rollback", "last", "--yes", "--force")
    assert (result.exit_code, "is a copy" in result.stdout) == (1, True)
    assert not (work / "notes.txt").exists()


def test_last_is_refused_in_a_copy_that_shares_the_store(work, tmp_path, monkeypatch):
    monkeypatch.setenv("WAKELINE_STORE", str(tmp_path / "shared.db"))
    run_id = watched(work, (work / "notes.txt").unlink)
    monkeypatch.chdir(shutil.copytree(work, tmp_path / "copy"))
    result = cli("rollback", "last", "--yes")
    assert (result.exit_code, (work / "notes.txt").exists()) == (1, False)
    assert run_id in result.stderr
    assert cli("rollback", run_id, "--yes").exit_code == 0
    assert (work / "notes.txt").exists()


def git(folder, *arguments):
    command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments]
    done = subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True)
    return done.stdout.strip()


@pytest.fixture
def repository(work):
    for command in "init -b main", "add .", "commit -m first", "branch spare":
        git(work, *command.split())
    return work


@pytest.mark.parametrize("layout", ["loose", "packed", "work tree"])
def test_a_commit_is_listed_as_manual_until_it_is_undone(repository, layout):
    work, branch = repository, "main"
    if layout == "packed":
        git(work, "pack-refs", "--all")
    elif layout == "work tree":
        git(work, "worktree", "add", "../tree", "spare")
        work, branch = work.with_name("tree"), "spare"
    first = git(work, "rev-parse", "HEAD")[:12]
    run_id = watched(work, (work / "notes.txt").unlink, lambda: git(work, "commit", "-am", "agent"))
    second = git(work, "rev-parse", "HEAD")[:12]
    result = wakeline.rollback(run_id, force=True)
    assert (names(result.restored), names(result.manual)) == (["notes.txt"], [".git"])
    assert f"from {branch} at {first} to {branch} at {second}" in result.manual[0].detail
    assert changes_of(run_id)[-1].reversible == "no"
    git(work, "reset", first)
    assert wakeline.rollback(run_id) == wakeline.Rollback(run_id=None)


@pytest.mark.parametrize(
    ("command", "manual"),
    [("branch -D spare", 1), ("tag v1", 1), ("checkout spare", 1), ("status", 0), ("gc", 0)],
)
def test_other_git_commands(repository, command, manual):
    watched(repository, lambda: None)
    git(repository, "commit", "--allow-empty", "-m", "a person's")
    run_id = watched(repository, lambda: git(repository, *command.split()))
    assert len(wakeline.rollback(run_id).manual) == manual


@pytest.mark.parametrize("edited", [False, True])
def test_a_moved_file_that_cannot_go_back_stays_where_it_is(work, edited):
    old, new = work / "notes.txt", work / "archive" / ("notes.txt" if edited else "old.txt")
    old.write_text("the only copy")

    def move():
        new.parent.mkdir()
        old.rename(new)
        (work / "other.txt").write_text("the run's own")
        if edited:
            new.write_text("the only copy, and more")

    run_id = watched(work, move)
    old.write_text("a person's")
    result = wakeline.rollback(run_id)
    assert {item.target for item in result.conflicts} == {str(old), str(new), str(new.parent)}
    assert new.read_text().startswith("the only copy") and old.read_text() == "a person's"
    assert not (work / "other.txt").exists()
    wakeline.rollback(run_id, force=True)
    assert (old.read_text(), new.parent.exists()) == ("the only copy", False)


def test_a_persons_edit_to_a_draft_that_the_run_then_moved_is_kept(work):
    draft, final = work / "draft.txt", work / "final.txt"
    with wakeline.agent("writer") as run:
        wakeline.tool("write", watch=work)(draft.write_text)("the run's")
        draft.write_text("the run's, and a person's")
        wakeline.tool("publish", watch=work)(draft.rename)(final)
    assert [item.target for item in wakeline.rollback(run.id).conflicts] == [str(final)]
    assert final.read_text() == "the run's, and a person's"
