import asyncio
import contextvars
import copy
import functools
import gc
import json
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import openai
import pydantic
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

import wakeline
from tests.events.agents import (
    QUESTION,
    SECRET,
    SUPPORT_KINDS,
    broken,
    desk,
    kinds,
    lookup,
    support,
    text,
    think,
)
from tests.support import internals
from tests.support.commands import scripted_model
from wakeline.schema.events import KINDS


def test_events_come_in_order_and_name_their_run(wakeline_capture):
    with wakeline.context(conversation_id="chat-1"):
        desk()
    assert wakeline_capture.kinds == [
        "run.started",
        "model.completed",
        "guardrail.triggered",
        "tool.started",
        "tool.failed",
        "handoff.started",
        *SUPPORT_KINDS,
        "handoff.completed",
        "run.completed",
    ]
    spans = {f"{span.context.span_id:016x}": span for span in wakeline_capture.spans}
    for event in wakeline_capture.events:
        span = spans[event.span_id]
        assert event.trace_id == f"{span.context.trace_id:032x}"
        assert event.run_id == span.attributes["wakeline.run.id"]
        assert event.agent == wakeline.inspect(event.run_id).run.agent
        assert event.conversation_id == "chat-1"
        assert event.timestamp.tzinfo is not None
        assert event.data.keys() == KINDS[event.kind].__annotations__.keys()


def test_a_handoff_is_also_two_span_events(wakeline_capture):
    desk()
    [span] = [s for s in wakeline_capture.spans if s.attributes["wakeline.kind"] == "handoff"]
    assert [e.name for e in span.events] == [
        "wakeline.handoff.started",
        "wakeline.handoff.completed",
    ]
    assert dict(span.events[0].attributes) == {
        "wakeline.to": "support",
        "wakeline.reason": "billing",
    }


def test_delivery_is_synchronous_until_unsubscribed(wakeline_capture):
    seen = []
    off = wakeline.on(" Tool.Started", lambda event: seen.append(event.data["tool"]))
    with wakeline.tool("first"):
        assert seen == ["first"]
    off()
    off()
    lookup("x")
    assert seen == ["first"]


def test_the_observer_lasts_until_shutdown_and_is_not_doubled(wakeline_capture):
    seen = []
    for _ in range(2):
        wakeline.instrument(observer=seen.append)
    support()
    wakeline.shutdown()
    support()
    assert kinds(seen) == SUPPORT_KINDS


def test_a_subscriber_that_raises_is_reported_once_without_its_message(wakeline_capture, caplog):
    def faulty(event):
        raise RuntimeError(SECRET)

    later = []
    wakeline.on_any(faulty)
    wakeline.on_any(later.append)
    assert support("x") == "found x"
    assert kinds(later) == SUPPORT_KINDS
    assert internals.drops()["events"] == len(SUPPORT_KINDS)
    assert caplog.text.count("faulty raised RuntimeError") == 1
    assert SECRET not in caplog.text


def test_a_subscriber_may_unsubscribe_itself(wakeline_capture):
    once, later = [], []
    off = wakeline.on_any(lambda event: (once.append(event), off()))
    wakeline.on_any(later.append)
    support()
    assert (kinds(once), kinds(later)) == (["run.started"], SUPPORT_KINDS)


def test_traced_code_in_a_subscriber_is_a_trace_apart(wakeline_capture):
    def busy(event):
        support()
        with ThreadPoolExecutor() as pool:
            pool.submit(lookup, "x").result()

    later = []
    wakeline.on_any(busy)
    wakeline.on_any(later.append)
    with wakeline.agent("lean", budget=wakeline.Budget(tool_calls=1, model_calls=1)) as run:
        think()
        lookup("x")
    assert kinds(later) == SUPPORT_KINDS
    report = wakeline.inspect(run.id)
    assert (report.run.status, len(report.executions), len(report.children)) == ("completed", 2, 0)
    assert len(wakeline.list_runs(agent="support")) == len(SUPPORT_KINDS)


