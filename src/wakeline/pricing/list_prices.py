"""The prices of genai-prices, looked up once a model. They are slow to import."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from fractions import Fraction
from functools import lru_cache
from math import lcm
from sys import intern
from typing import Any

from genai_prices import data_snapshot, types
from genai_prices.types import ModelPrice, TieredPrices

from wakeline.pricing import regions
from wakeline.pricing.charges import Bill, PriceExtra, is_fee
from wakeline.pricing.model_names import is_release_of
from wakeline.schema.rows import Tokens

_CACHE_UNITS = ("cache_read_tokens", "cache_write_tokens")
BASE_UNITS = ("input_tokens", "output_tokens", *_CACHE_UNITS)

# The convention's provider names that genai-prices misreads.
_PROVIDER_IDS = {
    "azure.ai.openai": "azure",
    "azure.ai.inference": "azure",
    "gcp.gen_ai": "google",
    "x_ai": "x-ai",
}
# Nobody hosts their models privately, so behind an unknown gateway the list price still holds.
_CLOSED_MAKERS = ("openai", "anthropic", "google", "x-ai")
_UNITS_OF_TOKENS = (*BASE_UNITS, "output_reasoning_tokens")
_MAX_TARIFFS = 64
_LITERAL_START = re.compile(r"([\w:/]|\\\.)+(?![?*{])")
_NUMBERS = (int, float)
# Without a rate of their own these would pass for text, which is cheaper.
_DEARER_UNITS = frozenset(
    {"input_audio_tokens", "output_audio_tokens", "output_image_tokens", "cache_write_1h_tokens"}
)
# The tiers and speeds that have the plain price
_STANDARD = ("", "auto", "default", "standard", "on_demand", "unspecified")

Units = dict[str, Any]
_Field = tuple[str, str, bool]  # its name, its unit, and whether it is required


class Tariff:
    def __init__(self, price: ModelPrice, unlisted: Mapping[str, int]) -> None:
        self.unlisted = unlisted  # the tier or the speed that was used, if it has no price
        rates = {key: rate for key, rate in vars(price).items() if rate is not None}
        by_unit = {key.replace("_mtok", "_tokens"): rate for key, rate in rates.items()}
        self.priced = {intern(unit.removesuffix("_kcount")) for unit in by_unit}
        self._has_fee = "requests_kcount" in rates
        self._other_units = by_unit.keys() - BASE_UNITS
        tiers = {unit: _tiers(by_unit[unit]) for unit in BASE_UNITS if unit in by_unit}
        starts = sorted({-1}.union(*tiers.values()), reverse=True)
        # Rates are kept as whole numbers of this part of a dollar, so that sums are exact.
        self._parts = lcm(*(rate.denominator for each in tiers.values() for rate in each.values()))
        # Each set of rates, with the input that a call must exceed for it
        self._rates = [(start, _rates_past(start, tiers, self._parts)) for start in starts]

    def total(self, units: Mapping[str, Any]) -> float | None:
        """Dollars, or None for a call that needs the library's own rules."""
        if self._has_fee:
            return None
        sent = fresh = units.get("input_tokens", 0)
        for start, rates in self._rates:  # noqa: B007
            if sent > start:
                break
        total = 0
        for unit, count in units.items():
            if type(count) is not int or count < 0:
                return None
            if unit in rates:
                total += rates[unit] * count
                if unit in _CACHE_UNITS:
                    fresh -= count
            elif unit in self._other_units or not unit.endswith("_tokens"):
                return None
        return None if fresh < 0 else total / self._parts


def _tiers(rate: Any) -> dict[int, Fraction]:
    """Each rate for a token, by the input that a call must exceed for it."""
    tiers = [(-1, rate)]
    if isinstance(rate, TieredPrices):
        tiers = [(-1, rate.base), *((tier.start, tier.price) for tier in rate.tiers)]
    return {start: Fraction(price) / 10**6 for start, price in tiers}


def _rates_past(start: int, tiers: dict[str, dict[int, Fraction]], parts: int) -> dict[str, int]:
    """Cached tokens are among the input's, so their rate here is the difference to that."""
    rates = {
        unit: int(each[max(n for n in each if n <= start)] * parts) for unit, each in tiers.items()
    }
    plain = rates.get("input_tokens", 0)
    return {unit: rate - plain if unit in _CACHE_UNITS else rate for unit, rate in rates.items()}


