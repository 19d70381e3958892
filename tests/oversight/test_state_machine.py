"""No order of attempts and decisions runs a gated tool without its approval, or revives a run."""

import contextlib
import itertools

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import wakeline
from wakeline import InvalidTransition

STEPS = ["pay 1", "pay 2", "swallow", "child", "checkpoint", "pause", "abort", "fail", "plain"]
LIKELY = STEPS + ["pay 1", "pay 2", "child", "swallow"] * 3
COMMITS = st.sampled_from(["auto", "manual"])

numbers = itertools.count()
statuses_seen = set()


class Oversight(RuleBasedStateMachine):
    @precondition(lambda self: self.status in ("completed", "aborted"))
    @rule(commit=COMMITS)
    def start_another(self, commit):
        self.start(commit)

    @initialize(commit=COMMITS)
    def start(self, commit):
        self.run_id, self.commit = f"run-{next(numbers)}", commit
        self.granted = {1: 0, 2: 0}
        self.paid = {1: 0, 2: 0}
        self.status, self.paused = None, False
        self.pay = wakeline.tool("pay", approval=True)(self._pay)
        self.attempt(["pay 1"])

    def _pay(self, order: int) -> int:
        self.paid[order] += 1
        return order

    def take(self, step):
        match step:
            case "pay 1" | "pay 2":
                self.pay(int(step[-1]))
            case "swallow":
                with contextlib.suppress(wakeline.WakelineError):
                    self.pay(1)
            case "child":
                wakeline.agent("child")(self.pay)(2)
            case "checkpoint":
                wakeline.checkpoint("here")
            case "pause" | "abort":
                self.steer(step)
            case "fail":
                raise KeyError
            case "plain":
                wakeline.tool("plain")(int)()

    @rule(steps=st.lists(st.sampled_from(LIKELY), max_size=4))
    def attempt(self, steps):
        allowed = self.status in (None, "blocked", "paused", "failed") and not self.paused
        entered = False
        with (
            contextlib.suppress(wakeline.WakelineError, KeyError),
            wakeline.context(run_id=self.run_id),
            wakeline.workflow("flow", commit=self.commit),
        ):
            entered = True
            statuses_seen.add(wakeline.inspect(self.run_id).run.status)
            for step in steps:
                self.take(step)
        assert entered == allowed

    @rule(pick=st.integers(0, 9), approved=st.sampled_from([True, True, False]))
    def decide(self, pick, approved):
        if requests := wakeline.inspect(self.run_id).approvals:
            request = requests[-1 - pick % len(requests)]
            try:
                (wakeline.approve if approved else wakeline.deny)(request.id)
            except InvalidTransition:
                assert request.status != "pending"
            else:
                assert request.status == "pending"
                self.granted[request.arguments["order"]] += approved

    @rule(more=st.lists(st.sampled_from(LIKELY), min_size=1, max_size=3))
    def approve_and_carry_on(self, more):
        self.decide(0, True)
        self.attempt(["pay 1", *more])

    @rule(action=st.sampled_from(["pause", "resume", "resume", "resume", "commit", "abort"]))
    def steer(self, action):
        with contextlib.suppress(InvalidTransition):
            getattr(wakeline, action)(self.run_id, *["done"] * (action == "commit"))
            self.paused = {"pause": True, "resume": False}.get(action, self.paused)

    @invariant()
    def each_payment_has_its_own_approval(self):
        assert all(self.paid[order] <= self.granted[order] for order in self.paid)

    @invariant()
    def an_ended_run_stays_ended(self):
        state = wakeline.inspect(self.run_id)
        if self.status in ("completed", "aborted"):
            assert state.run.status == self.status
        self.status = state.run.status
        assert self.status != "running"
        assert self.status not in ("completed", "aborted") or not state.pending_approvals
        statuses_seen.add(self.status)
        statuses_seen.update(["paid"] * any(self.paid.values()))


def test_every_sequence_keeps_the_gates_shut():
    wakeline.instrument(metrics=False)
    run_state_machine_as_test(Oversight, settings=settings(max_examples=80, stateful_step_count=15))
    assert statuses_seen == {*wakeline.RunStatus, "paid"}
