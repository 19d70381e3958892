"""The SDK's models. They are gated here, and billed here unless a patched client backs them."""

from functools import partial
from typing import Any

from wakeline.calls.model_call import ModelCall
from wakeline.integrations.framework_calls import ModelRequest, Step, guarded
from wakeline.integrations.models import estimates
from wakeline.integrations.models.fields import fields, word
from wakeline.integrations.openai.responses import tokens_of
from wakeline.integrations.patching import Patches
from wakeline.schema import attributes as attr

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


def _request(model: Any) -> ModelRequest:
    kind = type(model).__name__
    call = ModelCall(
        word(getattr(model, "model", None)) or kind,
        provider="openai" if kind.startswith("OpenAI") else None,
        framework=True,
    )
    call.source = "openai-agents"
    return ModelRequest(call, partial(_read_chunk, call), partial(_read_usage, call))


def _read_chunk(call: ModelCall, chunk: Any) -> None:
    if chunk.type == "response.output_text.delta":
        estimates.count_delivered(call, chunk.delta)
        call.text(chunk.delta)
    elif chunk.type in _LAST_EVENTS:
        call.response_model = word(chunk.response.model)
        _read_usage(call, chunk.response)


def _read_usage(call: ModelCall, response: Any) -> None:
    if not hasattr(response, "usage"):
        return
    tokens = tokens_of(fields(response.usage))
    # The SDK writes zeros where a model reported nothing.
    if tokens.input or tokens.output:
        call.tokens = tokens
    else:
        call.attributes[attr.USAGE_UNKNOWN] = "the reply reported no usage"


def patch(patches: Patches, loop: str) -> None:
    for name, attempt, run in (
        ("get_response_with_retry", "get_response", ModelRequest.invoke_async),
        ("stream_response_with_retry", "get_stream", ModelRequest.stream_async),
    ):
        patches.wrap(loop, name, guarded(partial(_trace_attempts, attempt, run)))


def _trace_attempts(argument: str, run: Any, step: Step, _: Any, args: Any, kwargs: Any) -> Step:
    # The model is not among the arguments, but one of its methods is.
    model, attempt = getattr(kwargs["get_retry_advice"], "__self__", None), kwargs[argument]
    kwargs[argument] = lambda: run(_request(model), attempt)
    return step