class ListPrices:
    def __init__(self) -> None:
        self._snapshot = data_snapshot.get_snapshot()
        self._find = lru_cache(maxsize=1024)(self._look_up)

    def find(
        self, provider: str | None, model: str | None, url: str | None
    ) -> "ListedModel | None":
        if (snapshot := data_snapshot.get_snapshot()) is not self._snapshot:
            self._snapshot = snapshot  # the host has updated its prices
            self._find.cache_clear()
        return self._find(provider, model, url) if model else None

    def _look_up(self, provider: str | None, model: str, url: str | None) -> "ListedModel | None":
        name = model.strip().lower().removeprefix("models/")
        for seller in self._sellers(provider, name, url):
            found = seller.find_model(name, all_providers=self._snapshot.providers)
            if found is not None:
                return ListedModel(seller, found, url) if _names(found, name) else None
        return None

    def _sellers(self, provider: str | None, name: str, url: str | None) -> list[types.Provider]:
        everyone = self._snapshot.providers
        for one in everyone:
            if url and _serves(one, url):
                return [one]
        makers = [one for one in everyone if one.model_match and one.model_match.is_match(name)]
        if not provider:
            return makers
        named = data_snapshot.find_provider_by_id(everyone, _PROVIDER_IDS.get(provider, provider))
        closed = [one for one in makers if one.id in _CLOSED_MAKERS]
        if named is None:
            return closed
        return [named, *closed] if named.id in _CLOSED_MAKERS else [named]


class ListedModel:
    """One model as one provider sells it."""

    def __init__(self, seller: types.Provider, model: types.ModelInfo, url: str | None) -> None:
        self._seller = seller
        self._model = model
        self._is_regional = regions.has_surcharge(url, model.id)
        self._always_searches = seller.id == "openai" and "-search" in model.id
        # Before Gemini 3, a grounded prompt is one search however many queries it made.
        self._searches_once = model.id.startswith(("gemini-1", "gemini-2"))
        # Gemini hears audio at the rate for text, unless it lists another.
        is_gemini = "gemini" in model.id
        self._dearer = _DEARER_UNITS - {"input_audio_tokens"} if is_gemini else _DEARER_UNITS
        # A reseller's fallback to the maker's list price does not include the maker's tiers.
        sold_here = any(model is one for one in seller.models)
        self._variants = [one.when.items() for one in model.price_variants or () if sold_here]
        self._constraints_in = lru_cache(maxsize=_MAX_TARIFFS)(self._find_constraints)
        # By context, and by which of the constraints on the date and the hour hold
        self._tariffs: dict[tuple[object, ...], Tariff] = {}
        self._fields = {one.api_flavor: _by_holder(one.mappings) for one in seller.extractors or ()}

    def bill(self, tokens: Tokens, extra: PriceExtra) -> Bill:
        _, api, usage, context, charges = extra
        more, is_regional = None, self._is_regional
        if charges:
            more = charges.units
            is_regional = is_regional or charges.region in regions.DEARER_REGIONS
        if self._always_searches:
            more = {"web_searches": 1, **(more or {})}
        if api and usage is not None and (units := self._extract(api, usage)):
            if tokens.output and tokens.output > units.get("output_tokens", 0):
                units["output_tokens"] = tokens.output  # thinking that shows only in the total
            bill = self.price({**more, **units} if more else units, context, is_regional)
            if bill[0] is not None:
                return bill
        plain = {unit: count for unit, count in zip(_UNITS_OF_TOKENS, tokens, strict=True) if count}
        bill = self.price({**more, **plain} if more else plain, context, is_regional)
        if bill[0] is None and more:  # the details contradict the totals
            dollars, left_out = self.price(plain, context, is_regional)
            return dollars, None if dollars is None else {**more, **(left_out or {})}
        return bill

    def price(
        self, units: Units, context: Mapping[str, str] | None, is_regional: bool = False
    ) -> Bill:
        key = tuple(context.items()) if context else ()
        # One that is kept under the context alone holds at all times.
        tariff = self._tariffs.get(key) or self._tariff(key, context)
        left_out = tariff.unlisted
        if not tariff.priced.issuperset(units):
            for unit in units.keys() - tariff.priced:
                if is_fee(unit):
                    left_out = {**left_out, unit: units.pop(unit)}
                elif unit in self._dearer:
                    left_out = {**left_out, unit: units[unit]}
        if self._searches_once and "web_searches" in units:
            units["web_searches"] = 1
        dollars = tariff.total(units)
        if dollars is None and (dollars := self._by_the_library(units, context)) is None:
            return None, None
        if is_regional:
            of_tokens = {unit: count for unit, count in units.items() if not is_fee(unit)}
            dollars += (self.price(of_tokens, context)[0] or 0) * (regions.SURCHARGE - 1)
        return dollars, left_out or None

    def _extract(self, api: str, usage: object) -> Units | None:
        """Read the priced units by the seller's own table, from a mapping or a client's object."""
        units: Units = {}
        top: Callable[..., Any] = dict.get if isinstance(usage, dict) else getattr
        for path, fields in self._fields.get(api) or self._fields.get("default") or ():
            holder: Any = usage
            read = top
            for step in path:
                holder = (
                    read(holder, step, None) if type(step) is str else step.extract(holder or ())
                )
                read = dict.get if isinstance(holder, dict) else getattr
            for name, unit, required in fields:
                value = read(holder, name, None)
                if value and isinstance(value, _NUMBERS):
                    units[unit] = units[unit] + value if unit in units else value
                elif required and not isinstance(value, _NUMBERS):
                    return None
        return units

    def _by_the_library(self, units: Units, context: Mapping[str, str] | None) -> float | None:
        try:
            price = self._model.calc_price(units, self._seller, price_context=self._known(context))
        except ValueError:  # the counts contradict each other
            return None
        return float(price.total_price)

    def _tariff(self, key: tuple[object, ...], context: Mapping[str, str] | None) -> Tariff:
        now = None
        if constraints := self._constraints_in(key):
            now = datetime.now(UTC)
            key += tuple(constraint.active(now) for constraint in constraints)
        if (tariff := self._tariffs.get(key)) is None:
            price = self._model.get_prices(now or datetime.now(UTC), self._known(context))
            tariff = Tariff(price, self._unlisted(context or {}))
            if len(self._tariffs) < _MAX_TARIFFS:
                self._tariffs[key] = tariff
        return tariff

    def _find_constraints(self, context: tuple[object, ...]) -> list[Any]:
        """Those on the date or the hour that can change the price in this context."""
        prices, variants = self._model.prices, self._model.price_variants or ()
        dated = [
            *(prices if isinstance(prices, list) else ()),
            *(one for one in variants if one.when.items() <= set(context)),
        ]
        return [one.constraint for one in dated if one.constraint]

    def _unlisted(self, context: Mapping[str, str]) -> dict[str, int]:
        listed = {pair for when in self._variants for pair in when}
        if self._seller.id == "groq":
            listed.add(("service_tier", "flex"))  # at the plain price
        return {
            f"{name}={value}": 0
            for name, value in context.items()
            if value not in _STANDARD and (name, value) not in listed
        }

    def _known(self, context: Mapping[str, str] | None) -> Mapping[str, str] | None:
        varies = context and any(when <= context.items() for when in self._variants)
        return context if varies else None


