"""With `instrument()` and no other change, each framework gives what hand-decorated code gives."""

import asyncio
from collections import Counter

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import wakeline
from tests.frameworks.scenario import (
    ANSWER,
    COST_OF_A_TURN,
    PRICES,
    QUESTION,
    Shop,
    outermost,
    stored_bytes,
    tree,
)
from tests.support.providers import failure
from tests.support.receiver import HttpReceiver

TREE = sorted(
    [
        "support: completed",
        *["support > model: completed"] * 3,
        "support > tool lookup: completed",
        "support > tool check_stock: failed",
        "support > tool ask_billing: completed",
        "support > tool ask_billing > billing: completed",
        "support > tool ask_billing > billing > model: completed",
    ]
)
EVENTS = {
    ("support", "run.started"): 1,
    ("support", "model.completed"): 3,
    ("support", "tool.started"): 3,
    ("support", "tool.completed"): 2,
    ("support", "tool.failed"): 1,
    ("support", "run.completed"): 1,
    ("billing", "run.started"): 1,
    ("billing", "model.completed"): 1,
    ("billing", "run.completed"): 1,
}


def check_totals(run):
    assert (run.agent, run.status) == ("support", "completed")
    assert (run.model_calls, run.tool_calls, run.usage.input, run.usage.output) == (4, 3, 400, 80)
    assert (run.cost, run.cost_is_partial) == (pytest.approx(4 * COST_OF_A_TURN), False)


@pytest.mark.parametrize("how", ["run", "stream", "run_sync"])
def test_the_same_tree_events_and_totals(driver, how):
    events = []
    wakeline.instrument(prices=PRICES, observer=events.append)
    shop = Shop(driver)

    if how == "run_sync":
        assert driver.run_sync(shop.agent(), QUESTION) == ANSWER
    else:
        assert asyncio.run(shop.run(how)) == ANSWER

    run = outermost()
    assert tree(run.id) == TREE
    check_totals(run)
    told = [(each.agent, each.kind) for each in events if not each.kind.startswith("commit")]
    assert Counter(told) == EVENTS
    trace = wakeline.get_trace(run.id)
    assert len({span.trace_id for span in trace.spans}) == 1
    assert all(span.kind for span in trace.spans)  # no twin, and no scaffolding
    assert [span.error_type for span in trace.spans if span.status == "failed"] == ["OutOfStock"]
    (billing,) = trace.descendants
    assert (billing.agent, billing.cost) == ("billing", pytest.approx(COST_OF_A_TURN))
    assert run.risk.score > billing.risk.score  # a tool failed


@pytest.mark.parametrize("how", ["run", "stream"])
async def test_only_billable_spans_carry_usage(driver, how):
    with HttpReceiver() as collector:
        wakeline.instrument(prices=PRICES, endpoint=collector.url)
        await Shop(driver).run(how)
        assert wakeline.flush()
    ids = {span.span_id for span in collector.spans()}
    assert sum(span.parent_span_id not in ids for span in collector.spans()) == 1  # the root
    stored = [span.attributes for span in wakeline.get_trace(outermost().id).spans]
    exported = [{each.key for each in span.attributes} for span in collector.spans()]
    for spans in (stored, exported):
        assert sum(any(name.startswith("gen_ai.usage.") for name in each) for each in spans) == 4


async def test_the_requests_are_the_same_with_and_without_wakeline(driver):
    without, traced = Shop(driver), Shop(driver)
    await without.run()
    wakeline.instrument()
    await traced.run()
    if driver.__name__.endswith("llama_index"):  # it lists tools' results as their threads end
        for body in *traced.model.bodies, *without.model.bodies:
            body["messages"].sort(key=lambda message: message.get("tool_call_id", ""))
    assert traced.model.bodies == without.model.bodies


async def test_text_reaches_a_stream_once(driver):
    deltas = []
    wakeline.instrument()
    wakeline.on("text.delta", deltas.append)
    await Shop(driver).run("stream")
    assert "".join(each.data["text"] for each in deltas if each.agent == "support") == ANSWER


async def test_a_decorator_of_the_same_name_around_the_agent_gives_one_run(driver):
    if driver.__name__.endswith("reference"):
        pytest.skip("two decorators are two runs")
    wakeline.instrument(prices=PRICES)
    async with wakeline.agent("support", budget=wakeline.Budget(cost=1)):
        await Shop(driver).run()
    assert tree(outermost().id) == TREE
    check_totals(outermost())


