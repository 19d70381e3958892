"""The records of looking after a store."""

from wakeline.schema.record import Record


class Cleanup(Record):
    """What `cleanup` removed or, in a dry run, would remove."""

    dry_run: bool
    runs: int = 0
    spans: int = 0
    stripped_spans: int = 0
    """They lost their content, and kept their figures."""
    backups: int = 0
    cache_entries: int = 0
    freed_bytes: int = 0
    """A dry run counts the backups alone."""


class Forgotten(Record):
    """What `forget` removed or, in a dry run, would remove."""

    dry_run: bool
    runs: int = 0
    spans: int = 0
    approvals: int = 0
    changes: int = 0
    """Entries of the ledger."""
    outbox_spans: int = 0
    backups: int = 0
    """A dry run does not count them."""
    skipped: tuple[str, ...] = ()
    """The ids of unfinished runs."""
    not_reached: tuple[str, ...] = ()
    """Where their data may still be."""
