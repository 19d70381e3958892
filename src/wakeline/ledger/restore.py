"""Carries out a rollback's steps. A file that nobody has open is replaced in one move."""

import hashlib
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from wakeline._runtime.interrupts import pass_on, suppress
from wakeline._runtime.paths import lexists, make_folder, matching, realpath
from wakeline.ledger.backups import Backups, syncs_all_at_once
from wakeline.ledger.file_access import overwrite
from wakeline.ledger.file_states import State, is_folder
from wakeline.ledger.rollback_plan import Step, holders_of_steps, state_at
from wakeline.ledger.watched_paths import SCRATCH_PREFIX, is_real_folder, is_within


def apply_steps(steps: Sequence[Step], backups: Backups) -> dict[str, str]:
    """Take every step that can be taken. Returns the paths of the others, each with the reason."""
    failures: dict[str, str] = {}
    databases: dict[str, list[Step]] = {}
    for step in steps:
        if step.database and not step.mode_only:
            databases.setdefault(step.database, []).append(step)

    def attempt(action: Callable[[Step], None], selected: Sequence[Step]) -> None:
        for step in selected:
            try:
                if step.path not in failures:
                    action(step)
            except OSError as error:
                pass_on()
                for each in [step, *databases.get(step.database or "", ())]:
                    failures[each.path] = f"could not be restored: {error.strerror or error}"

    holders = holders_of_steps(steps)  # again, since a person may have taken long to say yes

    def expect_no_holder(step: Step) -> None:
        if step.path in holders and not step.despite_holders:
            raise OSError(f"it is in use: {holders[step.path][0]}")

    # A database that only goes is cleared like other files, so that its folder can go too.
    swapped = {main: own for main, own in databases.items() if any(map(_puts_file, own))}
    inwards = sorted(steps, key=lambda step: step.path)
    folders = [step for step in inwards if is_folder(step.wanted)]
    files = [step for step in steps if _puts_file(step) and step.database not in swapped]
    cleared = [s for s in inwards[::-1] if s.database not in swapped or is_folder(s.current)]
    sync_last = syncs_all_at_once(len(files))
    attempt(expect_no_holder, steps)
    attempt(_set_file_mode, [step for step in steps if step.mode_only])
    attempt(lambda step: _keep(step, backups), steps)
    attempt(_clear, cleared)
    attempt(_make_folder, folders)
    attempt(lambda step: _put_file(step, backups, sync=not sync_last), files)
    attempt(
        lambda step: _swap_database(swapped[step.database or ""], backups),
        [own[0] for own in swapped.values()],
    )
    attempt(_finish_folder, folders[::-1])
    if sync_last:
        os.sync()
    return failures


def write_state(path: Path, state: State, backups: Backups, *, sync: bool = False) -> None:
    """Create a file or symlink that does not exist yet."""
    if state.link is not None:
        path.symlink_to(state.link)
        _set_owner(path, state)
        return
    assert state.sha256 is not None
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        backups.copy_out(state.sha256, file)
        file.flush()
        _set_owner(path, state)
        path.chmod(state.mode)
        if sync:
            os.fsync(file.fileno())


def _puts_file(step: Step) -> bool:
    return step.wanted is not None and not is_folder(step.wanted) and not step.mode_only


def _set_file_mode(step: Step) -> None:
    assert step.wanted is not None
    _expect(step, step.current)
    os.chmod(step.path, step.wanted.mode)
    if state_at(step.path, step.area) != step.wanted:
        raise OSError("its mode is back, but its content has changed too")


def _keep(step: Step, backups: Backups) -> None:
    """A scan passes over a large file, and may have met a full disk."""
    if step.current and step.current.kind == "file" and not step.mode_only:
        backups.keep(step.path, step.current)


def _clear(step: Step) -> None:
    """Remove what has to go, or is in the way and cannot simply be replaced."""
    if not _must_clear(step):
        return
    _expect(step, step.current)
    with _opened_parent(step):
        _scratch(step.path).unlink(missing_ok=True)
        if is_folder(step.current):
            for leftover in matching(Path(step.path), f"{SCRATCH_PREFIX}*"):
                leftover.unlink()
            os.rmdir(step.path)
        else:
            _unprotect(step)
            os.unlink(step.path)


