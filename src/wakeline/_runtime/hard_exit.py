"""Finish writing before `os._exit`, by which forked workers leave. It runs no exit handler."""

import os
import threading
from functools import wraps

from wakeline._runtime import exits
from wakeline._runtime.state import Part, Stage, runtime

MAX_WAIT = 12.0  # more than a normal exit's waits together


class _Guard(Part):
    stage = Stage.PATCHES

    def __init__(self) -> None:
        self.is_in_place = False
        self._original = original = os._exit

        @wraps(original)
        def _exit(status: int) -> None:
            try:
                if exits.has_worked():
                    # On a thread, since the caller may hold a lock that the writing needs.
                    finishing = threading.Thread(target=exits.finish, daemon=True)
                    finishing.start()
                    finishing.join(MAX_WAIT)
            finally:
                original(status)

        self._wrapper = _exit

    def place(self) -> None:
        self.is_in_place = True
        vars(os)["_exit"] = self._wrapper

    def close(self) -> None:
        if vars(os)["_exit"] is self._wrapper:
            vars(os)["_exit"] = self._original


def guard() -> None:
    """From now until `shutdown()`."""
    if not (held := runtime.get(_Guard)).is_in_place:
        held.place()
