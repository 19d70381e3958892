"""What version 1 wrote into the data folder. A change here needs a migration in `database.py`."""

import hashlib
import io
import json
import os
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

import wakeline
from tests.ledger.trees import data_folder, names, posix_only, snapshot, watched
from tests.store.sample import RELEASES

COLUMNS = {
    "folders": "path fingerprint rules files size readable repository",
    "files": "folder name signature state kept sha256",
    "roots": "path scans scanned_at",
    "calls": "id call",
    "areas": "id area",
    "entries": "sequence id store root_id undoes number call area recorded_at target entry "
    "sha256_before sha256_after",
    "entry_runs": "run_id sequence",
}
KEYS = {
    "call": "id areas store lineage started_at execution_id inside risk notified undoes",
    "area": "root ignore store_files max_files max_bytes max_file_bytes",
    "entry": "change lineage suspects doubt",
    "change": "id timestamp run_id action target before reversible rollback risk description "
    "folder",
    "state": "kind mode size sha256 owner",
}


@posix_only
def test_the_data_folder_has_the_released_format(work):
    def query(sql, *params):
        with closing(sqlite3.connect(data_folder() / "journal.db")) as journal:
            return journal.execute(sql, params).fetchall()

    with wakeline.agent("a", watch=work):
        watched(work, (work / "notes.txt").unlink)
        call, area, entry = (
            json.loads(query(f"SELECT {column} FROM {table}")[0][0])
            for column, table in [("call", "calls"), ("area", "areas"), ("entry", "entries")]
        )
    change = entry["change"]
    found = dict(zip(KEYS, [call, area, entry, change, change["before"]], strict=True))
    assert {name: " ".join(fields) for name, fields in found.items()} == KEYS
    columns = "SELECT group_concat(name, ' ') FROM pragma_table_info(?)"
    assert {table: query(columns, table)[0][0] for table in COLUMNS} == COLUMNS
    sha256 = hashlib.sha256(b"notes\n").hexdigest()
    assert (data_folder() / "backups" / sha256[:2] / sha256[2:]).read_bytes() == b"notes\n"
    assert data_folder().stat().st_mode & 0o777 == 0o700


WITH_A_RELEASE = """
import shutil, sqlite3, sys, wakeline
from pathlib import Path
assert wakeline.__file__.startswith(sys.argv[1])
with wakeline.context(run_id="old"), wakeline.agent("a", watch="work"):
    Path("work/notes.txt").write_text("agent")
    shutil.rmtree("work/src")
    db = sqlite3.connect("work/app.db")
    db.executescript("create table added(x)")
    db.close()
"""


@posix_only
@pytest.mark.parametrize("release", RELEASES.values())
def test_what_a_release_recorded_rolls_back(work, tmp_path, release):
    archive = subprocess.check_output(
        ["git", "archive", release, "src"], cwd=Path(__file__).parents[2]
    )
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(tmp_path / "release", filter="data")
    with closing(sqlite3.connect(work / "app.db")) as db:
        db.executescript("pragma journal_mode = wal; create table t(x)")
    (work / ".git").mkdir()
    before, source = snapshot(work), str(tmp_path / "release/src")
    command = [sys.executable, "-c", WITH_A_RELEASE, source]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": source}, check=True)
    later = watched(work, (work / ".env").unlink)
    assert names(wakeline.rollback(later).restored) == [".env"]
    result = wakeline.rollback("old")
    assert (snapshot(work), result.conflicts, result.manual) == (before, (), ())


def test_a_journal_from_a_newer_version_is_refused(work):
    path = data_folder() / "journal.db"
    path.parent.mkdir(parents=True)
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 999")
    with pytest.raises(wakeline.StoreError, match="newer wakeline"):
        watched(work, pytest.fail)
