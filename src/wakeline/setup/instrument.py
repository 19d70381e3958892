"""`instrument()`, `flush()` and `shutdown()`."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

from wakeline._runtime import exits
from wakeline._runtime.faults import contained
from wakeline._runtime.settings import Approver, settings
from wakeline.calls import finalisers
from wakeline.calls.delivery import HostSpans
from wakeline.gates.watcher import watcher
from wakeline.pipeline import history
from wakeline.schema.limits import Duration, seconds
from wakeline.setup import configuration, patches
from wakeline.setup.logs import log_setup
from wakeline.setup.logs.log_option import LogOption
from wakeline.setup.session import Session
from wakeline.store import active

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider

    from wakeline.events.event import Event

FLUSH_SECONDS = 10.0
SHUTDOWN_SECONDS = 1.8

_lock = threading.RLock()
_given: dict[str, Any] = {}
_session: Session | None = None


def instrument(
    service_name: str | None = None,
    *,
    endpoint: str | None = None,
    store: str | os.PathLike[str] | Literal[False] | None = None,
    tracer_provider: "TracerProvider | None" = None,
    meter_provider: "MeterProvider | None" = None,
    capture_content: bool | str | None = None,
    redact: Callable[[str], str] | None = None,
    metrics: bool | None = None,
    integrations: Iterable[str] | None = None,
    prices: Mapping[str, Mapping[str, float]] | None = None,
    observer: "Callable[[Event], object] | None" = None,
    approver: Approver | None = None,
    log: LogOption | None = None,
    diagnostics: Iterable[str] = (),
    stream_usage: bool | None = None,
    host_spans: HostSpans | None = None,
) -> None:
    """Trace model clients, frameworks and decorated code from here on.

    An option left out keeps its value from an earlier call, else comes from its `WAKELINE_*`
    variable, else has its default. A wrong one raises `ConfigurationError`.

    Args:
        service_name: Defaults to `OTEL_SERVICE_NAME`, then to the script's name.
        endpoint: An OTLP collector. With none, nothing leaves the machine.
        store: A path, a `postgresql://` URL, or False for no store.
        tracer_provider: One to join in place of the global one.
        meter_provider: Likewise, for metrics.
        capture_content: Record prompts, replies, arguments, results and exception messages.
        redact: Rewrites each piece of text in that content before it is recorded.
        metrics: On by default.
        integrations: The libraries to patch. By default, all that the program imports.
        prices: Dollars per million tokens, as `{"model": {"input": 1.0, "output": 2.0}}`.
        observer: Called with every event.
        approver: Decides approval requests on the spot.
        log: `"dev"`, `"prod"`, or a `Log`.
        diagnostics: The parts of wakeline that should explain themselves in the log.
        stream_usage: Ask OpenAI-style chat streams for their usage, and hide the extra chunk.
        host_spans: Which of the application's own spans to take: all, those in runs, or none.
    """
    arguments = dict(locals(), diagnostics=diagnostics or None)
    global _session
    with _lock:
        given = _given | {name: value for name, value in arguments.items() if value is not None}
        chosen = configuration.resolve(given)
        if _session is None or chosen != _session.options:
            if _session is not None:
                _session.flush(SHUTDOWN_SECONDS)  # its store may be about to close
            session = Session(chosen)
            if chosen.integrations != (_session and _session.options.integrations):
                patches.uninstall()
            if _session is not None:
                _session.close(SHUTDOWN_SECONDS)
            _session = session
            session.open()
            patches.install(chosen.integrations)
        _given.update(given)


def flush(timeout: Duration = FLUSH_SECONDS) -> bool:
    """Store and send all that has finished. Returns whether that was done within `timeout`."""
    limit = seconds("timeout", timeout)
    with contained("flushing"):
        deadline = time.monotonic() + limit
        own = _session.flush if _session else _flush_store
        done = [each(max(deadline - time.monotonic(), 0)) for each in (*exits.flushers, own)]
        return all(done)
    return False


def _flush_store(timeout: float) -> bool:
    store = active.in_use()
    return store is None or store.flush(timeout)


def shutdown() -> None:
    """Flush, stop the background work and remove the patches. A host's providers carry on."""
    global _session
    with _lock:
        session, _session = _session, None
        _given.clear()
        finalisers.end_open_calls()
        patches.uninstall()
        if session:
            with contained("shutting down"):
                session.close(SHUTDOWN_SECONDS)
        watcher.stop()
        history.forget()
        settings.reset()
        log_setup.reset()
        active.reset()
