"""Records of the ledger: what changed, what a rollback did, and what a preflight found."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import PlainSerializer

from wakeline.schema.enums import Action, ChangeRisk, Reversible
from wakeline.schema.formats import printable
from wakeline.schema.limits import amount
from wakeline.schema.record import Record

ROLLBACK_AGENT = "wakeline.rollback"  # the name of a rollback's own run


def encodable(text: str) -> str:
    """Spell out what UTF-8 cannot carry, such as the stray bytes of a file name."""
    return text.encode("utf-8", "backslashreplace").decode()


# Exact in Python, so that it still names the file; spelled out in JSON, which must be UTF-8.
Name = Annotated[str, PlainSerializer(encodable, return_type=str, when_used="json")]


class FieldChange(Record):
    """One setting that differs between the two states of a `config` change."""

    name: str
    kind: Literal["added", "changed", "removed"]
    before: Any = None
    after: Any = None


class Change(Record):
    """One entry of the ledger.

    An entry that watching made has a `folder`. Its states are then `None`, for no file, or
    a mapping with `kind`, `mode`, `size` and `sha256`.
    """

    id: str
    number: int | None = None
    """None until the store has taken the entry in."""
    timestamp: datetime
    run_id: str
    execution_id: str | None = None
    action: Action
    target: Name
    before: Any = None
    after: Any = None
    fields: tuple[FieldChange, ...] = ()
    reversible: Reversible = Reversible.NO
    rollback: Name | None = None
    risk: ChangeRisk | None = None
    notified: bool = False
    """The caller said so, or a subscriber or an approver had word of it."""
    description: Name | None = None
    status: int | Name | None = None
    """An API call's. With `is_call`: started, then completed, failed or interrupted."""
    cost: float | None = None
    """Of an API call; it is not added to the run's."""
    folder: Name | None = None
    is_call: bool = False
    """A call of a tool that declares an `action`; the target is its name."""
    concurrent: bool = False
    """Another watched call was running, and may have made it."""
    recovered: bool = False
    """Found after the process had died."""


class RollbackItem(Record):
    """A target that a rollback restored, left alone or leaves to a person."""

    target: Name
    number: int | None
    detail: Name


class Rollback(Record):
    """What a rollback did or, in a dry run, would do. Each list is newest first."""

    run_id: str | None
    """The rollback's own run; None if it had nothing to write."""
    restored: tuple[RollbackItem, ...] = ()
    conflicts: tuple[RollbackItem, ...] = ()
    manual: tuple[RollbackItem, ...] = ()


class Check(Record):
    """One of the four answers of `preflight`. `detail` says what was found."""

    name: Literal["backup", "ledger", "rehearsal", "notified"]
    passed: bool
    detail: Name


class Checklist(Record):
    """The answers of `preflight`. It is true when every check passed."""

    target: Name
    backup: Check
    ledger: Check
    rehearsal: Check
    notified: Check

    @property
    def checks(self) -> tuple[Check, ...]:
        """All four, in the order in which they are printed."""
        return self.backup, self.ledger, self.rehearsal, self.notified

    @property
    def passed(self) -> bool:
        """Whether every check passed."""
        return all(check.passed for check in self.checks)

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return "\n".join(
            f"[{'x' if check.passed else ' '}] {check.name}: {printable(check.detail)}"
            for check in self.checks
        )


Folder = str | os.PathLike[str]


@dataclass(frozen=True)
class Watch:
    """Folders to watch, for when a plain path in `watch=` is not enough.

    Args:
        folders: A path, or several.
        ignore: gitignore patterns. They follow the default ones, which leave out `.git`, virtual
            environments and caches, so `"!node_modules/"` brings that folder back. What is left out
            is not restored.
        max_files: A folder with more is refused. So is one past `max_bytes`.
        max_file_bytes: A larger file gets no backup.
    """

    folders: Folder | Sequence[Folder]
    _: KW_ONLY
    ignore: str | Sequence[str | os.PathLike[str]] = ()
    max_files: int = 1_000_000
    max_bytes: int = 20 * 2**30
    max_file_bytes: int = 2**30

    def __post_init__(self) -> None:
        for limit in "max_files", "max_bytes", "max_file_bytes":
            amount(f"Watch({limit}=)", getattr(self, limit))
