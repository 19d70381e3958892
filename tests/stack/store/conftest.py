from functools import partial
from pathlib import Path

import psycopg
import pytest

from tests.store.support import start_python


@pytest.fixture(scope="package", autouse=True)
def without_fsync(postgres):
    """Only the server's processes are ever killed here, and syncing every new database is slow."""
    with psycopg.connect(postgres.url(), autocommit=True) as connection:
        connection.execute("ALTER SYSTEM SET fsync = off")
        connection.execute("SELECT pg_reload_conf()")


@pytest.fixture(scope="package")
def database(postgres):
    """One for all tests, as a database's thousand files are slow to make and to remove."""
    return postgres.new_database()


@pytest.fixture
def target(request, database, tmp_path, monkeypatch):
    """The store of this test and of its workloads: PostgreSQL, unless it asks for SQLite."""
    target = str(tmp_path / "store.db") if getattr(request, "param", None) == "sqlite" else database
    with psycopg.connect(database, autocommit=True) as connection:
        connection.execute("DROP SCHEMA IF EXISTS wakeline CASCADE")
    monkeypatch.setenv("WAKELINE_STORE", target)
    return target


@pytest.fixture
def start(target):
    children = []
    workload = partial(start_python, Path(__file__).with_name("workloads.py"), store=target)

    def start(*arguments, **options):
        children.append(workload(*map(str, arguments), **options))
        return children[-1]

    yield start
    for child in children:
        with child:
            pass
