"""`instrument()`'s options: from its arguments, else the environment, else their defaults."""

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, cast, get_args
from urllib.parse import urlsplit

from wakeline._runtime.settings import HostSpans
from wakeline.calls import filed_policies
from wakeline.content.capture_mode import content_mode
from wakeline.events.subscribe import check_subscriber
from wakeline.integrations import registry
from wakeline.otlp import endpoint as endpoints
from wakeline.pricing.prices import prices_from_json
from wakeline.schema import labels
from wakeline.schema.errors import ConfigurationError
from wakeline.schema.limits import flag
from wakeline.store import active

if TYPE_CHECKING:
    from wakeline.schema.policy_file import Policy


class Options(NamedTuple):
    service_name: str | None
    endpoint: endpoints.Endpoint | None
    store: Any
    tracer_provider: Any
    meter_provider: Any
    content_on_spans: bool
    content_in_events: bool
    redact: Callable[[str], str] | None
    metrics: bool
    integrations: Any
    prices: Mapping[str, Mapping[str, float]] | None
    observer: Callable[[Any], object] | None
    approver: Any
    policy: "Policy | None"
    metric_labels: tuple[str, ...]
    webhooks: tuple[Any, ...]
    log: Any
    diagnostics: Any
    stream_usage: bool
    host_spans: HostSpans | None
    ignore_hosts: tuple[tuple[str, int | None], ...]


def resolve(given: Mapping[str, Any]) -> Options:
    """Raises `ConfigurationError`, naming the argument or the variable, for one that is wrong."""

    def option(name: str) -> tuple[str, Any]:
        if name in given:
            return name, given[name]
        variable = f"WAKELINE_{name.upper()}"
        return variable, os.environ.get(variable, "").strip() or None

    for name in ("redact", "approver"):
        if name in given and not callable(given[name]):
            raise ConfigurationError(f"{name} must be a function, not {given[name]!r}")
    for name, method in (("tracer_provider", "get_tracer"), ("meter_provider", "get_meter")):
        if name in given and not hasattr(given[name], method):
            raise ConfigurationError(
                f"{name} must be an OpenTelemetry provider, not {given[name]!r}"
            )
    if "observer" in given:
        check_subscriber(given["observer"], "observer")
    source, service_name = option("service_name")
    if not isinstance(service_name, str | None):
        raise ConfigurationError(f"{source} must be text, not {service_name!r}")
    if (integrations := option("integrations")[1]) is not None:
        registry.resolve(integrations)
    on_spans, in_events = content_mode(given.get("capture_content"))
    return Options(
        service_name=service_name,
        endpoint=endpoints.resolve(given.get("endpoint")),
        store=option("store")[1] if "store" in given else None,
        tracer_provider=given.get("tracer_provider"),
        meter_provider=given.get("meter_provider"),
        content_on_spans=on_spans,
        content_in_events=in_events,
        redact=given.get("redact"),
        metrics=flag(*option("metrics"), default=True),
        integrations=integrations,
        prices=prices_from_json(*option("prices")),
        observer=given.get("observer"),
        approver=given.get("approver"),
        policy=_policy(option("policy")[1]),
        metric_labels=_label_names(*option("metric_labels")),
        webhooks=_webhooks(given),
        log=option("log")[1],
        diagnostics=option("diagnostics")[1],
        stream_usage=flag(*option("stream_usage")),
        host_spans=_host_spans(*option("host_spans")),
        ignore_hosts=_hosts(*option("ignore_hosts")),
    )


def _policy(path: object) -> "Policy | None":
    if path is None:
        return None
    from wakeline.schema import policy_file

    policy = policy_file.load(path)
    filed_policies.declared(policy)  # to check its folders
    return policy


def _label_names(source: str, value: Any) -> tuple[str, ...]:
    names = value.replace(",", " ").split() if isinstance(value, str) else value or ()
    try:
        return tuple(labels.checked(dict.fromkeys(names, "")))
    except (ConfigurationError, TypeError) as error:
        raise ConfigurationError(f"{source} must list names of labels: {error}") from None


def _webhooks(given: Mapping[str, Any]) -> tuple[Any, ...]:
    if not given.get("webhooks"):
        return ()
    from wakeline.gates import webhooks

    if active.is_off(given.get("store")):
        raise ConfigurationError(
            "webhooks need a store, where they wait until they are sent: do not switch it off"
        )
    return webhooks.checked(given["webhooks"])


def _word(value: object) -> str:
    return str(value).strip().lower().replace("-", "_")


def _hosts(source: str, value: Any) -> tuple[tuple[str, int | None], ...]:
    """Each may be a name, a pattern or a URL, with or without a port."""
    listed = value.replace(",", " ").split() if isinstance(value, str) else value or ()
    try:
        urls = [urlsplit(f"//{each.strip().rpartition('://')[2]}") for each in listed]
        if all(url.hostname for url in urls):
            return tuple((str(url.hostname).rstrip("."), url.port) for url in urls)
    except (AttributeError, TypeError, ValueError):
        pass
    raise ConfigurationError(
        f'{source} must be hosts, such as ["example.com", "localhost:8000", "[::1]"], not {value!r}'
    )


def _host_spans(source: str, value: object) -> HostSpans | None:
    if value is not None and _word(value) not in get_args(HostSpans):
        raise ConfigurationError(f"{source} must be all, runs or none, not {value!r}")
    return None if value is None else cast(HostSpans, _word(value))
