"""One page of a trace's spans, with the spans and runs above them. No other is read."""

from collections.abc import Mapping
from math import ceil
from typing import NamedTuple

from wakeline.reports.reading import served_elsewhere
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.rows import RunRow
from wakeline.store import Tx, remote_runs, run_table, span_pages
from wakeline.store.span_pages import FILTERS, Member, Selection
from wakeline.store.spans import SpanRow

PAGE_SIZE = 120
MAX_SERVED = 10_000  # spans of other processes that are looked at for one page
LAST = 2**62


class Wanted(NamedTuple):
    """Without a `page`, the one that has the `step`, else the first."""

    page: int | None = None
    step: str | None = None
    only: str | None = None


class TracePage(NamedTuple):
    number: int
    pages: int
    total: int
    own: list[SpanRow]
    above: list[SpanRow]
    runs: list[RunRow]
    window: range
    """In nanoseconds: from its first span's start to that of the next page."""


def read_page(
    tx: Tx, among: Selection, wanted: Wanted, family: Mapping[str, Member] | None = None
) -> TracePage:
    """`family` is given for a run, and not for a whole trace."""
    if wanted.only and wanted.only not in FILTERS:
        raise ConfigurationError(f"only is one of {', '.join(FILTERS)}, not {wanted.only!r}")
    among = among.only(wanted.only)
    count = span_pages.count(tx, among)
    pages, number = max(ceil(count / PAGE_SIZE), 1), wanted.page or 1
    if wanted.step and not wanted.page and pages > 1:
        number = (span_pages.place_of(tx, among, wanted.step) or 0) // PAGE_SIZE + 1
    number = min(max(number, 1), pages)
    own = span_pages.page(tx, among, (number - 1) * PAGE_SIZE, PAGE_SIZE + 1)
    until = own.pop().started_ns if len(own) > PAGE_SIZE else 2**63
    window = range(own[0].started_ns if own and number > 1 else 0, until)

    run_ids = {span.run_id for span in own if span.run_id}
    if family is not None and not wanted.only:
        # A run that is still going, or crashed, has no span to be found by.
        begun = sorted((each.started_ns, id_) for id_, each in family.items())
        run_ids.update([id_ for started, id_ in begun if started in window][:PAGE_SIZE])
        own += served_elsewhere(own, span_pages.outside_runs_during(tx, own, MAX_SERVED))
    runs = run_table.with_ids(tx, _with_ancestors(run_ids, family or {}))
    above = _above(tx, own, runs, family)
    return TracePage(number, pages, count, own, above, remote_runs.included(tx, runs), window)


def _with_ancestors(run_ids: set[str], family: Mapping[str, Member]) -> list[str]:
    found = list(run_ids)
    for run_id in found:
        parent = family[run_id].parent_id if run_id in family else None
        if parent and parent in family and parent not in run_ids:
            run_ids.add(parent)
            found.append(parent)
    return found


def _above(
    tx: Tx, own: list[SpanRow], runs: list[RunRow], family: Mapping[str, Member] | None
) -> list[SpanRow]:
    """Every stored attempt of the runs, and what encloses the spans."""
    known = {(span.trace_id, span.span_id) for span in own}
    above: list[SpanRow] = []
    found = [span for run in runs if run.attempt > 1 for span in span_pages.attempts(tx, run.id)]
    missing = {(run.trace_id, run.span_id) for run in runs if run.trace_id and run.span_id}
    below = own
    while below or found or missing:
        missing |= {(span.trace_id, span.parent_id) for span in below if span.parent_id}
        found += span_pages.with_keys(tx, missing - known)
        below = []
        for span in found:
            is_inside = family is None or span.run_id in family
            if is_inside and (span.trace_id, span.span_id) not in known:
                known.add((span.trace_id, span.span_id))
                below.append(span)
        above += below
        found, missing = [], set()
    return above
