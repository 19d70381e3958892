"""`forget()`: remove one user or tenant from the store, the outbox and this machine's ledger."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from wakeline._runtime.paths import matching
from wakeline.ledger.backup_cleanup import drop_changes
from wakeline.otlp.protobuf_messages import without_spans
from wakeline.pipeline.records import MAX_NAME_LENGTH
from wakeline.schema import labels as custom_labels
from wakeline.schema.attributes import RUN_ID
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.limits import flag
from wakeline.schema.maintenance import Forgotten
from wakeline.store import active
from wakeline.store.erasure import Erasure, Subject, keys_of_span

_OUT_OF_REACH = (
    "spans, logs and webhooks that were already sent, or that a running process still holds",
    "log files, copies of the store, and the spool and ledger backups of other machines",
    "the keys that limits list, such as a tenant's users, if their calls are no longer stored",
    "run ids that you chose, and the names of agents, tools, phases, cases and versions",
)


def forget(
    *, user_id: object = None, labels: Mapping[str, object] | None = None, dry_run: bool = False
) -> Forgotten:
    """Remove what is stored about one user or tenant. Totals and the ledger's chain stay valid.

    Give `user_id`, `labels` or both: all must match. Unfinished runs are skipped and listed. With
    `dry_run`, it only counts.
    """
    keys = dict(custom_labels.checked({} if labels is None else labels))
    if labels and len(keys) < len(labels):  # the filter would be wider than was meant
        raise ConfigurationError("forget() got a label whose value is None: give its value")
    if user_id is not None:
        keys["user_id"] = str(user_id)[:MAX_NAME_LENGTH]
    if not keys or "" in keys.values():
        raise ConfigurationError("say whom to forget: give a user_id, labels or both, none empty")
    dry_run, store = flag("dry_run", dry_run), active.require()
    if not store.engine.exists():
        return Forgotten(dry_run=dry_run, not_reached=_OUT_OF_REACH)
    store.flush()
    store.record_crashes()
    with store.reading() if dry_run else store.transaction() as tx:
        found = Erasure(tx, Subject(keys))
        left = [f"{rule}, which is in force and names them" for rule in found.rules_in_force()]
        if names := ", ".join(sorted({name for name, _ in found.kept})):
            left.append(f"labels that others have too, until they are forgotten by label: {names}")
        without = partial(without_spans, is_unwanted=partial(_is_theirs, found))
        waiting = found.clear_outbox(without, dry_run=dry_run)
        backups = 0
        if not dry_run:
            found.apply()
            # Before the commit: if this fails, the same call can find their runs again.
            backups, kept = drop_changes(tx, found.runs, found.changes)
            left += [f"{kept} backups that other runs' rollbacks need"] if kept else []
    if not dry_run and (remains := store.engine.scrub()):
        left.append(remains)
    if spooled := matching(store.engine.spool, "*.json.gz"):
        left.append(f"{len(spooled)} files of writes that wait in {store.engine.spool}")
    return Forgotten(
        dry_run=dry_run,
        runs=len(found.runs),
        spans=len(found.spans),
        approvals=len(found.approvals),
        changes=len(found.changes),
        outbox_spans=waiting,
        backups=backups,
        skipped=tuple(sorted(found.unfinished)),
        not_reached=(*left, *_OUT_OF_REACH),
    )


def _is_theirs(found: Erasure, ids: tuple[str, str], attributes: Mapping[str, Any]) -> bool:
    """`cleanup` may have removed the stored span of one that still waits."""
    if attributes.get(RUN_ID) in found.unfinished:
        return False
    return ids in found.span_ids or found.subject.is_in(keys_of_span(attributes))
