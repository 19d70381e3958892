"""Stand-ins for media: its type and size, without its bytes."""

import re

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
