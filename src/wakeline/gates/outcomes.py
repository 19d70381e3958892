"""Outcomes: what a test or a person found out about a run."""

from wakeline import content
from wakeline._runtime.settings import settings
from wakeline.otlp import log_export
from wakeline.pipeline.history import history_of
from wakeline.pipeline.records import live
from wakeline.schema import attributes as names
from wakeline.schema.errors import ConfigurationError
from wakeline.store import active, run_table, score_tables

MAX_NOTE_LENGTH = 10_000


def record_outcome(run_id: str, passed: bool, *, note: str | None = None) -> None:
    """Say whether a run really did its job. It outranks the status, and the last one stands."""
    if not isinstance(run_id, str):
        raise ConfigurationError(f"run_id must be a string, not {type(run_id).__name__}")
    if passed not in (True, False):  # so 1.0 and numpy's booleans do, and "false" does not
        raise ConfigurationError(f"passed must be True or False, not {passed!r}")
    if note is not None and not (isinstance(note, str) and len(note) <= MAX_NOTE_LENGTH):
        raise ConfigurationError(f"note must be text of at most {MAX_NOTE_LENGTH:,} characters")
    note = content.redacted(note) if note else None
    store = active.require()
    with store.transaction(create=False) as tx:
        row = run_table.resolve(tx, run_id)
        evidence = score_tables.set_outcome(tx, row, bool(passed), note)
    if run := live.get(row.id):
        run.scores.has_outcome = True
    history_of(store).amend(evidence)
    result = {
        names.EVALUATION_NAME: "outcome",
        names.EVALUATION_VALUE: float(passed),
        names.EVALUATION_LABEL: "pass" if passed else "fail",
        # A judge's note tends to quote the answer that it judges.
        names.EVALUATION_EXPLANATION: note if settings.capture_content else None,
        names.AGENT_NAME: row.agent,
        names.RUN_ID: row.id,
    }
    log_export.emit(names.EVALUATION_EVENT, result, trace_id=row.trace_id, span_id=row.span_id)
