"""Only a run's own work is put down to it."""

import asyncio
import contextlib
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

import wakeline
from tests.ledger.trees import changes_of, names, posix_only, snapshot

forks = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def rolled_back(run_id):
    result = wakeline.rollback(run_id)
    return sorted(names(result.restored)), sorted(names(result.conflicts))


@pytest.mark.parametrize("approved", [True, False])
@pytest.mark.parametrize("asynchronous", [False, True])
def test_what_an_approver_edits_is_a_conflict(work, approved, asynchronous):
    def review(request):
        (work / "notes.txt").write_text("the reviewer's")
        (work / ".env").unlink()
        return approved

    async def deploy():
        async with wakeline.tool("deploy", approval=True):
            pass

    wakeline.instrument(approver=review)
    with wakeline.workflow("release", watch=work) as run, wakeline.agent("child"):
        (work / "before").touch()
        with contextlib.suppress(wakeline.ApprovalDenied):
            if asynchronous:
                asyncio.run(deploy())
            else:
                wakeline.tool("deploy", approval=True)(lambda: None)()
        (work / "after").touch()
    assert rolled_back(run.id) == (["after", "before"], [".env", "notes.txt"])
    assert (work / "notes.txt").read_text() == "the reviewer's"
    assert "waited for a person" in wakeline.rollback(run.id).conflicts[0].detail


@pytest.mark.parametrize("stop", [wakeline.RunPaused, wakeline.ApprovalRequired])
def test_a_run_that_catches_its_stop_and_waits_is_not_at_work(work, stop):
    wakeline.instrument()
    paused = stop is wakeline.RunPaused
    step = wakeline.tool("step", approval=not paused)(lambda: (work / "step").touch())
    with wakeline.agent("a", watch=work) as run:
        (work / "before").touch()
        if paused:
            wakeline.pause(run.id)
        with pytest.raises(stop) as caught:
            step()
        (work / "theirs").touch()
        wakeline.resume(run.id) if paused else wakeline.approve(caught.value.approval_id)
        step()
        (work / "after").touch()
    changes = wakeline.inspect(run.id).changes
    assert [c.target for c in changes if "a person's" in c.description] == [str(work / "theirs")]
    assert rolled_back(run.id) == (["after", "before", "step"], ["theirs"])


@pytest.fixture
def a_wait():
    """A block during which another task of the run waits for approval."""
    asked, decided = asyncio.Event(), asyncio.Event()

    async def review(request):
        asked.set()
        return await decided.wait()

    @wakeline.tool(approval=True)
    async def deploy(): ...

    @contextlib.asynccontextmanager
    async def block():
        deploying = asyncio.create_task(deploy())
        await asked.wait()
        yield
        decided.set()
        await deploying

    wakeline.instrument(approver=review)
    return block


@pytest.mark.parametrize("watcher", ["agent", "tool"])
@pytest.mark.parametrize("first", ["tool", "wait"])
async def test_what_changes_while_one_tool_waits_and_another_works_is_a_conflict(
    work, a_wait, watcher, first
):
    async def work_until_told():
        async with wakeline.tool("write", watch=work if watcher == "tool" else None):
            (work / "first").touch()
            started.set()
            await told.wait()
            (work / "after").touch()

    before, started, told = snapshot(work), asyncio.Event(), asyncio.Event()
    async with wakeline.agent("a", watch=work if watcher == "agent" else None) as run:
        if first == "tool":
            working = asyncio.create_task(work_until_told())
            await started.wait()
        async with a_wait():
            if first == "wait":
                working = asyncio.create_task(work_until_told())
                await started.wait()
            (work / "notes.txt").write_text("the reviewer's")
        told.set()
        await working
    assert (
        rolled_back(run.id)
        == {
            "tool": (["after", "first"], ["notes.txt"]),
            "wait": (["after"], ["first", "notes.txt"]),
        }[first]
    )
    assert (work / "notes.txt").read_text() == "the reviewer's"
    wakeline.rollback(run.id, force=True)
    assert snapshot(work) == before


