"""Brings the index up to date, and charges each difference to the calls that were running.

This happens whenever a watched call, or its wait for a person, starts or ends. The index, the new
entries and the list of running calls change in one transaction, so a process that is killed leaves
the old state of every file behind, and the next scan of that folder finishes its work.
"""

import os
import uuid
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from wakeline._runtime.interrupts import pass_on, suppress
from wakeline.ledger.backups import Backups
from wakeline.ledger.file_states import action_between, describe_move, is_folder, same_content
from wakeline.ledger.journal import HEARTBEAT, Call, Doubt, Entry, Journal, time_of_death
from wakeline.ledger.scan import Difference, Scan, Survey, has_settled
from wakeline.ledger.watched_paths import Area, overlap
from wakeline.schema.changes import Change
from wakeline.schema.enums import ChangeRisk, Reversible
from wakeline.schema.errors import StoreError, WakelineError

# How long after its last heartbeat a killed process stays a suspect beside the live ones.
_GRACE = 5 * HEARTBEAT
# Up to this many outermost runs get an entry each for a change that any of them may have made.
# More share one, or the ledger would grow with the square of their number.
_MAX_COPIES = 4


def settle(
    journal: Journal,
    areas: Sequence[Area],
    *,
    starting: Call | None = None,
    ending: Call | None = None,
    limited: Sequence[Area] = (),
    waiting: bool = False,
    reported: str | None = None,
) -> Survey:
    """`waiting`: the starting call's run waits for a person. `reported`: a tool owns this path."""
    deaths = _deaths(journal, _nearby(journal, areas))
    scanned = dict.fromkeys([*areas, *(area for call in deaths for area in call.areas)])
    roots = {area.root for area in scanned}

    def survey_all() -> Survey:
        survey = Survey()
        for area in scanned:
            scan = Scan(area, journal.index, journal.backups, survey)
            scan.run(enforce_limits=area in limited)
        journal.backups.make_durable(survey.backed_up)
        if starting and not starting.undoes:  # a rollback checks each file for itself
            survey.require_backups()
        return survey

    # The first scan of a large tree is slow, so it holds no lock that other agents wait for.
    version = journal.index.version(roots)
    survey = survey_all()
    with journal.database.transaction():
        if journal.index.version(roots) != version:
            survey = survey_all()
        if survey.differences:
            journal.add_entries(attribute(survey, journal, ending, reported))
        journal.index.update(survey.folders, survey.files)
        journal.index.advance(roots)
        journal.remove_calls([*deaths, ending] if ending else deaths)
        if starting:
            _refuse_a_second_rollback(journal, starting)
            journal.add_call(starting)
            journal.set_waiting(starting, waiting)
    for call in deaths:
        with suppress(OSError):
            journal.lease_path(call.id).unlink()
    return survey


def open_calls(journal: Journal, family: Sequence[str]) -> list[Call]:
    return [call for call in journal.calls() if not {*call.lineage, call.undoes}.isdisjoint(family)]


def settle_run(journal: Journal, family: Sequence[str]) -> None:
    """Record what these runs, and rollbacks of them, have changed in calls that have not ended."""
    try:
        if calls := open_calls(journal, family):
            settle(journal, [area for call in calls for area in call.areas])
    except OSError as error:
        pass_on()
        raise StoreError(
            f"an unfinished call's folder cannot be scanned: {error}. "
            "Make it readable, then try again"
        ) from error


def _refuse_a_second_rollback(journal: Journal, starting: Call) -> None:
    if starting.undoes and any(call.undoes for call in _nearby(journal, starting.areas)):
        raise WakelineError("another rollback is at work in this folder; try again when it is done")


def _nearby(journal: Journal, areas: Sequence[Area]) -> list[Call]:
    return [
        call
        for call in journal.calls()
        if any(overlap(theirs.root, ours.root) for theirs in call.areas for ours in areas)
    ]


def _deaths(journal: Journal, calls: Sequence[Call]) -> dict[Call, float]:
    times = {call: time_of_death(journal.lease_path(call.id)) for call in calls}
    return {call: died_at for call, died_at in times.items() if died_at is not None}