async def test_a_failed_request_fails_the_run(driver):
    wakeline.instrument()
    shop = Shop(driver)
    shop.model.replies = (failure(400),)
    with pytest.raises(Exception, match="It failed"):
        await shop.run()
    assert tree(outermost().id) == ["support > model: failed", "support: failed"]
    assert b"It failed" not in stored_bytes()


@pytest.mark.parametrize("how", ["run", "stream"])
async def test_no_content_is_stored_or_exported_unless_asked_for(driver, how, caplog):
    events = []
    with HttpReceiver() as collector:
        wakeline.instrument(endpoint=collector.url, observer=events.append)
        await Shop(driver).run(how)
        stored = stored_bytes()
    exported = b"".join(collector.bodies)
    assert b"check_stock" in stored
    assert b"check_stock" in exported
    assert b"SECRET" not in stored
    assert b"SECRET" not in exported
    assert "SECRET" not in repr([dict(event.data) for event in events])


async def test_content_is_redacted_when_it_is_on(driver):
    with HttpReceiver() as collector:
        wakeline.instrument(
            endpoint=collector.url,
            capture_content=True,
            redact=lambda text: text.replace("SECRET", "hidden"),
        )
        await Shop(driver).run()
        stored = stored_bytes()
    for recorded in (stored, b"".join(collector.bodies)):
        assert b"SECRET" not in recorded
        for word in (b"question", b"answer", b"order", b"shipped", b"error"):
            assert b"hidden-" + word in recorded


async def test_it_works_with_a_provider_that_is_not_the_global_one(driver):
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    wakeline.instrument(prices=PRICES, tracer_provider=provider)
    await Shop(driver).run()
    assert tree(outermost().id) == TREE
    kinds = Counter(span.attributes.get("wakeline.kind") for span in exporter.get_finished_spans())
    assert (kinds["model"], kinds["tool"]) == (4, 3)


async def test_concurrent_runs_keep_their_own_spans_and_totals(driver):
    wakeline.instrument(prices=PRICES)
    shop = Shop(driver)

    async def serve(user):
        with wakeline.context(user_id=user):
            await shop.run("stream" if user % 2 else "run")

    await asyncio.gather(*map(serve, range(8)))

    runs = wakeline.list_runs(children=False)
    assert sorted(run.user_id for run in runs) == list("01234567")
    for run in runs:
        assert tree(run.id) == TREE
        check_totals(run)


@pytest.mark.parametrize("how", ["run", "stream"])
async def test_cancellation_passes_through_and_ends_every_span(driver, how):
    if getattr(driver, "TOOLS_BLOCK", False):
        pytest.skip("its tools run in threads, which cannot be cancelled")
    wakeline.instrument()
    waiting = asyncio.Event()

    async def wait(reason: str) -> str:
        """Wait for ever."""
        waiting.set()
        return await asyncio.Future()

    shop = Shop(driver, [("wait", {"reason": "a test"})], tools=[driver.tool(wait)])
    task = asyncio.create_task(shop.run(how))
    await asyncio.wait_for(waiting.wait(), 30)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await asyncio.sleep(0.05)  # a framework may cancel its own tasks without waiting for them

    run = outermost()
    assert (run.status, run.reason) == ("aborted", "cancelled")
    assert tree(run.id) == [
        "support > model: completed",
        "support > tool wait: cancelled",
        "support: cancelled",
    ]


async def test_instrumenting_twice_undoing_it_and_instrumenting_again(driver):
    shop = Shop(driver)
    agent_from_before = shop.agent()
    wakeline.instrument(prices=PRICES)
    wakeline.instrument(prices=PRICES, service_name="again")
    await driver.run(agent_from_before, QUESTION)
    agent_from_during = shop.agent()

    wakeline.shutdown()
    assert await driver.run(agent_from_during, QUESTION) == ANSWER
    assert len(wakeline.list_runs(children=False)) == 1

    wakeline.instrument(prices=PRICES)
    await shop.run()
    assert [tree(run.id) for run in wakeline.list_runs(children=False)] == [TREE, TREE]
