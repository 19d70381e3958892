"""What a run changed, and rolling that back."""

import threading

from starlette.requests import Request
from starlette.responses import Response

from wakeline.api.ledger_verbs import apply_rollback
from wakeline.ledger import change_text, previews, rollbacks
from wakeline.schema.errors import InvalidTransition
from wakeline.schema.formats import plural
from wakeline.web.queries import number_in
from wakeline.web.rendering import redirect, render, url
from wakeline.web.routing import Form, action, page

PAGE = 30

# The second of two people finds the files as the first has left them.
_one_rollback_at_a_time = threading.Lock()


def changes(request: Request) -> Response:
    run, history = previews.run_with_history(request.path_params["run_id"])
    net = change_text.net_changes(history.changes)
    pages = max(-(-len(net) // PAGE), 1)
    number = min(number_in(request, "page", 1, 10**9), pages)
    return render(
        request,
        "changes.html",
        run=run,
        is_partial=history.is_partial,
        has_entries=bool(history.changes),
        count=len(net),
        shown=previews.with_diffs(net[(number - 1) * PAGE : number * PAGE]),
        page=number,
        pages=pages,
        rollbacks=previews.rollbacks_of(run.id),
    )


def scan(request: Request, _: Form) -> Response:
    """An action, since it writes what it finds to the ledger."""
    run, _history = previews.run_with_history(request.path_params["run_id"], settle=True)
    notice = "The folder was scanned. These are the run's changes so far."
    return redirect(request, url(request, "runs", run.id, "changes"), notice)


def preview(request: Request) -> Response:
    return _preview(request, force=request.query_params.get("force") == "yes")


def _preview(request: Request, status: int = 200, problem: str = "", *, force: bool) -> Response:
    run, history = previews.run_with_history(request.path_params["run_id"])
    plan = rollbacks.plan_rollback(history, force=force)
    return render(
        request,
        "rollback.html",
        status,
        run=run,
        is_partial=history.is_partial,
        plan=rollbacks.outcome(plan),
        fingerprint=plan.fingerprint(),
        forced=sum(step.forced for step in plan.steps.values()),
        force=force,
        short_path=change_text.short_path,
        listed=change_text.without_repeats,
        problem=problem,
    )


def roll_back(request: Request, form: Form) -> Response:
    force = form.get("force") == "yes"
    with _one_rollback_at_a_time:
        run, history = previews.run_with_history(request.path_params["run_id"], settle=True)
        try:
            plan = previews.plan_as_previewed(history, form.get("plan", ""), force=force)
        except InvalidTransition as error:
            problem = f"{str(error)[:1].upper()}{str(error)[1:]}."
            return _preview(request, 409, problem, force=force)
        foreseen = set(plan.conflicts)
        done = apply_rollback(plan, history, request.state.person)
    notice = f"Restored {plural(len(done.restored), 'path')}."
    if done.conflicts:
        notice += f" {plural(len(done.conflicts), 'conflict')} left alone."
    if failed := [item for item in done.conflicts if item not in foreseen]:
        target, detail = next(change_text.without_repeats(failed))
        notice += f" {len(failed):,} of the plan's steps failed, such as {target}: {detail}"
    tone = "bad" if failed else "warn" if done.conflicts else "good"
    return redirect(request, url(request, "runs", run.id, "changes"), notice, tone)


ROUTES = [
    page("/runs/{run_id:path}/changes", changes),
    action("/runs/{run_id:path}/changes", scan),
    page("/runs/{run_id:path}/rollback", preview),
    action("/runs/{run_id:path}/rollback", roll_back),
]
