import asyncio
import contextlib
import logging
import math
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

import wakeline
from tests.support.providers import GPT, HELLO, Events, Server, chat_chunks, chat_reply, failure
from wakeline import Budget, BudgetExceeded

PRICES = {"dime": {"input": 100_000, "output": 0}}  # ten cents a token


@wakeline.tool
def step():
    return "done"


def spend(tokens=1, name="dime"):
    with wakeline.model(name, provider="test") as call:
        call.usage(input=tokens, output=0)


@pytest.fixture(params=["instrumented", "not instrumented", "sampler off", "sdk disabled"])
def any_setup(request, monkeypatch):
    if request.param == "sdk disabled":
        monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    if request.param == "sampler off":
        wakeline.instrument(tracer_provider=TracerProvider(sampler=ALWAYS_OFF))
    elif request.param != "not instrumented":
        wakeline.instrument()


def test_a_budget_stops_a_patched_client_in_any_setup(any_setup):
    server = Server(chat_reply("Hi", usage=(60, 10)))
    client = server.openai()
    with pytest.raises(BudgetExceeded) as caught, wakeline.agent("a", budget=Budget(tokens=100)):
        while True:
            client.chat.completions.create(model=GPT, messages=HELLO)
    assert len(server.requests) == 2
    state = wakeline.inspect(caught.value.run_id)
    assert (state.run.status, state.run.reason) == ("failed", "budget_exceeded")
    assert state.run.usage.total == 140
    assert [each.source for each in state.escalations] == ["budget"]


def test_an_approval_pause_and_abort_hold_in_any_setup(any_setup, blocked):
    ran = []
    gated = wakeline.tool("send", approval=True)(lambda: ran.append(1))
    agent = wakeline.agent("a")(lambda: gated())
    stop = blocked(agent)
    assert ran == []
    wakeline.approve(stop.approval_id)
    with wakeline.context(run_id=stop.run_id):
        agent()
    assert ran == [1]
    for act, error in (wakeline.pause, wakeline.RunPaused), (wakeline.abort, wakeline.RunAborted):
        with pytest.raises(error), wakeline.agent("a") as run:
            act(run.id)
            step()


def test_32_threads_make_exactly_100_calls(wakeline_capture):
    made, barrier = [], threading.Barrier(32)
    count = wakeline.tool("count")(lambda: made.append(1))

    def race():
        barrier.wait()
        with contextlib.suppress(BudgetExceeded):
            while True:
                count()

    with wakeline.agent("a", budget=Budget(tool_calls=100)) as run, ThreadPoolExecutor(32) as pool:
        for future in [pool.submit(race) for _ in range(32)]:
            future.result()
    assert len(made) == wakeline.inspect(run.id).run.tool_calls == 100
    assert wakeline_capture.kinds.count("budget.exceeded") == 1


def test_a_caught_refusal_still_fails_the_run_and_stays_shut(wakeline_capture):
    @wakeline.agent(budget=Budget(tool_calls=1))
    def stubborn():
        step()
        for attempt in (step, spend):
            with pytest.raises(BudgetExceeded, match="tool_calls budget: 1 used of 1"):
                attempt()
        return "fine"

    assert stubborn() == "fine"
    assert wakeline.inspect("last").run.status == "failed"
    assert wakeline_capture.spans[-1].attributes["error.type"] == "BudgetExceeded"
    assert [e.name for e in wakeline_capture.spans[-1].events] == [
        "wakeline.budget.exceeded",
        "wakeline.escalation.raised",
    ]


def test_using_a_budget_up_exactly_is_no_failure(wakeline_capture):
    with wakeline.agent("a", budget=Budget(tool_calls=1, model_calls=1)) as run:
        spend()
        step()
    assert wakeline.inspect(run.id).run.status == "completed"


def test_ten_dimes_use_up_a_dollar(wakeline_capture):
    wakeline_capture.instrument(prices=PRICES)
    with pytest.raises(BudgetExceeded), wakeline.agent("a", budget=Budget(cost=1)) as run:
        while True:
            spend()
    assert wakeline.inspect(run.id).run.model_calls == 10


def test_children_draw_on_their_ancestors(wakeline_capture):
    with pytest.raises(BudgetExceeded) as caught:  # noqa: SIM117
        with wakeline.agent("outer", budget=Budget(tool_calls=2)) as outer:
            step()
            with wakeline.agent("inner", budget=Budget(tool_calls=50)):
                step()
                step()
    assert caught.value.run_id == outer.id
    assert [child.status for child in wakeline.inspect(outer.id).children] == ["failed"]


def test_a_parent_outlives_its_childs_budget(wakeline_capture):
    with wakeline.agent("outer") as outer:
        with pytest.raises(BudgetExceeded), wakeline.agent("inner", budget=Budget(tool_calls=0)):
            step()
        step()
    assert wakeline.inspect(outer.id).run.status == "completed"


