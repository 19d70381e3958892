"""How the agents are doing: all of them, one of them, and two of its versions."""

from functools import partial

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from wakeline.reports import comparison
from wakeline.reports.failures import failures
from wakeline.reports.leaderboard import leaderboard, versions_of
from wakeline.reports.statistics import agent_stats
from wakeline.schema.errors import ConfigurationError
from wakeline.web.rendering import render, url
from wakeline.web.routing import page


def agents(request: Request) -> Response:
    address = partial(url, request)
    # The name is in the query, since it may hold a slash.
    if not (name := request.query_params.get("agent")):
        return render(
            request, "agents.html", board=leaderboard(), failures=failures(), address=address
        )
    if not (stats := agent_stats(name)).runs:
        advice = "Choose one on the Agents page."
        raise HTTPException(404, f"The store has no run of an agent named {name!r}. {advice}")
    versions = versions_of(name)
    return render(
        request,
        "agent.html",
        stats=stats,
        failures=failures(agent=name),
        versions=versions,
        choices=[(each.name, each.name) for each in versions],
        address=address,
    )


def compare(request: Request) -> Response:
    names = ("agent", "baseline", "candidate")
    agent, baseline, candidate = (request.query_params.get(name, "") for name in names)
    found, problem = None, None
    try:
        found = comparison.compare(agent, baseline, candidate)
    except ConfigurationError as error:
        problem = f"These cannot be compared: {error}."
    return render(
        request,
        "comparison.html",
        400 if problem else 200,
        agent=agent,
        baseline=baseline,
        candidate=candidate,
        choices=[(each.name, each.name) for each in versions_of(agent)],
        found=found,
        problem=problem,
    )


ROUTES = [page("/agents", agents), page("/agents/compare", compare)]
