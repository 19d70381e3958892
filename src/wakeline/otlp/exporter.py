"""Deliver encoded spans to one collector, at least once, by the rules of OTLP."""

import math
import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, get_args

from wakeline._runtime import forks, randomness
from wakeline._runtime.diagnostics import COMMS
from wakeline._runtime.faults import report, warn_once
from wakeline._runtime.forks import ForkAware
from wakeline._runtime.worker import Worker
from wakeline.otlp.endpoint import Destination, Protocol
from wakeline.otlp.otel_variables import exporter_options
from wakeline.otlp.pending import LOOK_EVERY, PendingBatches, spans_in
from wakeline.otlp.transport import Outcome, Response, Transport, import_before_exit
from wakeline.store import outbox
from wakeline.store.engine import Busy
from wakeline.store.outbox import Batch

if TYPE_CHECKING:
    from wakeline.store import Store

DELAY = 1.0
MAX_REQUEST = 2 << 20  # half of what receivers commonly take
FIRST_BACKOFF, MAX_BACKOFF, MAX_RETRY_AFTER = 0.5, 30.0, 300.0
IDLE_TIMEOUT = 1.2  # at the end, for a collector that takes nothing
MAX_CLOSE = 5.0  # and for one that does; Docker kills 10 s after SIGTERM
IN_FLIGHT_NS = 5 * 10**9  # a live process is probably sending anything younger
_CREDENTIALS = ("HEADERS", "TRACES_HEADERS", "CLIENT_KEY", "TRACES_CLIENT_KEY")

# A parent's connections. Closing them in a child could end the parent's sessions.
_inherited: list[Transport] = []


def connect(destination: Destination) -> Transport:
    with forks.postponed():
        options = exporter_options("traces", destination.protocol)
        if destination.protocol == "grpc":
            from wakeline.otlp import grpc_transport

            return grpc_transport.connect(endpoint=destination.url, **options)
        from wakeline.otlp import http_transport

        return http_transport.connect(endpoint=destination.url, **options)


