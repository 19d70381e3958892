"""Approvals among tasks and threads, where one call's stop lands on its siblings."""

import asyncio
import contextlib
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import wakeline
from wakeline import Approval, ApprovalRequired, Budget, BudgetExceeded


async def gather(*calls):
    return await asyncio.gather(*calls)


async def task_group(*calls):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(call) for call in calls]
    return [task.result() for task in tasks]


def attempt(agent):
    with wakeline.context(run_id="job"):
        result = agent()
        return asyncio.run(result) if asyncio.iscoroutine(result) else result


def pending():
    return {each.arguments["to"]: each.id for each in wakeline.inspect("job").pending_approvals}


@contextlib.contextmanager
def locked_store():
    wakeline.flush()
    other = sqlite3.connect(".wakeline/wakeline.db", timeout=10, check_same_thread=False)
    other.execute("BEGIN IMMEDIATE")
    with contextlib.closing(other):
        yield


@pytest.mark.parametrize("together", [gather, task_group])
def test_a_block_cuts_no_approved_sibling_short(together):
    started = []

    @wakeline.tool(approval=True)
    async def send(to: str) -> str:
        started.append(to)
        await asyncio.sleep(0.2)
        return to.upper()

    @wakeline.agent
    async def agent():
        return await together(send("a"), send("b"), send("c"))

    for waiting in ("abc", "bc", "c"):
        with pytest.raises(ApprovalRequired):
            attempt(agent)
        assert sorted(pending()) == list(waiting)
        wakeline.approve(pending()[waiting[0]])
    assert attempt(agent) == ["A", "B", "C"]
    assert started == ["a", "b", "c"]


def test_a_child_cancelled_by_its_siblings_block_is_attached_again():
    send = wakeline.tool("send", approval=True)(lambda to: to)

    @wakeline.agent
    async def researcher():
        if saved := wakeline.current_run().latest_checkpoint:
            return saved.state
        wakeline.checkpoint("notes")
        return await asyncio.sleep(30)

    @wakeline.agent
    async def mailer():
        return send("a")

    @wakeline.agent
    async def lead():
        return await task_group(researcher(), mailer())

    with pytest.raises(ApprovalRequired):
        attempt(lead)
    assert [child.status for child in wakeline.inspect("job").children] == ["blocked"] * 2
    wakeline.approve(pending()["a"])
    assert attempt(lead) == ["notes", "a"]
    assert [child.status for child in wakeline.inspect("job").children] == ["completed"] * 2


def test_an_approved_call_runs_to_its_end_in_a_blocked_run():
    done = []
    write_log = wakeline.tool("write_log")(done.append)
    send = wakeline.tool("send", approval=True)(lambda to: write_log(to))

    @wakeline.agent
    def agent():
        for to in "ab":
            with contextlib.suppress(ApprovalRequired):
                send(to)
        write_log("end")

    for approved in "ba":
        with pytest.raises(ApprovalRequired):
            attempt(agent)
        wakeline.approve(pending()[approved])
    attempt(agent)
    assert done == ["b", "a", "end"]


def test_a_block_inside_an_approved_call_is_sticky_there():
    send = wakeline.tool("send", approval=True)(lambda to: to)
    after = wakeline.tool("after")(lambda: pytest.fail("it ran"))

    @wakeline.tool(approval=True)
    def campaign(to):
        with contextlib.suppress(ApprovalRequired):
            send("inner")
        after()

    agent = wakeline.agent("agent")(lambda: campaign("outer"))
    with pytest.raises(ApprovalRequired):
        attempt(agent)
    wakeline.approve(pending()["outer"])
    with pytest.raises(ApprovalRequired) as stop:
        attempt(agent)
    assert stop.value.approval_id == pending()["inner"]


def test_a_checkpoint_beside_a_call_in_progress_does_not_get_past_it():
    wakeline.instrument(approver=lambda request: True)
    sent, inside, saved = [], threading.Event(), threading.Event()

    @wakeline.tool(approval=True)
    def send(to: str) -> str:
        sent.append(to)
        inside.set()
        saved.wait(10)
        return "receipt"

    @wakeline.agent
    def agent():
        if wakeline.current_run().latest_checkpoint:
            return send("a")
        with ThreadPoolExecutor() as pool:
            pool.submit(send, "a")
            inside.wait(10)
            wakeline.checkpoint("sending")
            saved.set()
        raise ConnectionError

    with pytest.raises(ConnectionError):
        attempt(agent)
    assert (attempt(agent), sent) == ("receipt", ["a"])


def test_a_call_cancelled_at_its_gate_keeps_its_approval_and_frees_the_loop():
    wakeline.instrument()
    sent, threads = [], ThreadPoolExecutor(1)

    @wakeline.tool(approval=True)
    async def send(to):
        sent.append(to)

    @wakeline.agent(budget=Budget(tool_calls=1))
    async def agent():
        asyncio.get_running_loop().set_default_executor(threads)
        with pytest.raises(ApprovalRequired) as stop:
            await send("a")
        wakeline.approve(stop.value.approval_id)
        with locked_store():
            task = asyncio.create_task(send("a"))
            await asyncio.sleep(0.1)
            assert task.cancel(), "the loop ran on while the call waited for the store"
            await asyncio.sleep(0)  # it is cancelled before the store lets its thread go on
        await asyncio.wait([task])
        assert task.cancelled()
        await asyncio.to_thread(int)  # its one thread has now finished with the cancelled call
        await send("a")

    attempt(agent)
    state = wakeline.inspect("job")
    assert (sent, state.run.tool_calls) == (["a"], 1)
    assert [each.status for each in state.approvals] == ["approved"]


