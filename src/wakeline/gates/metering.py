"""Limits across processes: check and reserve in one transaction, and settle when the call ends."""

import os
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from wakeline._runtime.faults import contained, count_drop, warn_once
from wakeline._runtime.forks import ForkAware
from wakeline._runtime.interrupts import acquired
from wakeline._runtime.state import Part, Stage, runtime
from wakeline._runtime.worker import Worker
from wakeline.events import loops
from wakeline.gates import rule_book
from wakeline.pipeline import assumed_usage, publish
from wakeline.pipeline.records import CallRecord
from wakeline.schema.enums import Kind
from wakeline.schema.errors import BudgetExceeded, StoreError
from wakeline.schema.fleet_rules import QUANTITIES, LimitRule, SharedBudget, clock_time
from wakeline.store import Store, Tx, active, meters
from wakeline.store.engine import Busy
from wakeline.store.meters import UNITS_PER_DOLLAR, Usage

WARN_AT = 0.8
# Seconds to wait for the store before a call is refused, or let through by `on_outage="allow"`
REFUSE_AFTER, ALLOW_AFTER = 10.0, 2.0
SETTLE_WAIT = 0.5  # then a thread takes over
RETRY_AFTER = 1.0
MAX_UNSETTLED = 50_000
TICKETS_PER_WRITE = 200
MAX_CALL = 2**50  # so that no absurd `max_tokens` overflows a sum

Notice = tuple[CallRecord, str, dict[str, Any]]  # an event, to publish after the commit


class Allowance(NamedTuple):
    """What one key may use of one limit, in the window from `start` to `end`."""

    rule: LimitRule
    key: str | None
    meter: str
    start: int
    end: int

    @classmethod
    def of(cls, rule: LimitRule, key: str | None, now: float) -> "Allowance":
        return cls(rule, key, meters.meter_of(rule.name, rule.each, key), *rule.window(now))

    @property
    def resets_at(self) -> datetime:
        return datetime.fromtimestamp(self.end, UTC)

    def reached(self, usage: Usage, among: Sequence[str], share: float = 1) -> str | None:
        """The first of these quantities of which `usage` is that share, or more."""
        for quantity in among:
            allowed, unit = getattr(self.rule, quantity), _unit(quantity)
            if allowed is not None and getattr(usage, quantity) >= round(allowed * unit * share, 3):
                return quantity
        return None

    def is_news(self, tx: Tx, notice: str) -> bool:
        """Each is told once in a window, and again if the limit's amounts change."""
        amounts = [getattr(self.rule, quantity) for quantity in QUANTITIES]
        return meters.is_news(tx, self.meter, self.start, self.end, f"{notice} {amounts}")

    def data(self, quantity: str, usage: Usage) -> dict[str, Any]:
        used = getattr(usage, quantity)
        return {
            "name": self.rule.name,
            "key": self.key,
            "limit": quantity,
            "allowed": getattr(self.rule, quantity),
            "used": used / UNITS_PER_DOLLAR if quantity == "cost" else used,
            "resets_at": self.resets_at.isoformat(),
        }


class Refusal(NamedTuple):
    allowance: Allowance
    error: BudgetExceeded
    data: dict[str, Any]
    is_first: bool  # for this key and window, in any process


class Ticket:
    """One call's passage through its limits."""

    hold_id: str | None = None

    def __init__(self, call: CallRecord, limits: list[LimitRule]) -> None:
        caller, now = rule_book.caller_of(call), time.time()
        self.call, self.at = call, int(now)
        self.usage = _count_of(call)  # what is still to be written
        self.allowances = [Allowance.of(rule, rule.key_of(caller), now) for rule in limits]
        # A stored limit and a policy's of the same name share a meter, which is charged once.
        self.meters = {allowance.meter: allowance for allowance in self.allowances}

    def settle(self) -> None:
        """The call has ended."""
        with contained("counting a call against its limits"):
            if self.call.kind is Kind.MODEL and self.call.billable:
                self.usage = _used_by(self.call)._replace(model_calls=self.usage.model_calls)
            self.release()

    def release(self) -> None:
        """Give back what the call holds and has not used. Its count stays spent."""
        if self.call.ticket is self:
            self.call.ticket = None
            runtime.get(_Settler).add(self)


