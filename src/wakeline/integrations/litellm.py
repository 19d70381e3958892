"""LiteLLM, which speaks OpenAI's shapes to every provider.

Where it calls a client that is patched too, that inner call is the billable one. Its other
entry points are seen on the wire, or at the bridge to its Rust core.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from types import FunctionType
from typing import Any

import wrapt

from wakeline._runtime.faults import contained
from wakeline.calls.exceptions import stop_behind
from wakeline.integrations import litellm_routing
from wakeline.integrations.anthropic import messages_api
from wakeline.integrations.gemini import tier_of
from wakeline.integrations.models.exchange import Exchange, Unread, or_unread, sending
from wakeline.integrations.models.fields import NOTHING, Fields, count, each, fields, word
from wakeline.integrations.models.services import Service, service_at
from wakeline.integrations.models.streams import TAP, Tap, notice_close, tap_of
from wakeline.integrations.openai.chat import Chat, Completion, stated_cost
from wakeline.integrations.openai.embeddings import Embeddings
from wakeline.integrations.openai.responses import Responses
from wakeline.integrations.patching import Patches, Wrapper
from wakeline.integrations.wire.bodies import BytesTap
from wakeline.pipeline import conventions
from wakeline.pricing.charges import Charges, combined
from wakeline.schema.rows import Tokens

Read = Callable[[Any, Any], Exchange]  # from a function's arguments


class _LiteChat(Chat):
    """LiteLLM's usage is OpenAI's, with what the other providers bill added to it."""

    def read(self, reply: Fields) -> None:
        super().read(reply)
        self.note_usage(self.usage)

    def note_usage(self, usage: Fields) -> None:
        self.usage, self.speed = usage, usage.get("speed")
        self.tier = usage.get("service_tier") or self.tier
        self.response_model = messages_api.fallback_model(usage) or self.response_model

    def take_reply(self, reply: object) -> None:
        super().take_reply(reply)
        hidden = fields(getattr(reply, "_hidden_params", None))
        self.tier = self.tier or tier_of(
            fields(hidden.get("provider_specific_fields")).get("traffic_type")
        )

    def tokens(self, usage: Fields) -> Tokens:
        tokens, charges = super().tokens(usage), messages_api.charges_of(usage)
        # Its totals have every iteration in them, unlike Anthropic's.
        return (
            combined(tokens, charges.iterations, -1) if charges and charges.iterations else tokens
        )

    def charges(self, usage: Fields) -> Charges:
        charges = messages_api.charges_of(usage) or Charges()
        sent = fields(usage.get("prompt_tokens_details"))
        written = fields(usage.get("completion_tokens_details"))
        hourly = fields(sent.get("cache_creation_token_details")).get("ephemeral_1h_input_tokens")
        of_others = sum(one.units.get("cache_write_1h_tokens", 0) for one in charges.iterations)
        found = {
            "web_searches": sent.get("web_search_requests"),
            "maps_groundings": sent.get("google_maps_grounding_requests"),
            "cache_write_1h_tokens": (count(hourly) or 0) - of_others,
            **{f"input_{kind}_tokens": sent.get(f"{kind}_tokens") for kind in _MEDIA},
            **{f"output_{kind}_tokens": written.get(f"{kind}_tokens") for kind in _MEDIA},
            **(charges.units or {}),
        }
        units = {unit: used for unit, value in found.items() if (used := count(value))}
        return charges._replace(stated=stated_cost(usage, self.service.provider), units=units)


_MEDIA = ("audio", "image", "video")

# Each function, the shape of its call, and its first two parameters. Each has an async twin.
_FUNCTIONS: dict[str, tuple[type[Exchange], tuple[str, str]]] = {
    "completion": (_LiteChat, ("model", "messages")),
    "text_completion": (Completion, ("prompt", "model")),
    "embedding": (Embeddings, ("model", "input")),
    "responses": (Responses, ("input", "model")),
}

# The routes of its Rust core that are free, or whose calls are those of `_FUNCTIONS`
_OTHER_ROUTES = ("token_counter", "tokenizer", "chat_completions", "embeddings", "responses")


def patch(patches: Patches) -> None:
    litellm, calls = sys.modules["litellm"], _Calls(patches)
    wrappers: dict[object, Wrapper] = {}
    for function in _FUNCTIONS:
        for name, call in (function, calls.call), (f"a{function}", calls.call_async):
            wrappers[getattr(litellm, name, None)] = wrapper = litellm_routing.past_retries(
                partial(call, partial(_open, function), f"a{function}")
            )
            patches.wrap(litellm, name, wrapper)
    cache = "litellm.caching.caching_handler"
    patches.when_imported(cache, partial(_patch_cache, patches))
    patches.when_imported("litellm.rust_bridge.runtime", calls.patch_bridge)
    patches.when_imported(
        "litellm.rust_bridge.host.cache", lambda cache: patches.wrap(cache, "_remember", _note_hit)
    )
    routed = (*_FUNCTIONS, "anthropic_messages")
    litellm_routing.patch(patches, [f"{a}{name}" for name in routed for a in ("", "a")])
    # `from litellm import completion` is the usual import, and comes before `instrument()`.
    for module_name, module in list(sys.modules.items()):
        if type(module) is type(sys) and module_name.partition(".")[0] != "litellm":
            for name, value in list(vars(module).items()):
                # A module may hold the silenced wrapper of an earlier `instrument()`.
                inner = (
                    value.__wrapped__ if issubclass(type(value), wrapt.FunctionWrapper) else value
                )
                if type(inner) is FunctionType and inner in wrappers:
                    patches.wrap(module, name, wrappers[inner])


def _patch_cache(patches: Patches, module: Any) -> None:
    merge = "combine_cached_embedding_response_with_api_result"
    for name in merge, f"_{merge}":  # it was private at first
        if hasattr(module.LLMCachingHandler, name):
            patches.wrap(module.LLMCachingHandler, name, _note_cache_misses)


def _note_cache_misses(wrapped: Any, _handler: Any, args: Any, kwargs: Any) -> Any:
    """A batch that is partly cached comes back as one hit, with the usage of the whole."""
    if isinstance(exchange := sending.get(), Embeddings):
        exchange.take_reply(args[1] if len(args) > 1 else kwargs.get("embedding_response"))
    return wrapped(*args, **kwargs)


def _note_hit(wrapped: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
    """A message from the cache is a plain dict, with no mark on it."""
    if exchange := sending.get():
        exchange.call.billable = False
    return wrapped(*args, **kwargs)


class _Calls:
    def __init__(self, patches: Patches) -> None:
        self._patches = patches
        self._stream_classes: set[type] = set()

    def patch_bridge(self, runtime: Any) -> None:
        """Rust sends on sockets of its own, where the wire sees nothing."""
        self._patches.wrap(runtime, "run", partial(self._cross, self.call))
        self._patches.wrap(runtime, "arun", partial(self._cross, self.call_async))

    def _cross(self, call: Any, wrapped: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
        """`native(hook)` hands the request to `hook`, if LiteLLM chooses Rust for it."""
        if (route := args[0].route.value) in _OTHER_ROUTES:
            return wrapped(*args, **kwargs)
        traced = litellm_routing.past_retries(partial(call, partial(_open_native, route), ""))

        def native(hook: Any) -> Any:
            return kwargs["native"](lambda *request: traced(hook, None, request, {}))

        return wrapped(*args, **{**kwargs, "native": native})

    def call(self, read: Read, flag: str, wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
        # With `acompletion=True` and its like, the call only makes a coroutine.
        if kwargs.get(flag):
            return wrapped(*args, **kwargs)
        exchange = or_unread(read, args, kwargs)
        try:
            with exchange, _own_stops():
                result = wrapped(*args, **kwargs)
            return self._settled(exchange, result)
        except BaseException as error:
            exchange.recover(error)
            raise

    async def call_async(
        self, read: Read, _flag: str, wrapped: Any, _: Any, args: Any, kwargs: Any
    ) -> Any:
        exchange = or_unread(read, args, kwargs)
        try:
            async with exchange:
                with _own_stops():
                    result = await wrapped(*args, **kwargs)
            return self._settled(exchange, result)
        except BaseException as error:
            exchange.recover(error)
            raise

    def _settled(self, exchange: Exchange, result: Any) -> Any:
        if isinstance(exchange, Embeddings) and exchange.is_read:  # by `_note_cache_misses`
            exchange.finish()
            return result
        with contained("reading a reply of litellm"):
            cached = getattr(result, "custom_llm_provider", None) == "cached_response"
            mocked = isinstance(exchange, _LiteChat) and exchange.request.get("mock_response")
            if cached or mocked or fields(getattr(result, "_hidden_params", None)).get("cache_hit"):
                exchange.call.billable, exchange.served_by_inner = False, None
            if hasattr(result, "__next__") or hasattr(result, "__anext__"):
                if hasattr(result, "__dict__"):
                    self._patch_stream_class(type(result))
                    in_bytes = isinstance(exchange, messages_api.Messages)
                    chunks = getattr(result, "chunks", None)
                    tap = BytesTap(exchange) if in_bytes else _LiteTap(exchange, chunks)
                    setattr(result, TAP, tap)
                    return result
            else:
                exchange.take_reply(result)
        exchange.finish()
        return result

    def _patch_stream_class(self, kind: type) -> None:
        if kind not in self._stream_classes:
            self._stream_classes.add(kind)
            for name, wrapper in {
                "__next__": _next,
                "__anext__": _next_async,
                "close": notice_close,
                "aclose": notice_close,
            }.items():
                if hasattr(kind, name):
                    self._patches.wrap(kind, name, wrapper)


class _LiteTap(Tap):
    """LiteLLM strips the usage from the chunks that it hands out, but keeps the originals."""

    def __init__(self, exchange: Exchange, originals: object) -> None:
        super().__init__(exchange)
        self._originals = originals

    def take(self, chunk: Any) -> bool:
        passes = super().take(chunk)
        if self.exchange.reasons and self.exchange.is_answered:  # many callers stop here
            self._read_originals()
        return passes

    def end(self, how: str, error: BaseException | None = None) -> None:
        if how == "exhausted":
            self._read_originals()
        super().end(how, error)

    def _read_originals(self) -> None:
        with contained("reading a stream of litellm"):
            exchange = self.exchange
            exchange.usage = _reported_usage(self._originals) or exchange.usage
            if isinstance(exchange, _LiteChat):
                exchange.note_usage(exchange.usage)


def _reported_usage(chunks: object) -> Fields:
    """The input may be counted in the first chunk, and the output in the last."""
    reports = [fields(usage) for chunk in each(chunks) if (usage := chunk.get("usage"))]
    if not any(report.get("prompt_tokens") for report in reports):
        return NOTHING
    return reduce(_overlaid, reports)


def _overlaid(earlier: Fields, later: Fields) -> Fields:
    """LiteLLM writes zero or None for what a chunk does not say."""
    merged = dict(earlier)
    for name, value in later.items():
        if name.endswith("_details") and value:
            merged[name] = _overlaid(fields(merged.get(name)), fields(value))
        elif value or name not in merged:
            merged[name] = value
    return merged


@contextmanager
def _own_stops() -> Iterator[None]:
    """LiteLLM turns an inner call's refusal into a connection error. The caller gets ours."""
    handled_before = sys.exception()
    try:
        yield
    except Exception as error:
        stop = stop_behind(error)
        if stop is None or stop is error or stop is handled_before:
            raise
        raise stop from None


