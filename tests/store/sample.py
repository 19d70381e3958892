"""The stored sample of each format: what is in it, and what must still work on it.

`python -m tests.store.sample` writes that of a new format. A released one is never written again.
"""

import sqlite3
import sys
import tempfile
from contextlib import chdir, closing, suppress
from pathlib import Path

import pytest
from typer.testing import CliRunner

import wakeline
from tests.support import internals
from tests.support.receiver import HttpReceiver
from wakeline.calls.resumption import Resumption
from wakeline.calls.run_call import RunCall
from wakeline.cli.app import app
from wakeline.schema.enums import Kind
from wakeline.store import active, drops
from wakeline.store.migrations import MIGRATIONS

SAMPLES = Path(__file__).with_name("samples")
VERSIONS = range(1, len(list(SAMPLES.glob("version-*.sql"))) + 1)
# The commit that released each format.
RELEASES = {1: "3f9af9272fe0347863a0795f0f874ec07fee0b84"}
PRICES = {"model": {"input": 1.0, "output": 2.0}}

refunded = []


@wakeline.tool(approval=True)
def refund(order: str, details: dict) -> str:
    refunded.append(order)
    return f"refunded {order}"


@wakeline.agent("support", budget=wakeline.Budget(cost=1))
def support():
    if wakeline.current_run().latest_checkpoint is None:
        wakeline.checkpoint({"orders": ["A-1", "A-2"]})
    with wakeline.agent("payments"):
        orders = ["A-1", "A-2"]
        return [refund(order, {"lines": [1.5, None, "é"]}) for order in orders]


@wakeline.agent("refunds")
def single_refund():
    return refund("B-1", {})


def graph(*, resuming):
    """As a framework that keeps its own state does it. Returns the run's id."""
    resumption = Resumption("thread-1", resuming=resuming)
    call = RunCall(Kind.AGENT, "graph", framework=True, resumption=resumption)
    call.begin()
    call.finish(None if resuming else ValueError())
    return call.run.id


def record():
    with wakeline.context(run_id="done", case="c", version="1"), wakeline.workflow("deploy"):
        with wakeline.agent("planner"), wakeline.model("model", provider="test") as call:
            call.usage(input=1000, output=100)
        with wakeline.phase("roll out"), wakeline.tool("restart", risk="critical"):
            wakeline.record_change("config", "flags", before={"a": 1}, after={"a": 2})
        wakeline.escalate("risky")
    wakeline.record_outcome("done", True, note="checked")
    # The first refund is made, and the second is approved but still to come.
    for _ in range(2):
        with suppress(wakeline.ApprovalRequired), wakeline.context(run_id="approved"):
            support()
        wakeline.approve(wakeline.inspect("approved").pending_approvals[0].id, by="ops")
    with suppress(wakeline.ApprovalRequired), wakeline.context(run_id="paused"):
        support()
    wakeline.pause("paused")
    with wakeline.context(run_id="bookmarked"):
        graph(resuming=False)
    record_a_fleet()
    with active.require().transaction() as tx:
        drops.add(tx, {("spans", "the store cannot keep up"): 3})
        # Only PostgreSQL writes these two.
        tx.insert("processes (owner, seen)", [("0123456789abcdef", 1.5)])
        tx.insert("batches (owner, token, written_ns)", [("0123456789abcdef", "token", 1)])


def record_a_fleet():
    wakeline.set_limit("daily", per="day", cost=5, model_calls=1, each="tenant")
    wakeline.disable(tool="wipe", where={"tenant": "acme"}, reason="It leaks.", by="ops")
    acme = wakeline.context(run_id="fleet", labels={"tenant": "acme"})
    with acme, wakeline.agent("desk"), wakeline.model("model", provider="test") as call:
        [hold] = internals.query("SELECT * FROM meter_holds")
        call.usage(input=10, output=1)
    wakeline.score("fleet", "tone", 0.5)
    with suppress(wakeline.ApprovalRequired), wakeline.context(run_id="corrected"):
        single_refund()
    [request] = wakeline.inspect("corrected").pending_approvals
    wakeline.approve(request.id, arguments={"order": "B-2"}, by="ops")
    wakeline.flush()
    with active.require().transaction() as tx:  # as a process that dies in a call leaves it
        tx.insert("meter_holds", [hold])


def check_a_fleet():
    [run] = wakeline.list_runs(labels={"tenant": "acme"})
    assert (run.id, wakeline.inspect("fleet").scores["tone"]) == ("fleet", 0.5)
    [limit] = wakeline.list_limits()
    assert (limit.name, limit.cost, limit.each) == ("daily", 5, "tenant")
    denied = pytest.raises(wakeline.ApprovalDenied, match="It leaks")
    with denied, wakeline.context(labels={"tenant": "acme"}):
        wakeline.tool("wipe")(int)()
    with wakeline.context(run_id="corrected"):
        assert single_refund() == "refunded B-2"


def check(store, version):
    wakeline.instrument(store=store)
    done = wakeline.inspect("done")
    assert (done.run.status, done.run.usage.input) == ("completed", 1000)
    assert done.run.cost == pytest.approx(0.0012)
    assert [child.agent for child in done.children] == ["planner"]
    assert {"a": 2} in [change.after for change in done.changes]
    assert (done.escalations[0].reason, done.commits[0].automatic) == ("risky", True)
    assert "restart" in wakeline.get_trace("done").pretty()
    assert wakeline.agent_stats("deploy").trust.confirmed > 0
    with active.require().reading() as tx:
        assert ("spans", "the store cannot keep up", 3) in [d[:3] for d in drops.recorded(tx)]

    refunded.clear()
    assert wakeline.inspect("approved").latest_checkpoint.state == {"orders": ["A-1", "A-2"]}
    with wakeline.context(run_id="approved"):
        assert (support(), refunded) == (["refunded A-1", "refunded A-2"], ["A-2"])
    assert len(wakeline.inspect("approved").children) == 1
    refused = pytest.raises(wakeline.InvalidTransition, match="paused")
    with refused, wakeline.context(run_id="paused"):
        support()
    assert graph(resuming=True) == "bookmarked"
    if version >= 2:
        check_a_fleet()

    assert CliRunner().invoke(app, ["verify"]).exit_code == 0
    with HttpReceiver() as receiver:
        assert CliRunner().invoke(app, ["export", "--endpoint", receiver.url]).exit_code == 0
    assert "invoke_agent planner" in receiver.names()


def load(version, path):
    connection = sqlite3.connect(path)
    connection.execute("PRAGMA journal_mode = WAL")
    connection.executescript((SAMPLES / f"version-{version}.sql").read_text("utf-8"))
    return connection


def tables_of(connection):
    sql = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
    return [name for (name,) in connection.execute(f"{sql} ORDER BY name")]


if __name__ == "__main__":
    if (sample := SAMPLES / f"version-{len(MIGRATIONS)}.sql").exists() and len(
        MIGRATIONS
    ) in RELEASES:
        sys.exit(f"{sample.name} is released. A changed schema needs a new entry in MIGRATIONS.")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        with HttpReceiver(listening=False) as down:
            options = {"endpoint": down.url, "prices": PRICES, "metrics": False}
            wakeline.instrument("sample", store="s.db", **options)
            record()
            wakeline.shutdown()
        with closing(sqlite3.connect("s.db")) as connection:
            dump = "\n".join(connection.iterdump())
    sample.write_text(dump + "\n", "utf-8")
