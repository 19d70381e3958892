"""Decorated things keep their shape and their protocol."""

import asyncio
import contextlib
import functools
import gc
import inspect
import logging
import pickle
import typing

import pytest
from fastapi import FastAPI
from opentelemetry import trace

import wakeline

DECORATORS = [
    wakeline.agent,
    wakeline.workflow,
    wakeline.phase,
    wakeline.tool,
    wakeline.guardrail,
    wakeline.handoff,
    wakeline.model,
]


def plain(city: str, days: int = 3) -> list[str]:
    """Forecast."""
    return [city] * days


async def coroutine(city: str, days: int = 3) -> list[str]:
    """Forecast."""
    return [city] * days


def generator(city: str, days: int = 3) -> typing.Iterator[str]:
    """Forecast."""
    yield from [city] * days


async def async_generator(city: str, days: int = 3) -> typing.AsyncIterator[str]:
    """Forecast."""
    for _ in range(days):
        yield city


async def outcome(made):
    if inspect.isasyncgen(made):
        return [item async for item in made]
    return await made if inspect.isawaitable(made) else list(made)


def shape(function):
    tests = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    facts = (function.__name__, function.__doc__, inspect.signature(function))
    return (*facts, typing.get_type_hints(function), [test(function) for test in tests])


async def test_every_decorator_keeps_every_shape(wakeline_capture):
    for decorator in DECORATORS:
        for function in (plain, coroutine, generator, async_generator):
            for decorated in (decorator(function), decorator()(function)):
                wakeline_capture.spans.clear()
                assert shape(decorated) == shape(function)
                assert await outcome(decorated("Oslo", days=2)) == ["Oslo"] * 2
                (span,) = wakeline_capture.spans
                assert span.name.endswith(f" {function.__name__}")
                assert span.attributes["wakeline.kind"] == decorator.__name__


def test_a_route_gets_the_same_schema():
    def schema(function):
        app = FastAPI()
        app.get("/forecast")(function)
        return app.openapi()

    assert schema(wakeline.agent(coroutine)) == schema(coroutine)


def test_methods_of_every_kind_in_either_order(wakeline_capture):
    wakeline_capture.instrument(capture_content=True)

    class Shop:
        @wakeline.tool
        def method(self, x):
            return x

        @wakeline.tool
        @classmethod
        def above_class(cls, x):
            return x

        @classmethod
        @wakeline.tool()
        def below_class(cls, x):
            return x

        @wakeline.tool()
        @staticmethod
        def above_static(x):
            return x

        @wakeline.phase
        @classmethod
        def bare(cls):
            return cls

    names = ["method", "above_class", "below_class", "above_static"]
    assert [getattr(Shop(), name)(1) for name in names] == [1] * 4
    assert [
        (span.attributes["gen_ai.tool.name"], span.attributes["gen_ai.tool.call.arguments"])
        for span in wakeline_capture.spans
    ] == [(name, '{"x":1}') for name in names]
    assert Shop.bare() is Shop


async def test_callable_objects_keep_their_type(wakeline_capture):
    class Search:
        limit = 5

        async def __call__(self, query):
            return query

    search, cached = wakeline.tool(Search()), wakeline.tool(functools.cache(plain))
    assert (isinstance(search, Search), search.limit, await search("q")) == (True, 5, "q")
    assert (cached("Oslo", 1), cached.cache_info().misses) == (["Oslo"], 1)
    assert await wakeline.tool(functools.partial(coroutine, "Oslo"))(1) == ["Oslo"]
    assert [span.attributes["gen_ai.tool.name"] for span in wakeline_capture.spans] == [
        "Search",
        "plain",
        "coroutine",
    ]


async def test_an_async_function_under_a_plain_decorator_is_traced_to_its_end(wakeline_capture):
    @wakeline.agent("a")
    @functools.wraps(coroutine)
    def hidden():
        return wakeline.tool(coroutine)("Oslo", 1)

    assert await hidden() == ["Oslo"]
    tool, agent = wakeline_capture.spans
    assert tool.parent.span_id == agent.context.span_id


