"""A store written by any released version opens, and all that it holds still works."""

import sqlite3
from contextlib import closing

import pytest

import wakeline
from tests.store.sample import VERSIONS, check, load, tables_of
from wakeline.store import active


@pytest.fixture(params=VERSIONS)
def sample(request, tmp_path):
    load(request.param, path := tmp_path / "sample.db").close()
    return path


def test_a_sample_has_rows_in_every_table(sample):
    with closing(sqlite3.connect(sample)) as connection:
        tables = tables_of(connection)
        empty = [t for t in tables if not connection.execute(f"SELECT 1 FROM {t}").fetchone()]
    assert ("runs" in tables, empty) == (True, [])


def test_a_sample_can_be_read_continued_verified_and_exported(sample):
    check(sample)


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
