"""`top`, `stats` and `report`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from wakeline.cli.output import (
    BAD_USAGE,
    Column,
    fail,
    no_runs,
    note,
    print_fields,
    print_json,
    print_table,
    say,
)
from wakeline.cli.output_paths import refuse_if_stored_data
from wakeline.cli.shared_options import Json, Limit
from wakeline.reports import stats_text
from wakeline.reports.statistics import agent_stats, snapshot, top_agents, workflow_stats
from wakeline.schema.formats import format_cost, format_duration, plural
from wakeline.schema.stats import AgentStats, Ranking, RunStats, Spread, WorkflowStats
from wakeline.store.stats_queries import is_workflow

_LEVELS = "▁▂▃▄▅▆▇█"
_SPARKLINE_WIDTH = 40
RANKED = 10


def top(
    by: Annotated[
        str, typer.Option(metavar="KEY", help=f"What to rank by: {', '.join(Ranking)}.")
    ] = Ranking.COMPLETED_RUNS.value,
    limit: Limit = RANKED,
    as_json: Json = False,
) -> None:
    """Rank the agents.

    A success rate ranks by the low end of its interval, so one lucky run does not outrank 99 of
    100.

    Example: wakeline top --by success_rate -n 5
    """
    agents = top_agents(by, limit + 1)
    if len(agents) > limit == RANKED:  # whoever gives a limit expects the cut
        note(f"These are the best {limit}. --limit shows more.")
    del agents[limit:]
    if as_json:
        print_json(agents)
        return
    columns = [
        Column("#", right=True, spare=2),
        Column("Agent", wrap=True),
        Column("Runs", right=True),
        Column("Completed", right=True, spare=3),
        Column("Success (95%)", right=True),
        Column("Trust", right=True),
        Column("Cost", right=True, spare=1),
        Column("Per success", right=True, spare=4),
        Column("Median time", right=True, spare=5),
    ]
    rows = (
        (
            *(rank, each.agent, f"{each.runs:,}", f"{each.completed_runs:,}"),
            stats_text.success(each),
            f"{each.trust.score:.2f}",
            format_cost(each.cost, each.cost_is_partial),
            stats_text.cost_per_success(each),
            stats_text.median_time(each),
        )
        for rank, each in enumerate(agents, 1)
    )
    print_table(columns, rows, empty=no_runs())


def stats(
    name: Annotated[str, typer.Argument(help="An agent or a workflow.")], as_json: Json = False
) -> None:
    """Show the success, cost, time and trust of an agent or a workflow.

    A run passed or failed by its recorded outcome, else by its status.

    Example: wakeline stats support
    """
    with snapshot() as tx:
        read = workflow_stats if is_workflow(tx, name) else agent_stats
    found = read(name)
    if as_json:
        print_json(found)
    elif isinstance(found, WorkflowStats):
        print_fields([("Workflow", name), *_run_fields(found)])
        _print_phases(found)
    else:
        print_fields([("Agent", name), *_run_fields(found), *_agent_fields(found)])
    if not found.runs:
        note(f"No runs of {name!r} are stored. `wakeline top` lists the agents.")


def _run_fields(found: RunStats) -> list[tuple[str, str]]:
    if not found.runs:
        return [("Runs", "0")]
    cost = format_cost(found.cost, found.cost_is_partial)
    if found.cost is not None and found.passed_runs:
        cost += f" in all, {stats_text.cost_per_success(found)} per success"
    return [
        ("Runs", f"{found.runs:,}: {found.passed_runs:,} passed, {found.failed_runs:,} failed"),
        ("Success (95%)", stats_text.success(found)),
        ("Cost", cost),
        ("Cost of a run", _percentiles(found.costs, format_cost)),
        ("Time of a run", _percentiles(found.durations, format_duration)),
        *(
            ("Score", f"{name}: mean {each.mean:.4g} over {plural(each.count, 'run')}")
            for name, each in found.scores.items()
        ),
    ]


def _percentiles(spread: Spread | None, spell: Callable[[float], str]) -> str:
    if not (spread and spread.count):
        return "unknown"
    return f"median {spell(spread.p50)}, p95 {spell(spread.p95)}, most {spell(spread.max)}"


def _agent_fields(found: AgentStats) -> list[tuple[str, str]]:
    trust, points = found.trust, found.trust_trajectory
    if not points:
        return []
    step = -(-len(points) // _SPARKLINE_WIDTH)
    line = "".join(_LEVELS[int(point.score * len(_LEVELS))] for point in points[::-step][::-1])
    failures = found.failures_by_tool.items()
    fields = {
        "Trust": f"{trust.score:.2f} (expected {trust.expected:.2f}, "
        f"confirmed {trust.confirmed:.2f})",
        "Trust over time": f"{line} over {plural(len(points), 'run')}",
        "pass^k": ", ".join(f"{k}: {chance:.3f}" for k, chance in found.pass_k.items()),
        "Tool failures": ", ".join(f"{tool} {count:,}" for tool, count in failures),
    }
    shown = [(label, text) for label, text in fields.items() if text]
    return [shown[0], *(("", reason) for reason in trust.reasons), *shown[1:]]


def _print_phases(found: WorkflowStats) -> None:
    if found.phases:
        say()
    headers = ("Runs", "Failures", "Median", "p95", "Most")
    rows = (
        (
            *(name, f"{phase.runs:,}", f"{phase.failures:,}"),
            *map(format_duration, (phase.durations.p50, phase.durations.p95, phase.durations.max)),
        )
        for name, phase in found.phases.items()
    )
    print_table([Column("Phase", wrap=True), *(Column(h, right=True) for h in headers)], rows)


def report(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="The file to write.")
    ] = Path("wakeline-report.html"),
    limit: Annotated[
        int,
        typer.Option(
            "--limit", "-n", metavar="N", min=1, max=500, help="How many risky runs to list."
        ),
    ] = 20,
    as_json: Json = False,
) -> None:
    """Write an HTML report that works offline.

    It is one file with the agents' statistics and the riskiest runs, and holds no captured content.

    Example: wakeline report --output report.html --limit 50
    """
    from wakeline.reports.html_report import render_report

    page = render_report(limit)
    try:
        refuse_if_stored_data(output)
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(page, encoding="utf-8")
    except OSError as error:
        fail(f"cannot write {output}: {error.strerror}. Give --output another path", BAD_USAGE)
    if as_json:
        print_json({"path": str(output.resolve())})
    else:
        say(f"Wrote {output}")
