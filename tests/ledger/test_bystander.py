"""Random file operations by a run and by a bystander, with waits, crashes and open handles."""

import itertools
import os
import random
import shutil
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

import wakeline
from tests.ledger.trees import (
    await_a_heartbeat,
    data_folder,
    names,
    posix_only,
    snapshot,
    start_python,
    watched,
)
from tests.support import internals

# Only holds the watch: what the test does to the folder in each phase is the run's or it is not.
RUN = """
    import contextvars, threading

    def phase(name):
        print(name, flush=True)
        return sys.stdin.readline().strip()

    def review(request):
        if step != "ask beside a tool":
            return bool(phase("waiting"))
        sibling = threading.Thread(target=beside.run, args=(wakeline.tool(phase), "both"))
        sibling.start()
        sibling.join()
        return True

    wakeline.instrument(approver=review)
    with wakeline.agent("a", watch=sys.argv[1]) as run:
        started, start = os.pipe()
        if not (worker := os.fork()):  # an idle worker, which outlives the run
            os.write(start, b".")
            time.sleep(600)
            os._exit(0)
        os.read(started, 1)
        print(run.id, worker)
        while (step := phase("working")) != "end":
            beside = contextvars.copy_context()
            with wakeline.tool("step", approval=step != "tool"):
                phase("working")
"""


def operate(rng, work, fresh, handles):
    paths = sorted(work.rglob("*"))
    folder = rng.choice([work, *(path for path in paths if path.is_dir())])
    files = [path for path in paths if path.is_file()]
    name = next(fresh)
    match rng.choice(["create", "folder", "edit", "hold", "chmod", "delete", "rename"]):
        case "folder":
            (folder / name).mkdir()
        case "edit" if files:
            rng.choice(files).write_text(name)
        case "hold" if files:
            handles.enter_context(rng.choice(files).open("ab", buffering=0)).write(name.encode())
        case "chmod" if files:
            (path := rng.choice(files)).chmod(path.stat().st_mode ^ 0o100)
        case "delete" if paths:
            shutil.rmtree(path) if (path := rng.choice(paths)).is_dir() else path.unlink()
        case "rename" if paths:
            rng.choice(paths).rename(work / name)
        case _:
            (folder / name).write_text(name)


@contextmanager
def live_run(work):
    with start_python(RUN, work) as process, ExitStack() as stack:
        stack.callback(process.kill)
        run_id, worker = process.stdout.readline().split()
        stack.callback(os.kill, int(worker), 9)
        yield process, run_id


def crash(process):
    process.kill()
    process.wait()


@posix_only
@pytest.mark.parametrize("seed", range(9))
def test_a_rollback_accounts_for_the_runs_changes_and_keeps_the_bystanders(work, seed):
    rng, fresh = random.Random(seed), (f"n{number}" for number in itertools.count())
    first, by_run, by_bystander = snapshot(work), set(), set()
    actors = {"working": [by_run], "waiting": [by_bystander], "both": [by_run, by_bystander]}

    with ExitStack() as stack:

        def act(touched):
            before = snapshot(work)
            for _ in range(rng.randint(1, 3)):
                operate(rng, work, fresh, stack)
            after = snapshot(work)
            touched.update(p for p in {*before, *after} if before.get(p) != after.get(p))

        process, run_id = stack.enter_context(live_run(work))
        for step in range(7):
            phase = process.stdout.readline().strip()
            for touched in actors[phase]:
                act(touched)
            if step < 6:
                print(
                    rng.choice(["ask", "ask beside a tool", "tool"]), file=process.stdin, flush=True
                )
        if seed % 3 == 1:
            await_a_heartbeat()
        if seed % 3:
            process.kill()
        else:
            print("end\nend\nend", file=process.stdin, flush=True)
        process.wait()
        act(by_bystander)

        last, result = snapshot(work), wakeline.rollback(run_id)
        now = snapshot(work)
    reported = {Path(item.target) for item in (*result.conflicts, *result.manual)}
    for path in by_bystander:
        assert now.get(path) == last.get(path), path
    for path in by_run - by_bystander:
        assert now.get(path) == first.get(path) or path in reported, path
    assert set(now) - by_run - by_bystander == set(first) - by_run - by_bystander


@posix_only
def test_a_move_or_a_delete_after_a_crash_is_a_conflict_though_a_worker_lives(work):
    (work / "own").mkdir()
    (work / "own/old").touch()
    with live_run(work) as (process, run_id):
        (work / "own/old").unlink()
        await_a_heartbeat()
        crash(process)
        (work / "src").rename(work / "lib")
        (work / ".env").unlink()
        result = wakeline.rollback(run_id)
    assert [item.target for item in result.restored] == [str(work / "own/old")]
    assert {Path(item.target) for item in result.conflicts} == {
        work / name for name in (".env", "src", "src/app.py", "lib", "lib/app.py")
    }


@posix_only
def test_an_edit_straight_after_a_crash_is_a_conflict_that_can_be_forced(work):
    before = snapshot(work)
    with live_run(work) as (process, run_id):
        (work / "src/app.py").write_text("the run's")
        await_a_heartbeat()
        crash(process)
        (work / "notes.txt").write_text("a person's")
    result = wakeline.rollback(run_id)
    assert (names(result.restored), names(result.conflicts)) == (["app.py"], ["notes.txt"])
    assert "process died" in result.conflicts[0].detail
    assert (work / "notes.txt").read_text() == "a person's"
    wakeline.rollback(run_id, force=True)
    assert snapshot(work) == before


@posix_only
def test_an_edit_after_a_crash_during_anothers_scan_is_a_conflict(work, monkeypatch):
    def crash_and_edit(folder):
        if process.poll() is None:
            crash(process)
            (work / "notes.txt").write_text("a person's")

    with live_run(work) as (process, run_id):
        internals.spy(monkeypatch, "list a folder", crash_and_edit)
        watched(work, lambda: None)
    result = wakeline.rollback(run_id)
    assert (result.restored, names(result.conflicts)) == ((), ["notes.txt"])


@posix_only
def test_a_crashed_runs_last_change_is_not_put_down_to_another_run(work):
    with live_run(work) as (process, crashed):
        [lease] = data_folder().glob("*.lease")
        with wakeline.agent("b", watch=work) as other:
            (work / "last").touch()
            crash(process)
            os.utime(lease, ((work / "last").stat().st_ctime - 0.1,) * 2)  # its last heartbeat
    for run_id in crashed, other.id:
        result = wakeline.rollback(run_id)
        assert (result.restored, names(result.conflicts)) == ((), ["last"])
