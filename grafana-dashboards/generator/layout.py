"""A dashboard: its variables, and its panels laid out in titled rows."""

from grafana_foundation_sdk.builders import dashboard as parts
from grafana_foundation_sdk.models import dashboard
from panels import PROMETHEUS
from promql import SERVICE, Series, label, series_name

from wakeline.schema import metrics
from wakeline.schema.metrics import Metric

_VARIABLES = {"service": SERVICE, "agent": metrics.AGENT, "model": metrics.MODEL}
_WIDTH = 24


def _chosen(metric: Metric, window: str) -> Series:
    series = Series(metric, window)
    for name, attribute in _VARIABLES.items():
        if attribute in (SERVICE, *metric.labels):
            series = series.where(attribute, f"${name}")
    return series


def whole(metric: Metric) -> Series:
    """What the variables choose of a metric, over the dashboard's time range."""
    return _chosen(metric, "${__range_s}s")


def each(metric: Metric) -> Series:
    """The same, over each interval of a graph."""
    return _chosen(metric, "$__interval")


def lately(metric: Metric) -> Series:
    """The same, over the last day, for a gauge whose process may have ended since."""
    return _chosen(metric, "1d")


def _variable(name: str):
    sources = [series_name(metrics.RUNS), series_name(metrics.EXECUTIONS)]
    if name == "model":
        sources = [series_name(metrics.MODEL_DURATION, "count")]
    within = "" if name == "service" else f', {label(SERVICE)}=~"$service"'
    selector = f'{{__name__=~"{"|".join(sources)}"{within}}}'
    return (
        parts.QueryVariable(name)
        .label(name.title())
        .datasource(PROMETHEUS)
        .query(f"label_values({selector}, {label(_VARIABLES[name])})")
        .refresh(dashboard.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(dashboard.VariableSort.ALPHABETICAL_ASC)
        .multi(True)
        .include_all(True)
        .all_value(".*")  # also matches calls made outside any run, which have no agent
        .current(dashboard.VariableOption(text="All", value="$__all"))
    )


def board(name: str, title: str, description: str, rows: dict[str, list[list]]):
    """`rows` maps each heading to its lines of panels. A line's panels share the width."""
    others = (
        parts.DashboardLink("wakeline")
        .type(dashboard.DashboardLinkType.DASHBOARDS)
        .tags(["wakeline"])
        .include_vars(True)
        .keep_time(True)
    )
    builder = (
        parts.Dashboard(title)
        .uid(f"wakeline-{name}")
        .description(description)
        .tags(["wakeline"])
        .time("now-1h", "now")
        .refresh("1m")
        .tooltip(dashboard.DashboardCursorSync.CROSSHAIR)
        .link(others)
        .variables([_variable(variable) for variable in _VARIABLES])
    )
    for heading, lines in rows.items():
        builder.with_row(parts.Row(heading))
        for line in lines:
            for panel in line:
                builder.with_panel(panel.span(_WIDTH // len(line)))
    built = builder.build()
    for number, panel in enumerate(built.panels, 1):
        panel.id_val = number
    return built
