"""How results draw themselves in a notebook. All text is escaped, and every list is bounded."""

from collections.abc import Iterable, Sequence
from html import escape

from wakeline.reports import stats_text
from wakeline.reports.captions import brief
from wakeline.reports.trace_text import draw_short
from wakeline.schema.accounts import CostRow, CostTable
from wakeline.schema.formats import (
    format_cost,
    format_duration,
    format_tokens,
    plural,
    printable,
    short_id,
)
from wakeline.schema.record import as_html
from wakeline.schema.runs import TraceRecord
from wakeline.schema.stats import AgentStats, CaseChange, Comparison, RunStats, WorkflowStats

MAX_ROWS = 100

_STYLES = {
    "faint": "opacity:.6",
    "strong": "font-weight:bold",
    "good": "color:#2a8f4b",
    "warning": "color:#b57a00",
    "bad": "color:#d9423a",
}
_STATS = ("Runs", "Success", "Cost", "Cost per success", "Median time")


@as_html.register
def _trace(trace: TraceRecord) -> str:
    lines = (
        "".join(
            f'<span style="{_STYLES[tone]}">{escape(text)}</span>' if tone else escape(text)
            for text, tone in line
        )
        for line in draw_short(trace, content=True, width=140)
    )
    return _output('<pre style="line-height:1.25">' + "\n".join(lines) + "</pre>")


@as_html.register
def _costs(table: CostTable) -> str:
    def figures(row: CostRow) -> list[str]:
        usage = row.usage
        tokens = (format_tokens(count, usage.is_partial) for count in (usage.input, usage.output))
        return [f"{row.calls:,}", *tokens, format_cost(row.cost, row.cost_is_partial)]

    rows = [[*row.key.values(), *figures(row)] for row in table]
    total = ["Total", *[""] * (len(table.by) - 1), *figures(table.total)]
    return _output(
        _table([*table.by, "Calls", "Input", "Output", "Cost"], rows, total),
        _tag("p", f"Dates are in {table.timezone}.") if {"day", "month"} & {*table.by} else "",
    )


@as_html.register
def _agent(stats: AgentStats) -> str:
    return _output(
        _table(
            ["Agent", *_STATS, "Trust"], [[stats.agent, *_stats(stats), f"{stats.trust.score:.2f}"]]
        ),
        _scores(stats),
        _table(["Tool", "Failures"], [*stats.failures_by_tool.items()]),
    )


@as_html.register
def _workflow(stats: WorkflowStats) -> str:
    phases = [
        [name, f"{each.runs:,}", f"{each.failures:,}", format_duration(each.durations.p50)]
        for name, each in stats.phases.items()
    ]
    return _output(
        _table(["Workflow", *_STATS], [[stats.workflow, *_stats(stats)]]),
        _scores(stats),
        _table(["Phase", "Runs", "Failures", "Median time"], phases),
    )


def _stats(stats: RunStats) -> list[str]:
    return [
        f"{stats.runs:,}",
        stats_text.success(stats),
        format_cost(stats.cost, stats.cost_is_partial),
        stats_text.cost_per_success(stats),
        stats_text.median_time(stats),
    ]


def _scores(stats: RunStats) -> str:
    rows = [[name, f"{s.count:,}", f"{s.mean:.4g}"] for name, s in stats.scores.items()]
    return _table(["Score", "Runs", "Mean"], rows)


@as_html.register
def _comparison(found: Comparison) -> str:
    def changed(each: CaseChange) -> list[str]:
        means = (stats_text.value(each.figure, mean) for mean in (each.baseline, each.candidate))
        runs = (short_id(ids[0]) for ids in (each.baseline_run_ids, each.candidate_run_ids))
        return [each.case, each.figure, *means, " ".join(runs)]

    sides = ("Figure", "Baseline", "Candidate")
    title = f"{found.agent}: {found.candidate} against {found.baseline}: "
    return _output(
        f"<p>{_text(title)}{_tag('b', found.verdict)}</p>",
        *(_tag("p", reason) for reason in found.reasons[:MAX_ROWS]),
        _table([*sides, "Change", "Interval", "Margin", "Verdict"], stats_text.rows(found)),
        _table(["Missing", "Why"], [*found.why_missing.items()]),
        _table(["Regressed", *sides, "Runs"], [*map(changed, found.regressions)]),
        _table(["Improved", *sides, "Runs"], [*map(changed, found.improvements)]),
        _tag("p", stats_text.basis(found)),
    )


def _output(*parts: str) -> str:
    # Without these classes, a notebook sets what is between two dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _table(
    headers: Sequence[str], rows: Sequence[Sequence[object]], total: Sequence[str] = ()
) -> str:
    if not (rows or total):
        return ""
    body = [_row("td", row) for row in rows[:MAX_ROWS]]
    if (more := len(rows) - MAX_ROWS) > 0:
        body.append(f'<tr><td colspan="{len(headers)}">and {plural(more, "more row")}</td></tr>')
    foot = f"<tfoot>{_row('th', total)}</tfoot>" if total else ""
    return (
        f"<table><thead>{_row('th', headers)}</thead><tbody>{''.join(body)}</tbody>{foot}</table>"
    )


def _row(tag: str, cells: Iterable[object]) -> str:
    return f"<tr>{''.join(_tag(tag, cell) for cell in cells)}</tr>"


def _tag(tag: str, value: object) -> str:
    return f"<{tag}>{_text(value)}</{tag}>"


def _text(value: object) -> str:
    return escape(printable(brief("-" if value is None else str(value), 300)))
