"""With no store to carry a pause or an abort to a forked worker, shared memory does."""

from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from wakeline._runtime import forks
from wakeline.pipeline.records import LiveRun, Signal, live

if TYPE_CHECKING:
    from mmap import mmap

_ACTIONS = ("", "pause", "abort")
_SIZE = 4096  # one byte for the action, and then its reason

_shared: WeakKeyDictionary[LiveRun, "mmap"] = WeakKeyDictionary()


def is_shared(run: LiveRun) -> bool:
    return run in _shared


def write(run: LiveRun) -> None:
    if (memory := _shared.get(run)) is not None:
        action, reason = run.signal or ("", None)
        text = (reason or "").encode(errors="replace")
        memory[1:] = text[: _SIZE - 1].ljust(_SIZE - 1, b"\0")
        memory[0] = _ACTIONS.index(action)  # last, since a reader takes no lock


def read(run: LiveRun) -> Signal | None:
    memory = _shared[run]
    if not (action := _ACTIONS[memory[0]]):
        return None
    return Signal(action, memory[1:].rstrip(b"\0").decode(errors="ignore") or None)


def _share() -> None:
    for run in live.copy().values():
        if run.store is None and run not in _shared:
            from mmap import mmap

            _shared[run] = mmap(-1, _SIZE)
            write(run)


forks.register(before=_share)
