"""The checks made before an execution starts: signals, kill switches, budgets and limits.

No check is contained. Only a call that a limit covers waits for the store.
"""

from copy import copy
from functools import partial

from wakeline._runtime.diagnostics import GOVERNANCE
from wakeline._runtime.faults import contained
from wakeline._runtime.settings import settings
from wakeline.events import loops
from wakeline.gates import budgets, human_waits, kill_switch, rule_book, watcher
from wakeline.pipeline import assumed_usage, diagnostic_log, observers, publish
from wakeline.pipeline.records import CallRecord, LiveRun, Signal
from wakeline.schema.enums import MODEL, RUN_KINDS
from wakeline.schema.errors import ApprovalRequired, RunAborted, RunPaused, RunStopped
from wakeline.schema.fleet_rules import LimitRule, SharedBudget

# When a run has several stops, the first of these wins, and any of them beats an approval.
PRECEDENCE = ("abort", "budget", "pause")


def admit(
    execution: CallRecord,
    *,
    count: bool = True,
    despite_approvals: bool = False,
    replaying: bool = False,
) -> None:
    """Raise `RunStopped`, or count the call and reserve for it, in its runs and its limits.

    A call with an approval of its own goes ahead `despite_approvals` that block its run, and so do
    the calls inside it. One that may be `replaying` an earlier result would use up no tool call.
    """
    if execution.admitted:
        execution.admitted = False
        return
    if execution.labels.parent_run_id:
        _join_parent(execution)
    rules = rule_book.current()
    if rules is None and not (execution.run or execution).shared:
        _admit_to_run(execution, count, despite_approvals, replaying)
        return
    if not settings.instrumented:
        observers.need_patches()
    check_switches(execution, replaying=replaying)
    _admit_to_run(execution, count, despite_approvals, replaying)
    if count and (limits := rule_book.limits_on(execution, rules)):
        _admit_to_limits(execution, limits)


def _join_parent(execution: CallRecord, *, may_read: bool = True) -> bool:
    """A call outside any run has no run to inherit for it. False if that needs a read."""
    if execution.run or execution.kind in RUN_KINDS:
        return True
    from wakeline.gates import remote_parents

    return remote_parents.join_call(execution, may_read=may_read)


def check_switches(execution: CallRecord, *, replaying: bool = False) -> None:
    """A result that is replayed runs no tool, so a tool's switch lets that be tried."""
    rules, run = rule_book.current(), execution.run
    switch = kill_switch.covering(execution, rules.switches) if rules and rules.switches else None
    if switch is None or (replaying and switch.kind == "tool"):
        return
    stop: RunStopped | None = None
    if run is not None:
        with run.lock:
            if switch.kind != "tool":
                paused = kill_switch.pause(execution, switch)
                hold_stop(run, rule_book.SWITCH_STOP + switch.id, paused, up_to=run.root)
            stop = standing_stop(run, despite_approvals=True)
        human_waits.note_stop(run, execution, stop)
    if stop is not None:
        raise copy(stop)
    raise (kill_switch.denial if switch.kind == "tool" else kill_switch.pause)(execution, switch)


def _admit_to_limits(execution: CallRecord, limits: list[LimitRule]) -> None:
    from wakeline.gates import metering  # a program with no limits is spared it

    run = execution.run
    if execution.kind is MODEL:
        budgets.make_room_in_limits(run)
    try:
        if (refusal := metering.reserve(execution, limits)) is None:
            return
    except BaseException:
        _withdraw(execution)
        raise
    _withdraw(execution)
    (rule, key, *_), stop = refusal.allowance, refusal.error
    # It stops the runs that are wholly this key's. One that serves several tenants goes on.
    for each in run.lineage if run else ():
        if isinstance(rule, SharedBudget) and rule not in each.shared:
            break
        caller = rule_book.caller_of(each.call)
        if not (caller.matches(rule.where) and rule.key_of(caller) == key):
            break
        with each.lock:
            each.stops.setdefault("budget", stop)
    subject = metering.subject_of(execution)
    publish.occurred(subject, "budget.exceeded", refusal.data)
    source = "limit" if stop.name else "budget"
    if refusal.is_first and run:
        publish.escalation(run, source, str(stop))
    elif refusal.is_first:
        publish.occurred(subject, "escalation.raised", {"source": source, "reason": str(stop)})
    raise copy(stop)


def _withdraw(execution: CallRecord, _: object = None) -> None:
    if execution.run:
        execution.run.withdraw(execution)
    if execution.ticket:
        execution.ticket.release()


def count_ungated(execution: CallRecord) -> None:
    """A call that passed no gate, such as another instrumentor's, has ended. Limits count it."""
    with contained("counting a call against its limits"):
        is_uncounted = execution.billable and not execution.metered
        if is_uncounted and execution.labels.parent_run_id:
            _join_parent(execution)
        if is_uncounted and (limits := rule_book.limits_on(execution, rule_book.current())):
            from wakeline.gates.metering import Ticket

            execution.ticket = Ticket(execution, limits)
            execution.ticket.settle()


