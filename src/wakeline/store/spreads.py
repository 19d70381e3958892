"""Counts, means and exact percentiles of groups of rows, worked out by the database."""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from wakeline.store.engine import Params, Row, Tx

FRACTIONS = (0.5, 0.9, 0.95, 0.99, 1.0)


class Summary(NamedTuple):
    size: int
    mean: float
    percentiles: Sequence[float]  # at FRACTIONS, each between its two nearest values


class Group(NamedTuple):
    summaries: dict[str, Summary]  # by column; none for a column that has only NULL
    sums: Row


def summarise(
    tx: Tx,
    source: str,
    params: Params,
    *,
    by: Sequence[str],
    of: Sequence[str],
    sums: Sequence[str] = (),
) -> dict[Row, Group]:
    """In each group of the query `source`, summarise the columns `of` and add up `sums`.

    The groups come in the order of their keys.
    """
    keys = ", ".join(by)
    figures = [f"COUNT({column}), AVG({column}), {_percentiles(tx, column)}" for column in of]
    figures += [f"SUM({column})" for column in sums]
    if tx.has_percentiles:
        source += " OFFSET 0"  # else PostgreSQL sorts every column that the source reads
    source = f"WITH source AS ({source})"
    sql = f"""{source} SELECT {", ".join(figures)}, {keys} FROM source
        GROUP BY {keys} ORDER BY {keys}"""
    rows = tx.query(sql, params)
    groups = {row[-len(by) :]: Group({}, row[3 * len(of) : -len(by)]) for row in rows}
    for index, column in enumerate(of):
        found = [Summary._make(row[3 * index : 3 * index + 3]) for row in rows]
        if not tx.has_percentiles:
            found = _with_percentiles(tx, source, params, keys, column, found)
        for group, summary in zip(groups.values(), found, strict=True):
            if summary.size:
                group.summaries[column] = summary
    return groups


def _percentiles(tx: Tx, column: str) -> str:
    if not tx.has_percentiles:
        return "NULL"
    return f"percentile_cont(ARRAY{list(FRACTIONS)}) WITHIN GROUP (ORDER BY {column})"


def _with_percentiles(
    tx: Tx, source: str, params: Params, keys: str, column: str, summaries: list[Summary]
) -> list[Summary]:
    """Number the sorted values of all groups, and fetch those beside each percentile."""
    sizes = [summary.size for summary in summaries]
    if not any(sizes):
        return summaries
    places = [
        [(start + int(f * (size - 1)), f * (size - 1) % 1) for f in FRACTIONS if size]
        for start, size in zip(accumulate(sizes, initial=1), sizes, strict=False)
    ]
    wanted = ",".join(f"{place},{place + 1}" for some in places for place, _ in some)
    sql = f"""{source} SELECT place, value FROM (
        SELECT ROW_NUMBER() OVER (ORDER BY {keys}, {column}) AS place, {column} AS value
        FROM source WHERE {column} IS NOT NULL
    ) WHERE place IN ({wanted})"""
    values: dict[int, float] = dict(tx.query(sql, params))
    return [
        summary._replace(percentiles=[_between(values, *each) for each in some])
        for summary, some in zip(summaries, places, strict=True)
    ]


def _between(values: dict[int, float], place: int, part: float) -> float:
    below = values[place]
    return below + part * (values[place + 1] - below) if part else below
