"""`on_decided`: tell one subscriber, in one process, that a blocked run can be continued."""

import asyncio
import contextvars
import inspect
import os
import signal
import threading
import time
import traceback
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from functools import partial
from typing import TYPE_CHECKING

from wakeline._runtime.faults import logger
from wakeline._runtime.forks import ForkAware
from wakeline._runtime.state import runtime
from wakeline.events import bus, loops
from wakeline.events.subscribe import Unsubscribe
from wakeline.gates import rule_book
from wakeline.gates.polling import POLL_SECONDS, Poller
from wakeline.pipeline import publish
from wakeline.pipeline.records import live
from wakeline.schema.enums import RunStatus
from wakeline.schema.errors import ConfigurationError, RunPaused, RunStopped, StoreError
from wakeline.schema.rows import RunRow
from wakeline.store import Store, Tx, active, approvals, deliveries, rule_tables
from wakeline.store import oversight_tables as stored
from wakeline.store import run_table as stored_runs
from wakeline.store.approvals import ApprovalRow
from wakeline.store.deliveries import Delivery

if TYPE_CHECKING:
    from wakeline.schema.oversight import ApprovalRequest

LEASE_SECONDS = 15.0
RETRY_AFTER = (1.0, 2.0, 5.0, 15.0)
AT_ONCE = 8


def on_decided(
    fn: "Callable[[ApprovalRequest], object]", *, agent: str | None = None
) -> Unsubscribe:
    """Call `fn(request)` when a blocked run's last pending request is decided or expires.

    One subscriber in one process is called, on a thread of its own, also if none was running at
    the time. It should continue `request.run_id`. If it raises, it is called up to four more
    times, and then the run escalates. An async `fn` runs on the event loop that subscribed it.
    If a kill switch stops it, it is called again after `enable`.

    `agent` limits it to the outermost runs of that name. Returns a function that unsubscribes.
    """
    if not callable(fn) or inspect.isgeneratorfunction(fn) or inspect.isasyncgenfunction(fn):
        raise ConfigurationError(f"on_decided needs a plain or async function, not {fn!r}")
    if not isinstance(agent, str | None):
        raise ConfigurationError(f"agent must be an agent's name, not {agent!r}")
    active.require()
    subscriber = _Subscriber(fn, agent and agent.casefold())
    watch()
    return subscriber.cancel


def watch() -> None:
    runtime.get(_Continuations).worker.nudge()


class _Subscriber(bus.Subscription):
    def __init__(self, fn: "Callable[[ApprovalRequest], object]", agent: str | None) -> None:
        self.agent, self.pid, self._loop = agent, os.getpid(), loops.running()
        super().__init__(fn, [bus.DECIDED])

    def call(self, request: "ApprovalRequest") -> None:
        work = self.function(request)
        if not inspect.isawaitable(work):
            return
        if self._loop and self._loop.is_running():
            _await_on(self._loop, work)
        else:
            asyncio.run(_awaited(work))


async def _awaited(work: Awaitable[object]) -> None:
    await work


def _await_on(loop: loops.Loop, work: Awaitable[object]) -> None:
    outcome: Future[object] = Future()

    async def run() -> None:
        try:
            outcome.set_result(await work)
        except Exception as error:
            outcome.set_exception(error)

    def cancelled() -> None:
        if not outcome.done():
            outcome.set_exception(asyncio.CancelledError())

    loop.call_soon(partial(loop.spawn, run, cancelled))
    while not wait([outcome], POLL_SECONDS).done and loop.is_running():
        pass
    outcome.result(timeout=POLL_SECONDS)


def _subscribers() -> dict[str | None, _Subscriber]:
    """The first for each agent. A forked child may exit at any time, so it inherits none."""
    everyone = reversed(bus.subscribers.get(bus.DECIDED, ()))
    return {
        each.agent: each
        for each in everyone
        if isinstance(each, _Subscriber) and each.pid == os.getpid()
    }


