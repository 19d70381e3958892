"""One POST on its way: whose call it is, its gates, and its reply."""

from collections.abc import Callable
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import urlsplit

from wakeline._runtime.faults import contained, report, warn_once
from wakeline._runtime.settings import settings
from wakeline.calls.model_call import ModelCall, note_unseen_request, outer_view
from wakeline.integrations.models.exchange import (
    GATEWAY_TIMEOUTS,
    Exchange,
    Unread,
    or_unread,
    sending,
)
from wakeline.integrations.patching import Wrapper
from wakeline.integrations.wire import recognition
from wakeline.integrations.wire.recognition import Found, Post
from wakeline.pipeline import scope

Follow = Callable[[Exchange, Any], object]


def enclosing(operation: str) -> ModelCall | None:
    """The `wakeline.model` block, or the framework's call, that such a request would be for."""
    outer = outer_view(scope.current())
    return None if outer and outer.framework and not outer.may_enclose(operation) else outer


def join(exchange: Exchange, outer: ModelCall | None) -> None:
    if outer is None or outer.ended_ns:
        return
    if not outer.framework:
        if outer.by_hand and outer.billable:
            exchange.part_of = outer
    elif isinstance(exchange, Unread) and not outer.inner:
        exchange.part_of = outer  # the framework may be able to read what we cannot
    else:
        outer.forget_failed_attempt()
        exchange.call.one_attempt = True


def _status_of(response: object) -> int:
    """A client that gives only the body has raised for any other status."""
    return getattr(response, "status_code", None) or getattr(response, "status", None) or 200


class Transfer:
    """`with transfer:` goes around the sending, and `answered` follows it."""

    def __init__(self, post: Post, found: Found) -> None:
        outer = enclosing(found.reader.operation)
        provider = outer.provider if outer else None
        self.exchange = or_unread(lambda: recognition.exchange_for(post, found, provider))
        join(self.exchange, outer)

    def __enter__(self) -> None:
        self.exchange.__enter__()
        self.exchange.attempts = 1

    def __exit__(self, *outcome: Any) -> None:
        self.exchange.__exit__(*outcome)

    async def __aenter__(self) -> None:
        await self.exchange.__aenter__()
        self.exchange.attempts = 1

    async def __aexit__(self, *outcome: Any) -> None:
        self.__exit__(*outcome)

    def answered(self, response: Any, follow: Follow) -> None:
        exchange = self.exchange
        with contained("following a reply"):
            if (status := _status_of(response)) >= 300:
                exchange.failed(status)
                if status in GATEWAY_TIMEOUTS:
                    exchange.call.lose_reply()
            elif not isinstance(exchange, Unread):
                follow(exchange, response)
                return
        exchange.finish()

    def recover(self, error: BaseException) -> None:
        self.exchange.recover(error)


class Attempt:
    """A request of a client whose own integration has gated the call, and will read the reply."""

    __slots__ = ("_exchange",)

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange

    def __enter__(self) -> None:
        self._exchange.attempt()

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._exchange.attempt_error = error

    async def __aenter__(self) -> None:
        self.__enter__()

    async def __aexit__(self, *outcome: Any) -> None:
        self.__exit__(*outcome)

    def answered(self, response: Any, follow: object) -> None:
        self._exchange.attempt_status = _status_of(response)

    def recover(self, error: BaseException) -> None:
        pass


Find = Callable[[Any, Any, Any], Transfer | Attempt | None]
"""Given the instance and the arguments of a sending method: what goes around it, if anything."""


def gated(find: Find, follow: Follow) -> Wrapper:
    def send(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
        if (transfer := find(client, args, kwargs)) is None:
            return wrapped(*args, **kwargs)
        try:
            with transfer:
                response = wrapped(*args, **kwargs)
            transfer.answered(response, follow)
        except BaseException as error:
            transfer.recover(error)
            raise
        return response

    return send


def gated_async(find: Find, follow: Follow) -> Wrapper:
    async def send(wrapped: Any, client: Any, args: Any, kwargs: Any) -> Any:
        if (transfer := find(client, args, kwargs)) is None:
            return await wrapped(*args, **kwargs)
        try:
            async with transfer:
                response = await wrapped(*args, **kwargs)
            transfer.answered(response, follow)
        except BaseException as error:
            transfer.recover(error)
            raise
        return response

    return send


def transfer_of(read: Callable[..., Post | None], *request: Any) -> Transfer | Attempt | None:
    """None for a request that is not a model's. `read(*request)` gives None for all but a POST."""
    try:
        if (post := read(*request)) is None:
            return None
        if (outer := sending.get()) is not None and outer.at_work:
            if not (shapes := recognition.shapes_at(post.path)):
                return None
            if isinstance(outer, Unread) or outer.call.is_like(shapes[0].reader.operation):
                return None if is_ignored(post) else Attempt(outer)
        if is_ignored(post) or (found := recognition.recognise(post)) is None:
            return None
    except recognition.Undecided as where:
        message = (
            "wakeline cannot tell whether a request to %s is a model's, as its body is streamed or"
            " compressed. Its run's cost is partial. Send it plain, or use wakeline.model or"
            " ignore_hosts."
        )
        if outer_view(scope.current()) is None:
            warn_once(("undecided", str(where)), message, str(where))
            note_unseen_request()
        return None
    except Exception as error:
        report("recognising a request", error)
        note_unseen_request()
        return None
    return Transfer(post, found)


def is_ignored(post: Post) -> bool:
    if not settings.ignore_hosts:
        return False
    url = urlsplit(str(post.url))
    host = (url.hostname or "").rstrip(".")
    port = url.port or (80 if url.scheme == "http" else 443)
    return any(
        fnmatchcase(host, pattern) and wanted in (None, port)
        for pattern, wanted in settings.ignore_hosts
    )
