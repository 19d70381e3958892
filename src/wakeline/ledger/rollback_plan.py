"""Works out what a rollback would do, without touching anything."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from wakeline._runtime.interrupts import pass_on, suppress
from wakeline._runtime.paths import lexists
from wakeline.ledger import database_files
from wakeline.ledger.backups import Backups
from wakeline.ledger.file_access import list_folder, names_in
from wakeline.ledger.file_states import State, describe_move, is_folder, read_state, same_content
from wakeline.ledger.git_refs import read_refs
from wakeline.ledger.journal import Doubt, Entry
from wakeline.ledger.open_files import Holder, holders_of
from wakeline.ledger.run_changes import History
from wakeline.ledger.watched_paths import SCRATCH_PREFIX, Area, is_real_folder, is_within
from wakeline.schema.changes import RollbackItem

_DOUBTS: dict[Doubt, str] = {
    "after_death": "may have changed after the run's process died",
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
    despite_holders: bool = False  # a process has it open, so its bytes are restored in place
    database: str | None = None  # its main file; the steps that share one are taken all or none

    def item(self, detail: str | None = None) -> RollbackItem:
        if detail is None:
            detail = "put back" if self.current is None else "revert" if self.wanted else "remove"
            detail += " (forced)" if self.forced else ""
        return RollbackItem(target=self.path, number=self.number, detail=detail)


@dataclass
class RollbackPlan:
    steps: dict[str, Step] = field(default_factory=dict)  # newest first
    conflicts: list[RollbackItem] = field(default_factory=list)
    manual: list[RollbackItem] = field(default_factory=list)

    def give_up(self, step: Step, items: list[RollbackItem], reason: str) -> None:
        del self.steps[step.path]
        items.append(step.item(reason))

    def fingerprint(self) -> str:
        """Alike for two plans only if they would overwrite and write the very same."""
        steps = [
            [path, step.forced, step.mode_only, step.despite_holders]
            + [state and state.to_json() for state in (step.current, step.wanted)]
            for path, step in sorted(self.steps.items())
        ]
        return hashlib.sha256(json.dumps(steps).encode()).hexdigest()


def plan_restore(history: History, backups: Backups, *, force: bool) -> RollbackPlan:
    """Each path goes straight back to its first state, so repeating a rollback is safe."""
    by_path: dict[str, list[Entry]] = {}
    for entry in reversed(history.entries):
        if entry.area is not None:
            by_path.setdefault(entry.change.target, []).append(entry)
    for entry in history.interrupted:
        if _was_left_open(entry):
            by_path.setdefault(entry.change.target, [replace(entry, suspects=(), doubt=None)])
        elif _removed_a_log(entry) and entry.change.target in by_path:
            by_path[entry.change.target].insert(0, replace(entry, suspects=(), doubt=None))
    plan, listing = RollbackPlan(), cache(_names_in)
    for path, entries in by_path.items():
        by_path[path] = _without_refs(plan, entries[::-1])
    by_path = {path: entries for path, entries in by_path.items() if entries}
    databases = _databases(by_path, backups)
    for entries in by_path.values():
        _plan_path(plan, entries, history.family, listing, force)
    for main in databases:
        _complete_database(plan, main, by_path, history.family, force)
    _check_contents(plan, backups)
    _check_holders(plan, force)
    # What the run made and later moved away, but someone else may have changed in between
    passing = [
        path
        for path, entries in ({} if force else by_path).items()
        if not (entries[0].change.before or entries[-1].change.after)
        and _doubt(entries, [*map(_move_of, entries)], history.family)
    ]
    while True:
        for main in databases:
            _check_database(plan, main)
        for path in sorted(plan.steps, reverse=True):
            _check_emptied(plan, plan.steps[path])
        for path in sorted(plan.steps):
            _check_parent(plan, plan.steps[path], force)
        if not _keep_moved(plan, by_path, passing):
            return plan


def state_at(path: str, area: Area) -> State | None:
    """What is at a path. Whatever lies behind a symlinked parent is somewhere else."""
    if not is_real_folder(os.path.dirname(path)):
        return None
    return read_state(path, max_bytes=area.max_hashed_bytes)


_Moves = Sequence[tuple[State | None, State | None]]
_Listing = Callable[[str], frozenset[str] | None]


def _plan_path(
    plan: RollbackPlan, entries: list[Entry], family: frozenset[str], listing: _Listing, force: bool
) -> None:
    newest = entries[-1]
    assert newest.area is not None
    path, moves = newest.change.target, [*map(_move_of, entries)]
    wanted, left = moves[0][0], moves[-1][1]
    step = Step(path, newest.area, newest.change.number, None, wanted)
    try:
        if _is_spelled_so(path, newest.area.root, listing):
            step = replace(step, current=state_at(path, newest.area))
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


def _without_refs(plan: RollbackPlan, entries: list[Entry]) -> list[Entry]:
    """Lists a change to a repository's refs as manual, and returns the path's other entries."""
    moved = [e for e in entries if e.change.after and e.change.after["kind"] == "repository"]
    if not moved:
        return entries
    last, (wanted, _), (_, left) = moved[-1].change, _move_of(moved[0]), _move_of(moved[-1])
    if wanted not in (left, read_refs(last.target)):
        detail = f"{describe_move(wanted, left)}; undo that with git"
        plan.manual.append(RollbackItem(target=last.target, number=last.number, detail=detail))
    return [entry for entry in entries if entry not in moved]


def _databases(by_path: Mapping[str, list[Entry]], backups: Backups) -> list[str]:
    """The main files of the databases that the run changed."""
    found: dict[str, None] = {}
    for path, entries in by_path.items():
        main = database_files.main_file(path)
        states = [state for entry in by_path.get(main, ()) for state in _move_of(entry)]
        if not states and entries[0].area:
            with suppress(OSError):
                states = [read_state(main, max_bytes=0) or State("file")]
        if any(database_files.is_database(main, s, backups, path != main) for s in states):
            found[main] = None
    return list(found)


def _complete_database(
    plan: RollbackPlan,
    main: str,
    by_path: Mapping[str, list[Entry]],
    family: frozenset[str],
    force: bool,
) -> None:
    """Makes sure that the steps leave every file of a database as it was at one moment."""
    for path in plan.steps.keys() & database_files.all_files(main):
        plan.steps[path] = replace(plan.steps[path], database=main)
    recorded = {path: by_path[path] for path in database_files.data_files(main) if path in by_path}
    if plan.steps.keys().isdisjoint(recorded) and not any(map(_changed_data, recorded.values())):
        return
    first = min((entries[0] for entries in recorded.values()), key=lambda e: e.change.timestamp)
    assert first.area is not None
    try:
        found = {
            path: _as_it_was(path, first.area, recorded.get(path, []), first, family)
            for path in database_files.data_files(main)
        }
    except OSError as error:
        pass_on()
        detail = f"cannot be read: {error.strerror}"
        plan.conflicts.append(RollbackItem(target=main, number=None, detail=detail))
        return
    if all(step.current == step.wanted for step, _ in found.values()):
        for path in found:
            plan.steps.pop(path, None)
        return
    for path, (step, doubt) in found.items():
        if doubt is None:
            continue
        plan.steps.pop(path, None)
        # The earlier state of a file with no entry is unknown, but a log can go.
        can_force = path in recorded or (path != main and step.area.covers(path, is_folder=False))
        if not (force and can_force):
            if not any(item.target == path for item in plan.conflicts):
                plan.conflicts.append(step.item(doubt))
        elif step.current != step.wanted:
            plan.steps[path] = replace(step, forced=True, database=main)


def _changed_data(entries: list[Entry]) -> bool:
    """An empty log, which a reader leaves, is as good as none."""
    before, after = _move_of(entries[0])[0], _move_of(entries[-1])[1]
    return before != after and any(state and state.size for state in (before, after))


def _as_it_was(
    path: str, area: Area, entries: list[Entry], first: Entry, family: frozenset[str]
) -> tuple[Step, str | None]:
    """The step that takes one file of a database to the time of `first`, and any doubt of it."""
    current, began = state_at(path, area), first.change.timestamp
    step = Step(path, area, entries[-1].change.number if entries else None, current, None)
    if not entries:
        if current and current.size and not area.covers(path, is_folder=False):
            return step, "it is part of a database, and is not watched"
        if current and current.size and os.lstat(path).st_ctime >= began.timestamp():
            return step, "changed since the run"
        return replace(step, wanted=current), None
    moves = [*map(_move_of, entries)]
    is_log = database_files.main_file(path) != path
    if is_log and entries[0].change.timestamp != began:
        moves.insert(0, (None, None))  # the first change would have recorded it
    step = replace(step, wanted=moves[0][0])
    is_ours = _is_ours(current, moves)
    return step, _doubt(entries, moves, family) if is_ours else "changed since the run"


def _check_database(plan: RollbackPlan, main: str) -> None:
    """Half of a database is a corrupt one, so if one of its files stays, all do."""
    files = database_files.all_files(main)
    for items in plan.conflicts, plan.manual:
        for stays in [item.target for item in items if item.target in files[:-1]]:
            for path in plan.steps.keys() & files:
                reason = f"it is one database with {os.path.basename(stays)}, which stays"
                plan.give_up(plan.steps[path], items, reason)


def holders_of_steps(steps: Iterable[Step]) -> dict[str, list[Holder]]:
    """By path: who would not see a step. For a database, whoever has any of its files open."""
    files = {
        step.path: database_files.all_files(step.database) if step.database else [step.path]
        for step in steps
        if not step.mode_only
    }
    holders = holders_of({path for paths in files.values() for path in paths})
    found = {path: [h for p in paths for h in holders.get(p, ())] for path, paths in files.items()}
    return {path: theirs for path, theirs in found.items() if theirs}


def _check_holders(plan: RollbackPlan, force: bool) -> None:
    """A process goes on using the file that it opened, whatever is put in its place."""
    for path, holders in holders_of_steps(plan.steps.values()).items():
        step = plan.steps[path]
        # Whoever writes at an offset, maps or locks has a picture of the content of its own.
        adapts = (
            ("reads", "appends to") if step.wanted and step.wanted.kind == "file" else ("reads",)
        )
        firm = [h for h in holders if step.database or not (h.unlinked or h.use in adapts)]
        if same_content(step.current, step.wanted) and not step.database:
            plan.steps[path] = replace(step, mode_only=True)
        elif force and not firm:
            plan.steps[path] = replace(step, forced=True, despite_holders=True)
        else:
            what = "its database is" if step.database else "it is"
            plan.give_up(step, plan.conflicts, f"{what} in use: {(firm or holders)[0]}")


def _move_of(entry: Entry) -> tuple[State | None, State | None]:
    return State.from_json(entry.change.before), State.from_json(entry.change.after)


def _names_in(folder: str) -> frozenset[str] | None:
    try:
        return frozenset(names_in(folder))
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


def _removed_a_log(entry: Entry) -> bool:
    """A rollback takes a database's log away before it replaces the main file."""
    path = entry.change.target
    return entry.change.after is None and database_files.main_file(path) != path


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


