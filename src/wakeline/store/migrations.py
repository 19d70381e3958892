"""Create a store, bring an older one up to date, and refuse a newer one."""

from collections.abc import Callable

from wakeline.store.engine import Misconfigured, Tx
from wakeline.store.tables import MIGRATIONS


def is_current(tx: Tx, *, exists: bool = True) -> bool:
    """Whether the schema is the newest that we know. Also takes the store's key."""
    return exists and _version(tx) == len(MIGRATIONS)


def migrate(tx: Tx, translate: Callable[[str], str] = str) -> None:
    """The caller holds a lock, so of several processes one does the work and the rest find none."""
    tx.execute("CREATE TABLE IF NOT EXISTS meta (name TEXT PRIMARY KEY, value TEXT NOT NULL)")
    first = [("version", "0"), ("key", tx.engine.key.hex())]
    tx.insert("meta (name, value)", first, "ON CONFLICT DO NOTHING")
    for statements in MIGRATIONS[_version(tx) :]:
        for statement in statements:
            tx.execute(translate(statement))
    tx.execute("UPDATE meta SET value = ? WHERE name = 'version'", [str(len(MIGRATIONS))])


def _version(tx: Tx) -> int:
    engine = tx.engine
    meta = {row[0]: row[1] for row in tx.query("SELECT name, value FROM meta")}
    version = int(meta["version"])
    if version > len(MIGRATIONS):
        raise Misconfigured(
            f"the store at {engine.location} was written by a newer wakeline (format {version}; "
            f"this one reads up to {len(MIGRATIONS)}). It was left untouched: upgrade wakeline"
        )
    engine.key = bytes.fromhex(meta["key"])
    return version