def _unit(quantity: str) -> int:
    return UNITS_PER_DOLLAR if quantity == "cost" else 1


def reserve(call: CallRecord, limits: list[LimitRule]) -> Refusal | None:
    """Count the call against `limits`, unless one is spent. Raises `StoreError` in an outage."""
    ticket, settler = Ticket(call, limits), runtime.get(_Settler)
    strict = next((rule for rule in limits if rule.on_outage == "refuse"), None)
    estimate = None
    if call.kind is Kind.MODEL:
        call.ticket = ticket
        estimate = _sized(*(assumed_usage.guess(call) or (0, 0))[:2])
    notices: list[Notice] = []
    try:
        if not strict and settler.failure:
            raise StoreError(settler.failure)
        store, wait = active.require(), REFUSE_AFTER if strict else ALLOW_AFTER
        settler.write(wait)
        with store.brief_transaction(wait) as tx:
            refusal = _reserve(tx, ticket, estimate, notices)
    except StoreError as error:
        if strict:
            call.ticket = None
            what = f"the limit {strict.name!r}"
            if isinstance(strict, SharedBudget):
                what = f"the shared budget of {strict.agent}"
            raise StoreError(f"{what} cannot be checked: {error}") from error
        message = "Calls go past the limit %r unchecked, and will be counted later: %s"
        warn_once(("limit", limits[0].name), message, limits[0].name, error)
        settler.failure, ticket.hold_id, refusal, notices = str(error), None, None, []
    else:
        ticket.usage = Usage()
    if refusal:
        call.ticket = None
    else:
        call.metered = True
        if not estimate and any(ticket.usage):
            settler.add(ticket)
    _publish(notices)
    return refusal


def _count_of(call: CallRecord) -> Usage:
    if call.metered:  # by an outer report of the same request
        return Usage()
    return Usage(model_calls=1) if call.kind is Kind.MODEL else Usage(tool_calls=1)


def _sized(cost: float, tokens: int) -> Usage:
    return Usage(round(min(cost * UNITS_PER_DOLLAR, MAX_CALL)), min(tokens, MAX_CALL))


def _reserve(
    tx: Tx, ticket: Ticket, estimate: Usage | None, notices: list[Notice]
) -> Refusal | None:
    call, count = ticket.call, ticket.usage
    meters.lock(tx, ticket.meters)
    totals = [
        (each, meters.used(tx, each.meter, each.start, each.end)) for each in ticket.allowances
    ]
    # The one that resets last says when it is worth trying again.
    for allowance, total in sorted(totals, key=lambda pair: -pair[0].end):
        asked = allowance.rule.quantities(call.kind)
        if call.metered:
            asked = [quantity for quantity in asked if quantity != "model_calls"]
        quantity = allowance.reached(total, asked)
        if isinstance(allowance.rule, SharedBudget):
            if refusal := _overrun(call, allowance, allowance.rule, quantity, total):
                return refusal
        elif quantity:
            notices += _notices(tx, call, allowance, total)
            return _refusal(tx, call, allowance, quantity, total)
    charges: dict[str, Usage] = {}
    if estimate:
        ticket.hold_id = os.urandom(8).hex()
    for allowance, total in totals:
        if (charge := charges.get(allowance.meter)) is None:
            charge = count
            if estimate and ticket.hold_id:
                # As under a `Budget`, a call may be as large as the largest so far.
                cost = max(estimate.cost, total.largest_cost)
                charge = count._replace(
                    cost=cost, tokens=max(estimate.tokens, total.largest_tokens)
                )
                meters.hold(tx, allowance.meter, ticket.hold_id, ticket.at, charge)
            _add(tx, allowance, ticket.at, charge)
            rule = allowance.rule
            if not (rule.each or any(total) or isinstance(rule, SharedBudget)):
                meters.name(tx, allowance.meter, rule.name, "", None)  # for those without its file
            charges[allowance.meter] = charge
        notices += _notices(
            tx, call, allowance, Usage._make(map(sum, zip(total, charge, strict=True)))
        )
    return None