async def test_a_fan_out_cannot_multiply_the_overshoot(wakeline_capture):
    wakeline_capture.instrument(prices={"m": {"input": 50_000, "output": 0}})

    async def call():
        async with wakeline.model("m", provider="test") as model:
            await asyncio.sleep(0)
            model.usage(input=1, output=0)

    async with wakeline.agent("a", budget=Budget(cost=1)) as run:
        for _ in range(18):
            await call()
        results = await asyncio.gather(*(call() for _ in range(10)), return_exceptions=True)
    assert results.count(None) == 2
    assert wakeline.inspect(run.id).run.cost == pytest.approx(1.0)


def test_a_lone_call_is_not_refused_and_every_exit_frees_its_reservation(wakeline_capture):
    client = Server(failure(400), Events(chat_chunks("a b c", usage=(5, 3)))).openai()
    ask = {"model": GPT, "messages": HELLO, "max_tokens": 5000}
    with wakeline.agent("a", budget=Budget(tokens=100)) as run:
        with pytest.raises(Exception, match="It failed"):
            client.chat.completions.create(**ask)
        for _ in range(3):
            list(client.chat.completions.create(**ask, stream=True))
    record = wakeline.inspect(run.id).run
    assert (record.status, record.usage.total, record.cost_is_partial) == ("completed", 24, False)


def test_an_unpriced_model_is_not_free_and_says_so(wakeline_capture, caplog):
    with pytest.raises(BudgetExceeded, match="estimates"):  # noqa: SIM117
        with wakeline.agent("a", budget=Budget(cost=0.02)) as run:
            for _ in range(100):
                spend(1000, "private-deployment")
    record = wakeline.inspect(run.id).run
    assert (record.model_calls, record.cost, record.cost_is_partial) == (2, None, True)
    (warning,) = [each for each in caplog.records if each.levelno == logging.WARNING]
    assert "'private-deployment' has no known price" in warning.getMessage()


def test_a_stream_without_usage_is_not_free(wakeline_capture, caplog):
    server = Server(Events(chat_chunks("Hi", usage=None)))
    client = server.openai()
    with pytest.raises(BudgetExceeded), wakeline.agent("a", budget=Budget(tokens=250)):
        for _ in range(100):
            list(
                client.chat.completions.create(
                    model=GPT, messages=HELLO, stream=True, max_tokens=100
                )
            )
    assert len(server.requests) == 3
    assert "stream_usage=True" in caplog.text


def test_a_strict_budget_refuses_the_unknown(wakeline_capture):
    strict = wakeline.agent("a", budget=Budget(cost=5, strict=True))
    with pytest.raises(BudgetExceeded, match="has no price"), strict as run:
        spend(name="private-deployment")
    assert wakeline.inspect(run.id).run.model_calls == 0
    with pytest.raises(BudgetExceeded, match="went unknown"), strict:
        with wakeline.model(GPT, provider="openai"):
            pass
        spend(name=GPT)


def test_a_time_budget(wakeline_capture):
    budget = Budget(seconds=timedelta(milliseconds=20))
    with pytest.raises(BudgetExceeded) as caught, wakeline.agent("a", budget=budget):
        time.sleep(0.03)
        step()
    assert caught.value.limit == "seconds"


def test_a_budget_works_with_no_store():
    wakeline.instrument(store=False)
    with pytest.raises(BudgetExceeded), wakeline.agent("a", budget=Budget(tool_calls=0)):
        step()


@pytest.mark.parametrize("wrap", ["from", "bare", "group"])
def test_the_caller_gets_our_stop_when_something_wraps_it(wakeline_capture, wrap):
    @wakeline.agent(budget=Budget(tool_calls=0))
    def framework():
        try:
            step()
        except BudgetExceeded as stop:
            if wrap == "from":
                raise RuntimeError("tool failed") from stop
            if wrap == "bare":
                raise RuntimeError("tool failed")  # noqa: B904
            raise ExceptionGroup("tasks", [stop]) from None

    with pytest.raises(BudgetExceeded):
        framework()


def test_a_stop_survives_pickling():
    stop = wakeline.ApprovalRequired("wait", run_id="r", approval_id="a")
    again = pickle.loads(pickle.dumps(stop))
    assert (type(again), str(again), again.run_id, again.approval_id) == (
        type(stop),
        "wait",
        "r",
        "a",
    )


@pytest.mark.parametrize(
    "field", ["cost", "tokens", "seconds", "model_calls", "tool_calls", "risk"]
)
@pytest.mark.parametrize("value", [-1, math.nan, "5", True])
def test_a_bad_limit_is_named(field, value):
    with pytest.raises(wakeline.ConfigurationError, match=rf"Budget\({field}=\)"):
        Budget(**{field: value})


def test_limits_as_people_write_them():
    typed = Budget(cost=Decimal("0.50"), tokens=1e6, seconds="1h 30m", risk=Fraction(4, 5))
    assert repr(typed) == repr(Budget(cost=0.5, tokens=1_000_000, seconds=5400.0, risk=0.8))
    assert wakeline.Approval(wait="90s", expires="7D") == wakeline.Approval(wait=90, expires=604800)
