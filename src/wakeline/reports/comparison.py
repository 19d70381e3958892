"""Compare two versions of an agent on the cases that both have run."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from math import inf

from wakeline.reports import stats_text
from wakeline.reports.statistics import checked_name, snapshot
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.formats import plural
from wakeline.schema.limits import amount
from wakeline.schema.stats import Comparison, Difference, Figure, Verdict
from wakeline.scoring.paired_difference import difference, growth
from wakeline.store import stats_queries
from wakeline.store.stats_queries import RunFigures

ERROR_RATE = 0.03
"""How often two equal versions may be told apart. The deciding figures share it."""
MAX_NAMED_VERSIONS = 10

_VALUES: dict[Figure, Callable[[RunFigures], float | None]] = {
    Figure.SUCCESS: lambda run: run.passed,
    Figure.COST: lambda run: None if run.unpriced_calls else run.cost,
    Figure.TOKENS: lambda run: run.tokens,
    Figure.CALLS: lambda run: run.calls,
    Figure.SECONDS: lambda run: run.seconds,
}
_OTHER_NAMES = {"time": "seconds", "duration": "seconds", "success_rate": "success"}

_Cases = dict[str | None, list[RunFigures]]


def compare(
    agent: str, baseline: str, candidate: str, *, margins: Mapping[str, float] | None = None
) -> Comparison:
    """Decide on success, and on each figure in `margins`: `{"cost": 0.2}` lets cost rise 20%."""
    deciding = {Figure.SUCCESS: 0.0} | _checked_margins(margins)
    if checked_name("baseline", baseline) == checked_name("candidate", candidate):
        raise ConfigurationError(f"the baseline and the candidate are both {baseline!r}")
    with snapshot() as tx:
        runs = stats_queries.figures(tx, checked_name("agent", agent))
    before, after = _cases(runs, agent, baseline), _cases(runs, agent, candidate)
    pairs = [(before[case], after[case]) for case in before if case in after]
    if not pairs:
        raise ConfigurationError(f"versions {baseline!r} and {candidate!r} share no case")

    error_rate = ERROR_RATE / len(deciding)
    figures = {}
    for figure in Figure:
        if found := _difference(figure, pairs, error_rate, deciding.get(figure)):
            figures[figure] = found
        elif figure in deciding:
            raise ConfigurationError(f"{figure} has a margin, but no case has it for both versions")
    verdict, grounds = _decide([figures[figure] for figure in deciding])
    return Comparison(
        agent=agent,
        baseline=baseline,
        candidate=candidate,
        verdict=verdict,
        reasons=tuple(map(_reason, grounds)),
        cases=len(pairs),
        unpaired_cases=len(before.keys() ^ after.keys()),
        baseline_runs=sum(len(old) for old, _ in pairs),
        candidate_runs=sum(len(new) for _, new in pairs),
        confidence=1 - error_rate,
        figures=figures,
    )


def _checked_margins(margins: object) -> dict[Figure, float]:
    if not isinstance(margins, Mapping | None):
        raise ConfigurationError(f'margins must be like {{"cost": 0.2}}, not {margins!r}')
    checked = {}
    for name, margin in (margins or {}).items():
        typed = str(name).strip().lower()
        try:
            figure = Figure(_OTHER_NAMES.get(typed, typed))
        except ValueError:
            raise ConfigurationError(f"{name!r} has no margin: use {', '.join(Figure)}") from None
        most = 1 if figure is Figure.SUCCESS else inf
        checked[figure] = amount(f"the margin of {figure}", margin, most=most)
    return checked


def _cases(runs: Sequence[RunFigures], agent: str, version: str) -> _Cases:
    """The version's runs that passed or failed. Those with no case count as one case."""
    cases: _Cases = defaultdict(list)
    for run in runs:
        if run.version == version and run.passed is not None:
            cases[run.case].append(run)
    if cases:
        return cases
    known = sorted({run.version for run in runs if run.version and run.passed is not None})
    if known:
        hint = "it has " + ", ".join(map(repr, known[:MAX_NAMED_VERSIONS]))
        hint += f" and {len(known) - MAX_NAMED_VERSIONS} more" * (len(known) > MAX_NAMED_VERSIONS)
    else:
        hint = "label runs with wakeline.context(version=...)" if runs else "it has no runs at all"
    raise ConfigurationError(f"{agent!r} has no finished runs of version {version!r}; {hint}")


def _difference(
    figure: Figure,
    pairs: Sequence[Sequence[Sequence[RunFigures]]],
    error_rate: float,
    margin: float | None,
) -> Difference | None:
    def values(runs: Sequence[RunFigures]) -> list[float]:
        return [value for value in map(_VALUES[figure], runs) if value is not None]

    known = [pair for old, new in pairs if all(pair := (values(old), values(new)))]
    if not known:
        return None
    is_rate = figure is Figure.SUCCESS
    if is_rate:
        baseline, candidate, low, high = difference(known, error_rate, binary=True)
        change = candidate - baseline
    else:
        baseline, candidate, low, high = growth(known, error_rate)
        change = candidate / baseline - 1 if baseline else (inf if candidate else 0.0)
        # Where large cases and small ones disagree, the interval holds what both say.
        low, high = min(low, change), max(high, change)
    verdict = Verdict.INCONCLUSIVE
    # Rounded, so that a change of exactly the margin is within it.
    if round(abs(change), 9) > (margin or 0) and (low > 0 or high < 0):
        verdict = Verdict.BETTER if (change > 0) == is_rate else Verdict.WORSE
    return Difference(
        figure=figure,
        cases=len(known),
        baseline=baseline,
        candidate=candidate,
        change=change,
        interval=(low, high),
        margin=margin,
        verdict=verdict,
    )


def _decide(deciding: list[Difference]) -> tuple[Verdict, list[Difference]]:
    """A gain counts only while no figure leans the wrong way by more than its margin."""
    if worse := [each for each in deciding if each.verdict is Verdict.WORSE]:
        return Verdict.WORSE, worse
    better = [each for each in deciding if each.verdict is Verdict.BETTER]
    if better and not any(_loss(each) > (each.margin or 0) for each in deciding):
        return Verdict.BETTER, better
    return Verdict.INCONCLUSIVE, deciding


def _loss(found: Difference) -> float:
    return round(-found.change if found.figure is Figure.SUCCESS else found.change, 9)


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