def test_a_decorated_function_can_be_pickled(monkeypatch):
    monkeypatch.setattr(inspect, "getdoc", wakeline.tool(inspect.getdoc))
    assert pickle.loads(pickle.dumps(inspect.getdoc)) is inspect.getdoc


def test_a_generator_keeps_send_throw_close_and_its_return_value(wakeline_capture):
    @wakeline.phase
    def echo():
        try:
            try:
                yield (yield "first")
            except KeyError:
                yield "caught"
            return "result"
        finally:
            wakeline.tool("clean up")(int)()

    driven = echo()
    assert (next(driven), driven.send("sent"), driven.throw(KeyError())) == (
        "first",
        "sent",
        "caught",
    )
    with pytest.raises(StopIteration) as done:
        next(driven)
    assert done.value.value == "result"

    echo()  # never started, so never traced
    closed = echo()
    next(closed)
    closed.close()
    first, first_phase, second, second_phase = wakeline_capture.spans
    assert first.parent.span_id == first_phase.context.span_id
    assert second.parent.span_id == second_phase.context.span_id
    assert second_phase.status.is_ok


async def test_an_async_generator_works_as_a_context_manager(wakeline_capture):
    @contextlib.asynccontextmanager
    @wakeline.phase
    async def swallow():
        with contextlib.suppress(KeyError):
            yield "inside"

    async with swallow() as value:
        raise KeyError(value)
    with pytest.raises(ValueError, match="kept"):
        async with swallow():
            raise ValueError("kept")
    assert [span.status.is_ok for span in wakeline_capture.spans] == [True, False]


async def test_context_is_not_held_across_a_yield(wakeline_capture, caplog):
    step = wakeline.tool("step")(int)

    @wakeline.agent
    async def producer():
        with wakeline.phase("inside"):
            try:
                while True:
                    yield step()
            finally:
                step()

    items = producer()
    with trace.get_tracer("host").start_as_current_span("consumer") as consumer:
        await anext(items)
        assert (trace.get_current_span(), wakeline.current_run()) == (consumer, None)
        step()
        await anext(items)
    await asyncio.create_task(items.aclose())
    names = {span.context.span_id: span.name for span in wakeline_capture.spans}
    steps = [span for span in wakeline_capture.spans if span.name == "execute_tool step"]
    assert [names.get(span.parent.span_id, "consumer") for span in steps] == [
        "phase inside",
        "consumer",
        "phase inside",
        "phase inside",
    ]
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_an_async_generator_left_open_is_closed_once_with_its_loop(wakeline_capture, caplog):
    kept, cleaned = [], []

    @wakeline.agent
    async def producer():
        try:
            yield
        finally:
            await asyncio.sleep(0)
            cleaned.append(1)

    async def main():
        kept.append(producer())
        await anext(kept[0])

    asyncio.run(main())
    assert (cleaned, len(wakeline_capture.spans), caplog.text) == ([1], 1, "")


def test_the_garbage_collector_does_not_end_a_span_itself(wakeline_capture):
    cycle = [wakeline.tool(generator)("Oslo")]
    cycle.append(cycle)
    next(cycle[0])
    del cycle
    gc.collect()
    assert wakeline_capture.spans == []
    wakeline.flush()
    assert len(wakeline_capture.spans) == 1


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: wakeline.agent(5), "takes a name"),
        (lambda: wakeline.agent("a", budget=0.5), "wakeline.Budget"),
        (lambda: wakeline.workflow("w", commit="later"), "'auto' or 'manual'"),
        (lambda: wakeline.tool(approval="yes"), "True or an Approval"),
        (lambda: wakeline.tool(risk="scary"), "trivial, reversible, critical, irreversible"),
        (lambda: wakeline.tool(expected_errors=["KeyError"]), "exception classes"),
        (lambda: wakeline.phase().__enter__(), "needs a name"),
        (lambda: wakeline.context(run_id=" "), "run_id"),
    ],
)
def test_a_mistake_is_named_where_it_is_made(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()
