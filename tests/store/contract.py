"""What every store must do. Each engine's test module supplies `target` and runs these."""

import threading
import time

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import Link, StatusCode

from tests.store.support import run_row, select, start_python
from wakeline._runtime import faults
from wakeline.otlp.span_queue import SpanQueue
from wakeline.schema.errors import ConfigurationError, RunNotFound, StoreError
from wakeline.store import active, drops, migrations, outbox, run_table, spans


def ids(rows):
    return [row.id for row in rows]


def put(store, *rows):
    with store.transaction() as tx:
        return [run_table.put(tx, row) for row in rows]


def record(store, *attribute_sets):
    queue, tracer = SpanQueue(store, None), TracerProvider(shutdown_on_exit=False).get_tracer("t")
    made = [tracer.start_span("span", attributes=attributes) for attributes in attribute_sets]
    for span in made:
        span.end()
        queue.add(span)
    queue.close(10)
    return [f"{span.context.trace_id:032x}" for span in made]


def counter(store):
    with store.reading() as tx:
        return tx.one("SELECT seen FROM processes WHERE owner = 'counter'")[0]


def count(tx):
    sql = "INSERT INTO processes (owner, seen) VALUES ('counter', 1) ON CONFLICT (owner) "
    tx.execute(sql + "DO UPDATE SET seen = processes.seen + 1")


