"""A run's changes as text: one line each, in full, or as a Markdown summary."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

from wakeline.ledger.file_states import State, action_between, describe_move
from wakeline.schema.changes import Change, Rollback, RollbackItem
from wakeline.schema.enums import Action
from wakeline.schema.formats import format_cost, plural, printable

_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<!\w)_|_(?!\w)")


def short_path(target: str) -> str:
    """A path below the working folder is shown from there."""
    try:
        return printable(target.removeprefix(os.getcwd() + os.sep))
    except FileNotFoundError:  # the agent may have removed it
        return printable(target)


def name_of(change: Change) -> str:
    states = [state for state in (change.before, change.after) if change.folder and state]
    is_folder = states and all(state["kind"] == "folder" for state in states)
    return short_path(change.target) + (os.sep if is_folder else "")


def describe(change: Change) -> str:
    parts = [change.description]
    if change.fields:
        parts.append(", ".join(f"{field.name} {field.kind}" for field in change.fields))
    if change.status is not None:
        parts.append(f"status {change.status}")
    if change.cost is not None:
        parts.append(format_cost(change.cost))
    if change.concurrent:
        parts.append("made while another call was running")
    if change.recovered:
        parts.append("found after a crash")
    return printable("; ".join(part for part in parts if part))


def as_lines(changes: Sequence[Change]) -> Iterator[str]:
    names = [name_of(change) for change in changes]
    width = min(max(map(len, names), default=0), 48)
    for change, name in zip(changes, names, strict=True):
        yield (
            f"{change.timestamp:%Y-%m-%d %H:%M:%S}Z  {change.action:<6}  {name:<{width}}  "
            f"reversible: {change.reversible:<7}  {describe(change)}"
        ).rstrip()


def in_full(changes: Sequence[Change]) -> Iterator[str]:
    for index, change in enumerate(changes):
        if index:
            yield ""
        yield f"#{change.number or '?'}  {change.action}  {printable(change.target)}"
        rows: list[tuple[str, object]] = [
            ("time", change.timestamp.isoformat(timespec="milliseconds")),
            ("run", change.run_id),
            ("execution", change.execution_id),
            ("description", describe(change) or None),
            ("before", _state(change, change.before)),
            ("after", _state(change, change.after)),
            *(
                ("field", f"{field.name}: {_value(field.before)} -> {_value(field.after)}")
                for field in change.fields
            ),
            ("reversible", change.reversible),
            ("rollback", change.rollback),
            ("risk", change.risk or "not stated"),
            ("notified", _yes(change.notified)),
        ]
        yield from (f"  {name:<12}{printable(value)}" for name, value in rows if value is not None)


def _state(change: Change, fields: Any) -> str | None:
    if change.folder is None:
        return None if fields is None else _value(fields)
    if (state := State.from_json(fields)) is None:
        return "nothing"
    if state.kind == "symlink":
        return f"symlink to {state.link}"
    if state.kind == "repository":
        return f"a version-control folder, not watched{f', {state.link}' if state.link else ''}"
    content = (
        f", {state.size:,} bytes, sha256 {state.sha256 or 'unknown'}"
        if state.kind == "file"
        else ""
    )
    return f"{state.kind}, mode {state.mode:o}{content}"


def _value(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _yes(flag: bool) -> str:
    return "yes" if flag else "no"


def as_markdown(
    run_id: str, date: datetime, changes: Sequence[Change], rollback: Rollback
) -> Iterator[str]:
    """Files are listed by their net change. `rollback` is a dry run, which says what is open."""
    files = [change for change in net_changes(changes) if is_file_change(change)]
    created, modified, deleted = (
        [change for change in files if change.action is action]
        for action in (Action.WRITE, Action.EDIT, Action.DELETE)
    )
    yield f"# Changes of run {_text(run_id)}, {date:%Y-%m-%d}"
    yield from _section(
        "Files created",
        ("File", "SHA-256", "Note"),
        ((_code(name_of(c)), _hash(c.after), _text(describe(c))) for c in created),
    )
    yield from _section(
        "Files modified",
        ("File", "SHA-256 before", "SHA-256 after", "Note"),
        (
            (_code(name_of(c)), _hash(c.before), _hash(c.after), _text(describe(c)))
            for c in modified
        ),
    )
    yield from _section(
        "Files deleted",
        ("File", "SHA-256", "Reversible", "Note"),
        ((_code(name_of(c)), _hash(c.before), c.reversible, _text(describe(c))) for c in deleted),
    )
    yield from _section(
        "External actions",
        ("Action", "Target", "Risk", "Notified", "Reversible", "Note"),
        (
            (
                c.action,
                _code(name_of(c)),
                c.risk or "not stated",
                _yes(c.notified),
                c.reversible,
                _text(describe(c)),
            )
            for c in changes
            if not is_file_change(c)
        ),
    )
    yield from ("", "## Open rollback items", "")
    yield from [*_open_items(run_id, rollback)] or ["None."]


def is_file_change(change: Change) -> bool:
    """Seen by watching, or reported by hand as a write, edit or delete of something like a path."""
    if change.folder is not None:
        return not (change.after and change.after["kind"] == "repository")
    is_path = not change.is_call and not re.match(r"[A-Za-z][\w+.-]+:", change.target)
    return is_path and change.action in (Action.WRITE, Action.EDIT, Action.DELETE)


def net_changes(changes: Sequence[Change]) -> list[Change]:
    """Folds the entries of each watched path into one, from its first state to its last."""
    groups: dict[str, list[Change]] = {}
    for change in changes:
        groups.setdefault(change.target if change.folder else change.id, []).append(change)
    folded = []
    for first, *later in groups.values():
        if not later:
            folded.append(first)
            continue
        before, after = State.from_json(first.before), State.from_json(later[-1].after)
        if before != after:
            net = {
                "action": action_between(before, after),
                "after": later[-1].after,
                "description": f"{describe_move(before, after)}, in {len(later) + 1} steps",
                "concurrent": any(change.concurrent for change in (first, *later)),
                "recovered": any(change.recovered for change in (first, *later)),
            }
            folded.append(first.model_copy(update=net))
    return folded


def _open_items(run_id: str, rollback: Rollback) -> Iterator[str]:
    if count := len(rollback.restored):
        command = _code(f"wakeline rollback {run_id}", in_table=False)
        yield f"- [ ] {command} would restore {plural(count, 'path')}"
    for kind, items in ("Conflict", rollback.conflicts), ("By hand", rollback.manual):
        for target, detail in without_repeats(items):
            yield f"- [ ] {kind}: {_code(target, in_table=False)}: {_text(detail)}"


def without_repeats(items: Iterable[RollbackItem]) -> Iterator[tuple[str, str]]:
    """Targets and details. A shell tool that ran fifty times is one line."""
    for (target, detail), count in Counter((item.target, item.detail) for item in items).items():
        yield short_path(target), detail + (f" ({count:,} times)" if count > 1 else "")


def _section(title: str, heads: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    yield from ("", f"## {title}", "")
    body = list(rows)
    if not body:
        yield "None."
        return
    for row in heads, ["---"] * len(heads), *body:
        yield f"| {' | '.join(row)} |"


def _hash(state: Any) -> str:
    sha256 = state.get("sha256") if isinstance(state, dict) else None
    return _code(sha256) if isinstance(sha256, str) else ""


def _text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def _code(text: str, *, in_table: bool = True) -> str:
    text = printable(text)
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    pad = " " if text.strip("` ") != text else ""
    return fence + pad + (text.replace("|", "\\|") if in_table else text) + pad + fence
