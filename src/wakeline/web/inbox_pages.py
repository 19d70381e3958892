"""The requests that wait for a person, and deciding on one."""

from starlette.requests import Request
from starlette.responses import Response

from wakeline.gates import correction_fields
from wakeline.gates.approval_decisions import approve, deny, list_approvals
from wakeline.reports.approval_context import context_of, request_of
from wakeline.reports.captions import brief
from wakeline.schema.errors import ConfigurationError, InvalidTransition
from wakeline.web.queries import labels_in, number_in
from wakeline.web.rendering import redirect, render, url
from wakeline.web.routing import Form, action, page

PAGE = 50
MAX_LISTED = 2000


def inbox(request: Request) -> Response:
    query = request.query_params
    status = query.get("status", "").strip().lower() or "pending"
    limit = number_in(request, "limit", PAGE, MAX_LISTED)
    found = list_approvals(
        status=None if status == "all" else status,
        agent=query.get("agent", "").strip() or None,
        labels=labels_in(request),
        limit=limit + 1,
    )
    more = min(2 * limit, MAX_LISTED) if len(found) > limit else None
    return render(request, "inbox.html", asked=found[:limit], chosen=status, more=more, brief=brief)


def approval(request: Request) -> Response:
    return _approval(request, {"correct": request.query_params.get("correct", "")})


def _approval(
    request: Request, form: Form, status: int = 200, problem: str = "", *, is_late: bool = False
) -> Response:
    context = context_of(request.path_params["id"])
    waiting = (each for each in list_approvals(limit=2) if each.id != context.request.id)
    return render(
        request,
        "approval.html",
        status,
        context=context,
        fields=correction_fields.fields_of(context.request),
        as_typed=correction_fields.as_typed,
        brief=brief,
        following=next(waiting, None),
        form=form,
        problem=problem,
        is_late=is_late,
    )


def decide(request: Request, form: Form) -> Response:
    asked = request_of(request.path_params["id"])
    by, note = request.state.person, form.get("note", "").replace("\r\n", "\n").strip() or None
    # By their places, since an argument's name may hold what a form would alter.
    places = {f"value-{place}": name for place, name in enumerate(asked.correctable)}
    typed = {name: form[place] for place, name in places.items() if place in form}
    try:
        if form.get("decision") == "approve":
            changes = correction_fields.changes_in(asked, typed)
            approve(asked.id, by=by, note=note, arguments=changes)
        elif form.get("decision") == "deny":
            deny(asked.id, by=by, note=note)
        elif form.get("correct"):  # a button, so that a note which was typed stays
            return _approval(request, form)
        else:
            return _approval(request, form, 400, "Choose to approve or to deny.")
    except InvalidTransition:
        return _approval(request, form, 409, is_late=True)
    except ConfigurationError as error:
        return _approval(request, form, 400, f"Nothing was decided: {error}")
    return redirect(request, url(request, "approvals", asked.id))


ROUTES = [
    page("/approvals", inbox),
    page("/approvals/{id}", approval),
    action("/approvals/{id}", decide),
]
