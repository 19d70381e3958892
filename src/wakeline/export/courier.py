"""Deliver encoded spans to one collector, at least once, by the rules of OTLP."""

import math
import random
import time
from collections.abc import Sequence

from wakeline.diagnostics.faults import report, warn_once
from wakeline.diagnostics.modules import COMMS
from wakeline.export.answers import Answer, Transport, Verdict, connect, import_before_exit
from wakeline.export.endpoint import Destination
from wakeline.export.waiting import LOOK_EVERY, WaitingParcels, spans_in
from wakeline.store import Store, outbox
from wakeline.store.engine import Busy
from wakeline.store.forks import ForkAware
from wakeline.store.outbox import Parcel
from wakeline.store.worker import Worker

DELAY = 1.0
MAX_REQUEST = 2 << 20  # half of what receivers commonly take
FIRST_BACKOFF, MAX_BACKOFF, MAX_RETRY_AFTER = 0.5, 30.0, 300.0
PATIENCE = 1.2  # at the end, for a collector that takes nothing
MAX_CLOSE = 5.0  # and for one that does; Docker kills 10 s after SIGTERM

# A parent's connections. Closing them in a child could end the parent's sessions.
_inherited: list[Transport] = []


class Courier(ForkAware):
    def __init__(
        self, destination: Destination, store: Store | None, meant_for: outbox.Waiting | None = None
    ) -> None:
        """With `meant_for`, it sends the spans that wait for that endpoint, as a person asked."""
        key, label = meant_for[:2] if meant_for else (destination.key, destination.label)
        self.waiting = WaitingParcels(store, key, label)
        self.worker = Worker("export", self._step, DELAY)
        self._destination, self._is_diverted = destination, key != destination.key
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
        self._closed = False
        self.delivered = 0

    def post(self, parcel: Parcel) -> None:
        self.waiting.add(parcel)
        if self.waiting.bytes >= self._max_request:
            self.worker.hurry()
        else:
            self.worker.nudge()

    def flush(self, timeout: float) -> bool:
        """Whether nothing waits any more. A collector that is down is tried until the timeout."""
        deadline = time.monotonic() + timeout
        while not self._closed:
            self._retry_at = self._throttled_until
            if not self.worker.step_now(deadline - time.monotonic()):
                return False
            if not self._down_since and not isinstance(self.waiting.unread, Busy):
                return self.waiting.unread is None
            pause = max(FIRST_BACKOFF, self._throttled_until - time.monotonic())
            if time.monotonic() + pause >= deadline:
                return False
            time.sleep(pause)
        return False

    def close(self) -> None:
        # Worth waiting for: the exporter's import, and a collector that is working through a burst.
        deadline = time.monotonic() + MAX_CLOSE
        while not (self._closed or self._down_since or self.waiting.unread):
            wait = min(self._progress_at + PATIENCE, deadline) - time.monotonic()
            if wait <= 0 or self.flush(min(wait, 0.1)):
                break
        self._closed = True
        self.worker.stop()
        self.waiting.release()
        if not self.waiting.taken and (transport := self._transport):
            self._transport = None
            transport.shutdown()

    def _step(self) -> float | None:
        waiting = self.waiting
        waiting.trim()
        # Parcels that arrive meanwhile wait for the next step, so that a flush can end.
        posted_by = time.monotonic()
        while not self._closed:
            if (wait := self._retry_at - time.monotonic()) > 0:
                return wait
            if parcels := waiting.take(posted_by, self._max_request):
                self._settle(parcels, self._send(parcels))
                waiting.taken = []
            elif waiting.claim():
                posted_by = time.monotonic()
            else:
                self._down_since = None
                return DELAY if waiting.bytes or waiting.unread else LOOK_EVERY
        return None

    def _send(self, parcels: Sequence[Parcel]) -> Answer:
        request, started = b"".join(parcel.payload for parcel in parcels), time.monotonic()
        try:
            self._transport = self._transport or self._connect()
            answer = self._transport.send(request)
        except Exception as error:
            report("exporting spans", error)
            answer = Answer(Verdict.RETRY, f"the exporter raised {type(error).__name__}")
        if COMMS.on:
            seconds, verdict = time.monotonic() - started, answer.verdict.name.lower()
            fields = {"spans": spans_in(parcels), "bytes": len(request), "seconds": seconds}
            COMMS.write("export.batch", verdict=verdict, **fields)
        return answer

    def _connect(self) -> Transport:
        self._progress_at = math.inf
        try:
            return connect(self._destination)
        finally:
            self._progress_at = time.monotonic()

    def _settle(self, parcels: list[Parcel], answer: Answer) -> None:
        waiting, said = self.waiting, f"{self._name} answered with {answer.cause}"
        if answer.verdict is not Verdict.RETRY:
            self._down_since = None
        match answer.verdict:
            case Verdict.ACCEPTED:
                self._accept(parcels, answer)
            case Verdict.RETRY:
                waiting.put_back(parcels)
                self._back_off(answer)
            case Verdict.TOO_LARGE:
                self._shrink(parcels, said)
            case Verdict.INVALID:
                self._give_up(parcels, said)
            case Verdict.REFUSED if waiting.set_aside(parcels, said):
                message = "wakeline cannot export: %s. Spans wait in the store for %s."
                warn_once(("refused", said), message, said, "`wakeline export`")

    def _accept(self, parcels: list[Parcel], answer: Answer) -> None:
        self.waiting.forget(parcels)
        self._progress_at = time.monotonic()
        rejected = min(max(answer.rejected, 0), spans_in(parcels))
        self.delivered += spans_in(parcels) - rejected
        if answer.cause:
            warn_once(("partial", self._name), "wakeline: %s says %r", self._name, answer.cause)
        if rejected:
            self.waiting.count_loss(rejected, f"{self._name} accepted only a part of a batch")

    def _give_up(self, parcels: list[Parcel], cause: str) -> None:
        """Only their own endpoint can condemn spans. Another may be a slip of someone's hand."""
        if self._is_diverted:
            self.waiting.set_aside(parcels, cause)
        else:
            self.waiting.drop(parcels, cause)

    def _back_off(self, answer: Answer) -> None:
        now = time.monotonic()
        self._down_since = self._down_since or now
        # As long again as the outage so far: that doubles, however often a flush tries in between.
        backoff = min(max(now - self._down_since, FIRST_BACKOFF), MAX_BACKOFF)
        self._throttled_until = now + min(answer.retry_after or 0, MAX_RETRY_AFTER)
        self._retry_at = max(now + backoff * random.uniform(0.8, 1.2), self._throttled_until)
        problem = self.waiting.problem = f"{self._name} is unavailable ({answer.cause})"
        message = "wakeline cannot export: %s. Spans wait in %s, and are sent when it returns."
        warn_once(("unavailable", self._name), message, problem, self._place)

    def _shrink(self, parcels: list[Parcel], said: str) -> None:
        from wakeline.export.payloads import part

        self._max_request = sum(len(parcel.payload) for parcel in parcels) // 2
        whole = parcels[0]
        if len(parcels) > 1:
            self.waiting.put_back(parcels)
        elif whole.spans == 1:
            self._give_up(parcels, f"a single span is too large: {said}")
        else:
            halves = [
                Parcel(part(whole.payload, start, stop), stop - start, created_ns=whole.created_ns)
                for start, stop in ((0, whole.spans // 2), (whole.spans // 2, whole.spans))
            ]
            self.waiting.replace(whole, halves)
