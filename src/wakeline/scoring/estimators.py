"""Small estimators: the interval of a rate, and pass^k."""

from collections.abc import Mapping
from math import comb, fsum, sqrt

Z_95 = 1.959964
MAX_K = 10


def wilson(successes: float, trials: float, z: float = Z_95) -> tuple[float, float]:
    """Wilson's score interval for a rate. With no trials, anything is possible."""
    if trials <= 0:
        return 0.0, 1.0
    failures, square = trials - successes, z * z
    centre = successes + square / 2
    variance = successes * failures / trials if successes > 0 and failures > 0 else 0
    reach = z * sqrt(variance + square / 4)
    low, high = (centre - reach) / (trials + square), (centre + reach) / (trials + square)
    low = low if successes > 0 and low > 0 else 0.0
    return low, (high if failures > 0 and high < 1 else 1.0)


def pass_k(cases: Mapping[tuple[int, int], int]) -> dict[int, float]:
    """The chance that k runs of one case all pass, from how many cases have each (passes, runs).

    A case counts towards each k up to its number of runs, as C(passes, k) / C(runs, k).
    """
    chances = {}
    for k in range(1, MAX_K + 1):
        if enough := {(passes, runs): n for (passes, runs), n in cases.items() if runs >= k}:
            each = (n * comb(passes, k) / comb(runs, k) for (passes, runs), n in enough.items())
            chances[k] = fsum(each) / sum(enough.values())
    return chances
