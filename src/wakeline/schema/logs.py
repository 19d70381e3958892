"""The `log=` option of `instrument()`."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from wakeline.schema.errors import ConfigurationError

MODES = ("quiet", "dev", "prod")
LEVELS = ("debug", "info", "warning", "error")
DRAINS = ("console", "file", "sqlite", "otlp")

_LEVEL_ALIASES = {"10": "debug", "20": "info", "30": "warning", "warn": "warning", "40": "error"}


def _choice(what: str, value: object, valid: tuple[str, ...], also: str = "") -> str:
    word = str(value).strip().lower()
    word = _LEVEL_ALIASES.get(word, word)
    if word not in valid:
        raise ConfigurationError(
            f"{value!r} is not a log {what}: use one of {', '.join(valid)}{also}"
        )
    return word


@dataclass(frozen=True)
class Log:
    """How wakeline logs, for `instrument(log=)`.

    Args:
        mode: `"quiet"` gives warnings only, to the host's own logging. `"dev"` is for people, on
            the console. `"prod"` is JSON, by default to a file a day.
        level: The lowest level to log, such as `"debug"` or `"warning"`.
        drain: Where `"prod"` writes: `"console"`, `"file"`, `"sqlite"`, `"otlp"`, or a function
            that gets each entry as a `dict`.
        path: Where the `"file"` or `"sqlite"` drain writes.
    """

    mode: str = "prod"
    level: str | int = "info"
    drain: str | Callable[[dict[str, Any]], object] | None = None
    path: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        mode, drain = _choice("mode", self.mode, MODES), self.drain
        if drain is None:
            drain = {"dev": "console", "prod": "file"}.get(mode)
        elif not callable(drain):
            drain = _choice("drain", drain, DRAINS, ", or a function")
        if mode != "prod" and drain not in (None, "console" if mode == "dev" else None):
            raise ConfigurationError(f"the {mode} log takes no drain: use the mode prod")
        if self.path is not None and drain not in ("file", "sqlite"):
            raise ConfigurationError("a log's path is for the drains file and sqlite")
        if not isinstance(self.path, str | os.PathLike | None):
            raise ConfigurationError(f"a log's path must be a path, not {self.path!r}")
        object.__setattr__(self, "mode", mode)
        object.__setattr__(self, "level", _choice("level", self.level, LEVELS))
        object.__setattr__(self, "drain", drain)
