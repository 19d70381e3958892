"""`runtime` owns all that `shutdown()` drops: the settings, the store, threads and exporters.

What a program has declared is not here, and outlives it: tool policies, subscribers and any
`SpanProcessor`.
"""

import threading
import time
from enum import IntEnum, auto
from typing import Any, ClassVar, TypeVar

from wakeline._runtime.faults import contained
from wakeline._runtime.settings import settings

T = TypeVar("T")


class Stage(IntEnum):
    """The order in which parts are flushed and closed. A part may write to those after it."""

    PATCHES = auto()
    EXPORT = auto()
    THREADS = auto()
    LOGS = auto()
    LOG_EXPORT = auto()
    STORE = auto()


class Part:
    """State that has work to finish, or something to undo."""

    stage: ClassVar[Stage]

    def flush(self, timeout: float) -> bool:
        return True

    def close(self) -> None:
        raise NotImplementedError


class Runtime:
    """Holds at most one object of each class, so that it need not know the floors above it."""

    def __init__(self) -> None:
        self.settings = settings
        self.changing = threading.RLock()  # held by `instrument()` and `shutdown()`
        self._held: dict[type, Any] = {}

    def get(self, kind: type[T]) -> T:
        """Build it on first use. That must start nothing, since racing threads each build one."""
        held: T | None = self._held.get(kind)
        if held is None:  # `setdefault` needs no lock that a fork could strand
            held = self._held.setdefault(kind, kind())
        return held

    def find(self, kind: type[T]) -> T | None:
        return self._held.get(kind)

    def put(self, held: object) -> None:
        self._held[type(held)] = held

    def drop(self, kind: type[T]) -> T | None:
        """Let go of it, and close it if it is a `Part`."""
        held = self.find(kind)
        try:
            if isinstance(held, Part):
                held.close()
        finally:
            self._held.pop(kind, None)
        return held

    def flush(self, timeout: float, *stages: Stage) -> bool:
        """The parts of these stages, or of all."""
        deadline, done = time.monotonic() + timeout, True
        for stage in stages or Stage:
            for part in self._parts(stage):
                done &= part.flush(max(deadline - time.monotonic(), 0))
        return done

    def close(self, *stages: Stage) -> None:
        """Drop the parts of these stages. One that fails keeps no other open."""
        for stage in stages:
            for part in self._parts(stage):
                with contained("shutting down"):
                    self.drop(type(part))

    def reset(self) -> None:
        """Drop everything."""
        self.close(Stage.PATCHES, Stage.EXPORT, Stage.THREADS)
        self.settings.reset()  # before the store closes, so that no new run asks for it
        self.close(Stage.LOGS, Stage.LOG_EXPORT, Stage.STORE)
        for kind, held in self._held.copy().items():
            if not isinstance(held, Part):
                self.drop(kind)

    def _parts(self, stage: Stage) -> list[Part]:
        held = self._held.copy().values()
        return [each for each in held if isinstance(each, Part) and each.stage is stage]


runtime = Runtime()
