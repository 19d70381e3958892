"""The commands with which a person decides on approvals, and steers runs."""

import getpass
import json
import sys
import threading
from collections.abc import Callable
from typing import Annotated

import typer

import wakeline
from wakeline.cli.output import Column, note, print_fields, print_json, print_table, say, status
from wakeline.cli.shared_options import Json, RunId
from wakeline.cli.trace_commands import how_to_continue
from wakeline.schema.enums import RunStatus
from wakeline.schema.formats import format_time, short_id
from wakeline.schema.oversight import ApprovalRequest, Decision
from wakeline.store import active
from wakeline.store import oversight_tables as stored
from wakeline.store import run_table as stored_runs

ApprovalId = Annotated[
    str, typer.Argument(metavar="APPROVAL", help="A request's id, or its start.")
]
By = Annotated[str | None, typer.Option(metavar="NAME", help="Who decides. Default: your login.")]
Note = Annotated[str | None, typer.Option("--note", metavar="TEXT", help="Kept with the decision.")]

_one_question_at_a_time = threading.Lock()


def approvals(
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="Show all of this run's, decided or not.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List the requests that wait for a decision."""
    with active.require().reading() as tx:
        run_id = None if run is None else stored_runs.resolve(tx, run).id
        requests = stored.approvals(tx, run_id)
    if as_json:
        print_json(requests)
        return
    print_table(
        [
            "Approval",
            Column("Run", spare=2),
            Column("Agent", spare=1),
            Column("Call", wrap=True),
            "Status" if run else Column("Expires", spare=3),
            Column("Reason", wrap=True),
        ],
        (
            [
                short_id(request.id),
                short_id(request.run_id),
                request.agent,
                _call(request),
                status(request.status) if run else format_time(request.expires_at),
                request.reason,
            ]
            for request in requests
        ),
        empty="That run asked for no approval." if run else "No request waits for a decision.",
    )
    if requests and not run:
        note("Decide with `wakeline approve APPROVAL` or `wakeline deny APPROVAL`.")


def approve(
    approval: ApprovalId, by: By = None, remark: Note = None, as_json: Json = False
) -> None:
    """Let a call go ahead, once."""
    _report(wakeline.approve(approval, by=by or _login(), note=remark), as_json)


def deny(approval: ApprovalId, by: By = None, remark: Note = None, as_json: Json = False) -> None:
    """Refuse a call. The agent may try another way."""
    _report(wakeline.deny(approval, by=by or _login(), note=remark), as_json)


def pause(run: RunId, as_json: Json = False) -> None:
    """Stop a run at its next call, ready to be continued."""
    _steer(run, wakeline.pause, as_json, while_at_work="will pause at its next call")


def resume(run: RunId, as_json: Json = False) -> None:
    """Lift a pause, so that the run can go on."""
    run_id = _steer(run, wakeline.resume, as_json, while_at_work="goes on", idle="is resumed")
    _say_how_to_continue(run_id)


def abort(
    run: RunId,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Kept with the run.")] = None,
    as_json: Json = False,
) -> None:
    """End a run and its descendants for good."""
    _steer(
        run,
        lambda run_id: wakeline.abort(run_id, reason=reason),
        as_json,
        while_at_work="will abort at its next call",
    )


def commit(
    run: RunId,
    summary: Annotated[str, typer.Argument(metavar="SUMMARY", help="What was done.")],
    as_json: Json = False,
) -> None:
    """Complete a workflow that waits for its commit."""
    done = wakeline.commit(run, summary)
    if as_json:
        print_json(done)
    else:
        say(f"Run {short_id(done.run_id)} of {done.agent} is committed.")


def terminal_approver() -> Callable[[ApprovalRequest], Decision] | None:
    """For `wakeline run`: ask the person at the terminal, if there is one."""
    return _ask if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty() else None


def _ask(request: ApprovalRequest) -> Decision:
    with _one_question_at_a_time:
        wakeline.flush(1)  # so that no log line lands in the middle of the question
        say(f"{request.agent} wants to call {_call(request)}", style="bold", stderr=True)
        say(f"It asks because {request.reason}.", stderr=True)
        sys.stderr.write("Approve? [y/N] ")
        sys.stderr.flush()
        return Decision(sys.stdin.readline().strip().lower() in ("y", "yes"), by=_login())


def _call(request: ApprovalRequest) -> str:
    pairs = request.arguments.items()
    listed = ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in pairs)
    return f"{request.tool}({listed})"


def _login() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return None


def _report(request: ApprovalRequest, as_json: bool) -> None:
    if as_json:
        print_json(request)
        return
    print_fields([("Call", _call(request)), ("Status", status(request.status))])
    _say_how_to_continue(request.run_id)


def _say_how_to_continue(run_id: str) -> None:
    with active.require().reading() as tx:
        row = stored_runs.resolve(tx, run_id)
        if row.status != RunStatus.RUNNING and not stored_runs.is_alive(tx, run_id):
            note(f"Next, {how_to_continue(row.root_id)}")


def _steer(
    ref: str, act: Callable[[str], None], as_json: bool, *, while_at_work: str, idle: str = ""
) -> str:
    with active.require().reading() as tx:
        run_id = stored_runs.resolve(tx, ref).id
    act(run_id)
    with active.require().reading() as tx:
        row, at_work = stored_runs.resolve(tx, run_id), stored_runs.is_alive(tx, run_id)
    if as_json:
        print_json({"run_id": row.id, "agent": row.agent, "status": row.status, "at_work": at_work})
    else:
        outcome = while_at_work if at_work else idle or f"is {row.status}"
        say(f"Run {short_id(row.id)} of {row.agent} {outcome}.")
    return run_id
