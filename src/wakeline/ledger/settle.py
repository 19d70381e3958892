"""Brings the index up to date, and charges each difference to the calls that were running.

This happens whenever a watched call, or its wait for a person, starts or ends. The index, the new
entries and the list of running calls change in one transaction, so a process that is killed leaves
the old state of every file behind, and the next scan of that folder finishes its work.
"""

from collections.abc import Sequence
from contextlib import suppress

from wakeline.ledger.areas import Area, overlap
from wakeline.ledger.attribution import attribute
from wakeline.ledger.journal import Call, Journal
from wakeline.ledger.leases import time_of_death
from wakeline.ledger.scan import Scan, Survey
from wakeline.schema.errors import StoreError, WakelineError


def settle(
    journal: Journal,
    areas: Sequence[Area],
    *,
    starting: Call | None = None,
    ending: Call | None = None,
    limited: Sequence[Area] = (),
) -> Survey:
    deaths = _deaths(journal, areas)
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
            running, waiting = journal.calls(), journal.waiting()
            journal.add_entries(
                attribute(survey, running, ending, deaths, waiting, journal.backups)
            )
        journal.index.update(survey.folders, survey.files)
        journal.index.advance(roots)
        journal.remove_calls([*deaths, ending] if ending else deaths)
        if starting:
            _refuse_a_second_rollback(journal, starting)
            journal.add_call(starting)
    for call in deaths:
        with suppress(OSError):
            journal.lease_path(call.id).unlink()
    return survey


def settle_run(journal: Journal, family: Sequence[str]) -> None:
    """Record what these runs, and rollbacks of them, have changed in calls that have not ended."""
    calls = [c for c in journal.calls() if not {*c.lineage, c.undoes}.isdisjoint(family)]
    try:
        if calls:
            settle(journal, [area for call in calls for area in call.areas])
    except OSError as error:
        raise StoreError(f"an unfinished call's folder cannot be scanned: {error}") from error


def _refuse_a_second_rollback(journal: Journal, starting: Call) -> None:
    if starting.undoes and any(call.undoes for call in _nearby(journal, starting.areas)):
        raise WakelineError("another rollback is at work in this folder; try again when it is done")


def _nearby(journal: Journal, areas: Sequence[Area]) -> list[Call]:
    return [
        call
        for call in journal.calls()
        if any(overlap(theirs.root, ours.root) for theirs in call.areas for ours in areas)
    ]


def _deaths(journal: Journal, areas: Sequence[Area]) -> dict[Call, float]:
    times = {call: time_of_death(journal.lease_path(call.id)) for call in _nearby(journal, areas)}
    return {call: died_at for call, died_at in times.items() if died_at is not None}
