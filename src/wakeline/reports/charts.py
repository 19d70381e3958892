"""The geometry of the charts that `templates/charts.html` draws."""

from collections.abc import Sequence
from math import ceil, floor, log10
from typing import NamedTuple


class Axis(NamedTuple):
    """A scale from zero to a round number."""

    ticks: tuple[float, ...]

    @classmethod
    def up_to(cls, largest: float) -> "Axis":
        if largest <= 0:
            return cls((0.0, 1.0))
        power = 10.0 ** floor(log10(largest / 4))
        step = next(each * power for each in (1, 2, 5, 10) if each * power * 4 >= largest)
        return cls(tuple(step * index for index in range(ceil(largest / step) + 1)))

    def at(self, value: float) -> str:
        return f"{100 * value / self.ticks[-1]:.2f}%"


def line(shares: Sequence[float]) -> str:
    """The points of an SVG polyline through evenly spaced values from 0 to 1."""
    if len(shares) == 1:
        shares = [shares[0]] * 2
    return " ".join(
        f"{100 * index / (len(shares) - 1):.2f},{100 * (1 - share):.1f}"
        for index, share in enumerate(shares)
    )
