"""Where each HTTP library sends a request, and how its response is read."""

import sys
from collections.abc import Callable, Mapping
from functools import partial, wraps
from io import BytesIO
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from wakeline._runtime.interrupts import pass_on
from wakeline._runtime.settings import settings
from wakeline.integrations.models.exchange import Exchange, sending
from wakeline.integrations.models.fields import fields, word
from wakeline.integrations.patching import Patches, Wrapper
from wakeline.integrations.wire import urllib3_post, urllib_post
from wakeline.integrations.wire.recognition import PATH_HINTS, Post, names_a_provider, recognise
from wakeline.integrations.wire.transfers import Attempt, Follow, gated, gated_async, transfer_of
from wakeline.schema.errors import RunStopped

Read = Callable[[Any, Any, Any], Post | None]
"""Given the instance and the arguments of a sending method: its request, if that is a POST."""
_Header = tuple[bytes, bytes, bytes]  # in httpx: its name, that in lower case, and its value

_ENDINGS = (*PATH_HINTS, "/")
_MAX_HOSTS = 1024
# Hosts that are no provider's, each with the place and the User-Agent of a client that is none's
_other_services: dict[str, tuple[int, bytes]] = {}


def sender(read: Read, follow: Follow) -> Wrapper:
    return gated(partial(transfer_of, read), follow)


def async_sender(read: Read, follow: Follow) -> Wrapper:
    return gated_async(partial(transfer_of, read), follow)


def post_to(url: str, header: Callable[[str], Any], body: object) -> Post | None:
    try:
        parts = urlsplit(url)
    except ValueError:  # the library will say what is wrong with it
        return None
    return Post(parts.hostname or "", parts.path, url, header, body)


def patch_httpx(patches: Patches, httpx: ModuleType) -> None:
    """With plain functions: binding a wrapt proxy alone adds 4% to the cheapest request."""
    plain, plain_async = httpx.Client.send, httpx.AsyncClient.send
    traced, traced_async = (
        sender(read_httpx, _follow_httpx),
        async_sender(read_httpx, _follow_httpx),
    )

    unset = httpx.USE_CLIENT_DEFAULT

    # Options pass at half the cost by name.
    @wraps(plain)
    def send(
        client: Any, request: Any, *, auth: Any = unset, follow_redirects: Any = unset, **more: Any
    ) -> Any:
        try:  # is it like one that did not matter? A function for this would add 0.5% to it
            url = request.url._uri_reference
            is_other = (
                (known := _other_services.get(url.host))
                and request.headers._list[known[0]][2] == known[1]
                and not url.path.endswith(_ENDINGS)
            )
        except Exception:
            pass_on()
            is_other = False
        if is_other and not more:
            return plain(client, request, auth=auth, follow_redirects=follow_redirects)
        more["auth"], more["follow_redirects"] = auth, follow_redirects
        if (own := _first_attempt(request)) is None:
            if _matters(request) and patches.active:
                return traced(plain, client, (client, request), more)
            return plain(client, request, **more)
        own.attempts = 1
        try:
            return plain(client, request, **more)
        except BaseException as error:
            own.attempt_error = error
            raise

    @wraps(plain_async)
    async def send_async(client: Any, request: Any, **kwargs: Any) -> Any:
        if not (_matters(request) and patches.active):
            return await plain_async(client, request, **kwargs)
        if own := _first_attempt(request):
            with Attempt(own):
                return await plain_async(client, request, **kwargs)
        return await traced_async(plain_async, client, (client, request), kwargs)

    def put(owner: Any, ours: Any) -> None:
        before, owner.send = vars(owner)["send"], ours

        def undo() -> None:
            if vars(owner)["send"] is ours:  # or it stays under another's wrapper, silenced
                owner.send = before

        patches.on_undo(undo)

    put(httpx.Client, send)
    put(httpx.AsyncClient, send_async)


def _matters(request: Any) -> bool:
    """False for nearly all other requests, which pay for no more than this.

    httpx decodes a URL or a header each time it is asked, so this reads what it holds.
    """
    try:
        if request.method != "POST":
            return False
        url = request.url._uri_reference
        if url.path.rstrip("/").endswith(PATH_HINTS):
            return True
        return _is_for_a_provider(url.host, request.headers._list)
    except Exception:  # another release: `read_httpx` uses the public names
        pass_on()
        return True


