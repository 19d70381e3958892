"""The gate before a tool that must ask first: it asks, waits, and lets the call through once."""

import json
import threading
import time
from contextlib import suppress
from functools import partial
from typing import Any

from wakeline._runtime.faults import warn_once
from wakeline._runtime.interrupts import pass_on
from wakeline._runtime.settings import settings
from wakeline.events import loops
from wakeline.gates import (
    admission,
    answered_calls,
    approval_decisions,
    approval_results,
    approval_state,
    approvers,
    expiries,
    human_waits,
    webhooks,
)
from wakeline.gates.approval_requests import MatchedRequest, Question
from wakeline.pipeline import publish
from wakeline.pipeline.records import CallRecord, Signal
from wakeline.schema.errors import (
    ApprovalDenied,
    ApprovalRequired,
    ConfigurationError,
    InvalidTransition,
    StoreError,
    WakelineError,
)
from wakeline.schema.limits import seconds
from wakeline.schema.oversight import Decision
from wakeline.store import Store, Tx, approvals, deliveries
from wakeline.store import oversight_tables as stored
from wakeline.store import run_table as stored_runs
from wakeline.store.approvals import ApprovalRow

POLL_SECONDS = 0.1
# How long a blocked task holds its exception back for approved calls in other tasks.
GRACE_SECONDS = 60


