"""Before 3.32, SQLite takes 999 parameters in a statement."""

import sqlite3

import pytest

import wakeline
from tests.store.support import run_row, select
from wakeline.store import active, outbox, run_table, sqlite

MANY = 1100


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    def limited(connection, *arguments, **options):
        sqlite3.Connection.__init__(connection, *arguments, **options)
        connection.setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)

    monkeypatch.setattr(sqlite._Connection, "__init__", limited)
    wakeline.instrument(store=tmp_path / "store.db", capture_content=True)
    return active.require()


def test_a_large_family_is_stored_read_stripped_and_removed():
    look = wakeline.tool("look")(lambda number: number)
    with wakeline.agent("parent") as parent:
        for number in range(MANY):
            with wakeline.agent("child"):
                look(number)
    assert wakeline.flush(60)
    assert len(wakeline.get_trace(parent.id).spans) == 2 * MANY + 1
    assert len(wakeline.inspect(parent.id).children) == MANY
    assert wakeline.cleanup(content_retention=0).stripped_spans == MANY
    assert wakeline.cleanup(run_retention=0).runs == MANY + 1


def test_the_runs_of_many_dead_processes_are_told_from_a_live_one(store, monkeypatch):
    monkeypatch.setattr(run_table, "record_crashes", lambda tx: None)
    rows = [run_row(str(n), status="running", started_ns=n, ended_ns=None) for n in range(MANY)]
    with store.transaction() as tx:
        run_table.put_many(tx, rows)
        tx.execute("UPDATE runs SET owner = id WHERE id <> '7'")
        assert [row.id for row in select(tx, status="running")] == ["7"]
        assert len(select(tx, status="failed")) == MANY - 1
        assert [row.id for row in select(tx, status="failed", limit=2)] == [
            "1099",
            "1098",
        ]


def test_an_outbox_of_many_small_rows_is_trimmed(store, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_BYTES", 10)
    with store.transaction() as tx:
        for _ in range(MANY):
            outbox.put(tx, "endpoint", "label", outbox.Batch(b"x", spans=1))
        assert outbox.trim(tx) == MANY - 10
        assert tx.one("SELECT COUNT(*) FROM outbox") == (10,)
