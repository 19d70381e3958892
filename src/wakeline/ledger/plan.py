"""Works out what a rollback would do, without touching anything."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from wakeline.diagnostics.interrupts import pass_on
from wakeline.ledger.areas import SCRATCH_PREFIX, Area, is_real_folder, is_within
from wakeline.ledger.backups import Backups
from wakeline.ledger.history import History
from wakeline.ledger.journal import Doubt, Entry
from wakeline.ledger.states import State, is_folder, read_state, same_content
from wakeline.schema.changes import RollbackItem

_DOUBTS: dict[Doubt, str] = {
    "after_death": "changed after the run's process had died",
    "while_waiting": "changed while the run waited for a person",
    "moved_in": "moved here from a place that is not watched, so this may be the only copy",
}


@dataclass(frozen=True)
class Step:
    """Takes one path from what is there now to what was there before the run."""

    path: str
    area: Area
    number: int | None
    current: State | None
    wanted: State | None
    forced: bool = False
    mode_only: bool = False  # the file cannot be replaced, and a chmod may be all that it needs

    def item(self, detail: str | None = None) -> RollbackItem:
        if detail is None:
            detail = "put back" if self.current is None else "revert" if self.wanted else "remove"
            detail += " (forced)" if self.forced else ""
        return RollbackItem(target=self.path, number=self.number, detail=detail)


@dataclass
class Plan:
    steps: dict[str, Step] = field(default_factory=dict)  # newest first
    conflicts: list[RollbackItem] = field(default_factory=list)
    manual: list[RollbackItem] = field(default_factory=list)

    def give_up(self, step: Step, items: list[RollbackItem], reason: str) -> None:
        del self.steps[step.path]
        items.append(step.item(reason))


def plan_restore(history: History, backups: Backups, *, force: bool) -> Plan:
    """Each path goes straight back to its first state, so repeating a rollback is safe."""
    by_path: dict[str, list[Entry]] = {}
    for entry in reversed(history.entries):
        if entry.area is not None:
            by_path.setdefault(entry.change.target, []).append(entry)
    for entry in history.interrupted:
        if _was_left_open(entry):
            by_path.setdefault(entry.change.target, [replace(entry, suspects=())])
    plan, listing = Plan(), cache(_names_in)
    for entries in by_path.values():
        _plan_path(plan, entries[::-1], history.family, listing, force)
    _check_contents(plan, backups)
    for path in sorted(plan.steps, reverse=True):
        _check_emptied(plan, plan.steps[path])
    for path in sorted(plan.steps):
        _check_parent(plan, plan.steps[path], force)
    return plan


def look_at(path: str, area: Area) -> State | None:
    """What is at a path. Whatever lies behind a symlinked parent is somewhere else."""
    if not is_real_folder(os.path.dirname(path)):
        return None
    return read_state(path, max_bytes=area.max_hashed_bytes)


_Moves = Sequence[tuple[State | None, State | None]]
_Listing = Callable[[str], frozenset[str] | None]


def _plan_path(
    plan: Plan, entries: list[Entry], family: frozenset[str], listing: _Listing, force: bool
) -> None:
    newest = entries[-1]
    assert newest.area is not None
    path, moves = newest.change.target, [*map(_move_of, entries)]
    wanted, left = moves[0][0], moves[-1][1]
    step = Step(path, newest.area, newest.change.number, None, wanted)
    try:
        if _is_spelled_so(path, newest.area.root, listing):
            step = replace(step, current=look_at(path, newest.area))
    except OSError as error:
        pass_on()
        plan.conflicts.append(step.item(f"cannot be read: {error.strerror}"))
        return
    if step.current == wanted:
        return
    ours = _is_ours(step.current, moves)
    if wanted == left and not ours:
        return  # the run left it as it found it; what is there now is another's work
    doubt = _doubt(entries, moves, family) if ours else "changed since the run"
    if doubt and not force:
        plan.conflicts.append(step.item(doubt))
    else:
        plan.steps[path] = replace(step, forced=bool(doubt))


def _move_of(entry: Entry) -> tuple[State | None, State | None]:
    return State.from_json(entry.change.before), State.from_json(entry.change.after)


def _names_in(folder: str) -> frozenset[str] | None:
    try:
        return frozenset(os.listdir(folder))
    except OSError:
        pass_on()
        return None


def _is_spelled_so(path: str, root: str, listing: _Listing) -> bool:
    """On macOS and Windows `a.txt` also opens `A.txt`, which the run may have renamed it to."""
    while path != root:
        path, name = os.path.split(path)
        if (names := listing(path)) is not None and name not in names:
            return False
    return True


def _opened(folder: State | None) -> State | None:
    """A rollback opens a read-only folder to its owner while it works there."""
    return replace(folder, mode=folder.mode | 0o700) if folder and is_folder(folder) else None


def _was_left_open(entry: Entry) -> bool:
    before, after = _move_of(entry)
    return after is not None and after == _opened(before)


def _is_ours(current: State | None, moves: _Moves) -> bool:
    """Whether the run itself, or an interrupted rollback of it, can have left this state."""
    states = [moves[0][0], *(after for _, after in moves)]
    if current in states or current == moves[-1][0]:
        return True
    if is_folder(current) and is_folder(states[0]) and states[-1] is None:
        return True  # made again since, as the store does with the folder that it lies in
    if current is None:  # a file and a folder cannot trade places in one step
        return is_folder(states[0]) != is_folder(states[-1]) and None not in (states[0], states[-1])
    return current in map(_opened, states)


def _doubt(entries: Sequence[Entry], moves: _Moves, family: frozenset[str]) -> str | None:
    """Why going back to the first state might undo someone else's work."""
    seen = {moves[0][0]}
    for before, after in moves:
        if before not in seen:
            return "something else changed it between two of the run's calls"
        seen.add(after)
    for entry in entries:
        if entry.doubt:
            return _DOUBTS[entry.doubt]
        for lineage in entry.suspects:
            if family.isdisjoint(lineage):
                return (
                    f"run {lineage[-1]} was working there at the same time, and may have changed it"
                )
    return None


