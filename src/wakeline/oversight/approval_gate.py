"""The gate before a tool that must ask first.

A call takes the oldest request for the same run, tool and arguments that the run has not got
past yet. That one rule gives single use, no second request while one is pending, and replay.
"""

import asyncio
import json
import os
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from wakeline.diagnostics.faults import warn_once
from wakeline.oversight import approvers, decisions, gates, results, waiting
from wakeline.oversight.watcher import watcher
from wakeline.runs import announce, content
from wakeline.runs.execution import Execution
from wakeline.runs.run import LiveRun
from wakeline.runs.settings import settings
from wakeline.runs.within import store_of
from wakeline.schema.enums import ApprovalStatus
from wakeline.schema.errors import (
    ApprovalDenied,
    ApprovalRequired,
    InvalidTransition,
    RunStopped,
    StoreError,
    WakelineError,
)
from wakeline.schema.limits import Approval, seconds
from wakeline.schema.oversight import Decision
from wakeline.store import Store, Tx, approvals
from wakeline.store import runs as stored_runs
from wakeline.store.approvals import ApprovalRow

POLL_SECONDS = 0.1
LONGEST_EXPIRY_SECONDS = 100 * 365 * 24 * 3600
UNKNOWN_OUTCOME = (
    "an earlier approved call with these arguments started but left no result,"
    " so it may already have taken effect"
)


