"""Events as HTTP requests, queued in the store and signed as Standard Webhooks specifies.

Messages about an approval request are queued with the request, and written out when they are
sent. So its outcome is sent whoever decides, also a command that knows of no webhook.
"""

import base64
import hashlib
import hmac
import json
import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

from wakeline._runtime.faults import count_drop, warn_once
from wakeline._runtime.state import Part, Stage, runtime
from wakeline.events.subscribe import subscribe
from wakeline.gates.polling import Poller
from wakeline.schema import labels
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.events import CONTENT_FREE_KINDS
from wakeline.schema.limits import flag
from wakeline.schema.version import __version__
from wakeline.store import Store, Tx, approvals, deliveries
from wakeline.store import run_table as stored_runs
from wakeline.store.approvals import ApprovalRow
from wakeline.store.deliveries import Delivery

if TYPE_CHECKING:
    from datetime import datetime

    from wakeline.events.event import Event

TIMEOUT_SECONDS = 10.0
LEASE_SECONDS = 25.0  # enough to connect and then to read
RETRY_AFTER = (1.0, 5.0, 30.0, 300.0, 1800.0, 7200.0, 18_000.0, 36_000.0, 86_400.0)
MIN_SECRET_BYTES = 16

_REQUESTED, _DECIDED, _ESCALATED = "approval.requested", "approval.decided", "escalation.raised"
_DEFAULT_KINDS = tuple(
    kind
    for kind in CONTENT_FREE_KINDS
    if kind.startswith(("approval.", "escalation.", "limit.", "budget."))
)


@dataclass(frozen=True, repr=False)
class Webhook:
    """An address to which `instrument(webhooks=[...])` posts events.

    Args:
        url: The receiver's address.
        secret: `whsec_` and at least 16 random bytes in base64. The receiver checks with it.
        kinds: The kinds of event. By default, those of approvals, escalations, budgets and limits.
        link: The web app's address. Each message then links to its request or its run.
        content: Add a request's arguments, and its decision's corrections and note.
    """

    url: str
    _: KW_ONLY
    secret: str
    kinds: Iterable[str] = _DEFAULT_KINDS
    link: str | None = None
    content: bool = False
    _key: bytes = field(init=False, compare=False)

    def __post_init__(self) -> None:
        settle = partial(object.__setattr__, self)
        settle("url", _address("url", self.url))
        settle("_key", _key(self.secret))
        settle("kinds", _kinds(self.kinds))
        settle("content", flag("a Webhook's content", self.content))
        if self.link is not None:
            # The address that `wakeline serve` prints has a token, which must not be passed on.
            parts = urlsplit(_address("link", self.link))
            host = parts.netloc.rpartition("@")[2]
            settle("link", f"{parts.scheme}://{host}{parts.path.rstrip('/')}")

    def __repr__(self) -> str:
        """The rest of the address may be a credential."""
        return f"Webhook({urlsplit(self.url).netloc.rpartition('@')[2]})"


def _address(name: str, given: object) -> str:
    try:
        parts = urlsplit(text := given.strip() if isinstance(given, str) else "")
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return text
    except ValueError:
        pass
    raise ConfigurationError(f"a Webhook's {name} must be an address such as https://host/path")


def _key(secret: object) -> bytes:
    text = secret.strip().removeprefix("whsec_").rstrip("=") if isinstance(secret, str) else ""
    try:
        key = base64.b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        key = b""
    if len(key) < MIN_SECRET_BYTES:
        raise ConfigurationError(
            f"a Webhook's secret must be whsec_ and at least {MIN_SECRET_BYTES} bytes in base64."
            " Make one with: echo whsec_$(openssl rand -base64 32)"
        )
    return key


def _kinds(given: object) -> tuple[str, ...]:
    if given is None:
        return _DEFAULT_KINDS
    named = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    kinds = tuple(dict.fromkeys(str(kind).strip().lower() for kind in named))
    if wrong := [kind for kind in kinds or [""] if kind not in CONTENT_FREE_KINDS]:
        raise ConfigurationError(
            f"a Webhook cannot send {wrong[0]!r}: its kinds are among"
            f" {', '.join(CONTENT_FREE_KINDS)}"
        )
    return kinds


def checked(given: object) -> tuple[Webhook, ...]:
    """`instrument()`'s option."""
    hooks = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not all(isinstance(each, Webhook) for each in hooks):
        raise ConfigurationError("webhooks must be a list of wakeline.Webhook(url, secret=...)")
    if len({each.url for each in hooks}) < len(hooks):
        raise ConfigurationError("two webhooks have the same url: give one all of their kinds")
    return hooks


