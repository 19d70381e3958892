"""A live run's risk, and the trust in its agent."""

from array import array
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from wakeline._runtime.faults import contained
from wakeline.pipeline.history import History, Window, history_of
from wakeline.pipeline.records import CallRecord
from wakeline.schema import attributes as names
from wakeline.schema.enums import ExecutionStatus, Kind, RunStatus
from wakeline.schema.errors import StoreError
from wakeline.schema.levels import HIGH_RISK, RiskLevel
from wakeline.scoring import findings
from wakeline.scoring.past import Ending, PastRun
from wakeline.scoring.precedent import ENOUGH_OWN, NOBODY, PEERS, Peers, Precedent
from wakeline.scoring.risk import RiskMeter
from wakeline.scoring.trust import Belief, believe
from wakeline.store import scores as stored

if TYPE_CHECKING:
    from wakeline.pipeline.records import LiveRun

_DONE = (RunStatus.COMPLETED, RunStatus.PENDING_COMMIT)
_STEPS = (Kind.TOOL, Kind.MODEL)
_FIRST_RISK = findings.score({})


class RunScores:
    """Guarded by the run's lock, which `start` and `finish` take for themselves."""

    risk_score = _FIRST_RISK
    has_outcome = False  # one was recorded while the run was still going
    _trust = _confirmed = Belief()
    _precedent = Precedent()
    _was_high = False
    _declared_error: str | None = None
    _history: History
    # Of the agent, of its version's confirmed runs, then of the case: its own and everyone's.
    _windows: list[Window]
    _recalled: list[list[PastRun]] | None = None
    _is_recalling = False

    def __init__(self, run: "LiveRun") -> None:
        self._run = run
        self._meter = RiskMeter()

    @property
    def is_high(self) -> bool:
        return self.risk_score >= HIGH_RISK

    @property
    def trust_score(self) -> float:
        """As the run started, or once it has finished, with its own evidence."""
        return self._trust.score

    def confirmed_trust(self) -> float:
        """Read from the store, since a gate acts on it. With no store, nothing is earned."""
        run = self._run
        if run.store is not None:
            with suppress(StoreError), run.store.reading() as tx:
                return believe(stored.latest(tx, stored.confirmed_of(run.agent, run.version))).score
        return 0.0

    def start(self) -> None:
        run = self._run
        selections = [stored.of_agent(run.agent), stored.confirmed_of(run.agent, run.version)]
        if run.case is not None:
            selections.append(stored.of_agent_and_case(run.agent, run.case))
            if run.parent is None:
                selections.append(stored.of_case(run.case))
        self._history = history_of(run.store)
        self._windows = [self._history.window(selection) for selection in selections]
        self._history.evict_expired()
        with contained("scoring a run"), run.lock:
            if run.expect:
                self._meter.expect(vars(run.expect))
            self._recall()
            self._revise()

    def take(self, call: CallRecord) -> str | None:
        """Revise the risk of the call's run and its ancestors. Says why, once, if it turns high."""
        if call.replayed or not call.billable:
            return None
        alarm = None
        for run in self._run.lineage:
            scores = run.scores
            scores._take(call)
            if scores.risk_score >= HIGH_RISK:
                own = scores._alarm()
                alarm = alarm or own  # the innermost run's speaks for all
        call.attributes[names.RISK_SCORE] = self.risk_score
        return alarm

    def progressed(self, fraction: float) -> None:
        self._measure()
        self._meter.progress(fraction)
        self._revise()

    def finish(self) -> str | None:
        """Settle the risk and add the run to its agent's trust. Says why, if that made it high."""
        run = self._run
        with contained("scoring a run"):
            if self._is_recalling:
                self._history.wait_for(self._windows)
            with run.lock:
                if self._is_recalling:
                    self._recall()
                self._revise()
                if run.status in _DONE:
                    self.risk_score = self._meter.complete(self._precedent)
                if run.status not in (RunStatus.BLOCKED, RunStatus.PAUSED):
                    is_new = run.attempt == 1 and not self.has_outcome
                    history_of(run.store).add(self._past(), is_new=is_new)
                self._read_trust()
                self._precedent, self._recalled, self._is_recalling = Precedent(), None, False
            attributes = run.call.attributes
            attributes[names.RISK_SCORE] = self.risk_score
            attributes[names.RISK_LEVEL] = RiskLevel.of(self.risk_score).value
            attributes[names.TRUST_SCORE] = self.trust_score
            return self._alarm() if self.is_high else None
        return None

    def dump(self) -> dict[str, Any]:
        """A run that is done keeps its findings, and not what it would need to go on."""
        meter = self._meter
        if self._is_recalling:
            self._read_trust()
        state = {"findings": dict(meter.findings)} if self._run.status in _DONE else meter.to_json()
        return {"risk": state, "trust": self._trust, "confirmed": self._confirmed}

    def load(self, state: dict[str, Any]) -> None:
        self._meter = RiskMeter.from_json(state["risk"])
        self.risk_score = self._meter.score
        self._was_high = self.is_high

    def _take(self, call: CallRecord) -> None:
        meter, kind = self._meter, call.kind
        if self._is_recalling and not any(window.is_awaited for window in self._windows):
            self._recall()
        if call.triggered:
            meter.guardrail(call.name)
        elif kind in _STEPS and call.status is not ExecutionStatus.STOPPED:
            failed = call.status is ExecutionStatus.FAILED
            meter.call(kind, call.name, failed=failed, declared=call.error_expected)
            if failed:
                self._declared_error = call.error_type if call.error_expected else None
            if kind is Kind.TOOL:
                meter.tool(call.name, call.arguments_digest, call.result_digest, call.risk)
                if self._run.case is not None:
                    meter.mark(call.name, call.arguments_digest, call.result_digest)
        self._revise()

    def _measure(self) -> None:
        meter, totals = self._meter, self._run.totals
        meter.seconds = self._run.seconds
        meter.tokens = (totals.input or 0) + (totals.output or 0)

    def _revise(self) -> None:
        self._measure()
        self.risk_score = self._meter.revise()

    def _recall(self) -> None:
        """Draw on the earlier runs that are at hand, and again if more are on their way."""
        self._is_recalling = any(window.is_awaited for window in self._windows)
        at_hand = [window.runs for window in self._windows]
        if at_hand == self._recalled:
            return
        self._recalled, own_id = at_hand, self._run.id
        of_agent, *of_case = (
            [run for run in runs[-PEERS:] if run.id != own_id]
            for runs in (at_hand[0], *at_hand[2:])
        )
        case = NOBODY
        if of_case:
            own, everyones = of_case[0], of_case[-1]
            case = Peers(own if len(own) >= ENOUGH_OWN else everyones, "case")
        self._precedent = Precedent(case, Peers(of_agent, "agent"))
        self._meter.recall(self._precedent)
        self._read_trust()

    def _read_trust(self) -> None:
        self._trust, self._confirmed = self._windows[0].belief, self._windows[1].belief

    def _alarm(self) -> str | None:
        if self._was_high:
            return None
        self._was_high = True
        reasons = " ".join(findings.reasons(self._meter.findings)[:3])
        return f"The risk of {self._run.agent} is high, at {self.risk_score:.2f}. {reasons}"

    def _past(self) -> PastRun:
        run, meter = self._run, self._meter
        earlier = self._windows[0].runs if run.attempt > 1 or self.has_outcome else ()
        return PastRun(
            *(run.id, run.call.ended_ns, run.agent, run.version, run.case),
            nested=run.parent is not None,
            ending=self._ending(),
            outcome=next((each.outcome for each in earlier if each.id == run.id), None),
            steps=meter.steps,
            seconds=meter.seconds,
            tokens=meter.tokens,
            tools=tuple(sorted(meter.tools)),
            marks=array("I", meter.marks),
        )

    def _ending(self) -> Ending:
        run, meter = self._run, self._meter
        if run.status in _DONE:
            if meter.errors:
                return Ending.ERRORS
            return Ending.DECLARED_ERRORS if meter.declared_errors else Ending.CLEAN
        if run.status is RunStatus.ABORTED or run.reason in ("approval_denied", "cancelled"):
            return Ending.STOPPED
        is_declared = run.reason is not None and run.reason == self._declared_error
        return Ending.DECLARED_FAILURE if is_declared else Ending.FAILURE
