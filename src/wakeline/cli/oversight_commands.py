"""The commands with which a person decides on approvals, and steers runs."""

import json
import sys
import threading
from collections.abc import Callable
from typing import Annotated, Any

import typer

import wakeline
from wakeline.api.fleet_verbs import login
from wakeline.cli.output import Column, note, print_fields, print_json, print_table, say, status
from wakeline.cli.shared_options import Agent, By, Json, Labels, RunId
from wakeline.cli.trace_commands import how_to_continue
from wakeline.gates.correction_fields import typed_value
from wakeline.schema.enums import RunStatus
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.fleet_rules import said
from wakeline.schema.formats import format_time, short_id
from wakeline.schema.labels import pairs
from wakeline.schema.oversight import ApprovalRequest, Decision
from wakeline.store import active
from wakeline.store import approvals as stored_approvals
from wakeline.store import oversight_tables as stored
from wakeline.store import run_table as stored_runs

ApprovalId = Annotated[
    str, typer.Argument(metavar="APPROVAL", help="A request's id, or its start.")
]
Note = Annotated[str | None, typer.Option("--note", metavar="TEXT", help="Kept with the decision.")]

_one_question_at_a_time = threading.Lock()


def approvals(
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="Show all of this run's, decided or not.")
    ] = None,
    wanted: Annotated[
        str | None,
        typer.Option(
            "--status",
            metavar="STATUS",
            help="pending (the default), approved, denied, expired, cancelled, waived or all.",
        ),
    ] = None,
    agent: Agent = None,
    label: Labels = None,
    limit: Annotated[
        int | None,
        typer.Option("--limit", "-n", metavar="N", min=1, help="At most this many. Default: all."),
    ] = None,
    as_json: Json = False,
) -> None:
    """List the requests that wait for a decision, oldest first.

    Examples:
      wakeline approvals --agent support --label tenant=acme
      wakeline approvals --status denied -n 20
    """
    which = "pending" if wanted is None else wanted.strip().lower()
    if run is None:
        requests = wakeline.list_approvals(
            status=None if which == "all" else which,
            agent=agent,
            labels=pairs(label, "--label"),
            limit=limit,
        )
    elif wanted or agent or label or limit:
        raise ConfigurationError("give either a run, or options that filter the requests")
    else:
        with active.require().reading() as tx:
            requests = stored.approvals(tx, stored_runs.resolve(tx, run).id)
    waiting = run is None and which == "pending"
    none = "No request waits for a decision." if waiting else "There is no such request."
    if as_json:
        print_json(requests)
        return
    whose = _whose(requests)
    print_table(
        [
            "Approval",
            Column("Run", spare=2),
            Column("Agent", spare=1),
            *([Column("For", wrap=True)] if whose else []),
            Column("Call", wrap=True),
            Column("Expires", spare=3) if waiting else "Status",
            Column("Reason", wrap=True),
        ],
        (
            [
                short_id(request.id),
                short_id(request.run_id),
                request.agent,
                *([whose.get(request.id)] if whose else []),
                _call(request),
                format_time(request.expires_at) if waiting else status(request.status),
                request.reason,
            ]
            for request in requests
        ),
        empty="That run asked for no approval." if run else none,
    )
    if requests and waiting:
        note("Decide with `wakeline approve APPROVAL` or `wakeline deny APPROVAL`.")


def _whose(requests: list[ApprovalRequest]) -> dict[str, str]:
    """The user and the labels of each request that has any."""
    with active.require().reading() as tx:
        users = stored_approvals.users(tx, [request.id for request in requests])
    found = {
        each.id: ({"user_id": users[each.id]} if each.id in users else {}) | each.labels
        for each in requests
    }
    return {request_id: said(keys) for request_id, keys in found.items() if keys}


def approve(
    approval: ApprovalId,
    by: By = None,
    remark: Note = None,
    changes: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="NAME=VALUE",
            help="Correct an argument: text or JSON. May be repeated.",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Let a call go ahead, once.

    The first decision stands. A run that has stopped to wait must then be continued, as with
    `wakeline run --continue`.

    Examples:
      wakeline approve 3f2a
      wakeline approve 3f2a --set amount=100 --note "half of it"
    """
    arguments = None
    if typed := pairs(changes, "--set", strip=False):
        with active.require().reading() as tx:
            request = stored_approvals.resolve(tx, approval).record()
        arguments = {name: typed_value(text, name, request) for name, text in typed.items()}
    _report(wakeline.approve(approval, by=by or login(), note=remark, arguments=arguments), as_json)


def deny(approval: ApprovalId, by: By = None, remark: Note = None, as_json: Json = False) -> None:
    """Refuse a call. The agent may try another way.

    Example: wakeline deny 3f2a --note "already refunded"
    """
    _report(wakeline.deny(approval, by=by or login(), note=remark), as_json)


def pause(run: RunId, as_json: Json = False) -> None:
    """Stop a run at its next call, ready to be continued.

    A call in progress is not interrupted. `wakeline resume` lifts the pause.

    Example: wakeline pause 592f3856
    """
    _steer(run, wakeline.pause, as_json, while_at_work="will pause at its next call")


def resume(run: RunId, as_json: Json = False) -> None:
    """Lift a pause, so that the run can go on.

    A run that has already stopped must then be continued, as with `wakeline run --continue`.

    Example: wakeline resume 592f3856
    """
    run_id = _steer(run, wakeline.resume, as_json, while_at_work="goes on", idle="is resumed")
    _say_how_to_continue(run_id)


def abort(
    run: RunId,
    reason: Annotated[str | None, typer.Option(metavar="TEXT", help="Kept with the run.")] = None,
    as_json: Json = False,
) -> None:
    """End a run and its descendants for good.

    It stops at its next call, and its pending approvals are cancelled.

    Example: wakeline abort 592f3856 --reason "wrong customer"
    """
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
    """Complete a workflow that waits for its commit.

    That is one declared with commit="manual". `wakeline runs --status pending_commit` lists them.

    Example: wakeline commit last "Reviewed and published"
    """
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
        return Decision(sys.stdin.readline().strip().lower() in ("y", "yes"), by=login())


def _call(request: ApprovalRequest) -> str:
    captured = f" with {_listed(request.captured)}" if request.captured else ""
    return f"{request.tool}({_listed(request.arguments)}){captured}"


def _listed(arguments: dict[str, Any]) -> str:
    pairs = arguments.items()
    return ", ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in pairs)


def _report(request: ApprovalRequest, as_json: bool) -> None:
    if as_json:
        print_json(request)
        return
    fields = [("Call", _call(request)), ("Status", status(request.status))]
    if request.decision and request.decision.arguments:
        fields.insert(1, ("Corrected", _listed(request.decision.arguments)))
    print_fields(fields)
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
