"""A store written by any released version opens, and all that it holds still works."""

import io
import re
import sqlite3
import subprocess
import tarfile
from contextlib import closing

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import wakeline
from tests.store.sample import MIGRATIONS, RELEASES, VERSIONS, check, load, tables_of
from tests.store.support import ROOT, start_python
from tests.support import internals


@pytest.fixture(params=VERSIONS)
def version(request):
    return request.param


@pytest.fixture
def sample(version, tmp_path):
    load(version, path := tmp_path / "sample.db").close()
    return path


def test_a_sample_has_rows_in_every_table(sample):
    with closing(sqlite3.connect(sample)) as connection:
        tables = tables_of(connection)
        empty = [t for t in tables if not connection.execute(f"SELECT 1 FROM {t}").fetchone()]
    assert ("runs" in tables, empty) == (True, [])


def test_a_sample_can_be_read_continued_verified_and_exported(sample, version):
    check(sample, version)


def test_the_present_format_has_a_sample():
    assert len(MIGRATIONS) in VERSIONS, "run python -m tests.store.sample"


def content(path):
    """All that a store holds, but for its random ids, its times and how its spans were batched."""
    varying = re.compile(
        r"\b([0-9a-f]{12}|[0-9a-f]{16}|[0-9a-f]{24}|[0-9a-f]{32}|[0-9a-f]{64}|\d{19})\b"
        r'|(?<=seconds":) ?[\d.e-]+|(?<="timestamp": ")[^"]+'
    )

    def plain(column, value):
        if column == "seconds" or not isinstance(value, str | int):
            return type(value) if column == "seconds" else value
        return value if column in ("digest", "value") else varying.sub("*", str(value))

    with closing(sqlite3.connect(path)) as connection:
        found = {"schema": sorted(connection.execute("SELECT name, sql FROM sqlite_master"))}
        for table in tables_of(connection):
            rows = connection.execute(f"SELECT * FROM {table}")
            columns = [column[0] for column in rows.description]
            found[table] = sorted(repr(list(map(plain, columns, row))) for row in rows)
        found["outbox"] = sorted(
            (span.name, [attribute.key for attribute in span.attributes])
            for (payload,) in connection.execute("SELECT payload FROM outbox")
            for resource in ExportTraceServiceRequest.FromString(payload).resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
        )
    return found


@pytest.mark.parametrize("version", RELEASES)
def test_a_sample_is_as_its_release_writes_it(version, tmp_path):
    command = ["git", "-C", ROOT, "archive", RELEASES[version], "src", "tests"]
    with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(command))) as archive:
        archive.extractall(release := tmp_path / "release", filter="data")
    with closing(load(version, sample := tmp_path / "sample.db")) as connection:
        [(key,)] = connection.execute("SELECT value FROM meta WHERE name = 'key'")
    code = """
        import os, sys, wakeline
        from tests.store import sample
        from wakeline.store import active
        assert wakeline.__file__.startswith(os.getcwd())
        active.current().engine.key = bytes.fromhex(sys.argv[1])  # so that the digests agree
        active.current().open(10)
        with sample.HttpReceiver(listening=False) as down:
            wakeline.instrument("sample", endpoint=down.url, prices=sample.PRICES, metrics=False)
            sample.record()
            wakeline.shutdown()
    """
    env = {"PYTHONPATH": str(release / "src")}
    written = tmp_path / "written.db"
    start_python(code, key, store=written, env=env, cwd=release).finish(quiet=False)
    expected, kept = content(written), content(sample)
    for found in expected, kept:  # the release's own losses depend on how fast it exits
        found["drops"] = [row for row in found["drops"] if "log events" not in row]
    assert kept == expected
    check(written, version)


def test_a_migrated_sample_has_the_schema_of_a_new_store(sample, tmp_path):
    def schema(path):
        wakeline.instrument(store=path)
        return set(internals.query("SELECT name, sql FROM sqlite_master"))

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
