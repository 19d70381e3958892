"""LangChain's models. They are gated here, and billed here unless a patched client backs them."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from types import ModuleType
from typing import Any

from wakeline._runtime.faults import contained
from wakeline._runtime.settings import settings
from wakeline.calls.model_call import ModelCall
from wakeline.integrations.framework_calls import ModelRequest, Step, guarded
from wakeline.integrations.langchain import message_parts
from wakeline.integrations.models import estimates
from wakeline.integrations.models.fields import NOTHING, count, fields, word
from wakeline.integrations.patching import Patches
from wakeline.pipeline import conventions, scope
from wakeline.pricing.charges import Charges, PriceExtra
from wakeline.schema import attributes as attr
from wakeline.schema.rows import Tokens

SOURCE = "langchain"
_WRITES = ("ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens")


class _Reader:
    """Makes the call for one request, and reads the reply into it."""

    def __init__(self, operation: str, model: Any, args: Any, kwargs: Any) -> None:
        params = NOTHING
        with contained("reading a LangChain model's settings"):
            params = model._get_ls_params(**{k: v for k, v in kwargs.items() if k == "model"})
        described = {attr.MAX_TOKENS: most} if (most := count(params.get("ls_max_tokens"))) else {}
        self.call = ModelCall(
            word(params.get("ls_model_name")) or type(model).__name__,
            provider=conventions.provider_named(word(params.get("ls_provider"))),
            operation=operation,
            attributes=described,
            framework=True,
        )
        self.call.source = SOURCE
        self._model, self._prompt = model, args[0] if args else kwargs.get("input")
        self._chunks: list[Any] = []
        self.call.estimate = partial(estimates.tokens, {"prompt": self._prompt}, described)

    def read_chunk(self, chunk: Any) -> None:
        self._chunks.append(chunk)
        estimates.count_delivered(self.call, chunk)
        if self.call.wants_text:
            self.call.text(message_parts.text_of(chunk))

    def read_event(self, event: Any) -> None:
        delta = fields(event.get("delta"))
        estimates.count_delivered(self.call, delta)
        if self.call.wants_text and (text := word(delta.get("text"))):
            self.call.text(text)

    def read_reply(self, result: Any) -> None:
        chunks, self._chunks = self._chunks, []
        if chunks:
            # A message merges a list of others in one pass.
            replies = ["".join(chunks) if isinstance(chunks[0], str) else chunks[0] + chunks[1:]]
        else:
            replies = message_parts.replies_in(result)
            if replies and self.call.wants_text:
                self.call.text(message_parts.text_of(replies[0]))
        self.read_messages(replies, result)

    def read_messages(self, replies: list[Any], result: Any = None) -> None:
        first = fields(replies[0]) if replies else NOTHING
        about = {
            **fields(getattr(result, "llm_output", None)),
            **first.get("response_metadata", {}),
        }
        self.call.response_model = word(about.get("model_name")) or word(about.get("model"))
        self.call.tokens = _tokens(
            fields(first.get("usage_metadata")), fields(about.get("token_usage"))
        )
        self.call.price_extra = _price_extra(fields(first.get("usage_metadata")), about)
        if self.call.tokens is None and replies:
            self.call.attributes[attr.USAGE_UNKNOWN] = "the reply reported no usage"
        if settings.capture_content:
            self.call.capture(attr.INPUT_MESSAGES, message_parts.prompt(self._model, self._prompt))
            if replies:
                self.call.capture(attr.OUTPUT_MESSAGES, [*map(message_parts.answer, replies)])


def _tokens(usage: Any, legacy: Any) -> Tokens | None:
    cache = fields(usage.get("input_token_details"))
    tokens = Tokens(
        count(usage.get("input_tokens", legacy.get("prompt_tokens"))),
        count(usage.get("output_tokens", legacy.get("completion_tokens"))),
        count(cache.get("cache_read")),
        # Where the writes are given by their lifetime, their total may be zero.
        count(cache.get("cache_creation"))
        or sum(count(cache.get(n)) or 0 for n in _WRITES)
        or None,
        count(fields(usage.get("output_token_details")).get("reasoning")),
    )
    return tokens if tokens.total else None  # some providers' classes write zeros for unknown


def _price_extra(usage: Any, about: Any) -> PriceExtra:
    sent, written = (fields(usage.get(f"{side}_token_details")) for side in ("input", "output"))
    found = {
        "input_audio_tokens": sent.get("audio"),
        "output_audio_tokens": written.get("audio"),
        "cache_write_1h_tokens": sent.get("ephemeral_1h_input_tokens"),
    }
    units = {unit: used for unit, value in found.items() if (used := count(value))}
    context = {"service_tier": word(about.get("service_tier")) or ""}
    return PriceExtra(context=context, charges=Charges(units=units))


def patch_chat_models(patches: Patches, module: ModuleType) -> None:
    _patch(patches, module.BaseChatModel, "chat", "generate_with_cache")
    patches.wrap(module, "BaseChatModel._convert_cached_generations", _note_cache_hit)
    for name, follow in (
        ("_iter_v2_events", _events),
        ("_aiter_v2_events", ModelRequest.stream_async),
    ):
        if hasattr(module.BaseChatModel, name):  # `stream_events(version="v3")` reads from these
            patches.wrap(module.BaseChatModel, name, guarded(partial(_prepare_events, follow)))


def patch_text_models(patches: Patches, module: ModuleType) -> None:
    _patch(patches, module.BaseLLM, "text_completion", "generate_helper")


def _patch(patches: Patches, base: type, operation: str, generate: str) -> None:
    def prepare(run: Any, step: Step, model: Any, args: Any, kwargs: Any) -> Step:
        reader = _Reader(operation, model, args, kwargs)
        return partial(run, ModelRequest(reader.call, reader.read_chunk, reader.read_reply), step)

    for name, run in (
        (f"_{generate}", ModelRequest.invoke),
        (f"_a{generate}", ModelRequest.invoke_async),
        ("stream", ModelRequest.stream),
        ("astream", ModelRequest.stream_async),
    ):
        patches.wrap(base, name, guarded(partial(prepare, run)))


def _prepare_events(follow: Any, step: Step, model: Any, args: Any, kwargs: Any) -> Step:
    if isinstance(call := scope.open_execution.get(), ModelCall) and call.source == SOURCE:
        return step  # `invoke` reads them too, and is the call already
    reader, stream = _Reader("chat", model, args, kwargs), kwargs["stream"]

    def read_end(_: object) -> None:
        reader.read_messages([stream.output_message] if stream.output_message else [])

    return partial(follow, ModelRequest(reader.call, reader.read_event, read_end), step)


def _events(request: ModelRequest, step: Step) -> Iterator[Any]:
    """LangChain reads no further than the last event, so the call ends before that is given."""
    rest: list[Any] = []

    def all_but_the_last() -> Iterator[Any]:
        with closing(step()) as events:
            for event in events:
                if event["event"] == "message-finish":
                    rest.extend([event, *events])
                else:
                    yield event

    yield from request.stream(all_but_the_last)
    yield from rest


def _note_cache_hit(wrapped: Any, _model: Any, args: Any, kwargs: Any) -> Any:
    if isinstance(call := scope.open_execution.get(), ModelCall) and call.source == SOURCE:
        call.cached = True
    return wrapped(*args, **kwargs)
