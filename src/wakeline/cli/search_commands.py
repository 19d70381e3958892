"""`runs`, `costs` and `failures`."""

import sys
from collections.abc import Iterator
from itertools import chain, islice
from typing import Annotated, Any

import typer

from wakeline.cli import output
from wakeline.cli.numbers import typed_dollars
from wakeline.cli.output import BAD_USAGE, Column, fail, note, print_json, print_table, say
from wakeline.cli.shared_options import Agent, Json, Labels, Since, option
from wakeline.reports import costs as cost_tables
from wakeline.reports import failures as failure_groups
from wakeline.reports.captions import brief
from wakeline.reports.reading import list_traces_outside_runs
from wakeline.reports.search import PAGE, iter_runs
from wakeline.reports.spelling import hint_for
from wakeline.reports.trace import Trace
from wakeline.schema.accounts import CostRow
from wakeline.schema.enums import RunStatus
from wakeline.schema.formats import (
    format_cost,
    format_duration,
    format_time,
    format_tokens,
    short_id,
)
from wakeline.schema.labels import RESERVED, pairs
from wakeline.schema.runs import RunRecord

SHOWN = 20

_TOTALS = (
    Column("Started", spare=2),
    Column("Time", right=True, spare=1),
    Column("Tokens", right=True, spare=3),
    Column("Cost", right=True),
)


Until = Annotated[str | None, option("WHEN", "Only before then.")]
User = Annotated[str | None, option("ID", "Only this user.", "--user", "--user-id")]
Conversation = Annotated[
    str | None, option("ID", "Only this conversation.", "--conversation", "--conversation-id")
]
Case = Annotated[str | None, option("NAME", "Only this case.")]
Version = Annotated[str | None, option("NAME", "Only this version.")]
Model = Annotated[str | None, option("NAME", "Only with calls to this model.")]


def runs(
    agent: Agent = None,
    status: Annotated[
        str | None, option("STATUS", f"One of {', '.join(RunStatus)}.", "--status")
    ] = None,
    since: Since = None,
    until: Until = None,
    ended_since: Annotated[
        str | None, option("WHEN", "Only those whose end was stored since then.")
    ] = None,
    user_id: User = None,
    conversation_id: Conversation = None,
    case: Case = None,
    version: Version = None,
    label: Labels = None,
    outcome: Annotated[
        str | None, option("pass|fail|none", "Only with this recorded outcome.")
    ] = None,
    tool: Annotated[str | None, option("NAME", "Only with calls to this tool.")] = None,
    model: Model = None,
    min_cost: Annotated[
        str | None, option("DOLLARS", "Only those that cost at least this.")
    ] = None,
    text: Annotated[
        str | None,
        option("TEXT", "Search names, users, labels, errors and captured content.", "--text"),
    ] = None,
    order: Annotated[str, option("KEY", "Sort by newest, cost, duration or risk.")] = "newest",
    limit: Annotated[
        int | None,
        typer.Option(
            "--limit",
            "-n",
            metavar="N",
            min=1,
            help=f"At most this many. Default: {SHOWN}, or all with --ended-since.",
        ),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="List all, with no limit.")] = False,
    children: Annotated[
        bool, typer.Option("--children", help="Nested runs too, as with --agent or --status.")
    ] = False,
    outside: Annotated[
        bool, typer.Option("--outside", help="Only the traces of calls outside any run.")
    ] = False,
    as_json: Json = False,
) -> None:
    """List runs, newest first.

    Without filters, it lists the outermost runs, and then the calls made outside any run.

    Examples:
      wakeline runs --label tenant=acme --outcome fail --since 7d
      wakeline runs --order cost --since today -n 5
      wakeline runs --all --json
    """
    filters: dict[str, Any] = {
        "agent": agent,
        "status": status,
        "until": until,
        "ended_since": ended_since,
        "user_id": user_id,
        "conversation_id": conversation_id,
        "case": case,
        "version": version,
        "labels": pairs(label, "--label"),
        "outcome": outcome,
        "tool": tool,
        "model": model,
        "min_cost": typed_dollars("--min-cost", min_cost),
        "text": text,
    }
    filtered = order != "newest" or any(value is not None for value in filters.values())
    if outside and filtered:
        problem = "--outside takes only --since. `wakeline costs` has these calls, and more filters"
        fail(problem, BAD_USAGE)
    is_whole = everything or (limit is None and ended_since is not None)
    most = sys.maxsize - 1 if is_whole else limit or SHOWN
    which = "newest" if order == "newest" else "first"
    cut = f"These are the {which} {most}. --limit or --all shows more."
    found: Iterator[RunRecord] = iter(())
    if not outside:
        nested = children or agent is not None or status is not None
        page = min(most + 1, PAGE)
        found = iter_runs(**filters, since=since, order=order, children=nested, page=page)
    traces = []
    if outside or not (filtered or as_json):
        traces = list_traces_outside_runs(since=since, limit=most + 1)
    if as_json:
        items = chain(traces, found)
        output.print_json_array(islice(items, most))
        if next(items, None):
            note(cut)
        seems_complete = ended_since is not None or not (outside or filtered)
        if seems_complete and list_traces_outside_runs(since=ended_since or since, limit=1):
            note("Calls outside any run are left out. --outside lists them.")
        return

    shown = list(islice(found, most + 1))
    _print_runs(shown[:most], with_risk=order.strip().lower() == "risk")
    if shown and traces:
        say()
    print_table(
        ["Trace", Column("Calls outside any run", wrap=True), "Status", *_TOTALS],
        (
            [short_id(t.trace_ids[0]), _calls(t), output.status(t.status), *_totals(t)]
            for t in traces[:most]
        ),
    )
    if not (shown or traces):
        note("Nothing matches." if filtered or since or outside else output.no_runs())
        _hint_at_spelling(filters)
    elif max(len(shown), len(traces)) > most:
        note(cut)


