"""Find runs by what they are, what they did and what they said."""

import json
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import wraps
from itertools import islice
from typing import Any, Literal, TypeVar, cast

from wakeline.reports.from_rows import run_record
from wakeline.schema import attributes as names
from wakeline.schema import labels as custom_labels
from wakeline.schema.enums import RunStatus
from wakeline.schema.errors import ConfigurationError, StoreError
from wakeline.schema.limits import amount
from wakeline.schema.rows import RunRow
from wakeline.schema.runs import RunRecord
from wakeline.schema.times import Moment, nanoseconds
from wakeline.store import Tx, active, run_search, run_table, score_tables
from wakeline.store.run_search import ORDERS, Filter

F = TypeVar("F", bound=Callable[..., Any])

PAGE = 500
SEARCH_SECONDS = 3.0

_OUTCOMES = {"pass": "pass", "passed": "pass", "fail": "fail", "failed": "fail", "none": "none"}
_SEARCHED = (names.ERROR_TYPE, names.EXCEPTION_TYPE, names.REASON, names.RESPONSE_MODEL)
# Of a message's JSON, what is structure and not what was said
_STRUCTURE = frozenset({"role", "type", "finish_reason"})
_MESSAGES = (names.INPUT_MESSAGES, names.OUTPUT_MESSAGES, names.SYSTEM_INSTRUCTIONS)


def _whole_with_ended_since(function: F) -> F:
    """A job that polls must miss no run, so only a limit that it gives applies."""

    @wraps(function)
    def call(**filters: Any) -> Any:
        if filters.get("ended_since") is not None:
            filters.setdefault("limit", None)
        return function(**filters)

    return cast(F, call)


@_whole_with_ended_since
def list_runs(
    *,
    agent: str | None = None,
    status: RunStatus | str | None = None,
    since: Moment | None = None,
    limit: int | None = 100,
    children: bool = True,
    until: Moment | None = None,
    ended_since: Moment | None = None,
    user_id: object = None,
    conversation_id: object = None,
    case: object = None,
    version: object = None,
    labels: Mapping[str, object] | None = None,
    outcome: Literal["pass", "fail", "none"] | None = None,
    tool: str | None = None,
    model: str | None = None,
    min_cost: float | None = None,
    text: str | None = None,
    order: Literal["newest", "cost", "duration", "risk"] = "newest",
    after: str | None = None,
) -> list[RunRecord]:
    """The runs that meet every filter. A date may be a duration before now, such as `"7d"`.

    Args:
        status: A `RunStatus`, or its name.
        since: Started then or later.
        limit: The most runs to return. None gives all, which is the default with `ended_since`.
        children: With False, only outermost runs. A run's totals include its children's.
        until: Started before then.
        ended_since: Its end was stored then or later. A run that is continued comes again.
        labels: It has all of these, as in `{"tenant": "acme"}`.
        outcome: What `record_outcome` said: `"pass"`, `"fail"` or `"none"`.
        tool: It, or a run inside it, called this tool. `model` is alike.
        min_cost: It cost at least this many US dollars.
        text: Plain text, in any letter case, in names, users, labels, errors and captured content.
        order: `"newest"` first, or the highest `"cost"`, `"duration"` or `"risk"`.
        after: A run's id. The list goes on from there, for the next page.
    """
    given = dict(locals())
    if given.pop("limit") is not None:
        limit = int(min(amount("limit", limit, whole=True), 2**62))
    return list(islice(iter_runs(**given, page=min(limit or PAGE, PAGE)), limit))


def iter_runs(**filters: Any) -> Iterator[RunRecord]:
    """The same without a limit, in constant memory. No transaction is open between its items."""
    return (run for found, _ in _batches(**filters) for run in found)


def page_of_runs(size: int, **filters: Any) -> tuple[list[RunRecord], str | None]:
    """With the `after` of the next page, if any. A long search stops early, so it may be short."""
    runs: list[RunRecord] = []
    deadline = time.monotonic() + SEARCH_SECONDS
    for found, reached in _batches(**filters, page=size + 1):
        runs += islice(found, size + 1 - len(runs))
        if len(runs) > size:
            return runs[:size], runs[size - 1].id
        if time.monotonic() >= deadline:
            return runs, reached
    return runs, None


