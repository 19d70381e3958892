"""Random file operations by a run and by a bystander, with waits, crashes and open handles."""

import itertools
import os
import random
import shutil
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

import wakeline
from tests.ledger.trees import data_folder, posix_only, snapshot, start_python
from tests.support import internals

# Only holds the watch: what the test does to the folder in each phase is the run's or it is not.
RUN = """
    def phase(name):
        print(name, flush=True)
        return sys.stdin.readline().strip()

    wakeline.instrument(approver=lambda request: bool(phase("waiting")))
    with wakeline.agent("a", watch=sys.argv[1]) as run:
        if not (worker := os.fork()):  # an idle worker, which outlives the run
            time.sleep(60)
            os._exit(0)
        print(run.id, worker)
        while (step := phase("working")) != "end":
            with wakeline.tool("step", approval=step == "ask"):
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


def let_the_grace_pass():
    time.sleep(0.02)
    for lease in data_folder().glob("*.lease"):
        os.utime(lease, (time.time() - internals.limit("crash_grace"),) * 2)
    time.sleep(0.02)


@posix_only
@pytest.mark.parametrize("seed", range(6))
def test_a_rollback_accounts_for_the_runs_changes_and_keeps_the_bystanders(work, seed):
    rng, fresh = random.Random(seed), (f"n{number}" for number in itertools.count())
    first, by_run, by_bystander = snapshot(work), set(), set()

    with ExitStack() as stack:

        def act(touched):
            before = snapshot(work)
            for _ in range(rng.randint(1, 3)):
                operate(rng, work, fresh, stack)
            after = snapshot(work)
            touched.update(p for p in {*before, *after} if before.get(p) != after.get(p))

        process = stack.enter_context(start_python(RUN, work))
        stack.callback(process.kill)
        run_id, worker = process.stdout.readline().split()
        stack.callback(os.kill, int(worker), 9)
        for step in range(7):
            waiting = process.stdout.readline().strip() == "waiting"
            act(by_bystander if waiting else by_run)
            if step < 6:
                print(rng.choice(["ask", "tool"]), file=process.stdin, flush=True)
        if seed % 2:
            process.kill()
        else:
            print("end\nend\nend", file=process.stdin, flush=True)
        process.wait()
        let_the_grace_pass()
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
    with start_python(RUN, work) as process, ExitStack() as stack:
        run_id, worker = process.stdout.readline().split()
        stack.callback(os.kill, int(worker), 9)
        (work / "own/old").unlink()
        process.kill()
        process.wait()
        let_the_grace_pass()
        (work / "src").rename(work / "lib")
        (work / ".env").unlink()
        result = wakeline.rollback(run_id)
    assert [item.target for item in result.restored] == [str(work / "own/old")]
    assert {Path(item.target) for item in result.conflicts} == {
        work / name for name in (".env", "src", "src/app.py", "lib", "lib/app.py")
    }
