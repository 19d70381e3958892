"""Carries out a rollback's steps. A file is replaced in one move, so it is never half restored."""

import hashlib
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from wakeline.diagnostics.interrupts import pass_on
from wakeline.ledger.areas import SCRATCH_PREFIX, is_real_folder, is_within
from wakeline.ledger.backups import Backups, syncs_all_at_once
from wakeline.ledger.plan import Step, look_at
from wakeline.ledger.states import State, is_folder


def apply_steps(steps: Sequence[Step], backups: Backups) -> dict[str, str]:
    """Take every step that can be taken. Returns the paths of the others, each with the reason."""
    failures: dict[str, str] = {}

    def attempt(action: Callable[[Step], None], selected: Sequence[Step]) -> None:
        for step in selected:
            try:
                if step.path not in failures:
                    action(step)
            except OSError as error:
                pass_on()
                failures[step.path] = f"could not be restored: {error.strerror or error}"

    inwards = sorted(steps, key=lambda step: step.path)
    folders = [step for step in inwards if is_folder(step.wanted)]
    files = [s for s in steps if s.wanted and not is_folder(s.wanted) and not s.mode_only]
    sync_last = syncs_all_at_once(len(files))
    attempt(_set_file_mode, [step for step in steps if step.mode_only])
    attempt(lambda step: _keep(step, backups), steps)
    attempt(_clear, inwards[::-1])
    attempt(_make_folder, folders)
    attempt(lambda step: _put_file(step, backups, sync=not sync_last), files)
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


def _set_file_mode(step: Step) -> None:
    assert step.wanted is not None
    _expect(step, step.current)
    os.chmod(step.path, step.wanted.mode)
    if look_at(step.path, step.area) != step.wanted:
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
            for leftover in Path(step.path).glob(f"{SCRATCH_PREFIX}*"):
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
    assert step.wanted is not None
    scratch = _scratch(step.path)
    with _opened_parent(step):
        scratch.unlink(missing_ok=True)
        try:
            write_state(scratch, step.wanted, backups, sync=sync)
            _expect(step, None if _must_clear(step) else step.current)
            if not _must_clear(step):
                _unprotect(step)
            scratch.replace(step.path)  # never writes through a symlink or a hard link
        finally:
            scratch.unlink(missing_ok=True)


def _unprotect(step: Step) -> None:
    """Windows neither removes nor replaces a read-only file."""
    if os.name == "nt" and step.current and step.current.kind == "file":
        os.chmod(step.path, step.current.mode | stat.S_IWRITE)


def _expect(step: Step, state: State | None) -> None:
    if look_at(step.path, step.area) != state:
        raise OSError("it changed while the rollback ran")


def _scratch(path: str) -> Path:
    """The same name each time, so that a rerun clears what an interrupted rollback left."""
    digest = hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
    return Path(path).with_name(SCRATCH_PREFIX + digest)


@contextmanager
def _opened_parent(step: Step) -> Iterator[None]:
    """Makes sure that a step's folder is really inside the area, is there, and can be written."""
    parent = os.path.dirname(step.path)
    if os.path.realpath(parent) != parent:
        raise OSError("its folder is now reached through a symlink")
    inside = is_within(parent, step.area.root)
    if inside and is_real_folder(os.path.dirname(step.area.root)):
        os.makedirs(parent, exist_ok=True)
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