def _serves(provider: types.Provider, url: str) -> bool:
    """Patterns are slow to compile, and most begin with a host that rules them out."""
    pattern = provider.api_pattern
    start = None if "|" in pattern else _LITERAL_START.match(pattern)
    if start and not url.startswith(start[0].replace("\\", "")):
        return False
    return bool(re.match(pattern, url))


def _by_holder(mappings: Iterable[Any]) -> list[tuple[tuple[Any, ...], list[_Field]]]:
    """The path to each object in a usage, with the fields to read from it."""
    holders: list[tuple[tuple[Any, ...], list[_Field]]] = []
    for mapping in mappings:
        steps = [mapping.path] if isinstance(mapping.path, str) else mapping.path
        # Interned, since Python remembers only for such names where a class keeps them.
        *path, name = (intern(step) if isinstance(step, str) else step for step in steps)
        fields = next((found for known, found in holders if known == tuple(path)), None)
        if fields is None:
            holders.append((tuple(path), fields := []))
        fields.append((name, intern(mapping.dest), mapping.required))
    return holders


def _names(model: types.ModelInfo, name: str) -> bool:
    """Whether `name` is this model. The library also matches names that only start like it."""
    if name.startswith("ft:") or ".ft-" in name:  # a fine-tune's name ends in its owner's words
        return True
    ends = list(_match_ends(model.match, name))
    return not ends or any(is_release_of(name, end) for end in ends)


def _match_ends(clause: types.MatchLogic, name: str) -> Iterator[int]:
    """How far into `name` each matching clause reaches."""
    if not clause.is_match(name):
        return
    match clause:
        case types.ClauseOr(clauses) | types.ClauseAnd(clauses):
            for inner in clauses:
                yield from _match_ends(inner, name)
        case types.ClauseStartsWith(text) | types.ClauseContains(text):
            yield name.rindex(text.lower()) + len(text)
        case types.ClauseRegex(pattern):
            yield from (found.end() for found in re.finditer(pattern, name))
        case _:
            yield len(name)
