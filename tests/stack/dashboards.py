"""The committed dashboards, read as Grafana would read them."""

import json
import re
from urllib.parse import parse_qs, urlsplit

from tests.stack.rig.process import ROOT

BOARDS = {
    path.stem: json.loads(path.read_text()) for path in (ROOT / "grafana-dashboards").glob("*.json")
}


def panels(*names):
    boards = [BOARDS[name] for name in names or BOARDS]
    return [panel for board in boards for panel in board["panels"] if panel["type"] != "row"]


def panel(board, title):
    return next(panel for panel in panels(board) if panel["title"] == title)


def values(document, key):
    """Every value stored under `key`, at any depth."""
    if isinstance(document, dict):
        if key in document:
            yield document[key]
        document = list(document.values())
    if isinstance(document, list):
        for item in document:
            yield from values(item, key)


def fill(text, **variables):
    """Replaces $name and ${name:format}. A variable that is not given raises."""
    variables = {"agent": ".*", "model": ".*", "__range_s": "3600", "__interval": "5m", **variables}
    return re.sub(r"\$\{([\w.]+)(?::\w+)?\}|\$(\w+)", lambda m: variables[m[1] or m[2]], text)


def linked_queries(document):
    """The queries that links open in Explore, with `x` for each variable."""
    for url in values(document, "url"):
        if url:
            parameters = parse_qs(urlsplit(re.sub(r"\$\{.*?\}", "x", url)).query)
            yield from json.loads(parameters["panes"][0])["traces"]["queries"]


def traceql_queries():
    targets = [target for panel in panels() for target in panel["targets"]]
    queries = [*targets, *linked_queries(BOARDS)]
    return sorted({fill(query["query"], service=".*") for query in queries if "query" in query})
