import asyncio
import contextvars
import json
import pickle
import sqlite3
import threading
import time
from contextlib import closing, contextmanager
from datetime import datetime

import pytest

import wakeline
from tests.fleet.across_processes import *  # noqa: F403
from tests.support import internals
from tests.support.commands import cli, scripted_model
from tests.support.providers import GPT, HELLO, Server, chat_reply
from tests.support.receiver import until


@pytest.fixture(autouse=True)
def target(isolated, tmp_path, monkeypatch):
    monkeypatch.setenv("WAKELINE_STORE", path := str(tmp_path / "store.db"))
    wakeline.instrument(prices={"m": {"input": 10, "output": 10}})
    return path


@pytest.fixture
def events():
    wakeline.on_any((seen := []).append)
    return lambda kind: [dict(event.data) for event in seen if event.kind == kind]


def ask(tokens=1000, **labels):
    """A cent for each thousand tokens."""
    with wakeline.context(labels=labels), wakeline.model("m") as call:
        call.usage(input=tokens, output=0)


def admitted(times, call=ask, **labels):
    for done in range(times):
        try:
            call(**labels)
        except wakeline.BudgetExceeded:
            return done
    return times


def usage(field):
    return {row.key: getattr(row, field) for row in wakeline.list_limits()[0].usage}


@contextmanager
def locked(path):
    with closing(sqlite3.connect(path, timeout=20, isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


def test_each_tenant_has_its_allowance_and_calls_with_none_share_one(events):
    wakeline.set_limit("daily", per="month", cost=0.10, each="tenant")
    assert [admitted(20, tenant="acme"), admitted(7, tenant="zeta"), admitted(20)] == [10, 7, 10]
    assert usage("cost") == {"acme": 0.10, "zeta": 0.07, None: 0.10}
    assert admitted(1, tenant="acme") == 0
    told = {
        kind: [(e["key"], e["used"]) for e in events(f"limit.{kind}")]
        for kind in ("warning", "spent")
    }
    assert told == {
        "warning": [("acme", 0.08), (None, 0.08)],
        "spent": [("acme", 0.1), (None, 0.1)],
    }
    assert [each["source"] for each in events("escalation.raised")] == ["limit", "limit"]
    with pytest.raises(wakeline.BudgetExceeded, match=r"'acme': \$0.1 used of \$0.1") as stop:
        ask(tenant="acme")
    error, resets_at = pickle.loads(pickle.dumps(stop.value)), usage("resets_at")["acme"]
    assert (error.name, error.limit, error.run_id) == ("daily", "cost", None)
    assert error.resets_at == resets_at


def test_where_takes_users_and_agents_with_the_runs_inside_them():
    where = {"agent": "router", "user_id": 7}
    wakeline.set_limit("few", per="month", tool_calls=2, each="agent", where=where)
    nested = wakeline.agent("router")(wakeline.agent("support")(wakeline.tool("t")(lambda: 1)))
    assert admitted(3, nested) == 3
    assert admitted(3, wakeline.context(user_id="7")(nested)) == 2
    assert (usage("tool_calls"), usage("cost")) == ({"support": 2}, {"support": None})


def test_a_stop_sticks_to_the_run_escalates_once_and_costs_no_trust():
    wakeline.set_limit("none", per="month", model_calls=0)
    trust, runs = [], []
    for _ in range(3):
        with wakeline.agent("support") as run:
            assert (admitted(1), admitted(1, wakeline.tool("t")(lambda: 1))) == (0, 0)
        runs.append(wakeline.inspect(run.id))
        trust.append(wakeline.agent_stats("support").trust.score)
    assert {(s.run.status, s.run.reason, s.run.model_calls) for s in runs} == {
        ("failed", "limit_exceeded", 0)
    }
    assert [len(state.escalations) for state in runs] == [1, 0, 0]
    assert len(set(trust)) == 1


def test_one_tenants_limit_does_not_stop_a_run_that_serves_others():
    wakeline.set_limit("few", per="month", model_calls=1, each="tenant")
    with wakeline.agent("batch") as run:
        assert [admitted(2, tenant=name) for name in "ab"] == [1, 1]
    assert wakeline.inspect(run.id).run.status == "completed"


def test_a_refused_call_is_charged_to_no_limit_and_a_failed_one_keeps_its_count():
    wakeline.set_limit("a", per="month", model_calls=5)
    wakeline.set_limit("b", per="month", model_calls=2)
    with wakeline.agent("x", budget=wakeline.Budget(model_calls=0)):
        assert admitted(1) == 0
    with pytest.raises(KeyError), wakeline.model("m"):
        raise KeyError
    assert admitted(5) == 1
    assert (usage("model_calls"), usage("cost")) == ({None: 2}, {None: 0.01})
    wakeline.remove_limit("b")
    assert admitted(5) == 3
    with pytest.raises(wakeline.InvalidTransition, match="it has a"):
        wakeline.remove_limit("b")


def test_unknown_usage_and_unknown_prices_count_by_their_estimates():
    wakeline.set_limit("daily", per="month", cost=1)
    with wakeline.model("m"):
        pass
    with wakeline.model("no such model") as call:
        call.usage(input=100, output=100)
    [row] = wakeline.list_limits()[0].usage
    assert (row.cost, row.tokens, row.estimated_calls) == (0.01224, 1224, 2)


def test_calls_in_flight_hold_what_they_may_use(events):
    wakeline.set_limit("daily", per="month", tokens=9000)
    ask(5000)
    beside = contextvars.copy_context()
    with wakeline.model("m") as call:  # it may be as large as the largest so far
        assert beside.run(admitted, 1) == 0
        call.usage(input=1, output=0)
    assert (events("limit.warning"), usage("tokens")) == ([], {None: 5001})
    assert admitted(1) == 1


def test_a_request_that_two_layers_report_counts_once():
    openai = pytest.importorskip("openai")
    wakeline.set_limit("few", per="month", model_calls=2)
    request = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "hi"}]}

    async def later(url):
        async with openai.AsyncOpenAI(base_url=url, api_key="k") as client, wakeline.model("m"):
            return await client.chat.completions.create(**request)

    with scripted_model() as url, openai.OpenAI(base_url=url, api_key="k") as client:
        with wakeline.model("m"):
            first = client.chat.completions.create(**request)
        second = asyncio.run(later(url))
        with pytest.raises(wakeline.BudgetExceeded):
            client.chat.completions.create(**request)
    assert usage("model_calls") == {None: 2}
    assert usage("tokens") == {None: first.usage.total_tokens + second.usage.total_tokens}


