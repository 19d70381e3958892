"""The list of runs. Its address holds the whole search."""

import re
from datetime import tzinfo
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from wakeline.reports.reading import list_traces_outside_runs, run_with_id
from wakeline.reports.search import page_of_runs
from wakeline.schema.enums import RunStatus
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.runs import RunRecord
from wakeline.schema.times import parse_moment
from wakeline.web.queries import labels_in, zone_of
from wakeline.web.rendering import render
from wakeline.web.routing import page

PAGE_SIZE = 50
FILTERS = {
    "text": "Search",
    "status": "Status",
    "outcome": "Outcome",
    "since": "Since",
    "until": "Until",
    "agent": "Agent",
    "version": "Version",
    "case": "Case",
    "user_id": "User",
    "conversation_id": "Conversation",
    "tool": "Tool",
    "model": "Model",
    "min_cost": "Least cost",
}


def runs(request: Request) -> Response:
    query = request.query_params
    typed = {name: value for name in FILTERS if (value := query.get(name, "").strip())}
    labels = [each for each in query.getlist("label") if each.strip()]
    found: list[RunRecord] = []
    parsed, next_after, problem = {}, None, None
    try:
        parsed = _parsed(typed, zone_of(request))
        found, next_after = page_of_runs(
            PAGE_SIZE,
            **parsed,
            labels=labels_in(request),
            order=query.get("order") or "newest",
            children=bool(query.get("children")),
            after=query.get("after") or None,
        )
    except ConfigurationError as error:
        problem = str(error)
    return render(
        request,
        "runs.html",
        400 if problem else 200,
        runs=found,
        next_after=next_after,
        is_cut_short=next_after and len(found) < PAGE_SIZE,
        problem=problem,
        typed=typed,
        parsed=parsed,
        labels=labels,
        names=FILTERS,
        statuses=[(each, each.replace("_", " ")) for each in RunStatus],
        named=run_with_id(typed["text"]) if "text" in typed else None,
        has_traces=not found and bool(list_traces_outside_runs(limit=1)),
    )


def traces(request: Request) -> Response:
    found = list_traces_outside_runs(limit=PAGE_SIZE + 1)
    return render(request, "traces.html", traces=found[:PAGE_SIZE], has_more=found[PAGE_SIZE:])


def _parsed(typed: dict[str, str], zone: tzinfo) -> dict[str, Any]:
    given: dict[str, Any] = dict(typed)
    for name in typed.keys() & {"since", "until"}:
        given[name] = parse_moment(typed[name], name, zone)
    if cost := typed.get("min_cost"):
        if not (dollars := re.fullmatch(r"\$? *(\d*\.?\d+(e-?\d+)?)", cost)):
            raise ConfigurationError(f"the least cost is in dollars, such as 0.25, not {cost!r}")
        given["min_cost"] = float(dollars[1])
    return given


ROUTES = [
    page("/", runs),
    page("/runs", runs),  # a run's address, cut short
    page("/traces", traces),
]