def _check_contents(plan: Plan, backups: Backups) -> None:
    """No bytes go without a copy, even by force, and none can come back without one."""
    # A file too large for a backup may only have been renamed: it is copied before it is removed.
    removed = {s.current.sha256 for s in plan.steps.values() if s.current and not s.wanted} - {None}
    for step in list(plan.steps.values()):
        current, wanted = step.current, step.wanted
        if current and current.kind == "file" and current.sha256 is None:
            if wanted and wanted.kind == "file" and wanted.mode != current.mode:
                plan.steps[step.path] = replace(step, mode_only=True)
            else:
                plan.give_up(step, plan.conflicts, "unreadable or too large to back up first")
        elif wanted and not backups.can_restore(wanted):
            if same_content(current, wanted):
                plan.steps[step.path] = replace(step, mode_only=True)
            elif wanted.sha256 not in removed:
                plan.give_up(step, plan.manual, "no backup of its earlier state exists")


def _check_emptied(plan: Plan, step: Step) -> None:
    """A folder goes only once it is empty, even by force."""
    if not is_folder(step.current) or is_folder(step.wanted):
        return
    try:
        with os.scandir(step.path) as entries:
            staying = [
                step.area.covers(entry.path, is_folder=entry.is_dir(follow_symlinks=False))
                for entry in entries
                if entry.path not in plan.steps and not entry.name.startswith(SCRATCH_PREFIX)
            ]
    except OSError as error:
        pass_on()
        plan.give_up(step, plan.conflicts, f"cannot be read: {error.strerror}")
        return
    if not staying:
        return
    by_hand = sum(os.path.dirname(item.target) == step.path for item in plan.manual)
    if sum(staying) > by_hand or step.wanted:
        plan.give_up(step, plan.conflicts, "the folder holds files that are not being removed")
    else:
        plan.give_up(step, plan.manual, "it holds files that are not watched; move or remove them")


def _check_parent(plan: Plan, step: Step, force: bool) -> None:
    """Something can be put back only into a real folder. Force makes missing ones, in the area."""
    if step.wanted is None:
        return
    parent = os.path.dirname(step.path)
    while not (
        is_folder(plan.steps[parent].wanted) if parent in plan.steps else is_real_folder(parent)
    ):
        if not force or os.path.lexists(parent) or not is_within(parent, step.area.root):
            reason = "its folder is gone, or is no longer a folder"
            if not is_within(parent, step.area.root):
                reason = f"{parent} is gone and is not watched; make that folder again first"
            plan.give_up(step, plan.conflicts, reason)
            return
        parent = os.path.dirname(parent)
