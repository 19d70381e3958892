"""Entries and events as lines for people. It needs rich, so it is imported on first use."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from rich.console import Console
from rich.text import Text

from wakeline.schema.formats import format_cost, format_duration, printable
from wakeline.schema.rows import Tokens
from wakeline.setup.logs.handler import Entry

_COLOURS = {"debug": "dim", "info": "cyan", "warning": "yellow", "error": "bold red"}
# The field that says what a line is about stands first, without its name.
_SUBJECTS = ("model", "tool", "guardrail", "to", "phase", "name")
# Values that are nearly always so, and would bury the rest.
_USUAL = {
    "operation": "chat",
    **dict.fromkeys(("retries", "model_calls", "tool_calls", "cost"), 0),
    **dict.fromkeys((f"{part}_tokens" for part in Tokens._fields), 0),
    "error_expected": False,
    "replayed": False,
    "kind": "agent",
}
_UNSHOWN = ("provider", "call_id", "parent_run_id", "cost_is_partial")


def line(
    moment: datetime,
    level: str,
    agent: str | None,
    run_id: str | None,
    message: str,
    data: Mapping[str, Any],
) -> Text:
    text = Text()
    text.append(f"{moment.astimezone():%H:%M:%S.%f}"[:-3], "dim")
    text.append(f" {printable(run_id or '-'):8.8}", "dim")
    text.append(f" {printable(agent or '-'):12} ")
    text.append(f"{printable(message, lines=True):19}", _COLOURS.get(level, "bold red"))
    shown = _worth_showing(message, data)
    if subject := next((name for name in _SUBJECTS if name in shown), None):
        text.append(f" {printable(shown.pop(subject))}", "bold")
    for name, value in shown.items():
        if name == "seconds":
            text.append(f" {format_duration(value)}")
        elif name == "cost":
            text.append(f" {format_cost(value, bool(data.get('cost_is_partial')))}")
        else:
            text.append(f" {printable(name)}=", "dim").append(printable(_spelled(name, value)))
    text.rstrip()
    return text


def _worth_showing(message: str, data: Mapping[str, Any]) -> dict[str, Any]:
    if message in ("run.started", "run.resumed"):
        return {}
    return {
        name: value
        for name, value in data.items()
        if value is not None
        and value != _USUAL.get(name)
        and name not in _UNSHOWN
        and not (name == "status" and message.endswith(f".{value}"))
        and not (name == "attempt" and value == 1 and message.startswith("run."))
    }


def _spelled(name: str, value: object) -> str:
    if isinstance(value, float):
        return format_duration(value) if name.endswith("seconds") else f"{value:.6g}"
    if isinstance(value, str) and value and not any(mark in value for mark in ' ="'):
        return value
    return json.dumps(value, ensure_ascii=False)


class Coloured:
    def __init__(self) -> None:
        self.console = Console(stderr=True, soft_wrap=True, highlight=False)

    def __call__(self, entries: list[Entry]) -> None:
        self.console.print(*map(self._line, entries), sep="\n")

    def _line(self, entry: Entry) -> Text:
        moment = datetime.fromisoformat(entry["time"])
        text = line(
            moment, entry["level"], entry["agent"], entry["run_id"], entry["message"], entry["data"]
        )
        _, is_diagnostic, module = entry["logger"].partition("wakeline.diagnostics.")
        if is_diagnostic:
            text.append(f" [{module}]", "magenta")
        for depth, cause in enumerate(entry["error"] or ()):
            where = (
                " in {module}.{function}, line {line}".format(**cause) if "line" in cause else ""
            )
            said = f"{'caused by ' if depth else ''}{cause['type']}{where}"
            text.append(f"\n{'':13}{printable(said)}", "dim")
        return text
