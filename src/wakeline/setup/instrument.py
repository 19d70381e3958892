"""`instrument()`, `flush()` and `shutdown()`."""

import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from wakeline._runtime import exits
from wakeline._runtime.faults import contained
from wakeline._runtime.settings import Approver, HostSpans
from wakeline._runtime.state import Stage, runtime
from wakeline.calls import finalisers
from wakeline.schema.limits import Duration, seconds
from wakeline.setup import configuration, patches
from wakeline.setup.session import SHUTDOWN_SECONDS, Session

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider

    from wakeline.events.event import Event
    from wakeline.gates.webhooks import Webhook
    from wakeline.setup.logs.log_option import LogOption

FLUSH_SECONDS = 10.0


def instrument(
    service_name: str | None = None,
    *,
    endpoint: str | None = None,
    store: str | os.PathLike[str] | Literal[False] | None = None,
    tracer_provider: "TracerProvider | None" = None,
    meter_provider: "MeterProvider | None" = None,
    capture_content: bool | str | None = None,
    redact: Callable[[str], str] | None = None,
    metrics: bool | None = None,
    integrations: Iterable[str] | None = None,
    prices: Mapping[str, Mapping[str, float]] | None = None,
    observer: "Callable[[Event], object] | None" = None,
    approver: Approver | None = None,
    policy: str | os.PathLike[str] | None = None,
    metric_labels: Iterable[str] | None = None,
    log: "LogOption | None" = None,
    diagnostics: Iterable[str] = (),
    stream_usage: bool | None = None,
    host_spans: HostSpans | None = None,
    webhooks: "Sequence[Webhook] | None" = None,
    ignore_hosts: Iterable[str] | None = None,
) -> None:
    """Trace model clients, frameworks and decorated code from here on.

    An option left out keeps its value from an earlier call, else comes from its `WAKELINE_*`
    variable, else has its default. A wrong one raises `ConfigurationError`.

    Args:
        service_name: Defaults to `OTEL_SERVICE_NAME`, then to the script's name.
        endpoint: An OTLP collector. With none, nothing leaves the machine.
        store: A path, a `postgresql://` URL, or False for no store.
        tracer_provider: One to join in place of the global one.
        meter_provider: Likewise, for metrics.
        capture_content: Record prompts, replies, arguments, results and exception messages.
        redact: Rewrites each piece of text in that content before it is recorded.
        metrics: On by default.
        integrations: The libraries to patch. By default, all that the program imports.
        prices: Dollars per million tokens, as `{"model": {"input": 1.0, "output": 2.0}}`.
        observer: Called with every event.
        approver: Decides approval requests on the spot.
        policy: A TOML file of tools' gates, agents' budgets and limits. A broken one raises.
        metric_labels: The names of the labels that become dimensions of metrics.
        log: `"dev"`, `"prod"`, or a `Log`.
        diagnostics: The parts of wakeline that should explain themselves in the log.
        stream_usage: Ask OpenAI-style chat streams for their usage, and hide the extra chunk.
        host_spans: Which of the application's own spans to take: all, those in runs, or none.
        webhooks: Where to post approvals, escalations and limits, as a list of `Webhook`.
        ignore_hosts: Hosts that the `http` integration leaves alone, such as `"*.example.com"`.
    """
    arguments = dict(locals(), diagnostics=diagnostics or None)
    with runtime.changing:
        session = runtime.find(Session)
        earlier = session.given if session else {}
        given = earlier | {name: value for name, value in arguments.items() if value is not None}
        chosen = configuration.resolve(given)
        if session is None or chosen != session.options:
            session = _replace(session, chosen, earlier)
        session.given = given


def _replace(old: Session | None, chosen: configuration.Options, given: dict[str, Any]) -> Session:
    if old:
        runtime.flush(SHUTDOWN_SECONDS)  # its store may be about to close
    new = Session(chosen, given)
    if chosen.integrations != (old and old.options.integrations):
        runtime.close(Stage.PATCHES)
    runtime.drop(Session)
    runtime.put(new)
    new.open()
    patches.install(chosen.integrations)
    return new


def flush(timeout: Duration = FLUSH_SECONDS) -> bool:
    """Store and send all that has finished. Returns whether that took at most `timeout` seconds."""
    limit = seconds("timeout", timeout)
    with contained("flushing"):
        deadline = time.monotonic() + limit
        flushers = (*exits.flushers, runtime.flush)
        done = [each(max(deadline - time.monotonic(), 0)) for each in flushers]
        return all(done)
    return False


def shutdown() -> None:
    """Flush, stop the background work and remove the patches. A host's providers carry on.

    Gates still hold, so the patches stay while `configure_tool` or a policy has declared one.
    """
    with runtime.changing:
        finalisers.end_open_calls()
        runtime.reset()
        patches.keep_for_gates()
