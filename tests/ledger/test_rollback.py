import errno
import os
import random
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

import wakeline
from tests.ledger.trees import (
    await_a_heartbeat,
    backup_of,
    changes_of,
    data_folder,
    names,
    posix_only,
    snapshot,
    start_python,
    watched,
)
from tests.support import internals
from tests.support.commands import cli

NAMES = ["a", "b", "c", "x y", "é|\n", "-\x1b[31m"] + [os.fsdecode(b"\xff")] * (
    sys.platform == "linux"
)


def do_something(root, rng):
    def anywhere():
        folders = [root, *(p for p in sorted(root.rglob("*")) if p.is_dir() and not p.is_symlink())]
        return rng.choice(folders) / rng.choice(NAMES)

    def remove(path):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)

    path = anywhere()
    kind = rng.choice(
        ["write"] * 4 + ["mkdir"] * 2 + ["remove", "rename", "chmod", "symlink", "link"]
    )
    with suppress(OSError):
        if kind in ("mkdir", "symlink", "remove") or path.is_symlink() or rng.random() < 0.1:
            remove(path)
        if kind == "write":
            path.write_bytes(rng.randbytes(rng.choice([0, 1, 1, 1, 3000])))
        elif kind == "mkdir":
            path.mkdir()
        elif kind == "rename":
            path.replace(anywhere())
        elif kind == "chmod":
            path.chmod(rng.choice([0o700, 0o755, 0o711]))
        elif kind == "symlink":
            path.symlink_to(rng.choice([*NAMES, "..", "nowhere"]))
        elif kind == "link":
            anywhere().hardlink_to(path)


@posix_only
@pytest.mark.parametrize("seed", range(12))
def test_random_operations_roll_back_to_an_identical_tree(work, seed):
    rng = random.Random(seed)

    def meddle(most=8):
        for _ in range(rng.randint(0, most)):
            do_something(work, rng)

    meddle(60)
    before = snapshot(work)
    with wakeline.agent("outer", watch=work) as run:
        for _ in range(4):
            meddle()
            watched(work, meddle, meddle)
    after = snapshot(work)

    assert wakeline.rollback(run.id, dry_run=True).run_id is None
    assert snapshot(work) == after
    result = wakeline.rollback(run.id)
    assert (snapshot(work), result.conflicts, result.manual) == (before, (), ())
    assert wakeline.rollback(run.id) == wakeline.Rollback(run_id=None)
    wakeline.rollback(result.run_id)
    assert snapshot(work) == after


def test_a_file_that_changed_since_is_left_alone_unless_forced(work):
    before, notes = snapshot(work), work / "notes.txt"
    run_id = watched(work, lambda: notes.write_text("agent"), (work / ".env").unlink)
    notes.write_text("mine")
    result = wakeline.rollback(run_id)
    assert (names(result.restored), names(result.conflicts)) == ([".env"], ["notes.txt"])
    assert notes.read_text() == "mine"
    forced = wakeline.rollback(run_id, force=True)
    assert snapshot(work) == before
    wakeline.rollback(forced.run_id)
    assert notes.read_text() == "mine"


def test_an_edit_between_two_calls_is_a_conflict(work):
    notes = work / "notes.txt"
    write = wakeline.tool("write", watch=work)(notes.write_text)
    with wakeline.agent("a") as run:
        write("one")
        notes.write_text("one and mine")
        write("two and mine")
    assert names(wakeline.rollback(run.id).conflicts) == ["notes.txt"]
    assert notes.read_text() == "two and mine"


def test_a_child_can_be_rolled_back_alone_and_its_parent_afterwards(work):
    before, notes = snapshot(work), work / "notes.txt"
    with wakeline.workflow("parent", watch=work) as parent:
        notes.write_text("parent")
        child = watched(work, lambda: notes.write_text("child"))
    wakeline.rollback(child)
    assert notes.read_text() == "parent"
    wakeline.rollback(parent.id)
    assert snapshot(work) == before


def test_a_run_can_roll_itself_back_when_its_budget_is_spent(work):
    before = snapshot(work)
    with (
        suppress(wakeline.BudgetExceeded),
        wakeline.agent("a", watch=work, budget=wakeline.Budget(tool_calls=1)) as run,
    ):
        try:
            for name in "ab":
                wakeline.tool("touch")((work / name).touch)()
        except wakeline.BudgetExceeded:
            assert names(wakeline.rollback(run.id).restored) == ["a"]
    assert snapshot(work) == before


