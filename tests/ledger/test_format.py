"""What version 1 wrote into the data folder. A change here needs a migration in `database.py`."""

import hashlib
import json
import sqlite3
from contextlib import closing

import pytest

import wakeline
from tests.ledger.trees import posix_only, watched
from wakeline.ledger.journal import Journal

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
    journal = Journal()
    query = journal.database.query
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
    assert (journal.folder / "backups" / sha256[:2] / sha256[2:]).read_bytes() == b"notes\n"
    assert journal.folder.stat().st_mode & 0o777 == 0o700


def test_a_journal_from_a_newer_version_is_refused(work):
    path = Journal().database.path
    path.parent.mkdir(parents=True)
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 999")
    with pytest.raises(wakeline.StoreError, match="newer wakeline"):
        watched(work, pytest.fail)
