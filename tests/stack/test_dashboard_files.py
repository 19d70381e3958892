"""Grafana and Tempo are not run, so their files are held to their makers' types and grammar."""

import copy
import json
import re
import subprocess

import pytest
import yaml

from tests.stack import dashboards
from tests.stack.dashboards import BOARDS, values
from tests.stack.rig.process import CONFIG, ROOT, installed

PARSE_TRACEQL = """
import { parser } from "@grafana/lezer-traceql";
const fails = (query) => {
  try { parser.configure({ strict: true }).parse(query); } catch { return true; }
};
console.log(JSON.stringify(process.argv.slice(1).filter(fails)));
"""

TYPES = """
import type { Dashboard } from "@grafana/schema";
// JSON holds an enum's value where TypeScript wants its member.
type Json<T> = T extends string ? `${T}` : T extends object ? { [K in keyof T]: Json<T[K]> } : T;
"""
PANEL_TYPES = {
    "stat": "StatPanelCfg",
    "timeseries": "TimeSeriesPanelCfg",
    "bargauge": "BarGaugePanelCfg",
    "table": "TablePanelCfg",
}


def unparsed(queries):
    command = ["node", "--input-type=module", "--eval", PARSE_TRACEQL, *queries]
    return json.loads(subprocess.check_output(command, cwd=installed("node")))


def typescript(board):
    """Declarations that compile only if the dashboard and its panels' options fit their types."""
    lines = [TYPES, f"const board: Json<Dashboard> = {json.dumps(board, indent=1)};"]
    for kind, name in PANEL_TYPES.items():
        module = f"@grafana/schema/dist/esm/raw/composable/{kind}/panelcfg/x/{name}_types.gen"
        lines.append(f'import type * as {kind} from "{module}";')
    for panel in board["panels"]:
        kind, number = panel["type"], panel["id"]
        if options := panel.get("options"):
            declaration = f"const options{number}: Partial<Json<{kind}.Options>>"
            lines.append(f"{declaration} = {json.dumps(options)};")
        if custom := panel.get("fieldConfig", {}).get("defaults", {}).get("custom"):
            declaration = f"const custom{number}: Partial<Json<{kind}.FieldConfig>>"
            lines.append(f"{declaration} = {json.dumps(custom)};")
    return "\n".join(lines)


def test_dashboards_fit_grafanas_types(tmp_path):
    broken = copy.deepcopy(BOARDS["overview"])
    broken["panels"][1]["options"]["graphMode"] = "sparkles"
    misspelt = {**BOARDS["overview"], "titel": "Overview"}
    (tmp_path / "node_modules").symlink_to(installed("node/node_modules"))
    for name, board in {**BOARDS, "broken": broken, "misspelt": misspelt}.items():
        (tmp_path / f"{name}.ts").write_text(typescript(board))

    options = ["--noEmit", "--strict", "--skipLibCheck", "--module", "preserve"]
    command = ["node_modules/.bin/tsc", *options, *tmp_path.glob("*.ts")]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    assert set(re.findall(r"^(\w+)\.ts\(", report, re.M)) == {"broken", "misspelt"}, report


def test_traceql_in_panels_links_and_docs_parses():
    documented = re.findall(r"`(\{ .*? \}.*?)`", (ROOT / "docs/stack.md").read_text())
    documented = [query.replace(r"\|", "|") for query in documented]
    queries = dashboards.traceql_queries()
    assert documented
    assert queries
    assert unparsed([*queries, *documented, "{ span.a = }"]) == ["{ span.a = }"]


def test_every_data_source_is_provisioned():
    sources = yaml.safe_load((CONFIG / "grafana/datasources.yaml").read_text())["datasources"]
    provisioned = {(source["type"], source["uid"]) for source in sources}
    named = values([BOARDS, list(dashboards.linked_queries(BOARDS))], "datasource")

    assert (
        {(source["type"], source["uid"]) for source in named}
        == {
            ("prometheus", "prometheus"),
            ("tempo", "tempo"),
        }
        < provisioned
    )
    assert set(values(sources, "datasourceUid")) == {"tempo"}


@pytest.mark.parametrize("name", ["overview", "agents", "models", "tools", "oversight"])
def test_a_dashboard_explains_itself(name):
    board = BOARDS[name]
    assert board["panels"][0]["title"].endswith("?")
    assert list(values(board["templating"], "name")) == ["service", "agent", "model"]
    for panel in dashboards.panels(name):
        assert panel["description"], panel["title"]
        if panel["datasource"]["type"] == "prometheus":
            assert panel["fieldConfig"]["defaults"]["unit"], panel["title"]


@pytest.mark.parametrize("name", sorted(BOARDS))
def test_panels_fill_the_grid_without_overlap(name):
    cells = [
        (x, y)
        for box in values(BOARDS[name], "gridPos")
        for x in range(box["x"], box["x"] + box["w"])
        for y in range(box["y"], box["y"] + box["h"])
    ]
    assert sorted(cells) == [(x, y) for x in range(24) for y in range(len(cells) // 24)]


def test_panels_link_to_traces_unless_they_show_what_was_lost():
    unlinked = [
        panel["title"]
        for panel in dashboards.panels()
        if panel["datasource"]["type"] == "prometheus" and not any(dashboards.linked_queries(panel))
    ]
    assert unlinked == ["Dropped by wakeline", "Fullest Collector queue"]
