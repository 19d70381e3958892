"""Small estimators: the interval of a rate, percentiles and pass^k."""

from collections.abc import Iterable, Sequence
from math import comb, fsum, sqrt

Z_95 = 1.959964
MAX_K = 10


def wilson(successes: float, trials: float, z: float = Z_95) -> tuple[float, float]:
    """Wilson's score interval for a rate. With no trials, anything is possible."""
    if trials <= 0:
        return 0.0, 1.0
    failures = trials - successes
    centre = successes + z * z / 2
    reach = z * sqrt(max(successes * failures / trials, 0) + z * z / 4)
    low = (centre - reach) / (trials + z * z) if successes > 0 else 0.0
    high = (centre + reach) / (trials + z * z) if failures > 0 else 1.0
    return max(low, 0.0), min(high, 1.0)


def percentile(ordered: Sequence[float], fraction: float) -> float:
    """Interpolate between the two nearest of some sorted values."""
    whole, part = divmod(fraction * (len(ordered) - 1), 1)
    below = ordered[int(whole)]
    return below + part * (ordered[int(whole) + 1] - below) if part else below


def pass_k(cases: Iterable[tuple[int, int]]) -> dict[int, float]:
    """The chance that k runs of one case all pass, from each case's (passes, runs).

    A case counts towards each k up to its number of runs, as C(passes, k) / C(runs, k).
    """
    chances: dict[int, list[float]] = {}
    for passes, runs in cases:
        for k in range(1, min(runs, MAX_K) + 1):
            chances.setdefault(k, []).append(comb(passes, k) / comb(runs, k))
    return {k: fsum(each) / len(each) for k, each in chances.items()}
