"""A meter provider of our own, sent through the official OTLP exporter.

The SDK's periodic reader is not used: it keeps no deadline at exit, and a forked child would send
its parent's totals again as its own.
"""

import os
import time
import uuid
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module

from opentelemetry.metrics import Meter
from opentelemetry.sdk.metrics import (
    AlwaysOffExemplarFilter,
    AlwaysOnExemplarFilter,
    Histogram,
    MeterProvider,
    ObservableCounter,
    TraceBasedExemplarFilter,
)
from opentelemetry.sdk.metrics.export import (
    AggregationTemporality,
    InMemoryMetricReader,
    MetricExporter,
    MetricsData,
)
from opentelemetry.sdk.metrics.view import ExponentialBucketHistogramAggregation
from opentelemetry.sdk.resources import SERVICE_INSTANCE_ID, Resource

from wakeline._runtime import forks
from wakeline._runtime.faults import contained, count_drop, warn_once
from wakeline._runtime.worker import Worker
from wakeline.otlp import otel_variables
from wakeline.otlp.endpoint import Destination
from wakeline.otlp.histograms import Histograms
from wakeline.otlp.transport import OptionalSignal
from wakeline.schema.attributes import SCOPE
from wakeline.schema.version import __version__

_EXEMPLAR_FILTERS = {
    "trace_based": TraceBasedExemplarFilter(),
    "always_on": AlwaysOnExemplarFilter(),
    "always_off": AlwaysOffExemplarFilter(),
}


def _temporality() -> dict[type, AggregationTemporality]:
    """For the kinds of instrument that wakeline has. The SDK's default is cumulative."""
    name = f"{otel_variables.OTLP}_METRICS_TEMPORALITY_PREFERENCE"
    chosen = otel_variables.choice([name], ("cumulative", "delta", "lowmemory"))
    delta, cumulative = AggregationTemporality.DELTA, AggregationTemporality.CUMULATIVE
    return {
        Histogram: delta if chosen in ("delta", "lowmemory") else cumulative,
        ObservableCounter: delta if chosen == "delta" else cumulative,
    }


def _wants_exponential_buckets() -> bool:
    name = f"{otel_variables.OTLP}_METRICS_DEFAULT_HISTOGRAM_AGGREGATION"
    exponential = "base2_exponential_bucket_histogram"
    return otel_variables.choice([name], ("explicit_bucket_histogram", exponential)) == exponential


class MetricExport(forks.ForkAware):
    """Hands `attach` what to record on, and again in each forked child. Silent until `wake`."""

    def __init__(
        self,
        destination: Destination,
        resource: Resource,
        attach: Callable[[Meter, Histograms | None], None],
    ) -> None:
        self._destination, self._resource, self._attach = destination, resource, attach
        interval = otel_variables.positive(["OTEL_METRIC_EXPORT_INTERVAL"], "milliseconds")
        self._interval = (interval or 60_000) / 1000
        exemplars = otel_variables.choice(["OTEL_METRICS_EXEMPLAR_FILTER"], _EXEMPLAR_FILTERS)
        self._exemplars = exemplars or "trace_based"
        # Now rather than at the first export, which for a short script is in its last second.
        package = f"opentelemetry.exporter.otlp.proto.{destination.protocol}"
        exporter = import_module(f"{package}.metric_exporter").OTLPMetricExporter
        options = otel_variables.exporter_options("metrics", destination.protocol)
        self._connect = partial(exporter, destination.url, **options)
        if destination.protocol == "http":
            import_module("requests")  # the exporter leaves this until it is built
        self._signal = OptionalSignal("metrics")
        self._worker = Worker("metrics", self._step, delay=self._interval)
        super().__init__()

    def start_afresh(self) -> None:
        temporality = _temporality()
        self._cumulative = temporality[Histogram] is AggregationTemporality.CUMULATIVE
        self._reader = InMemoryMetricReader(
            temporality, {Histogram: ExponentialBucketHistogramAggregation()}
        )
        self._histograms = None  # exponential ones are left to the SDK
        if not _wants_exponential_buckets():
            self._histograms = Histograms(temporality[Histogram], self._exemplars)
        resource = self._resource.merge(Resource({SERVICE_INSTANCE_ID: self._instance_id()}))
        self._provider = MeterProvider(
            [self._reader], resource, _EXEMPLAR_FILTERS[self._exemplars], shutdown_on_exit=False
        )
        self._exporter: MetricExporter | None = None
        self._awake = self._changed = self._delivered = False
        self._due = 0.0
        self._attach(self._provider.get_meter(SCOPE, __version__), self._histograms)

    def _instance_id(self) -> str:
        """Processes that shared an id would overwrite each other's totals."""
        given = self._resource.attributes.get(SERVICE_INSTANCE_ID)
        configured = SERVICE_INSTANCE_ID in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "")
        return f"{given}-{uuid.uuid4().hex[:12]}" if configured else str(uuid.uuid4())

    def wake(self) -> None:
        """Call this after recording."""
        self._changed = True
        if not self._awake:
            self._awake = True
            self._worker.nudge()

    def hurry(self) -> None:
        if self._awake:
            self._worker.hurry()

    def flush(self, timeout: float) -> bool:
        if not self._awake:
            return True
        if self._worker.step_now(timeout):
            return self._delivered
        if self._changed or not self._delivered:  # at exit, nothing else would say so
            late = "wakeline's metrics have not reached %s, and are lost if the process ends now"
            warn_once((late, self._destination), late, self._destination.label)
            return False
        return True

    def close(self, timeout: float) -> None:
        if not self.flush(timeout):
            count_drop("metrics", f"{self._destination.label} did not take the last of them")
        self._awake = False
        self._worker.stop()
        if self._exporter:
            self._exporter.shutdown()

    def _step(self) -> float:
        if self._changed or not self._delivered or time.monotonic() >= self._due:
            with contained("exporting metrics"):
                self._export()
            self._due = time.monotonic() + self._interval
        return self._due - time.monotonic()

    def _export(self) -> None:
        if self._signal.is_declined:
            self._changed, self._delivered = False, True
            return
        self._changed = self._delivered = False
        exporter = self._exporter = self._exporter or self._connect()
        with forks.postponed():
            data = self._collect()
        refusal = None if data is None else self._signal.export(exporter, data)
        self._delivered = refusal is None
        if refusal:
            cause = f"could not be sent to {self._destination.label} ({refusal})"
            if self._cumulative:  # the next export has the same totals, so nothing is lost yet
                warn_once(cause, "wakeline's metrics %s", cause)
            else:
                count_drop("metrics", f"they {cause}")

    def _collect(self) -> MetricsData | None:
        """The SDK has no data only if it is switched off, as a counter goes with each histogram."""
        data = self._reader.get_metrics_data()
        if data is None or self._histograms is None:
            return data
        [origin] = data.resource_metrics
        histograms = list(self._histograms.collect())
        scopes = [
            replace(each, metrics=[*each.metrics, *histograms])
            if each.scope.name == SCOPE
            else each
            for each in origin.scope_metrics
        ]
        return MetricsData([replace(origin, scope_metrics=scopes)])
