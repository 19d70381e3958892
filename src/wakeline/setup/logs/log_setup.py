"""Apply `log=` and `diagnostics=` to the `wakeline` logger. The root logger is the host's."""

import logging
import os
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from opentelemetry.sdk.resources import Resource

from wakeline._runtime import diagnostics as modules
from wakeline._runtime import otel_internals
from wakeline._runtime.faults import logger
from wakeline._runtime.interrupts import pass_on
from wakeline._runtime.paths import isdir
from wakeline._runtime.state import Part, Stage, runtime
from wakeline.events import event_log
from wakeline.otlp.endpoint import Endpoint, LogTarget
from wakeline.otlp.transport import import_before_exit
from wakeline.schema.errors import ConfigurationError
from wakeline.store.folder import FOLDER, make_private_folder

if TYPE_CHECKING:
    from wakeline.schema.logs import Log
    from wakeline.setup.logs.handler import DrainHandler
    from wakeline.setup.logs.log_option import LogOption

_RECONFIGURE_SECONDS = 1

_default: "LogOption | None" = None
_console_is_taken = False


def set_default(log: "LogOption", *, console_is_taken: bool = False) -> None:
    """For `wakeline run`, whose choice must outlast the script's own call of `instrument()`."""
    global _default, _console_is_taken
    _default, _console_is_taken = log, console_is_taken


def configure(
    log: "LogOption | None",
    diagnostics: str | Iterable[str] | None,
    endpoint: Endpoint | None,
    resource: Resource | None,
) -> None:
    """Replace the earlier choice. A wrong option raises before anything has changed."""
    if log is None:
        log = os.environ.get("WAKELINE_LOG", "").strip() or _default
    chosen = None
    if log is not None:
        from wakeline.setup.logs import log_option

        chosen = log_option.parse(log)
    names = modules.parse(diagnostics or os.environ.get("WAKELINE_DIAGNOSTICS", ""))
    destination = endpoint.logs if endpoint else None
    if chosen and chosen.drain == "otlp" and not (destination or _host_has_provider()):
        raise ConfigurationError(
            "the otlp log drain has nowhere to send: set an endpoint, or a logger provider"
        )
    handler = _handler(chosen) if chosen else None

    runtime.flush(_RECONFIGURE_SECONDS, Stage.LOGS, Stage.LOG_EXPORT)
    runtime.close(Stage.LOGS, Stage.LOG_EXPORT)
    runtime.drop(LogTarget)
    if destination:
        runtime.put(LogTarget(destination, resource))
    applied = runtime.get(_Logging)
    modules.switch(names)
    if chosen and handler is not None:
        applied.attach(logger, handler)
        applied.undo.callback(logger.setLevel, logger.level)
        logger.setLevel(str(chosen.level).upper())
        event_log.on = True
    elif names and not _console_is_taken and not logger.hasHandlers():
        # With no handler anywhere, `logging` would show nothing below a warning.
        applied.attach(logging.getLogger("wakeline.diagnostics"), _coloured())


def _host_has_provider() -> bool:
    api = otel_internals.logs_module("opentelemetry.{}logs")
    return hasattr(api.get_logger_provider(), "force_flush")


class _Logging(Part):
    stage = Stage.LOGS

    def __init__(self) -> None:
        self.undo = ExitStack()
        self._handler: DrainHandler | None = None

    def attach(self, target: logging.Logger, handler: "DrainHandler") -> None:
        self._handler = handler
        self.undo.callback(handler.backlog.close)
        self.undo.callback(setattr, target, "propagate", target.propagate)
        self.undo.callback(target.removeHandler, handler)
        target.addHandler(handler)
        target.propagate = False

    def flush(self, timeout: float) -> bool:
        return self._handler is None or self._handler.backlog.flush(timeout)

    def close(self) -> None:
        event_log.on = False
        modules.switch(frozenset())
        self.undo.close()


def _coloured() -> "DrainHandler":
    from wakeline.setup.logs.console import Coloured
    from wakeline.setup.logs.handler import DrainHandler

    return DrainHandler("console", Coloured(), for_people=True)


def _handler(log: "Log") -> "DrainHandler | None":
    if log.mode == "quiet" or (log.drain == "console" and _console_is_taken):
        return None
    if log.mode == "dev":
        return _coloured()
    from wakeline.setup.logs.handler import DrainHandler

    if callable(function := log.drain):
        return DrainHandler("function", lambda entries: function(entries[0]), batch=1)
    from wakeline.setup.logs import drains

    if log.drain == "file":
        return DrainHandler("file", drains.DailyFile(_path(log, "logs/wakeline.jsonl")))
    if log.drain == "sqlite":
        return DrainHandler("sqlite", drains.SqliteTable(_path(log, "logs.db")))
    if log.drain == "console":
        return DrainHandler("console", drains.console_json)
    import_before_exit()
    return DrainHandler("otlp", drains.otlp)


def _path(log: "Log", default: str) -> Path:
    """Absolute, as the program may change its folder later."""
    return Path(log.path).expanduser().absolute() if log.path else _own_folder() / default


def _own_folder() -> Path:
    """The nearest `.wakeline`, else a new one here, which is private and which git ignores."""
    here = Path.cwd()
    nearest = (folder / FOLDER for folder in (here, *here.parents))
    folder = next(filter(isdir, nearest), here / FOLDER)
    try:
        if not isdir(folder):
            make_private_folder(folder)
    except OSError as error:
        pass_on()
        raise ConfigurationError(
            f"the log cannot be written to {folder}: {error}. Give it another path"
        ) from error
    return folder
