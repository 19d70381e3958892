"""`cleanup()`: prune the store, the ledger's backups and the caches."""

import re
import time
from datetime import timedelta

from wakeline.ledger.backup_cleanup import drop_unused_backups
from wakeline.otlp.protobuf_messages import without_content
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.maintenance import Cleanup
from wakeline.schema.times import parse_duration
from wakeline.store import Store, active, caches
from wakeline.store.retention import Pruner


def cleanup(
    *,
    run_retention: float | timedelta | str | None = None,
    content_retention: float | timedelta | str | None = None,
    evict_cache: bool = True,
    dry_run: bool = False,
) -> Cleanup:
    """Free space. A retention that is not given prunes nothing.

    Trust, the ledger's chain and spans that wait for a collector always survive.

    Args:
        run_retention: Remove the runs that finished longer ago than this, such as `"30d"`.
        content_retention: Strip older prompts, replies, arguments and results. Figures stay.
        evict_cache: Drop expired cache entries.
        dry_run: Only count.
    """
    runs_before = _cutoff("run_retention", run_retention)
    content_before = _cutoff("content_retention", content_retention)
    store = active.require()
    evicted = caches.evict_expired() if evict_cache and not dry_run else 0
    size, pruner = _size(store), Pruner(store, dry_run=dry_run)
    if store.engine.exists():
        store.record_crashes()
        if runs_before is not None:
            pruner.remove_runs(runs_before)
        if content_before is not None:
            pruner.strip_content(content_before, without_content)
        if evict_cache:
            pruner.evict()
        if not dry_run:
            store.engine.compact()
    backups = drop_unused_backups(store, runs_before, dry_run=dry_run, doomed=pruner.runs)
    return Cleanup(
        dry_run=dry_run,
        runs=len(pruner.runs),
        spans=pruner.spans,
        stripped_spans=pruner.stripped_spans,
        backups=backups.backups,
        cache_entries=evicted + pruner.cache_entries,
        freed_bytes=max(size - _size(store), 0) + backups.size,
    )


def parse_retention(typed: float | timedelta | str | None, name: str) -> timedelta | None:
    """Someone who means six months by `6m` would lose all but the last six minutes."""
    if isinstance(typed, str) and (bare := re.fullmatch(r"\s*([\d.]+)\s*[mM]\s*", typed)):
        raise ConfigurationError(
            f"{name}: write {bare[1]}mo for months or {bare[1]}min for minutes"
        )
    return None if typed is None else parse_duration(typed, name)


def _cutoff(name: str, typed: float | timedelta | str | None) -> int | None:
    if (retention := parse_retention(typed, name)) is None:
        return None
    return max(time.time_ns() - retention // timedelta(microseconds=1) * 1000, 0)


def _size(store: Store) -> int:
    with store.reading() as tx:
        return store.engine.size(tx)