class ApprovalGate:
    """Once `clear` returns, the call is admitted, or `replay` holds its earlier result."""

    def __init__(
        self,
        call: Execution,
        run: LiveRun,
        rule: Approval,
        reason: str,
        arguments: Mapping[str, Any],
        returns: Callable[[], Any],
    ) -> None:
        self.call, self.run, self.rule, self.reason = call, run, rule, reason
        self.arguments, self.returns = arguments, returns
        self.approver = settings.approver
        self.replay: tuple[Any] | None = None
        self.request: ApprovalRow | None = None
        self.store: Store | None = None  # stays None when the approver works from memory
        self._blocked_on: str | None = None
        self._wait_until = time.monotonic() + seconds("wait", rule.wait)
        # An async caller can be cancelled while a thread is still taking a step for it.
        self._stepping = threading.Lock()
        self._withdrawn = False

    def clear(self) -> None:
        try:
            with waiting.clock_stopped(self.run):
                while pending := self._step():
                    if self.approver:
                        self._answer(pending, approvers.ask(self.approver, pending.record()))
                    else:
                        while self._still_pending(pending):
                            time.sleep(POLL_SECONDS)
        except BaseException as error:
            self._give_up(error)
            raise

    async def clear_async(self) -> None:
        try:
            with waiting.clock_stopped(self.run):
                while pending := await asyncio.to_thread(self._step):
                    if self.approver:
                        decision = await approvers.ask_async(self.approver, pending.record())
                        await asyncio.to_thread(self._answer, pending, decision)
                    else:
                        while await asyncio.to_thread(self._still_pending, pending):
                            await asyncio.sleep(POLL_SECONDS)
        except BaseException as error:
            self._give_up(error)
            raise

    def keep(self, result: object) -> None:
        """Store the approved call's result. Without one, a continued run asks again."""
        if self.store and self.request and (kept := results.dump(result, self.returns())):
            approval_id = self.request.id
            try:
                with self.store.transaction() as tx:
                    approvals.set_result(tx, approval_id, kept)
            except StoreError:
                self.store.later(lambda tx: approvals.set_result(tx, approval_id, kept))

    def _step(self) -> ApprovalRow | None:
        """Act on this call's request if it is decided, else return it."""
        with self._stepping:
            if self._withdrawn:
                return None
            self._check_stops()
            before = self.request
            if before and self.store is None:
                request, is_new = before, False
            else:
                request, is_new = self._take_request()
            self.request = request
            if is_new and not request.waived:
                data = {"approval_id": request.id, "tool": request.tool, "reason": request.reason}
                announce.occurred(self.run.call, "approval.requested", data)
            if request.status is ApprovalStatus.PENDING:
                return request
            self._act_on(request)
            return None

    def _check_stops(self) -> None:
        continued = self.run.root.attempt > 1
        gates.admit(self.call, count=False, despite_approvals=True, replaying=continued)

    def _take_request(self) -> tuple[ApprovalRow, bool]:
        waiver = self._waiver()
        try:
            store = store_of(self.run)
            digest = self._digest(store)
            with store.transaction() as tx:
                stored_runs.lock(tx, self.run.root.id)
                found = self._find_or_add(tx, digest, waiver)
                self.run.persist(store, tx)
        except StoreError as error:
            if self.approver is None:
                raise StoreError(f"{self.call.name} needs approval, but {error}") from error
            self.store, self.replay = None, None
            return self._new_request("", self.reason), True
        self.store, self.run.root.untidy = store, True
        watcher.ensure()
        return found

    def _digest(self, store: Store) -> str:
        try:
            return content.digest(dict(self.arguments), store.key, exact=True)
        except ValueError as error:
            problem = f"an approval cannot be tied to the arguments of {self.call.name}: {error}"
            raise WakelineError(problem) from error

    def _find_or_add(self, tx: Tx, digest: str, waiver: str | None) -> tuple[ApprovalRow, bool]:
        run, reason, request = self.run, self.reason, None
        held = self.request.id if self.approver and self.request else None
        for row in approvals.matching(tx, run.root.id, self.call.name, digest):
            if row.id in run.root.passed and row.id != held:
                continue
            # Any worker can write a waiver, so only one that this call has just earned counts.
            if row.waived and not row.used_ns:
                continue
            if row.granted and row.used_ns:
                self.replay = results.load(row.result, self.returns())
                if self.replay is None:
                    approvals.supersede(tx, row.id)
                    reason, waiver = UNKNOWN_OUTCOME, None
                    continue
            request = row
            break
        is_new = request is None
        if request is None:
            request = self._new_request(digest, waiver or reason)._replace(waived=int(bool(waiver)))
            approvals.add(tx, request)
        pending = request.status is ApprovalStatus.PENDING
        if not pending and request.used_ns is None:
            approvals.set_used(tx, request.id, time.time_ns())
        if pending and self.approver is None:
            self._block_on(request.id)
        else:
            waiting.pass_by(run, request.id)
        return request, is_new

    def _waiver(self) -> str | None:
        needed = self.rule.until_trust
        if needed is None or any(run.scores.is_high for run in self.run.lineage):
            return None
        earned = self.run.scores.confirmed_trust()
        return f"trust of {earned:.2f} has reached {needed:g}" if earned >= needed else None

    def _new_request(self, digest: str, reason: str) -> ApprovalRow:
        now = time.time_ns()
        lifetime = min(seconds("expires", self.rule.expires), LONGEST_EXPIRY_SECONDS)
        shown = content.redacted(dict(self.arguments))
        return ApprovalRow(
            id=os.urandom(16).hex(),
            run_id=self.run.root.id,
            caller_id=self.run.id,
            agent=self.run.agent,
            tool=self.call.name,
            digest=digest,
            arguments=json.dumps(shown if isinstance(shown, dict) else {"arguments": shown}),
            reason=reason,
            requested_ns=now,
            expires_ns=now + int(lifetime * 1e9),
        )

    def _block_on(self, approval_id: str | None) -> None:
        if self._blocked_on and self._blocked_on != approval_id:
            waiting.unblock(self.run, self._blocked_on)
        self._blocked_on = approval_id
        if approval_id:
            waiting.block(self.run, approval_id)

    def _act_on(self, request: ApprovalRow) -> None:
        self._block_on(None)
        waiting.unblock(self.run, request.id)
        waiting.tell(self.run)
        if request.used_ns is None:
            decisions.announce_at_gate(self.run.call, request)
        if not request.granted:
            note = f": {request.note}" if request.note else ""
            raise ApprovalDenied(
                request.refusal + note, run_id=request.run_id, approval_id=request.id
            )
        self.call.approval_id, self.call.notified = request.id, not request.waived
        if self.replay:
            gates.withdraw(self.call)
            return
        try:
            gates.admit(self.call, count=not self.call.counted, despite_approvals=True)
        except RunStopped:
            # The tool never ran, so the approval is still good if the run is continued.
            waiting.unpass(self.run, request.id)
            if self.store:
                self.store.later(lambda tx: approvals.set_used(tx, request.id, None))
            raise

    def _still_pending(self, request: ApprovalRow) -> bool:
        self._check_stops()
        waited_out = time.monotonic() >= self._wait_until
        if self.store and self.rule.wait:
            with suppress(StoreError), self.store.reading(fresh=False) as tx:
                status = approvals.resolve(tx, request.id).status
                # Only an abort cancels it, and the watcher is about to bring that.
                if status not in (ApprovalStatus.PENDING, ApprovalStatus.CANCELLED):
                    return False
        if not waited_out:
            waiting.tell(self.run)
            return True
        message = (
            f"{request.tool} needs approval: decide with `wakeline approve {request.id[:8]}`"
            f" or `deny`, then continue with context(run_id={request.run_id!r})"
        )
        stop = ApprovalRequired(message, run_id=request.run_id, approval_id=request.id)
        raise waiting.stop_for(self.run, stop)

    def _answer(self, request: ApprovalRow, decision: Decision) -> None:
        verdict = (decision.approved, decision.by, decision.note)
        if self.store:
            try:
                # If someone else decided first, or it expired, the next step finds that.
                with suppress(InvalidTransition), self.store.transaction() as tx:
                    decisions.record(tx, request.id, *verdict)
                return
            except StoreError as error:
                warn_once("approver", "The approver's decisions are not being stored: %s", error)
                self.store.later(lambda tx: approvals.cancel(tx, request.id))
                self.store = None
        if request.status is ApprovalStatus.PENDING:
            self.request = decisions.decided(request, *verdict)

    def _give_up(self, error: BaseException) -> None:
        if isinstance(error, ApprovalRequired):
            return
        with self._stepping:
            self._withdrawn = True
            self._block_on(None)
            # After a pause or an outage the request still stands; after a cancellation it does not.
            if self.store and self.request and not isinstance(error, WakelineError):
                approval_id = self.request.id
                self.store.later(lambda tx: approvals.cancel(tx, approval_id))


def why_ask(rule: Approval, arguments: Mapping[str, Any]) -> str | None:
    """The reason that this call needs approval, or None if it does not."""
    reason = "this tool always needs approval"
    if rule.when is not None:
        try:
            if not rule.when(dict(arguments)):
                return None
            reason = "its arguments match the approval rule"
        except Exception as error:
            reason = f"the approval rule raised {type(error).__name__}"
    if rule.until_trust is None:
        return reason
    until = f"needs approval until the agent's trust is {rule.until_trust:g} and its risk not high"
    return f"this tool {until}" if rule.when is None else f"{reason}, and it {until}"
