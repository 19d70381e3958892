import os
import re
from pathlib import Path

import pytest

import wakeline
from tests.fleet.forgetting import *  # noqa: F403
from tests.fleet.forgetting import serve
from tests.support.commands import cli
from wakeline.store import erasure, migrations


@pytest.fixture
def target(tmp_path, monkeypatch):
    monkeypatch.setenv("WAKELINE_STORE", path := str(tmp_path / "store" / "store.db"))
    return path


def test_every_table_is_covered_or_holds_nothing_personal():
    statements = " ".join(sql for version in migrations.MIGRATIONS for sql in version)
    tables = {"meta", *re.findall(r"CREATE TABLE (\w+)", statements)}
    assert tables == erasure.COVERED | erasure.IMPERSONAL


def test_no_byte_is_left_in_any_file(target, served):
    def holding(word):
        folders = Path(target).parent, Path(os.environ["WAKELINE_DATA_DIR"])
        files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
        return [path for path in files if word in path.read_bytes()]

    assert len(holding(b"zebra")) >= 3  # the store, the journal and a backup
    wakeline.forget(labels={"tenant": "zebra"})
    assert holding(b"zebra") == []
    assert len(holding(b"otter")) >= 3


def test_the_command_asks_first(target, tmp_path):
    wakeline.instrument(integrations=[])
    serve("zebra", tmp_path)
    assert cli("forget", "--user", "zebra-user", typed="n\n").exit_code == 1
    assert wakeline.list_runs(user_id="zebra-user")
    assert "Not reached: spans" in cli("forget", "--user", "zebra-user", "--yes").output
    assert not wakeline.list_runs(user_id="zebra-user")
    assert cli("forget", "--yes").exit_code == 2
