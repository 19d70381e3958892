"""The `logging` handler, which turns records into entries and queues them for a drain."""

import logging
import traceback
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, TypeAlias

from opentelemetry import trace

from wakeline._runtime import faults
from wakeline._runtime.backlog import Backlog
from wakeline.pipeline import scope
from wakeline.schema.frozen import frozen

Entry: TypeAlias = dict[str, Any]

MAX_MESSAGE = 8192
MAX_CAUSES = 10
IDS = ("run_id", "agent", "trace_id", "span_id")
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


def entry(record: logging.LogRecord) -> Entry:
    """Call it in the thread that logged, which knows the current run."""
    data = dict(frozen(getattr(record, "wakeline", {})))
    ids = {name: data.pop(name, None) for name in IDS}
    error = getattr(record, "wakeline_error", None) or (record.exc_info or (None, None))[1]
    return {
        "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="microseconds"),
        "level": record.levelname.lower(),
        "logger": record.name,
        "message": record.getMessage()[:MAX_MESSAGE].encode(errors="backslashreplace").decode(),
        "module": record.module,
        "function": record.funcName,
        **(ids if any(ids.values()) else _current_ids()),
        "error": _causes(error) or None,
        "data": data,
    }


def _current_ids() -> dict[str, str | None]:
    execution, span = scope.current(), trace.get_current_span().get_span_context()
    run = execution.run if execution else None
    return {
        "run_id": run.id if run else None,
        "agent": run.agent if run else None,
        "trace_id": f"{span.trace_id:032x}" if span.is_valid else None,
        "span_id": f"{span.span_id:016x}" if span.is_valid else None,
    }


def _causes(error: BaseException | None) -> list[dict[str, Any]]:
    """The error and each that led to it: its type and place, as its message may quote content."""
    chain: list[dict[str, Any]] = []
    while error is not None and len(chain) < MAX_CAUSES:
        link: dict[str, Any] = {"type": type(error).__qualname__}
        if frames := list(traceback.walk_tb(error.__traceback__)):
            frame, line = frames[-1]
            link |= {
                "module": frame.f_globals.get("__name__"),
                "function": frame.f_code.co_qualname,
                "line": line,
            }
        chain.append(link)
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    return chain
