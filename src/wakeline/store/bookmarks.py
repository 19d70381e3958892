"""The `bookmarks` table: which run a framework's own saved state belongs to."""

import json
from collections.abc import Collection
from typing import NamedTuple

from wakeline.store.engine import Tx


class Bookmark(NamedTuple):
    run_id: str
    passed: Collection[str]  # the approvals whose calls the framework will not make again


def put(tx: Tx, digest: str, bookmark: Bookmark) -> None:
    tx.execute(
        "INSERT INTO bookmarks (digest, run_id, passed) VALUES (?, ?, ?) ON CONFLICT (digest)"
        " DO UPDATE SET run_id = excluded.run_id, passed = excluded.passed",
        (digest, bookmark.run_id, json.dumps(sorted(bookmark.passed))),
    )


def get(tx: Tx, digest: str) -> Bookmark | None:
    row = tx.one("SELECT run_id, passed FROM bookmarks WHERE digest = ?", (digest,))
    return Bookmark(row[0], json.loads(row[1])) if row else None


def put_state(tx: Tx, digest: str, run_id: str, state: str | None) -> None:
    """Keep what a stop has left open in a conversation, or with None drop it."""
    tx.execute(
        "INSERT INTO bookmarks (digest, run_id, passed, state) VALUES (?, ?, '[]', ?)"
        " ON CONFLICT (digest) DO UPDATE SET run_id = excluded.run_id, state = excluded.state",
        (digest, run_id, state),
    )


def state(tx: Tx, digest: str) -> str | None:
    row = tx.one("SELECT state FROM bookmarks WHERE digest = ?", (digest,))
    return row[0] if row else None
