"""Choose what to leave out of a long list. Each result covers the list, in order."""

from collections.abc import Container, Hashable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

_LONGEST_ROUND = 12
_FEWEST_ROUNDS = 6


class Stretch(NamedTuple):
    """One item that is shown, or several that a line stands for."""

    places: range
    is_folded: bool = False
    period: int = 0
    """The length of the round that they repeat, if they do."""


def fold_repeats(keys: Sequence[Hashable]) -> Iterator[Stretch]:
    """Of a round that comes many times in a row, the first and the last stay."""
    at = 0
    while at < len(keys):
        for period in range(1, _LONGEST_ROUND + 1):
            end = at + period
            while end < len(keys) and keys[end] == keys[end - period]:
                end += 1
            if (rounds := (end - at) // period) >= _FEWEST_ROUNDS:
                middle = range(at + period, at + (rounds - 1) * period)
                yield from each_of(range(at, middle.start))
                yield Stretch(middle, True, period)
                at = middle.stop + period
                yield from each_of(range(middle.stop, at))
                break
        else:
            yield Stretch(range(at, at + 1))
            at += 1


def each_of(places: range) -> Iterator[Stretch]:
    return (Stretch(range(place, place + 1)) for place in places)


def keep_ends(stretches: Sequence[Stretch], count: int, urgent: Container[int]) -> list[Stretch]:
    """The first and the last `count` stay, and between them half as many urgent places."""
    middle = range(count, len(stretches) - count)
    wanted = set([at for at in middle if stretches[at].places.start in urgent][: count // 2])
    kept: list[Stretch] = []
    for hidden, group in groupby(
        range(len(stretches)), lambda at: at in middle and at not in wanted
    ):
        found = [stretches[at] for at in group]
        whole = Stretch(range(found[0].places.start, found[-1].places.stop), True)
        kept += [whole] if hidden and len(found) > 1 else found
    return kept
