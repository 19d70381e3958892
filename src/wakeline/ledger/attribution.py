"""Turns differences in a tree into ledger entries, each owned by a call."""

import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime

from wakeline.ledger.areas import Area
from wakeline.ledger.backups import Backups
from wakeline.ledger.journal import Call, Entry
from wakeline.ledger.leases import HEARTBEAT
from wakeline.ledger.scan import Difference
from wakeline.ledger.states import State, is_folder
from wakeline.schema.changes import Change
from wakeline.schema.enums import Action, ChangeRisk, Reversible

# How long after its last heartbeat a killed process, or a child of it, is believed to have written.
_GRACE = 5 * HEARTBEAT


def attribute(
    differences: Sequence[Difference],
    running: Sequence[Call],
    ending: Call | None,
    deaths: Mapping[Call, float],
    backups: Backups,
) -> Iterator[Entry]:
    """Yields one entry for each difference and each outermost run that may have made it."""
    if not running:
        return
    now = datetime.now(UTC)
    renames = _renames(differences)
    for difference in _in_order(differences):
        path, before, after, changed_at = difference
        watchers = {call: area for call in running if (area := _area_of(call, difference))}
        enclosing = {call_id for call in watchers for call_id in call.inside}
        suspects = [call for call in watchers if call.id not in enclosing]
        late = {c for c in suspects if c in deaths and changed_at > deaths[c] + _GRACE}
        suspects = [call for call in suspects if call not in late] or suspects
        owners: dict[str, Call] = {}
        for call in sorted(suspects, key=lambda call: call != ending):
            owners.setdefault(call.lineage[0], call)
        reversible, caveat = _reversibility(difference, backups)
        undoable = reversible is not Reversible.NO
        for call in owners.values():
            area = watchers[call]
            description = _describe(before, after, renames.get(path), area.root)
            change = Change(
                id=uuid.uuid4().hex,
                timestamp=now,
                run_id=call.lineage[-1],
                execution_id=call.execution_id,
                action=Action.EDIT
                if before and after
                else Action.WRITE
                if after
                else Action.DELETE,
                target=path,
                before=before and before.to_json(),
                after=after and after.to_json(),
                reversible=reversible,
                rollback=f"wakeline rollback {call.lineage[-1]}" if undoable else None,
                risk=_risk(call, undoable),
                notified=call.notified,
                description=description + caveat,
                folder=area.root,
                concurrent=len(suspects) > 1,
                recovered=call in deaths,
            )
            lineages = tuple(dict.fromkeys(suspect.lineage for suspect in suspects))
            yield Entry(
                change,
                call.store,
                call.lineage,
                call.id,
                area,
                lineages,
                call in late,
                call.is_rollback,
            )


def _reversibility(difference: Difference, backups: Backups) -> tuple[Reversible, str]:
    if not backups.can_restore(difference.before):
        return Reversible.NO, "; it had no backup"
    if is_folder(difference.after) and not os.access(difference.path, os.R_OK | os.X_OK):
        return Reversible.PARTIAL, "; it cannot be read now, so changes inside it were not seen"
    return Reversible.YES, ""


def _area_of(call: Call, difference: Difference) -> Area | None:
    kinds = {is_folder(state) for state in (difference.before, difference.after) if state}
    for area in call.areas:
        if any(area.covers(difference.path, is_folder=kind) for kind in kinds):
            return area
    return None


def _in_order(differences: Sequence[Difference]) -> list[Difference]:
    """As they could have happened: a folder goes after its files, and comes before them."""
    gone = sorted((d for d in differences if d.after is None), key=lambda d: d.path, reverse=True)
    return gone + sorted((d for d in differences if d.after is not None), key=lambda d: d.path)


def _renames(differences: Sequence[Difference]) -> dict[str, str]:
    """Pairs each deleted file with a new one of the same content, in both directions."""
    deleted: dict[str | None, list[str]] = {}
    for path, before, after, _ in differences:
        if before and before.size and before.sha256 and not after:
            deleted.setdefault(before.sha256, []).append(path)
    pairs = {}
    for path, before, after, _ in differences:
        if after and not before and (sources := deleted.get(after.sha256)):
            source = sources.pop()
            pairs[path], pairs[source] = source, path
    return pairs


def _describe(before: State | None, after: State | None, renamed: str | None, root: str) -> str:
    if renamed:
        other = renamed.removeprefix(root + os.sep)
        return f"renamed {'from' if after else 'to'} {other}"
    if before is None or after is None:
        return f"{'created' if after else 'deleted'} {_noun(after or before)}"
    if before.kind != after.kind:
        return f"replaced {_noun(before)} with {_noun(after)}"
    parts = []
    if before.link != after.link:
        parts.append(f"now points to {after.link}")
    elif (before.sha256, before.size, before.modified) != (
        after.sha256,
        after.size,
        after.modified,
    ):
        parts.append(f"edited, {before.size:,} to {after.size:,} bytes")
    if before.mode != after.mode:
        parts.append(f"mode {before.mode:o} to {after.mode:o}")
    return "; ".join(parts)


def _noun(state: State | None) -> str:
    assert state is not None
    return {
        "file": f"a file of {state.size or 0:,} bytes",
        "folder": "a folder",
        "symlink": f"a symlink to {state.link}",
        "special": "a special or unreadable file",
    }[state.kind]


def _risk(call: Call, undoable: bool) -> ChangeRisk:
    if not undoable:
        return ChangeRisk.IRREVERSIBLE
    return ChangeRisk(call.risk) if call.risk else ChangeRisk.REVERSIBLE