class _Continuations(Poller, ForkAware):
    def __init__(self) -> None:
        Poller.__init__(self, "continuations")
        ForkAware.__init__(self)

    def start_afresh(self) -> None:
        self._at_work: dict[Delivery, Store] = {}
        self._renewed = time.monotonic()

    def is_wanted(self) -> bool:
        return bool(self._at_work or _subscribers())

    def poll(self, store: Store) -> bool:
        self._renew()
        subscribers, room = _subscribers(), AT_ONCE - len(self._at_work)
        if not (subscribers and room):
            return False
        agents = [] if None in subscribers else list(map(str, subscribers))
        with store.reading(fresh=False) as tx:
            found = deliveries.due(tx, deliveries.CONTINUATIONS, room, agents=agents)
        for each in found:
            self._take(store, each)
        return bool(found)

    def _renew(self) -> None:
        if time.monotonic() - self._renewed > LEASE_SECONDS / 3:
            for held, store in self._at_work.copy().items():
                with store.transaction() as tx:
                    deliveries.renew(tx, held, LEASE_SECONDS)
            self._renewed = time.monotonic()

    def _take(self, store: Store, found: Delivery) -> None:
        with store.transaction() as tx:
            stored_runs.lock(tx, str(found.run_id))
            held = deliveries.lease(tx, found, LEASE_SECONDS)
            if not (held and (ready := _ready(tx, held))):
                return
            run, request = ready
            subscribers = _subscribers()  # they may have changed while the store was busy
            if not (subscriber := subscribers.get(run.agent.casefold()) or subscribers.get(None)):
                deliveries.put_off(tx, held, deliveries.after(0))
                return
            if gave_up := found.attempts > len(RETRY_AFTER):
                reason = (
                    f"the run is still blocked after {found.attempts} calls of on_decided's"
                    f" function; the last {found.failure or 'was cut short'}"
                )
                deliveries.remove(tx, held.id)
                stored.add_escalation(tx, run.id, run.agent, "continuation", reason, time.time_ns())
        if gave_up:
            about = publish.origin(run.id, run.agent, run.labels)
            data = {"source": "continuation", "reason": reason}
            publish.occurred(None, "escalation.raised", data | about)
            return
        work = partial(self._deliver, store, held, partial(subscriber.call, request.record()))
        # No daemon, so that a program which ends lets a continued run finish.
        thread = threading.Thread(
            target=contextvars.Context().run, args=(work,), name="wakeline-decided", daemon=False
        )
        self._at_work[held] = store
        try:
            thread.start()
        except RuntimeError:  # the interpreter is exiting, or is out of threads: the lease runs out
            del self._at_work[held]

    def _deliver(self, store: Store, held: Delivery, call: Callable[[], None]) -> None:
        if hasattr(signal, "pthread_sigmask"):  # or a tool's subprocess would ignore them too
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT, signal.SIGTERM})
        release: Callable[[Tx], None] = partial(deliveries.release, held=held, due_ns=None)
        known = _known_switches()
        try:
            call()
        except RunStopped as stop:
            if isinstance(stop, RunPaused) and stop.disabled:
                logger.warning("run %s will be continued after `wakeline enable`", held.run_id)
                release = partial(_await_enabling, held=held, known=known | _known_switches())
            else:
                release = partial(_after_stop, held=held, stop=stop)
        except BaseException as error:
            release = _retry(held, error)
        try:
            with store.transaction() as tx:
                release(tx)
        except StoreError:
            store.later(release)
        finally:
            self._at_work.pop(held, None)
        if not self.closed:
            self.worker.nudge()


def _retry(held: Delivery, error: BaseException) -> Callable[[Tx], None]:
    # The message is left out, as it may quote content.
    failure = f"raised {type(error).__name__}"
    frames = "".join(traceback.format_tb(error.__traceback__)[2:]).rstrip()
    logger.warning("on_decided's function %s for run %s\n%s", failure, held.run_id, frames)
    again = deliveries.after((*RETRY_AFTER, 0)[held.attempts - 1])
    return partial(deliveries.release, held=held, due_ns=again, failure=failure)


def _after_stop(tx: Tx, held: Delivery, stop: RunStopped) -> None:
    """The run was continued as far as its next stop, unless that came before it was reached."""
    run = stored_runs.get(tx, str(held.run_id))
    if run and str(run.attempt) == held.body and run.status == RunStatus.BLOCKED:
        _retry(held, stop)(tx)
    else:
        deliveries.release(tx, held, None)


def _known_switches() -> set[str]:
    rules = rule_book.current()
    return {switch.id for switch in rules.switches} if rules else set()


def _await_enabling(tx: Tx, held: Delivery, known: set[str]) -> None:
    """`enable` makes it due, unless the switch, which is one of `known`, is lifted already."""
    tx.lock("switches")
    stands = known and known <= {switch.id for switch in rule_tables.switches(tx)}
    deliveries.await_enabling(tx, held, None if stands else deliveries.after(rule_book.FRESH_FOR))


def _ready(tx: Tx, held: Delivery) -> tuple[RunRow, ApprovalRow] | None:
    """The run and its last request, if it is to be continued now. Else put off or drop `held`."""
    run = stored_runs.get(tx, str(held.run_id))
    is_open = run and (
        run.status in ("running", RunStatus.BLOCKED)
        or (run.status, run.reason) == (RunStatus.PAUSED, "disabled")
    )
    if run and is_open and str(run.attempt) == held.body:
        asked = approvals.of_run(tx, run.id)
        requests = [each for each in asked if not (each.cancelled or each.waived)]
        if expiries := [each.expires_ns for each in requests if each.is_pending]:
            deliveries.put_off(tx, held, min(expiries))
            return None
        # A call that waited for its decision has acted on it, and needs no help.
        if waiting := [each for each in requests if run.reason == "cancelled" or not each.used_ns]:
            if run.id in live or stored_runs.is_alive(tx, run.id):
                deliveries.put_off(tx, held, deliveries.after(POLL_SECONDS))
                return None
            return run, max(waiting, key=lambda each: each.decided_ns or each.expires_ns)
    deliveries.remove(tx, held.id)
    return None