@pytest.mark.parametrize(
    ("per", "zone", "first", "last", "resets"),
    [
        ("day", "UTC", "2030-05-01T00:00Z", "2030-05-01T23:59:59Z", "2030-05-02T00:00Z"),
        ("day", "asia/kathmandu", "2030-04-30T18:15Z", "2030-05-01T18:14:59Z", "2030-05-01T18:15Z"),
        ("month", "Asia/Tokyo", "2028-01-31T15:00Z", "2028-02-29T14:59:59Z", "2028-02-29T15:00Z"),
        ("month", "UTC", "2030-12-01T00:00Z", "2030-12-31T23:59:59Z", "2031-01-01T00:00Z"),
        # Days of 23 and 25 hours, a day with no midnight, and an hour that the clocks repeat
        ("day", "Europe/Berlin", "2026-03-28T23:00Z", "2026-03-29T21:59:59Z", "2026-03-29T22:00Z"),
        ("day", "Europe/Berlin", "2026-10-24T22:00Z", "2026-10-25T22:59:59Z", "2026-10-25T23:00Z"),
        ("day", "America/Santiago", "2024-09-08T04:00Z", "2024-09-09T02:59Z", "2024-09-09T03:00Z"),
        ("hour", "Europe/Berlin", "2026-10-25T00:00Z", "2026-10-25T00:59:59Z", "2026-10-25T01:00Z"),
        ("hour", "Asia/Kolkata", "2030-05-01T23:30Z", "2030-05-02T00:29:59Z", "2030-05-02T00:30Z"),
    ],
)
def test_windows_follow_the_clock(monkeypatch, events, per, zone, first, last, resets):
    def at(moment, seconds=0):
        monkeypatch.setattr(
            time, "time", lambda: datetime.fromisoformat(moment).timestamp() + seconds
        )

    wakeline.set_limit("few", per=per, model_calls=3, timezone=zone)
    at(first, -1)
    assert admitted(4) == 3
    at(first)
    assert admitted(2) == 2
    at(last)
    assert admitted(4) == 1
    assert usage("resets_at") == {None: datetime.fromisoformat(resets)}
    at(resets)
    assert admitted(4) == 3
    assert len(events("limit.spent")) == len(events("escalation.raised")) == 3


def test_cleanup_keeps_the_present_window_and_drops_old_usage(monkeypatch):
    wakeline.set_limit("few", per="month", model_calls=3, each="tenant")
    with monkeypatch.context() as then:
        then.setattr(time, "time", lambda: time.time_ns() / 1e9 - 70 * 86_400)
        ask(tenant="old")
    ask(tenant="new")
    wakeline.cleanup(run_retention="0s")
    assert usage("model_calls") == {"new": 1}
    assert internals.query("SELECT value FROM meter_keys") == [("new",)]