def _admit_to_run(
    execution: CallRecord, count: bool, despite_approvals: bool, replaying: bool
) -> None:
    """One step under the run's lock."""
    run = execution.run
    for tap in execution.labels.taps:
        if tap.aborted:
            raise RunAborted(
                "the stream() around this call was cancelled", run_id=run.id if run else ""
            )
    if run is None:
        return
    if run.root.asks_parent:
        watcher.follow_parent(run)
    guess = assumed_usage.guess(execution) if count and execution.kind is MODEL else None
    if guess and run.root.reserved_calls:
        budgets.make_room(run, execution, guess)
    overrun = None
    with run.lock:
        for each in run.lineage:
            if each.signal or each.stops or each.budget:
                stop = _stop_for(run, execution, despite_approvals)
                if stop is None and (overrun := budgets.overrun(execution, guess, replaying)):
                    stop = hold_stop(run, "budget", overrun.error, up_to=overrun.run)
                break
        else:
            stop = None
        if stop is None and count:
            run.count(execution)
            if guess:
                budgets.reserve(run, execution, guess)
    if GOVERNANCE.on:
        diagnostic_log.gate(execution, run, stop)
    if stop is None:
        if run.root.stopped_in:
            human_waits.note_at_work(run)
        return
    human_waits.note_stop(run, execution, stop)
    if overrun:
        publish.occurred(overrun.run.call, "budget.exceeded", overrun.data)
        publish.escalation(overrun.run, "budget", str(stop))
    # A copy, since raising one object again and again would grow its traceback.
    stop = copy(stop)
    if run.root.call.ended_ns:
        stop.args = (
            f"{stop}. Run {run.root.id} has ended, but it started this task. If the task is a"
            " worker that serves others, start it inside wakeline.context(detached=True).",
        )
    raise stop


def check_stops(execution: CallRecord) -> None:
    """Raise `RunStopped` if the run of a call that was admitted has been stopped since."""
    if (run := execution.run) is None:
        return
    with run.lock:
        stop = _stop_for(run, execution, despite_approvals=False)
    if stop is not None:
        human_waits.note_stop(run, execution, stop)
        raise copy(stop)


async def prepare(execution: CallRecord, *, despite_approvals: bool = False) -> None:
    """Await it before `admit`, to do on a thread what would wait for the store or the disk."""
    if execution.labels.parent_run_id and not _join_parent(execution, may_read=not loops.running()):
        await loops.in_thread(partial(_join_parent, execution))
    if rule_book.is_stale() and loops.running():
        await loops.in_thread(rule_book.current)
    rules = rule_book.current()
    if rule_book.limits_on(execution, rules) and loops.running():
        execution.take_over()
        await loops.in_thread(partial(admit, execution), undo=partial(_withdraw, execution))
        execution.admitted = True
        return
    # Where a standstill starts or ends, the ledger scans.
    if not observers.standstills or (run := execution.run) is None:
        return

    def note_standstill() -> None:
        with run.lock:
            stop = _stop_for(run, execution, despite_approvals)
        if stop is None:
            human_waits.note_at_work(run)
        else:
            human_waits.note_stop(run, execution, stop)

    may_turn = run.root.stopped_in or any(each.signal or each.stops for each in run.lineage)
    if may_turn and loops.running():
        await loops.in_thread(note_standstill)


def _stop_for(run: LiveRun, execution: CallRecord, despite_approvals: bool) -> RunStopped | None:
    if run.root.stops and not despite_approvals:
        despite_approvals = any(outer.goes_ahead for outer in execution.outwards())
    return standing_stop(run, despite_approvals=despite_approvals)


def hold_stop(run: LiveRun, key: str, stop: RunStopped, *, up_to: LiveRun) -> RunStopped:
    for each in run.lineage:
        each.stops.setdefault(key, stop)
        if each is up_to:
            break
    return stop


def abort_now(run: LiveRun, aborted: LiveRun, signal: Signal) -> RunStopped:
    """Stop `run` for the abort of `aborted`, which is itself or an ancestor."""
    because = f": {signal.reason}" if signal.reason else ""
    stop = RunAborted(f"run {aborted.id} was aborted{because}", run_id=aborted.id)
    with run.lock:
        aborted.signal = signal
        return copy(hold_stop(run, "abort", stop, up_to=aborted))


def standing_stop(run: LiveRun, *, despite_approvals: bool = False) -> RunStopped | None:
    """The stop that holds for `run` now, from a signal or an earlier gate. Needs the lock."""
    for each in run.lineage:
        if each.signal and each.signal.action == "abort":
            return abort_now(run, each, each.signal)
        if each.signal:
            # Only the outermost run can be continued, so a pause reaches up to it.
            message = (
                f"run {each.signal.reason or each.id} is paused: lift that with `wakeline resume`,"
                f" then continue with context(run_id={run.root.id!r})"
            )
            paused = RunPaused(message, run_id=run.root.id)
            hold_stop(run, "pause", paused, up_to=run.root)
    held = [(key, stop, each) for each in run.lineage for key, stop in each.stops.items()]
    if despite_approvals:
        held = [found for found in held if not isinstance(found[1], ApprovalRequired)]
    if not held:
        return None
    key, stop, owner = min(held, key=lambda found: rank(found[0]))
    return hold_stop(run, key, stop, up_to=owner)


def rank(key: str) -> int:
    if key.startswith(rule_book.SWITCH_STOP):
        key = "pause"
    return PRECEDENCE.index(key) if key in PRECEDENCE else len(PRECEDENCE)
