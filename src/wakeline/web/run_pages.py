"""One run with its steps and its controls, two runs side by side, and a trace outside any run."""

from collections.abc import Callable
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from wakeline.gates import outcomes, supervision
from wakeline.reports import captions, numbering, run_diff, step_content
from wakeline.reports.reading import get_trace, run_with_id
from wakeline.reports.run_overview import read_run, read_trace
from wakeline.reports.search import list_runs
from wakeline.reports.trace_pages import LAST, PAGE_SIZE, Wanted
from wakeline.reports.waterfall import Waterfall
from wakeline.schema.errors import ConfigurationError, InvalidTransition
from wakeline.schema.runs import RunRecord
from wakeline.web.queries import number_in
from wakeline.web.rendering import redirect, render, url
from wakeline.web.routing import Form, action, page

PAIRS_A_PAGE = 200
MAX_NUMBER = 10**9


def run(request: Request) -> Response:
    ref = request.path_params["run_id"]
    if "number" in request.query_params:  # as `wakeline show` and a comparison count steps
        step = numbering.step(get_trace(ref), number_in(request, "number", 1, MAX_NUMBER))
        return redirect(request, url(request, "runs", ref, step=step.id))
    view = read_run(ref, _wanted(request))
    if view.run.id != ref:  # "last" would become another run while it is being read
        return redirect(request, url(request, "runs", view.run.id) + _query_of(request))
    return render(request, "run.html", view=view, **_steps(request, view.waterfall))


def trace(request: Request) -> Response:
    whole = get_trace(request.path_params["trace_id"])
    if whole.run_id:
        return redirect(request, url(request, "runs", whole.run_id))
    waterfall = read_trace(whole.trace_ids[0], _wanted(request))
    return render(request, "trace.html", trace=whole, **_steps(request, waterfall))


def compare(request: Request) -> Response:
    query = request.query_params
    refs = [ref for each in (*query.getlist("a"), *query.getlist("b")) if (ref := each.strip())]
    if len(refs) != 2:
        first = run_with_id(refs[0]) if refs else None
        others = _like(first) if first else []
        return render(request, "compare_choice.html", refs=refs, first=first, others=others)
    found = run_diff.diff(*refs)
    stretches = list(run_diff.folded(found.steps, fold=not query.get("all")))
    pages = max(-(-len(stretches) // PAIRS_A_PAGE), 1)
    number = number_in(request, "page", 1, pages)
    return render(
        request,
        "compare.html",
        diff=found,
        runs=[run_with_id(side.id) for side in (found.run, found.other)],
        stretches=stretches[(number - 1) * PAIRS_A_PAGE :][:PAIRS_A_PAGE],
        number=number,
        pages=pages,
        verdict=run_diff.verdict,
        marked=run_diff.marked,
    )


def _like(run: RunRecord) -> list[RunRecord]:
    """The agent's latest runs, those of the same case first."""
    found = [
        each
        for case in (run.case, None)
        for each in list_runs(agent=run.agent, case=case, limit=12)
    ]
    return list({each.id: each for each in found if each.id != run.id}.values())


def _wanted(request: Request) -> Wanted:
    query = request.query_params
    number = None
    if typed := query.get("page"):
        number = LAST if typed == "last" else number_in(request, "page", 1, MAX_NUMBER)
    return Wanted(number, query.get("step"), query.get("only"))


def _query_of(request: Request) -> str:
    return f"?{request.query_params}" if request.query_params else ""


def _steps(request: Request, waterfall: Waterfall) -> dict[str, Any]:
    spans = [bar.span for bar in waterfall.bars if bar.span]
    return {
        "waterfall": waterfall,
        "page_size": PAGE_SIZE,
        "chosen": waterfall.find(request.query_params.get("step")),
        "content_of": step_content.content_of,
        "footnotes": list(captions.footnotes(spans, None)),
    }


def _control(name: str, change: Callable[[str, Form, str], str]) -> Route:
    """`change` gets the run's id, the form and the person, and says what it did."""

    def act(request: Request, form: Form) -> Response:
        run_id = request.path_params["run_id"]
        back = url(request, "runs", run_id)
        try:
            return redirect(request, back, change(run_id, form, request.state.person))
        except (InvalidTransition, ConfigurationError) as error:
            return redirect(request, back, f"Nothing was changed: {error}.", "bad")

    return action(f"/runs/{{run_id:path}}/{name}", act)


def _pause(run_id: str, *_: object) -> str:
    supervision.pause(run_id)
    return "Paused. It will start no more calls."


def _resume(run_id: str, *_: object) -> str:
    supervision.resume(run_id)
    return "The pause is lifted."


def _abort(run_id: str, form: Form, person: str) -> str:
    why = form.get("reason", "").strip()[: supervision.MAX_REASON_LENGTH]
    supervision.abort(run_id, reason=_signed(why or "no reason given", person))
    return "Aborted. It will start no more calls."


def _commit(run_id: str, form: Form, person: str) -> str:
    summary = form.get("summary", "").strip()
    supervision.commit(run_id, summary and _signed(summary, person))
    return "Committed."


def _record_outcome(run_id: str, form: Form, person: str) -> str:
    if (outcome := form.get("outcome")) not in ("pass", "fail"):
        raise ConfigurationError("an outcome is pass or fail")
    note = _signed(form.get("note", "").strip(), person)
    outcomes.record_outcome(run_id, outcome == "pass", note=note)
    return f"The outcome is recorded: {outcome}."


def _signed(text: str, person: str) -> str:
    """These records have no field for a name."""
    return f"{text} (by {person})".lstrip()


ROUTES = [
    _control("pause", _pause),
    _control("resume", _resume),
    _control("abort", _abort),
    _control("commit", _commit),
    _control("outcome", _record_outcome),
    page("/compare", compare),
    page("/traces/{trace_id}", trace),
    page("/runs/{run_id:path}", run),
]
