"""Which approval request a call belongs to.

A call takes the oldest request for the same run, tool and arguments that the run has not got
past yet. That one rule gives single use, no second request while one is pending, and replay.
"""

import json
import math
import os
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from wakeline._runtime.interrupts import pass_on
from wakeline.content import fingerprints, rendering
from wakeline.content.closures import Captured
from wakeline.gates import answered_calls, approval_results, corrections
from wakeline.gates.approval_variables import Variables
from wakeline.pipeline import run_scores
from wakeline.pipeline.records import LiveRun
from wakeline.schema import labels
from wakeline.schema.errors import WakelineError
from wakeline.schema.limits import Approval, seconds
from wakeline.store import Store, Tx, approvals
from wakeline.store.approvals import ApprovalRow

LONGEST_EXPIRY_SECONDS = 100 * 365 * 24 * 3600
UNKNOWN_OUTCOME = (
    "an earlier approved call with these arguments started but left no result,"
    " so it may already have taken effect"
)
ANOTHER_CALL = "another tool of this name, other captured values or other types"
UNKNOWN_PAST = "the store is down, so an earlier attempt at this run may have made this call"


class MatchedRequest(NamedTuple):
    request: ApprovalRow
    is_new: bool = False
    replay: approval_results.Replay | None = None


class Identity(NamedTuple):
    """What tells a tool from another of its name."""

    namespace: tuple[str, ...] = ()  # or its server
    origin: tuple[object, ...] = ()  # its function, its class, its server's address
    bound: Mapping[str, Any] = {}  # by `functools.partial`
    by_class: tuple[str, ...] = ()  # the parameters whose values are not compared
    captured: Captured | None = None


