"""Read a file of outcomes and scores: CSV as spreadsheets save it, or JSON Lines."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

from wakeline.cli.numbers import MAYBE_GROUPED, parse_number
from wakeline.schema import score_names
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.score_names import folded

# Spreadsheets write their booleans in the user's language.
_PASSES = ("pass", "passed", "true", "yes", "y", "1", "wahr", "vrai", "verdadero", "vero", "waar")
_FAILS = ("fail", "failed", "false", "no", "n", "0", "falsch", "faux", "falso", "onwaar")
OUTCOMES = dict.fromkeys(_PASSES, True) | dict.fromkeys(_FAILS, False)

_COLUMNS = {
    **dict.fromkeys(("run_id", "runid", "run"), "run_id"),
    **dict.fromkeys(("outcome", "outcomes", "passed", "pass", "result", "success"), "outcome"),
    **dict.fromkeys(("note", "notes"), "note"),
    **{name: name for name in ("agent", "version", "case")},
}
_BY_CASE = ("agent", "version", "case")
_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 20
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?%?")
_DATE = re.compile(r"\d+\.\d\d?\.\d+")
_ROW_NUMBERS = re.compile(r"|#|id|index|level_0|unnamed:_[\d.]+")  # as pandas names them, too


class Row(NamedTuple):
    line: int
    cells: dict[str, Any]  # by folded header, without the empty ones


class Result(NamedTuple):
    line: int
    run_id: str | None
    case: tuple[str, ...]  # agent, version and case, where there is no id
    passed: bool | None
    scores: dict[str, float]
    note: str | None


@dataclass
class Results:
    rows: list[Result] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)  # the columns that hold no scores


def read(text: str, ignore: Collection[str] = ()) -> Results:
    found = Results()
    is_json = text.lstrip().startswith(("{", "["))
    ignore = set(map(folded, ignore))
    delimiter, rows = ("", list(_json_rows(text))) if is_json else _csv_rows(text, ignore)
    rows = [_widened(row) for row in rows if row.cells]
    if any(_COLUMNS.get(name) == "note" for name in ignore):
        for row in rows:
            row.cells.pop("note", None)
    others = dict.fromkeys(name for row in rows for name in row.cells if name not in _COLUMNS)
    numbers = {
        name: [cell for row in rows if _is_number(cell := row.cells.get(name))]
        for name in others
        if _may_hold_scores(name, ignore)
    }
    scores = [name for name, cells in numbers.items() if cells]
    found.ignored = [name for name in others if name not in scores]
    mark = _decimal_mark([cell for cells in numbers.values() for cell in cells], delimiter)
    percentages = {name for name in scores if any("%" in str(cell) for cell in numbers[name])}
    for row in rows:
        try:
            result = _result(row, scores, mark)
            for name in percentages & result.scores.keys():
                if 1 < abs(result.scores[name]) <= 100 and "%" not in str(row.cells[name]):
                    raise ConfigurationError(
                        f"{name} is {row.cells[name]!r} among percentages: give all a %, or none"
                    )
            found.rows.append(result)
        except ConfigurationError as error:
            found.problems.append(f"line {row.line}: {error}")
    return found


def _may_hold_scores(name: str, ignore: Collection[str]) -> bool:
    is_taken = name in _COLUMNS or name in score_names.RESERVED
    return not (is_taken or name in ignore or _ROW_NUMBERS.fullmatch(name))


def _json_rows(text: str) -> Iterator[Row]:
    for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
        try:
            data = json.loads(line) if line.strip() else {}
        except (ValueError, RecursionError) as error:
            raise ConfigurationError(
                f"line {number} is not JSON: {error}. Write one object on each line"
            ) from None
        if not isinstance(data, dict):
            raise ConfigurationError(f"line {number} is not an object: write one on each line")
        nested = [data.pop(key) for key in list(data) if folded(key) == "scores"]
        cells = [*data.items(), *(pair for each in nested for pair in _items(each, number))]
        yield _row(number, cells)


def _items(scores: object, line: int) -> Collection[tuple[str, Any]]:
    if not isinstance(scores, dict | None):
        raise ConfigurationError(f'line {line}: scores must look like {{"quality": 0.8}}')
    return (scores or {}).items()


def _csv_rows(text: str, ignore: Collection[str]) -> tuple[str, list[Row]]:
    """The header is the first row that names the runs, whichever delimiter shows that."""
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    for delimiter in _DELIMITERS:
        lines = io.StringIO(text, newline="")
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != "\t")
        for _, header in zip(range(_MAX_TITLE_ROWS), reader, strict=False):
            known = {_COLUMNS.get(folded(name)) for name in header}
            if "run_id" in known or known.issuperset(_BY_CASE):
                rows, names = [], list(map(folded, header))
                for cells in reader:
                    if any(map(str.strip, cells[len(header) :])):
                        raise ConfigurationError(
                            f"line {reader.line_num} has more cells than the header: put quotes"
                            f" around a value that holds {delimiter!r}"
                        )
                    if delimiter == ",":
                        _refuse_split_number(reader.line_num, names, cells, ignore)
                    rows.append(_row(reader.line_num, list(zip(header, cells, strict=False))))
                return delimiter, rows
    raise ConfigurationError(
        "no header has a column run_id, or the columns agent, version and case: add one"
    )


def _refuse_split_number(
    line: int, names: list[str], cells: list[str], ignore: Collection[str]
) -> None:
    """An unquoted 0,8 fills two cells. It shows as a cell too many, or as a note of digits."""
    for (name, after), pair in zip(pairwise(names), pairwise(cells), strict=False):
        is_note = _COLUMNS.get(after) == "note" and after not in ignore
        is_shifted = (is_note or len(cells) > len(names)) and _may_hold_scores(name, ignore)
        if is_shifted and re.fullmatch(r"-?\d+,\d+%?", number := ",".join(pair)):
            otherwise = f"give --ignore {after}" if is_note else "remove the row's last comma"
            raise ConfigurationError(
                f"line {line}: {name} may be {number}, split at its comma. If so, put quotes around"
                f" it. If not, {otherwise}"
            )


def _row(line: int, cells: Collection[tuple[str, Any]]) -> Row:
    row = Row(line, {})
    for header, cell in cells:
        name, value = folded(header), cell.strip() if isinstance(cell, str) else cell
        name = _COLUMNS.get(name) or re.sub(r"^scores?[.:]_?", "", name)
        if value is not None and value != "" and row.cells.setdefault(name, value) != value:
            raise ConfigurationError(
                f"line {line} has two columns for {name or 'no header'}: rename one"
            )
    return row


def _widened(row: Row) -> Row:
    """A row may name its score in one column, and give the value in another."""
    for name, value in ("name", "value"), ("score", "value"), ("name", "score"):
        if value in row.cells and isinstance(named := row.cells.get(name), str):
            rest = {key: cell for key, cell in row.cells.items() if key not in (name, value)}
            return Row(row.line, rest | {folded(named): row.cells[value]})
    return row


def _compact(cell: str) -> str:
    return re.sub(r"\s", "", cell.lower()).replace("\N{MINUS SIGN}", "-")


def _is_number(cell: object) -> bool:
    if isinstance(cell, str):
        return bool(_NUMBER.fullmatch(text := _compact(cell))) and not _DATE.fullmatch(text)
    return isinstance(cell, int | float)


def _decimal_mark(numbers: Collection[object], delimiter: str) -> str:
    """What the file's other numbers say about one such as 1,234. It may be nothing."""
    marks = {
        last[1]
        for cell in numbers
        if isinstance(cell, str) and not MAYBE_GROUPED.fullmatch(number := _compact(cell))
        if (last := re.search(r"([.,])[^.,]*$", number)) and number.count(last[1]) == 1
    }
    if len(marks) == 1:
        return marks.pop()
    return "." if not marks and delimiter in ("", ",") else ""


