"""The official exporters log each retry, with the whole URL. Ours give one warning instead."""

import logging
import threading
from enum import Enum
from typing import Any

_SHARED_BY_GRPC = "opentelemetry.exporter.otlp.proto.grpc.exporter"

_attempt = threading.local()


def export(exporter: Any, data: object) -> str | None:
    """Return the collector's last answer if the export failed. A host's exporters still log."""
    for name in type(exporter).__module__, _SHARED_BY_GRPC:
        logging.getLogger(name).addFilter(_keep_the_answer)
    _attempt.answer = "no answer"
    try:
        return None if exporter.export(data).name == "SUCCESS" else _attempt.answer
    finally:
        del _attempt.answer


def _keep_the_answer(record: logging.LogRecord) -> bool:
    if not hasattr(_attempt, "answer"):
        return True
    for argument in record.args or ():
        if isinstance(argument, int | Enum):
            _attempt.answer = getattr(argument, "name", f"HTTP {argument}")
    return False
