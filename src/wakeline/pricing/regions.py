"""What it costs to keep a request in one region. The listed prices are the global ones."""

import re

SURCHARGE = 1.1  # on tokens, not on fees
# Anthropic's `inference_geo`. It reports "us" only for the models that have the surcharge.
DEARER_REGIONS = ("us",)

# The regional hosts, and there each family's first version with a surcharge. Bedrock's regional
# models have list prices of their own.
_FIRST_VERSIONS = {
    r"https://[a-z]{2}\.api\.openai\.com": {"gpt": (5, 4)},
    r"https://((?!global-)[\w-]+-aiplatform|aiplatform\.\w+\.rep)\.googleapis\.com": {
        "claude": (4, 5),
        "gemini": (3, 5),
    },
}
_VERSION = re.compile(r"([a-z]+)-(?:opus-|sonnet-|haiku-|fable-|mythos-)?(\d+)(?:[-.](\d)\b)?")


def has_surcharge(url: str | None, model: str) -> bool:
    """Whether this endpoint charges more for this model than the global one does."""
    for host, families in _FIRST_VERSIONS.items():
        if url and re.match(host, url) and (found := _VERSION.match(model)):
            first = families.get(found[1])
            return first is not None and (int(found[2]), int(found[3] or 0)) >= first
    return False
