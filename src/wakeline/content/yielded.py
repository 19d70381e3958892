"""What a generator has yielded, as one value of bounded size."""

from io import StringIO
from typing import Any

from wakeline._runtime.faults import contained
from wakeline.content.copying import MAX_ITEMS, Copier
from wakeline.content.rendering import MAX_LENGTH
from wakeline.content.shortening import SHORTENED, encode

_ROOM = MAX_LENGTH + 1024  # so that masking sees what the later cut would split


class Yielded:
    """Pieces of text are joined, since a secret or a word to redact can span two of them.

    Past the limit only the last item that is not text is kept, which is often the result.
    """

    def __init__(self) -> None:
        self._items: list[Any] = []
        self._room = _ROOM
        self._is_cut = False
        self._last: object = None

    def add(self, item: object) -> None:
        items = self._items
        if self._room <= 0 or len(items) >= MAX_ITEMS - 2:
            self._is_cut = True
            if not isinstance(item, str):
                self._last = item
        elif isinstance(item, str):
            if not (items and isinstance(items[-1], StringIO)):
                items.append(StringIO())
            self._is_cut = len(item) > self._room
            self._room -= items[-1].write(item[: self._room])
        else:
            with contained("recording content"):
                items.append(Copier(None, _ROOM).copy(item))  # it may be changed and yielded again
                self._room -= len(encode(items[-1]))

    def value(self) -> object:
        """The text, if text is all there was, else a list."""
        items = [each.getvalue() if isinstance(each, StringIO) else each for each in self._items]
        if len(items) == 1 and isinstance(self._items[0], StringIO) and self._last is None:
            return items[0] + SHORTENED * self._is_cut
        if self._is_cut:
            items += [SHORTENED] if self._last is None else [SHORTENED, self._last]
        return items

    def __bool__(self) -> bool:
        return bool(self._items)