def _must_clear(step: Step) -> bool:
    if step.current is None:
        return False
    return step.wanted is None or is_folder(step.current) != is_folder(step.wanted)


def _make_folder(step: Step) -> None:
    assert step.wanted is not None
    if not is_real_folder(step.path):  # a store that lies in it may just have made it again
        with _opened_parent(step):
            os.mkdir(step.path, step.wanted.mode | 0o700)
            _set_owner(Path(step.path), step.wanted)
    _set_folder_mode(step.path, step.wanted.mode | 0o700)


def _finish_folder(step: Step) -> None:
    assert step.wanted is not None
    _set_folder_mode(step.path, step.wanted.mode)


def _set_folder_mode(path: str, mode: int) -> None:
    if not is_real_folder(path):
        raise OSError("it is no longer a folder")
    os.chmod(path, mode)


def _put_file(step: Step, backups: Backups, *, sync: bool) -> None:
    with _staged(step, backups, sync=sync) as scratch:
        _expect(step, None if _must_clear(step) else step.current)
        if step.despite_holders and _is_file(step.current) and _is_file(step.wanted):
            assert step.wanted is not None
            overwrite(step.path, str(scratch))
            os.chmod(step.path, step.wanted.mode)
        else:
            _move_in(scratch, step)


def _swap_database(steps: Sequence[Step], backups: Backups) -> None:
    """Nothing moves until every file is ready, and no log is ever beside the wrong main file."""
    steps = sorted(steps, key=lambda step: step.path)  # the main file first
    with ExitStack() as stack:
        ready = [
            (s, stack.enter_context(_staged(s, backups, sync=True))) for s in steps if s.wanted
        ]
        for step in steps:
            _expect(step, None if is_folder(step.current) else step.current)
        for step in steps[::-1]:
            if _is_file(step.current) and (step.path != step.database or not step.wanted):
                _unprotect(step)
                os.unlink(step.path)
        for step, scratch in ready:
            _move_in(scratch, step)


@contextmanager
def _staged(step: Step, backups: Backups, *, sync: bool) -> Iterator[Path]:
    assert step.wanted is not None
    scratch = _scratch(step.path)
    with _opened_parent(step):
        scratch.unlink(missing_ok=True)
        try:
            write_state(scratch, step.wanted, backups, sync=sync)
            yield scratch
        finally:
            scratch.unlink(missing_ok=True)


def _move_in(scratch: Path, step: Step) -> None:
    if lexists(step.path):
        _unprotect(step)
    scratch.replace(step.path)  # never writes through a symlink or a hard link


def _is_file(state: State | None) -> bool:
    return state is not None and state.kind == "file"


def _unprotect(step: Step) -> None:
    """Windows neither removes nor replaces a read-only file."""
    if os.name == "nt" and step.current and step.current.kind == "file":
        os.chmod(step.path, step.current.mode | stat.S_IWRITE)


def _expect(step: Step, state: State | None) -> None:
    if state_at(step.path, step.area) != state:
        raise OSError("it changed while the rollback ran")


def _scratch(path: str) -> Path:
    """The same name each time, so that a rerun clears what an interrupted rollback left."""
    digest = hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
    return Path(path).with_name(SCRATCH_PREFIX + digest)


@contextmanager
def _opened_parent(step: Step) -> Iterator[None]:
    """Makes sure that a step's folder is really inside the area, is there, and can be written."""
    parent = os.path.dirname(step.path)
    if realpath(parent) != parent:
        raise OSError("its folder is now reached through a symlink")
    inside = is_within(parent, step.area.root)
    if inside and is_real_folder(os.path.dirname(step.area.root)):
        make_folder(Path(parent))
    mode = stat.S_IMODE(os.stat(parent).st_mode)
    locked = inside and not os.access(parent, os.W_OK)
    if locked:
        os.chmod(parent, mode | 0o700)
    try:
        yield
    finally:
        if locked:
            os.chmod(parent, mode)


def _set_owner(path: Path, state: State) -> None:
    if state.owner and hasattr(os, "lchown"):
        with suppress(PermissionError):  # only root may give a file away
            os.lchown(path, *state.owner)
