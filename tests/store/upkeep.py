"""Cleanup on any store. Each engine's test module supplies `target` and runs these."""

import time
from contextlib import suppress

import pytest
from opentelemetry import trace

import wakeline
from tests.store.support import run_row, select
from tests.support import internals
from tests.support.commands import cli
from tests.support.receiver import HttpReceiver
from wakeline.store import run_table
from wakeline.store.migrations import RUN_TABLES


@wakeline.tool
def look_up(order):
    return f"found {order}"


@wakeline.tool(approval=True)
def refund(order):
    return "refunded"


@wakeline.agent("support")
def support(order):
    wakeline.checkpoint({"messages": [order]})
    with wakeline.model("gpt-4o", provider="openai") as call:
        call.usage(input=1000, output=100)
    with wakeline.agent("helper"):
        look_up(order)
    return wakeline.current_run().id


@wakeline.agent("other")
def another_librarys_span():
    attributes = {"gen_ai.prompt.0.content": "SECRET", "input.value": "SECRET"}
    with suppress(ValueError), trace.get_tracer("library").start_as_current_span("s") as span:
        span.set_attributes(attributes)
        span.add_event("gen_ai.user.message", {"content": "SECRET"})
        raise ValueError("SECRET")


def every_value():
    with internals.store().reading() as tx:
        tables = ["runs", "outbox", *RUN_TABLES]
        notes = tx.query("SELECT note FROM outcomes WHERE note IS NOT NULL")
        return repr([notes, *(tx.query(f"SELECT * FROM {table}") for table in tables)])


def ids():
    return {run.id for run in wakeline.list_runs(limit=None)}


class Upkeep:
    @pytest.fixture(autouse=True)
    def instrumented(self, target, isolated):
        wakeline.instrument(store=target, capture_content=True)

    def test_nothing_is_pruned_unless_asked_and_a_dry_run_counts_the_same(self):
        wakeline.record_outcome(support("order-1"), True, note="well done")
        look_up("outside any run")
        before = every_value()
        assert wakeline.cleanup().runs == 0
        assert wakeline.cleanup(run_retention="1h", content_retention=3600).spans == 0
        planned = wakeline.cleanup(run_retention=0, content_retention=0, dry_run=True)
        assert every_value() == before
        done = wakeline.cleanup(run_retention=0, content_retention=0)
        for result in planned, done:
            assert (result.runs, result.spans, result.stripped_spans) == (2, 5, 0)
        assert set(every_value()) == set("[], ")

    def test_only_families_that_have_wholly_finished_long_ago_go(self):
        soon = time.time_ns() + 10**12
        kept = [
            run_row("running", status="running", ended_ns=None),
            run_row("its child", parent_id="running"),
            *(run_row(s, status=s) for s in ("blocked", "paused", "pending_commit")),
            run_row("parent of a paused run"),
            run_row("paused child", parent_id="parent of a paused run", status="paused"),
            run_row("recent", ended_ns=soon),
        ]
        old = [run_row(s, status=s) for s in ("completed", "failed", "aborted")]
        with internals.store().transaction() as tx:
            run_table.put_many(tx, [*kept, *old, run_row("old child", parent_id="failed")])
        assert wakeline.cleanup(run_retention=0).runs == 4
        with internals.store().reading() as tx:
            assert {row.id for row in select(tx)} == {row.id for row in kept}

    def test_content_goes_and_the_figures_stay(self):
        run_id = support("SECRET")
        wakeline.record_outcome(run_id, False, note="it said SECRET")
        with suppress(ValueError), wakeline.tool("broken"):
            raise ValueError("SECRET")
        another_librarys_span()
        with suppress(wakeline.ApprovalRequired), wakeline.agent("waits") as waiting:
            wakeline.checkpoint("still needed")
            refund("to be decided")
        before = wakeline.inspect(run_id)
        planned = wakeline.cleanup(content_retention=0, dry_run=True).stripped_spans
        assert "SECRET" in every_value()
        assert wakeline.cleanup(content_retention=0).stripped_spans == planned > 0
        assert "SECRET" not in every_value()
        assert wakeline.cleanup(content_retention=0).stripped_spans == 0

        after = wakeline.inspect(run_id)
        assert after.run == before.run
        figures = [[(e.name, e.usage, e.cost) for e in i.executions] for i in (before, after)]
        assert figures[0] == figures[1]
        blocked = wakeline.inspect(waiting.id)
        assert blocked.latest_checkpoint.state == "still needed"
        assert blocked.pending_approvals[0].arguments == {"order": "to be decided"}

    def test_trust_and_the_ledgers_chain_survive(self):
        for _ in range(5):
            with wakeline.agent("deployer"):
                wakeline.record_change("config", "flags", before={"a": 1}, after={"a": 2})
        trust = wakeline.agent_stats("deployer").trust
        assert wakeline.cleanup(run_retention=0).runs == 5
        assert wakeline.agent_stats("deployer").trust == trust
        assert trust.evidence > 0
        verified = cli("verify")
        assert verified.exit_code == 0
        assert "5" in verified.output

    def test_of_removed_runs_only_what_trust_reads_is_kept(self, monkeypatch):
        internals.set_limits(monkeypatch, scored_runs_of_agent=2)
        for name in ["passed"] * 3 + ["failed"] * 3 + ["unjudged"] * 3:
            with suppress(ValueError), wakeline.agent("a") as run:
                if name == "failed":
                    raise ValueError
            if name == "passed":
                wakeline.record_outcome(run.id, True)
        trust = wakeline.agent_stats("a").trust
        assert wakeline.cleanup(run_retention=0).runs == 9
        assert wakeline.agent_stats("a").trust == trust
        with internals.store().reading() as tx:
            kept = [tx.one(f"SELECT COUNT(*) FROM {table}") for table in ("evidence", "outcomes")]
        assert kept == [(6,), (2,)]

    def test_undelivered_spans_outlive_their_runs_but_not_their_content(self):
        with HttpReceiver() as receiver:
            receiver.answer = 401
            wakeline.instrument(endpoint=receiver.url, metrics=False)
            support("SECRET")
            another_librarys_span()
            assert not wakeline.flush()
            assert wakeline.cleanup(run_retention=0, content_retention=0).runs == 3
            receiver.answer = None
            assert cli("export").exit_code == 0
        assert len(receiver.spans()) == 6
        assert b"SECRET" not in b"".join(receiver.bodies)
