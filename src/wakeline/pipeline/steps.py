"""The pipeline: what happens to each finished call, whoever reported it.

A step reads the record's times, never the clock.
"""

from collections.abc import Callable

from wakeline._runtime.faults import report
from wakeline._runtime.state import runtime
from wakeline.pipeline import assumed_usage, publish, run_scores
from wakeline.pipeline.duplicates import Bills
from wakeline.pipeline.records import CallRecord
from wakeline.pricing.prices import PriceBook
from wakeline.schema import attributes as attr
from wakeline.schema.enums import RUN_KINDS, Kind

_Steps = dict[Kind, tuple[Callable[[CallRecord], None], ...]]


class Pipeline:
    def __init__(self, prices: PriceBook | None = None, bills: Bills | None = None) -> None:
        self.prices = prices  # else those of `instrument()`
        self.bills = bills or Bills()
        self._steps: _Steps = {
            **dict.fromkeys(Kind, (add_to_counts, score, publish.finished)),
            **dict.fromkeys(RUN_KINDS, (score_run, publish.run_finished)),
            Kind.MODEL: (self.count_once, self.price, add_to_totals, score, publish.finished),
        }
        self._outside_a_run: _Steps = {
            kind: tuple(step for step in steps if step not in (add_to_counts, add_to_totals, score))
            for kind, steps in self._steps.items()
        }

    def process(self, call: CallRecord, *, published: bool = False) -> None:
        """A fault in one step skips no other. What was `published` before is not told again."""
        steps = (self._steps if call.run else self._outside_a_run)[call.kind]
        for step in steps[:-1] if published else steps:
            try:
                step(call)
            except Exception as error:
                report(f"recording a call ({step.__name__})", error)

    def count_once(self, call: CallRecord) -> None:
        if call.billable and (first := self.bills.add(call)):
            call.billable, call.billed_outside = False, first.root_id is None

    def price(self, call: CallRecord) -> None:
        if call.tokens and call.cost is None and (call.billable or call.billed_outside):
            call.cost, call.left_out = (self.prices or runtime.get(PriceBook)).bill(
                call.provider, call.model, call.tokens, call.price_extra, call.name
            )


def add_to_counts(call: CallRecord) -> None:
    """A call that passed its gates has been counted there."""
    if (run := call.run) is None:
        return
    if not (call.billable or call.billed_outside):
        run.withdraw(call)
    elif not (call.counted or call.replayed):
        with run.lock:
            run.count(call)


def add_to_totals(call: CallRecord) -> None:
    """The same for a model call, with its usage."""
    if (run := call.run) is None:
        return
    if not (call.billable or call.billed_outside):
        run.withdraw(call)
        return
    tokens, cost, gap, root = call.tokens, call.cost, call.gap, run.root
    assumed = assumed_usage.in_place_of(call, gap) if gap else None
    with run.lock:
        if not (call.counted or call.replayed):
            run.count(call)
        if call.reserved:
            run.reserve(call, None)
        call.in_totals = True
        if assumed:
            assumed_usage.hold(run, *assumed)
        if cost and cost > root.largest_cost:
            root.largest_cost = cost
        if tokens and (total := tokens.total) > root.largest_call_tokens:
            root.largest_call_tokens = total
        for each in run.lineage:
            each.totals.ended_calls += 1
            each.totals.add(tokens, cost, gap)


def score(call: CallRecord) -> None:
    if (run := call.run) is None or call.replayed or not call.billable:
        return
    with run.lock:
        for each in run.lineage:
            alarm = run_scores.take(each, call)
            if alarm and not call.alarm:  # the innermost run's speaks for all
                call.alarm = alarm
        call.attributes[attr.RISK_SCORE] = run.scores.live_risk


def score_run(call: CallRecord) -> None:
    if call.run:
        call.alarm = run_scores.finish(call.run)


pipeline = Pipeline()
