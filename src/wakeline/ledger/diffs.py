"""A run's changes as a unified diff, for reading."""

import difflib
import io
import json
import operator
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any, NamedTuple

from wakeline._runtime.interrupts import pass_on
from wakeline.ledger.backups import Backups
from wakeline.ledger.change_text import describe, name_of, net_changes
from wakeline.ledger.file_states import State
from wakeline.ledger.masking import masked_lines
from wakeline.schema.changes import Change
from wakeline.schema.enums import Action
from wakeline.schema.formats import printable

MAX_DIFF_BYTES = 2**20
# Matching lines takes quadratic time at worst. Past this, the stretch that differs is shown whole.
MAX_MATCHED_LINES = 5_000
_CONTEXT = 3
_KINDS = {"+": "added", "-": "removed", " ": "same"}


class _NotShown(Exception):
    """Says why a content cannot be compared line by line."""


class Line(NamedTuple):
    """`old` and `new` are its numbers in the two files."""

    kind: str  # added, removed, same, hunk or remark
    text: str
    old: int | None = None
    new: int | None = None


def as_diff(changes: Sequence[Change], backups: Backups) -> Iterator[str]:
    for change in net_changes(changes):
        note = describe(change)
        yield f"{change.action} {name_of(change)}" + (f": {note}" if note else "")
        yield from _diff(change, backups, with_names=True)


def numbered(change: Change, backups: Backups) -> Iterator[Line]:
    """One change's diff, for a page."""
    old = new = 0
    for line in _diff(change, backups, with_names=False):
        sign, text = line[0], line[1:]
        if sign == "@":
            old, new = (int(side[1:].partition(",")[0]) for side in line.split()[1:3])
            yield Line("hunk", line)
        elif sign in _KINDS:
            in_old, in_new = bool(old) and sign != "+", bool(new) and sign != "-"
            yield Line(_KINDS[sign], text, old if in_old else None, new if in_new else None)
            old, new = old + in_old, new + in_new
        else:
            yield Line("remark", line.strip("\\() "))


def _diff(change: Change, backups: Backups, *, with_names: bool) -> Iterator[str]:
    try:
        old, new = (_lines(change, state, backups) for state in (change.before, change.after))
    except _NotShown as reason:
        yield f"({reason})"
        return
    if change.fields:
        for field in change.fields:
            if field.kind != "added":
                yield printable(f"-{field.name}: {json.dumps(field.before, ensure_ascii=False)}")
            if field.kind != "removed":
                yield printable(f"+{field.name}: {json.dumps(field.after, ensure_ascii=False)}")
    elif old != new:
        if with_names:
            yield f"--- {name_of(change) if change.before is not None else '/dev/null'}"
            yield f"+++ {name_of(change) if change.after is not None else '/dev/null'}"
        for line in _hunks(old, new, _masked(change, old), _masked(change, new)):
            text = line.removesuffix("\n")
            yield "\t".join(map(printable, text.split("\t")))
            if change.folder and not line.endswith("\n"):
                yield "\\ No newline at end of file"


def _lines(change: Change, fields: Any, backups: Backups) -> list[str]:
    if fields is None:
        return []
    if change.folder is None:
        text = (
            fields if isinstance(fields, str) else json.dumps(fields, indent=2, ensure_ascii=False)
        )
        return text.removesuffix("\n").split("\n")
    state = State.from_json(fields)
    if state is None or state.kind != "file":
        return []
    if (state.size or 0) > MAX_DIFF_BYTES:
        raise _NotShown(f"larger than {MAX_DIFF_BYTES:,} bytes")
    content = io.BytesIO()
    try:
        backups.copy_out(state.sha256 or "unknown", content)
    except OSError:
        pass_on()
        raise _NotShown("no backup of the content is on this machine") from None
    if b"\0" in content.getvalue():
        raise _NotShown("binary")
    content.seek(0)
    return [line.decode("utf-8", "surrogateescape") for line in content]


def _masked(change: Change, lines: list[str]) -> list[str]:
    """The whole text is masked, since a secret's name may be far above the lines that changed."""
    text = "\n".join(line.removesuffix("\n") for line in lines)
    masked = masked_lines(text, change.target, is_settings=change.action is Action.CONFIG)
    return [shown + "\n" * line.endswith("\n") for line, shown in zip(lines, masked, strict=False)]


def _hunks(
    old: list[str], new: list[str], old_shown: list[str], new_shown: list[str]
) -> Iterator[str]:
    """Compares the real lines, so that a secret that was replaced shows as changed."""
    start = max(_shared(old, new) - _CONTEXT, 0)
    end = max(_shared(old[::-1], new[::-1]) - _CONTEXT, 0)
    end = min(end, max(min(len(old), len(new)) - start - 2 * _CONTEXT, 0))
    old, new = old[start : len(old) - end], new[start : len(new) - end]
    old_shown, new_shown = old_shown[start:], new_shown[start:]
    groups: Any = [[("replace", 0, len(old), 0, len(new))]]
    if min(len(old), len(new)) <= MAX_MATCHED_LINES:
        groups = difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(_CONTEXT)
    for group in groups:
        (_, old_from, _, new_from, _), (_, _, old_to, _, new_to) = group[0], group[-1]
        was = _range(start + old_from, old_to - old_from)
        yield f"@@ -{was} +{_range(start + new_from, new_to - new_from)} @@\n"
        for tag, i, i_end, j, j_end in group:
            if tag == "equal":
                # A line may be part of a secret on one side only.
                pairs = zip(old[i:i_end], old_shown[i:i_end], new_shown[j:j_end], strict=True)
                yield from (" " + (now if was == line else was) for line, was, now in pairs)
            else:
                yield from ("-" + line for line in old_shown[i:i_end])
                yield from ("+" + line for line in new_shown[j:j_end])


def _shared(old: list[str], new: list[str]) -> int:
    """How many lines both start with."""
    return sum(takewhile(bool, map(operator.eq, old, new)))


def _range(start: int, length: int) -> str:
    return f"{start + bool(length)},{length}"