def test_a_subscriber_reads_the_hosts_context_variables_but_cannot_change_them(wakeline_capture):
    request, seen = contextvars.ContextVar("request"), []
    for _ in range(2):
        wakeline.on("tool.started", lambda _: (seen.append(request.get()), request.set("other")))
    request.set("mine")
    lookup("x")
    assert (seen, request.get()) == (["mine", "mine"], "mine")


def test_events_are_immutable_bounded_json(wakeline_capture):
    with wakeline.context(conversation_id="c" * 200), wakeline.agent("a" * 5000):
        wakeline.escalate("\udcff" + "r" * 10**6)
    event = wakeline_capture.events[1]
    with pytest.raises(pydantic.ValidationError):
        event.kind = "other"
    for change in (
        event.data.clear,
        lambda: event.data.update(to=1),
        lambda: event.data.pop("reason"),
    ):
        with pytest.raises(TypeError):
            change()
    with pytest.raises(TypeError):
        event.data["reason"] = "c"
    assert len(event.model_dump_json()) < 3000
    assert json.loads(json.dumps(event.data))["reason"].endswith("r…")
    assert wakeline.Event.model_validate_json(event.model_dump_json()) == event
    assert pickle.loads(pickle.dumps(event)) == copy.deepcopy(event) == event


def test_events_have_no_content_even_when_spans_do(wakeline_capture, client):
    wakeline_capture.instrument(capture_content=True, diagnostics="all", log=lambda entry: None)
    desk()
    reply = client.chat.completions.create(**QUESTION).choices[0].message.content
    with pytest.raises(ValueError), wakeline.agent("failing"):
        broken(SECRET)
    said = "".join(event.model_dump_json() for event in wakeline_capture.events)
    assert SECRET in "".join(span.to_json() for span in wakeline_capture.spans)
    assert SECRET not in said
    assert reply not in said


def test_text_is_given_only_by_name(wakeline_capture, client):
    deltas = []
    wakeline.on("text.delta", deltas.append)
    reply = client.chat.completions.create(**QUESTION)
    assert text(deltas) == reply.choices[0].message.content
    assert wakeline_capture.kinds == ["model.completed"]


def test_nothing_is_built_without_a_subscriber(tmp_path, monkeypatch):
    calls = []
    wakeline.instrument(store=False)
    internals.replace(monkeypatch, "send an event", lambda *_: calls.append("send"))
    internals.spy_on_event_data(monkeypatch, lambda _: calls.append("describe"))
    support()
    off = wakeline.on("run.failed", print)
    support()
    off()
    assert calls == []
    off = wakeline.on("run.completed", print)
    support()
    off()
    assert calls == ["describe", "send"]


@pytest.mark.parametrize("setting", ["sampler", "disabled", "not instrumented"])
def test_events_fire_when_no_span_is_recorded(wakeline_capture, monkeypatch, setting):
    if setting == "sampler":
        wakeline_capture.instrument(tracer_provider=TracerProvider(sampler=ALWAYS_OFF))
    elif setting == "disabled":
        monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
        wakeline_capture.instrument(tracer_provider=TracerProvider())
    else:
        wakeline.shutdown()
    support()
    assert wakeline_capture.kinds == SUPPORT_KINDS
    assert wakeline.measure(wakeline_capture.events).total_tokens == 15


async def test_a_cancelled_tool_has_stopped_and_not_failed(wakeline_capture):
    @wakeline.tool
    async def slow():
        deadline.reschedule(0)
        await asyncio.sleep(60)

    with pytest.raises(TimeoutError):
        async with asyncio.timeout(None) as deadline:
            await slow()
    assert wakeline_capture.kinds == ["tool.started", "tool.stopped"]
    assert wakeline_capture.events[-1].data["status"] == "cancelled"


def test_an_unknown_kind_lists_the_valid_ones():
    with pytest.raises(ValueError, match=r"'tool\.done' is not.*run\.started.*tool\.completed"):
        wakeline.on("tool.done", print)


async def coroutine(event):
    pass


class AsyncCallable:
    async def __call__(self, event):
        pass