def _check_contents(plan: RollbackPlan, backups: Backups) -> None:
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


def _keep_moved(plan: RollbackPlan, by_path: Mapping[str, list[Entry]], passing: list[str]) -> bool:
    """A file that cannot go back to its old path stays at its new one. Returns whether any does.

    It is known by its content or, if it was edited on the way, by its name.
    """
    origins: dict[str | None, str] = {}
    for path in (*passing, *(item.target for item in (*plan.conflicts, *plan.manual))):
        for number, (before, after) in enumerate(map(_move_of, by_path.get(path, ()))):
            if not (before and before.sha256 and before.size):
                continue
            if after is None:
                origins[before.sha256] = origins[os.path.basename(path)] = path
            elif number == 0 and not same_content(before, after):  # and another took its place
                origins[before.sha256] = path
    count = len(plan.steps)
    for step in list(plan.steps.values()) if origins else ():
        if step.current and step.current.kind == "file" and not step.mode_only:
            held = (after for _, after in map(_move_of, by_path.get(step.path, ())))
            marks = [state.sha256 for state in held if state]
            marks += [] if step.wanted else [os.path.basename(step.path)]
            if origin := next(filter(None, map(origins.get, marks)), None):
                reason = f"it may have been moved from {origin}, which is not being restored"
                plan.give_up(step, plan.conflicts, reason)
    return len(plan.steps) < count


