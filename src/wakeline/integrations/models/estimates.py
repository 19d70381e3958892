"""A rough count of a request's tokens, for a budget to reserve while the call is in flight."""

from wakeline.integrations.models.fields import Fields, fields
from wakeline.schema import attributes
from wakeline.schema.rows import Tokens

CHARACTERS_PER_TOKEN = 4
MEDIA_CHARACTERS = 6_000  # an image costs about 1,500 tokens, whatever its bytes
MAX_VALUES = 100_000


def tokens(request: Fields, described: Fields) -> Tokens:
    """The output is the most that the request allows, if it sets a limit."""
    most = described.get(attributes.MAX_TOKENS)
    return Tokens(_input_tokens(request), most and most * described.get(attributes.CHOICE_COUNT, 1))


def _input_tokens(request: object) -> int:
    characters, pending = 0, [request]
    for _ in range(MAX_VALUES):
        if not pending:
            break
        value = pending.pop()
        if isinstance(value, str):
            is_media = len(value) > MEDIA_CHARACTERS and _is_base64(value[100:400])
            characters += MEDIA_CHARACTERS if is_media else len(value)
        elif isinstance(value, bytes | bytearray):
            characters += MEDIA_CHARACTERS
        elif isinstance(value, list | tuple):
            pending += value
        elif isinstance(value, int | float):
            characters += CHARACTERS_PER_TOKEN
        elif isinstance(value, dict) or hasattr(value, "__pydantic_fields_set__"):
            pending += fields(value).values()
    return characters // CHARACTERS_PER_TOKEN + 1


def _is_base64(sample: str) -> bool:
    return sample.isascii() and " " not in sample and "," not in sample and len(set(sample)) > 30
