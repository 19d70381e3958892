"""Tells other processes that a watched call is still running, and until when it was."""

import os
import sys
import threading
from pathlib import Path

from wakeline._runtime.interrupts import pass_on, suppress

HEARTBEAT = 0.2

_held: set["Lease"] = set()

if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
else:
    import fcntl

    def _lock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


class Lease:
    """A locked file, touched at each heartbeat. The system drops the lock when the process dies."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = path.open("wb", buffering=0)
        _held.add(self)
        _lock(self._file.fileno())
        self._released = threading.Event()
        threading.Thread(target=self._beat, name="wakeline-watch", daemon=True).start()

    def release(self, *, settled: bool) -> None:
        """Let go. If the call's changes were not settled, the next scan recovers them."""
        self._released.set()
        self._file.close()
        _held.discard(self)
        with suppress(OSError):
            self._path.unlink() if settled else os.utime(self._path)

    @staticmethod
    def leave_to_parent() -> None:
        """A forked child shares each lock, and would keep it after its parent's death."""
        while _held:
            _held.pop()._file.close()

    def _beat(self) -> None:
        while not self._released.wait(HEARTBEAT):
            with suppress(OSError):
                os.utime(self._path)


def time_of_death(path: Path) -> float | None:
    """When a lease's holder was last known to be alive, or None if it still is."""
    try:
        with path.open("rb") as file:
            _lock(file.fileno())
            return os.fstat(file.fileno()).st_mtime
    except FileNotFoundError:
        return 0.0
    except OSError:
        pass_on()
        return None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=Lease.leave_to_parent)