def _check_emptied(plan: RollbackPlan, step: Step) -> None:
    """A folder goes only once it is empty, even by force."""
    if not is_folder(step.current) or is_folder(step.wanted):
        return
    try:
        with list_folder(step.path) as entries:
            inside = {
                os.path.join(step.path, entry.name): entry.is_dir(follow_symlinks=False)
                for entry in entries
                if not entry.name.startswith(SCRATCH_PREFIX)
            }
    except OSError as error:
        pass_on()
        plan.give_up(step, plan.conflicts, f"cannot be read: {error.strerror}")
        return
    if not (staying := inside.keys() - plan.steps.keys()):
        return
    staying -= {item.target for item in plan.manual}
    if step.wanted or any(step.area.covers(path, is_folder=inside[path]) for path in staying):
        plan.give_up(step, plan.conflicts, "the folder holds files that are not being removed")
    else:
        plan.give_up(step, plan.manual, "it holds files that are not watched; move or remove them")


def _check_parent(plan: RollbackPlan, step: Step, force: bool) -> None:
    """Something can be put back only into a real folder. Force makes missing ones, in the area."""
    if step.wanted is None:
        return
    parent = os.path.dirname(step.path)
    while not (
        is_folder(plan.steps[parent].wanted) if parent in plan.steps else is_real_folder(parent)
    ):
        if not force or lexists(parent) or not is_within(parent, step.area.root):
            reason = "its folder is gone, or is no longer a folder"
            if not is_within(parent, step.area.root):
                reason = f"{parent} is gone and is not watched; make that folder again first"
            plan.give_up(step, plan.conflicts, reason)
            return
        parent = os.path.dirname(parent)