class Exporter(ForkAware):
    def __init__(
        self,
        destination: Destination,
        store: "Store | None",
        meant_for: outbox.Waiting | None = None,
    ) -> None:
        """With `meant_for`, it sends the spans that wait for that endpoint, as a person asked."""
        key, label = meant_for[:2] if meant_for else (destination.key, destination.label)
        self.pending = PendingBatches(store, key, label)
        self.worker = Worker("export", self._step, DELAY)
        self._destination, self._is_redirected = destination, key != destination.key
        self._name = f"the collector at {destination.label}"
        self._place = "the store" if store else "memory"
        self._transport: Transport | None = None
        self._max_request = MAX_REQUEST
        if destination.protocol == "grpc":
            import_before_exit()
        super().__init__()

    def start_afresh(self) -> None:
        if self._transport:
            _inherited.append(self._transport)
        self._transport = None
        self._down_since: float | None = None
        self._retry_at = self._throttled_until = self._progress_at = -math.inf
        self._latency, self._answer_due = 0.0, -math.inf
        self._closed = False
        self.delivered = 0

    def add(self, batch: Batch) -> None:
        self.pending.add(batch)
        if self.pending.bytes >= self._max_request:
            self.worker.hurry()
        else:
            self.worker.nudge()

    def flush(self, timeout: float) -> bool:
        """Whether nothing waits any more. A collector that is down is tried until the timeout."""
        deadline = time.monotonic() + timeout
        while not self._closed:
            if self.pending.is_empty():
                return True
            self._retry_at = self._throttled_until
            if not self.worker.step_now(deadline - time.monotonic()):
                return False
            if not self._down_since and not isinstance(self.pending.unread, Busy):
                return self.pending.unread is None
            pause = max(FIRST_BACKOFF, self._throttled_until - time.monotonic())
            if time.monotonic() + pause >= deadline:
                return False
            time.sleep(pause)
        return False

    def close(self) -> None:
        # Worth waiting for: the exporter's import, a collector that is working through a burst,
        # and one that is known to be slow.
        deadline = time.monotonic() + MAX_CLOSE
        while not (self._closed or self._down_since or self.pending.unread):
            hope_until = max(self._progress_at + IDLE_TIMEOUT, self._answer_due)
            wait = min(hope_until, deadline) - time.monotonic()
            if wait <= 0 or self.flush(min(wait, 0.1)):
                break
        self._closed = True
        self.worker.stop()
        self.pending.release()
        if not self.pending.taken and (transport := self._transport):
            self._transport = None
            transport.shutdown()

    def _step(self) -> float | None:
        pending = self.pending
        pending.trim()
        # Batches that arrive meanwhile wait for the next step, so that a flush can end.
        added_by = time.monotonic()
        while not self._closed:
            if (wait := self._retry_at - time.monotonic()) > 0:
                return wait
            if batches := pending.take(added_by, self._max_request):
                self._handle_response(batches, self._send(batches))
                pending.taken = []
            elif pending.claim():
                added_by = time.monotonic()
            else:
                self._down_since = None
                return DELAY if pending.bytes or pending.unread else LOOK_EVERY
        return None

    def _send(self, batches: Sequence[Batch]) -> Response:
        request, started = b"".join(batch.payload for batch in batches), time.monotonic()
        try:
            self._transport = self._transport or self._connect()
            sent = time.monotonic()
            self._answer_due = sent + 2 * self._latency
            response = self._transport.send(request)
            if response.outcome is Outcome.ACCEPTED:
                self._latency = time.monotonic() - sent
        except Exception as error:
            report("exporting spans", error)
            response = Response(Outcome.RETRY, f"the exporter raised {type(error).__name__}")
        if COMMS.on:
            seconds, verdict = time.monotonic() - started, response.outcome.name.lower()
            fields = {"spans": spans_in(batches), "bytes": len(request), "seconds": seconds}
            COMMS.write("export.batch", verdict=verdict, **fields)
        return response

    def _connect(self) -> Transport:
        self._progress_at = math.inf
        try:
            return connect(self._destination)
        finally:
            self._progress_at = time.monotonic()

    def _handle_response(self, batches: list[Batch], response: Response) -> None:
        pending, cause = self.pending, f"{self._name} answered with {response.cause}"
        if response.outcome is not Outcome.RETRY:
            self._down_since = None
        match response.outcome:
            case Outcome.ACCEPTED:
                self._accept(batches, response)
            case Outcome.RETRY:
                pending.put_back(batches)
                self._back_off(response)
            case Outcome.TOO_LARGE:
                self._split(batches, cause)
            case Outcome.INVALID:
                self._discard(batches, cause)
            case Outcome.REFUSED if pending.set_aside(batches, cause):
                message = "wakeline cannot export: %s. Spans wait in the store for %s."
                warn_once(("refused", cause), message, cause, "`wakeline export`")

    def _accept(self, batches: list[Batch], response: Response) -> None:
        self.pending.remove(batches)
        self._progress_at = time.monotonic()
        rejected = min(max(response.rejected, 0), spans_in(batches))
        self.delivered += spans_in(batches) - rejected
        if response.cause:
            warn_once(("partial", self._name), "wakeline: %s says %r", self._name, response.cause)
        if rejected:
            self.pending.count_loss(rejected, f"{self._name} accepted only a part of a batch")

    def _discard(self, batches: list[Batch], cause: str) -> None:
        """Only their own endpoint's rejection drops spans. Another address may be a mistake."""
        if self._is_redirected:
            self.pending.set_aside(batches, cause)
        else:
            self.pending.drop(batches, cause)

    def _back_off(self, response: Response) -> None:
        now = time.monotonic()
        self._down_since = self._down_since or now
        # As long again as the outage so far: that doubles, however often a flush tries in between.
        backoff = min(max(now - self._down_since, FIRST_BACKOFF), MAX_BACKOFF)
        self._throttled_until = now + min(response.retry_after or 0, MAX_RETRY_AFTER)
        self._retry_at = max(
            now + backoff * randomness.source.uniform(0.8, 1.2), self._throttled_until
        )
        problem = self.pending.problem = f"{self._name} is unavailable ({response.cause})"
        message = "wakeline cannot export: %s. Spans wait in %s, and are sent when it returns."
        warn_once(("unavailable", self._name), message, problem, self._place)

    def _split(self, batches: list[Batch], cause: str) -> None:
        from wakeline.otlp.protobuf_messages import slice_spans

        self._max_request = sum(len(batch.payload) for batch in batches) // 2
        whole = batches[0]
        if len(batches) > 1:
            self.pending.put_back(batches)
        elif whole.spans == 1:
            self._discard(batches, f"a single span is too large: {cause}")
        else:
            halves = [
                Batch(
                    slice_spans(whole.payload, start, stop),
                    stop - start,
                    created_ns=whole.created_ns,
                )
                for start, stop in ((0, whole.spans // 2), (whole.spans // 2, whole.spans))
            ]
            self.pending.replace(whole, halves)


class Resent(NamedTuple):
    spans: int
    problem: str | None


def original_destination(
    left: outbox.Waiting, configured: Destination | None
) -> Destination | None:
    """Where the spans were meant to go, unless that might send it another's credentials."""
    if configured and configured.key == left.endpoint:
        return configured
    if any(os.environ.get(f"OTEL_EXPORTER_OTLP_{name}") for name in _CREDENTIALS):
        return None
    guesses = (Destination(left.label, protocol) for protocol in get_args(Protocol))
    return next((guess for guess in guesses if guess.key == left.endpoint), None)


def resend(
    store: "Store", left: outbox.Waiting, destination: Destination, timeout: float
) -> Resent:
    """Go on until all is sent, or the collector has taken nothing for `timeout` seconds."""
    with store.transaction() as tx:
        outbox.free(tx, left.endpoint, time.time_ns() - IN_FLIGHT_NS)
    exporter = Exporter(destination, store, meant_for=left)
    try:
        before = -1
        while not (done := exporter.flush(timeout)) and exporter.delivered > before:
            if not (before := exporter.delivered):
                break
    finally:
        exporter.close()
        store.flush()
    if done and not exporter.pending.failed:
        return Resent(exporter.delivered, None)
    return Resent(
        exporter.delivered, exporter.pending.problem or f"{destination.label} did not answer"
    )
