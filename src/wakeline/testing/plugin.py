"""The `wakeline_capture` fixture. pytest loads it by itself, and it does nothing until used."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

import wakeline
from wakeline.calls import policies
from wakeline.events import bus
from wakeline.pipeline import kept_traces, scope
from wakeline.schema.events import CONTENT_FREE_KINDS

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan

    from wakeline.events.event import Event


pytest_plugins = ["wakeline.testing.marker"]


def pytest_addoption(pluginmanager: pytest.PytestPluginManager) -> None:
    """Keep pytest from rewriting the asserts in the rest of wakeline, as it would a plug-in's.

    Our threads import modules too, and Python 3.11.7 fails when two threads parse at once.
    """
    getattr(pluginmanager.rewrite_hook, "_must_rewrite", set()).discard("wakeline")


class Capture:
    """What wakeline recorded in this test.

    `spans` are in the order in which they ended. `events` are those that `on_any` would get.
    """

    def __init__(self, store: Path) -> None:
        self.store = store
        self.spans: list[ReadableSpan] = []
        self.events: list[Event] = []

    @property
    def kinds(self) -> list[str]:
        """The kind of each event, in order."""
        return [event.kind for event in self.events]

    def instrument(self, service_name: str | None = None, **options: Any) -> None:
        """Start over with these options of `wakeline.instrument`. What was captured stays."""
        wakeline.shutdown()
        wakeline.instrument(service_name, **{"store": self.store, **options})


@pytest.fixture
def wakeline_capture(
    tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch
) -> Iterator[Capture]:
    """Instrument wakeline on a throwaway store, with no endpoint, and capture spans and events."""
    if scope.default.labels.case is not None:  # as the marker sets it
        pytest.fail(
            "wakeline_capture throws its store away, so `compare` would never see this marked"
            " test's runs. Drop the marker, or drop the fixture and read wakeline.inspect(run.id)",
            pytrace=False,
        )
    capture = Capture(tmp_path_factory.mktemp("wakeline") / "wakeline.db")
    for name in list(os.environ):
        if name.startswith(("WAKELINE_", "OTEL_EXPORTER_OTLP_")) and name.endswith("_ENDPOINT"):
            monkeypatch.delenv(name)
    # The code under test may call `instrument()` itself, or start another process.
    monkeypatch.setenv("WAKELINE_STORE", str(capture.store))
    earlier, restore_policies = bus.everyone(), policies.saved()
    bus.Listener(capture.events.append, CONTENT_FREE_KINDS)
    kept_traces.watchers.append(watch := lambda span, _: capture.spans.append(span))
    try:
        capture.instrument()
        yield capture
    finally:
        restore_policies()
        wakeline.shutdown()
        kept_traces.watchers.remove(watch)
        for subscription in bus.everyone() - earlier:
            subscription.cancel()
