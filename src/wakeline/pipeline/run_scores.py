"""Revise a run's risk as its calls end, and add it to its agent's trust when it ends itself."""

from array import array
from contextlib import suppress
from operator import attrgetter

from wakeline.pipeline.history import history_of
from wakeline.pipeline.records import CallRecord, LiveRun
from wakeline.schema.enums import DONE, FAILED, MODEL, PARKED, TOOL, ExecutionStatus, RunStatus
from wakeline.schema.errors import StoreError
from wakeline.schema.levels import HIGH_RISK
from wakeline.scoring import final_risk
from wakeline.scoring.baselines import (
    ENOUGH_OWN,
    NO_PRECEDENT,
    NOBODY,
    Ending,
    PastRun,
    Peers,
    Precedent,
)
from wakeline.scoring.risk_findings import Assessment
from wakeline.scoring.trust import believe
from wakeline.store import score_tables as stored

_STEPS = (TOOL, MODEL)
_STOPPED = ExecutionStatus.STOPPED
_ID, _IS_AWAITED = attrgetter("id"), attrgetter("is_awaited")


def start(run: LiveRun) -> None:
    scores, history = run.scores, history_of(run.store)
    selections = [stored.of_agent(run.agent), stored.confirmed_of(run.agent, run.version)]
    if run.case is not None:
        selections.append(stored.of_agent_and_case(run.agent, run.case))
        if run.parent is None:
            selections.append(stored.of_case(run.case))
    scores.history = history
    scores.windows = history.windows(selections)
    with run.lock:
        if run.expect:
            scores.meter.expect(vars(run.expect))
        _recall(run)
        _revise(run, run.call.started_ns)


def take(run: LiveRun, call: CallRecord) -> str | None:
    """Revise the risk for a call. Says why, once, if it turns high. Needs the lock."""
    scores, meter, kind = run.scores, run.scores.meter, call.kind
    if scores.settled:
        return None
    if scores.is_recalling and not any(map(_IS_AWAITED, scores.windows)):
        _recall(run)
    if call.triggered:
        meter.guardrail(call.name)
    elif kind in _STEPS and call.status is not _STOPPED:
        failed = call.status is FAILED
        meter.call(kind, call.name, failed=failed, declared=call.error_expected)
        if failed:
            scores.declared_error = call.error_type if call.error_expected else None
        if kind is TOOL:
            meter.tool(call.name, call.arguments_digest, call.result_digest, call.risk)
            if run.case is not None:
                meter.mark(call.name, call.arguments_digest, call.result_digest)
    _revise(run, call.ended_ns)
    return None if scores.live_risk < HIGH_RISK else _alarm(run)


def progressed(run: LiveRun, fraction: float, now_ns: int) -> None:
    with run.lock:
        _revise(run, now_ns)
        run.scores.meter.progress(fraction)
        _revise(run, now_ns)


def finish(run: LiveRun) -> str | None:
    """Settle the risk and add the run to its agent's trust. Says why, if that made it high."""
    scores, meter = run.scores, run.scores.meter
    if scores.settled:
        return None
    if scores.is_recalling:
        scores.history.wait_for(scores.windows)
    with run.lock:
        if scores.is_recalling:
            _recall(run)
        if is_done := run.status in DONE:
            meter.projected.clear()  # the totals are known
        _revise(run, run.call.ended_ns)
        if is_done:
            live = Assessment(scores.live_risk, dict(meter.findings))
            scores.final = final_risk.weigh(final_risk.gather(meter, scores.precedent), live)
        if run.status not in PARKED:
            is_new = run.attempt == 1 and not scores.has_outcome
            history_of(run.store).add(_past(run), is_new=is_new)
        scores.read_trust()
        scores.precedent, scores.is_recalling = NO_PRECEDENT, False
    return _alarm(run)


def confirmed_trust(run: LiveRun) -> float:
    """Read from the store, since a gate acts on it. With no store, nothing is earned."""
    if run.store is not None:
        with suppress(StoreError), run.store.reading() as tx:
            return believe(stored.latest(tx, stored.confirmed_of(run.agent, run.version))).score
    return 0.0


def _revise(run: LiveRun, now_ns: int) -> None:
    meter, totals = run.scores.meter, run.totals
    meter.seconds = run.seconds_at(now_ns)
    meter.tokens = (totals.input or 0) + (totals.output or 0)
    run.scores.live_risk = meter.revise()


def _recall(run: LiveRun) -> None:
    """Draw on the earlier runs that are at hand, and again if more are on their way."""
    scores = run.scores
    scores.is_recalling = any(map(_IS_AWAITED, scores.windows))
    case = NOBODY
    if of_case := scores.windows[2:]:
        case = _others(run, of_case[0].peers)
        if len(case.runs) < ENOUGH_OWN:
            case = _others(run, of_case[-1].peers)
    scores.precedent = Precedent(case, _others(run, scores.windows[0].peers))
    scores.meter.recall(scores.precedent)
    scores.read_trust()


def _others(run: LiveRun, peers: Peers) -> Peers:
    """Without an earlier attempt at this run."""
    if run.id not in map(_ID, peers.runs):
        return peers
    return Peers([each for each in peers.runs if each.id != run.id], peers.source)


def _alarm(run: LiveRun) -> str | None:
    scores = run.scores
    if scores.was_high or scores.risk < HIGH_RISK:
        return None
    scores.was_high = True
    reasons = " ".join(scores.reasons[:3])
    return f"The risk of {run.agent} is high, at {scores.risk:.2f}. {reasons}"


def _past(run: LiveRun) -> PastRun:
    scores, meter = run.scores, run.scores.meter
    nested, ending, outcome = run.parent is not None, _ending(run), None
    if run.attempt > 1 or scores.has_outcome:
        known = scores.windows[0].runs.copy()  # another run may end meanwhile
        outcome = next((each.outcome for each in known if each.id == run.id), None)
    return PastRun(
        run.id,
        run.call.ended_ns,
        run.agent,
        run.version,
        run.case,
        nested,
        ending,
        outcome,
        meter.steps,
        meter.seconds,
        meter.tokens,
        tuple(sorted(meter.tools)),
        array("I", meter.all_marks) if meter.marks or meter.last else (),
    )


def _ending(run: LiveRun) -> Ending:
    meter = run.scores.meter
    if run.status in DONE:
        if meter.errors:
            return Ending.ERRORS
        return Ending.DECLARED_ERRORS if meter.declared_errors else Ending.CLEAN
    if run.status is RunStatus.ABORTED or run.reason in (
        "approval_denied",
        "cancelled",
        "limit_exceeded",
    ):
        return Ending.STOPPED
    is_declared = run.reason is not None and run.reason == run.scores.declared_error
    return Ending.DECLARED_FAILURE if is_declared else Ending.FAILURE
