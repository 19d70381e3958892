"""`wakeline show`."""

import shlex
from collections.abc import Iterator
from typing import Annotated

import typer
from rich.text import Text

from wakeline.cli import output
from wakeline.cli.output import note, print_json, say, styled
from wakeline.cli.shared_options import Json, RunId
from wakeline.reports.captions import as_text, budget_figure
from wakeline.reports.reading import inspect_trace
from wakeline.reports.trace import Trace
from wakeline.reports.trace_text import draw
from wakeline.schema.enums import RunStatus
from wakeline.schema.formats import (
    format_time,
    plural,
    short_id,
)
from wakeline.schema.runs import Inspection, RunRecord

_STYLES = {"faint": "dim", "strong": "bold", "good": "green", "warning": "yellow", "bad": "red"}
_ASCII_BRANCHES = str.maketrans("│├└─", "||`-")


def show(
    run: RunId = "last",
    content: Annotated[
        bool, typer.Option("--content", help="Also the prompts and results that were captured.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Print the trace of a run, finished or not, and what it waits for."""
    trace, state = inspect_trace(run)
    if as_json:
        governance = state and state.model_dump(mode="json", exclude={"run", "executions"})
        print_json(trace.model_dump(mode="json") | (governance or {}))
        return
    print_trace(trace, content=content)
    if state:
        say()
        output.print_fields(_governance(state))
    if content and trace.pretty(content=True) == trace.pretty():
        note("No content was captured. instrument(capture_content=True) switches it on.")


def print_trace(trace: Trace, *, content: bool = False, stderr: bool = False) -> None:
    console = output.console(stderr=stderr)
    branches = _ASCII_BRANCHES if console.options.ascii_only else {}
    if not console.is_terminal:
        print(trace.pretty(content=content).translate(branches), file=console.file)
        return
    for line in draw(trace, content=content, width=console.width):
        pieces = ((piece.text.translate(branches), _STYLES.get(piece.tone, "")) for piece in line)
        console.print(Text.assemble(*pieces), soft_wrap=True)


def _governance(state: Inspection) -> Iterator[tuple[str, object]]:
    """What the store knows beyond the spans, such as a decision made in another process."""
    run = state.run
    labels = {
        name: getattr(run, name) for name in ("case", "version", "conversation_id", "user_id")
    }
    labels["parent"] = run.parent_id and short_id(run.parent_id)
    labels |= run.labels
    yield "started", format_time(run.started_at)
    yield from ((name.removesuffix("_id"), value) for name, value in labels.items() if value)
    if run.budget:
        yield "budget", _budget(run)
    yield "risk", output.status(run.risk.level) + styled(f" {run.risk.score:.2f}")
    yield from (("", reason) for reason in run.risk.reasons)
    yield "trust", f"{run.trust.score:.2f}, from {plural(round(run.trust.evidence), 'run')}"
    if outcome := state.outcome:
        found = "passed" if outcome.passed else "failed"
        yield "outcome", f"{found}: {outcome.note}" if outcome.note else found
    for name, value in state.scores.items():
        why = state.score_notes.get(name)
        yield "score", f"{name} {value:g}: {why}" if why else f"{name} {value:g}"
    if saved := state.latest_checkpoint:
        yield "checkpoint", ", ".join(filter(None, (saved.name, format_time(saved.created_at))))
    for escalation in state.escalations:
        yield "escalation", f"{escalation.agent}: {escalation.reason}"
    for asked in state.approvals:
        told = f" {short_id(asked.id)} {asked.tool} {as_text(asked.arguments)}"
        if decision := asked.decision:
            told += f" by {decision.by}" if decision.by else ""
            told += f": {decision.note}" if decision.note else ""
        yield "approval", output.status(asked.status) + styled(told)
    for commit in state.commits:
        yield "commit", f"{commit.agent}: {commit.summary}"
    if state.changes:
        yield "changes", f"{len(state.changes):,}: wakeline changes {_quoted(run.id)}"
    yield from (("next", step) for step in _next_steps(state))


def _budget(run: RunRecord) -> str:
    used = {
        "cost": run.cost,
        "tokens": run.usage.total,
        "seconds": run.seconds,
        "model_calls": run.model_calls,
        "tool_calls": run.tool_calls,
        "risk": run.risk.score,
    }
    return ", ".join(
        f"{limit} {budget_figure(limit, spent)} of {budget_figure(limit, allowed)}"
        for limit, spent in used.items()
        if (allowed := getattr(run.budget, limit)) is not None
    )


def _next_steps(state: Inspection) -> Iterator[str]:
    run = state.run
    for asked in state.pending_approvals:
        yield f"wakeline approve {_quoted(asked.id)}, or wakeline deny {_quoted(asked.id)}"
    if run.status is RunStatus.PAUSED:
        yield f"wakeline resume {_quoted(run.id)}"
    if run.status is RunStatus.PENDING_COMMIT:
        yield f"wakeline commit {_quoted(run.id)} SUMMARY"
    if run.status in (RunStatus.BLOCKED, RunStatus.PAUSED) and run.ended_at and not run.parent_id:
        yield how_to_continue(run.id)


def how_to_continue(run_id: str) -> str:
    return (
        f"call it again inside wakeline.context(run_id={run_id!r}),"
        f" or wakeline run --continue {_quoted(run_id)} SCRIPT"
    )


def _quoted(full_id: str) -> str:
    return shlex.quote(short_id(full_id))
