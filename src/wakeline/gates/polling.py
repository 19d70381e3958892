"""A thread that looks in the store for deliveries that have come due."""

from contextlib import suppress

from wakeline._runtime.faults import contained
from wakeline._runtime.state import Part, Stage
from wakeline._runtime.worker import Worker
from wakeline.schema.errors import StoreError
from wakeline.store import Store, active

POLL_SECONDS = 0.5


class Poller(Part):
    """It starts at `worker.nudge()`, and goes on while it `is_wanted`."""

    stage = Stage.THREADS

    def __init__(self, name: str) -> None:
        self._name, self.closed = name, False
        self.worker = Worker(name, self._step, 0)

    def is_wanted(self) -> bool:
        return True

    def poll(self, store: Store) -> bool:
        """Returns whether there may be more to do at once."""
        raise NotImplementedError

    def close(self) -> None:
        self.closed = True
        self.worker.stop(POLL_SECONDS)

    def _step(self) -> float | None:
        # Through an outage the deliveries wait in the store.
        with contained(f"delivering {self._name}"), suppress(StoreError):
            while not self.closed and (store := active.in_use()) and self.poll(store):
                pass
        return POLL_SECONDS if self.is_wanted() else None
