"""The ledger's tables: a chain of links that only grows, and a row that says where it ends.

A link is an entry, or a later note on one, such as that a subscriber received it. Each link's hash
covers all its other columns, the hash of the link before included.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from wakeline.schema.changes import Change
from wakeline.schema.errors import StoreError
from wakeline.schema.formats import printable
from wakeline.store.engine import Params, Tx, in_parts, marks

_BLANK = "forgotten:"  # then the hashes of the target and the body that were there
_BATCH = 1000
_TARGET_LENGTH = 400  # of the column that is searched; PostgreSQL cannot index much more


class Head(NamedTuple):
    position: int = 0
    number: int = 0  # of the newest entry
    hash: str = "0" * 64

    def __str__(self) -> str:
        return f"{self.position}:{self.hash}"


class Link(NamedTuple):
    position: int
    number: int
    is_note: int
    id: str
    run_id: str
    target: str
    body: str
    previous: str
    hash: str = ""

    @property
    def is_blank(self) -> bool:
        return self.target == "" and str(self.body).startswith(_BLANK)

    def digest(self) -> str:
        """Users' text goes in by its own hash, so a chain can be checked without that text."""
        target, body = _sha256(self.target), _sha256(self.body)
        if self.is_blank:
            target, _, body = self.body.removeprefix(_BLANK).partition(":")
        sealed = self._replace(target=target, body=body)
        return _sha256(json.dumps(sealed[:-1], default=repr))


_COLUMNS = ", ".join(Link._fields)


def _sha256(text: object) -> str:
    return hashlib.sha256(str(text).encode()).hexdigest()  # a tampered column may hold any type


def append(tx: Tx, changes: Sequence[Change]) -> tuple[list[Change], Head]:
    """Number the changes and chain them. One that is there already keeps its number."""
    if not changes:
        return [], head(tx)
    end = _lock_head(tx)
    stored = _where_in(tx, "is_note = 0 AND id", [change.id for change in changes])
    numbers = {link.id: link.number for link in stored}
    links = []
    for change in changes:
        if change.id not in numbers:
            numbers[change.id] = number = end.number + 1
            body = change.model_dump(exclude={"number"}, exclude_defaults=True)
            links.append(_link(end, number, change, body, is_note=False))
            end = Head(links[-1].position, number, links[-1].hash)
    _save(tx, links, end)
    return [change.model_copy(update={"number": numbers[change.id]}) for change in changes], end


def annotate(tx: Tx, changes: Sequence[Change], fields: Mapping[str, Any]) -> Head:
    """Add what became known after these entries were written."""
    append(tx, changes)  # the store may have been deleted since, and their numbers with it
    end = _lock_head(tx)
    by_id = {change.id: change for change in changes}
    links = []
    for entry in _where_in(tx, "is_note = 0 AND id", list(by_id)):
        links.append(_link(end, entry.number, by_id[entry.id], fields, is_note=True))
        end = Head(links[-1].position, end.number, links[-1].hash)
    _save(tx, links, end)
    return end


def blank(tx: Tx, change_ids: Sequence[str]) -> None:
    """Replace the text of these entries and their notes by its hashes, so that the chain holds."""
    for link in _where_in(tx, "id", change_ids):
        if not link.is_blank:
            body = f"{_BLANK}{_sha256(link.target)}:{_sha256(link.body)}"
            sql = "UPDATE changes SET target = '', body = ? WHERE position = ?"
            tx.execute(sql, [body, link.position])


def of_runs(tx: Tx, run_ids: Sequence[str]) -> list[Change]:
    """Oldest first."""
    return _fold(_where_in(tx, "run_id", [printable(run_id) for run_id in run_ids]))


def of_targets(tx: Tx, targets: Sequence[str]) -> list[Change]:
    links = _where_in(tx, "target", [_searchable(target) for target in targets])
    return [change for change in _fold(links) if change.target in targets]


def head(tx: Tx) -> Head:
    row = tx.one("SELECT position, number, hash FROM changes_head")
    return Head(*row) if row else Head()


def links(tx: Tx) -> Iterator[Link]:
    """The whole chain in order, a batch at a time."""
    batch = _where(tx, f"1 = 1 ORDER BY position LIMIT {_BATCH}")
    while batch:
        yield from batch
        batch = _where(tx, f"position > ? ORDER BY position LIMIT {_BATCH}", [batch[-1].position])


def has_id(tx: Tx, change_id: str) -> bool:
    return bool(tx.one("SELECT 1 FROM changes WHERE id = ?", [change_id]))


def has_entry(tx: Tx, number: int) -> bool:
    return bool(tx.one("SELECT 1 FROM changes WHERE number = ? AND is_note = 0", [number]))


def _lock_head(tx: Tx) -> Head:
    """The later of the two records of the end: tampering must neither heal nor stop the ledger."""
    tx.lock("changes")
    end = head(tx)
    last = _where(tx, "position > ? ORDER BY position DESC LIMIT 1", [end.position])
    if not last:
        return end
    [(number,)] = tx.query("SELECT MAX(number) FROM changes")
    return Head(last[0].position, number, last[0].hash)


def _link(end: Head, number: int, change: Change, body: Mapping[str, Any], is_note: bool) -> Link:
    about = change.id, printable(change.run_id), _searchable(change.target)
    link = Link(
        end.position + 1, number, int(is_note), *about, json.dumps(body, default=str), end.hash
    )
    return link._replace(hash=link.digest())


def _searchable(target: str) -> str:
    return printable(target)[-_TARGET_LENGTH:]


def _save(tx: Tx, new_links: Sequence[Link], end: Head) -> None:
    if new_links:
        tx.insert(f"changes ({_COLUMNS})", new_links)
        tx.execute(
            "INSERT INTO changes_head VALUES (1, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET "
            "position = excluded.position, number = excluded.number, hash = excluded.hash",
            end,
        )


def _fold(found: Sequence[Link]) -> list[Change]:
    entries: dict[str, dict[str, Any]] = {}
    try:
        for link in sorted(link for link in found if not link.is_blank):
            if not link.is_note:
                entries[link.id] = json.loads(link.body) | {"number": link.number}
            elif link.id in entries:
                entries[link.id] |= json.loads(link.body)
        return [Change(**fields) for fields in entries.values()]
    except (TypeError, ValueError):
        raise StoreError("the ledger is damaged; `wakeline verify` says where") from None


def _where_in(tx: Tx, column: str, values: Sequence[str]) -> list[Link]:
    batches = in_parts(values)
    return [link for b in batches for link in _where(tx, f"{column} IN ({marks(len(b))})", b)]


def _where(tx: Tx, condition: str, params: Params = ()) -> list[Link]:
    return [
        Link(*row) for row in tx.query(f"SELECT {_COLUMNS} FROM changes WHERE {condition}", params)
    ]
