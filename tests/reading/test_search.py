import json
import subprocess
import sys
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime

import pytest

import wakeline
from tests.support import internals
from tests.support.commands import cli

PRICES = {"m": {"input": 1_000_000, "output": 0}}  # a dollar a token


def ask(dollars, model="m"):
    with wakeline.model(model) as call:
        call.usage(dollars, 0)


def ids(**filters):
    return [run.id for run in wakeline.list_runs(**{"children": False, **filters})]


@pytest.fixture
def three():
    wakeline.instrument(prices=PRICES, capture_content=True)
    labels = {"tenant": "acme", "plan": 1}
    with wakeline.context(run_id="a", user_id=7, case="c", labels=labels), wakeline.agent("desk"):
        with wakeline.agent("inner"):
            wakeline.tool("find")(lambda query: {"city": "Zürich"})('50% "off"\nnow')
        ask(5)
    with wakeline.context(run_id="b", conversation_id="v", version=2), wakeline.agent("desk"):
        ask(1, "unlisted")
        time.sleep(0.2)
    with (
        suppress(KeyError),
        wakeline.context(run_id="c", labels={"tenant": "acme"}),
        wakeline.agent("billing"),
    ):
        ask(2)
        wakeline.tool("charge")({}.__getitem__)("card_42")
    wakeline.record_outcome("a", True)
    wakeline.record_outcome("b", False)


def test_each_filter_and_order(three):
    start_of_b = wakeline.inspect("b").run.started_at
    for filters, expected in [
        ({"user_id": 7}, "a"),
        ({"conversation_id": "v", "version": 2}, "b"),
        ({"case": "c"}, "a"),
        ({"labels": {"tenant": "acme"}}, "ca"),
        ({"labels": {"tenant": "acme", "plan": 1}}, "a"),
        ({"labels": {"tenant": "acme"}, "until": start_of_b}, "a"),
        ({"outcome": "pass"}, "a"),
        ({"outcome": " Fail"}, "b"),
        ({"outcome": "none"}, "c"),
        ({"tool": "find"}, "a"),
        ({"model": "m"}, "ca"),
        ({"min_cost": 2}, "ca"),
        ({"order": "cost"}, "acb"),
        ({"after": "c"}, "ba"),
        ({"order": "cost", "after": "a"}, "cb"),
        ({"limit": 0}, ""),
    ]:
        assert "".join(ids(**filters)) == expected, filters
    for order, figure in (
        ("duration", lambda run: run.seconds),
        ("risk", lambda run: run.risk.score),
    ):
        figures = list(map(figure, wakeline.list_runs(order=order)))
        assert figures == sorted(figures, reverse=True) != figures[::-1]


def test_text_is_plain_text_in_names_errors_and_content(three):
    for text, expected in [
        *[("BILL", "c"), ("keyerror", "c"), ("card_42", "c"), ("card_4_", ""), ("inner", "a")],
        *[("ZÜRICH", "a"), ('50% "off"\nnow', "a"), ("%", "a"), ("5%f", ""), ("gen_ai", "")],
    ]:
        assert "".join(ids(text=text)) == expected, text


def test_text_finds_a_run_by_its_user_a_label_or_an_id():
    wakeline.instrument()
    about = wakeline.context(user_id="zoë@example.com", labels={"tenant": "Müller"})
    with about, wakeline.agent("support") as run:
        pass
    with wakeline.agent("other"):
        pass
    trace_id = wakeline.inspect(run.id).run.trace_id
    for text in "ZOË@", "müller", run.id[:8], trace_id:
        assert ids(text=text) == [run.id], text
    assert ids(text="tenant") == []


def test_the_command_shows_outcomes_and_labels(three):
    table = cli("runs", "--label", "tenant = acme", "--order", "cost").output.splitlines()
    assert [line.split()[0] for line in table] == ["Run", "a", "c"]
    assert "pass" in table[1] and "plan=1 tenant=acme" in table[1]
    assert wakeline.inspect("b").run.outcome == "fail"
    for wrong in ["--order", "size"], ["--label", "tenant"], ["--outcome", "ok"]:
        assert cli("runs", *wrong).exit_code == 2


@pytest.mark.parametrize("order", ["newest", "cost"])
def test_all_runs_come_once_across_pages(monkeypatch, order):
    internals.replace(monkeypatch, "runs in a page of the command", 7)
    wakeline.instrument(prices=PRICES)
    for number in range(30):
        with wakeline.context(labels={"n": 1}), wakeline.agent("desk"):
            ask(number % 3)
    for flags in [], ["--label", "n=1"]:
        listed = json.loads(cli("runs", "--all", "--json", "--order", order, *flags).output)
        assert [run["id"] for run in listed] == ids(order=order)
        assert len(listed) == 30


