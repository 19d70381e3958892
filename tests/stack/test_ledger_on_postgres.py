"""The ledger's chain, shared by several machines through PostgreSQL."""

import os
import signal

import pytest

import wakeline
from tests.ledger.trees import (
    changes_of,
    snapshot,
    start_python,
    watched,
)
from tests.stack.rig.process import eventually
from tests.support import internals
from tests.support.commands import cli

WRITER = """
    wakeline.instrument(store=sys.argv[1])
    wakeline.on("change.recorded", lambda event: None)
    with wakeline.agent("writer"):
        while True:
            print(wakeline.record_change("api", "x").number, flush=True)
"""


def test_killed_writers_share_one_chain_that_survives_cleanup(postgres_url):
    writers = [start_python(WRITER, postgres_url) for _ in range(3)]
    acknowledged = [writer.stdout.readline() for writer in writers for _ in range(30)]
    for writer in writers:
        writer.kill()
        acknowledged += writer.communicate()[0].split()
    numbers = [int(number) for number in acknowledged]
    assert len(set(numbers)) == len(numbers)

    wakeline.instrument(store=postgres_url)
    wakeline.cleanup(run_retention=0, content_retention=0)
    assert cli("verify").exit_code == 0
    assert set(numbers) <= {number for (number,) in internals.query("SELECT number FROM changes")}
    internals.execute("DELETE FROM changes WHERE number = 17")
    result = cli("verify")
    assert (result.exit_code, "entry 17 was removed" in result.output) == (1, True)


def test_only_the_machine_with_the_backups_restores(postgres_url, tmp_path, monkeypatch):
    wakeline.instrument(store=postgres_url)
    work = tmp_path / "work"
    work.mkdir()
    path = work / os.fsdecode(b"\xff\n|")
    path.write_text("old")
    before = snapshot(work)
    run_id = watched(work, path.unlink, lambda: wakeline.record_change("api", "\0" + "x" * 9000))
    assert changes_of(run_id)[0].target == str(path)
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("WAKELINE_DATA_DIR", str(tmp_path / "another-machine"))
        result = wakeline.rollback(run_id)
        assert (result.restored, "another machine" in result.manual[-1].detail) == ((), True)
    wakeline.rollback(run_id)
    assert snapshot(work) == before
    assert cli("verify").exit_code == 0


def test_changes_made_while_the_server_is_down_catch_up(postgres, postgres_url, tmp_path):
    wakeline.instrument(store=postgres_url)
    work = tmp_path / "work"
    work.mkdir()
    try:
        run_id = watched(work, lambda: ((work / "a").touch(), postgres.stop(signal.SIGQUIT)))
        with pytest.raises(wakeline.StoreError):
            watched(work, pytest.fail)
        assert len(wakeline.rollback(run_id).restored) == 1
        assert not (work / "a").exists()
    finally:
        postgres.start()
    eventually(lambda: cli("changes", run_id).exit_code == 0 and changes_of(run_id)[0].number == 1)
    assert cli("verify").exit_code == 0
