"""The SDK's models. They are gated here, and billed here unless a patched client backs them."""

from functools import partial
from typing import Any

from wakeline.integrations.framework_model import FrameworkModel
from wakeline.integrations.guarded import Step, guarded
from wakeline.integrations.models.fields import fields, word
from wakeline.integrations.openai.responses import tokens_of
from wakeline.integrations.patching import Patches
from wakeline.schema import attributes as attr

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")


class SdkModel(FrameworkModel):
    source = "openai-agents"

    def __init__(self, model: Any) -> None:
        kind = type(model).__name__
        super().__init__(
            word(getattr(model, "model", None)) or kind,
            provider="openai" if kind.startswith("OpenAI") else None,
        )

    def read_chunk(self, chunk: Any) -> None:
        if chunk.type == "response.output_text.delta":
            self.text(chunk.delta)
        elif chunk.type in _LAST_EVENTS:
            self.response_model = word(chunk.response.model)
            self._read_usage(chunk.response)

    def read_reply(self, result: Any) -> None:
        if hasattr(result, "usage"):
            self._read_usage(result)

    def _read_usage(self, response: Any) -> None:
        tokens = tokens_of(fields(response.usage))
        # The SDK writes zeros where a model reported nothing.
        if tokens.input or tokens.output:
            self.tokens = tokens
        else:
            self.attributes[attr.USAGE_UNKNOWN] = "the reply reported no usage"


def patch(patches: Patches, loop: str) -> None:
    for name, attempt, run in (
        ("get_response_with_retry", "get_response", SdkModel.invoke_async),
        ("stream_response_with_retry", "get_stream", SdkModel.stream_async),
    ):
        patches.wrap(loop, name, guarded(partial(_trace_attempts, attempt, run)))


def _trace_attempts(argument: str, run: Any, step: Step, _: Any, args: Any, kwargs: Any) -> Step:
    # The model is not among the arguments, but one of its methods is.
    model, attempt = getattr(kwargs["get_retry_advice"], "__self__", None), kwargs[argument]
    kwargs[argument] = lambda: run(SdkModel(model), attempt)
    return step
