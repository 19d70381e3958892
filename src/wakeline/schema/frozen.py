"""Data that is immutable, bounded and JSON, so that any number of readers can share it."""

import math
from collections.abc import Mapping
from itertools import islice
from typing import Any, NoReturn

MAX_TEXT = 1024
MAX_ITEMS = 32
MAX_DEPTH = 2


class FrozenDict(dict[str, Any]):
    """A real `dict`, so that `json.dumps` takes it. `dict(data)` makes a copy that can change."""

    __slots__ = ()

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("this data cannot be changed: make a copy with dict()")

    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)


def shortened(text: str) -> str:
    if not text.isascii():  # a file name's stray bytes have no UTF-8
        text = text[: MAX_TEXT + 1].encode("utf-8", "backslashreplace").decode()
    return str(text) if len(text) <= MAX_TEXT else text[: MAX_TEXT - 1] + "…"


def frozen(data: Mapping[str, object], depth: int = MAX_DEPTH) -> FrozenDict:
    items = islice(data.items(), MAX_ITEMS)
    return FrozenDict({str(name): _plain(value, depth - 1) for name, value in items})


def _plain(value: object, depth: int) -> object:
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, str):
        return shortened(value)
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if depth and isinstance(value, Mapping):
        return frozen(value, depth)
    if depth and isinstance(value, list | tuple):
        return tuple(_plain(item, depth - 1) for item in value[:MAX_ITEMS])
    return f"<{type(value).__name__}>"
