"""The difference between two versions, paired by case."""

from collections.abc import Sequence
from math import expm1, fsum, inf, log, sqrt
from statistics import NormalDist, fmean
from typing import NamedTuple

MAX_EXPONENT = 700  # past it, a float overflows

Pair = tuple[Sequence[float], Sequence[float]]
"""One case: the baseline's values and the candidate's, at least one of each."""


class Difference(NamedTuple):
    baseline: float
    candidate: float
    low: float
    high: float


def difference(pairs: Sequence[Pair], error_rate: float, *, binary: bool = False) -> Difference:
    """Each version's mean over cases, and an interval for candidate minus baseline.

    Were the versions equal but for a shift, their labels could be shuffled within each case.
    The interval holds every shift that this shuffle's variance does not reject. For one
    pass-or-fail run a side that is McNemar's test, and with repeats it draws on every run.
    It is unbounded when there are too few runs to reject anything.
    """
    baseline = fmean(fmean(before) for before, _ in pairs)
    candidate = fmean(fmean(after) for _, after in pairs)
    change = candidate - baseline

    # The variance of the summed differences, at shift `change + u`, is c - 2bu + au².
    a = b = c = 0.0
    for before, after in pairs:
        runs = len(before) + len(after)
        deviation = fmean(after) - fmean(before) - change
        within = (_squares(before) + _squares(after)) * runs / (len(before) * len(after))
        a += 1 / (runs - 1)
        b += deviation / (runs - 1)
        c += (deviation**2 + within) / (runs - 1)
    if binary:
        # One imagined disagreement, so that runs which all agree do not claim certainty.
        c += fmean(1 / (len(before) * len(after)) for before, after in pairs)

    z = NormalDist().inv_cdf(1 - error_rate / 2)
    lead = (len(pairs) / z) ** 2 - a
    low, high = -inf, inf
    if lead > 0:
        reach = sqrt(b * b + lead * c)
        low, high = change - (b + reach) / lead, change - (b - reach) / lead
    if binary:
        low, high = max(low, -1.0), min(high, 1.0)
    return Difference(baseline, candidate, low, high)


def growth(pairs: Sequence[Pair], error_rate: float) -> Difference:
    """The same means, and an interval for the change as a share of the baseline.

    Cost and time grow by factors, so the test is on logarithms. Otherwise one large case
    would drown out a rise that all cases show.
    """
    baseline = fmean(fmean(before) for before, _ in pairs)
    candidate = fmean(fmean(after) for _, after in pairs)
    *_, low, high = difference([_logarithms(pair) for pair in pairs], error_rate)
    return Difference(baseline, candidate, expm1(low), expm1(high) if high < MAX_EXPONENT else inf)


def _logarithms(pair: Pair) -> Pair:
    before, after = pair
    values = [*before, *after]
    floor = 0.0 if all(values) else max(values) / 100 or 1.0  # zero has no logarithm
    return [log(value + floor) for value in before], [log(value + floor) for value in after]


def _squares(values: Sequence[float]) -> float:
    mean = fmean(values)
    return fsum((value - mean) ** 2 for value in values)
