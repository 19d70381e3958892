"""Histograms with explicit buckets for wakeline's own export, at a tenth of the SDK's cost.

The points are those that the SDK would make, and a test holds them to that.
"""

import math
import threading
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator

from opentelemetry.sdk import metrics as sdk
from opentelemetry.sdk.metrics import export
from opentelemetry.sdk.metrics.export import AggregationTemporality
from opentelemetry.trace import INVALID_SPAN_CONTEXT, SpanContext

from wakeline.schema.metrics import Metric

# By the value of OTEL_METRICS_EXEMPLAR_FILTER: whether a value from this span is an exemplar
_IS_EXEMPLAR: dict[str, Callable[[SpanContext], bool]] = {
    "trace_based": lambda span: span is not INVALID_SPAN_CONTEXT and span.trace_flags.sampled,
    "always_on": lambda _: True,
    "always_off": lambda _: False,
}


class Series:
    """One histogram's values with one set of labels."""

    def __init__(self, bounds: tuple[float, ...], is_exemplar: Callable[[SpanContext], bool]):
        self._bounds, self._is_exemplar = bounds, is_exemplar
        self._lock = threading.RLock()  # a finaliser may end a call in the middle of `add`
        self._start_again(time.time_ns())

    def _start_again(self, now_ns: int) -> None:
        self._started_ns = now_ns
        self._counts = [0] * (len(self._bounds) + 1)
        self._sum: float = 0
        self._min, self._max = math.inf, -math.inf
        self._exemplars: dict[int, tuple[float, int, SpanContext]] = {}  # each bucket's latest

    def add(self, amount: float, span: SpanContext) -> None:
        bucket = bisect_left(self._bounds, amount)
        with self._lock:
            self._counts[bucket] += 1
            self._sum += amount
            if amount < self._min:
                self._min = amount
            if amount > self._max:
                self._max = amount
            if self._is_exemplar(span):
                self._exemplars[bucket] = amount, time.time_ns(), span

    def point(self, labels: dict[str, str], *, delta: bool) -> export.HistogramDataPoint | None:
        with self._lock:
            started_ns, now_ns, counts = self._started_ns, time.time_ns(), tuple(self._counts)
            total, least, most, latest = self._sum, self._min, self._max, self._exemplars
            self._exemplars = {}
            if delta:
                self._start_again(now_ns)
        if not (count := sum(counts)):
            return None
        exemplars = [
            sdk.Exemplar({}, amount, time_ns, span.span_id or None, span.trace_id or None)
            for _, (amount, time_ns, span) in sorted(latest.items())
        ]
        return export.HistogramDataPoint(
            labels, started_ns, now_ns, count, total, counts, self._bounds, least, most, exemplars
        )


class Histograms:
    def __init__(self, temporality: AggregationTemporality, exemplar_filter: str) -> None:
        self._temporality, self._is_exemplar = temporality, _IS_EXEMPLAR[exemplar_filter]
        self._series: dict[Metric, dict[tuple[tuple[str, str], ...], Series]] = defaultdict(dict)

    def series(self, metric: Metric, labels: dict[str, str]) -> Series:
        new = Series(metric.buckets, self._is_exemplar)
        return self._series[metric].setdefault(tuple(labels.items()), new)

    def collect(self) -> Iterator[export.Metric]:
        delta = self._temporality is AggregationTemporality.DELTA
        for metric, by_labels in self._series.copy().items():
            found = (each.point(dict(key), delta=delta) for key, each in by_labels.copy().items())
            if points := [point for point in found if point]:
                data = export.Histogram(points, self._temporality)
                yield export.Metric(metric.name, metric.description, metric.unit, data)
