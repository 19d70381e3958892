"""The same behaviour under asyncio and trio, and a loop that stays free."""

import asyncio
import contextvars
import sqlite3
from contextlib import closing, contextmanager

import anyio
import pytest

import wakeline
from wakeline import Approval, Budget, aio


@pytest.fixture(params=["asyncio", "trio"])
def run(request):
    return lambda main: anyio.run(main, backend=request.param)


@pytest.fixture
def database(tmp_path):
    wakeline.instrument(store=tmp_path / "loops.db")
    return tmp_path / "loops.db"


@contextmanager
def locked(database):
    with closing(sqlite3.connect(database, isolation_level=None)) as other:
        other.execute("begin immediate")
        yield


async def pending(run_id):
    while not (found := (await aio.inspect(run_id)).pending_approvals):
        await anyio.sleep(0.01)
    return found[0]


@wakeline.tool
async def search():
    return "found"


def test_a_spent_budget_fails_the_run(run, database):
    async def main():
        with pytest.raises(wakeline.BudgetExceeded):
            async with wakeline.agent("a", budget=Budget(tool_calls=1)) as agent:
                await search()
                await search()
        return (await aio.inspect(agent.id)).run

    ended = run(main)
    assert (ended.status, ended.reason) == ("failed", "budget_exceeded")


def test_a_waiting_call_is_approved_by_another_task(run, database):
    @wakeline.tool(approval=Approval(wait=60))
    async def pay():
        return "paid"

    async def decide(run_id):
        await aio.approve((await pending(run_id)).id)

    async def main():
        async with wakeline.agent("a") as agent, anyio.create_task_group() as tasks:
            tasks.start_soon(decide, agent.id)
            return await pay()

    assert run(main) == "paid"


def test_a_paused_run_is_continued_from_its_checkpoint(run, database):
    @wakeline.agent
    async def work():
        if saved := wakeline.current_run().latest_checkpoint:
            return saved.state
        await aio.checkpoint({"step": 1})
        await aio.pause("job")
        return await search()

    async def main():
        with wakeline.context(run_id="job"), pytest.raises(wakeline.RunPaused):
            await work()
        await aio.resume("job")
        with wakeline.context(run_id="job"):
            return await work()

    assert run(main) == {"step": 1}


def test_an_async_approver_decides_for_async_and_plain_tools(run):
    async def approver(request):
        await anyio.sleep(0)
        return True

    wakeline.instrument(approver=approver)

    async def main():
        async with wakeline.agent("a"):
            later = await wakeline.tool("later", approval=True)(search.__wrapped__)()
            return later, wakeline.tool("now", approval=True)(lambda: "done")()

    assert run(main) == ("found", "done")


def test_a_cancel_scope_leaves_a_watched_call_in_the_ledger(run, database, tmp_path):
    (folder := tmp_path / "project").mkdir()

    @wakeline.tool(watch=folder)
    async def write(scope):
        (folder / "new.txt").write_text("x")
        scope.cancel()
        return "written"

    async def main():
        with anyio.CancelScope() as scope:
            async with wakeline.agent("a") as agent:
                result = await write(scope)
        await aio.rollback(agent.id)
        return result

    assert run(main) == "written"
    assert list(folder.iterdir()) == []


def test_a_stream_gives_events_and_can_be_cancelled(run, database):
    @wakeline.agent
    async def work():
        await search()
        await anyio.sleep_forever()

    async def main():
        assert await wakeline.stream(search) == "found"
        assert await wakeline.stream(lambda: search()) == "found"
        handle, kinds = wakeline.stream(work), []
        async for event in handle.events:
            kinds.append(event.kind)
            if event.kind == "tool.completed":
                handle.cancel()
        with pytest.raises(asyncio.CancelledError):
            await handle
        return kinds

    assert run(main) == ["run.started", "tool.started", "tool.completed", "run.aborted"]


def test_the_loop_goes_on_while_the_store_is_locked(run, database):
    state = {"step": 1}

    async def main():
        async with wakeline.agent("a") as agent, anyio.create_task_group() as tasks:
            await aio.flush()
            with locked(database):  # only this loop can unlock it
                wakeline.escalate("look")
                tasks.start_soon(aio.checkpoint, state)
                await anyio.wait_all_tasks_blocked()
                assert agent.latest_checkpoint is None
                state["step"] = 2
        return await aio.inspect(agent.id)

    found = run(main)
    assert found.latest_checkpoint.state == {"step": 1}
    assert [each.reason for each in found.escalations] == ["look"]


def test_escalate_on_a_loop_opens_no_transaction(run, database, monkeypatch):
    async def main():
        async with wakeline.agent("a") as agent:
            with monkeypatch.context() as patch:
                patch.delattr("wakeline.store.Store.transaction")
                wakeline.escalate("look")
        return await aio.inspect(agent.id)

    assert [each.reason for each in run(main).escalations] == ["look"]


def test_a_cancelled_checkpoint_does_not_overwrite_a_later_one(run, database):
    async def main():
        async with wakeline.agent("a") as agent:
            await aio.flush()
            with locked(database), anyio.move_on_after(0.05):
                await aio.checkpoint("old")
            await aio.checkpoint("new")
        return agent.id

    assert wakeline.inspect(run(main)).latest_checkpoint.state == "new"


def test_a_run_under_an_ended_run_is_outermost_but_a_tool_stays_on_its_budget(database):
    look = wakeline.tool("look")(lambda: None)

    @wakeline.agent
    def second():
        look()
        return wakeline.current_run().id

    with wakeline.agent("first", budget=Budget(tool_calls=1)) as first:
        look()
        reused = contextvars.copy_context()

    later = wakeline.inspect(reused.run(second)).run
    assert (later.parent_id, later.status) == (None, "completed")
    assert later.trace_id != wakeline.inspect(first.id).run.trace_id
    with pytest.raises(wakeline.BudgetExceeded):
        reused.run(look)


def test_a_run_under_an_ended_child_stays_in_the_outermost_run(database):
    with wakeline.agent("outer"):
        with wakeline.agent("child") as child:
            reused = contextvars.copy_context()
        late = reused.run(wakeline.agent("late")(lambda: wakeline.current_run().id))

    assert wakeline.inspect(late).run.parent_id == child.id
