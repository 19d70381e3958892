"""Spend over time, the limits' use, and the kill switches."""

import csv
import io
from functools import partial

from starlette.requests import Request
from starlette.responses import Response

from wakeline.api import fleet_verbs
from wakeline.gates import limit_gauges
from wakeline.reports import spelling
from wakeline.reports.costs import as_cells
from wakeline.reports.search import known_names
from wakeline.reports.spend_over_time import MAX_SERIES, Period, Spend, spend_over_time
from wakeline.schema.errors import ConfigurationError, InvalidTransition
from wakeline.schema.fleet import Switch
from wakeline.schema.fleet_rules import said, typed_where
from wakeline.schema.labels import RESERVED
from wakeline.web.queries import labels_in, number_in, zone_of
from wakeline.web.rendering import redirect, render, url
from wakeline.web.routing import Form, action, page

MAX_ROWS = 200
# What the list of runs can be filtered by as well
KEYS = ("model", "agent", "user_id", "conversation_id", "version")
_KINDS = ("tool", "agent", "model")


def spend(request: Request) -> Response:
    found = _spend(request)
    return render(
        request,
        "spend.html",
        spend=found,
        by_choices={key: key for key in (*KEYS, *known_names("labels"), found.by)}.items(),
        filters=KEYS,
        runs=partial(_runs, request, found),
        series=MAX_SERIES,
        most=MAX_ROWS,
    )


def spend_as_csv(request: Request) -> Response:
    text = io.StringIO()
    csv.writer(text).writerows(as_cells(_spend(request).table))
    headers = {"content-disposition": 'attachment; filename="wakeline-costs.csv"'}
    # With the mark, a spreadsheet reads it as UTF-8.
    body = text.getvalue().encode("utf-8-sig", "backslashreplace")
    return Response(body, headers=headers, media_type="text/csv")


def _spend(request: Request) -> Spend:
    given = {name: value.strip() or None for name, value in request.query_params.items()}
    return spend_over_time(
        given.get("by") or "model",
        days=number_in(request, "days", 30, 3660),
        since=given.get("since"),
        until=given.get("until"),
        timezone=given.get("timezone") or str(zone_of(request)),
        labels=labels_in(request),
        **{key: request.query_params.get(key) or None for key in KEYS},
    )


def _runs(request: Request, spend: Spend, period: Period | None, *key: str | None) -> str | None:
    """The address of a figure's runs. No filter finds those that lack a key."""
    query: dict[str, object] = {name: request.query_params.get(name) for name in KEYS}
    labels = labels_in(request)
    for value in key:
        if not value or spend.by in RESERVED - {*KEYS}:
            return None
        (query if spend.by in KEYS else labels)[spend.by] = value
    since, until = (period or spend).since, (period or spend).until
    query["label"] = [f"{name}={value}" for name, value in labels.items()]
    query |= {"since": since.isoformat(), "until": until and until.isoformat(), "order": "cost"}
    # An agent's own calls, or a label's, may be in nested runs alone.
    is_nested = query["agent"] or query["version"] or labels
    return url(request, **query, children=1 if is_nested else None)


def limits(request: Request) -> Response:
    found = fleet_verbs.list_limits()
    return render(
        request,
        "limits.html",
        limits=[(each, limit_gauges.allowance(each), limit_gauges.gauges(each)) for each in found],
        unknown=limit_gauges.unknown_limits(found, MAX_ROWS),
        said=said,
        most=MAX_ROWS,
    )


def switches(request: Request) -> Response:
    return _switches(request, {})


def _switches(request: Request, form: Form, problem: str = "") -> Response:
    found = fleet_verbs.list_disabled(history=True)[::-1]
    return render(
        request,
        "switches.html",
        400 if problem else 200,
        in_force=[each for each in found if not each.enabled_at],
        lifted=[each for each in found if each.enabled_at][:MAX_ROWS],
        names=[*known_names("calls"), *known_names("agents")],
        target=_target,
        said=said,
        form=form,
        problem=problem,
    )


def disable(request: Request, form: Form) -> Response:
    try:
        switch = fleet_verbs.put_switch(
            **{kind: form.get("name", "") for kind in _KINDS if kind == form.get("kind")},
            where=typed_where(filter(str.strip, [form.get("where", "")]), '"Only for"'),
            reason=form.get("reason", "").strip(),
            by=request.state.person,
        )
    except ConfigurationError as error:
        return _switches(request, form, f"Nothing was switched off: {error}")
    doubts = spelling.doubts(spelling.parts_of_switch(switch))
    return _switched(request, switch, "off", " ".join(doubts))


def enable(request: Request, form: Form) -> Response:
    """By the time at which it was made, so that an old page cannot lift a later switch."""
    for switch in fleet_verbs.list_disabled():
        if switch.disabled_at.isoformat() == form.get("disabled_at"):
            named = dict([_target(switch)])
            fleet_verbs.enable(**named, where=switch.where, by=request.state.person)
            return _switched(request, switch, "on again")
    raise InvalidTransition(
        "someone has already lifted that switch. Go back to see those in force."
    )


def _target(switch: Switch) -> tuple[str, str]:
    return next((kind, name) for kind in _KINDS if (name := getattr(switch, kind)))


def _switched(request: Request, switch: Switch, state: str, doubt: str | None = None) -> Response:
    notice = f"The {' '.join(_target(switch))} is {state} for {said(switch.where) or 'everyone'}."
    back = url(request, "costs", "switches")
    if doubt:
        return redirect(request, back, f"{notice} {doubt}", "warn")
    return redirect(request, back, notice)


ROUTES = [
    page("/costs", spend),
    page("/costs.csv", spend_as_csv),
    page("/costs/limits", limits),
    page("/costs/switches", switches),
    action("/costs/switches", disable),
    action("/costs/switches/lift", enable),
]
