"""What one set of options wires together, and how to take it apart again."""

import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from opentelemetry import trace

from wakeline._runtime.faults import contained
from wakeline._runtime.settings import settings
from wakeline._runtime.state import Part, Stage, runtime
from wakeline.calls import filed_policies, finalisers
from wakeline.events import bus
from wakeline.events.subscribe import on_any
from wakeline.gates.rule_book import RuleBook
from wakeline.integrations.patching import Patches
from wakeline.otlp.span_queue import SpanQueue
from wakeline.pricing.prices import PriceBook, processors_books
from wakeline.schema.attributes import SCOPE
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.version import __version__
from wakeline.setup import termination, tracer_provider
from wakeline.setup.configuration import Options
from wakeline.setup.logs import log_setup
from wakeline.setup.meter_provider import Metrics
from wakeline.store import active

SHUTDOWN_SECONDS = 1.8


class Session(Part):
    stage = Stage.EXPORT

    def __init__(self, options: Options, given: dict[str, Any]) -> None:
        """Do all that can fail, before the session that this one replaces is closed."""
        self.options = options
        self.given = given  # the arguments of every `instrument()` so far
        self.resource = tracer_provider.resource_for(options.service_name, _program_name())
        policy = options.policy or settings.policy
        if policy and policy.limits and active.is_off(options.store):
            raise ConfigurationError(
                "the policy's limits need a store, and it is switched off: "
                "switch it on, or remove them"
            )
        self._prices = PriceBook(options.prices, processors_books)
        self._metrics = Metrics(options, self.resource)
        log_setup.configure(options.log, options.diagnostics, options.endpoint, self.resource)
        self.store = active.configure(options.store)
        self._undo = ExitStack()

    def open(self) -> None:
        options = self.options
        settings.instrumented = True
        settings.content_on_spans = options.content_on_spans
        settings.content_in_events = options.content_in_events
        settings.capture_content = options.content_on_spans or options.content_in_events
        settings.redact, settings.approver = options.redact, options.approver
        settings.metric_labels = options.metric_labels
        if options.policy:
            filed_policies.use(options.policy)
        runtime.get(RuleBook).move_to(self.store)
        settings.stream_usage, settings.ignore_hosts = options.stream_usage, options.ignore_hosts
        runtime.put(self._prices)
        runtime.put(SpanQueue(self.store, options.endpoint))
        if host := options.tracer_provider or tracer_provider.host_provider():
            self._join(host)
        else:
            self._stand_in()
        self._metrics.open()
        termination.install()
        self._undo.callback(termination.uninstall)
        if options.observer:
            self._undo.callback(on_any(options.observer))
        self._start_deliveries()

    def _start_deliveries(self) -> None:
        if self.options.webhooks and self.store:
            from wakeline.gates.webhooks import Webhooks

            runtime.put(Webhooks(self.options.webhooks, self.store))
            self._undo.callback(runtime.drop, Webhooks)
        # Subscribers outlive `shutdown()`, and the threads that serve them do not.
        _watch_expiries()
        if bus.DECIDED in bus.subscribers:
            from wakeline.gates import continuations

            continuations.watch()

    def _stand_in(self) -> None:
        provider, patches = tracer_provider.build(self.resource), Patches("opentelemetry")
        self._undo.callback(patches.undo)
        self._use(provider)
        settings.tracer = tracer_provider.stand_in(provider, patches, self._join_late)
        settings.light_tracer = tracer_provider.light_tracer(settings.tracer)
        settings.unsampled_tracer = None
        settings.host_spans = self.options.host_spans or "all"

    def _join_late(self, host: trace.TracerProvider) -> None:
        with contained("joining the application's tracer provider"):
            self._join(host)

    def _join(self, host: trace.TracerProvider) -> None:
        settings.light_tracer = None
        tracer_provider.join(host)
        self._use(host)
        unsampled = tracer_provider.build(getattr(host, "resource", self.resource), sampled=False)
        settings.unsampled_tracer = unsampled.get_tracer(SCOPE, __version__) if self.store else None
        settings.host_spans = self.options.host_spans or "runs"

    def _use(self, provider: trace.TracerProvider) -> None:
        settings.tracer = provider.get_tracer(SCOPE, __version__)
        settings.max_attribute_length = tracer_provider.max_attribute_length(provider)

    def flush(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        finalisers.catch_up()
        self._metrics.hurry()
        queue = runtime.find(SpanQueue)
        done = queue is None or queue.flush(max(0, deadline - time.monotonic()))
        return self._metrics.flush(max(0, deadline - time.monotonic())) and done

    def close(self) -> None:
        deadline = time.monotonic() + SHUTDOWN_SECONDS
        runtime.flush(SHUTDOWN_SECONDS * 0.8)
        if queue := runtime.drop(SpanQueue):
            queue.close(max(0, deadline - time.monotonic()))
        self._metrics.close(max(0, deadline - time.monotonic()))
        self._undo.close()


def _watch_expiries() -> None:
    if bus.subscribers:
        from wakeline.gates import expiries

        expiries.watch()


bus.on_subscribe.append(_watch_expiries)


def _program_name() -> str:
    program = Path(sys.argv[0] if sys.argv else "")
    name = program.parent.name if program.stem == "__main__" else program.stem
    return name if name and not name.startswith("-") else "python"
