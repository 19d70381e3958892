"""No command's output lands on stored data."""

from pathlib import Path

import pytest

import wakeline
from tests.support.commands import cli


@pytest.fixture(autouse=True)
def stores(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WAKELINE_DATA_DIR", str(tmp_path / "data"))
    for name in "other.db", "store.db":
        monkeypatch.setenv("WAKELINE_STORE", name)
        wakeline.instrument()
        with wakeline.agent("kept"):
            pass
        wakeline.shutdown()
    Path("symlink").symlink_to("store.db")
    Path("dangling").symlink_to("store.db-journal")
    Path("hardlink").hardlink_to("store.db")


def report(*arguments):
    return cli("report", *arguments)


@pytest.mark.parametrize(
    "output",
    [
        *(f"store.db{end}" for end in ("", "-wal", "-shm", "-journal", "-processes/a", "-wal/a")),
        *("symlink", "dangling", "hardlink", "missing/../store.db"),
        *("other.db", "other.db-wal", "data/ledger/journal.db"),
    ],
)
def test_a_report_is_refused_a_path_that_holds_data(output):
    result = report("-o", output)
    assert (result.exit_code, "would damage" in " ".join(result.output.split())) == (2, True)
    for name in "other.db", "store.db":
        wakeline.instrument(store=name)
        assert [run.agent for run in wakeline.list_runs()] == ["kept"]
        wakeline.shutdown()


def test_a_report_does_not_take_the_place_of_a_store_that_is_yet_to_be_made():
    assert report("--store", "new.db", "-o", "new.db").exit_code == 2
    assert not Path("new.db").exists()


@pytest.mark.parametrize("output", ["store.db.html", "night-journal"])
def test_a_report_replaces_an_older_one(output):
    Path(output).write_text("older")
    assert report("-o", output).exit_code == 0
    assert "kept" in Path(output).read_text()