@dataclass
class Question:
    """May `run` call `tool` with these `arguments`? `returns` gives the tool's return type."""

    run: LiveRun
    tool: str
    arguments: Mapping[str, Any]
    returns: Callable[[], Any]
    rule: Approval
    reason: str
    labels: Mapping[str, str]
    identity: Identity = field(default_factory=Identity, kw_only=True)
    parameters: corrections.Parameters | None = field(default=None, kw_only=True)
    after_json: bool = field(default=False, kw_only=True)  # its arguments may be from saved state
    # An argument cannot be read, so no later call can be matched to this one's request.
    unreadable: fingerprints.UnreadableArgument | None = field(default=None, init=False)
    _by_class: set[str] = field(default_factory=set, init=False)
    _variables: Variables = field(default=Variables(0, {}, {}), init=False)
    _own_digest: str = field(default="", init=False)

    def digest(self, store: Store) -> str:
        if not self.unreadable:
            tool, key = [self.identity.namespace, self.identity.origin], store.lasting_key()
            try:
                text, by_class = fingerprints.fingerprint(tool, self.arguments, key)
                self._by_class = set(by_class)
                self._read_variables(key)
                return text
            except fingerprints.UnreadableArgument as error:
                self.unreadable, self._own_digest = error, os.urandom(16).hex()
        return self._own_digest

    def _read_variables(self, key: bytes) -> None:
        captured = self.identity.captured
        exact, unmarked = (
            {name: fingerprints.of_variable(v, key, self._by_class) for name, v in values.items()}
            for values in ((captured.compared, captured.unmarked) if captured else ({}, {}))
        )
        self._variables = Variables(self.run.root.attempt, exact, exact | unmarked)

    def require_match(self) -> None:
        """Call it before leaving the request for a later call to take."""
        if error := self.unreadable:
            raise WakelineError(
                f"an approval of {self.tool} cannot be tied to its argument {error.argument!r}:"
                f" {error}. Or decide while the call waits, with Approval(wait=...) or an approver"
            )

    def waiver(self) -> str | None:
        """Why nobody needs to be asked, if the agent has earned that."""
        needed = self.rule.until_trust
        if needed is None or any(run.scores.is_high for run in self.run.lineage):
            return None
        earned = run_scores.confirmed_trust(self.run)
        return f"trust of {earned:.2f} has reached {needed:g}" if earned >= needed else None

    def take(self, tx: Tx, digest: str, waiver: str | None, held: str | None) -> MatchedRequest:
        """Find or add the request, and use it up if it is decided. `held` is this call's own."""
        root, reason = self.run.root, self.reason
        alike = approvals.matching(tx, root.id, self.tool, fingerprints.of_arguments(digest))
        answered_calls.pass_over(tx, root, alike)
        same = self._covering(alike, digest)
        variables = self._variables
        if not same and (others := [row for row in alike if row.id not in root.passed]):
            variables, why = self._set_apart(others, digest)
            reason += f"; {why}"
        for row in same:
            if row.id in root.passed and row.id != held:
                continue
            # Any worker can write a waiver, so only one that this call has just earned counts.
            if row.waived and not row.used_ns:
                continue
            if not (row.granted and row.used_ns):
                return MatchedRequest(_used(tx, row))
            if replay := approval_results.load(row.result, self.returns()):
                return MatchedRequest(row, replay=replay)
            approvals.supersede(tx, row.id)
            reason, waiver = UNKNOWN_OUTCOME, None
        kept = json.dumps(self._variables if waiver else variables)
        request = self._request(digest, waiver or reason)
        request = request._replace(waived=int(bool(waiver)), variables=kept)
        approvals.add(tx, request)
        return MatchedRequest(_used(tx, request), is_new=True)

    def _covering(self, alike: list[ApprovalRow], digest: str) -> list[ApprovalRow]:
        """The requests for this very call, or else for it as an earlier attempt made it."""
        mine, passed = self._variables, self.run.root.passed
        # A request from before one that the run has passed is for a call that it no longer makes.
        start = max((i + 1 for i, row in enumerate(alike) if row.id in passed), default=0)
        for rows, agrees in (alike, mine.equal), (alike[start:], mine.continue_from):
            rows = [row for row in rows if agrees(mine.of(row))]
            for lenient in False, self.after_json:
                if same := [
                    row
                    for row in rows
                    if fingerprints.agree(row.digest, digest, after_json=lenient)
                ]:
                    return same
        return []

    def _set_apart(self, others: list[ApprovalRow], digest: str) -> tuple[Variables, str]:
        """What a new request is tied to, and why the `others` with its arguments do not serve."""
        mine = self._variables
        own = [r for r in others if fingerprints.agree(r.digest, digest, after_json=True)]
        changed = sorted(mine.changed(mine.of(own[-1]))) if own else []
        why = f"another value of {', '.join(changed)}" if changed else ANOTHER_CALL
        why = f"an earlier request had like arguments, but {why}"
        if any(row.granted and row.used_ns for row in others):
            why += ", and that call has been made"
        # Tied to these again, it would be decided in vain again, and the run could never finish.
        in_vain = [mine.of(row) for row in own if row.decided_ns and not row.used_ns]
        if moving := sorted(mine.never_alike(in_vain)):
            why += f"; this one is for any value of {', '.join(moving)}, which no attempt repeats"
        return mine.allowing_any(moving), why

    def take_from_memory(self) -> MatchedRequest:
        reason = UNKNOWN_PAST if self.run.root.attempt > 1 else self.reason
        return MatchedRequest(self._request("", reason), is_new=True)

    def _notes(self) -> Iterator[str]:
        """What the approval covers, beside the arguments. Events carry this, so it has no value."""
        if self.identity.namespace:
            yield f"it is the {self.tool} of {'.'.join(self.identity.namespace)}"
        if by_class := [*self.identity.by_class, *sorted(self._by_class)]:
            yield f"compared by class alone: {', '.join(by_class)}"
        if marked := self.identity.captured and self.identity.captured.unmarked:
            yield f"a continued run may have a new request id or time in: {', '.join(marked)}"
        if self.unreadable:
            yield f"{self.unreadable.argument} cannot be read, so this is for this one call"
            if self.run.root.attempt > 1:
                yield "an earlier attempt at this run may have made the same call"

    def _request(self, digest: str, reason: str) -> ApprovalRow:
        now = time.time_ns()
        lifetime = min(seconds("expires", self.rule.expires), LONGEST_EXPIRY_SECONDS)
        shown = rendering.shown({**self.identity.bound, **self.arguments})
        captured = self.identity.captured and rendering.shown(self.identity.captured.shown)
        return ApprovalRow(
            id=os.urandom(16).hex(),
            run_id=self.run.root.id,
            caller_id=self.run.id,
            agent=self.run.agent,
            tool=self.tool,
            digest=digest,
            arguments=json.dumps(shown if isinstance(shown, dict) else {"arguments": shown}),
            reason="; ".join([reason, *self._notes()]),
            requested_ns=now,
            expires_ns=now + int(lifetime * 1e9),
            labels=labels.encode(self.labels),
            parameters=corrections.schema_for(self.parameters, self.arguments, shown),
            captured=json.dumps(captured) if captured and isinstance(captured, dict) else None,
        )


def _used(tx: Tx, request: ApprovalRow) -> ApprovalRow:
    """Returns it as it was, so that the gate can tell whether it is the first to act on it."""
    if not request.is_pending and request.used_ns is None:
        approvals.set_used(tx, request.id, time.time_ns())
    return request


def strictest(rules: list[Approval], arguments: Mapping[str, Any]) -> tuple[Approval, str] | None:
    """Of the rules that ask about this call, the one that is hardest to waive, and its reason."""
    asking = [(rule, why) for rule in rules if (why := why_ask(rule, arguments))]
    return max(asking, key=_trust_needed, default=None)


def _trust_needed(asking: tuple[Approval, str]) -> float:
    return math.inf if (needed := asking[0].until_trust) is None else needed


def why_ask(rule: Approval, arguments: Mapping[str, Any]) -> str | None:
    """The reason that this call needs approval, or None if it does not."""
    reason = "this tool always needs approval"
    if rule.when is not None:
        try:
            if not rule.when(dict(arguments)):
                return None
            reason = "its arguments match the approval rule"
        except Exception as error:
            pass_on()
            reason = f"the approval rule raised {type(error).__name__}"
    if rule.until_trust is None:
        return reason
    until = f"needs approval until the agent's trust is {rule.until_trust:g} and its risk not high"
    return f"this tool {until}" if rule.when is None else f"{reason}, and it {until}"