async def test_a_tool_beside_a_waiting_one_owns_a_file_as_it_reported_it(work, a_wait, monkeypatch):
    monkeypatch.chdir(work.parent)
    async with wakeline.agent("a", watch=work) as run, a_wait(), wakeline.tool("write"):
        (work / "notes.txt").write_text("the reviewer's")
        for name in "mine", "edited":
            (work / name).write_text("the tool's")
            wakeline.record_change("write", f"work/{name}")
        (work / "edited").write_text("the reviewer's")
    assert rolled_back(run.id) == (["mine"], ["edited", "notes.txt"])


async def test_an_edit_during_one_runs_wait_is_not_put_down_to_another_run(work, a_wait):
    async with wakeline.agent("a", watch=work) as waiting, a_wait():
        with wakeline.context(detached=True), wakeline.agent("b", watch=work) as other:
            (work / "notes.txt").write_text("the reviewer's")
    for run in waiting, other:
        assert rolled_back(run.id) == ([], ["notes.txt"])


async def test_many_runs_in_one_folder_share_each_entry(work):
    together = asyncio.Barrier(8)

    async def one(number):
        async with wakeline.agent("a", watch=work) as run:
            await together.wait()
            (work / str(number)).touch()
            await together.wait()
        return run.id

    run_ids = await asyncio.gather(*map(one, range(8)))
    assert sorted(len(changes_of(run_id)) for run_id in run_ids) == [1] * 7 + [8]
    for run_id in run_ids:
        assert rolled_back(run_id) == ([], list("01234567"))


def write(path, calls=1):
    for _ in range(calls):
        with wakeline.tool("write", watch=path.parent):
            path.touch()


@contextlib.contextmanager
def pool_of(kind):
    """A function that runs a task in a pool of one forked worker."""
    forking = multiprocessing.get_context("fork")
    if kind == "executor":
        with ProcessPoolExecutor(1, mp_context=forking) as pool:
            yield lambda *task: pool.submit(*task).result()
    else:
        with forking.Pool(1, maxtasksperchild=1 if kind == "renewed" else None) as pool:
            yield lambda function, *arguments: pool.apply(function, arguments)


@posix_only
@forks
@pytest.mark.parametrize("kind", ["executor", "pool", "renewed"])
def test_a_pools_worker_serves_the_run_that_submits(work, kind):
    wakeline.instrument()
    with contextlib.ExitStack() as stack:
        with wakeline.agent("first", budget=wakeline.Budget(tool_calls=1)) as first:
            submit = stack.enter_context(pool_of(kind))
            submit(write, work / "first")
        with wakeline.agent("second", watch=work) as second:
            submit(write, work / "second", 3)
        submit(write, work / "nobody's", 3)
    assert names(changes_of(first.id)) == ["first"]
    assert rolled_back(first.id) == (["first"], [])
    assert rolled_back(second.id) == (["second"], [])
    assert (work / "nobody's").exists()


@posix_only
@forks
def test_a_pool_that_forks_before_anything_is_patched_leaves_the_run_too(work):
    with contextlib.ExitStack() as stack:
        with wakeline.agent("first") as first:
            submit = stack.enter_context(pool_of("pool"))
        submit(write, work / "later")
    assert changes_of("last")[0].run_id != first.id


@posix_only
@forks
def test_a_runs_own_tasks_and_processes_are_held_to_it(work):
    wakeline.instrument()
    with wakeline.agent("a", budget=wakeline.Budget(tool_calls=1)) as run:
        with pool_of("executor") as submit, pytest.raises(wakeline.BudgetExceeded):
            submit(write, work / "task", 2)
        child = multiprocessing.get_context("fork").Process(target=write, args=(work / "child", 2))
        child.start()
        child.join()
    assert child.exitcode == 1
    assert names(c for c in changes_of(run.id) if c.run_id == run.id) == ["task", "child"]


@posix_only
@forks
async def test_a_workers_tool_beside_a_waiting_one_is_in_doubt_too(work, a_wait):
    with pool_of("executor") as submit:
        async with wakeline.agent("a", watch=work) as run:
            submit(write, work / "before")
            async with a_wait():
                submit(write, work / "during")
    assert rolled_back(run.id) == (["before"], ["during"])
