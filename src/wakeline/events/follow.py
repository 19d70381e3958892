"""Follow other processes' runs, by asking the store what is new."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from wakeline.events import stored
from wakeline.events.event import Event
from wakeline.schema.enums import RUN_KINDS, RunStatus
from wakeline.schema.rows import RunRow
from wakeline.store import Store, Tx, approvals, run_table, spans
from wakeline.store.engine import in_parts, marks

# A run's last row may be stored before its last spans. Its end waits this long for them.
SPAN_GRACE_SECONDS = 2.0
MAX_REMEMBERED = 10_000
_WAITING = (RunStatus.BLOCKED, RunStatus.PAUSED, RunStatus.PENDING_COMMIT)


@dataclass
class _Told:
    """What has been said about one attempt of a run."""

    span_id: str | None
    requests: set[str]
    status: str = RunStatus.RUNNING
    has_span: bool = False
    ended: bool = False
    end_seen_at: float | None = None


class Follower:
    """Follows all runs from now on or, given `run`, that one and its children from their start."""

    def __init__(self, store: Store, run: str | None = None) -> None:
        self._store = store
        self._told: dict[str, _Told] = {}
        with store.reading() as tx:
            self._run_id = None if run is None else run_table.resolve(tx, run).id
            self._seq = spans.last_seq(tx)
            self._earlier = spans.of_runs(tx, self._family(tx)) if self._run_id else []

    @property
    def finished(self) -> bool:
        """Whether the one run that is followed has no process working on it."""
        told = self._told.get(self._run_id or "")
        return told is not None and told.ended

    def poll(self) -> list[Event]:
        with self._store.reading() as tx:
            new = self._new_spans(tx)
            rows = self._family(tx) if self._run_id else self._active(tx, new)
            # A run that waits for a person has not ended the span that tells of its requests.
            waiting = [r.id for r in rows.values() if r.status == "blocked" and not r.ended_ns]
            requests = [each for each in approvals.asked_by(tx, waiting) if each.is_pending]
        if self._run_id:
            new = [span for span in new if span.run_id in rows]
        own: defaultdict[str | None, list[spans.SpanRow]] = defaultdict(list)
        for span in new:
            if span.kind in RUN_KINDS:
                own[span.run_id].append(span)
        starts = [event for row in rows.values() for event in self._start(row, own[row.id])]
        calls = [e for span in new for e in stored.of_span(span, rows.get(span.run_id or ""))]
        calls += [stored.of_request(each, rows[each.caller_id]) for each in requests]
        calls = [event for event in calls if self._is_news(event)]
        span_ids = {span.span_id for span in new}
        changes = [event for row in rows.values() for event in self._change(row, span_ids)]
        self._forget_oldest()
        return sorted([*starts, *calls, *changes], key=lambda event: event.timestamp)

    def _new_spans(self, tx: Tx) -> list[spans.SpanRow]:
        if spans.last_seq(tx) < self._seq:  # the store was emptied
            self._seq = 0
        new = spans.after(tx, self._seq, limit=5000)
        self._seq = new[-1].seq if new else self._seq
        earlier, self._earlier = self._earlier, []
        return earlier + new

    def _family(self, tx: Tx) -> dict[str, RunRow]:
        root = run_table.resolve(tx, str(self._run_id))
        return {row.id: row for row in (root, *run_table.descendants(tx, root.id))}

    def _active(self, tx: Tx, new: Iterable[spans.SpanRow]) -> dict[str, RunRow]:
        rows = run_table.where(tx, "ended_ns IS NULL AND status IN ('running', 'blocked')")
        wanted = {span.run_id for span in new if span.run_id}
        wanted |= {id_ for id_, t in self._told.items() if not t.ended or t.status in _WAITING}
        for some in in_parts(list(wanted - {row.id for row in rows})):
            rows += run_table.where(tx, f"id IN ({marks(len(some))})", some)
        return {row.id: row for row in rows}

    def _start(self, row: RunRow, own: list[spans.SpanRow]) -> Iterator[Event]:
        """`own` are the run's own new spans, one for each attempt that has ended."""
        told = self._told.get(row.id)
        # An operator's pause, abort or commit raises the row's `attempt`, but keeps its span.
        if told and told.span_id == row.span_id and (row.ended_ns or not told.ended):
            return
        self._told[row.id] = _Told(row.span_id, told.requests if told else set())
        if told is None and (row.attempt == 1 or self._run_id):
            yield stored.of_run(row, "run.started", row.started_ns)
        first = max(1, row.attempt - sum(span.span_id != row.span_id for span in own))
        for attempt, span in enumerate(own, first):
            if span.links and not (told and span.span_id == told.span_id):
                yield stored.of_run(row, "run.resumed", span.started_ns)
            if span.span_id != row.span_id:
                yield stored.of_earlier_attempt(row, span, attempt)
        if row.attempt > 1 and row.ended_ns is None:
            began = max((span.ended_ns + 1000 for span in own), default=time.time_ns())
            yield stored.of_run(row, "run.resumed", began)

    def _is_news(self, event: Event) -> bool:
        told = self._told.get(event.run_id or "")
        if told is None or event.kind != "approval.requested":
            return True
        is_news = event.data["approval_id"] not in told.requests
        told.requests.add(event.data["approval_id"])
        return is_news

    def _change(self, row: RunRow, span_ids: set[str]) -> Iterator[Event]:
        told = self._told[row.id]
        told.has_span |= row.span_id in span_ids
        was_ended = told.ended
        if row.ended_ns and not told.ended:
            told.end_seen_at = told.end_seen_at or time.monotonic()
            overdue = time.monotonic() - told.end_seen_at > SPAN_GRACE_SECONDS
            told.ended = told.has_span or row.reason == run_table.CRASHED or overdue
            if not told.ended:
                return
        if row.status != told.status:
            told.status = row.status
            kind = "run.resumed" if row.status == RunStatus.RUNNING else f"run.{row.status}"
            exact = row.ended_ns and not was_ended and row.reason != run_table.CRASHED
            yield stored.of_run(
                row, kind, row.ended_ns if exact and row.ended_ns else time.time_ns()
            )

    def _forget_oldest(self) -> None:
        if len(self._told) > MAX_REMEMBERED and not self._run_id:
            ended = [run_id for run_id, told in self._told.items() if told.ended]
            for run_id in ended[: len(ended) // 2]:
                del self._told[run_id]
