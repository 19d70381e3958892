import csv
import io
import itertools
import json
import os
import re
import subprocess
import sys
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry import trace

import wakeline
from tests.support.commands import cli

PRICES = {"m": {"input": 1_000_000, "output": 0}}  # a dollar a token
KEYS = ["model", "provider", "agent", "user_id", "conversation_id", "version", "day", "month", "t"]
_batches = itertools.count()


def ask(dollars, model="m", provider=None):
    with wakeline.model(model, provider=provider) as call:
        call.usage(dollars, 0 if dollars is not None else None)


def table(**options):
    return {tuple(row.key.values()): row.cost for row in wakeline.costs(**options)}


maybe = st.sampled_from([None, "x", "y"])
calls = st.tuples(st.none() | st.integers(0, 9), st.sampled_from(["m", "m", "unlisted"]), maybe)
work = st.recursive(
    calls,
    lambda inner: st.tuples(st.tuples(maybe, maybe, maybe), st.lists(inner, max_size=3)),
    max_leaves=8,
)


@settings(max_examples=25)
@given(st.lists(work, max_size=3), st.lists(st.sampled_from(KEYS), min_size=1, max_size=3))
def test_any_grouping_adds_up_to_the_billed_calls(works, by):
    wakeline.instrument(prices=PRICES)
    billed, batch = [], {"batch": next(_batches)}

    def do(item):
        if len(item) == 3:
            ask(*item)
            return
        (agent, user, tenant), inside = item
        labels = wakeline.context(user_id=user, version=user, labels={"t": tenant})
        with labels, wakeline.agent(agent) if agent else nullcontext():
            for each in inside:
                do(each)

    stop = wakeline.on("model.completed", lambda event: billed.append(event.data["cost"]))
    with wakeline.context(labels=batch):
        for item in works:
            do(item)
    stop()
    rows = wakeline.costs(by=by, labels=batch)
    expected = sum(filter(None, billed))
    assert sum(row.cost or 0 for row in rows) == (rows.total.cost or 0) == expected
    assert sum(row.calls for row in rows) == len(billed)
    assert (
        any(row.cost_is_partial for row in rows) == rows.total.cost_is_partial == (None in billed)
    )


def test_each_dollar_goes_to_whoever_spent_it():
    wakeline.instrument(prices=PRICES)
    with wakeline.context(user_id="ann", labels={"tenant": "acme"}):
        ask(1)
        for _ in range(2):
            with suppress(KeyError), wakeline.context(run_id="job"), wakeline.agent("desk"):
                ask(10)
                with wakeline.agent("inner"), wakeline.context(user_id="bob"):
                    ask(100)
                raise KeyError
    ask(5, "unlisted")
    assert table(by=["Agent", "user_id", "tenant"]) == {
        ("inner", "bob", "acme"): 200,
        ("desk", "ann", "acme"): 20,
        (None, "ann", "acme"): 1,
        (None, None, None): None,
    }
    assert table(user_id="ann") == {("m",): 21}
    said = cli("costs", "--by", "tenant").output
    assert said.splitlines()[3].split() == ["Total", "6", "226", "0", "$221.00+"]
    assert "No call here" not in said
    assert "No call here has the label 'tennant'" in cli("costs", "--by", "tennant").stderr
    assert json.loads(cli("costs", "--json").stdout)[1]["cost"] is None


def test_days_and_months_are_in_the_stated_zone():
    wakeline.instrument(prices=PRICES)
    said = {"gen_ai.operation.name": "chat", "gen_ai.request.model": "m"}
    for dollars, at in (1, (10, 31, 18, 29)), (2, (10, 31, 18, 31)), (4, (11, 1, 0, 1)):
        start = int(datetime(2025, *at, tzinfo=UTC).timestamp()) * 10**9
        used = {"gen_ai.usage.input_tokens": dollars, "gen_ai.usage.output_tokens": 0}
        span = trace.get_tracer("theirs").start_span(
            "chat", attributes=said | used, start_time=start
        )
        span.end(start + 1)
    assert table(by="month") == {("2025-10",): 3, ("2025-11",): 4}
    assert table(by="day", timezone="asia/kolkata") == {("2025-10-31",): 1, ("2025-11-01",): 6}
    assert table(since="1 Nov 2025", timezone="Asia/Kolkata") == {("m",): 6}
    assert table(until="2025-11-01") == {("m",): 3}
    with pytest.raises(wakeline.ConfigurationError, match="Europe/Berlin"):
        wakeline.costs(timezone="CEST+2")


