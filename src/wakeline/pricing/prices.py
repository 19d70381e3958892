"""What a model call cost: the user's own rates first, then those of genai-prices."""

import threading
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from wakeline._runtime import forks
from wakeline._runtime.faults import contained
from wakeline.pricing.model_names import is_release_of
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.limits import amount
from wakeline.schema.rows import Tokens

if TYPE_CHECKING:
    from wakeline.pricing.list_prices import ListPrices


class PriceExtra(NamedTuple):
    """What a reply says about its price, beyond its token counts."""

    url: str | None = None  # tells a compatible service from the client's maker
    api: str | None = None  # the shape of `usage`: chat, responses, anthropic, default...
    usage: object = None  # as the provider sent it, with audio, web searches and the like
    context: Mapping[str, str] | None = None  # service_tier, speed


class _Rates(NamedTuple):
    """Dollars per million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float

    def cost(self, tokens: Tokens) -> float:
        read, written = tokens.cache_read or 0, tokens.cache_write or 0
        fresh = max((tokens.input or 0) - read - written, 0)
        return (
            fresh * self.input
            + read * self.cache_read
            + written * self.cache_write
            + (tokens.output or 0) * self.output
        ) / 1e6


_NO_EXTRA = PriceExtra()


class PriceBook:
    def __init__(self, prices: Mapping[str, Mapping[str, float]] | None = None) -> None:
        if prices is not None and not isinstance(prices, Mapping):
            raise ConfigurationError(
                f'prices must look like {{"model": {{"input": 1.0, "output": 2.0}}}}, '
                f"not {prices!r}"
            )
        own = {_model_key(model): _rates(model, rates) for model, rates in (prices or {}).items()}
        # Longest first, so that the price of one release wins over its model's.
        self._own = sorted(own.items(), key=lambda item: -len(item[0]))

    def cost(
        self,
        provider: str | None,
        model: str | None,
        tokens: Tokens,
        extra: PriceExtra | None = None,
        *,
        requested: str | None = None,
    ) -> float | None:
        """US dollars, or None if the usage or the price is unknown.

        `model` is the one that answered. `requested`, the name that was asked for, counts when
        the user has priced it or when `model` is not listed.
        """
        if tokens.input is None and tokens.output is None:
            return None
        if self._own and (rates := self._own_rates(model) or self._own_rates(requested)):
            return rates.cost(tokens)
        url, api, usage, context = extra or _NO_EXTRA
        prices = _list_prices()
        listed = prices.find(provider, model, url) or prices.find(provider, requested, url)
        return listed.cost(tokens, api, usage, context) if listed else None

    def warm(self) -> None:
        """Load the list prices while the first model call waits for its reply."""
        global _loader
        if _loader is None:
            _loader = threading.Thread(target=_load, name="wakeline-prices", daemon=True)
            with contained("loading prices"):
                _loader.start()

    def _own_rates(self, model: str | None) -> _Rates | None:
        name = (model or "").lower()
        for known, rates in self._own:
            if name.startswith(known) and is_release_of(name, len(known)):
                return rates
        return None


def _model_key(model: object) -> str:
    if not isinstance(model, str) or not model.strip():
        raise ConfigurationError(f"each key of prices must be a model's name, not {model!r}")
    return model.strip().lower()


def _rates(model: str, rates: object) -> _Rates:
    where = f"prices[{model!r}]"
    if not isinstance(rates, Mapping) or not (
        {"input", "output"} <= rates.keys() <= set(_Rates._fields)
    ):
        raise ConfigurationError(
            f"{where} must have 'input' and 'output', and may have 'cache_read' and "
            f"'cache_write', in dollars per million tokens; not {rates!r}"
        )
    given = {key: amount(f"{where}[{key!r}]", rate, most=1e9) for key, rate in rates.items()}
    return _Rates(**{"cache_read": given["input"], "cache_write": given["input"], **given})


@cache
def _list_prices() -> "ListPrices":
    from wakeline.pricing.list_prices import ListPrices

    return ListPrices()


_loader: threading.Thread | None = None


def _load() -> None:
    with contained("loading prices"):
        _list_prices()


def _finish_loading() -> None:
    # A child forked in the middle of an import would inherit half a module.
    if _loader is not None and _loader.is_alive():
        _loader.join(timeout=10)


forks.register(before=_finish_loading)