class ApprovalGate:
    """Once `clear` returns, `replay` holds the call's earlier result, or else it is admitted.

    An admitted call must `close` the gate when it ends.
    """

    def __init__(self, call: CallRecord, question: Question) -> None:
        self.call, self.question, self.run = call, question, question.run
        self.approver = settings.approver
        self.replay: approval_results.Replay | None = None
        self.request: ApprovalRow | None = None
        self.store: Store | None = None  # stays None when the approver works from memory
        self.changes: dict[str, Any] = {}  # the arguments that the person corrected
        self._announced = False  # its request's expiry, when that happened
        self._blocked_on: str | None = None
        self._wait_until = time.monotonic() + seconds("wait", question.rule.wait)
        # An async caller can be cancelled while a thread is still taking a step for it.
        self._stepping = threading.Lock()
        self._gone: BaseException | None = None

    def clear(self) -> None:
        try:
            with approval_state.clock_stopped(self.run):
                while pending := self._step():
                    if self.approver:
                        self._answer(pending, approvers.ask(self.approver, pending.record()))
                        continue
                    while self._still_pending(pending):
                        self._stop_if_waited_out(pending)
                        time.sleep(POLL_SECONDS)
        except BaseException as error:
            self._give_up(error)
            raise

    async def clear_async(self) -> None:
        try:
            with approval_state.clock_stopped(self.run):
                while pending := await self._step_async():
                    if self.approver:
                        decision = await approvers.ask_async(self.approver, pending.record())
                        await loops.in_thread(partial(self._answer, pending, decision))
                        continue
                    while await loops.in_thread(partial(self._still_pending, pending)):
                        # A task group, or the end of the loop, would cancel those other calls.
                        busy = approval_state.others_at_work(self.run, self.call)
                        self._stop_if_waited_out(pending, GRACE_SECONDS if busy else 0)
                        await loops.current().sleep(POLL_SECONDS)
        except (ApprovalRequired, ApprovalDenied, GeneratorExit) as error:
            self._give_up(error)
            raise
        except BaseException as error:
            # The wait for a person is over, so the ledger scans the watched folders.
            self._gone = error
            await loops.clean_up_in_thread(partial(self._give_up, error), error)
            raise

    def keep(self, result: object, *, deferred: bool) -> None:
        """Store the approved call's result. Without one, a continued run asks again."""
        if not (self.store and self.request):
            return
        if kept := approval_results.dump(result, self.question.returns(), deferred=deferred):
            approval_id = self.request.id
            try:
                with self.store.transaction() as tx:
                    approvals.set_result(tx, approval_id, kept)
            except StoreError:
                self.store.later(lambda tx: approvals.set_result(tx, approval_id, kept))

    def close(self) -> None:
        approval_state.release(self.run, self.call)

    async def _step_async(self) -> ApprovalRow | None:
        with approval_state.at_work(self.run, self.call):
            return await loops.in_thread(self._step)

    def _step(self) -> ApprovalRow | None:
        """Act on this call's request if it is decided, else return it."""
        try:
            with self._stepping:
                return None if self._gone else self._advance()
        finally:
            if self._gone:
                self._give_up(self._gone)

    def _advance(self) -> ApprovalRow | None:
        self._check_stops()
        human_waits.begin(self.run, self.call)  # before anyone can see the request
        from_memory = self.request if self.store is None else None
        request, is_new, self.replay = MatchedRequest(from_memory) if from_memory else self._take()
        self.request = request
        if is_new and not request.waived:
            data = {"approval_id": request.id, "tool": request.tool, "reason": request.reason}
            publish.occurred(self.run.call, "approval.requested", data)
        if request.is_pending:
            return request
        self._act_on(request)
        return None

    def _check_stops(self) -> None:
        continued = self.run.root.attempt > 1
        admission.admit(self.call, count=False, despite_approvals=True, replaying=continued)

    def _take(self) -> MatchedRequest:
        try:
            store = self.run.require_store()
            taken = self._take_from(store)
        except StoreError as error:
            if self.approver is None:
                raise StoreError(f"{self.call.name} needs approval, but {error}") from error
            self.store = None
            return self.question.take_from_memory()
        self.store, self.run.root.needs_closing = store, True
        return taken

    def _take_from(self, store: Store) -> MatchedRequest:
        run, question = self.run, self.question
        waiver, digest = question.waiver(), question.digest(store)
        if not (waiver or self.approver or question.rule.wait):
            question.require_match()
        held = self.request.id if self.approver and self.request else None
        with store.transaction() as tx:
            stored_runs.lock(tx, run.root.id)
            # The watcher may not have brought an abort yet, and it watches no run that has ended.
            signals = stored.signals(tx, [each.id for each in run.lineage])
            for each in run.lineage:
                if (signal := signals.get(each.id)) and signal[0] == "abort":
                    raise admission.abort_now(run, each, Signal(*signal))
            taken = question.take(tx, digest, waiver, held)
            self._arrange_deliveries(tx, taken)
            # Before the commit, so that no twin of this call takes the same decision.
            if taken.request.is_pending and self.approver is None:
                self._block_on(taken.request.id)
            else:
                approval_state.mark_passed(run, self.call, taken.request.id)
            run.persist(store, tx)
            if not taken.request.is_pending:
                answered_calls.note(tx, run, self.call, taken.request.id)
        return taken

    def _arrange_deliveries(self, tx: Tx, taken: MatchedRequest) -> None:
        request, root = taken.request, self.run.root
        if taken.is_new and not request.waived:
            deliveries.expect_expiry(tx, root.id, request.id, request.expires_ns)
            webhooks.queue_for(tx, request)
            expiries.watch(request.expires_ns)
        if request.is_pending:
            if self.approver is None:
                deliveries.expect_continuation(tx, root.id, root.attempt, request.expires_ns)
        elif not (request.waived or request.decided_ns or request.used_ns):
            self._announced = not deliveries.take_expiry(tx, request.id)

    def _block_on(self, approval_id: str | None) -> None:
        if self._blocked_on and self._blocked_on != approval_id:
            approval_state.unblock(self.run, self._blocked_on)
        self._blocked_on = approval_id
        if approval_id:
            approval_state.block(self.run, approval_id)

    def _act_on(self, request: ApprovalRow) -> None:
        self._block_on(None)
        approval_state.unblock(self.run, request.id)
        human_waits.end(self.run, self.call)
        approval_state.publish_status(self.run)
        if request.used_ns is None:
            approval_decisions.publish_at_gate(self.run.call, request, announced=self._announced)
        if not request.granted:
            note = f": {request.note}" if request.note else ""
            raise ApprovalDenied(
                request.refusal + note, run_id=request.run_id, approval_id=request.id
            )
        if request.corrections:
            self._correct(request, json.loads(request.corrections))
        self.call.approval_id, self.call.notified = request.id, not request.waived
        if self.replay:
            self.run.withdraw(self.call)
            self.close()
        else:
            admission.admit(self.call, count=not self.call.counted, despite_approvals=True)
            self.call.goes_ahead = True

    def _correct(self, request: ApprovalRow, changes: dict[str, Any]) -> None:
        """What was approved is the corrected call, so the original never runs in its place."""
        refusal = ApprovalDenied(
            f"{request.tool} was approved with corrected arguments that it does not accept",
            run_id=request.run_id,
            approval_id=request.id,
        )
        if self.question.parameters is None:
            raise refusal
        try:
            self.question.parameters.correct(changes)
        except Exception as error:  # from the tool's own validators
            pass_on()
            raise refusal from error
        self.changes = changes

    def _still_pending(self, request: ApprovalRow) -> bool:
        self._check_stops()
        if self.store and self.question.rule.wait:
            with suppress(StoreError), self.store.reading(fresh=False) as tx:
                return approvals.resolve(tx, request.id).is_pending
        return True

    def _stop_if_waited_out(self, request: ApprovalRow, grace: float = 0) -> None:
        if time.monotonic() < self._wait_until + grace:
            if self.question.rule.wait:
                approval_state.publish_status(self.run)
            return
        if self.question.unreadable and self.store:
            self.store.later(lambda tx: approvals.cancel(tx, request.id))
            self.question.require_match()
        message = (
            f"{request.tool} needs approval: decide with `wakeline approve {request.id[:8]}`"
            f" or `deny`, then continue with context(run_id={request.run_id!r})"
        )
        stop = ApprovalRequired(message, run_id=request.run_id, approval_id=request.id)
        raise approval_state.stop_for(self.run, self.call, stop)

    def _answer(self, request: ApprovalRow, decision: Decision) -> None:
        try:
            self._record(request, decision)
        except ConfigurationError:
            self._record(request, approvers.denial("the approver's correction is not valid"))

    def _record(self, request: ApprovalRow, decision: Decision) -> None:
        changes = decision.arguments if decision.approved else None
        verdict = (decision.approved, decision.by, decision.note, changes)
        if self.store:
            try:
                # If someone else decided first, or it expired, the next step finds that.
                with suppress(InvalidTransition), self.store.transaction() as tx:
                    approval_decisions.record(tx, request.id, *verdict)
                return
            except StoreError as error:
                warn_once("approver", "The approver's decisions are not being stored: %s", error)
                self.store.later(lambda tx: approvals.cancel(tx, request.id))
                self.store = None
        if request.is_pending:
            self.request = approval_decisions.decided(request, *verdict)

    def _give_up(self, error: BaseException) -> None:
        """The tool will not run. If a thread is taking a step, that thread does this after it."""
        self._gone = error
        if not self._stepping.acquire(blocking=False):
            return
        try:
            request, self.request = self.request, None
            # A denial with no approval's id is a kill switch's, and leaves the approval unused.
            if request and not (
                isinstance(error, ApprovalRequired | ApprovalDenied) and error.approval_id
            ):
                self._hand_back(request, cancelled=not isinstance(error, WakelineError))
            human_waits.end(self.run, self.call, error)
            self.close()
        finally:
            self._stepping.release()

    def _hand_back(self, request: ApprovalRow, *, cancelled: bool) -> None:
        store = self.store
        if request.granted and not self.replay:
            self.call.approval_id = None
            self.run.withdraw(self.call)
            if store:
                store.later(lambda tx: approvals.set_used(tx, request.id, None))
        elif cancelled and self.run.root.stops:
            return  # another call's stop cancelled it, so its request stands with the run
        elif cancelled and store and self.run.root.attempt == 1:  # else the run blocks again
            store.later(lambda tx: approvals.cancel(tx, request.id))
        self._block_on(None)
        approval_state.unmark_passed(self.run, request.id)