def _hint_at_spelling(filters: dict[str, Any]) -> None:
    if hint := hint_for(filters):
        note(hint)


def _print_runs(found: list[RunRecord], *, with_risk: bool) -> None:
    """A column that would be empty is left out."""
    optional: dict[Column, list[Any]] = {
        Column("Outcome"): [run.outcome for run in found],
        Column("Risk", right=True): [f"{run.risk.score:.2f}" for run in found if with_risk],
        Column("Labels", spare=5): [
            brief(" ".join(f"{name}={value}" for name, value in run.labels.items()), 60)
            for run in found
        ],
    }
    more = {column: cells for column, cells in optional.items() if any(cells)}
    print_table(
        ["Run", Column("Agent", wrap=True), "Status", *_TOTALS, *more, Column("Reason", spare=4)],
        (
            [
                *(short_id(run.id), run.agent, output.status(run.status), *_totals(run)),
                *(cells[place] for cells in more.values()),
                brief(run.reason or "", 40),
            ]
            for place, run in enumerate(found)
        ),
    )


def _totals(of: RunRecord | Trace) -> list[str]:
    return [
        format_time(of.started_at),
        format_duration(of.seconds),
        format_tokens(of.usage.total, of.usage.is_partial),
        format_cost(of.cost, of.cost_is_partial),
    ]


def _calls(trace: Trace) -> str:
    first, *rest = (span for span in trace.spans if span.kind)
    return f"{first.kind} {first.name}" + (f" and {len(rest)} more" if rest else "")


def costs(
    by: Annotated[
        list[str] | None,
        option(
            "KEY",
            "model (the default), provider, agent, user_id, conversation_id, version, day, month"
            " or a label. May be repeated.",
        ),
    ] = None,
    since: Since = None,
    until: Until = None,
    timezone: Annotated[str, option("ZONE", "For days, months and dates.")] = "UTC",
    agent: Agent = None,
    user_id: User = None,
    conversation_id: Conversation = None,
    version: Version = None,
    model: Model = None,
    provider: Annotated[str | None, option("NAME", "Only this provider.")] = None,
    label: Labels = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: Json = False,
) -> None:
    """Show what model calls cost, by any keys.

    Each call is in one row. A total that ends in + leaves out a call of unknown cost. Dates are in
    UTC, unless you give --timezone.

    Examples:
      wakeline costs --by agent --since 7d
      wakeline costs --by month,tenant --timezone Europe/Berlin --csv
    """
    if as_csv and as_json:
        fail("choose one of --csv and --json", BAD_USAGE)
    filters: dict[str, Any] = {
        "agent": agent,
        "user_id": user_id,
        "conversation_id": conversation_id,
        "version": version,
        "model": model,
        "provider": provider,
        "labels": pairs(label, "--label"),
    }
    table = cost_tables.costs(
        by=",".join(by or ["model"]), since=since, until=until, timezone=timezone, **filters
    )
    for key in table.by:
        if table and key not in RESERVED and all(row.key[key] is None for row in table):
            note(
                f"No call here has the label {key!r}. `wakeline costs --help` lists the other keys."
            )
    if as_json:
        print_json(list(table))
    elif as_csv:
        output.print_csv(cost_tables.as_cells(table))
    else:
        rows = [[*row.key.values(), *_figures(row)] for row in table]
        total = ["Total", *[""] * (len(table.by) - 1), *_figures(table.total)]
        figures = (Column(name, right=True) for name in ("Calls", "Input", "Output", "Cost"))
        keys = (Column(key, wrap=True) for key in table.by)
        print_table([*keys, *figures], [*rows, total] if rows else [], empty="Nothing was spent.")
    if not (table or as_json):
        _hint_at_spelling(filters)
    if since or until or {"day", "month"} & {*table.by}:
        note(f"Dates are in {table.timezone}. --timezone changes that.")
    if table.total.cost_is_partial:
        note("Some calls have no known usage or price, so the total is too low.")


def _figures(row: CostRow) -> list[str]:
    tokens = (format_tokens(n, row.usage.is_partial) for n in (row.usage.input, row.usage.output))
    return [f"{row.calls:,}", *tokens, format_cost(row.cost, row.cost_is_partial)]


def failures(
    since: Since = None,
    until: Until = None,
    agent: Agent = None,
    user_id: User = None,
    conversation_id: Conversation = None,
    case: Case = None,
    version: Version = None,
    label: Labels = None,
    as_json: Json = False,
) -> None:
    """Group the failed runs by cause, the commonest first.

    Example: wakeline failures --agent support --since 7d
    """
    filters = {**locals(), "labels": pairs(label, "--label")}
    del filters["label"], filters["as_json"]
    found = failure_groups.failures(**filters)
    if as_json:
        print_json(found)
        return
    print_table(
        [
            Column("Runs", right=True),
            Column("Cause", wrap=True),
            Column("Latest", spare=1),
            "Newest runs",
        ],
        (
            [
                *(f"{each.count:,}", each.cause, format_time(each.latest_at)),
                " ".join(map(short_id, each.run_ids[:3])),
            ]
            for each in found
        ),
        empty="No run failed.",
    )
    if not found:
        _hint_at_spelling(filters)