def _open(function: str, args: Any, kwargs: Any) -> Exchange:
    shape, parameters = _FUNCTIONS[function]
    request = dict(zip(parameters, args, strict=False), **kwargs)
    provider, model = _route(word(request.get("model")) or "", request)
    service = _service(provider, model, request)
    exchange = shape(service, request, model=model, streamed=request.get("stream") is True)
    # LiteLLM has reshaped the usage, so the provider's own table does not fit it.
    exchange.api = exchange.api if provider in ("openai", "azure") else None
    return exchange


def _open_native(route: str, args: Any, _kwargs: Any) -> Exchange:
    request = args[0].resolved
    provider, model = _route(word(request.get("model")) or "", request)
    service = _service(provider, model, request)
    if route != "messages":
        return Unread(service, request, model=model, operation=route)
    streamed = request.get("stream") is True
    return messages_api.Messages(service, dict(request), model=model, streamed=streamed)


def _service(provider: str, model: str, request: Fields) -> Service:
    url = word(request.get("api_base") or request.get("base_url"))
    if url is None and provider.startswith("vertex_ai"):  # a region costs more
        from litellm.llms.vertex_ai.vertex_llm_base import VertexBase

        asked = VertexBase.safe_get_vertex_ai_location(dict(request))
        url = f"https://{VertexBase().get_vertex_region(asked, model)}-aiplatform.googleapis.com"
    return service_at(url, conventions.provider_named(provider) or provider)


def _route(model: str, request: Fields) -> tuple[str, str]:
    """The provider and its name for the model. LiteLLM's own look-up prints, and may log in."""
    litellm = sys.modules["litellm"]
    named = word(request.get("custom_llm_provider"))
    prefix, _, rest = model.partition("/")
    if rest and (prefix == named if named else prefix in litellm.provider_list):
        return prefix, rest.removeprefix("converse/").removeprefix("responses/")
    listed = word(fields(litellm.model_cost.get(model)).get("litellm_provider")) or ""
    return named or ("vertex_ai" if listed.startswith("vertex_ai") else listed or "litellm"), model


def _next(wrapped: Any, stream: Any, _args: Any, _kwargs: Any) -> Any:
    return wrapped() if (tap := tap_of(stream)) is None else tap.pull(wrapped)


def _next_async(wrapped: Any, stream: Any, _args: Any, _kwargs: Any) -> Any:
    return wrapped() if (tap := tap_of(stream)) is None else tap.pull_async(wrapped)
