"""Outcomes and named scores: what a test, a judge or a person found out about a run."""

from collections.abc import Callable, Iterator
from functools import partial
from numbers import Number
from typing import Any

from wakeline._runtime.interrupts import contextmanager
from wakeline._runtime.settings import settings
from wakeline.content import rendering
from wakeline.otlp import log_export
from wakeline.pipeline import publish
from wakeline.pipeline.history import history_of
from wakeline.pipeline.records import live
from wakeline.schema import attributes as names
from wakeline.schema import score_names
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.rows import RunRow
from wakeline.scoring.baselines import PastRun
from wakeline.store import Store, Tx, active, named_scores, run_table, score_tables

MAX_NOTE_LENGTH = 10_000
MAX_SCORE = 1e100  # so that sums and squares of scores stay finite


def record_outcome(run_id: str, passed: bool, *, note: str | None = None) -> None:
    """Say whether a run really did its job. It outranks the status, and the last one stands.

    `passed` counts in trust, statistics and `compare`. `note` says why.
    """
    if passed not in (True, False):  # so 1.0 and numpy's booleans do, and "false" does not
        raise ConfigurationError(f"passed must be True or False, not {passed!r}")
    with evaluation() as results:
        results.outcome(results.run(run_id), bool(passed), note)


def score(
    run_id: str,
    name: str,
    value: float,
    *,
    note: str | None = None,
    higher_is_better: bool | None = None,
) -> None:
    """Give a run a number from a judge, a test or a user. The last `value` of each name stands.

    It shows in `inspect(run_id).scores`, in statistics and in `compare`. `note` says why. Without
    `higher_is_better` a name keeps its direction, and for a new name higher is better.
    """
    if higher_is_better not in (True, False, None):
        raise ConfigurationError(f"higher_is_better is True or False, not {higher_is_better!r}")
    with evaluation() as results:
        results.score(results.run(run_id), name, value, note, higher_is_better)


class Evaluation:
    """Outcomes and scores that are stored together, and told of only once they are."""

    def __init__(self, store: Store, tx: Tx) -> None:
        self._store, self.tx = store, tx
        self.afterwards: list[Callable[[], None]] = []

    def run(self, run_id: object) -> RunRow:
        if not isinstance(run_id, str):
            raise ConfigurationError(f"run_id must be a string, not {type(run_id).__name__}")
        return run_table.resolve(self.tx, run_id)

    def outcome(self, run: RunRow, passed: bool, note: str | None) -> None:
        note = _checked_note(note)
        evidence = score_tables.set_outcome(self.tx, run, passed, note)
        self.afterwards.append(partial(self._tell_outcome, run, evidence, note))

    def score(
        self, run: RunRow, name: str, value: Any, note: str | None, higher_is_better: bool | None
    ) -> None:
        """A name keeps its first spelling, and with None its last direction."""
        name, note = score_names.checked(name), _checked_note(note)
        if not _is_finite(value):
            raise ConfigurationError(f"the score {name!r} must be a finite number, not {value!r}")
        if known := named_scores.latest_named(self.tx, name):
            name = known.name
        if higher_is_better is None:
            higher_is_better = bool(known.higher_is_better) if known else True
        row = named_scores.ScoreRow(run.id, name, float(value), note, 1 if higher_is_better else 0)
        named_scores.put(self.tx, row)
        self.afterwards.append(partial(_tell_score, run, row))

    def _tell_outcome(self, run: RunRow, evidence: PastRun, note: str | None) -> None:
        if going := live.get(run.id):
            going.scores.has_outcome = True
        history_of(self._store).amend(evidence)
        passed = bool(evidence.outcome)
        _emit(run, "outcome", float(passed), "pass" if passed else "fail", note)


@contextmanager
def evaluation() -> Iterator[Evaluation]:
    """An error in the block stores nothing."""
    store = active.require()
    with store.transaction(create=False) as tx:
        yield (results := Evaluation(store, tx))
    for tell in results.afterwards:
        tell()


def _is_finite(value: Any) -> bool:
    is_real = isinstance(value, Number) and not isinstance(value, complex)
    try:  # as a float, since the limit overflows numpy's smaller types
        return is_real and abs(float(value)) <= MAX_SCORE
    except (TypeError, ValueError, OverflowError):
        return False


def _checked_note(note: object) -> str | None:
    if note is not None and not (isinstance(note, str) and len(note) <= MAX_NOTE_LENGTH):
        raise ConfigurationError(f"note must be text of at most {MAX_NOTE_LENGTH:,} characters")
    return rendering.redacted(note) if note else None


def _tell_score(run: RunRow, row: named_scores.ScoreRow) -> None:
    _emit(run, row.name, row.value, None, row.note)
    data = {"name": row.name, "value": row.value}
    publish.occurred(None, "score.recorded", data | publish.origin(run.id, run.agent, run.labels))


def _emit(run: RunRow, name: str, value: float, label: str | None, note: str | None) -> None:
    result = {
        names.EVALUATION_NAME: name,
        names.EVALUATION_VALUE: value,
        names.EVALUATION_LABEL: label,
        # A judge's note tends to quote the answer that it judges.
        names.EVALUATION_EXPLANATION: note if settings.capture_content else None,
        names.AGENT_NAME: run.agent,
        names.RUN_ID: run.id,
    }
    log_export.emit(names.EVALUATION_EVENT, result, trace_id=run.trace_id, span_id=run.span_id)