def _add(tx: Tx, allowance: Allowance, at: int, usage: Usage) -> None:
    meters.add(tx, allowance.meter, at, usage)
    if each := allowance.rule.each:
        meters.name(tx, allowance.meter, allowance.rule.name, each, allowance.key)


def _notices(tx: Tx, call: CallRecord, allowance: Allowance, total: Usage) -> Iterator[Notice]:
    if isinstance(allowance.rule, SharedBudget) or not allowance.reached(
        total, QUANTITIES, WARN_AT
    ):
        return
    spent = meters.spent(tx, allowance.meter, allowance.start, total)
    for kind, share in ("limit.warning", WARN_AT), ("limit.spent", 1):
        quantity = allowance.reached(spent, QUANTITIES, share)
        if quantity and allowance.is_news(tx, kind):
            yield call, kind, allowance.data(quantity, spent)


def _refusal(
    tx: Tx, call: CallRecord, allowance: Allowance, quantity: str, total: Usage
) -> Refusal:
    rule, spent = allowance.rule, meters.spent(tx, allowance.meter, allowance.start, total)
    data = allowance.data(quantity, spent)
    show = "${:.6g}".format if quantity == "cost" else f"{{:,}} {quantity.replace('_', ' ')}".format
    whose = f" for {rule.each} {allowance.key!r}" if allowance.key is not None else ""
    rest = "" if allowance.reached(spent, [quantity]) else ", and calls in flight may use the rest"
    message = (
        f"the limit {rule.name!r} is reached{whose}: {show(data['used'])} used of"
        f" {show(data['allowed'])} this {rule.per}{rest}. It resets at"
        f" {clock_time(allowance.resets_at, rule.timezone)}"
    )
    error = BudgetExceeded(
        message,
        run_id=call.run.id if call.run else None,
        limit=quantity,
        name=rule.name,
        resets_at=allowance.resets_at,
    )
    is_first = allowance.is_news(tx, "refused")
    return Refusal(allowance, error, data, is_first)


def _overrun(
    call: CallRecord,
    allowance: Allowance,
    budget: SharedBudget,
    quantity: str | None,
    total: Usage,
) -> Refusal | None:
    """The refusal of a shared budget, if `quantity` is reached or it is strict."""
    detail = ", with its calls in flight and its children in other processes"
    if budget.strict and not quantity and call.kind is Kind.MODEL:
        guess = assumed_usage.guess(call)
        if budget.cost is not None and guess and not guess.priced:
            quantity, detail = "cost", f", but it is strict and {call.name} has no price"
        elif total.estimated_calls:
            quantity = next((q for q in budget.quantities(call.kind) if q in QUANTITIES[:2]), None)
            detail = ", but it is strict and an earlier call's usage or price went unknown"
    if not quantity:
        return None
    data = {key: allowance.data(quantity, total)[key] for key in ("limit", "allowed", "used")}
    show = "${:.6g}".format if quantity == "cost" else "{:,}".format
    message = (
        f"{budget.agent} ran out of its {quantity} budget:"
        f" {show(data['used'])} used of {show(data['allowed'])}{detail}."
        " To allow more, change its Budget"
    )
    error = BudgetExceeded(message, run_id=budget.run_id, limit=quantity)
    return Refusal(allowance, error, data, is_first=True)


def _publish(notices: list[Notice]) -> None:
    for call, kind, data in notices:
        publish.occurred(subject_of(call), kind, data)


