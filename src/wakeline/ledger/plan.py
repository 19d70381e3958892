"""Works out what a rollback would do, without touching anything."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from wakeline.ledger.areas import SCRATCH_PREFIX, Area, is_real_folder, is_within
from wakeline.ledger.backups import Backups
from wakeline.ledger.journal import Entry
from wakeline.ledger.states import State, is_folder, read_state
from wakeline.schema.changes import RollbackItem


@dataclass(frozen=True)
class Step:
    """Takes one path from what is there now to what was there before the run."""

    path: str
    area: Area
    number: int | None
    current: State | None
    wanted: State | None
    forced: bool = False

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


def plan_restore(
    entries: Sequence[Entry], family: frozenset[str], backups: Backups, *, force: bool
) -> Plan:
    """Each path goes straight back to its first state, so repeating a rollback is safe."""
    histories: dict[str, list[Entry]] = {}
    for entry in reversed(entries):
        if entry.area is not None:
            histories.setdefault(entry.change.target, []).append(entry)
    plan = Plan()
    for path, history in histories.items():
        _plan_path(plan, path, history[::-1], family, backups, force)
    for path in sorted(plan.steps, reverse=True):
        _check_emptied(plan, plan.steps[path])
    for path in sorted(plan.steps):
        _check_parent(plan, plan.steps[path], force)
    return plan


def look_at(path: str, area: Area) -> State | None:
    """What is at a path. Whatever lies behind a symlinked parent is somewhere else."""
    if not is_real_folder(os.path.dirname(path)):
        return None
    return read_state(path, max_bytes=area.max_bytes)


def _plan_path(
    plan: Plan,
    path: str,
    history: list[Entry],
    family: frozenset[str],
    backups: Backups,
    force: bool,
) -> None:
    newest = history[-1]
    assert newest.area is not None
    moves = [(State.from_json(e.change.before), State.from_json(e.change.after)) for e in history]
    wanted, left = moves[0][0], moves[-1][1]
    step = Step(path, newest.area, newest.change.number, None, wanted)
    try:
        step = replace(step, current=look_at(path, newest.area))
    except OSError as error:
        plan.conflicts.append(step.item(f"cannot be read: {error.strerror}"))
        return
    if step.current == wanted:
        return
    ours = _is_ours(step.current, moves)
    if wanted == left and not ours:
        return  # the run left it as it found it; what is there now is another's work
    if not backups.can_restore(wanted):
        plan.manual.append(step.item("no backup of its earlier state exists"))
        return
    doubt = _doubt(history, moves, family) if ours else "changed since the run"
    if doubt and not force:
        plan.conflicts.append(step.item(doubt))
    else:
        plan.steps[path] = replace(step, forced=bool(doubt))


_Moves = Sequence[tuple[State | None, State | None]]


def _is_ours(current: State | None, moves: _Moves) -> bool:
    """Whether the run itself, or an interrupted rollback of it, can have left this state."""
    states = [moves[0][0], *(after for _, after in moves)]
    if current in states or current == moves[-1][0]:
        return True
    if is_folder(current) and is_folder(states[0]) and states[-1] is None:
        return True  # made again since, as the store does with the folder that it lies in
    if current is None:  # a file and a folder cannot trade places in one step
        return is_folder(states[0]) != is_folder(states[-1]) and None not in (states[0], states[-1])
    # A rollback opens a read-only folder to its owner while it works there.
    return any(s and is_folder(s) and current == replace(s, mode=s.mode | 0o700) for s in states)


def _doubt(history: Sequence[Entry], moves: _Moves, family: frozenset[str]) -> str | None:
    """Why going back to the first state might undo someone else's work."""
    seen = {moves[0][0]}
    for before, after in moves:
        if before not in seen:
            return "something else changed it between two of the run's calls"
        seen.add(after)
    for entry in history:
        if entry.after_death:
            return "changed after the run's process had died"
        for lineage in entry.suspects:
            if family.isdisjoint(lineage):
                return (
                    f"run {lineage[-1]} was working there at the same time, and may have changed it"
                )
    return None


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
        plan.give_up(step, plan.conflicts, f"cannot be read: {error.strerror}")
        return
    if not staying:
        return
    by_hand = sum(os.path.dirname(item.target) == step.path for item in plan.manual)
    if sum(staying) > by_hand or step.wanted:
        plan.give_up(step, plan.conflicts, "the folder holds files that are not being removed")
    else:
        plan.give_up(step, plan.manual, "the folder holds files that are not watched; remove it")


def _check_parent(plan: Plan, step: Step, force: bool) -> None:
    """Something can be put back only into a real folder. Force makes missing ones, in the area."""
    if step.wanted is None:
        return
    parent = os.path.dirname(step.path)
    while not (
        is_folder(plan.steps[parent].wanted) if parent in plan.steps else is_real_folder(parent)
    ):
        if not force or os.path.lexists(parent) or not is_within(parent, step.area.root):
            plan.give_up(step, plan.conflicts, "its folder is gone, or is no longer a folder")
            return
        parent = os.path.dirname(parent)
