"""What an approval request does to the state of a run and its ancestors."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy

from wakeline.events import loops
from wakeline.gates import admission
from wakeline.pipeline import publish, scope
from wakeline.pipeline.records import CallRecord, LiveRun, live
from wakeline.schema.enums import RunStatus
from wakeline.schema.errors import ApprovalRequired


@contextmanager
def clock_stopped(run: LiveRun) -> Iterator[None]:
    """Time spent waiting for a person counts against no budget, no risk and no timeout."""
    around = scope.current()
    held_up: list[LiveRun | CallRecord] = [*run.lineage, *(around.outwards() if around else ())]
    with run.lock:
        for each in held_up:
            each.waiting += 1
            each.waiting_since_ns = each.waiting_since_ns or run.call.now_ns()
    try:
        yield
    finally:
        with run.lock:
            for each in held_up:
                each.waiting -= 1
                if not each.waiting:
                    each.waited_ns += run.call.now_ns() - each.waiting_since_ns
                    each.waiting_since_ns = 0


def block(run: LiveRun, approval_id: str) -> None:
    with run.lock:
        for each in run.lineage:
            each.blocked_on.add(approval_id)
            _restate(each)


def unblock(run: LiveRun, approval_id: str) -> None:
    """Lift the block and its sticky stop, also from siblings that ran into it."""
    with run.lock:
        if approval_id not in run.root.blocked_on:
            return
        for each in (*run.lineage, *live.copy().values()):
            if each.root is run.root:
                each.blocked_on.discard(approval_id)
                each.stops.pop(approval_id, None)
                _restate(each)
    run.save()


def _restate(run: LiveRun) -> None:
    if not run.call.ended_ns:
        blocked = (RunStatus.BLOCKED, "approval_required")
        run.status, run.reason = blocked if run.blocked_on else (RunStatus.RUNNING, None)


def stop_for(run: LiveRun, call: CallRecord, stop: ApprovalRequired) -> ApprovalRequired:
    """Make the stop sticky, also in the approved calls around `call`, and return one to raise."""
    with run.lock:
        for each in call.outwards():
            each.goes_ahead = False
        admission.hold_stop(run, stop.approval_id, stop, up_to=run.root)
    return copy(stop)


@contextmanager
def at_work(run: LiveRun, call: CallRecord) -> Iterator[None]:
    """While the call takes a step at its gate, and from then on if that lets it through."""
    run.root.at_work[call] = loops.current().current_task()
    try:
        yield
    finally:
        if not call.goes_ahead:
            run.root.at_work.pop(call, None)


def others_at_work(run: LiveRun, call: CallRecord) -> bool:
    """Whether there are calls in other tasks to wait for. Inside one, waiting could deadlock."""
    busy, here = run.root.at_work.copy(), loops.current().current_task()
    if any(each in busy for each in call.outwards()):
        return False
    return any(task is not here for task in busy.values())


def release(run: LiveRun, call: CallRecord) -> None:
    """The call has ended, or will not run."""
    with run.lock:
        call.goes_ahead = False
        run.root.in_use.pop(call, None)
        run.root.at_work.pop(call, None)


def mark_passed(run: LiveRun, call: CallRecord, approval_id: str) -> None:
    with run.lock:
        run.root.in_use[call] = approval_id
        for each in run.lineage:
            each.passed.add(approval_id)


def unmark_passed(run: LiveRun, approval_id: str) -> None:
    with run.lock:
        for each in run.lineage:
            each.passed.discard(approval_id)


def publish_status(run: LiveRun) -> None:
    for each in run.lineage:
        publish.run_status(each)
