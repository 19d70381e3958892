"""How statistics are spelled, alike in the terminal, in Markdown and in the report."""

from math import isfinite

from wakeline.schema.formats import UNKNOWN, format_cost, format_duration, format_tokens, plural
from wakeline.schema.stats import Comparison, Difference, Figure, RunStats


def success(stats: RunStats) -> str:
    if not stats.passed_runs + stats.failed_runs:
        return UNKNOWN
    low, high = stats.success_interval
    return f"{stats.success_rate:.0%} ({low * 100:.0f} to {high:.0%})"


def cost_per_success(stats: RunStats) -> str:
    return format_cost(stats.cost_per_success, stats.cost_is_partial) if stats.passed_runs else "-"


def median_time(stats: RunStats) -> str:
    return format_duration(stats.durations.p50) if stats.durations.count else "-"


def value(figure: Figure | str, mean: float) -> str:
    match figure:
        case Figure.SUCCESS:
            return f"{mean:.1%}"
        case Figure.COST:
            return format_cost(mean)
        case Figure.TOKENS:
            return format_tokens(mean)
        case Figure.CALLS:
            return f"{mean:,.1f}"
        case Figure.SECONDS:
            return format_duration(mean)
    return f"{mean:.4g}"


def change(found: Difference) -> str:
    if not isinstance(found.figure, Figure):
        return f"{found.change:+.3g}"
    return f"{found.change * 100:+.1f}{_unit(found)}" if isfinite(found.change) else "up from zero"


def interval(found: Difference) -> str:
    low, high = found.interval
    if not isfinite(high):
        return "unbounded"
    if not isinstance(found.figure, Figure):
        return f"{low:+.3g} to {high:+.3g}"
    return f"{low * 100:+.1f} to {high * 100:+.1f}{_unit(found)}"


def margin(found: Difference) -> str:
    if found.margin is not None and not isinstance(found.figure, Figure):
        return f"{found.margin:g}"
    return "-" if found.margin is None else f"{found.margin * 100:g}{_unit(found)}"


def rows(found: Comparison) -> list[tuple[str, ...]]:
    return [
        (
            figure,
            *(value(figure, mean) for mean in (each.baseline, each.candidate)),
            *(change(each), interval(each), margin(each)),
            "-" if each.margin is None else each.verdict,
        )
        for figure, each in (*found.figures.items(), *found.scores.items())
    ]


def basis(found: Comparison) -> str:
    return (
        f"Means for a run over {plural(found.cases, 'shared case')}, from "
        f"{found.baseline_runs:,} and {plural(found.candidate_runs, 'run')}, "
        f"with {found.confidence * 100:.3g}% intervals."
    )


def _unit(found: Difference) -> str:
    return " points" if found.figure is Figure.SUCCESS else "%"
