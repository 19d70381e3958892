"""Make content small: cut JSON data to size, marking each cut, and leave out the bytes of media."""

import re
from collections.abc import Sequence
from typing import Any

SHORTENED = "[shortened]"
SMALLEST = len(SHORTENED) + 2

# Below this much room an item says too little, and it is better to keep fewer of them.
_ITEM_ROOM = 320
_FIELD_ROOM = 100

_DATA_URL = re.compile(r"data:([\w.+/-]{0,100})(?:;[\w=.-]{1,50}){0,5};base64,([\w+/=%-]*)", re.A)
_BASE64 = re.compile(r"[A-Za-z0-9+/\r\n]{200}")
# How the first bytes of each format read in base64
_SIGNATURES = {
    "iVBORw0KGg": "image/png",
    "/9j/": "image/jpeg",
    "R0lGOD": "image/gif",
    "UklGR": "RIFF media",
    "JVBERi": "application/pdf",
    "SUQz": "audio/mpeg",
    "T2dnUw": "audio/ogg",
}
_STARTS = tuple(_SIGNATURES)
_BASE64_LINE = re.compile(rf"\n(?:{'|'.join(_STARTS)})")


def encode(data: Any) -> str:
    import pydantic_core  # three times as quick as `json`, but not needed while content is off

    return pydantic_core.to_json(data).decode()


def gap(neighbour: object) -> Any:
    """What stands for the items cut from a list: a message among messages, a part among parts."""
    if type(neighbour) is not dict:
        return SHORTENED
    part = {"type": "text", "content": SHORTENED}
    if "role" in neighbour and "parts" in neighbour:
        if "finish_reason" in neighbour:
            return {"role": "assistant", "parts": [part], "finish_reason": "length"}
        return {"role": "system", "parts": [part]}
    kind = neighbour.get("type")
    if type(kind) is not str:
        return SHORTENED
    return {"type": "function", "name": SHORTENED} if kind == "function" else part


def shorten(data: Any, room: int) -> Any:
    """`data`, cut so that its JSON takes at most `room` characters, which is `SMALLEST` or more."""
    if len(encode(data)) <= room:
        return data
    if type(data) is str:
        return _shorten_text(data, room)
    if type(data) is list:
        return _shorten_list(data, room)
    if type(data) is dict:
        return _shorten_dict(data, room)
    return SHORTENED


def _shorten_text(text: str, room: int) -> str:
    room -= len(SHORTENED)
    text = text[: room - 2]
    while (size := len(encode(text))) > room:  # escapes take more than one character
        text = text[: len(text) * (room - 2) // (size - 2)]
    return text + SHORTENED


def _shorten_list(items: list[Any], room: int) -> Any:
    """Keep both ends, since a conversation has its task first and its news last."""
    sizes = [len(encode(item)) for item in items]
    room -= 1  # the brackets, less the comma that the last item does not have
    if len(items) == 1 and room > _FIELD_ROOM:
        return [shorten(items[0], room - 1)]
    if sum(min(size, _ITEM_ROOM) + 1 for size in sizes) <= room:
        return _share(items, sizes, room - len(items))

    marker = gap(items[0])
    room -= len(encode(marker)) + 1
    if room < 0:
        return SHORTENED
    kept, left = 0, room
    # The last, the first, the last but one, and so on
    while (need := min(sizes[kept // 2 if kept % 2 else ~(kept // 2)], _ITEM_ROOM) + 1) <= left:
        kept, left = kept + 1, left - need
    head, tail = kept // 2, len(items) - (kept + 1) // 2
    shared = _share(items[:head] + items[tail:], sizes[:head] + sizes[tail:], room - kept)
    return [*shared[:head], marker, *shared[head:]]


def _shorten_dict(fields: dict[str, Any], room: int) -> Any:
    names, values = list(fields), list(fields.values())
    labels = [len(encode(name)) + 2 for name in names]  # with its colon and comma
    sizes = [len(encode(value)) for value in values]
    least = [label + min(size, _FIELD_ROOM) for label, size in zip(labels, sizes, strict=True)]
    room -= 1
    if sum(least) <= room:
        return dict(zip(names, _share(values, sizes, room - sum(labels)), strict=True))

    marker = {SHORTENED: True}
    room -= len(encode(marker)) - 1
    if room < 0:
        return SHORTENED
    kept, left = 0, room
    while least[kept] <= left:
        kept, left = kept + 1, left - least[kept]
    shared = _share(values[:kept], sizes[:kept], room - sum(labels[:kept]))
    return dict(zip(names[:kept], shared, strict=True)) | marker


def _share(values: list[Any], sizes: Sequence[int], room: int) -> list[Any]:
    """Keep the small values whole, and split what is left evenly among the large ones."""
    shared = list(values)
    for done, index in enumerate(sorted(range(len(values)), key=sizes.__getitem__)):
        allowed = min(sizes[index], room // (len(values) - done))
        if allowed < sizes[index]:
            shared[index] = shorten(values[index], allowed)
        room -= allowed
    return shared


def placeholder(kind: str, size: int) -> str:
    return f"[{kind}, {size} bytes]"


def may_hold_media(lines: str) -> bool:
    """For many texts at once, each after a line break."""
    return (";" in lines and ";base64," in lines) or _BASE64_LINE.search(lines) is not None


def without_media(text: str) -> str:
    if ";base64," in text:
        return _DATA_URL.sub(lambda url: placeholder(url[1] or "data", _size(url[2])), text)
    if text.startswith(_STARTS) and _BASE64.match(text):
        kind = next(kind for start, kind in _SIGNATURES.items() if text.startswith(start))
        return placeholder(kind, _size(text))
    return text


def _size(base64: str) -> int:
    return len(base64.rstrip("=")) * 3 // 4
