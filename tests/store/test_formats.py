"""A store written by any released version opens, and all that it holds still works."""

import sqlite3
from contextlib import closing

import pytest
from typer.testing import CliRunner

import wakeline
from tests.store.sample import SAMPLES, support
from tests.support.receiver import HttpReceiver
from wakeline.cli.app import app
from wakeline.store import active
from wakeline.store.tables import MIGRATIONS


@pytest.fixture(params=range(1, len(MIGRATIONS) + 1))
def sample(request, tmp_path):
    with closing(sqlite3.connect(path := tmp_path / "sample.db")) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.executescript((SAMPLES / f"version-{request.param}.sql").read_text())
    return path


def test_a_sample_can_be_read_continued_verified_and_exported(sample):
    wakeline.instrument(store=sample)
    done = wakeline.inspect("done")
    assert (done.run.status, done.run.usage.input) == ("completed", 1000)
    assert done.run.cost == pytest.approx(0.0012)
    assert [child.agent for child in done.children] == ["planner"]
    assert (done.changes[0].after, done.escalations[0].reason) == ({"a": 2}, "risky")
    assert wakeline.agent_stats("deploy").trust.confirmed > 0

    with wakeline.context(run_id="approved"):
        assert support() == "refunded A-1"

    assert CliRunner().invoke(app, ["verify"]).exit_code == 0
    with HttpReceiver() as receiver:
        assert CliRunner().invoke(app, ["export", "--endpoint", receiver.url]).exit_code == 0
    assert "invoke_agent planner" in receiver.names()


def test_a_migrated_sample_has_the_schema_of_a_new_store(sample, tmp_path):
    def schema(path):
        with active.configure(path).reading() as tx:
            return set(tx.query("SELECT name, sql FROM sqlite_master"))

    assert schema(sample) == schema(tmp_path / "new.db"), "a changed schema needs a migration"


def test_a_store_from_a_newer_version_is_left_untouched(sample, monkeypatch):
    with closing(sqlite3.connect(sample)) as connection, connection:
        connection.execute("UPDATE meta SET value = '999' WHERE name = 'version'")
    before = sample.read_bytes()
    monkeypatch.setenv("WAKELINE_STORE", str(sample))
    with pytest.raises(wakeline.ConfigurationError, match="newer wakeline"):
        wakeline.instrument()
    for attempt in (wakeline.list_runs, lambda: wakeline.cleanup(run_retention=0)):
        with pytest.raises(wakeline.StoreError, match="newer wakeline"):
            attempt()
    wakeline.shutdown()
    assert sample.read_bytes() == before
