"""Line two sequences up with the fewest insertions, deletions and replacements.

The edit distances come from Myers's bit-vector algorithm, whose time does not depend on how
often items repeat. Long sequences go through it a window at a time, so that time and memory grow
with their length. A stretch of more than half a window in one alone may be paired, not skipped.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

WINDOW = 12_000

Item = tuple[Hashable, Hashable]  # what it is, and its details
Pair = tuple[int | None, int | None]


def align(left: Sequence[Item], right: Sequence[Item]) -> Iterator[Pair]:
    """Each index once, in order. Equal items pair as early as they can."""
    i = j = 0
    while i < len(left) and j < len(right):
        first, second = i, j
        is_last = max(len(left) - i, len(right) - j) <= WINDOW
        for one, other in _in_window(left[i : i + WINDOW], right[j : j + WINDOW]):
            yield (i if one else None, j if other else None)
            i, j = i + one, j + other
            if not is_last and max(i - first, j - second) >= WINDOW // 2:
                break
    yield from ((rest, None) for rest in range(i, len(left)))
    yield from ((None, rest) for rest in range(j, len(right)))


def _in_window(left: Sequence[Item], right: Sequence[Item]) -> Iterator[tuple[bool, bool]]:
    """Which sides each move takes an item from, until one has none left."""
    rows = _distances(left[::-1], right[::-1])

    def distance(i: int, j: int) -> int:
        """Between the last `i` items of the left and the last `j` of the right."""
        (rises, falls), low = rows[i], (1 << j) - 1
        return i + (rises & low).bit_count() - (falls & low).bit_count()

    i, j = len(left), len(right)
    while i and j:
        move = True, True
        if left[-i] != right[-j]:
            after = distance(i, j) - 1
            if left[-i][0] != right[-j][0] or distance(i - 1, j - 1) != after:
                if distance(i - 1, j) == after:
                    move = True, False
                elif distance(i, j - 1) == after:
                    move = False, True
        yield move
        i, j = i - move[0], j - move[1]


def _distances(left: Sequence[Item], right: Sequence[Item]) -> list[tuple[int, int]]:
    """For each prefix of `left`, bits for where its distance rises and falls along `right`."""
    places: defaultdict[Item, int] = defaultdict(int)
    for place, item in enumerate(right):
        places[item] |= 1 << place
    every = (1 << len(right)) - 1
    rows = [(every, 0)]
    for item in left:
        rises, falls = rows[-1]
        equal = places.get(item, 0)
        level = (((equal & rises) + rises) ^ rises) | equal | falls
        up, down = (falls | ~(level | rises)) << 1 | 1, (rises & level) << 1
        rows.append(((down | ~(level | up)) & every, up & level & every))
    return rows
