"""The log's account of each run. It is told only when `log=` asks for it."""

import logging
from collections.abc import Mapping

logger = logging.getLogger("wakeline.events")

# A host whose root logger is at INFO has not thereby asked for this, so the level is not enough.
on = False

_LEVELS = {
    "run.failed": logging.ERROR,
    "model.failed": logging.WARNING,
    "model.retry": logging.WARNING,
    "tool.failed": logging.WARNING,
    "guardrail.triggered": logging.WARNING,
    "run.aborted": logging.WARNING,
    "budget.exceeded": logging.WARNING,
    "limit.warning": logging.WARNING,
    "limit.spent": logging.WARNING,
    "escalation.raised": logging.WARNING,
    "tool.started": logging.DEBUG,
    "handoff.completed": logging.DEBUG,
    "checkpoint.saved": logging.DEBUG,
}


def tell(kind: str, fields: Mapping[str, object], error: BaseException | None) -> None:
    level = _LEVELS.get(kind, logging.INFO)
    if logger.isEnabledFor(level):
        data = {name: value for name, value in fields.items() if value is not None}
        # Not `exc_info`: a handler would print the error's message, which may quote content.
        logger.log(level, kind, extra={"wakeline": data, "wakeline_error": error}, stacklevel=3)


def level_name(kind: str) -> str:
    return logging.getLevelName(_LEVELS.get(kind, logging.INFO)).lower()
