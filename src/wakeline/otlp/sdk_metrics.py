"""A meter provider of our own, for the settings that `direct_metrics` leaves to the SDK."""

from opentelemetry.sdk.metrics import (
    AlwaysOffExemplarFilter,
    AlwaysOnExemplarFilter,
    Histogram,
    MeterProvider,
    ObservableCounter,
    TraceBasedExemplarFilter,
)
from opentelemetry.sdk.metrics.export import AggregationTemporality, InMemoryMetricReader
from opentelemetry.sdk.metrics.view import ExponentialBucketHistogramAggregation
from opentelemetry.sdk.resources import Resource

from wakeline.schema.attributes import SCOPE
from wakeline.schema.version import __version__

_INSTRUMENTS = {"histogram": Histogram, "counter": ObservableCounter}
_EXEMPLAR_FILTERS = {
    "trace_based": TraceBasedExemplarFilter(),
    "always_on": AlwaysOnExemplarFilter(),
    "always_off": AlwaysOffExemplarFilter(),
}


class SdkMetrics:
    def __init__(
        self, resource: Resource, delta: tuple[str, ...], exemplars: str, *, exponential: bool
    ) -> None:
        reader = InMemoryMetricReader(
            {_INSTRUMENTS[kind]: AggregationTemporality.DELTA for kind in delta},
            {Histogram: ExponentialBucketHistogramAggregation()} if exponential else None,
        )
        self._provider = MeterProvider(
            [reader], resource, _EXEMPLAR_FILTERS[exemplars], shutdown_on_exit=False
        )
        self.meter = self._provider.get_meter(SCOPE, __version__)
        self.collect = reader.get_metrics_data