class Webhooks(Part):
    stage = Stage.THREADS

    def __init__(self, hooks: Iterable[Webhook], store: Store) -> None:
        self.senders = [_Sender(hook, store) for hook in hooks]

    def flush(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        done = [each.flush(deadline - time.monotonic()) for each in self.senders]
        return all(done)

    def close(self) -> None:
        for sender in self.senders:
            sender.close()


def queue_for(tx: Tx, request: ApprovalRow) -> None:
    """In the transaction that makes the request, or decides on it."""
    if webhooks := runtime.find(Webhooks):
        for sender in webhooks.senders:
            sender.queue_for(tx, request)


class _Sender(Poller):
    """One for each address, so that a slow receiver holds up no other."""

    def __init__(self, hook: Webhook, store: Store) -> None:
        import requests  # here, since a fork may interrupt an import on the thread

        super().__init__("webhooks")
        self._hook, self._store, self._requests = hook, store, requests
        self._queue = "webhook:" + hashlib.sha256(hook.url.encode()).hexdigest()[:32]
        self._is_failing = False
        rest = [kind for kind in hook.kinds if kind not in (_REQUESTED, _DECIDED)]
        self._unsubscribe = subscribe(self._hear, *rest)
        self.worker.nudge()  # an earlier process may have left some

    def flush(self, timeout: float) -> bool:
        return self.worker.step_now(timeout) and not self._is_failing

    def close(self) -> None:
        self._unsubscribe()
        super().close()

    def queue_for(self, tx: Tx, request: ApprovalRow) -> None:
        outcome_ns = request.decided_ns or request.expires_ns
        times = {_DECIDED: outcome_ns, _ESCALATED: outcome_ns}
        if request.decided_ns is None:
            times[_REQUESTED] = request.requested_ns
        for kind, due_ns in times.items():
            if kind in self._hook.kinds:
                name = hashlib.sha256(f"{self._queue} {request.id} {kind}".encode()).hexdigest()
                about = (request.run_id, request.id, kind, due_ns)
                deliveries.add(tx, Delivery(f"msg_{name[:32]}", self._queue, *about))
        self.worker.nudge()

    def _hear(self, event: "Event") -> None:
        if event.kind == _ESCALATED and event.data["source"] == "approval":
            return  # it was queued with its request
        data = {**event.data, "run_id": event.run_id, "agent": event.agent}
        body = self._body(event.kind, event.timestamp, data, event.labels)
        name = f"msg_{os.urandom(16).hex()}"
        message = Delivery(name, self._queue, event.run_id, None, body, time.time_ns())
        self._store.later(lambda tx: deliveries.add(tx, message))
        self.worker.nudge()

    def _body(
        self, kind: str, at: "datetime", data: dict[str, Any], of_run: Mapping[str, str]
    ) -> str:
        link = None
        if (base := self._hook.link) and data.get("approval_id"):
            link = f"{base}/approvals/{data['approval_id']}"
        elif base and data["run_id"]:
            link = f"{base}/runs/{quote(data['run_id'], safe='', errors='replace')}"
        data = data | {"labels": dict(of_run), "link": link}
        return json.dumps({"type": kind, "timestamp": at.isoformat(), "data": data}, default=str)

    def _about_request(self, kind: str, row: ApprovalRow) -> str | None:
        from wakeline.schema.record import moment

        request, at = row.record(), moment(row.decided_ns or row.expires_ns)
        data: dict[str, Any]
        if kind == _REQUESTED:
            at = request.requested_at
            data = {"reason": row.reason, "expires_at": request.expires_at.isoformat()}
        elif row.cancelled or (kind == _ESCALATED and row.granted):
            return None
        else:
            data = (
                row.outcome if kind == _DECIDED else {"source": "approval", "reason": row.refusal}
            )
        data |= {"approval_id": row.id, "tool": row.tool, "run_id": row.run_id, "agent": row.agent}
        if self._hook.content:
            data["arguments"] = request.arguments
            if request.captured:
                data["captured"] = request.captured
            if kind != _REQUESTED and (decision := request.decision):
                data |= {"corrected_arguments": decision.arguments, "note": decision.note}
        return self._body(kind, at, data, labels.decode(row.labels))

    def poll(self, store: Store) -> bool:
        with store.reading(fresh=False) as tx:
            found = deliveries.due(tx, self._queue, 1)
        if found:
            with store.transaction() as tx:
                taken = self._take(tx, found[0])
            if taken:
                self._attempt(store, *taken)
        return bool(found)

    def _take(self, tx: Tx, found: Delivery) -> tuple[Delivery, str] | None:
        if found.approval_id:
            stored_runs.lock(tx, str(found.run_id))  # a decision may be on its way in
        if (held := deliveries.lease(tx, found, LEASE_SECONDS)) is None:
            return None
        body = held.body
        if held.approval_id:
            request = approvals.get(tx, held.approval_id)
            body = request and self._about_request(str(held.body), request)
        if not body:
            deliveries.remove(tx, held.id)
            return None
        return held, body

    def _attempt(self, store: Store, held: Delivery, body: str) -> None:
        failure, asked_to_wait = self._post(held.id, body.encode())
        self._is_failing = failure is not None
        is_last = held.attempts > len(RETRY_AFTER) or failure == "HTTP 410"
        if failure and is_last:
            count_drop("webhooks", f"{self._hook} has failed for the last time: {failure}")
        elif failure:
            warn_once((self._queue, failure), "%s failed, and is retried: %s", self._hook, failure)
        with store.transaction() as tx:
            if failure and not is_last:
                wait = max(RETRY_AFTER[held.attempts - 1], min(asked_to_wait, RETRY_AFTER[-1]))
                deliveries.release(tx, held, deliveries.after(wait), failure)
            else:
                deliveries.remove(tx, held.id)

    def _post(self, message_id: str, body: bytes) -> tuple[str | None, float]:
        """Why it failed, if it did, and the seconds that the receiver asks to be left alone."""
        now = str(int(time.time()))
        signature = hmac.digest(self._hook._key, f"{message_id}.{now}.".encode() + body, "sha256")
        headers = {
            "content-type": "application/json",
            "user-agent": f"wakeline/{__version__}",
            "webhook-id": message_id,
            "webhook-timestamp": now,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        try:
            with self._requests.post(
                self._hook.url,
                data=body,
                headers=headers,
                timeout=TIMEOUT_SECONDS,
                allow_redirects=False,
                stream=True,  # so that the answer's body is not read
            ) as response:
                status, wait = response.status_code, response.headers.get("retry-after", "")
        except (OSError, ValueError) as error:  # its message quotes the address
            return type(error).__name__, 0
        return None if 200 <= status < 300 else f"HTTP {status}", float(wait.isdecimal() and wait)