def _is_for_a_provider(host: str, headers: list[_Header]) -> bool:
    for place, (_, name, client_name) in enumerate(headers):
        if name == b"user-agent":
            if _other_services.get(host) == (place, client_name):
                return False
            if names_a_provider(host, client_name):
                return True
            if len(_other_services) >= _MAX_HOSTS:
                _other_services.clear()
            _other_services[host] = place, client_name
            return False
    return names_a_provider(host, b"")


def _first_attempt(request: Any) -> Exchange | None:
    """The exchange of a patched client whose request this is. A retry takes the longer way."""
    own = sending.get()
    if own is None or own.attempts or not (own.at_work and own.path) or settings.ignore_hosts:
        return None
    try:
        is_it = request.method == "POST" and request.url._uri_reference.path.endswith(own.path)
    except Exception:
        pass_on()
        return None
    return own if is_it else None


def read_httpx(_client: Any, args: Any, kwargs: Any) -> Post | None:
    request = args[-1] if args else kwargs["request"]
    if request.method != "POST":
        return None
    url, stream = request.url, request.stream
    if (body := getattr(request, "_content", None)) is None:
        form = {each.name: getattr(each, "value", "") for each in getattr(stream, "fields", ())}
        body = form or _in_memory(getattr(stream, "_stream", None))
    return Post(url.host, url.path, url, request.headers.get, body)


def _follow_httpx(exchange: Exchange, response: Any) -> None:
    from wakeline.integrations.wire.bodies import WireTap, read_whole

    if hasattr(response, "_content"):
        read_whole(exchange, response.content)
        return
    tap = WireTap(exchange, response)
    for name in ("iter_bytes", "iter_raw"):
        tap.watch(response, name, tap.follow)
        tap.watch(response, f"a{name}", tap.follow_async)


def patch_requests(patches: Patches, requests: ModuleType) -> None:
    patches.wrap(requests, "Session.send", sender(read_requests, _follow_requests))


def read_requests(_session: Any, args: Any, kwargs: Any) -> Post | None:
    request = args[0] if args else kwargs["request"]
    if request.method != "POST":
        return None
    return post_to(request.url, request.headers.get, _in_memory(getattr(request, "body", None)))


def _in_memory(body: object) -> object:
    if type(body) is BytesIO:
        return body.getvalue()[body.tell() :]
    return body if isinstance(body, bytes | bytearray | str) else None


def _follow_requests(exchange: Exchange, response: Any) -> None:
    from wakeline.integrations.wire.bodies import WireTap, read_whole

    if response._content is not False:
        read_whole(exchange, response.content or b"")
        return
    tap = WireTap(exchange, response)
    tap.watch(response, "iter_content", tap.follow)
    if hasattr(response.raw, "stream"):  # urllib3's, and not a mock's file
        tap.watch(response.raw, "stream", tap.follow)
        tap.watch_file(response.raw)


def read_urllib(_handler: Any, args: Any, kwargs: Any) -> Post | None:
    if (request := urllib_post(args, kwargs)) is None:
        return None
    return post_to(
        request.full_url,
        lambda name: request.get_header(name.capitalize()),
        _in_memory(request.data),
    )


def _follow_urllib(exchange: Exchange, response: Any) -> None:
    from wakeline.integrations.wire.bodies import WireTap

    WireTap(exchange, response).watch_http_client(response)


def read_urllib3(pool: Any, args: Any, kwargs: Any) -> Post | None:
    if (given := urllib3_post(args, kwargs)) is None:
        return None
    url, headers = given["url"], given.get("headers") or pool.headers
    if url.startswith("/"):  # only a proxy is given the whole
        host = f"[{pool.host}]" if ":" in pool.host else pool.host
        url = f"{pool.scheme}://{host}{f':{pool.port}' if pool.port else ''}{url}"

    def header(name: str) -> Any:
        value = next((v for k, v in headers.items() if k.lower() == name), None)
        return value.decode("latin-1") if isinstance(value, bytes) else value

    return post_to(url, header, _in_memory(given.get("body")))


def _follow_urllib3(exchange: Exchange, response: Any) -> None:
    from wakeline.integrations.wire.bodies import WireTap, read_whole

    if response._body or response.closed:
        read_whole(exchange, response._body or b"")
        return
    tap = WireTap(exchange, response)
    for name in ("stream", "read_chunked"):
        tap.watch(response, name, tap.follow)
    tap.watch_file(response)


