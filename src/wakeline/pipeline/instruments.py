"""The metric table as OpenTelemetry instruments that cost their caller next to nothing.

One measurement in the SDK takes tens of microseconds, under locks that a finaliser could not take
twice. So counters and gauges are plain dictionaries, which are read at each collection. The
histograms' values go to `DirectMetrics` at once, or to the SDK by a background thread.
"""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from opentelemetry.context import Context
from opentelemetry.metrics import CallbackOptions, Histogram, Meter, Observation
from opentelemetry.trace import (
    INVALID_SPAN,
    NonRecordingSpan,
    SpanContext,
    set_span_in_context,
)

from wakeline._runtime import forks, otel_internals, randomness
from wakeline._runtime.faults import contained, warn_once
from wakeline._runtime.settings import settings
from wakeline._runtime.worker import Worker
from wakeline.otlp.direct_metrics import DirectMetrics, Readings, Series, Source
from wakeline.schema import metrics
from wakeline.schema.attributes import LABEL_PREFIX
from wakeline.schema.metrics import METRICS, Metric

# One for each of a metric's labels, in order. A label that is None is left out. After them
# come the user's own labels, as a name, its value, the next name and so on.
Values = tuple[str | None, ...]

MAX_WAITING = 5000
_NO_SPAN = set_span_in_context(INVALID_SPAN, Context())


