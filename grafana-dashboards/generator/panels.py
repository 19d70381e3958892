"""The few kinds of panel that the dashboards are made of."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote

from grafana_foundation_sdk.builders import bargauge, prometheus, tempo, timeseries
from grafana_foundation_sdk.builders import common as options
from grafana_foundation_sdk.builders import dashboard as parts
from grafana_foundation_sdk.builders import stat as stat_panel
from grafana_foundation_sdk.builders import table as table_panel
from grafana_foundation_sdk.models import common, dashboard
from grafana_foundation_sdk.models.prometheus import PromQueryFormat
from promql import label

PROMETHEUS = common.DataSourceRef(type_val="prometheus", uid="prometheus")
TEMPO = common.DataSourceRef(type_val="tempo", uid="tempo")

USD, SHARE, SECONDS, COUNT, SCORE = "currencyUSD", "percentunit", "s", "short", "none"
RED_ABOVE_ZERO = (("green", None), ("red", 1))
PLAIN = (("text", None),)
_STATUS_COLORS = {
    "completed": "green",
    "approved": "green",
    "failed": "red",
    "denied": "red",
    "blocked": "orange",
    "requested": "orange",
    "aborted": "purple",
}

Colors = Sequence[tuple[str, float | None]]


def traceql(*conditions: str) -> str:
    return "{ " + " && ".join(['resource.service.name =~ "${service:pipe}"', *conditions]) + " }"


def _link(*conditions: str):
    """Opens Explore on the matching traces, over the dashboard's time range."""
    query = {
        "refId": "A",
        "datasource": TEMPO.to_json(),
        "queryType": "traceql",
        "query": traceql(*conditions),
    }
    times = {"from": "${__from}", "to": "${__to}"}
    panes = json.dumps({"traces": {"datasource": TEMPO.uid, "queries": [query], "range": times}})
    # Grafana fills in the variables, so they stay unescaped.
    pieces = re.split(r"(\$\{.*?\})", panes)
    escaped = "".join(piece if piece.startswith("${") else quote(piece) for piece in pieces)
    return parts.DashboardLink("Show traces").url(f"/explore?schemaVersion=1&panes={escaped}")


def _clicked(attribute: str, field: str) -> str:
    return f'span.{attribute} = "${{{field}:percentencode}}"'


def _thresholds(colors: Colors):
    steps = [dashboard.Threshold(color=color, value=value) for color, value in colors]
    return parts.ThresholdsConfig().mode(dashboard.ThresholdsMode.ABSOLUTE).steps(steps)


def _setting(name: str, value: object) -> dashboard.DynamicConfigValue:
    return dashboard.DynamicConfigValue(id_val=name, value=value)


def _query(expression: str, by: Sequence[str] = (), ref: str = "A"):
    legend = " ".join(f"{{{{{label(attribute)}}}}}" for attribute in by)
    query = prometheus.Dataquery().datasource(PROMETHEUS).expr(expression).ref_id(ref)
    return query.legend_format(legend or "__auto")


def _panel(builder, title: str, description: str, unit: str):
    builder.title(title).description(description).datasource(PROMETHEUS).unit(unit)
    return builder.min(0).max(1).decimals(2) if unit == SCORE else builder


def _last_value():
    return options.ReduceDataOptions().calcs(["lastNotNull"])


def stat(title, description, expression, unit=COUNT, *, traces=None, colors: Colors = PLAIN):
    """One figure. `traces` is the TraceQL condition for what is behind it."""
    panel = (
        _panel(stat_panel.Panel(), title, description, unit)
        .with_target(_query(expression).instant())
        .reduce_options(_last_value())
        .graph_mode(common.BigValueGraphMode.NONE)
        .thresholds(_thresholds(colors))
        .no_value("0" if unit == COUNT else "none")
        .height(4)
    )
    return panel.data_links([_link(traces)]) if traces else panel


def _linked(panel, traces: str | None, link_by: str | None):
    if not traces:
        return panel
    clicked = [_clicked(link_by, f"__field.labels.{label(link_by)}")] if link_by else []
    return panel.data_links([_link(traces, *clicked)])


