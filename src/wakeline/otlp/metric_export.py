"""Send wakeline's metrics to its endpoint, now and then and at a flush.

The SDK's periodic reader is not used: it keeps no deadline at exit, and a forked child would send
its parent's totals again as its own.
"""

import os
import time
import uuid
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from opentelemetry.metrics import Meter
from opentelemetry.sdk.resources import SERVICE_INSTANCE_ID, Resource

from wakeline._runtime import forks
from wakeline._runtime.faults import contained, count_drop, warn_once
from wakeline._runtime.worker import Worker
from wakeline.otlp import direct_http, otel_variables
from wakeline.otlp.direct_metrics import DirectMetrics
from wakeline.otlp.endpoint import Destination
from wakeline.otlp.otel_variables import OTLP
from wakeline.otlp.transport import OptionalSignal

# For each preference of temporality, the kinds of metric that are sent as changes
_DELTA = {"cumulative": (), "delta": ("histogram", "counter"), "lowmemory": ("histogram",)}
_EXEMPLAR_FILTERS = ("trace_based", "always_on", "always_off")
_BUCKETS = ("explicit_bucket_histogram", "base2_exponential_bucket_histogram")
_FOR_THE_SDK = ("OTEL_SDK_DISABLED", "OTEL_PYTHON_SDK_", "OTEL_PYTHON_EXPORTER_")


def _setting(name: str, usable: tuple[str, ...]) -> str:
    """The first is the default."""
    return otel_variables.choice([name], usable) or usable[0]


class MetricExport(forks.ForkAware):
    """Hands `attach` what to record on, and again in each forked child. Silent until `wake`."""

    def __init__(
        self,
        destination: Destination,
        resource: Resource,
        attach: Callable[[Meter | DirectMetrics], None],
    ) -> None:
        self._destination, self._resource, self._attach = destination, resource, attach
        interval = otel_variables.positive(["OTEL_METRIC_EXPORT_INTERVAL"], "milliseconds")
        self._interval = (interval or 60_000) / 1000
        self._delta = _DELTA[_setting(f"{OTLP}_METRICS_TEMPORALITY_PREFERENCE", tuple(_DELTA))]
        self._exemplars = _setting("OTEL_METRICS_EXEMPLAR_FILTER", _EXEMPLAR_FILTERS)
        buckets = _setting(f"{OTLP}_METRICS_DEFAULT_HISTOGRAM_AGGREGATION", _BUCKETS)
        self._exponential = "exponential" in buckets
        # The imports happen now, as a short script's first export is in its last second.
        self._exporter_at: Callable[..., Any] = partial(direct_http.client, "metrics")
        self._is_direct = self._has_usual_settings() and self._connect() is not None
        if not self._is_direct:
            package = f"opentelemetry.exporter.otlp.proto.{destination.protocol}"
            self._exporter_at = import_module(f"{package}.metric_exporter").OTLPMetricExporter
            if destination.protocol == "http":
                import_module("requests")  # the exporter leaves this until it is built
        self._signal = OptionalSignal("metrics")
        self._worker = Worker("metrics", self._step, delay=self._interval)
        super().__init__()

    def _connect(self) -> Any:
        options = otel_variables.exporter_options("metrics", self._destination.protocol)
        return self._exporter_at(self._destination.url, **options)

    def _has_usual_settings(self) -> bool:
        if self._destination.protocol != "http" or self._exponential:
            return False
        is_tuned = any(name.startswith(_FOR_THE_SDK) for name in os.environ)
        return not is_tuned and self._exemplars != "always_on"

    def start_afresh(self) -> None:
        resource = self._resource.merge(Resource({SERVICE_INSTANCE_ID: self._instance_id()}))
        self._exporter: Any = None
        self._awake = self._changed = self._delivered = False
        self._due = 0.0
        self._collect: Callable[[], object]
        if self._is_direct:
            direct = DirectMetrics(resource, self._delta, self._exemplars == "trace_based")
            self._collect = direct.collect
            self._attach(direct)
        else:
            from wakeline.otlp.sdk_metrics import SdkMetrics

            self._sdk = SdkMetrics(
                resource, self._delta, self._exemplars, exponential=self._exponential
            )
            self._collect = self._sdk.collect
            self._attach(self._sdk.meter)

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
            if not self._delta:  # the next export has the same totals, so nothing is lost yet
                warn_once(cause, "wakeline's metrics %s", cause)
            else:
                count_drop("metrics", f"they {cause}")
