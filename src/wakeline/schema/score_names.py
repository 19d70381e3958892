"""What a score may be called."""

import re

from wakeline.schema.errors import ConfigurationError

MAX_LENGTH = 128
FIGURE_ALIASES = {"time": "seconds", "duration": "seconds", "success_rate": "success"}
# A margin takes these as well as a score's name, and an evaluation event takes `outcome`.
RESERVED = frozenset({"success", "cost", "tokens", "calls", "seconds", "outcome", *FIGURE_ALIASES})


def folded(name: object) -> str:
    """The same for `Answer relevance`, `answer-relevance` and `answer_relevance`."""
    return re.sub(r"[\s_-]+", "_", str(name).strip().casefold())


def checked(name: object) -> str:
    if not isinstance(name, str) or not 0 < len(name := name.strip()) <= MAX_LENGTH:
        raise ConfigurationError(f"a score's name is 1 to {MAX_LENGTH} characters, not {name!r}")
    if folded(name) in RESERVED:
        raise ConfigurationError(f"{name!r} is one of wakeline's own figures: rename that score")
    return name
