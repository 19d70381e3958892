"""Account for every dollar: each model call is in one row, on the day that it began."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime, tzinfo
from functools import lru_cache
from typing import NamedTuple

from wakeline.pricing.totals import Gap, Totals
from wakeline.reports import notebook as _notebook  # noqa: F401 - draws the results
from wakeline.schema import attributes as names
from wakeline.schema import labels as custom_labels
from wakeline.schema.accounts import CostRow, CostTable
from wakeline.schema.enums import Kind
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.rows import RunRow, Tokens
from wakeline.schema.runs import Usage
from wakeline.schema.times import Moment, nanoseconds, time_zone
from wakeline.store import Tx, active, run_table, spans, spending

_PERIODS = {"day": "%Y-%m-%d", "month": "%Y-%m"}
_QUARTER_HOUR_NS = 900 * 10**9  # every zone's midnight falls on one
_ROUNDING = 1e-12
_FORMULA = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[-=+@\uff1d\uff0b\uff0d\uff20]|[\t\r])")


class _Charge(NamedTuple):
    at_ns: int
    keys: Mapping[str, str | None]  # but for the periods
    tokens: Tokens
    cost: float | None
    gap: Gap | None
    calls: int = 1


def costs(
    *,
    by: str | Sequence[str] = "model",
    since: Moment | None = None,
    until: Moment | None = None,
    timezone: str = "UTC",
    agent: str | None = None,
    user_id: object = None,
    conversation_id: object = None,
    version: object = None,
    model: str | None = None,
    provider: str | None = None,
    labels: Mapping[str, object] | None = None,
) -> CostTable:
    """What model calls cost, inside and outside runs. Periods come in order, then the dearest.

    Args:
        by: One or several of `model`, `provider`, `agent`, `user_id`, `conversation_id`, `version`,
            `day`, `month` and the names of your labels.
        since: Only the calls that began then or later: a date, or a time ago such as `"7d"`.
        until: Only those that began before then.
        timezone: Such as `Europe/Berlin`: for days, months, and dates that name no zone.
        agent: Only the calls that this agent made itself. The other filters are alike.
        labels: Only the calls that have all these labels, as in `{"tenant": "acme"}`.
    """
    keys, zone = _checked_keys(by), time_zone(timezone)
    own = {
        "agent": agent,
        "user_id": user_id,
        "conversation_id": conversation_id,
        "version": version,
        "model": model,
        "provider": provider,
    }
    only = {name: str(value) for name, value in own.items() if value is not None}
    only |= {} if labels is None else custom_labels.checked(labels)
    start, end = nanoseconds(since, "since", zone), nanoseconds(until, "until", zone)
    readers = [_reader(key, zone) for key in keys]
    groups: defaultdict[tuple[str | None, ...], Totals] = defaultdict(Totals)
    total = Totals()
    with active.require().reading() as tx:
        for charge in _charges(tx, start or 0, spending.END_OF_TIME if end is None else end):
            if all(charge.keys.get(name) == value for name, value in only.items()):
                for totals in total, groups[tuple([read(charge) for read in readers])]:
                    totals.add(charge.tokens, charge.cost, charge.gap)
                    totals.model_calls += charge.calls
    rows = [_row(dict(zip(keys, values, strict=True)), each) for values, each in groups.items()]
    rows.sort(
        key=lambda row: (
            [row.key[key] or "" for key in keys if key in _PERIODS],
            -(row.cost or 0),
            [value or "" for value in row.key.values()],
        )
    )
    return CostTable(rows, keys, _row({}, total), str(zone))


def _checked_keys(by: object) -> tuple[str, ...]:
    given = by.replace(",", " ").split() if isinstance(by, str) else by
    if not (given and isinstance(given, Sequence) and all(isinstance(k, str) for k in given)):
        own = ", ".join(sorted(custom_labels.RESERVED))
        raise ConfigurationError(f"by takes one or several of {own} and labels, not {by!r}")
    own_keys = ((key.strip(), key.strip().lower().replace("-", "_")) for key in given)
    keys = [own if own in custom_labels.RESERVED else typed for typed, own in own_keys]
    return tuple(custom_labels.checked(dict.fromkeys(keys, ""), reserved=frozenset()))


def _reader(key: str, zone: tzinfo) -> Callable[[_Charge], str | None]:
    if key not in _PERIODS:
        return lambda charge: charge.keys.get(key)

    @lru_cache(maxsize=1)
    def period(quarter_hour: int) -> str:
        return datetime.fromtimestamp(quarter_hour * 900, zone).strftime(_PERIODS[key])

    return lambda charge: period(charge.at_ns // _QUARTER_HOUR_NS)


def _charges(tx: Tx, since_ns: int, until_ns: int) -> Iterator[_Charge]:
    for span, run in spending.model_calls(tx, since_ns, until_ns):
        get = span.attributes.get
        keys = {
            **custom_labels.of_span(span.attributes),
            "model": span.name,
            "provider": get(names.PROVIDER),
            "agent": run.agent or get(names.AGENT_NAME),
            "user_id": get(names.USER_ID) or run.user_id,
            "conversation_id": get(names.CONVERSATION_ID),
            "version": get(names.RUN_VERSION) or run.version,
        }
        yield _Charge(span.started_ns, keys, span.tokens, span.cost, span.gap)
    for row in spending.runs_short_of_calls(tx, since_ns, until_ns):
        yield _remainder(tx, row)


def _remainder(tx: Tx, run: RunRow) -> _Charge:
    """What a run paid for calls whose spans were not stored, as without `instrument()`."""
    parts = [Totals.from_row(child) for child in run_table.children(tx, run.id)]
    parts.append(stored := Totals())
    for span in spans.of_runs(tx, [run.id]):
        if span.kind == Kind.MODEL:
            stored.add(span.tokens, span.cost, span.gap)
            stored.model_calls += 1
    whole = Totals.from_row(run)

    def rest(figure: str) -> float:
        return float(
            max((getattr(whole, figure) or 0) - sum(getattr(p, figure) or 0 for p in parts), 0)
        )

    gap = (
        Gap.NO_USAGE
        if rest("unmetered_calls")
        else Gap.NO_PRICE
        if rest("unpriced_calls")
        else None
    )
    keys = {
        **custom_labels.decode(run.labels),
        **{name: getattr(run, name) for name in ("agent", "user_id", "conversation_id", "version")},
    }
    tokens = Tokens._make(int(rest(name)) or None for name in Tokens._fields)
    cost = rest("known_cost") if rest("known_cost") > _ROUNDING else None
    return _Charge(run.started_ns, keys, tokens, cost, gap, int(rest("model_calls")))


def _row(key: dict[str, str | None], totals: Totals) -> CostRow:
    return CostRow(
        key=key,
        cost=totals.cost,
        cost_is_partial=totals.unpriced_calls > 0,
        usage=Usage(**totals.tokens._asdict(), is_partial=totals.unmetered_calls > 0),
        calls=totals.model_calls,
    )


def as_cells(table: CostTable) -> Iterator[list[object]]:
    """A header and rows for a CSV file. An unknown figure is empty, and no cell is a formula."""
    figures = ("cost", "cost_is_partial", "calls", *(f"{name}_tokens" for name in Tokens._fields))
    yield [*(f"label:{key}" if key in figures else key for key in table.by), *figures]
    for row in table:
        # A spreadsheet that splits at semicolons or tabs would find a formula after one too.
        keys = (_FORMULA.sub(r"\1'", value or "") for value in row.key.values())
        cost = "" if row.cost is None else f"{row.cost:.10f}".rstrip("0").rstrip(".")
        tokens = (getattr(row.usage, name) for name in Tokens._fields)
        yield [*keys, cost, str(row.cost_is_partial).lower(), row.calls, *tokens]
