"""Find out what `instrument()` would do here. It makes no store, and sends no telemetry."""

import importlib
import os
import platform
from contextlib import suppress
from datetime import datetime
from importlib import metadata
from pathlib import Path
from typing import Literal

from pydantic import computed_field

from wakeline._runtime.interrupts import pass_on
from wakeline._runtime.paths import exists, isdir
from wakeline.integrations import registry
from wakeline.otlp import endpoint, exporter
from wakeline.otlp.transport import Outcome
from wakeline.schema.errors import ConfigurationError, StoreError
from wakeline.schema.record import Record, moment
from wakeline.schema.version import __version__
from wakeline.setup import configuration
from wakeline.store import Store, active, drops, outbox
from wakeline.store.sqlite import SQLite

LOCK_WAIT = 3.0


class IntegrationCheck(Record):
    name: str
    state: str
    version: str | None
    detail: str


class StoreCheck(Record):
    state: Literal["works", "new", "off", "broken"]
    location: str | None = None
    size: int | None = None  # in bytes
    problem: str | None = None


class EndpointCheck(Record):
    state: Literal["answers", "none", "broken"]
    url: str | None = None  # without credentials
    protocol: str | None = None
    problem: str | None = None


class WaitingSpans(Record):
    endpoint: str
    spans: int


class Loss(Record):
    what: str
    cause: str
    number: int
    last_at: datetime


class Health(Record):
    """`outbox` and `dropped` are `None` when there is no store that could tell."""

    versions: dict[str, str]
    settings_problem: str | None
    integrations: list[IntegrationCheck]
    store: StoreCheck
    endpoint: EndpointCheck
    outbox: list[WaitingSpans] | None
    dropped: list[Loss] | None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def healthy(self) -> bool:
        """Earlier losses, and spans that wait, say nothing of how things are now."""
        states = {
            self.store.state,
            self.endpoint.state,
            *(each.state for each in self.integrations),
        }
        return self.settings_problem is None and states.isdisjoint({"broken", "failed"})


def check_health(*, url: str | None = None, import_libraries: bool = False) -> Health:
    store, waiting, dropped = _check_store()
    return Health(
        versions={
            "wakeline": __version__,
            "python": platform.python_version(),
            "opentelemetry-sdk": metadata.version("opentelemetry-sdk"),
        },
        settings_problem=_settings_problem(url),
        integrations=_check_integrations(import_libraries),
        store=store,
        endpoint=_check_endpoint(url),
        outbox=waiting,
        dropped=dropped,
    )


def _settings_problem(url: str | None) -> str | None:
    try:
        configuration.resolve({"endpoint": url})
    except ConfigurationError as error:
        return str(error)
    return None


def _check_integrations(import_libraries: bool) -> list[IntegrationCheck]:
    unimportable = {}
    try:
        with suppress(ConfigurationError):  # it is among the settings' problems
            registry.install(os.environ.get("WAKELINE_INTEGRATIONS", "").strip() or None)
        for found in registry.status() if import_libraries else ():
            if found.state in ("ready", "patched"):
                trigger = registry.resolve([found.name])[0].trigger
                try:
                    importlib.import_module(trigger)
                    for module in registry.awaited(found.name):
                        with suppress(ModuleNotFoundError):  # it is an optional part
                            importlib.import_module(module)
                except Exception as error:
                    pass_on()
                    detail = f"importing {trigger} raised {error!r}"
                    unimportable[found.name] = found._replace(state="failed", detail=detail)
        statuses = [unimportable.get(found.name, found) for found in registry.status()]
    finally:
        registry.uninstall()
    return [IntegrationCheck(**found._asdict()) for found in statuses]


def _check_store() -> tuple[StoreCheck, list[WaitingSpans] | None, list[Loss] | None]:
    location = size = waiting = dropped = None
    try:
        if (store := active.chosen()) is None:
            return StoreCheck(state="off"), None, None
        location = store.location
        with store.reading() as tx:
            size = 0 if _is_unmade(store) else store.engine.size(tx)
            waiting = [WaitingSpans(endpoint=q.label, spans=q.spans) for q in outbox.waiting(tx)]
            dropped = [
                Loss(what=what, cause=cause, number=number, last_at=moment(last_ns))
                for what, cause, number, last_ns in drops.recorded(tx)
            ]
        _check_writing(store, is_made=size > 0)
    except (ConfigurationError, StoreError) as error:
        check = StoreCheck(state="broken", location=location, size=size, problem=str(error))
    else:
        check = StoreCheck(state="works" if size else "new", location=location, size=size)
    return check, waiting, dropped


def _is_unmade(store: Store) -> bool:
    return isinstance(store.engine, SQLite) and not os.access(store.engine.path, os.F_OK)


def _check_writing(store: Store, *, is_made: bool) -> None:
    if is_made:
        store.open(wait=LOCK_WAIT)
    elif isinstance(store.engine, SQLite):
        above = next(filter(exists, Path(store.engine.path).parents))
        if not isdir(above) or not os.access(above, os.W_OK | os.X_OK):
            raise StoreError(f"it cannot be made, since {above} is not a writable folder")


def _check_endpoint(url: str | None) -> EndpointCheck:
    """Send an empty batch of spans, with the headers and the timeout that real ones get."""
    try:
        destination = (
            configured.traces if (configured := endpoint.resolve(url, strict=True)) else None
        )
    except ConfigurationError as error:
        return EndpointCheck(state="broken", problem=str(error))
    if destination is None:
        return EndpointCheck(state="none")
    try:
        transport = exporter.connect(destination)
    except Exception as error:  # its message may quote a header
        pass_on()
        problem: str | None = f"its exporter cannot be set up ({type(error).__name__})"
    else:
        try:
            response = transport.send(b"")
        finally:
            transport.shutdown()
        problem = None if response.outcome is Outcome.ACCEPTED else response.cause
    return EndpointCheck(
        state="answers" if problem is None else "broken",
        url=destination.label,
        protocol=destination.protocol,
        problem=problem,
    )
