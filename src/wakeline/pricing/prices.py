"""What a model call cost: what its reply states, else the user's rates, else genai-prices'."""

import gc
import json
import os
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from ipaddress import ip_address
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urlsplit

from wakeline._runtime.faults import contained
from wakeline.pricing.charges import Bill, Charges, PriceExtra, combined, is_fee
from wakeline.pricing.model_names import is_release_of
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.limits import amount
from wakeline.schema.rows import Tokens

if TYPE_CHECKING:
    from wakeline.pricing.list_prices import ListPrices

_PRIVATE_DOMAINS = (".localhost", ".local", ".internal", ".lan", ".svc", ".home.arpa")
_FROZEN_BY_PYTHON = 1000  # 3.12 keeps a few hundred objects there. A program's `freeze` puts more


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
    def __init__(
        self,
        prices: Mapping[str, Mapping[str, float]] | None = None,
        others: Sequence["PriceBook"] = (),
    ) -> None:
        """`others` have the user's rates for models that `prices` leaves out. They may change."""
        if prices is not None and not isinstance(prices, Mapping):
            raise ConfigurationError(
                f'prices must look like {{"model": {{"input": 1.0, "output": 2.0}}}}, '
                f"not {prices!r}"
            )
        own = {_model_key(model): _rates(model, rates) for model, rates in (prices or {}).items()}
        # Longest first, so that the price of one release wins over its model's.
        self._own = sorted(own.items(), key=lambda item: -len(item[0]))
        self._others = others

    def cost(
        self,
        provider: str | None,
        model: str | None,
        tokens: Tokens,
        extra: PriceExtra | None = None,
        *,
        requested: str | None = None,
    ) -> float | None:
        """The known part of the `bill`."""
        return self.bill(provider, model, tokens, extra, requested)[0]

    def bill(
        self,
        provider: str | None,
        model: str | None,
        tokens: Tokens,
        extra: PriceExtra | None,
        requested: str | None,
    ) -> Bill:
        """US dollars, or None if the usage or the price is unknown, and what they leave out.

        `model` is the one that answered. `requested`, the name that was asked for, counts when
        the user has priced it or when `model` is not listed.
        """
        extra = extra or _NO_EXTRA
        if charges := extra.charges:
            if charges.stated is not None:
                return charges.stated, None
            if charges.iterations:
                return self._in_parts(provider, model, tokens, extra, charges, requested)
        if tokens.input is None and tokens.output is None:
            return None, None
        rates = self._users_rates(model, requested) if self._own or self._others else None
        if rates and not (charges and charges.units):
            return rates.cost(tokens), None
        if (
            provider == "ollama"
            and not rates
            and _runs_locally(requested or model or "", extra.url)
        ):
            return 0.0, None
        prices = _list_prices()
        listed = prices.find(provider, model, extra.url) or prices.find(
            provider, requested, extra.url
        )
        if not rates:
            return listed.bill(tokens, extra) if listed else (None, None)
        # The user's rates are for tokens, so the fees are the listed ones.
        units = (charges and charges.units) or {}
        fees = {unit: count for unit, count in units.items() if is_fee(unit)}
        dollars, left_out = listed.price(dict(fees), None) if listed and fees else (0, fees)
        return rates.cost(tokens) + (dollars or 0), left_out or None

    def _in_parts(
        self,
        provider: str | None,
        model: str | None,
        tokens: Tokens,
        extra: PriceExtra,
        charges: Charges,
        requested: str | None,
    ) -> Bill:
        own = combined(tokens, charges.iterations, -1)
        alone = extra._replace(charges=charges._replace(iterations=()))
        parts = [(model, own, self.bill(provider, model, own, alone, requested))]
        for other, used, units, is_billed in charges.iterations:
            # Only the answering model runs at the request's tier and speed.
            context, asked = (None, None) if other else (extra.context, requested)
            about = PriceExtra(
                extra.url, None, None, context, Charges(None, units, (), charges.region)
            )
            bill = self.bill(provider, other or model, used, about, asked)
            parts.append((other or model, used, bill if is_billed else (None, None)))
        known: list[float] = []
        left_out: Counter[str] = Counter()
        for name, used, (dollars, missing) in parts:
            if dollars is None:
                left_out[f"{name} tokens"] += used.total
            else:
                known.append(dollars)
                left_out.update(missing or {})
        return (sum(known), left_out or None) if known else (None, None)

    def _users_rates(self, model: str | None, requested: str | None) -> _Rates | None:
        for book in (self, *self._others):
            if rates := book._own_rates(model) or book._own_rates(requested):
                return rates
        return None

    def _own_rates(self, model: str | None) -> _Rates | None:
        name = (model or "").lower()
        for known, rates in self._own:
            if name.startswith(known) and is_release_of(name, len(known)):
                return rates
        return None


# Those of the `SpanProcessor`s, which outlive `shutdown()`
processors_books: list[PriceBook] = []


def prices_from_environment() -> Any:
    name = "WAKELINE_PRICES"
    return prices_from_json(name, os.environ.get(name, "").strip() or None)


def prices_from_json(source: str, value: Any) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError as error:
        raise ConfigurationError(f"{source} is not valid JSON: {error}") from None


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


def _put_off_a_full_collection() -> None:
    """The prices are many objects that all stay. Making them could set off a full collection.

    That searches all of the program's objects, and takes longer than the import. `freeze` starts
    the count towards it again, and changes none of the program's settings.
    """
    if gc.isenabled() and gc.get_threshold()[0] and gc.get_freeze_count() < _FROZEN_BY_PYTHON:
        gc.collect(1)  # or young garbage would wait for the full one
        gc.freeze()
        gc.unfreeze()


_loader: threading.Thread | None = None


def warm() -> None:
    """Load the list prices while the first model call waits for its reply."""
    global _loader
    if _loader is None:
        _loader = threading.Thread(target=_load, name="wakeline-prices", daemon=True)
        with contained("loading prices"):
            _put_off_a_full_collection()
            _loader.start()


def _load() -> None:
    with contained("loading prices"):
        _list_prices()


@lru_cache(maxsize=256)
def _runs_locally(model: str, url: str | None) -> bool:
    """Whether an Ollama model runs on the user's own machines, where nobody bills it.

    With no URL, the server is Ollama's default one. That passes cloud models on.
    """
    if model.lower().endswith(("-cloud", ":cloud")):
        return False
    host = urlsplit(url or "").hostname or "localhost"
    try:
        return not ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith(_PRIVATE_DOMAINS)
