"""A run's gates reach all of its work."""

import asyncio
import contextvars
import gc
import os
import shutil
import threading
import time
import weakref
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import starmap
from multiprocessing.pool import ThreadPool

import pytest
from greenlet import greenlet
from starlette.responses import StreamingResponse

import wakeline
from wakeline import Budget


@wakeline.tool
def search():
    return "found"


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_refused(stop):
    try:
        search()
    except stop:
        return True
    return False


@contextmanager
def helper(name, **options):
    with wakeline.agent(name, **options):
        yield


@pytest.mark.parametrize("block", [wakeline.agent, helper])
def test_a_block_in_a_generator_holds_when_each_step_has_a_fresh_context(block):
    def answers():
        with wakeline.context(user_id="ada"), block("talk", budget=Budget(tool_calls=2)):
            yield "thinking"
            for _ in range(5):
                yield search()

    wakeline.instrument()
    body, read = answers(), []
    with pytest.raises(wakeline.BudgetExceeded):
        while True:
            read.append(contextvars.Context().run(next, body))
            search()  # the reader's own call is no part of the run
    (run,) = wakeline.list_runs()
    assert (len(read), run.tool_calls, run.status, run.user_id) == (3, 2, "failed", "ada")
    assert [span.name for span in wakeline.get_trace(run.id).spans].count("search") == 2


async def test_a_returned_body_is_held_to_the_budget():
    @wakeline.agent(budget=Budget(tool_calls=2))
    async def talk():
        return StreamingResponse(search() for _ in range(5))

    wakeline.instrument()
    with pytest.raises(wakeline.BudgetExceeded):
        async for _ in (await talk()).body_iterator:
            pass
    (run,) = wakeline.list_runs()
    assert (run.tool_calls, run.status) == (2, "failed")


@pytest.mark.parametrize("outer", [wakeline.agent, helper])
async def test_a_body_that_is_returned_from_inside_blocks_is_held_to_their_budget(outer):
    async def talk():
        with outer("desk", budget=Budget(tool_calls=2)):
            async with wakeline.agent("talk"):
                return StreamingResponse(search() for _ in range(5))

    wakeline.instrument()
    with pytest.raises(wakeline.BudgetExceeded):
        async for _ in (await talk()).body_iterator:
            pass
    runs = {run.agent: (run.tool_calls, run.status) for run in wakeline.list_runs()}
    assert runs == dict.fromkeys(["desk", "talk"], (2, "failed"))


async def test_a_block_ends_its_run_if_its_response_was_read_or_dropped():
    wakeline.instrument()
    with wakeline.agent("read"):
        response = StreamingResponse(search() for _ in range(2))
        await anext(response.body_iterator)
    with wakeline.agent("dropped"):
        StreamingResponse(search() for _ in range(2))
    assert [run.status for run in wakeline.list_runs()] == ["completed"] * 2
    await response.body_iterator.aclose()


def results():
    yield search()


async def test_a_generator_that_is_returned_from_inside_a_block_is_warned_of(caplog):
    budget = Budget(tool_calls=9)

    def lazy():
        with wakeline.agent("lazy", budget=budget):
            return results()

    async def nested():
        async with wakeline.agent("nested", budget=budget):
            return {"rows": (search() for _ in range(2))}

    def eager():
        with wakeline.agent("eager", budget=budget):
            return list(results())

    eager(), lazy(), await nested()
    warned = [line.split()[0] for line in caplog.messages if "returned work" in line]
    assert warned == ["lazy", "nested"]


def test_a_returned_generator_ends_its_run_when_it_is_read_or_dropped():
    talk = wakeline.agent("talk")(lambda: (search() for _ in range(3)))
    wakeline.instrument()
    assert list(talk()) == ["found"] * 3
    talk()
    runs = [(run.tool_calls, run.status) for run in wakeline.list_runs()]
    assert runs == [(0, "completed"), (3, "completed")]


@pytest.mark.parametrize(
    "work", [lambda: search(), partial(search), map(search, []), starmap(search, [])]
)
def test_returned_work_that_cannot_be_held_is_warned_of(work, caplog):
    wakeline.agent("planner", budget=Budget(tool_calls=1))(lambda: work)()
    assert "planner returned work" in caplog.text


def test_the_callbacks_of_futures_and_pools_spend_the_budget():
    wakeline.instrument()
    refused, added = [], threading.Event()

    def callback(_):
        refused.append(is_refused(wakeline.BudgetExceeded))
        search()

    with (
        ThreadPool(1) as pool,
        pytest.raises(wakeline.BudgetExceeded),
        wakeline.agent("a", budget=Budget(tool_calls=0)),
    ):
        with ThreadPoolExecutor(1) as executor:
            executor.submit(added.wait).add_done_callback(callback)
            added.set()
        pool.apply_async(int, callback=callback).wait()
        pool.map_async(int, ["x"], error_callback=callback).wait()
        search()
    assert refused == [True] * 3


