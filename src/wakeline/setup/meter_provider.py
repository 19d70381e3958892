"""Decide where metrics go: to the host's meter provider, to the endpoint, or nowhere."""

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from opentelemetry.metrics import Meter, MeterProvider, get_meter_provider
from opentelemetry.sdk.resources import Resource

from wakeline._runtime import forks
from wakeline._runtime.faults import contained, unmeasured_drops
from wakeline._runtime.otel_internals import global_meter_provider, meter_provider_setter
from wakeline.integrations.patching import Patches
from wakeline.schema.attributes import SCOPE
from wakeline.schema.version import __version__
from wakeline.setup.configuration import Options

if TYPE_CHECKING:
    from wakeline.otlp.metric_export import MetricExport
    from wakeline.pipeline.measurements import Recorder

# A meter keeps an instrument's first callback for ever, so a later session reuses its recorder.
_recorders: "weakref.WeakKeyDictionary[Meter, Recorder]" = weakref.WeakKeyDictionary()

forks.register(in_child=unmeasured_drops.clear)  # the parent reports its own


class Metrics:
    """With nowhere to go, nothing is recorded, until the host sets a global meter provider."""

    def __init__(self, options: Options, resource: Resource) -> None:
        self._enabled = options.metrics
        self._patches = Patches("opentelemetry")
        self._recorder: Recorder | None = None
        self._export: MetricExport | None = None
        self._host = options.meter_provider
        endpoint = options.endpoint
        # The standard variables are the host's settings too, and its provider follows them.
        ours = endpoint and not (endpoint.from_otel_variables and global_meter_provider())
        if self._enabled and self._host is None and endpoint and endpoint.metrics and ours:
            from wakeline.otlp import metric_export

            self._recorder = recorder = _new_recorder()
            self._export = metric_export.MetricExport(
                endpoint.metrics, resource, recorder.instruments.attach
            )
            recorder.recorded = self._export.wake

    def open(self) -> None:
        if self._recorder:
            self._recorder.start()
        elif self._enabled and (host := self._host or global_meter_provider()):
            self._join(host)
        elif self._enabled and (setter := meter_provider_setter()):
            self._patches.wrap(*setter, self._join_late)
        elif self._enabled:
            self._join(get_meter_provider())  # a proxy, which passes on to the host's later

    def hurry(self) -> None:
        """Start sending, so that a flush waits for spans and metrics side by side."""
        if self._export:
            self._export.hurry()

    def flush(self, timeout: float) -> bool:
        return self._export is None or self._export.flush(timeout)

    def close(self, timeout: float) -> None:
        self._patches.undo()
        if self._recorder:
            self._recorder.stop()
        if self._export:
            self._export.close(timeout)
        self._recorder = self._export = None

    def _join(self, host: MeterProvider) -> None:
        meter = host.get_meter(SCOPE, __version__)
        if meter not in _recorders:
            _recorders[meter] = _new_recorder()
            _recorders[meter].instruments.attach(meter)
        self._recorder = _recorders[meter]
        self._recorder.start()

    def _join_late(self, wrapped: Callable[..., None], _: object, args: Any, kwargs: Any) -> None:
        wrapped(*args, **kwargs)
        if self._recorder is None and (host := global_meter_provider()):
            with contained("joining the application's meter provider"):
                self._join(host)


def _new_recorder() -> "Recorder":
    from wakeline.pipeline.measurements import Recorder

    return Recorder()
