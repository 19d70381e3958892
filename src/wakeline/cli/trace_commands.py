"""`show`, `diff` and `tail`."""

import re
import shlex
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from typing import Annotated

import typer
from rich.text import Text

from wakeline.cli import output
from wakeline.cli.output import BAD_USAGE, fail, note, print_json, say, say_lines, styled
from wakeline.cli.shared_options import Agent, Json, RunId
from wakeline.events import event_log
from wakeline.events.event import Event, json_line
from wakeline.events.follow import Follower
from wakeline.reports import dialogue, numbering, run_diff
from wakeline.reports.captions import Segment, as_text, budget_figure, content_of
from wakeline.reports.reading import get_trace, inspect_trace
from wakeline.reports.trace import Trace
from wakeline.reports.trace_text import Line, as_plain, draw, draw_short, draw_step, draw_steps
from wakeline.schema.enums import RunStatus
from wakeline.schema.formats import (
    format_time,
    plural,
    printable,
    short_id,
)
from wakeline.schema.runs import Inspection, RunRecord
from wakeline.setup.logs.console import line as log_line
from wakeline.store import active

_STYLES = {"faint": "dim", "strong": "bold", "good": "green", "warning": "yellow", "bad": "red"}
_ASCII_BRANCHES = str.maketrans("│├└─⋮→", "||`-:>") | {ord("…"): "..."}
_STEPS = re.compile(r"\s*(\d{1,9})\s*(?:(?:[-:\u2013]|\.\.)\s*(\d{1,9})\s*)?")
POLL_SECONDS = 0.2
_MOST_FIELDS = 8  # of one kind, such as approvals
_NO_CONTENT = "No content was captured. instrument(capture_content=True) switches it on."


def show(
    run: RunId = "last",
    content: Annotated[
        bool, typer.Option("--content", help="Also the prompts and results that were captured.")
    ] = False,
    step: Annotated[
        int | None, typer.Option("--step", metavar="N", help="Only this call, whole.")
    ] = None,
    steps: Annotated[
        str | None, typer.Option("--steps", metavar="N-M", help="Only these steps of the tree.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Fold and clip nothing.")] = False,
    conversation: Annotated[
        bool,
        typer.Option(
            "--conversation",
            help="The dialogue, across the runs of its conversation, whose id RUN may be.",
        ),
    ] = False,
    as_json: Json = False,
) -> None:
    """Print the trace of a run, finished or not, and what it waits for.

    Each call is a numbered step. A long run is folded. RUN may also be a trace's id.

    Examples:
      wakeline show last --content
      wakeline show 592f3856 --step 31
    """
    if (step is not None) + (steps is not None) + conversation > 1:
        fail("choose one of --step, --steps and --conversation", BAD_USAGE)
    if conversation:
        _show_conversation(run, as_json)
    elif step is not None:
        _show_step(get_trace(run), step, as_json)
    elif steps is not None:
        _show_steps(get_trace(run), _range(steps), content, as_json)
    else:
        _show_run(run, content, everything, as_json)


def _show_run(run: str, content: bool, everything: bool, as_json: bool) -> None:
    trace, state = inspect_trace(run)
    if as_json:
        governance = state and state.model_dump(mode="json", exclude={"run", "executions"})
        print_json(trace.model_dump(mode="json") | (governance or {}))
        return
    if everything:
        _print_lines(draw_steps(trace, None, content=content, width=_width()))
    else:
        _print_lines(draw_short(trace, content=content, width=_width()))
    if state:
        say()
        output.print_fields(_governance(state) if everything else _few(_governance(state)))
    if content and not any(any(content_of(span)) for span in trace.spans):
        note(_NO_CONTENT)


def _show_step(trace: Trace, number: int, as_json: bool) -> None:
    span = numbering.step(trace, number)
    if as_json:
        print_json({"step": number} | span.model_dump(mode="json"))
        return
    _print_lines(draw_step(trace, number))  # the terminal wraps it, so a copy is the text itself
    if not any(any(content_of(span)) for span in trace.spans):
        note(_NO_CONTENT)