@pytest.mark.parametrize("fn", [coroutine, functools.partial(coroutine), AsyncCallable()])
@pytest.mark.parametrize(
    "subscribe",
    [
        functools.partial(wakeline.on, "run.started"),
        wakeline.on_any,
        wakeline.on_finish,
        lambda fn: wakeline.instrument(observer=fn),
    ],
)
def test_an_async_subscriber_is_pointed_to_stream(subscribe, fn):
    with pytest.raises(ValueError, match=r"wakeline\.stream\("):
        subscribe(fn)


def test_a_lambda_that_returns_a_coroutine_is_pointed_to_stream(wakeline_capture, caplog):
    wakeline.on_any(lambda event: coroutine(event))
    support()
    assert "wakeline.stream()" in caplog.text


@pytest.mark.parametrize("store", [True, False])
def test_on_finish_gets_each_whole_trace_once(wakeline_capture, store):
    if not store:
        wakeline_capture.instrument(store=False)
    traces = []
    wakeline.on_finish(lambda trace: (traces.append(trace), support()))
    desk()
    think()
    whole, lone = traces
    assert (whole.agent, whole.status, whole.usage.total) == ("desk", "completed", 30)
    assert [span.name for span in whole.spans if span.kind == "tool"] == ["broken", "lookup"]
    assert (lone.run_id, lone.usage.total) == (None, 15)
    if store:
        assert whole.pretty() == wakeline.get_trace(whole.run_id).pretty()


def test_a_runs_trace_needs_no_store(wakeline_capture):
    wakeline_capture.instrument(store=False)
    with wakeline.agent("outer") as outer:
        think()
        with wakeline.agent("inner") as inner:
            lookup("x")
            assert [span.name for span in outer.trace.spans][1:] == [
                "gpt-4o-mini",
                "inner",
                "lookup",
            ]
    assert [span.name for span in inner.trace.spans] == ["inner", "lookup"]
    assert (outer.trace.status, len(outer.trace.spans)) == ("completed", 4)


def test_a_trace_in_memory_is_bounded_and_goes_with_its_run(monkeypatch):
    internals.set_limits(monkeypatch, trace_spans=5)
    wakeline.instrument(store=False)
    with wakeline.agent("long") as run:
        for _ in range(20):
            think()
    assert (len(run.trace.spans), run.trace.usage.total, internals.drops()["spans"]) == (5, 300, 16)
    kept = [weakref.ref(each) for each in internals.kept_traces()]
    del run
    gc.collect()
    assert kept
    assert not any(each() for each in kept)


def test_measure_agrees_with_inspect(wakeline_capture):
    with (
        scripted_model(busy=[1]) as url,
        openai.OpenAI(base_url=url, api_key="none") as client,
        wakeline.agent("outer") as run,
    ):
        client.chat.completions.create(**QUESTION)
        think(name="private-model")
        desk()
    figures, stored = wakeline.measure(wakeline_capture.events), wakeline.inspect(run.id).run
    assert (figures.model_calls, figures.tool_calls) == (stored.model_calls, stored.tool_calls)
    assert (figures.input_tokens, figures.output_tokens) == (
        stored.usage.input,
        stored.usage.output,
    )
    assert figures.total_tokens == stored.usage.total
    assert figures.cost == pytest.approx(stored.cost)
    assert figures.cost_is_partial is stored.cost_is_partial is True
    assert figures.seconds == pytest.approx(stored.seconds)
    assert (figures.runs, figures.model_calls, figures.retries) == (3, 4, 1)
    assert (figures.tool_failures, figures.handoffs, figures.guardrails_triggered) == (1, 1, 1)
    lines = (json.loads(event.model_dump_json()) for event in wakeline_capture.events)
    assert wakeline.measure(lines) == figures


def test_measure_tells_nothing_from_unknown(wakeline_capture):
    nothing = wakeline.measure([])
    assert (nothing.cost, nothing.total_tokens, nothing.seconds) == (0, 0, 0)
    with wakeline.model("gpt-4o-mini", provider="openai"):
        pass
    unknown = wakeline.measure(wakeline_capture.events)
    assert (unknown.cost, unknown.total_tokens, unknown.cost_is_partial) == (None, None, True)