def test_a_run_whose_spans_were_not_stored_is_not_free():
    with wakeline.agent("desk", budget=wakeline.Budget(cost=100)) as run:
        ask(1000, "gpt-4o", "openai")
        with wakeline.agent("inner"):
            ask(2000, "gpt-4o", "openai")
    cost = wakeline.inspect(run.id).run.cost
    expected = {("inner", None): cost * 2 / 3, ("desk", None): cost / 3}
    assert (cost > 0, table(by="agent, model")) == (True, pytest.approx(expected))


def test_no_cell_is_a_formula():
    wakeline.instrument(prices=PRICES)
    for dollars, tenant in enumerate(["=1+1", " @SUM(A1)", "a;-2", "\tx", "a-b"]):
        with wakeline.context(labels={"tenant": tenant}):
            ask(9 - dollars)
    ask(None)
    header, *rows = csv.reader(io.StringIO(cli("costs", "--by", "tenant", "--csv").stdout))
    assert header[:4] == ["tenant", "cost", "cost_is_partial", "calls"]
    assert [row[0] for row in rows] == ["'=1+1", "' @SUM(A1)", "a;'-2", "'\tx", "a-b", ""]
    assert (rows[0][1:3], rows[-1][1:3]) == (["9", "false"], ["", "true"])


def test_a_csv_is_utf8_on_any_terminal():
    wakeline.instrument(prices=PRICES)
    with wakeline.context(labels={"tenant": "Łódź"}):
        ask(2)
    written = cli("costs", "--by", "tenant", "--csv", charset="cp1252").stdout_bytes
    assert written.decode().splitlines()[1].startswith("Łódź,2,")


@pytest.mark.parametrize("form", [[], ["--json"], ["--csv"]])
def test_a_closed_pipe_is_no_negative_answer(form):
    wakeline.instrument(prices=PRICES)
    ask(2)
    wakeline.flush()
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as closed:
        command = [sys.executable, "-m", "wakeline", "costs", *form]
        done = subprocess.run(command, stdout=closed, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, "Error" in done.stderr) == (141, False)


def test_a_label_named_as_a_figure_has_its_own_column():
    wakeline.instrument(prices=PRICES)
    with wakeline.context(labels={"cost": "centre 7"}):
        ask(2)
    [row] = csv.DictReader(io.StringIO(cli("costs", "--by", "cost", "--csv").stdout))
    assert (row["label:cost"], row["cost"]) == ("centre 7", "2")


def test_the_manuals_bills_for_adjoining_periods_add_up_to_all_costs():
    manual = (Path(__file__).parents[2] / "docs/cli.md").read_text(encoding="utf-8")
    [recipe] = re.findall(r"^wakeline (costs .*)", manual, re.M)
    wakeline.instrument(prices=PRICES)
    with wakeline.context(labels={"tenant": "acme"}):
        for _ in range(25):
            with wakeline.agent("desk"), wakeline.agent("inner"):
                ask(1)
        for _ in range(2):
            with suppress(KeyError), wakeline.context(run_id="again"), wakeline.agent("desk"):
                ask(100)
                raise KeyError
    ask(1000)
    # The periods meet at the very start of a call, in a run that spans both.
    border = wakeline.inspect("again").executions[1].started_at.isoformat()
    bills = []
    for since, until in ("2000-01-01", border), (border, "2200-01-01"):
        command = re.sub(r"--since \S+ --until \S+", f"--since {since} --until {until}", recipe)
        bills += csv.DictReader(io.StringIO(cli(*command.split()).stdout))
    assert sum(float(row["cost"]) for row in bills if row["tenant"] == "acme") == 225
    assert sum(float(row["cost"]) for row in bills) == wakeline.costs().total.cost == 1225