def test_a_run_that_parks_leaves_the_event_loop_free():
    wakeline.instrument()

    async def main():
        with contextlib.ExitStack() as lock:
            async with wakeline.workflow("release", commit="manual") as run:
                lock.enter_context(locked_store())
                asyncio.get_running_loop().call_later(0.05, lock.close)
            other = sqlite3.connect(".wakeline/wakeline.db")
            with contextlib.closing(other):
                return other.execute("SELECT status FROM runs WHERE id = ?", [run.id]).fetchone()

    assert asyncio.run(main()) == ("pending_commit",)


def test_a_tool_with_a_run_of_its_own_leaves_the_event_loop_free():
    wakeline.instrument()

    @wakeline.tool(approval=True)
    async def send(to):
        return to

    async def send_while_locked():
        with contextlib.ExitStack() as lock:
            lock.enter_context(locked_store())
            asyncio.get_running_loop().call_later(0.05, lock.close)
            return await send("a")

    with pytest.raises(ApprovalRequired):
        attempt(send_while_locked)
    wakeline.approve(pending()["a"])
    assert attempt(send_while_locked) == "a"


def test_cancelling_one_of_two_waiting_twins_leaves_the_other_a_request():
    @wakeline.tool(approval=Approval(wait=5))
    async def send(to):
        return to

    async def until_asked(besides=None):
        while (asked := (await asyncio.to_thread(pending)).get("a")) in (None, besides):
            await asyncio.sleep(0.02)
        return asked

    @wakeline.agent
    async def agent():
        one, other = asyncio.create_task(send("a")), asyncio.create_task(send("a"))
        first = await until_asked()
        await asyncio.sleep(0.2)
        one.cancel()
        wakeline.approve(await asyncio.wait_for(until_asked(besides=first), 4))
        return await other

    assert attempt(agent) == "a"


def test_waiting_approvers_take_no_thread_from_the_host():
    answer = threading.Event()
    wakeline.instrument(approver=lambda request: answer.wait(5))

    @wakeline.tool(approval=True)
    async def send(to):
        return to

    @wakeline.agent
    async def agent():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        sending = asyncio.create_task(send("a"))
        while not await asyncio.to_thread(pending):
            await asyncio.sleep(0.02)
        await asyncio.sleep(0.1)
        await asyncio.to_thread(answer.set)
        return await sending

    assert attempt(agent) == "a"


def test_a_gated_tool_in_a_pool_finds_its_run_without_instrument():
    send = wakeline.tool("send", approval=True)(lambda to: to)

    @wakeline.agent
    def agent():
        with ThreadPoolExecutor() as pool:
            return pool.submit(send, "a").result()

    with pytest.raises(ApprovalRequired) as stop:
        attempt(agent)
    assert stop.value.run_id == "job"


def test_a_thread_that_outlives_a_child_stays_under_the_parents_budget():
    search, go, outcome = wakeline.tool("search")(lambda: "found"), threading.Event(), []

    def work():
        go.wait(10)
        try:
            outcome.append(search())
        except BudgetExceeded:
            outcome.append("refused")

    with wakeline.agent("parent", budget=Budget(tool_calls=0)):
        with wakeline.agent("child"):
            (thread := threading.Thread(target=work)).start()
        go.set()
        thread.join()
    assert outcome == ["refused"]


def test_a_run_that_is_stored_by_its_checkpoint_hears_an_abort():
    step = wakeline.tool("step")(lambda: time.sleep(0.05))
    with pytest.raises(wakeline.RunAborted), wakeline.agent("agent") as run:
        wakeline.checkpoint("started")
        with contextlib.closing(sqlite3.connect(".wakeline/wakeline.db")) as other, other:
            other.execute("INSERT INTO signals (run_id, action) VALUES (?, 'abort')", [run.id])
        for _ in range(100):
            step()


def test_cancelling_ends_the_wait_for_a_locked_store():
    wakeline.instrument()

    @wakeline.tool(approval=True)
    async def send(): ...

    @wakeline.agent
    async def agent():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2))
        with locked_store():
            tasks = [asyncio.create_task(send()) for _ in range(3)]  # they take all the threads
            await asyncio.sleep(0.1)
            for task in tasks:
                task.cancel()
            done, _ = await asyncio.wait(tasks, timeout=5)
        await asyncio.wait(tasks)
        return len(done)

    assert attempt(agent) == 3


async def test_cancelling_a_continuation_ends_its_wait_for_a_locked_store():
    wakeline.instrument()
    send, go_on = wakeline.tool("send", approval=True)(asyncio.sleep), asyncio.Event()

    @wakeline.context(run_id="job")
    @wakeline.agent
    async def agent():
        go_on.set()
        await asyncio.sleep(0)
        await send(0)

    with pytest.raises(ApprovalRequired):
        await agent()
    go_on.clear()
    task = asyncio.create_task(agent())
    await go_on.wait()
    with locked_store():
        await asyncio.sleep(0.1)
        task.cancel()
        done, _ = await asyncio.wait([task], timeout=5)
    assert (done, wakeline.inspect("job").run.status) == ({task}, "blocked")
