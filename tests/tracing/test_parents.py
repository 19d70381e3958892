"""Spans, budgets and labels follow the work, and only the work."""

import asyncio
import contextvars
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool

import pytest
from opentelemetry import context, trace

import wakeline


@wakeline.tool
def whose(_=None):
    run = wakeline.current_run()
    return run and run.id


@pytest.mark.parametrize("make_pool", [ThreadPoolExecutor, ThreadPool])
def test_a_pool_carries_the_run_and_keeps_none_of_it(wakeline_capture, make_pool):
    with wakeline.context(conversation_id="c"), wakeline.agent("a") as run, make_pool(2) as pool:
        assert list(pool.map(whose, range(3))) == [run.id] * 3
        outsider = contextvars.Context().run(lambda: list(pool.map(whose, range(3))))
    assert outsider == [None] * 3
    *tools, agent = wakeline_capture.spans
    assert [span.parent and span.parent.span_id for span in tools] == [
        *[agent.context.span_id] * 3,
        *[None] * 3,
    ]
    assert [span.attributes.get("gen_ai.conversation.id") for span in tools] == [
        *"ccc",
        *[None] * 3,
    ]


def test_a_thread_borrows_the_run_until_it_ends(wakeline_capture):
    jobs, answers = queue.Queue(), queue.Queue()

    class Worker(threading.Thread):
        def run(self):
            while jobs.get():
                answers.put(whose())

    with wakeline.agent("a") as run:
        (worker := Worker()).start()
        jobs.put(True)
        assert answers.get() == run.id
    jobs.put(True)
    assert answers.get() is None
    jobs.put(False)
    worker.join()
    inside, agent, after = wakeline_capture.spans
    assert (inside.parent.span_id, after.parent) == (agent.context.span_id, None)


async def test_fifty_runs_share_nothing(wakeline_capture):
    shared = wakeline.agent("a", budget=wakeline.Budget(tool_calls=2))

    async def request(number):
        async with wakeline.context(user_id=number, conversation_id=f"c{number}"), shared as run:
            for _ in range(number % 5):
                await asyncio.sleep(0)
            with wakeline.model("m", provider="test") as call:
                call.usage(input=number, output=0)
            loop = asyncio.get_running_loop()
            owners = await asyncio.gather(
                asyncio.to_thread(whose), loop.run_in_executor(None, whose)
            )
            assert owners == [run.id] * 2

    await asyncio.gather(*map(request, range(50)))
    assert {
        (run.user_id, run.conversation_id, run.usage.input, run.tool_calls, run.status)
        for run in wakeline.list_runs(limit=100)
    } == {(str(n), f"c{n}", n, 2, "completed") for n in range(50)}


def test_a_hosts_span_nests_both_ways(wakeline_capture):
    tracer = trace.get_tracer("host")
    with tracer.start_as_current_span("request") as request, wakeline.agent("a") as run:  # noqa: SIM117
        with tracer.start_as_current_span("query"):
            assert whose() == run.id
    tool, query, agent = wakeline_capture.spans
    assert [span.parent.span_id for span in (tool, query, agent)] == [
        span.context.span_id for span in (query, agent, request)
    ]


def test_swapping_the_opentelemetry_context_sheds_no_budget(wakeline_capture):
    with pytest.raises(wakeline.BudgetExceeded):  # noqa: SIM117
        with wakeline.agent("a", budget=wakeline.Budget(tool_calls=0)):
            context.attach(context.Context())
            whose()


def test_labels_nest_and_work_as_a_decorator(wakeline_capture):
    @wakeline.context(version="v2")
    @wakeline.agent
    def labelled():
        pass

    with wakeline.context(case="refund", version="v1"):
        labelled()
    labelled()
    assert [(run.case, run.version) for run in wakeline.list_runs()] == [
        (None, "v2"),
        ("refund", "v2"),
    ]
