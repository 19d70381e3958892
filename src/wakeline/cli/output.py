"""Everything that a command prints. Text stays text: no markup or escape sequence is obeyed."""

import csv
import io
import json
import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NoReturn

import typer
from pydantic_core import to_jsonable_python
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from wakeline.reports import spelling
from wakeline.schema.formats import printable

NEGATIVE_ANSWER = 1
BAD_USAGE = 2
PIPE_CLOSED = 141  # as a shell reports SIGPIPE

_GAP = 2
_STYLES = {
    word: style
    for style, words in {
        "green": "completed approved waived better low",
        "red": "failed aborted crashed denied worse high",
        "yellow": "blocked paused pending pending_commit stopped cancelled expired medium",
        "cyan": "running",
    }.items()
    for word in words.split()
}


@dataclass(frozen=True)
class Column:
    """When the terminal is too narrow, the columns with the highest `spare` go first.

    Those with none stay, and the ones that may `wrap` do so.
    """

    header: str
    right: bool = False
    spare: int = 0
    wrap: bool = False


class _Console(Console):
    def on_broken_pipe(self) -> None:
        leave_closed_pipe()


def leave_closed_pipe() -> NoReturn:
    """rich and typer would exit with 1, which is a negative answer."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the last flush fails too
    raise SystemExit(PIPE_CLOSED)


def console(*, stderr: bool = False) -> Console:
    """Made afresh, so that it follows a redirected stream."""
    if not stderr and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a name that its encoding lacks
    plain = bool(os.environ.get("NO_COLOR"))
    return _Console(
        stderr=stderr,
        markup=False,
        emoji=False,
        highlight=False,
        color_system=None if plain else "auto",
    )


def styled(text: object, style: str = "") -> Text:
    return Text(printable(text), style)


def status(word: str) -> Text:
    """A status, verdict or level, in its colour."""
    return styled(word, _STYLES.get(word, ""))


def say(*parts: object, style: str = "", stderr: bool = False) -> None:
    """Print one line of parts, with nothing between them. The terminal wraps it."""
    console(stderr=stderr).print(Text.assemble(*map(_cell, parts), style=style), soft_wrap=True)


def say_lines(text: str, *, style: str = "", stderr: bool = False) -> None:
    console(stderr=stderr).print(styled_lines(text, style), soft_wrap=True)


def styled_lines(text: str, style: str = "") -> Text:
    return Text(printable(text, lines=True), style)


def note(message: str) -> None:
    """A hint or an empty state. It goes to stderr, so that a pipe gets data alone."""
    say(message, style="dim", stderr=True)


def no_runs() -> str:
    named = os.environ.get("WAKELINE_STORE", "")
    where = f" in {named}" if named and "://" not in named else ""  # a URL may hold a password
    return f"No runs yet{where}. Try `wakeline demo`, or `wakeline run your_agent.py`."


def note_doubts(parts: Iterable[spelling.Part]) -> None:
    for doubt in spelling.doubts(parts):
        note(doubt)


def fail(message: object, code: int = NEGATIVE_ANSWER) -> NoReturn:
    say(styled("error: ", "bold red"), " ".join(str(message).split("\n")), stderr=True)
    raise typer.Exit(code)


def confirm(question: str) -> bool:
    """Ask on stderr. With no answer, it is no."""
    try:
        return typer.confirm(question, err=True)
    except typer.Abort:  # no input to read, or Ctrl-C
        say(stderr=True)
        return False


def print_json(data: object) -> None:
    """Records, lists and dicts of them, dates and enumerations. The output is ASCII."""
    sys.stdout.write(_json(data) + "\n")


def print_json_array(items: Iterable[object]) -> None:
    """The same text as for their list, written as they come."""
    before = "["
    for item in items:
        sys.stdout.write(before + _json([item])[1:-2])
        before = ","
    sys.stdout.write("[]\n" if before == "[" else "\n]\n")


def print_csv(rows: Iterable[Iterable[object]]) -> None:
    """In UTF-8, whatever the terminal's encoding, since it goes to a file."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    csv.writer(sys.stdout, lineterminator="\n").writerows(rows)


def _json(data: object) -> str:
    return json.dumps(to_jsonable_python(data, inf_nan_mode="null", fallback=str), indent=2)


def print_table(
    columns: Sequence[Column | str], rows: Iterable[Sequence[object]], *, empty: str = ""
) -> None:
    """A pipe gets every column, and each row on one line. With no rows, `empty` is the note."""
    cells = [[_cell(value) for value in row] for row in rows]
    if not cells:
        if empty:
            note(empty)
        return
    shown = dict(enumerate(Column(c) if isinstance(c, str) else c for c in columns))
    widths = {
        index: max(cell_len(column.header), *(row[index].cell_len for row in cells))
        for index, column in shown.items()
    }
    out = console()
    if out.is_terminal:
        for index in sorted(shown, key=lambda index: -shown[index].spare):
            if shown[index].spare and _width(widths[index] for index in shown) > out.width:
                del shown[index]
        if _width(widths[index] for index in shown) > out.width:
            out.print(_wrapped(shown, cells))
            return
    headers = {index: Text(column.header, "bold") for index, column in shown.items()}
    lines = []
    for row in (headers, *(dict(enumerate(row)) for row in cells)):
        for index, column in shown.items():
            row[index].align("right" if column.right else "left", widths[index])
        lines.append(Text(" " * _GAP).join(row[index] for index in shown))
        lines[-1].rstrip()
    out.print(Text("\n").join(lines), soft_wrap=True)


def print_fields(fields: Iterable[tuple[str, object]]) -> None:
    """One `label  value` a line."""
    pairs = list(fields)
    width = max((cell_len(label) for label, _ in pairs), default=0) + _GAP
    for label, value in pairs:
        say(styled(label.ljust(width), "dim"), value)


def _cell(value: object) -> Text:
    return value.copy() if isinstance(value, Text) else styled("-" if value is None else value)


def _width(widths: Iterable[int]) -> int:
    return sum(width + _GAP for width in widths) - _GAP


def _wrapped(columns: dict[int, Column], cells: list[list[Text]]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    any_may_wrap = any(column.wrap for column in columns.values())
    for column in columns.values():
        table.add_column(
            Text(column.header),
            justify="right" if column.right else "left",
            no_wrap=any_may_wrap and not column.wrap,
            overflow="fold",
        )
    for row in cells:
        table.add_row(*(row[index] for index in columns))
    return table