def test_a_finished_future_keeps_no_call_alive():
    class Argument: ...

    @wakeline.tool
    def start(argument):
        future.add_done_callback(lambda _: None)

    wakeline.instrument()
    future, argument = Future(), Argument()
    with wakeline.agent("a"):
        start(argument)
    future.set_result(None)
    argument = weakref.ref(argument)
    wakeline.shutdown()
    gc.collect()
    assert argument() is None


async def test_a_shared_worker_is_told_to_detach():
    async def worker():
        await ended.wait()
        return [search() for _ in range(3)]

    wakeline.instrument()
    ended = asyncio.Event()
    async with wakeline.agent("first", budget=Budget(tool_calls=1)):
        attached = asyncio.create_task(worker())
        with wakeline.context(detached=True):
            assert wakeline.current_run() is None
            detached = asyncio.create_task(worker())
            with wakeline.agent("own"):
                search()
        assert wakeline.current_run() is not None
    ended.set()
    assert await detached == ["found"] * 3
    with pytest.raises(wakeline.BudgetExceeded, match=r"has ended.*context\(detached=True\)"):
        await attached
    counts = {run.agent: run.tool_calls for run in wakeline.list_runs(children=False)}
    assert counts == {"first": 1, "own": 1}


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    ("signal", "stop"), [("pause", wakeline.RunPaused), ("abort", wakeline.RunAborted)]
)
@pytest.mark.parametrize("options", [{}, {"store": False}])
def test_a_signal_reaches_a_forked_worker(signal, stop, options):
    wakeline.instrument(**options)
    with wakeline.agent("mailer") as run:
        if (child := os.fork()) == 0:
            with suppress(BaseException):
                until(lambda: is_refused(stop))
                os._exit(0)
            os._exit(1)
        getattr(wakeline, signal)(run.id)
        assert os.waitpid(child, 0)[1] == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_with_no_store_a_forked_worker_goes_on_after_resume():
    wakeline.instrument(store=False)
    heard, tell = os.pipe()
    with wakeline.agent("mailer") as run:
        wakeline.pause(run.id)
        if (child := os.fork()) == 0:
            with suppress(BaseException):
                os.write(tell, b"%d" % is_refused(wakeline.RunPaused))
                until(lambda: not is_refused(wakeline.RunPaused))
                os._exit(0)
            os._exit(1)
        os.close(tell)
        with os.fdopen(heard, "rb") as pipe:
            assert pipe.read(1) == b"1"
        wakeline.resume(run.id)
        assert os.waitpid(child, 0)[1] == 0


def test_a_pause_survives_the_loss_of_the_store_and_can_still_be_lifted(tmp_path):
    def is_lifted():
        with suppress(wakeline.InvalidTransition, wakeline.RunNotFound):
            assert is_refused(wakeline.RunPaused)
            wakeline.resume(run.id)
            return True

    wakeline.instrument(store=tmp_path / "kept" / "store.db")
    with wakeline.agent("worker") as run:
        wakeline.pause(run.id)
        wakeline.flush()
        shutil.rmtree(tmp_path / "kept")
        until(is_lifted)
        assert search() == "found"


@pytest.mark.parametrize(("step", "allowed", "refused"), [(3600, 600, False), (-3600, 0.01, True)])
def test_a_step_of_the_wall_clock_moves_no_budget(monkeypatch, step, allowed, refused):
    wall = time.time_ns
    with wakeline.agent("worker", budget=Budget(seconds=allowed)):
        monkeypatch.setattr(time, "time_ns", lambda: wall() + step * 10**9)
        time.sleep(0.02)
        assert is_refused(wakeline.BudgetExceeded) == refused


def test_greenlets_spend_their_starters_budget(program):
    start = program("""
        import gevent, gevent.pool, wakeline

        gevent.get_hub().exception_stream = None
        search = wakeline.tool("search")(lambda: 1)
        for spawn in gevent.spawn, gevent.pool.Pool(2).spawn:
            with wakeline.agent("researcher", budget=wakeline.Budget(tool_calls=2)):
                done = gevent.joinall([spawn(search) for _ in range(4)])
                print(sum(each.value or 0 for each in done))

        stranger = gevent.spawn(lambda: print(wakeline.current_run()))
        with wakeline.agent("raw") as run:
            gevent.spawn_raw(lambda: print(wakeline.current_run().id == run.id))
            gevent.sleep(0.01)
    """)
    assert start().communicate()[0].split() == ["2", "2", "None", "True"]


def test_a_raw_greenlet_spends_its_parents_budget():
    def inside(work):
        return greenlet(lambda: greenlet(work).switch()).switch()

    wakeline.instrument()
    with pytest.raises(wakeline.BudgetExceeded), wakeline.agent("a", budget=Budget(tool_calls=2)):
        with wakeline.context(detached=True):
            assert inside(wakeline.current_run) is None
        for _ in range(3):
            inside(search)
    assert (wakeline.inspect("last").run.tool_calls, inside(search)) == (2, "found")
