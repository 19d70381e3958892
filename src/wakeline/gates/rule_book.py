"""This process's copy of the store's limits and kill switches, so that gates need not read."""

import math
import threading
import time
from typing import TYPE_CHECKING, NamedTuple

from wakeline._runtime.faults import warn_once
from wakeline._runtime.forks import ForkAware
from wakeline._runtime.settings import settings
from wakeline._runtime.state import Part, Stage, runtime
from wakeline._runtime.worker import Worker
from wakeline.pipeline.records import CallRecord, live
from wakeline.schema.enums import RUN_KINDS
from wakeline.schema.errors import StoreError
from wakeline.schema.fleet_rules import Caller, LimitRule, SwitchRule
from wakeline.store import active, rule_tables
from wakeline.store.engine import Mode

if TYPE_CHECKING:
    from wakeline.store import Store

POLL_SECONDS = 0.4
FRESH_FOR = 1.0
READ_WAIT = 2.0
SWITCH_STOP = "switch:"  # with a switch's id, the key of its stop in a run


class Rules(NamedTuple):
    limits: list[LimitRule]
    switches: list[SwitchRule]


class RuleBook(Part, ForkAware):
    """A thread keeps it fresh. A caller reads only at first, or when that thread was frozen."""

    stage = Stage.THREADS

    def __init__(self) -> None:
        self.rules: Rules | None = None  # None while there are none
        self._stored: Rules | None = None  # None until the store has been reached
        self._store: Store | None = None
        self._worker = Worker("rules", self._poll, POLL_SECONDS)
        super().__init__()

    def start_afresh(self) -> None:
        self.fresh_until = -math.inf
        self._reading = threading.RLock()

    def close(self) -> None:
        self._worker.stop(POLL_SECONDS)

    def move_to(self, store: "Store | None") -> None:
        """`instrument()` has chosen a store and a policy. The next call reads them."""
        self._worker.stop(POLL_SECONDS)
        if store is not self._store:
            self._stored = None
        self.fresh_until = -math.inf

    def catch_up(self) -> None:
        with self._reading:
            if time.monotonic() < self.fresh_until:
                return
            store = active.current() if settings.instrumented else active.existing()
            self.read(store)
            if store and not self._worker.nudge():
                self._worker.stop()  # so that the next caller tries again

    def read(self, store: "Store | None") -> None:
        """In an outage, what was last read stands."""
        with self._reading:
            try:
                self._stored, self._store = _read(store), store
            except StoreError as error:
                if self._stored is None:
                    message = "wakeline cannot read the store's limits and kill switches, so none"
                    warn_once("rules", message + " of them holds until it can: %s", error)
            limits, switches = self._stored or ([], [])
            limits = [*limits, *(settings.policy.limits if settings.policy else ())]
            self.rules = Rules(limits, switches) if limits or switches else None
            self.fresh_until = time.monotonic() + FRESH_FOR
            _lift_stops(switches)

    def _poll(self) -> float | None:
        if (store := active.in_use()) is None:
            return None
        try:
            if time.monotonic() < self.fresh_until:
                self.fresh_until = math.inf  # no caller waits for a store that hangs
            self.read(store)
        finally:
            self.fresh_until = min(self.fresh_until, time.monotonic() + FRESH_FOR)
        return POLL_SECONDS


def _read(store: "Store | None") -> Rules:
    if store is None or not store.engine.exists():
        return Rules([], [])
    with store.engine.begin(Mode.READ, READ_WAIT) as tx:
        return Rules(rule_tables.limits(tx), rule_tables.switches(tx))


def _lift_stops(switches: list[SwitchRule]) -> None:
    standing = {SWITCH_STOP + switch.id for switch in switches}
    for run in live.copy().values():
        for key in run.stops.copy():
            if key.startswith(SWITCH_STOP) and key not in standing:
                with run.lock:
                    run.stops.pop(key, None)


def current() -> Rules | None:
    book = runtime.get(RuleBook)
    if time.monotonic() >= book.fresh_until:
        book.catch_up()
    return book.rules


def is_stale() -> bool:
    """Whether `current` would wait for the store."""
    return time.monotonic() >= runtime.get(RuleBook).fresh_until


def changed(store: "Store") -> None:
    """This process has changed a rule, which holds here at once."""
    # A web app may be on another store than the program around it, whose rules must stand.
    if store is active.in_use() and (book := runtime.find(RuleBook)):
        book.read(store)


def caller_of(call: CallRecord) -> Caller:
    agents = [run.agent for run in call.run.lineage] if call.run else []
    if call.kind in RUN_KINDS and not (call.run and call.run.call is call):
        agents.insert(0, call.name)  # its own run has yet to be made
    agents += (call.run.root.call if call.run else call).agents_above
    return Caller(agents, call.labels.user_id, call.labels.custom)


def limits_on(call: CallRecord, rules: Rules | None) -> list[LimitRule]:
    """The limits and shared budgets that count this call."""
    shared = (call.run or call).shared
    if not (rules or shared):
        return []
    limits = [*shared, *(rules.limits if rules else ())]
    if not (limits := [rule for rule in limits if rule.quantities(call.kind)]):
        return []
    caller = caller_of(call)
    return [rule for rule in limits if caller.matches(rule.where)]
