"""The store behind a real PgBouncer that pools by transaction."""

import tempfile
from pathlib import Path

import psycopg
import pytest

import wakeline
from tests.stack.rig.postgres import PgBouncer
from tests.stack.rig.process import eventually
from tests.store.contract import Contract
from tests.store.support import start_python
from tests.support import internals


@pytest.fixture(scope="module")
def pooler(postgres):
    with tempfile.TemporaryDirectory() as folder, PgBouncer(Path(folder), postgres) as server:
        yield server


@pytest.fixture
def pooled(target, pooler, postgres):
    return target.replace(postgres.address, pooler.address)


class TestContract(Contract):
    @pytest.fixture
    def target(self, target, pooler, postgres):
        return target.replace(postgres.address, pooler.address)


def test_a_crashed_run_does_not_stay_running(pooled, target, tmp_path, monkeypatch):
    code = """
        import time, wakeline
        wakeline.instrument()
        with wakeline.context(run_id="job"), wakeline.agent("a"):
            print(flush=True)
            time.sleep(60)
    """
    with start_python(code, store=pooled, env={"XDG_CACHE_HOME": str(tmp_path)}) as child:
        child.stdout.readline()
        assert wakeline.inspect("job").run.status == "running"
    # Read past the pooler, so that the dead process's session there goes to no other client.
    with psycopg.connect(target) as connection:
        sessions = connection.execute("SELECT application_name FROM pg_stat_activity").fetchall()
    internals.set_limits(monkeypatch, postgres_silent_for=0)
    eventually(lambda: wakeline.inspect("job").run.status == "failed", timeout=10)
    assert ("wakeline",) in sessions

    wakeline.instrument(store=pooled)
    assert wakeline.inspect("job").run.reason == "crashed"
    with wakeline.context(run_id="job"), wakeline.agent("a"):
        pass
    assert wakeline.inspect("job").run.status == "completed"


def test_a_wrong_database_is_refused_at_once(pooled):
    with pytest.raises(wakeline.ConfigurationError, match="does not exist"):
        wakeline.instrument(store=pooled + "x")
