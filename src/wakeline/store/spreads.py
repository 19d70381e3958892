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


def summarise(
    tx: Tx, source: str, params: Params, *, by: Sequence[str], of: Sequence[str]
) -> dict[Row, Summary]:
    """Summarise the columns `of` in each group of the query `source`, leaving out NULL.

    A key is the group's values and then the column's name. A group with no value has no key.
    """
    read = _by_aggregate if tx.has_percentiles else _by_rank
    return read(tx, f"WITH source AS ({source})", params, ", ".join(by), of)


def _by_aggregate(
    tx: Tx, source: str, params: Params, keys: str, columns: Sequence[str]
) -> dict[Row, Summary]:
    figures = ", ".join(
        f"""COUNT({column}), AVG({column}),
        percentile_cont(ARRAY{list(FRACTIONS)}) WITHIN GROUP (ORDER BY {column})"""
        for column in columns
    )
    found = {}
    for row in tx.query(f"{source} SELECT {figures}, {keys} FROM source GROUP BY {keys}", params):
        for index, column in enumerate(columns):
            if (summary := Summary._make(row[3 * index : 3 * index + 3])).size:
                found[*row[3 * len(columns) :], column] = summary
    return found


def _by_rank(
    tx: Tx, source: str, params: Params, keys: str, columns: Sequence[str]
) -> dict[Row, Summary]:
    """Count each group, then number the sorted values and fetch those beside each percentile."""
    figures = ", ".join(f"COUNT({column}), AVG({column})" for column in columns)
    sql = f"{source} SELECT {figures}, {keys} FROM source GROUP BY {keys} ORDER BY {keys}"
    groups, found = tx.query(sql, params), {}
    for index, column in enumerate(columns):
        sizes = [group[2 * index] for group in groups]
        starts = accumulate(sizes, initial=1)
        places = [
            [(start + int(f * (size - 1)), f * (size - 1) % 1) for f in FRACTIONS]
            for start, size in zip(starts, sizes, strict=False)
        ]
        wanted = ",".join(f"{place},{place + 1}" for some in places for place, _ in some)
        sql = f"""{source} SELECT place, value FROM (
            SELECT ROW_NUMBER() OVER (ORDER BY {keys}, {column}) AS place, {column} AS value
            FROM source WHERE {column} IS NOT NULL
        ) WHERE place IN ({wanted})"""
        values: dict[int, float] = dict(tx.query(sql, params)) if any(sizes) else {}
        for group, size, some in zip(groups, sizes, places, strict=True):
            if size:
                percentiles = [_between(values, *each) for each in some]
                key = *group[2 * len(columns) :], column
                found[key] = Summary(size, group[2 * index + 1], percentiles)
    return found


def _between(values: dict[int, float], place: int, part: float) -> float:
    below = values[place]
    return below + part * (values[place + 1] - below) if part else below
