"""Send what waits in the outbox, at a person's request."""

import os
import time
from typing import NamedTuple, get_args

from wakeline.export.courier import Courier
from wakeline.export.endpoint import Destination, Protocol
from wakeline.store import Store, outbox
from wakeline.store.outbox import Waiting

IN_FLIGHT_NS = 5 * 10**9  # a live process is probably sending anything younger
_CREDENTIALS = ("HEADERS", "TRACES_HEADERS", "CLIENT_KEY", "TRACES_CLIENT_KEY")


class Sent(NamedTuple):
    spans: int
    problem: str | None


def own_destination(waiting: Waiting, configured: Destination | None) -> Destination | None:
    """Where the spans were meant to go, unless that might send it another's credentials."""
    if configured and configured.key == waiting.endpoint:
        return configured
    if any(os.environ.get(f"OTEL_EXPORTER_OTLP_{name}") for name in _CREDENTIALS):
        return None
    guesses = (Destination(waiting.label, protocol) for protocol in get_args(Protocol))
    return next((guess for guess in guesses if guess.key == waiting.endpoint), None)


def send(store: Store, waiting: Waiting, destination: Destination, patience: float) -> Sent:
    """Go on until all is sent, or the collector has taken nothing for `patience` seconds."""
    with store.transaction() as tx:
        outbox.free(tx, waiting.endpoint, time.time_ns() - IN_FLIGHT_NS)
    courier = Courier(destination, store, meant_for=waiting)
    try:
        before = -1
        while not (done := courier.flush(patience)) and courier.delivered > before:
            if not (before := courier.delivered):
                break
    finally:
        courier.close()
        store.flush()
    if done and not courier.waiting.failed:
        return Sent(courier.delivered, None)
    return Sent(courier.delivered, courier.waiting.problem or f"{destination.label} did not answer")