def _show_steps(trace: Trace, steps: range, content: bool, as_json: bool) -> None:
    if as_json:
        numbering.step(trace, steps.start)
        found = numbering.steps_of(trace).items()
        print_json([{"step": n} | span.model_dump(mode="json") for n, span in found if n in steps])
    else:
        _print_lines(draw_steps(trace, steps, content=content, width=_width()))


def _range(typed: str) -> range:
    found = _STEPS.fullmatch(typed)
    if not (found and (steps := range(int(found[1]), int(found[2] or found[1]) + 1))):
        fail(f"write --steps like 30-45, not {typed!r}", BAD_USAGE)
    return steps


def _show_conversation(ref: str, as_json: bool) -> None:
    messages = list(dialogue.conversation(ref))
    if as_json:
        print_json(messages)
        return
    lines: list[Line] = []
    for run_id, said in groupby(messages, lambda message: message.run_id):
        name = f"run {printable(short_id(run_id))}" if run_id else "outside any run"
        lines += [[]] * bool(lines) + [[Segment(name, "faint")]]
        for message in said:
            where = Segment(f"  step {message.step}" if message.step else "", "faint")
            lines.append([Segment(printable(message.role), "strong"), where])
            text = message.text.expandtabs(4).splitlines()
            lines += ([Segment(f"  {printable(line)}")] for line in text)
    if lines:
        _print_lines(lines)
    else:
        note(_NO_CONTENT)


def print_trace(trace: Trace, *, stderr: bool = False) -> None:
    _print_lines(draw(trace, width=_width(stderr=stderr)), stderr=stderr)


def _width(*, stderr: bool = False) -> int | None:
    console = output.console(stderr=stderr)
    return console.width if console.is_terminal else None


def _print_lines(lines: Iterable[Line], *, stderr: bool = False) -> None:
    console = output.console(stderr=stderr)
    branches = _ASCII_BRANCHES if console.options.ascii_only else {}
    if not console.is_terminal:
        print(as_plain(lines).translate(branches), file=console.file)
        return
    for line in lines:
        pieces = ((piece.text.translate(branches), _STYLES.get(piece.tone, "")) for piece in line)
        console.print(Text.assemble(*pieces), soft_wrap=True)


def _few(fields: Iterable[tuple[str, object]]) -> Iterator[tuple[str, object]]:
    """Of many entries of one kind, the latest."""
    for label, group in groupby(fields, lambda field: field[0]):
        found = list(group)
        if (more := len(found) - _MOST_FIELDS) > 1:
            found[:more] = [(label, f"{more:,} more, which --all lists")]
        yield from found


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


def diff(
    run: RunId,
    other: Annotated[str, typer.Argument(metavar="OTHER", help="The run to hold it against.")],
    full: Annotated[bool, typer.Option("--full", help="List every difference.")] = False,
    as_json: Json = False,
) -> None:
    """Line two runs up step by step, and show where they first differ.

    Example: wakeline diff 592f3856 last
    """
    found = run_diff.diff(run, other)
    if as_json:
        print_json(found)
    else:
        say_lines(found.pretty(full=full))


def tail(
    run: Annotated[
        str | None,
        typer.Argument(metavar="[RUN]", help="Only this run, from its start until it stops."),
    ] = None,
    agent: Agent = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON event a line.")] = False,
) -> None:
    """Follow runs live, in whichever process they are.

    Example: wakeline tail --agent support
    """
    store = active.require()
    follower = Follower(store, run)
    if run is None:
        note(f"Following the runs in {store.location}. Ctrl-C stops.")
    with suppress(KeyboardInterrupt):
        while True:
            for event in follower.poll():
                if agent in (None, event.agent):
                    _print_event(event, as_json)
            if follower.finished:
                return
            time.sleep(POLL_SECONDS)


def _print_event(event: Event, as_json: bool) -> None:
    if as_json:
        sys.stdout.write(json_line(event))
        sys.stdout.flush()
    else:
        level = event_log.level_name(event.kind)
        text = log_line(event.timestamp, level, event.agent, event.run_id, event.kind, event.data)
        output.console().print(text, soft_wrap=True)