class Contract:
    @pytest.fixture
    def store(self, target):
        yield active.configure(target)
        active.reset()

    def test_a_run_comes_back_as_it_went_in(self, store):
        row = run_row("a", agent="it's ? 100% 名前", started_ns=2**62, cost=0.1 + 0.2)
        put(store, row)
        with store.reading() as tx:
            assert (run_table.get(tx, "a"), run_table.get(tx, "b")) == (row, None)

    def test_text_that_a_database_refuses_is_still_stored_and_found(self, store):
        put(store, run_row("a", agent="caf\udce9\0"))
        with store.reading() as tx:
            assert ids(select(tx, agent="caf\udce9\0")) == ["a"]

    def test_the_dialect(self, store):
        with store.reading() as tx:
            sql = "SELECT '?%', SUM(n), AVG(n) FROM (SELECT CAST(? AS BIGINT) AS n) AS t"
            [row] = tx.query(sql, [True])
        assert row == ("?%", 1, 1.0)
        assert [type(value) for value in row] == [str, int, float]

    def test_only_a_newer_row_replaces_a_run(self, store):
        versions = [(1, 5), (1, 5), (1, 4), (2, 0), (1, 9)]
        rows = [run_row("a", attempt=attempt, revision=revision) for attempt, revision in versions]
        assert put(store, *rows) == [True, False, False, True, False]

    def test_a_failed_transaction_leaves_nothing(self, store):
        with pytest.raises(StoreError, match="refused a statement"), store.transaction() as tx:
            run_table.put(tx, run_row("a"))
            with store.transaction() as inner:
                run_table.put(inner, run_row("b"))
            tx.execute("INSERT INTO runs (id) VALUES ('c')")
        with store.reading() as tx:
            assert select(tx) == []

    def test_a_process_reads_its_own_queued_writes(self, store):
        seen = []
        store.later(lambda tx: seen.append(run_table.get(tx, "a")))
        store.save_run(run_row("a", revision=1))
        store.later(lambda tx: seen.append(run_table.get(tx, "a").revision))
        with store.reading() as tx:
            assert run_table.get(tx, "a")
        assert seen[-1] == 1

    def test_one_bad_write_takes_no_other_with_it(self, store):
        store.save_run(run_row("bad", agent=None))
        store.save_run(run_row("good"))
        for work in (count, lambda tx: tx.execute("SELECT * FROM nowhere"), count):
            store.later(work)
        assert counter(store) == 2
        with store.reading() as tx:
            assert ids(select(tx)) == ["good"]
        assert faults.drops == {"runs": 1, "writes": 1}
        store.close()
        with store.reading() as tx:
            assert sorted((d.what, d.number) for d in drops.recorded(tx)) == sorted(
                faults.drops.items()
            )
        faults.forget()

    def test_a_lock_makes_read_and_write_one_step(self, store):
        def add_ten():
            for _ in range(10):
                with store.transaction() as tx:
                    tx.lock("a")
                    row = run_table.get(tx, "a")
                    time.sleep(0.001)
                    run_table.put(tx, row._replace(revision=row.revision + 1))

        put(store, run_row("a", revision=0))
        threads = [threading.Thread(target=add_ten) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        with store.reading() as tx:
            assert run_table.get(tx, "a").revision == 40

    def test_finding_a_run(self, store):
        rows = [run_row(name, started_ns=n) for n, name in enumerate(["ab", "abc1", "abd", "z_1"])]
        put(store, *rows, run_row("child", parent_id="z_1", started_ns=9))
        with store.reading() as tx:
            found = [run_table.resolve(tx, ref).id for ref in ("ab", "abc", " ABD ", "Last")]
            assert found == ["ab", "abc1", "abd", "z_1"]
            with pytest.raises(RunNotFound, match="more than one"):
                run_table.resolve(tx, "a")
            for ref in ("", "%", "_", "q"):
                with pytest.raises(RunNotFound, match="no run"):
                    run_table.resolve(tx, ref)

    def test_listing_runs_and_families(self, store):
        put(
            store,
            run_row("a", started_ns=1, agent="x"),
            run_row("b", started_ns=2, parent_id="a", root_id="a", status="failed"),
            run_row("c", started_ns=3, parent_id="b", agent="x"),
            run_row("d", started_ns=4, parent_id="in another store"),
            run_row("loop", started_ns=0, parent_id="loop"),
        )
        with store.reading() as tx:
            assert ids(select(tx, limit=2)) == ["d", "c"]
            assert ids(select(tx, agent="x", since_ns=2)) == ["c"]
            assert ids(select(tx, status="failed")) == ["b"]
            assert ids(select(tx, roots_only=True)) == ["d", "a"]
            assert ids(run_table.children(tx, "a")) == ["b"]
            assert ids(run_table.descendants(tx, "a")) == ["b", "c"]
            assert run_table.descendants(tx, "loop") == []

    def test_a_span_comes_back_with_its_columns(self, store):
        queue, tracer = (
            SpanQueue(store, None),
            TracerProvider(shutdown_on_exit=False).get_tracer("t"),
        )
        attributes = {
            "wakeline.kind": "model",
            "wakeline.run.id": "a",
            "gen_ai.request.model": "m",
            "gen_ai.usage.input_tokens": 3,
            "gen_ai.usage.output_tokens": "many",
            "wakeline.cost": 0.5,
            "odd": "\0\udce9",
        }
        earlier = tracer.start_span("earlier").get_span_context()
        span = tracer.start_span("chat m", attributes=attributes, links=[Link(earlier)])
        span.add_event("retry", {"n": 1}, timestamp=7)
        span.set_status(StatusCode.ERROR)
        span.end()
        queue.add(span)
        with store.reading() as tx:
            [row] = spans.of_runs(tx, ["a"])
            assert spans.of_trace(tx, row.trace_id) == [row]
        queue.close(10)
        assert (row.kind, row.name, row.status, row.cost) == ("model", "m", "failed", 0.5)
        assert row.tokens == (3, None, None, None, None)
        assert (row.attributes, row.events) == (attributes, (("retry", 7, {"n": 1}),))
        assert row.links[0].span_id == f"{earlier.span_id:016x}"
        assert (row.started_ns, row.ended_ns) == (span.start_time, span.end_time)

    def test_following_spans_and_listing_those_outside_runs(self, store):
        tool = {"wakeline.kind": "tool"}
        traces = record(store, tool, {**tool, "wakeline.run.id": "a"}, {}, tool)
        with store.reading() as tx:
            assert spans.traces_outside_runs(tx) == [traces[3], traces[0]]
            assert spans.traces_starting_with(tx, traces[1][:12].upper()) == [traces[1]]
            first = spans.after(tx, 0, limit=3)
            rest = spans.after(tx, first[-1].seq)
            assert [row.trace_id for row in first + rest] == traces
            assert spans.last_seq(tx) == rest[0].seq

    def test_a_death_is_seen_at_once_and_a_frozen_process_is_not_dead(self, store, target):
        child = start_python(
            """
            from tests.store.support import run_row
            from wakeline.store import active, outbox, run_table
            with active.require().transaction() as tx:
                run_table.put(tx, run_row("busy", status="running", ended_ns=None, tool_calls=3))
                run_table.put(tx, run_row("waits", status="blocked", ended_ns=None))
                outbox.put(tx, "endpoint", "label", outbox.Batch(b"spans", 1))
            print(flush=True)
            input()
            """,
            store=target,
        )
        with child:
            child.stdout.readline()
            child.freeze()
            with store.transaction() as tx:
                assert run_table.is_alive(tx, "busy")
                assert run_table.is_alive(tx, "waits")
                assert ids(select(tx, status="running")) == ["busy"]
                assert outbox.claim(tx, "endpoint", 100) == []
            child.kill()
        for _ in range(2):  # as inferred, then as written down
            with store.reading() as tx:
                [row] = select(tx, status="failed")
                assert (row.id, row.reason, row.tool_calls) == ("busy", "crashed", 3)
                assert run_table.get(tx, "busy") == row
                assert select(tx, status="running") == []
                assert run_table.get(tx, "waits").status == "blocked"
                assert not run_table.is_alive(tx, "waits")
            store.record_crashes()
        with store.transaction() as tx:
            assert tx.one("SELECT status FROM runs WHERE id = 'busy'") == ("failed",)
            assert [batch.payload for batch in outbox.claim(tx, "endpoint", 100)] == [b"spans"]

    def test_a_run_stays_alive_when_its_store_is_closed_under_it(self, store, target):
        put(store, run_row("a", status="running", ended_ns=None))
        active.reset()
        with active.configure(target).reading() as tx:
            assert run_table.get(tx, "a").status == "running"

    def test_the_key_belongs_to_the_store(self, store, target):
        key = store.key
        active.reset()
        assert active.configure(target).key == key
        assert len(key) == 32

    def test_an_older_store_is_migrated_and_a_newer_one_is_refused(
        self, store, target, monkeypatch
    ):
        put(store, run_row("a"))
        with monkeypatch.context() as future:
            step = ["ALTER TABLE runs ADD COLUMN extra INTEGER DEFAULT 7"]
            future.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, step])
            active.reset()
            newer = active.configure(target)
            with newer.reading() as tx:
                assert tx.query("SELECT id, extra FROM runs") == [("a", 7)]
        with pytest.raises(StoreError, match="newer wakeline"):
            put(newer, run_row("b"))  # as an old process that was already connected
        active.reset()
        with pytest.raises(ConfigurationError, match=r"newer wakeline.*upgrade"):
            active.configure(target)

    def test_processes_create_and_migrate_a_store_at_the_same_moment(self, target):
        code = """
            import sys
            from tests.store.support import run_row
            from wakeline.store import active, migrations, run_table
            for step in [], [["ALTER TABLE runs ADD COLUMN extra INTEGER"]]:
                migrations.MIGRATIONS += step
                store = active.require()
                print(flush=True)
                input()
                with store.transaction() as tx:
                    run_table.put(tx, run_row(f"{sys.argv[1]} {len(step)}"))
                active.reset()
            print(store.key.hex())
        """
        children = [start_python(code, str(n), store=target) for n in range(4)]
        for _ in range(2):
            for child in children:
                child.stdout.readline()
            for child in children:
                print(file=child.stdin, flush=True)
        assert len({child.finish() for child in children}) == 1