def test_a_new_folder_stays_while_it_holds_what_the_run_did_not_make(work):
    run_id = watched(work, lambda: [(work / name).mkdir(parents=True) for name in ("a/b", "c/d")])
    (work / "a/b/mine").touch()
    (work / "c/d/__pycache__").mkdir()
    result = wakeline.rollback(run_id, force=True)
    assert (names(result.conflicts), names(result.manual)) == (["b", "a"], ["d", "c"])
    assert (work / "a/b/mine").exists()


def test_only_force_makes_a_folder_that_has_gone_since(work):
    run_id = watched(work, (work / "src/app.py").unlink)
    (work / "src").rmdir()
    assert names(wakeline.rollback(run_id).conflicts) == ["app.py"]
    assert names(wakeline.rollback(run_id, force=True).restored) == ["app.py"]
    assert (work / "src/app.py").read_text() == "print('one')\n"


@posix_only
def test_nothing_is_written_outside_the_watched_folder(work, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    for name in "app.py", "linked", "hard":
        (outside / name).write_text("outside")
    run_id = watched(
        work, (work / "src/app.py").unlink, (work / "notes.txt").unlink, (work / ".env").unlink
    )
    (work / "src").rmdir()
    (work / "src").symlink_to(outside)
    (work / "notes.txt").symlink_to(outside / "linked")
    (work / ".env").hardlink_to(outside / "hard")
    untouched = snapshot(outside)
    result = wakeline.rollback(run_id, force=True)
    assert (names(result.restored), names(result.conflicts)) == ([".env", "notes.txt"], ["app.py"])
    assert snapshot(outside) == untouched


def test_a_file_too_large_for_a_backup_is_never_destroyed(work):
    big, notes = work / "big", work / "notes.txt"
    big.write_bytes(b"x" * 200)
    (work / "locked").write_bytes(b"y" * 200)
    before = snapshot(work)
    run_id = watched(
        wakeline.Watch(work, max_file_bytes=100),
        lambda: big.rename(work / "renamed"),
        lambda: (work / "locked").chmod(0o444),
        lambda: notes.write_text("agent"),
    )
    notes.write_text("mine" * 50)
    after = snapshot(work)
    forced = wakeline.rollback(run_id, force=True)
    assert (snapshot(work), forced.manual) == (before, ())
    wakeline.rollback(forced.run_id)
    assert snapshot(work) == after


def test_a_file_stays_if_it_cannot_be_backed_up_first(work, monkeypatch):
    def disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    run_id = watched(work, lambda: (work / "notes.txt").write_text("agent"))
    (work / "notes.txt").write_text("mine")
    internals.replace(monkeypatch, "copy to the backups", disk_full)
    internals.replace(monkeypatch, "restore a file", pytest.fail)
    [conflict] = wakeline.rollback(run_id, force=True).conflicts
    assert ("No space" in conflict.detail, (work / "notes.txt").read_text()) == (True, "mine")


@posix_only
def test_a_folder_moved_in_from_an_unwatched_place_stays(work, tmp_path):
    for folder in work / ".git/refs", tmp_path / "template":
        folder.mkdir(parents=True)
    (work / ".git/HEAD").write_text("the only copy")
    (tmp_path / "template/file").write_text("copied with its old mtime")
    time.sleep(0.06)
    run_id = watched(
        work,
        lambda: (work / ".git").rename(work / "old"),
        lambda: shutil.copytree((work / "src").rename(work / "lib"), work / "src"),
        lambda: shutil.copytree(tmp_path / "template", work / "copy"),
    )
    result = wakeline.rollback(run_id)
    assert (names(result.conflicts), names(result.manual)) == (["refs", "HEAD", "old"], [".git"])
    assert sorted(path.name for path in work.iterdir()) == [".env", "notes.txt", "old", "src"]
    assert (work / "old/HEAD").read_text() == "the only copy"


def test_a_rename_that_changes_only_the_case(work):
    if not (work / "SRC").exists():
        pytest.skip("needs a file system that ignores case")

    def rename():
        for name in "src", "notes.txt":
            (work / name).rename(work / "aside").rename(work / name.upper())

    def listing():
        return {str(path): state for path, state in snapshot(work).items()}

    before, run_id = listing(), watched(work, rename)
    wakeline.rollback(run_id)
    assert listing() == before
    assert not wakeline.rollback(run_id).restored


def test_only_one_rollback_works_in_a_folder_at_a_time(work, monkeypatch):
    before, refusals = snapshot(work), []
    run_id = watched(work, (work / "notes.txt").unlink, (work / ".env").unlink)

    def meanwhile(*_):
        with pytest.raises(wakeline.WakelineError, match="another rollback") as refusal:
            wakeline.rollback(run_id)
        refusals.append(refusal)

    internals.spy(monkeypatch, "apply a rollback's steps", meanwhile)
    result = wakeline.rollback(run_id)
    assert (snapshot(work), len(refusals)) == (before, 1)
    assert changes_of(result.run_id)[0].description.endswith(f"rolling back run {run_id}")


def test_a_continued_run_rolls_back_as_a_whole(work):
    before = snapshot(work)
    with pytest.raises(KeyError), wakeline.context(run_id="job"), wakeline.agent("a", watch=work):
        (work / "notes.txt").write_text("first attempt")
        raise KeyError
    with wakeline.context(run_id="job"), wakeline.agent("a", watch=work):
        (work / "notes.txt").rename(work / "second attempt")
    wakeline.rollback("job")
    assert snapshot(work) == before


def test_commands_and_reported_files_are_manual_steps(work):
    command = f"{sys.executable} -c \"open('ran', 'w')\""
    with wakeline.agent("a") as run:
        wakeline.record_change("exec", "migrate", reversible="yes", rollback=command)
        wakeline.record_change("edit", work / "notes.txt", before="other", after="notes\n")
        wakeline.record_change("api", "ping", risk="trivial")
        wakeline.tool("touch", watch=work, action="write")((work / "a").touch)()
    result = wakeline.rollback(run.id, force=True)
    assert (names(result.restored), names(result.manual)) == (["a"], ["notes.txt", "migrate"])
    assert result.manual[1].detail == command
    assert not Path("ran").exists()
    assert (work / "notes.txt").read_text() == "notes\n"


def test_a_damaged_backup_is_reported_and_never_written(work):
    run_id = watched(work, lambda: (work / "notes.txt").write_text("agent"))
    backup_of(changes_of(run_id)[0].before["sha256"]).write_bytes(b"NOTES\n")
    after = snapshot(work)
    [conflict] = wakeline.rollback(run_id).conflicts
    assert "damaged" in conflict.detail
    assert snapshot(work) == after


@posix_only
@pytest.mark.parametrize("command", ["git init -q && git clean -qffdx", "rm -rf ../work"])
def test_the_undo_outlives_a_store_in_the_watched_folder(work, monkeypatch, command):
    monkeypatch.chdir(work)
    before = snapshot(work)
    with wakeline.agent("a") as run:
        wakeline.record_change("api", "mail", rollback="apologise")
        with wakeline.tool("shell", watch="."):
            subprocess.run(command, shell=True, check=True)
    wakeline.shutdown()
    monkeypatch.chdir(work.parent)
    for store in work / ".wakeline", work / ".git":  # the store is made anew after the tool
        shutil.rmtree(store, ignore_errors=True)
    result = wakeline.rollback(run.id[:8])
    assert (snapshot(work), result.conflicts) == (before, ())
    assert [item.detail for item in result.manual] == ["apologise"]


@posix_only
def test_a_run_that_deletes_the_store_brings_its_entries_to_the_new_one(work):
    wakeline.instrument(store=work / ".wakeline")
    shell = wakeline.tool("shell", watch=work, action="exec")(lambda step: step())
    with wakeline.agent("a") as run:
        shell((work / "a").touch)
        shell(lambda: shutil.rmtree(work / ".wakeline"))
        shell((work / "b").touch)
    assert [(c.number, Path(c.target).name, c.status) for c in changes_of(run.id)] == [
        (1, "shell", "completed"),
        (2, "a", None),
        (3, "shell", "completed"),
        (4, "shell", "completed"),
        (5, "b", None),
    ]


KILLED_IN_A_TOOL = """
    work = Path(sys.argv[1])
    with wakeline.agent("a") as run:
        with wakeline.tool("first", watch=work):
            (work / "notes.txt").write_text("one")
        with wakeline.tool("second", watch=work, action="edit"):
            (work / "notes.txt").write_text("two")
            (work / "new").touch()
            shutil.rmtree(work / "src")
            print(run.id, flush=True)
            time.sleep(60)
"""


def kill_in_a_tool(work):
    with start_python(KILLED_IN_A_TOOL, work) as process:
        run_id = process.stdout.readline().strip()
        await_a_heartbeat()
        process.kill()
    return run_id


def test_a_process_killed_in_a_tool_loses_nothing(work):
    before = snapshot(work)
    run_id = kill_in_a_tool(work)
    assert not wakeline.rollback(run_id).conflicts
    assert snapshot(work) == before
    first, call, *recovered = changes_of(run_id)
    assert (first.recovered, call.status) == (False, "started")
    assert [change.recovered for change in recovered] == [True] * 4
    assert cli("verify").exit_code == 0


def test_a_crash_is_settled_by_the_next_watcher_and_later_edits_are_conflicts(work):
    run_id = kill_in_a_tool(work)
    [lease] = data_folder().glob("*.lease")
    os.utime(lease, (time.time() - 3600,) * 2)  # as if the files were written an hour after it died
    later = watched(work, (work / "later").touch)
    assert [(Path(c.target).name, c.concurrent) for c in changes_of(later)] == [("later", False)]
    result = wakeline.rollback(run_id)
    assert result.restored == ()
    assert sorted(names(result.conflicts)) == ["app.py", "new", "notes.txt", "src"]


KILLED_IN_A_ROLLBACK = """
    # Dies just before its Nth change to the tree, for each N in turn, with no chance to tidy up.
    import itertools, signal
    wakeline.preflight, wakeline.Rollback  # loaded once, and not in each fork
    work, run_id, steps = sys.argv[1], sys.argv[2], itertools.count()
    def die(event, arguments):
        changes = ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.chmod", "os.symlink")
        if event in changes and any(str(a).startswith(work) for a in arguments):
            if next(steps) == int(line):
                os.kill(os.getpid(), signal.SIGKILL)
    for line in sys.stdin:
        if not (child := os.fork()):
            sys.addaudithook(die)
            wakeline.rollback(run_id)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


@posix_only
def test_a_rollback_killed_at_any_step_can_be_run_again(work):
    def meddle():
        shutil.rmtree(work / "src")
        (work / "src").symlink_to("notes.txt")
        (work / "notes.txt").write_text("agent")
        (work / ".env").unlink()
        (work / ".env").mkdir()
        (work / ".env/new").touch()

    (work / "src").chmod(0o750)
    before = snapshot(work)
    with wakeline.context(run_id="victim"):
        watched(work, meddle)
    wakeline.flush()
    with start_python(KILLED_IN_A_ROLLBACK, work, "victim") as victim:
        for step in range(100):
            print(step, file=victim.stdin, flush=True)
            if victim.stdout.readline().strip() == "0":
                break
            assert not wakeline.rollback("victim").conflicts
            assert snapshot(work) == before
            meddle()
    assert 10 < step < 99
    assert snapshot(work) == before


AS_A_PLAIN_USER = """
    import signal, tempfile

    def edit(work):
        (work / "sealed").mkdir(parents=True)
        for name in "sealed/file", "hidden":
            (work / name).write_text("before")
        (work / "sealed").chmod(0o555)
        with wakeline.agent("a", watch=work) as run:
            (work / "sealed/file").write_text("after")
            (work / "hidden").chmod(0)
        return run.id

    def die(event, arguments):
        if event == "os.rename" and "sealed" in str(arguments[1]):
            os.kill(os.getpid(), signal.SIGKILL)

    wakeline.rollback(edit(Path("imports")))
    wakeline.shutdown()
    os.chmod("imports/sealed", 0o700)
    if os.getuid() == 0:  # modes do not bind root
        os.setuid(65534)
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        os.environ["WAKELINE_DATA_DIR"], work = home, Path(home, "work")
        os.environ["WAKELINE_STORE"] = str(Path(home, "store.db"))
        run_id = edit(work)
        if not os.fork():
            sys.addaudithook(die)
            wakeline.rollback(run_id)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.wait()[1]), wakeline.rollback(run_id).conflicts)
        print(oct((work / "sealed").stat().st_mode), (work / "sealed/file").read_text())
        print((work / "hidden").read_text())
        wakeline.shutdown()
"""


@posix_only
def test_a_killed_rollback_in_a_read_only_folder_and_an_unreadable_file():
    output, _ = start_python(AS_A_PLAIN_USER).communicate()
    assert output.splitlines() == ["-9 ()", "0o40555 before", "before"]
