"""What a reply says about its price beyond its token counts, and the bill that comes of it."""

from collections.abc import Mapping
from typing import NamedTuple

from wakeline.schema.rows import Tokens

Counts = Mapping[str, int]
"""By genai-prices' names for units, such as `web_searches` and `input_audio_tokens`."""

Bill = tuple[float | None, Counts | None]
"""The dollars that are known, and what they leave out for want of a rate."""


class Iteration(NamedTuple):
    """Work inside one request that is priced by itself, such as an advisor's."""

    model: str | None  # None for the one that answered
    tokens: Tokens
    units: Counts
    is_billed: bool = True  # False where the provider may have waived it


class Charges(NamedTuple):
    stated: float | None = None  # the dollars that the reply names
    units: Counts | None = None  # those that the seller's table does not find in the usage
    iterations: tuple[Iteration, ...] = ()  # their tokens are among the call's
    region: str | None = None


class PriceExtra(NamedTuple):
    url: str | None = None  # tells a compatible service from the client's maker
    api: str | None = None  # the shape of `usage`: chat, responses, anthropic, default...
    usage: object = None  # as the provider sent it, with audio, web searches and the like
    context: Mapping[str, str] | None = None  # service_tier, speed
    charges: Charges | None = None


def is_fee(unit: str) -> bool:
    """Whether it is charged by the use, whatever the tokens."""
    return not unit.endswith("tokens")


def combined(tokens: Tokens, iterations: tuple[Iteration, ...], sign: int = 1) -> Tokens:
    """With the iterations' tokens added, or taken out."""
    more = [
        sum(filter(None, column)) for column in zip(*(i.tokens for i in iterations), strict=True)
    ]
    pairs = zip(tokens, more, strict=True)
    return Tokens(*(max(0, (own or 0) + sign * other) if other else own for own, other in pairs))