class Instruments(forks.ForkAware):
    """`refresh` is called before each collection, for what is read rather than recorded."""

    def __init__(self, refresh: Callable[["Instruments"], None]) -> None:
        self._refresh = refresh
        self._histograms: dict[str, Histogram] = {}
        self.direct: DirectMetrics | None = None
        self.worker = Worker("histograms", self._hand_over, delay=1.0)
        super().__init__()

    def start_afresh(self) -> None:
        self._lock = threading.RLock()
        self._handing_over = threading.RLock()
        self._names: defaultdict[str, set[str]] = defaultdict(set)
        self._series: dict[str, dict[Values, dict[str, str]]] = {m.name: {} for m in METRICS}
        self._amounts: dict[str, defaultdict[Values, float]] = {
            metric.name: defaultdict(int) for metric in METRICS
        }
        self._waiting: deque[tuple[Metric, float, Values, SpanContext | None]] = deque()
        self._direct_series: dict[tuple[str, Values], Series] = {}

    def attach(self, meter: Meter | DirectMetrics) -> None:
        if isinstance(meter, DirectMetrics):
            self.direct, meter.read = meter, self._readings
            return
        randomness.divert(otel_internals.exemplar_module())
        observed = [metric for metric in METRICS if metric.kind != "histogram"]
        for metric in observed:
            create = getattr(meter, f"create_observable_{metric.kind}")
            callback = partial(self._observe, metric, metric is observed[0])
            create(metric.name, [callback], metric.unit, metric.description)
        self._histograms = {
            metric.name: meter.create_histogram(
                metric.name,
                metric.unit,
                metric.description,
                explicit_bucket_boundaries_advisory=metric.buckets,
            )
            for metric in METRICS
            if metric.kind == "histogram"
        }

    def labelled(self, labels: Mapping[str, str]) -> "Instruments | Labelled":
        """What adds the listed ones among these labels to counters and histograms."""
        if not (settings.metric_labels and labels):
            return self
        listed = [name for name in settings.metric_labels if labels.get(name)]
        return Labelled(self, tuple(t for n in listed for t in (LABEL_PREFIX + n, labels[n])))

    def add(self, counter: Metric, values: Values, amount: float = 1) -> None:
        amounts = self._amounts[counter.name]
        with self._lock:
            amounts[values if values in amounts else self._admit(counter, values)] += amount

    def set(self, gauge: Metric, values: Values, amount: float) -> None:
        amounts = self._amounts[gauge.name]
        with self._lock:
            amounts[values if values in amounts else self._admit(gauge, values)] = amount

    def set_all(self, gauge: Metric, amounts: dict[Values, float]) -> None:
        """A series that is no longer there reads zero, or its last value would seem to stand."""
        with self._lock:
            current = self._amounts[gauge.name]
            current.update(dict.fromkeys(current, 0))
            current.update({self._admit(gauge, values): n for values, n in amounts.items()})

    def record(
        self, histogram: Metric, values: Values, amount: float, source: Source | None = None
    ) -> None:
        if amount < 0:
            amount = 0
        if direct := self.direct:
            known = self._direct_series.get((histogram.name, values))
            (known or self._series_in(direct, histogram, values)).add(amount, source)
            return
        self._waiting.append((histogram, amount, values, source[0] if source else None))
        self.worker.nudge()
        if len(self._waiting) > MAX_WAITING:  # the thread is behind, so the caller does its share
            self._hand_over_one()

    def _series_in(self, direct: DirectMetrics, histogram: Metric, values: Values) -> Series:
        with self._lock:
            values = self._admit(histogram, values)
            series = direct.series(histogram, self._series[histogram.name][values])
            self._direct_series[histogram.name, values] = series
        return series

    def _hand_over(self) -> None:
        with forks.postponed():
            # Once more than are waiting, which waits out a value that another thread has in hand.
            for _ in range(len(self._waiting) + 1):
                self._hand_over_one()

    def _hand_over_one(self) -> None:
        with self._handing_over:
            if not self._waiting:
                return
            metric, amount, values, span = self._waiting.popleft()
            with self._lock:
                labels = self._series[metric.name][self._admit(metric, values)]
            context = set_span_in_context(NonRecordingSpan(span), _NO_SPAN) if span else _NO_SPAN
            randomness.privately(self._histograms[metric.name].record, amount, labels, context)

    def _observe(self, metric: Metric, first: bool, _: CallbackOptions) -> list[Observation]:
        if first:
            self._catch_up()
        return [Observation(amount, labels, _NO_SPAN) for _, labels, amount in self._read(metric)]

    def _readings(self) -> Readings:
        self._catch_up()
        used = [metric for metric in METRICS if self._amounts[metric.name]]
        return [reading for metric in used for reading in self._read(metric)]

    def _catch_up(self) -> None:
        with contained("collecting metrics"):
            self._hand_over()
            self._refresh(self)

    def _read(self, metric: Metric) -> Readings:
        with self._lock:
            series, amounts = self._series[metric.name], self._amounts[metric.name].copy()
        return [(metric, series[values], amount) for values, amount in amounts.items()]

    def _admit(self, metric: Metric, values: Values) -> Values:
        """The series that these values count towards, within the limits."""
        series = self._series[metric.name]
        if values in series:
            return values
        own = len(metric.labels)
        names = (*metric.labels, *map(str, values[own::2]))
        capped = tuple(map(self._capped, names, values[:own] + values[own + 1 :: 2]))
        pairs = zip(names[own:], capped[own:], strict=True)
        values = (*capped[:own], *(part for pair in pairs for part in pair))
        if values not in series and len(series) >= metrics.MAX_SERIES:
            _warn_of_limit(metric.name, metrics.MAX_SERIES)
            names = metric.labels
            values = capped = tuple(
                metrics.OTHER if value and label in metrics.NAMES else value
                for label, value in zip(names, capped[:own], strict=True)
            )
        series[values] = {k: v for k, v in zip(names, capped, strict=True) if v}
        return values

    def _capped(self, label: str, value: str | None) -> str | None:
        if not value:
            return None
        # One lone surrogate would fail every later export.
        name = str(value)[: metrics.MAX_NAME_LENGTH].encode(errors="replace").decode()
        known = self._names[label]
        if name not in known and len(known) >= metrics.MAX_NAMES:
            _warn_of_limit(label, metrics.MAX_NAMES)
            return metrics.OTHER
        known.add(name)
        return name


class Labelled(NamedTuple):
    to: Instruments
    extra: Values

    def add(self, counter: Metric, values: Values, amount: float = 1) -> None:
        self.to.add(counter, values + self.extra, amount)

    def record(
        self, histogram: Metric, values: Values, amount: float, source: Source | None = None
    ) -> None:
        self.to.record(histogram, values + self.extra, amount, source)


def _warn_of_limit(what: str, limit: int) -> None:
    message = "wakeline's metrics count further names as %s: %s has reached its limit of %d"
    warn_once(("metric limit", what), message, metrics.OTHER, what, limit)