def attribute(
    survey: Survey, journal: Journal, ending: Call | None, reported: str | None
) -> Iterator[Entry]:
    """Yields the entries of each difference, for the outermost runs that may have made it."""
    if not (running := journal.calls()):
        return
    deaths = _deaths(journal, running)  # again, as a process may have died during the scan
    waiting = journal.waiting()
    now, differences = datetime.now(UTC), list(survey.differences.values())
    renames, arrivals = _renames(differences), _Arrivals(survey)
    for difference in _in_order(differences):
        path, before, after, _ = difference
        found = {areas: _area_of(areas, difference) for areas in {call.areas for call in running}}
        watchers = {call: area for call in running if (area := found[call.areas])}
        enclosing = {call_id for call in watchers for call_id in call.inside}
        suspects = [call for call in watchers if call.id not in enclosing]
        latest = {call: _latest(path, survey, call) for call in suspects if call in deaths}
        late = {call for call in latest if latest[call] > deaths[call] + _GRACE}
        suspects = [call for call in suspects if call not in late] or suspects
        # By run, since a call in a worker process does not know of its run's wait.
        waiting_runs = {call.lineage[0] for call in watchers if call.id in waiting}
        owners: dict[str, Call] = {}
        for call in sorted(suspects, key=lambda call: call != ending):
            owners.setdefault(call.lineage[0], call)
        shared = len(owners) > _MAX_COPIES
        lineages = tuple(dict.fromkeys(suspect.lineage for suspect in suspects))
        for call in [*owners.values()][: 1 if shared else None]:
            area = watchers[call]
            moved_in = arrivals.moved_in(path, call)
            reversible, caveat = _reversibility(difference, journal.backups, moved_in)
            undoable = reversible is not Reversible.NO
            doubt: Doubt | None = None
            if moved_in:
                doubt = "moved_in"
            elif call in deaths and not has_settled(latest[call], deaths[call]):
                doubt = "after_death"  # only a later heartbeat proves that the process lived
            elif call.lineage[0] in waiting_runs and path != reported:
                doubt = "while_waiting"
            if doubt in ("after_death", "while_waiting"):
                caveat += "; may be a person's change"
            if call.undoes:
                caveat += f"; rolling back run {call.undoes}"
            change = Change(
                id=uuid.uuid4().hex,
                timestamp=now,
                run_id=call.lineage[-1],
                execution_id=call.execution_id,
                action=action_between(before, after),
                target=path,
                before=before and before.to_json(),
                after=after and after.to_json(),
                reversible=reversible,
                rollback=f"wakeline rollback {call.lineage[-1]}" if undoable else None,
                risk=_risk(call, undoable),
                notified=call.notified,
                description=_describe(difference, renames.get(path), area.root) + caveat,
                folder=area.root,
                concurrent=len(suspects) > 1,
                recovered=call in deaths,
            )
            yield Entry(
                change,
                call.store,
                call.lineage,
                call_id=call.id,
                area=area,
                suspects=lineages,
                shared=shared,
                doubt=doubt,
                undoes=call.undoes,
            )


def _latest(path: str, survey: Survey, call: Call) -> float:
    """The latest time at which a path can have become what it is.

    A delete leaves its time on the folder above, and a move on what was moved and nothing in it.
    """
    latest = 0.0
    for each in Path(path), *Path(path).parents:
        with suppress(OSError):
            status = each.lstat()
            latest = max(latest, status.st_mtime if os.name == "nt" else status.st_ctime)
        above = survey.differences.get(str(each.parent))
        in_a_new_folder = above is not None and not is_folder(above.before)
        if not in_a_new_folder and not has_settled(latest, call.started_at):
            break
    return latest


class _Arrivals:
    """Tells a new folder that a call filled from one that it moved in whole, as `.git` to `old`.

    A move renews the ctime of the folder alone, so the files in it are older than the call.
    """

    def __init__(self, survey: Survey) -> None:
        self._outermost: dict[str, Difference] = {}  # the new folder that a new path is, or is in
        self._oldest: dict[str, float] = {}  # by that folder, among files of unknown content
        for _, difference in sorted(survey.differences.items()):
            path, before, after, changed_at = difference
            top = self._outermost.get(os.path.dirname(path))
            if top or (is_folder(after) and not is_folder(before)):
                self._outermost[path] = top or difference
            if top and after and after.sha256 and after.sha256 not in survey.displaced:
                self._oldest[top.path] = min(changed_at, self._oldest.get(top.path, changed_at))

    def moved_in(self, path: str, call: Call) -> bool:
        top = self._outermost.get(path)
        if top is None or top.path not in self._oldest or os.name == "nt":
            return False
        # An old folder too means that the file system's clock is behind ours.
        return has_settled(self._oldest[top.path], call.started_at) and not has_settled(
            top.changed_at, call.started_at
        )


def _reversibility(
    difference: Difference, backups: Backups, moved_in: bool
) -> tuple[Reversible, str]:
    path, before, after, _ = difference
    if not backups.can_restore(before) and not same_content(before, after):
        return Reversible.NO, "; it had no backup"
    if moved_in:
        return Reversible.PARTIAL, "; moved here from a place that is not watched"
    if is_folder(after) and not os.access(path, os.R_OK | os.X_OK):
        return Reversible.PARTIAL, "; it cannot be read now, so changes inside it were not seen"
    return Reversible.YES, ""


def _area_of(areas: Sequence[Area], difference: Difference) -> Area | None:
    kinds = {is_folder(state) for state in (difference.before, difference.after) if state}
    for area in areas:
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


def _describe(difference: Difference, renamed: str | None, root: str) -> str:
    if renamed is None:
        return describe_move(difference.before, difference.after)
    return f"renamed {'from' if difference.after else 'to'} {renamed.removeprefix(root + os.sep)}"


def _risk(call: Call, undoable: bool) -> ChangeRisk:
    if not undoable:
        return ChangeRisk.IRREVERSIBLE
    return ChangeRisk(call.risk) if call.risk else ChangeRisk.REVERSIBLE