def subject_of(call: CallRecord) -> CallRecord:
    """Whose event it is: the run's, which has a span to keep it, if that has the call's labels."""
    run = call.run
    return run.call if run and run.call.labels.custom == call.labels.custom else call


def _used_by(call: CallRecord) -> Usage:
    cost, tokens, gap = call.cost or 0, call.tokens.total if call.tokens else 0, call.gap
    known, assumed = _sized(cost, tokens), (gap and assumed_usage.in_place_of(call, gap)) or (0, 0)
    return _sized(cost + assumed[0], tokens + assumed[1])._replace(
        estimated_calls=int(bool(gap)), largest_cost=known.cost, largest_tokens=known.tokens
    )


class _Settler(Part, ForkAware):
    """Writes what ended calls used: at once, or from its thread if the caller may not wait."""

    stage = Stage.THREADS

    def __init__(self) -> None:
        self._worker = Worker("limits", self._step, RETRY_AFTER)
        self._store: Store | None = None
        super().__init__()

    def start_afresh(self) -> None:
        self._tickets: deque[Ticket] = deque()
        self._writing = threading.RLock()
        self.failure: str | None = None  # why the store could not be written, until it can again

    def add(self, ticket: Ticket) -> None:
        if len(self._tickets) >= MAX_UNSETTLED or (store := active.current()) is None:
            count_drop("writes", self.failure or "limits' usage cannot be stored")
            return
        self._store = store
        store.feeders.add(self)
        self._tickets.append(ticket)
        if self.failure:
            self._worker.nudge()
        elif loops.running() or not self.flush(SETTLE_WAIT):
            self._worker.hurry()

    def write(self, wait: float) -> None:
        """When it returns, all that was added before the call is in the store."""
        notices: list[Notice] = []
        try:
            with acquired(self._writing, wait) as held:
                if not held:
                    raise Busy("the store is busy")
                for _ in range(0, len(self._tickets), TICKETS_PER_WRITE):
                    notices += self._write_some(wait)
        finally:
            _publish(notices)

    def _write_some(self, wait: float) -> list[Notice]:
        tickets = list(islice(self._tickets.copy(), TICKETS_PER_WRITE))
        notices: list[Notice] = []
        with (self._store or active.require()).brief_transaction(wait) as tx:
            _write(tx, tickets)
            now = time.time()
            for ticket in tickets:
                for each in (each for each in ticket.allowances if now < each.end):
                    total = meters.used(tx, each.meter, each.start, each.end)
                    notices += _notices(tx, ticket.call, each, total)
        for _ in tickets:
            self._tickets.popleft()
        self.failure = None
        return notices

    def flush(self, timeout: float) -> bool:
        with suppress(StoreError):
            self.write(timeout)
            return True
        return False

    def hand_over(self, timeout: float) -> None:
        """The store is about to be read or closed. Its writer can spool what is left."""
        if self.flush(min(timeout, SETTLE_WAIT)):
            return
        with acquired(self._writing, SETTLE_WAIT) as held:
            if held and self._store and self._tickets:
                tickets = [self._tickets.popleft() for _ in self._tickets.copy()]
                self._store.later(partial(_write, tickets=tickets))

    def close(self) -> None:
        self.hand_over(SETTLE_WAIT)
        self._worker.stop()

    def _step(self) -> float | None:
        try:
            self.write(ALLOW_AFTER)
        except StoreError:
            return RETRY_AFTER
        self.failure = None
        return None


def _write(tx: Tx, tickets: list[Ticket]) -> None:
    meters.lock(tx, (meter for ticket in tickets for meter in ticket.meters))
    for ticket in tickets:
        for meter, allowance in ticket.meters.items():
            if ticket.hold_id:
                meters.settle(tx, meter, ticket.hold_id, ticket.at, ticket.usage)
            else:
                _add(tx, allowance, ticket.at, ticket.usage)
