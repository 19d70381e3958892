"""Add up wakeline's metrics and write them in OTLP's wire format, with no SDK and no protobuf.

Those two are slow to import, and the SDK takes ten times as long for a histogram's value.
A test holds the result to what they would send.
"""

import math
import struct
import threading
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext

from wakeline.otlp.encoding import ResourceScope, encode_attributes, encode_field
from wakeline.schema.attributes import SCOPE
from wakeline.schema.metrics import Metric
from wakeline.schema.version import __version__

Labels = tuple[tuple[str, str], ...]
Readings = Iterable[tuple[Metric, dict[str, str], float]]  # of counters and gauges
Source = tuple[SpanContext, int]  # the span that a value is of, and when that ended

# The numbers below are those of the fields in OTLP's `metrics.proto`.
_DELTA, _CUMULATIVE, _MONOTONIC = b"\x10\x01", b"\x10\x02", b"\x18\x01"
_DATA_FIELD = {"gauge": 5, "counter": 7, "up_down_counter": 7, "histogram": 9}


class Series:
    """One histogram's values with one set of labels."""

    def __init__(self, bounds: tuple[float, ...], with_exemplars: bool, started_ns: int) -> None:
        self._bounds, self._with_exemplars = bounds, with_exemplars
        self._lock = threading.RLock()  # a finaliser may end a call in the middle of `add`
        self._start_again(started_ns)

    def _start_again(self, now_ns: int) -> None:
        self._started_ns = now_ns
        self._counts = [0] * (len(self._bounds) + 1)
        self._sum: float = 0
        self._min, self._max = math.inf, -math.inf
        self._exemplars: dict[int, tuple[float, Source]] = {}  # each bucket's latest

    def add(self, amount: float, source: Source | None) -> None:
        bucket = bisect_left(self._bounds, amount)
        with self._lock:
            self._counts[bucket] += 1
            self._sum += amount
            if amount < self._min:
                self._min = amount
            if amount > self._max:
                self._max = amount
            if source and self._with_exemplars and source[0].trace_flags.sampled:
                self._exemplars[bucket] = amount, source

    def point(self, *, delta: bool) -> bytes | None:
        """A `HistogramDataPoint`, but for its labels."""
        with self._lock:
            started_ns, now_ns, counts = self._started_ns, time.time_ns(), tuple(self._counts)
            total, least, most, latest = self._sum, self._min, self._max, self._exemplars
            self._exemplars = {}
            if delta:
                self._start_again(now_ns)
        if not any(counts):
            return None
        parts = [
            _whole(2, started_ns) + _whole(3, now_ns) + _whole(4, sum(counts)),
            _double(5, total) + _double(11, least) + _double(12, most),
            encode_field(6, struct.pack(f"<{len(counts)}q", *counts)),
            encode_field(7, struct.pack(f"<{len(self._bounds)}d", *self._bounds)),
        ]
        for _, (amount, (span, time_ns)) in sorted(latest.items()):
            ids = encode_field(4, span.span_id.to_bytes(8))
            ids += encode_field(5, span.trace_id.to_bytes(16))
            parts.append(encode_field(8, _whole(2, time_ns) + _double(3, amount) + ids))
        return b"".join(parts)


class DirectMetrics:
    """`delta` has the kinds of metric that are sent as changes, and not as totals."""

    def __init__(self, resource: Resource, delta: tuple[str, ...], with_exemplars: bool) -> None:
        self.read: Callable[[], Readings] = list
        self._origin = ResourceScope(resource, InstrumentationScope(SCOPE, __version__))
        self._delta, self._with_exemplars = delta, with_exemplars
        self._series: dict[tuple[Metric, Labels], Series] = {}
        self._counted_from: dict[tuple[str, Labels], tuple[int, float]] = {}  # a time and a total
        self._collected_ns = time.time_ns()  # a new series' first values may be nearly this old

    def series(self, histogram: Metric, labels: dict[str, str]) -> Series:
        new = Series(histogram.buckets, self._with_exemplars, self._collected_ns)
        return self._series.setdefault((histogram, tuple(labels.items())), new)

    def collect(self) -> bytes | None:
        """An `ExportMetricsServiceRequest`."""
        points: dict[Metric, list[bytes]] = defaultdict(list)
        for metric, point in (*self._number_points(), *self._histogram_points()):
            points[metric].append(encode_field(1, point))
        metrics = [self._metric(metric, b"".join(each)) for metric, each in points.items()]
        self._collected_ns = time.time_ns()
        return self._origin.request(metrics) if metrics else None

    def _number_points(self) -> Iterator[tuple[Metric, bytes]]:
        readings, now_ns = list(self.read()), time.time_ns()
        for metric, labels, amount in readings:
            point = _labels(7, tuple(labels.items())) + _whole(3, now_ns)
            if metric.kind != "gauge":
                key = metric.name, tuple(labels.items())
                started_ns, before = self._counted_from.setdefault(key, (now_ns, 0))
                if metric.kind in self._delta:
                    self._counted_from[key] = now_ns, amount
                point, amount = point + _whole(2, started_ns), amount - before
            is_whole = isinstance(amount, int) and abs(amount) < 2**63
            yield metric, point + (_whole(6, int(amount)) if is_whole else _double(4, amount))

    def _histogram_points(self) -> Iterator[tuple[Metric, bytes]]:
        for (metric, labels), series in self._series.copy().items():
            if point := series.point(delta=metric.kind in self._delta):
                yield metric, _labels(9, labels) + point

    def _metric(self, metric: Metric, data: bytes) -> bytes:
        if metric.kind != "gauge":
            data += _DELTA if metric.kind in self._delta else _CUMULATIVE
        if metric.kind == "counter":
            data += _MONOTONIC
        return encode_field(2, _about(metric) + encode_field(_DATA_FIELD[metric.kind], data))


@cache
def _about(metric: Metric) -> bytes:
    texts = enumerate((metric.name, metric.description, metric.unit), start=1)
    return b"".join(encode_field(number, text.encode()) for number, text in texts)


@lru_cache(maxsize=4096)
def _labels(field: int, labels: Labels) -> bytes:
    return encode_attributes(field, dict(labels))


def _whole(field: int, number: int) -> bytes:
    return struct.pack("<Bq", field << 3 | 1, number)


def _double(field: int, number: float) -> bytes:
    return struct.pack("<Bd", field << 3 | 1, number)
