"""The `logging` handler that queues entries for a drain."""

import logging
from collections.abc import Callable

from wakeline._runtime import faults
from wakeline._runtime.backlog import Backlog
from wakeline.setup.logs.entries import Entry, entry

# How long a line for a person may hold up its thread, to stay in order with what that prints.
CONSOLE_PATIENCE = 0.01


class DrainHandler(logging.Handler):
    def __init__(
        self,
        name: str,
        drain: Callable[[list[Entry]], object],
        *,
        batch: int = 500,
        for_people: bool = False,
    ) -> None:
        super().__init__()
        self.backlog: Backlog[Entry] = Backlog(
            "log entries", f"the {name} drain", drain, batch=batch
        )
        self.on_console = name == "console"
        self.for_people = for_people

    def handle(self, record: logging.LogRecord) -> bool:
        """Unlike the inherited method, this takes no lock."""
        own = self.backlog.is_delivering()
        # A warning about wakeline itself may be about this very drain, so the host gets it too.
        is_fault = record.name == faults.logger.name and record.levelno >= logging.WARNING
        if is_fault and not self.on_console:
            logging.getLogger().handle(record)
        if not own:  # what a drain itself logs would feed it for ever
            with faults.contained("logging"):
                wait = self.for_people and self.backlog.is_idle()
                self.backlog.put(entry(record))
                if wait:
                    self.backlog.flush(CONSOLE_PATIENCE)
        return True
