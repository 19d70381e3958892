"""Compare two versions of an agent on the cases that both have run."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, timedelta
from math import inf
from statistics import fmean
from typing import NamedTuple

from wakeline.reports import case_pairs, stats_text
from wakeline.reports.case_pairs import Pairing, Runs
from wakeline.reports.statistics import checked_name, snapshot
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.formats import plural
from wakeline.schema.limits import amount
from wakeline.schema.score_names import FIGURE_ALIASES, folded
from wakeline.schema.stats import CaseChange, Comparison, Difference, Figure, Verdict
from wakeline.schema.times import nanoseconds
from wakeline.scoring.paired_difference import difference, growth
from wakeline.store import named_scores, stats_queries
from wakeline.store.named_scores import ScoreRow
from wakeline.store.stats_queries import RunFigures

ERROR_RATE = 0.03
"""How often two equal versions may be told apart. The deciding figures share it."""


class _Measure(NamedTuple):
    name: Figure | str
    of: Callable[[RunFigures], float | None]
    higher_is_better: bool = False

    @property
    def is_relative(self) -> bool:
        """Cost and time grow by factors. A rate or a score may be zero or less."""
        return isinstance(self.name, Figure) and self.name is not Figure.SUCCESS

    def known(self, runs: Runs) -> dict[str, float]:
        return {run.id: value for run in runs if (value := self.of(run)) is not None}

    def change(self, baseline: float, candidate: float) -> float:
        if not self.is_relative:
            return candidate - baseline
        return candidate / baseline - 1 if baseline else (inf if candidate else 0.0)


_FIGURES = (
    _Measure(Figure.SUCCESS, lambda run: run.passed, higher_is_better=True),
    _Measure(Figure.COST, lambda run: None if run.unpriced_calls else run.cost),
    _Measure(Figure.TOKENS, lambda run: run.tokens),
    _Measure(Figure.CALLS, lambda run: run.calls),
    _Measure(Figure.SECONDS, lambda run: run.seconds),
)


def compare(
    agent: str,
    baseline: str,
    candidate: str,
    *,
    margins: Mapping[str, float] | None = None,
    since: str | float | timedelta | date | None = None,
    min_success: float | None = None,
    require_all: bool = False,
) -> Comparison:
    """Compare two versions case by case, and list the cases that changed or are missing.

    Runs get their version and case from `context`. Success always decides the verdict.

    Args:
        agent: The name of an agent or a workflow.
        baseline: The version to measure against.
        candidate: The new version.
        margins: Decide on these figures and scores too: `{"cost": 0.2}` lets cost rise 20%. The
            figures are success, cost, tokens, calls and seconds. For success and scores, a margin
            is a plain difference.
        since: Use only the runs that started since this date, or this long ago.
        min_success: The candidate is worse if its success rate is lower, such as 0.9.
        require_all: The candidate is worse if one of the baseline's cases is missing, or lacks a
            figure that has a margin.
    """
    if checked_name("baseline", baseline) == checked_name("candidate", candidate):
        raise ConfigurationError(
            f"the baseline and the candidate are both {baseline!r}: name two versions"
        )
    least = 0 if min_success is None else amount("min_success", min_success, most=1)
    with snapshot() as tx:
        since_ns = nanoseconds(since, "since") or 0
        runs = stats_queries.figures(tx, checked_name("agent", agent), since_ns)
        scores = named_scores.of_agent(tx, agent)
    compared = {run.id for run in runs if run.version in (baseline, candidate)}
    measures = [*_FIGURES, *_score_measures(row for row in scores if row.run_id in compared)]
    deciding = {Figure.SUCCESS: 0.0} | _checked_margins(margins, measures)
    when = "" if since is None else " in that period"
    pairing = case_pairs.pair(runs, agent, baseline, candidate, when)

    error_rate, found = ERROR_RATE / len(deciding), {}
    for measure in measures:
        if each := _difference(measure, pairing, error_rate, deciding.get(measure.name)):
            found[measure.name] = each
        elif measure.name in deciding:
            problem = (
                "has a margin, but no case has it for both versions: record it, or drop the margin"
            )
            raise ConfigurationError(f"{measure.name} {problem}")
    verdict, grounds = _decide([found[name] for name in deciding])
    unmet = _unmet(pairing, least, require_all, [found[name] for name in deciding])
    regressions, improvements = _changes(pairing, measures, deciding)
    return Comparison(
        agent=agent,
        baseline=baseline,
        candidate=candidate,
        verdict=Verdict.WORSE if unmet else verdict,
        reasons=(*unmet, *map(_reason, grounds), *_left_out(pairing, found, deciding)),
        cases=len(pairing.pairs),
        unpaired_cases=len(pairing.missing),
        baseline_runs=sum(len(old) for old, _ in pairing.pairs.values()),
        candidate_runs=sum(len(new) for _, new in pairing.pairs.values()),
        confidence=1 - error_rate,
        figures={name: each for name, each in found.items() if isinstance(name, Figure)},
        scores={name: each for name, each in found.items() if not isinstance(name, Figure)},
        regressions=regressions,
        improvements=improvements,
        missing=list(pairing.missing),
        why_missing=pairing.missing,
    )


def _score_measures(rows: Iterable[ScoreRow]) -> list[_Measure]:
    by_name: defaultdict[str, dict[str, ScoreRow]] = defaultdict(dict)
    for row in rows:
        by_name[row.name][row.run_id] = row
    return [_score_measure(name, of_runs) for name, of_runs in by_name.items()]


def _score_measure(name: str, rows: Mapping[str, ScoreRow]) -> _Measure:
    directions = {bool(row.higher_is_better) for row in rows.values()}
    if len(directions) > 1:
        raise ConfigurationError(
            f"the score {name!r} was given with higher_is_better both true and false: record it"
            " again with one of them"
        )
    return _Measure(name, lambda run: rows[run.id].value if run.id in rows else None, *directions)


def _checked_margins(margins: object, measures: Sequence[_Measure]) -> dict[Figure | str, float]:
    if not isinstance(margins, Mapping | None):
        raise ConfigurationError(f'margins must be like {{"cost": 0.2}}, not {margins!r}')
    names, checked = {folded(each.name): each.name for each in measures}, {}
    for given, margin in (margins or {}).items():
        if (name := names.get(FIGURE_ALIASES.get(typed := folded(given), typed))) is None:
            raise ConfigurationError(f"{given!r} has no margin: use {', '.join(names.values())}")
        most = 1 if name is Figure.SUCCESS else inf
        checked[name] = amount(f"the margin of {name}", margin, most=most)
    return checked


def _difference(
    measure: _Measure, pairing: Pairing, error_rate: float, margin: float | None
) -> Difference | None:
    sides = (
        [list(measure.known(runs).values()) for runs in pair] for pair in pairing.pairs.values()
    )
    known = [(old, new) for old, new in sides if old and new]
    if not known:
        return None
    if measure.is_relative:
        baseline, candidate, low, high = growth(known, error_rate)
    else:
        is_rate = measure.name is Figure.SUCCESS
        baseline, candidate, low, high = difference(known, error_rate, binary=is_rate)
    change = measure.change(baseline, candidate)
    if measure.is_relative:
        # Where large cases and small ones disagree, the interval holds what both say.
        low, high = min(low, change), max(high, change)
    verdict = Verdict.INCONCLUSIVE
    # Rounded, so that a change of exactly the margin is within it.
    if round(abs(change), 9) > (margin or 0) and (low > 0 or high < 0):
        verdict = Verdict.BETTER if (change > 0) == measure.higher_is_better else Verdict.WORSE
    return Difference(
        figure=measure.name,
        cases=len(known),
        baseline=baseline,
        candidate=candidate,
        change=change,
        interval=(low, high),
        margin=margin,
        verdict=verdict,
        higher_is_better=measure.higher_is_better,
    )


def _changes(
    pairing: Pairing, measures: Sequence[_Measure], deciding: Mapping[Figure | str, float]
) -> tuple[list[CaseChange], list[CaseChange]]:
    """A case that got worse in one deciding figure is no improvement for another."""
    regressions, improvements = [], []
    for case, pair in pairing.pairs.items():
        worse, better = list[CaseChange](), list[CaseChange]()
        for measure in (each for each in measures if each.name in deciding):
            old, new = map(measure.known, pair)
            if not (old and new):
                continue
            baseline, candidate = fmean(old.values()), fmean(new.values())
            change = round(measure.change(baseline, candidate), 9)
            if abs(change) > deciding[measure.name]:
                found = CaseChange(
                    case=case,
                    figure=measure.name,
                    baseline=baseline,
                    candidate=candidate,
                    baseline_run_ids=tuple(sorted(old, key=old.__getitem__, reverse=change < 0)),
                    candidate_run_ids=tuple(sorted(new, key=new.__getitem__, reverse=change > 0)),
                )
                (better if (change > 0) == measure.higher_is_better else worse).append(found)
        regressions += worse[:1]
        improvements += [] if worse else better[:1]
    return regressions, improvements


def _unmet(
    pairing: Pairing, least: float, require_all: bool, deciding: list[Difference]
) -> list[str]:
    unmet = []
    rate = fmean(fmean(bool(run.passed) for run in runs) for runs in pairing.candidate)
    if round(rate, 9) < least:
        unmet.append(f"The candidate's success of {rate:.1%} is under the least, {least:.1%}.")
    # A case that the candidate adds cannot have run on the baseline.
    lacking = sum(why != case_pairs.IS_NEW for why in pairing.missing.values())
    if require_all and lacking:
        unmet.append(
            f"All of the baseline's cases are required, and {lacking:,} could not be compared."
        )
    if require_all:
        unmet += [
            f"All cases are required, and {each.figure} could not be compared in {gap:,}."
            for each in deciding
            if (gap := len(pairing.pairs) - each.cases)
        ]
    return unmet


def _left_out(
    pairing: Pairing, found: Mapping[Figure | str, Difference], deciding: Iterable[Figure | str]
) -> list[str]:
    paired, missing = len(pairing.pairs), len(pairing.missing)
    told = [
        f"{name} is known for both versions in only {found[name].cases:,} of {paired:,} cases."
        for name in deciding
        if found[name].cases < paired
    ]
    if missing:
        causes = case_pairs.causes(pairing.missing)
        told.append(f"{missing:,} of {paired + missing:,} cases could not be compared: {causes}.")
    return told


def _decide(deciding: list[Difference]) -> tuple[Verdict, list[Difference]]:
    """A gain counts only while no figure leans the wrong way by more than its margin."""
    if worse := [each for each in deciding if each.verdict is Verdict.WORSE]:
        return Verdict.WORSE, worse
    better = [each for each in deciding if each.verdict is Verdict.BETTER]
    if better and not any(_loss(each) > (each.margin or 0) for each in deciding):
        return Verdict.BETTER, better
    return Verdict.INCONCLUSIVE, deciding


def _loss(found: Difference) -> float:
    return round(-found.change if found.higher_is_better else found.change, 9)


def _reason(found: Difference) -> str:
    figure, margin = found.figure, stats_text.margin(found)
    if found.verdict is not Verdict.INCONCLUSIVE:
        judgement = f"past its margin of {margin}"
    elif abs(_loss(found)) > (found.margin or 0):
        judgement = f"which may be chance on {plural(found.cases, 'case')}"
    else:
        judgement = f"within its margin of {margin}"
    return (
        f"{figure} went from {stats_text.value(figure, found.baseline)} to "
        f"{stats_text.value(figure, found.candidate)}: {stats_text.change(found)} "
        f"({stats_text.interval(found)}), {judgement}."
    )