send_urllib = sender(read_urllib, _follow_urllib)
send_urllib3 = sender(read_urllib3, _follow_urllib3)


def patch_huggingface(patches: Patches, module: ModuleType) -> None:
    """Its tasks go to any URL in any form, so only its inference client tells them from the Hub."""
    for name, wrap in ("InferenceClient", sender), ("AsyncInferenceClient", async_sender):
        if hasattr(vars(module).get(name), "_inner_post"):
            wrapper = wrap(read_huggingface, lambda exchange, _: exchange.finish())
            patches.wrap(module, f"{name}._inner_post", wrapper)


def read_huggingface(_client: Any, args: Any, kwargs: Any) -> Post | None:
    task = args[0] if args else kwargs["request_parameters"]
    post = post_to(task.url, lambda _: None, task.json or task.data or b"")
    if post is None or recognise(post):  # such as a chat, which the HTTP library's patch reads
        return None
    model = None if "://" in (task.model or "") else task.model
    return post._replace(path="", body={**fields(task.json), "model": model}, maker="huggingface")


def patch_aiohttp(patches: Patches, aiohttp: ModuleType) -> None:
    patches.wrap(aiohttp, "ClientSession._request", async_sender(read_aiohttp, _follow_aiohttp))


def read_aiohttp(session: Any, args: Any, kwargs: Any) -> Post | None:
    given = dict(zip(("method", "str_or_url"), args, strict=False), **kwargs)
    if given["method"].upper() != "POST":
        return None
    try:
        url = session._build_url(given["str_or_url"])
    except (ValueError, TypeError):  # the library will say what is wrong with it
        return None

    def header(name: str) -> Any:
        own = given.get("headers")
        pairs = own.items() if isinstance(own, Mapping) else own if isinstance(own, list) else ()
        return next((v for k, v in pairs if k.lower() == name), None) or session.headers.get(name)

    if (body := given.get("json")) is None:
        data = given.get("data")
        body = _in_memory(getattr(data, "_value", data))  # a `Payload` holds its bytes there
        if data is not None and hasattr(data, "add_field"):
            body = {about["name"]: word(value) or "" for about, _, value in data._fields}
    return Post(url.host or "", url.path, url, header, body)


def _follow_aiohttp(exchange: Exchange, response: Any) -> None:
    from wakeline.integrations.wire.bodies import WireTap, read_whole

    if response._body is not None:
        read_whole(exchange, response._body)
        return
    reader = response.content
    if reader.at_eof():
        read_whole(exchange, b"")
        return
    tap, plain = WireTap(exchange, response), type(reader)

    def end_if_all_is_read() -> None:
        if reader.at_eof():
            tap.end("exhausted")

    # Every way to read ends in this method, and the reader's slots leave no room to override it.
    def read_chunk(self: Any, size: int) -> Any:
        chunk = plain._read_nowait_chunk(self, size)
        tap.take(chunk)
        end_if_all_is_read()
        return chunk

    def set_exception(self: Any, error: BaseException, *cause: Any) -> None:
        plain.set_exception(self, error, *cause)
        tap.fail(error)

    methods = {"_read_nowait_chunk": read_chunk, "set_exception": set_exception}
    reader.__class__ = type(plain.__name__, (plain,), {"__slots__": (), **methods})
    tap.on_end.append(lambda: setattr(reader, "__class__", plain))
    reader.on_eof(end_if_all_is_read)


def let_stops_out(patches: Patches, base: ModuleType) -> None:
    """Raise a stop where the client would retry it, or make a connection error of it."""

    def unless_stopped(wrapped: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
        error = sys.exception()
        caught = error.__traceback__ if isinstance(error, RunStopped) else None
        if error and caught and caught.tb_frame.f_globals is vars(base):
            raise error
        return wrapped(*args, **kwargs)

    for holder, name in (
        ("APIConnectionError", "__init__"),
        *((f"{way}APIClient", "_sleep_for_retry") for way in ("Sync", "Async")),
        *((f"{way}APIClient", "_retry_request") for way in ("Sync", "Async")),  # in older ones
    ):
        if hasattr(getattr(base, holder, None), name):
            patches.wrap(base, f"{holder}.{name}", unless_stopped)
