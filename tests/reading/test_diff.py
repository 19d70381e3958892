import json
import random
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress

import pytest

import wakeline
from tests.support.commands import cli

PRICES = {"m": {"input": 1_000_000, "output": 0}}  # a dollar a token


def play(run_id, *calls, dollars=1, model="m"):
    """Each call is a tool's name, its argument, and its result or error."""
    with wakeline.context(run_id=run_id), wakeline.agent("desk"):
        with wakeline.model(model) as call:
            call.usage(dollars, 0)
        for name, argument, result in calls:

            def work(query, result=result):
                if isinstance(result, Exception):
                    raise result
                return result

            with suppress(KeyError):
                wakeline.tool(name)(lambda query: work(query))(argument)


def differences(found):
    return [
        (pair.step and pair.step.number, pair.other and pair.other.number, *pair.differences)
        for pair in found.steps
        if pair.differences
    ]


def in_store(sql):
    assert wakeline.flush()
    with closing(sqlite3.connect(".wakeline/wakeline.db")) as db, db:
        return db.execute(sql).fetchall()


FIND, READ, SEND = ("find", "x", 1), ("read", "y", 2), ("send", "z", 3)


@pytest.mark.parametrize("content", [False, True])
@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ([FIND, READ, SEND], []),
        ([FIND, ("read", "other", 2), SEND], [(3, 3, "arguments")]),
        ([FIND, ("read", "y", 9), SEND], [(3, 3, "result")]),
        ([FIND, ("read", "y", KeyError()), SEND], [(3, 3, "status")]),
        ([FIND, ("list", "y", 2), SEND], [(3, 3, "call")]),
        ([FIND, SEND], [(3, None, "removed")]),
        ([FIND, ("read", "first", 0), READ, SEND], [(None, 3, "added")]),
    ],
)
def test_it_finds_where_runs_part(calls, expected, content):
    wakeline.instrument(prices=PRICES, capture_content=content)
    play("a", FIND, READ, SEND)
    play("b", *calls, dollars=3)
    found = wakeline.diff("a", "b")
    assert differences(found) == expected
    assert found.first_difference == (found.steps[2] if expected else None)
    assert (found.cost_change, found.by_name_only) == (2, False)


def test_another_model_hides_no_difference_and_an_unknown_cost_stays_unknown():
    wakeline.instrument(prices=PRICES)
    play("a", FIND, READ)
    play("b", FIND, SEND, model="unlisted")
    found = wakeline.diff("a", "b")
    assert differences(found) == [(1, 1, "model"), (3, 3, "call")]
    assert (found.first_difference.step.name, found.cost_change) == ("read", None)


@pytest.mark.parametrize(("inner", "expected"), [("x", "outer"), ("y", "inner")])
def test_a_step_parts_before_the_ending_of_those_around_it(inner, expected):
    wakeline.instrument()
    for run_id, query in ("a", "x"), ("b", inner):
        with wakeline.context(run_id=run_id), wakeline.agent("desk"):
            with suppress(KeyError), wakeline.tool("outer"):
                wakeline.tool("inner")(len)(query)
                {"a": 1}[run_id]
            wakeline.tool("later")(len)(run_id)
    assert wakeline.diff("a", "b").first_difference.step.name == expected


def test_runs_without_digests_are_compared_by_name_and_it_says_so():
    wakeline.instrument(prices=PRICES)
    play("old", FIND, READ)
    in_store("UPDATE spans SET digests = NULL")
    play("new", ("find", "other", 7), READ, SEND)
    found = wakeline.diff("old", "new")
    assert differences(found) == [(None, 4, "added")]
    assert "Only names were compared for 2 tool calls" in found.pretty()


def test_digests_hold_across_processes():
    script = """import sys, wakeline
wakeline.instrument()
with wakeline.context(run_id=sys.argv[1]), wakeline.agent("desk"):
    for query in {"a", "b", "c"}, sys.argv[1]:
        wakeline.tool("find")(lambda query: 1)(query)"""
    for run_id in "a", "b":
        subprocess.run([sys.executable, "-c", script, run_id], check=True)
    found = wakeline.diff("a", "b")
    assert (differences(found), found.by_name_only) == ([(2, 2, "arguments")], False)


def test_the_command_shows_the_place_as_text():
    wakeline.instrument(prices=PRICES, capture_content=True)
    play("a", FIND, ("read\x1b", "y", "same " * 2000 + "good" + " same" * 200))
    play("b", FIND, ("read\x1b", "y", "same " * 2000 + "evil" + " same" * 200), dollars=3)
    shown = cli("diff", "a", "b").stdout
    assert r"First difference: tool read\x1b: different result" in shown
    assert all(part in shown for part in ("same good", "same evil", "cost +$2.00", "2 steps alike"))
    data = json.loads(cli("diff", "a", "b", "--json").stdout)
    assert data["first_difference"]["other"]["number"] == 3
    assert cli("diff", "a", "missing").exit_code


def test_ten_thousand_steps_that_repeat():
    wakeline.instrument()
    poll = wakeline.tool("poll")(lambda job: "pending")
    for run_id, jobs in ("a", [0, 1] * 5000), ("b", [0, 1] * 2000 + [2] + [0, 1] * 3000):
        with wakeline.context(run_id=run_id), wakeline.agent("desk"):
            for job in jobs:
                poll(job)
        assert wakeline.flush(60)
    found = wakeline.diff("a", "b")
    assert differences(found) == [(None, 4001, "added")]
    assert len(found.pretty().splitlines()) < 15


def edit_distance(left, right):
    row = list(range(len(right) + 1))
    for i, one in enumerate(left, 1):
        above, row = row, [i]
        for j, other in enumerate(right):
            row.append(min(above[j] + (one != other), above[j + 1] + 1, row[j] + 1))
    return row[-1]


def test_every_step_appears_once_with_the_fewest_differences():
    wakeline.instrument(prices=PRICES)
    chance, kinds = random.Random(1), [FIND, READ, SEND, ("find", "other", 1)]
    runs = [chance.choices(kinds, k=chance.randrange(14)) for _ in range(9)]
    for number, calls in enumerate(runs):
        play(f"r{number}", *calls)
    for i, left in enumerate(runs):
        for j, right in enumerate(runs):
            found = wakeline.diff(f"r{i}", f"r{j}")
            assert len(differences(found)) == edit_distance(left, right)
            assert [p.step.number for p in found.steps if p.step] == [*range(1, len(left) + 2)]
            assert [p.other.number for p in found.steps if p.other] == [*range(1, len(right) + 2)]


def test_a_difference_that_the_content_does_not_show_is_explained():
    wakeline.instrument(capture_content=True)
    for code in 0, 1:
        play(f"run {code}", ("test", "all", subprocess.CompletedProcess(["t"], code)))
    said = wakeline.diff("run 0", "run 1").pretty()
    assert "different result (in a part that was not captured)" in said
