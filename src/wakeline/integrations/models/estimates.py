"""Rough counts of tokens for budgets: a request's, and those of a stream that reports none."""

import re

from wakeline.integrations.models.fields import Fields, fields
from wakeline.pipeline.records import CallRecord
from wakeline.schema import attributes
from wakeline.schema.rows import Tokens

CHARACTERS_PER_TOKEN = 4
MEDIA_CHARACTERS = 6_000  # an image costs about 1,500 tokens, whatever its bytes
MAX_VALUES = 100_000

_DATA_URL = re.compile(r"data:[^,]{0,200};base64,")
_BASE64 = re.compile(r"[A-Za-z0-9+/_=\r\n-]{1000}")
_TEXT_FIELDS = ("text", "content", "prompt", "input", "system", "instructions", "output")
# Where the APIs' chunks keep what the model wrote, and the fields on the way there
_WRITTEN = frozenset(
    {"text", "content", "delta", "refusal", "transcript", "response", "completion", "generation"}
    | {"thinking", "reasoning", "reasoning_content", "reasoningContent", "outputText"}
    | {"tool_calls", "function", "function_call", "functionCall", "toolUse"}
    | {"arguments", "args", "input", "partial_json"}
    | {"choices", "candidates", "parts", "message", "audio", "contentBlockDelta"}
)


def tokens(request: Fields, described: Fields) -> Tokens:
    """The output is the most that the request allows, if it sets a limit."""
    most = described.get(attributes.MAX_TOKENS)
    return Tokens(_input_tokens(request), most and most * described.get(attributes.CHOICE_COUNT, 1))


def count_delivered(call: CallRecord, chunk: object) -> None:
    """Keep the size of a framework's chunk, if a budget may have to go by it."""
    if call.is_reserved:
        call.delivered += written(chunk)


def written(chunk: object) -> float:
    """The tokens of the text, thoughts and tool arguments in one chunk of a stream."""
    if isinstance(chunk, str):
        # By bytes, since other scripts than Latin take more tokens a character
        size = len(chunk) if chunk.isascii() else len(chunk.encode(errors="replace"))
        return max(1, size / CHARACTERS_PER_TOKEN) if size else 0
    if isinstance(chunk, list):
        return sum(map(written, chunk))
    total = 0.0
    for name, value in fields(chunk).items():
        if name in _WRITTEN and value:
            is_parsed = name in ("args", "arguments") and isinstance(value, dict)
            total += _input_tokens(value) if is_parsed else written(value)
    return total


def _input_tokens(request: object) -> int:
    characters = 0
    pending: list[tuple[object, object]] = [(None, request)]
    for _ in range(MAX_VALUES):
        if not pending:
            break
        name, value = pending.pop()
        if isinstance(value, str):
            characters += MEDIA_CHARACTERS if _is_media(name, value) else len(value)
        elif isinstance(value, bytes | bytearray):
            characters += MEDIA_CHARACTERS
        elif isinstance(value, list | tuple):
            pending += [(name, item) for item in value]
        elif isinstance(value, int | float):
            characters += CHARACTERS_PER_TOKEN
        elif isinstance(value, dict) or hasattr(value, "__pydantic_fields_set__"):
            pending += fields(value).items()
    return characters // CHARACTERS_PER_TOKEN + 1


def _is_media(field: object, value: str) -> bool:
    """Told by its place and its alphabet. Its bytes say nothing: silence is all zeros."""
    if value.startswith("data:"):
        return _DATA_URL.match(value) is not None
    is_long = len(value) > MEDIA_CHARACTERS
    return is_long and field not in _TEXT_FIELDS and _BASE64.match(value) is not None