def _number(name: str, cell: Any, mark: str) -> float:
    if isinstance(cell, int | float):
        return cell
    if _is_number(cell):
        text = _compact(cell)
        try:
            value = parse_number(name, text.removesuffix("%"), decimal_marks=mark)
        except ConfigurationError as error:
            raise ConfigurationError(f"{error}. Or --ignore it") from None
        if value is not None:
            return value / (100 if text.endswith("%") else 1)
    raise ConfigurationError(f"{name} is {cell!r}, which is no number. Mend it, or --ignore it")


def _result(row: Row, scores: Collection[str], mark: str) -> Result:
    cells = row.cells
    run_id, case = cells.get("run_id"), tuple(str(cells.get(name, "")) for name in _BY_CASE)
    if run_id is None and not all(case):
        raise ConfigurationError("it needs a run_id, or an agent, a version and a case")
    passed = None
    if "outcome" in cells:
        word = re.sub(r"[.,]0+$", "", str(cells["outcome"]).lower())
        if (passed := OUTCOMES.get(word)) is None:
            raise ConfigurationError(f"an outcome is pass or fail, not {cells['outcome']!r}")
    given = {name: _number(name, cells[name], mark) for name in scores if name in cells}
    note = None if "note" not in cells else str(cells["note"])
    return Result(row.line, None if run_id is None else str(run_id), case, passed, given, note)