def test_an_outage_refuses_or_allows_and_counts_later(target, monkeypatch):
    monkeypatch.setattr("wakeline.gates.metering.REFUSE_AFTER", 0.05)
    monkeypatch.setattr("wakeline.gates.metering.ALLOW_AFTER", 0.05)
    wakeline.set_limit("a", per="month", cost=1, where={"plan": "paid"}, on_outage="allow")
    wakeline.set_limit("b", per="month", cost=1, where={"plan": "free"})
    with locked(target):
        assert (admitted(3, plan="paid"), admitted(1, plan="other")) == (3, 1)
        with pytest.raises(wakeline.StoreError, match="'b' cannot be checked"):
            ask(plan="free")
    until(lambda: usage("cost") == {None: 0.03})
    assert usage("model_calls") == {None: 3}


def test_a_busy_store_does_not_hold_the_event_loop(target):
    wakeline.set_limit("few", per="month", cost=1)

    async def call(started, go_on):
        async with wakeline.model("m") as model:
            started.set()
            await go_on.wait()
            model.usage(input=1000, output=0)

    async def main():
        started, go_on = asyncio.Event(), asyncio.Event()
        with locked(target):  # only this loop can unlock it
            task = asyncio.create_task(call(started, go_on))
            await asyncio.sleep(0.1)
            assert not (started.is_set() or task.done())
        await started.wait()
        with locked(target):
            go_on.set()
            await task

    asyncio.run(main())
    assert usage("cost") == {None: 0.01}


def test_an_uncovered_call_does_not_touch_the_store(monkeypatch):
    wakeline.set_limit("few", per="month", cost=1, where={"plan": "free"})
    ask()
    engine, threads = internals.store().engine, []
    begin = engine.begin
    monkeypatch.setattr("wakeline.gates.rule_book.FRESH_FOR", 60)
    wakeline.set_limit("tools", per="month", tool_calls=1)
    monkeypatch.setattr(
        engine, "begin", lambda *a: threads.append(threading.get_ident()) or begin(*a)
    )
    ask()
    assert threading.get_ident() not in threads
    ask(plan="free")
    assert threading.get_ident() in threads


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"per": "week"}, "hour, day, month"),
        ({"cost": None}, "at least one"),
        ({"cost": float("nan")}, "cost must be a number"),
        ({"timezone": "Mars"}, "Europe/Berlin"),
        ({"each": "model"}, "name of a label"),
        ({"where": {"tenant": None}}, "one value"),
        ({"on_outage": True}, "refuse, allow"),
    ],
)
def test_a_wrong_limit_is_refused(options, cause):
    with pytest.raises(wakeline.ConfigurationError, match=cause):
        wakeline.set_limit("x", **{"per": "day", "cost": 1, **options})


def test_the_commands():
    options = ["--per", "Month", "--cost", "0.02", "--each", "tenant", "--where", "plan=free"]
    assert cli("set-limit", "daily", *options).exit_code == 0
    assert admitted(5, tenant="acme", plan="free") == 2
    assert "plan=free, tenant=acme" in (table := cli("limits").stdout)
    assert "$0.02 of $0.02 (spent)" in table
    assert json.loads(cli("limits", "--json").stdout)[0]["usage"][0]["model_calls"] == 2
    assert [cli("remove-limit", "daily").exit_code for _ in range(2)] == [0, 1]


@pytest.mark.parametrize(("stated", "calls", "cost"), [({}, 1, None), ({"cost": 0}, 3, 0)])
def test_usage_of_all_zeros_is_unknown_unless_a_price_is_stated(stated, calls, cost):
    wakeline.set_limit("daily", per="day", cost=0.001)
    reply = chat_reply(usage=(0, 0))
    reply["usage"] |= stated

    def chat():
        client = Server(reply).openai(base_url="https://openrouter.ai/api/v1")
        client.chat.completions.create(model=GPT, messages=HELLO)

    with wakeline.agent("a") as run:
        chat()
    assert wakeline.inspect(run.id).run.cost == cost
    assert 1 + admitted(2, chat) == calls


def test_a_limit_that_is_raised_is_announced_again(events):
    for allowed, more in (5, 5), (5, 0), (20, 15):
        wakeline.set_limit("m", per="month", model_calls=allowed)
        assert admitted(30) == more
    assert [each["used"] for each in events("limit.warning")] == [4, 16]
    assert [each["used"] for each in events("limit.spent")] == [5, 20]
    assert len(events("escalation.raised")) == 2
