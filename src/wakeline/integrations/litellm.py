"""LiteLLM, which speaks OpenAI's shapes to every provider.

Where it calls a client that is patched too, that inner call is the billable one.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import FunctionType
from typing import Any

import wrapt

from wakeline._runtime.faults import contained
from wakeline.calls.exceptions import stop_behind
from wakeline.integrations.models.exchange import Exchange
from wakeline.integrations.models.fields import NOTHING, Fields, each, fields, word
from wakeline.integrations.models.services import service_at
from wakeline.integrations.models.streams import TAP, Tap, notice_close, tap_of
from wakeline.integrations.openai.chat import Chat, Completion
from wakeline.integrations.openai.embeddings import Embeddings
from wakeline.integrations.openai.responses import Responses
from wakeline.integrations.patching import Patches, Wrapper
from wakeline.pipeline import conventions

# Each function, the shape of its call, and its first two parameters. Each has an async twin.
_FUNCTIONS: dict[str, tuple[type[Exchange], tuple[str, str]]] = {
    "completion": (Chat, ("model", "messages")),
    "text_completion": (Completion, ("prompt", "model")),
    "embedding": (Embeddings, ("model", "input")),
    "responses": (Responses, ("input", "model")),
}


def patch(patches: Patches) -> None:
    litellm, calls = sys.modules["litellm"], _Calls(patches)
    wrappers: dict[object, Wrapper] = {}
    for function in _FUNCTIONS:
        for name, call in (function, calls.call), (f"a{function}", calls.call_async):
            wrappers[getattr(litellm, name, None)] = wrapper = partial(call, function)
            patches.wrap(litellm, name, wrapper)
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


class _Calls:
    def __init__(self, patches: Patches) -> None:
        self._patches = patches
        self._stream_classes: set[type] = set()

    def call(self, function: str, wrapped: Any, _instance: Any, args: Any, kwargs: Any) -> Any:
        # With `acompletion=True` and its like, the call only makes a coroutine.
        if kwargs.get(f"a{function}") or (exchange := _open(function, args, kwargs)) is None:
            return wrapped(*args, **kwargs)
        with exchange, _own_stops():
            result = wrapped(*args, **kwargs)
        return self._settled(exchange, result)

    async def call_async(
        self, function: str, wrapped: Any, _instance: Any, args: Any, kwargs: Any
    ) -> Any:
        if (exchange := _open(function, args, kwargs)) is None:
            return await wrapped(*args, **kwargs)
        async with exchange:
            with _own_stops():
                result = await wrapped(*args, **kwargs)
        return self._settled(exchange, result)

    def _settled(self, exchange: Exchange, result: Any) -> Any:
        with contained("reading a reply of litellm"):
            cached = getattr(result, "custom_llm_provider", None) == "cached_response"
            if cached or fields(getattr(result, "_hidden_params", None)).get("cache_hit"):
                exchange.call.billable, exchange.served_by_inner = False, None
            if hasattr(result, "__next__") or hasattr(result, "__anext__"):
                if hasattr(result, "__dict__"):
                    self._patch_stream_class(type(result))
                    setattr(result, TAP, _LiteTap(exchange, getattr(result, "chunks", None)))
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

    def end(self, how: str, error: BaseException | None = None) -> None:
        if how == "exhausted" and not self.exchange.usage:
            with contained("reading a stream of litellm"):
                self.exchange.usage = _reported_usage(self._originals)
        super().end(how, error)


def _reported_usage(chunks: object) -> Fields:
    """The input may be counted in the first chunk, and the output in the last."""
    reports = [fields(usage) for chunk in each(chunks) if (usage := chunk.get("usage"))]
    with_input = [report for report in reports if report.get("prompt_tokens")]
    if not with_input:
        return NOTHING
    last = reports[-1]
    return {**with_input[-1], **{key: last[key] for key in last if key.startswith("completion")}}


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


def _open(function: str, args: Any, kwargs: Any) -> Exchange | None:
    with contained("reading a request of litellm"):
        shape, parameters = _FUNCTIONS[function]
        request = dict(zip(parameters, args, strict=False), **kwargs)
        provider, model = _route(word(request.get("model")) or "", request)
        url = word(request.get("api_base") or request.get("base_url"))
        service = service_at(url, conventions.provider_named(provider) or provider)
        exchange = shape(service, request, model=model, streamed=request.get("stream") is True)
        # LiteLLM has reshaped the usage, so the provider's own table does not fit it.
        exchange.api = exchange.api if provider in ("openai", "azure") else None
        return exchange
    return None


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