def lines(title, description, expression, by, unit, *, traces=None, link_by=None):
    """A figure over time. A click on a series narrows `traces` to its value of `link_by`."""
    legend = options.VizLegendOptions().show_legend(True).placement(common.LegendPlacement.BOTTOM)
    query = _query(expression, by).range().exemplar("histogram_quantile" in expression)
    panel = (
        _panel(timeseries.Panel(), title, description, unit)
        .with_target(query)
        .interval("1m")
        .max_data_points(100)
        .min(0)
        .legend(legend.display_mode(common.LegendDisplayMode.LIST))
        .color_scheme(parts.FieldColor().mode(dashboard.FieldColorModeId.PALETTE_CLASSIC))
        .show_points(common.VisibilityMode.ALWAYS)  # a script that ran once is a single point
        .height(8)
    )
    return _linked(panel, traces, link_by)


def bars(title, description, expression, by, unit=COUNT, **links):
    """Amounts in each interval, stacked. The bars add up to the total of the time range."""
    panel = (
        lines(title, description, expression, by, unit, **links)
        .draw_style(common.GraphDrawStyle.BARS)
        .bar_alignment(common.BarAlignment.BEFORE)
        .fill_opacity(80)
        .show_points(common.VisibilityMode.NEVER)
        .stacking(options.StackingConfig().mode(common.StackingMode.NORMAL))
    )
    if [label(attribute) for attribute in by] == ["wakeline_status"]:
        for status, color in _STATUS_COLORS.items():
            fixed = {"mode": "fixed", "fixedColor": color}
            panel.override_by_name(status, [_setting("color", fixed)])
    return panel


def ranking(title, description, expression, by, unit=COUNT, *, traces=None, link_by=None):
    """The ten largest, over the whole time range."""
    panel = (
        _panel(bargauge.Panel(), title, description, unit)
        .with_target(_query(f"sort_desc(topk(10, {expression} > 0))", by).instant())
        .display_name("${__series.name}")  # or a lone bar would have no name
        .reduce_options(_last_value())
        .orientation(common.VizOrientation.HORIZONTAL)
        .display_mode(common.BarGaugeDisplayMode.BASIC)
        .thresholds(_thresholds([("blue", None)]))
        .min(0)
        .no_value("none")
        .height(8)
    )
    return _linked(panel, traces, link_by)


class Column(NamedTuple):
    title: str
    expression: str
    unit: str = COUNT


def table(title, description, key: str, heading: str, columns: Sequence[Column], *, traces: str):
    """A row for each value of the attribute `key`, sorted by the first column."""
    refs = {chr(ord("A") + index): column for index, column in enumerate(columns)}
    names = {f"Value #{ref}": column.title for ref, column in refs.items()}
    organize = {"excludeByName": {"Time": True}, "renameByName": {label(key): heading, **names}}
    panel = (
        _panel(table_panel.Panel(), title, description, COUNT)
        .with_transformation(dashboard.DataTransformerConfig(id_val="merge", options={}))
        .with_transformation(dashboard.DataTransformerConfig(id_val="organize", options=organize))
        .sort_by([options.TableSortByFieldState().display_name(columns[0].title).desc(True)])
        .height(8)
    )
    link = _link(traces, _clicked(key, "__value.raw")).build()
    panel.override_by_name(heading, [_setting("links", [{"title": link.title, "url": link.url}])])
    for ref, column in refs.items():
        panel.with_target(
            _query(column.expression, ref=ref).instant().format(PromQueryFormat.TABLE)
        )
        decimals = [_setting("decimals", 2)] if column.unit == SCORE else []
        panel.override_by_name(column.title, [_setting("unit", column.unit), *decimals])
    return panel


def recent_traces(title, description, condition: str):
    search = traceql('span.gen_ai.agent.name =~ "${agent:pipe}"', condition)
    query = tempo.Dataquery().datasource(TEMPO).ref_id("A").query_type("traceql").query(search)
    return (
        table_panel.Panel()
        .title(title)
        .description(description)
        .datasource(TEMPO)
        .with_target(query.limit(20).filters([]))
        .height(9)
    )
