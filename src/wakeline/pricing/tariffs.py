"""Price plain tokens as genai-prices does, to the last digit, in a small part of its time."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from genai_prices.types import ModelPrice, TieredPrices

_CACHE_UNITS = ("cache_read_tokens", "cache_write_tokens")
BASE_UNITS = ("input_tokens", "output_tokens", *_CACHE_UNITS)
# Rates are kept as whole numbers of this part of a dollar for each token, so that sums are exact.
_PARTS = 10**40


class Tariff:
    def __init__(self, price: ModelPrice) -> None:
        rates = {key: rate for key, rate in vars(price).items() if rate is not None}
        by_unit = {key.replace("_mtok", "_tokens"): rate for key, rate in rates.items()}
        self._has_fee = "requests_kcount" in rates
        self._other_units = by_unit.keys() - BASE_UNITS
        self._rates = {unit: _tiers(by_unit[unit]) for unit in BASE_UNITS if unit in by_unit}

    def total(self, units: Mapping[str, Any]) -> float | None:
        """Dollars, or None for a call that needs the library's own rules."""
        if self._has_fee:
            return None
        for unit, count in units.items():
            is_plain = unit.endswith("_tokens") and unit not in self._other_units
            if not is_plain or type(count) is not int or count < 0:
                return None
        sent = fresh = units.get("input_tokens", 0)
        for unit in _CACHE_UNITS:
            if unit in units and unit in self._rates:
                fresh -= units[unit]
        if fresh < 0:
            return None
        total = 0
        for unit, tiers in self._rates.items():
            if count := fresh if unit == "input_tokens" else units.get(unit):
                for start, rate in tiers:
                    if sent > start:
                        total += rate * count
                        break
        return total / _PARTS


def _tiers(rate: Any) -> list[tuple[int, int]]:
    """Each rate with the input that a call must exceed for it, the highest threshold first."""
    tiers = [(-1, rate)]
    if isinstance(rate, TieredPrices):
        tiers = [(-1, rate.base), *((tier.start, tier.price) for tier in rate.tiers)]
    return [(start, round(Fraction(price) * _PARTS / 10**6)) for start, price in reversed(tiers)]