def _batches(
    *, text: str | None = None, after: str | None = None, page: int = PAGE, **filters: Any
) -> Iterator[tuple[Iterator[RunRecord], str | None]]:
    """Each with the id of the last run that was looked at, unless there are no more."""
    wanted, store = checked_filter(**filters), active.require()
    if wanted.ended_since_ns is not None:
        store.record_crashes()
        # An end that was stamped before now must not be committed only after this has looked.
        with suppress(StoreError), store.transaction(create=False) as tx:
            tx.wait_for_writers("runs")
    needle, last = None if text is None else str(text).casefold(), None
    page = PAGE if needle else page
    while True:
        with store.reading(fresh=last is None) as tx:
            if last is None and after is not None:
                last = run_table.resolve(tx, str(after))
            rows = run_search.page(tx, wanted, page, last)
            outcomes = score_tables.outcomes_of(tx, [row.id for row in rows])
            found = [
                row
                for row in rows
                if wanted.status in (None, row.status) and (not needle or _says(tx, row, needle))
            ]
        last = rows[-1] if len(rows) == page else None
        yield (
            map(run_record, found, [outcomes.get(row.id) for row in found]),
            last.id if last else None,
        )
        if last is None:
            return


def known_names(of: Literal["labels", "agents", "calls"]) -> list[str]:
    """What to offer in a form. `calls` are models and tools."""
    with active.require().reading() as tx:
        return run_search.names(tx, of)


def checked_filter(
    *,
    status: RunStatus | str | None = None,
    since: Moment | None = None,
    until: Moment | None = None,
    ended_since: Moment | None = None,
    children: bool = True,
    labels: Mapping[str, object] | None = None,
    outcome: object = None,
    min_cost: float | None = None,
    order: object = "newest",
    **texts: object,
) -> Filter:
    try:
        status = None if status is None else RunStatus(status).value
    except ValueError as error:
        raise ConfigurationError(str(error)) from None
    if outcome is not None and str(outcome).strip().lower() not in _OUTCOMES:
        raise ConfigurationError(f"outcome is pass, fail or none, not {outcome!r}")
    if (order := str(order).strip().lower()) not in ORDERS:
        raise ConfigurationError(f"order is one of {', '.join(ORDERS)}, not {order!r}")
    given: dict[str, Any] = {name: str(each) for name, each in texts.items() if each is not None}
    return Filter(
        status=status,
        since_ns=nanoseconds(since, "since"),
        until_ns=nanoseconds(until, "until"),
        ended_since_ns=nanoseconds(ended_since, "ended_since"),
        labels={} if labels is None else custom_labels.checked(labels),
        outcome=None if outcome is None else _OUTCOMES[str(outcome).strip().lower()],
        min_cost=None if min_cost is None else float(amount("min_cost", min_cost)),
        roots_only=not children,
        order=order,
        **given,
    )


def _says(tx: Tx, run: RunRow, needle: str) -> bool:
    about = (run.agent, run.reason, run.case_name, run.user_id, run.conversation_id)
    labels = custom_labels.decode(run.labels).values()
    if any(each and needle in each.casefold() for each in (*about, *labels)):
        return True
    # As short as ids are shown. Fewer digits would match by chance.
    if len(needle) >= 8 and any(str(id_).startswith(needle) for id_ in (run.id, run.trace_id)):
        return True
    word = max(re.findall("[a-z0-9]+", needle), key=len, default="") if needle.isascii() else ""
    for name, attributes, events in run_search.spans_holding(tx, run.id, word):
        told = [json.loads(attributes), *(event[2] for event in json.loads(events or "[]"))]
        texts = (text for each in told for text in _texts_of(each))
        if any(needle in text.casefold() for text in (name, *texts)):
            return True
    return False


def _texts_of(attributes: Mapping[str, Any]) -> Iterator[str]:
    for name in (*_SEARCHED, *names.CONTENT, *attributes.get(names.OTHER_CONTENT, ())):
        if isinstance(value := attributes.get(name), str) and name != names.TOOL_DEFINITIONS:
            try:
                data = json.loads(value)
            except (ValueError, RecursionError):
                yield value
            else:
                yield from _strings(data, is_message=name in _MESSAGES)


def _strings(data: object, *, is_message: bool) -> Iterator[str]:
    pending = [data]
    while pending:
        each = pending.pop()
        if isinstance(each, dict):
            pending += [v for k, v in each.items() if not (is_message and k in _STRUCTURE)]
            pending += [] if is_message else each
        elif isinstance(each, list):
            pending += each
        elif each is not None:
            yield str(each)