def test_a_job_that_polls_by_stored_end_misses_no_run():
    wakeline.instrument()
    code = "import wakeline as w; w.instrument(); w.agent('done')(int)(); w.flush()\n"
    code += "import os; w.agent('dies')(lambda: (w.flush(), input(), os._exit(1)))()"
    job = [sys.executable, "-c", code]
    seen, since = [], datetime.now(UTC)

    def poll():
        nonlocal since
        now = datetime.now(UTC)
        found, since = wakeline.list_runs(ended_since=since), now
        seen.extend(run.agent for run in found)

    with subprocess.Popen(job, stdin=subprocess.PIPE) as child:
        while "done" not in seen or not wakeline.list_runs(agent="dies"):
            poll()
            threading.Event().wait(0.02)
        child.communicate(b"\n")
    for _ in range(2):
        with suppress(KeyError), wakeline.context(run_id="again"), wakeline.agent("again"):
            raise KeyError
        wakeline.flush()
        poll()
    assert set(seen) == {"done", "dies", "again"}
    assert seen.count("again") == 2
    assert wakeline.list_runs(ended_since=since, agent="done") == []


def test_a_spent_limit_is_a_cause_by_its_name():
    wakeline.instrument()
    wakeline.set_limit("daily", per="day", tool_calls=1)
    look = wakeline.tool("look")(int)
    with suppress(wakeline.BudgetExceeded), wakeline.agent("desk"):
        look(), look()
    assert [each.cause for each in wakeline.failures()] == ["limit spent: daily"]


def test_a_tool_is_found_whether_it_is_rare_or_common():
    wakeline.instrument()
    for tool, times in ("common", 1002), ("rare", 1):
        with wakeline.agent(f"above {tool}"), wakeline.agent(tool):
            for _ in range(times):
                wakeline.tool(tool)(int)()
    for tool in "common", "rare":
        assert [run.agent for run in wakeline.list_runs(tool=tool)] == [tool, f"above {tool}"]
    assert not wakeline.list_runs(model="rare")


def test_failures_are_grouped_by_cause():
    wakeline.instrument(prices=PRICES)
    lookup = wakeline.tool("lookup")({}.__getitem__)

    def after_a_handled_error():
        with suppress(KeyError), wakeline.tool("other"):
            raise KeyError
        with wakeline.phase("plan"):
            wakeline.agent("inner")(lookup)("x")

    def spend():
        ask(2), ask(2)

    def fails(work, budget=None):
        with suppress(Exception), wakeline.agent("desk", budget=budget) as run:
            work()
        return run.id

    lookups = [fails(after_a_handled_error), fails(lambda: lookup(1))]
    fails(lambda: 1 / 0)
    fails(spend, wakeline.Budget(cost=1))
    wakeline.record_outcome(fails(int), False)
    wakeline.record_outcome(fails(lambda: int("x")), True)
    code = (
        "import wakeline as w, os; w.instrument(); w.agent('x')(lambda: (w.flush(), os._exit(1)))()"
    )
    subprocess.run([sys.executable, "-c", code])
    found = wakeline.failures()
    assert [(each.cause, each.count) for each in found] == [
        ("KeyError in tool lookup", 2),
        ("ZeroDivisionError in agent desk", 1),
        ("budget spent: cost", 1),
        ("crashed: its process died", 1),
        ("failed outcome", 1),
    ]
    assert found[0].run_ids == lookups[::-1]
    assert [each.count for each in wakeline.failures(agent="inner")] == [1]
    assert "2  KeyError in tool lookup" in cli("failures", "--since", "1h").output
    assert json.loads(cli("failures", "--json", "--user", "nobody").output) == []


def test_no_finished_run_is_cut_off_unless_a_limit_is_given():
    wakeline.instrument()
    for number in range(101):
        with wakeline.agent(f"agent {number % 11}"):
            pass
    assert len(wakeline.list_runs(ended_since="1d")) == 101
    assert len(wakeline.list_runs(ended_since="1d", limit=100)) == len(wakeline.list_runs()) == 100
    for command, count, is_cut in [
        ("runs --ended-since 1d", 101, False),
        ("runs --ended-since 1d -n 20", 20, True),
        ("runs -n 101", 101, False),
        ("runs", 20, True),
        ("top", 10, True),
        ("top -n 11", 11, False),
    ]:
        said = cli(*command.split(), "--json")
        assert (len(json.loads(said.stdout)), "shows more" in said.stderr) == (count, is_cut)


def test_json_says_that_it_leaves_out_calls_outside_any_run():
    wakeline.instrument()
    assert cli("runs", "--all", "--json").stderr == ""
    ask(1)
    for flag in "--all", "--ended-since=1d":
        assert "--outside lists them" in cli("runs", flag, "--json").stderr


@pytest.mark.parametrize(
    ("command", "hint"),
    [
        ("runs --agent Coder", "Did you mean the agent 'coder'?"),
        ("runs --model M", "Did you mean the model 'm'?"),
        ("costs --model M --csv", "Did you mean the model 'm'?"),
        ("failures --agent CODER", "Did you mean the agent 'coder'?"),
        ("costs --user Ann", "Names must match exactly, in letter case too."),
        ("failures --agent coder", "No run failed."),
        ("costs --since 2999-01-01", "Dates are in UTC. --timezone changes that."),
    ],
)
def test_an_empty_result_says_what_may_be_the_cause(command, hint):
    wakeline.instrument()
    with wakeline.context(user_id="ann"), wakeline.agent("coder"):
        ask(1)
    assert cli(*command.split()).stderr.splitlines()[-1] == hint
