"""Tell at once whether a process on this machine lives: it holds a lock on a file of its own.

The system drops the lock however the process dies, and keeps it however slow the process is.
Unlike a process id, it is never reused, and it works between containers that share a volume.
"""

import os
import sys
import threading
import time
from pathlib import Path

from wakeline._runtime.forks import ForkAware
from wakeline._runtime.interrupts import pass_on, suppress
from wakeline._runtime.paths import exists, make_folder

if sys.platform != "win32":
    import fcntl

_SWEEP_AFTER = 3600


class Presence(ForkAware):
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._held: tuple[Path, int] | None = None
        super().__init__()

    def start_afresh(self) -> None:
        # Two threads would each open the file, and one would wait for the other's lock for ever.
        self._changing = threading.RLock()
        self._let_go()  # a child's copy would keep its parent's lock alive

    def hold(self, owner: str) -> None:
        with self._changing:
            if self._held and exists(self._held[0]):
                return
            self._let_go()
            make_folder(self._folder, 0o700)
            self._sweep()
            path = self._folder / owner
            descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o644)
            self._held = path, descriptor
            if sys.platform != "win32":
                fcntl.flock(descriptor, fcntl.LOCK_EX)

    def release(self) -> None:
        with self._changing, suppress(OSError):
            if held := self._held:
                self._let_go()
                held[0].unlink()

    def _let_go(self) -> None:
        held, self._held = self._held, None
        if held:
            os.close(held[1])

    def lives(self, owner: str) -> bool | None:
        """None when the owner has no file here."""
        if not owner.isalnum():
            return None
        path = self._folder / owner
        try:
            if sys.platform == "win32":
                path.rename(path)  # refused while any process has it open
            else:
                with path.open("rb") as file:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError:  # locked, or we may not look: neither shows a death
            pass_on()
            return True
        return False

    def _sweep(self) -> None:
        for path in self._folder.iterdir():
            with suppress(OSError):
                old = time.time() - path.stat().st_mtime > _SWEEP_AFTER
                if old and self.lives(path.name) is False:
                    path.unlink()
