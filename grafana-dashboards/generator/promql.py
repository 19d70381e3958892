"""PromQL over wakeline's metrics that stays exact when processes live for a second."""

from dataclasses import dataclass, replace

from wakeline.schema import attributes, metrics
from wakeline.schema.metrics import Metric

SERVICE = "service.name"
# Frameworks emit the standard metrics too, for the same calls. The label is empty on a
# Prometheus that does not keep scopes.
OUR_SCOPE = f'otel_scope_name=~"{attributes.SCOPE}|"'


def label(attribute: str) -> str:
    return attribute.replace(".", "_")


def series_name(metric: Metric, part: str = "") -> str:
    """The name that Prometheus gives an OTLP metric, or a histogram's bucket, sum or count."""
    unit = "seconds" if metric.unit == "s" else ""
    suffix = "total" if metric.kind == "counter" else part
    return "_".join(filter(None, [label(metric.name), unit, suffix]))


def summed(expression: str, by: tuple[str, ...], how: str = "sum") -> str:
    grouping = f" by ({', '.join(map(label, by))}) " if by else ""
    return f"{how}{grouping}({expression})"


def ratio(part: str, whole: str) -> str:
    """Zero where only the part is absent, and absent where the whole is zero."""
    return f"({part} or 0 * {whole}) / ({whole} > 0)"


@dataclass(frozen=True)
class Series:
    """Some of a metric's series, seen over a window that ends now."""

    metric: Metric
    window: str
    matchers: tuple[str, ...] = ()

    def where(self, attribute: str, pattern: str) -> "Series":
        assert attribute in (SERVICE, *self.metric.labels), (self.metric.name, attribute)
        return replace(self, matchers=(*self.matchers, f'{label(attribute)}=~"{pattern}"'))

    def selector(self, part: str = "") -> str:
        is_standard = self.metric.name.startswith("gen_ai.")
        matchers = ", ".join((OUR_SCOPE, *self.matchers) if is_standard else self.matchers)
        return series_name(self.metric, part) + (f"{{{matchers}}}" if matchers else "")

    def last(self, part: str = "") -> str:
        return f"last_over_time({self.selector(part)}[{self.window}])"

    def _growth(self, part: str, look_back: str) -> str:
        # increase() misses a series' first sample, which is all that a short script ever sends,
        # and it extrapolates. So take each series' last value, less what it had before the window.
        before = f"last_over_time({self.selector(part)}[{look_back}] offset {self.window})"
        return f"({self.last(part)} - {before} >= 0) or {self.last(part)}"

    def total(self, *by: str) -> str:
        """What a counter grew by, or the sum of the values that a histogram took in."""
        return summed(self._growth("sum", "1d"), by)

    def count(self, *by: str) -> str:
        return summed(self._growth("count", "1d"), by)

    def quantile(self, share: float, *by: str) -> str:
        # Buckets are many, and a quantile can bear the rare error of a short look back.
        buckets = summed(self._growth("bucket", "15m"), ("le", *by))
        return f"histogram_quantile({share}, {buckets}) >= 0"

    def newest(self, read_at: Metric, *by: str, how: str = "max") -> str:
        """A gauge as the process that read it last saw it, in each service."""
        among = ", ".join(map(label, (SERVICE, *read_at.labels)))
        same = ", ".join(map(label, ("job", "instance", *read_at.labels)))
        latest = f"topk by ({among}) (1, {Series(read_at, self.window).last()})"
        return summed(f"{self.last()} and on ({same}) {latest}", by, how)


def failure_rate(runs: Series, *by: str) -> str:
    """Among runs that ended. One that waits for a person, or was aborted, has not failed."""
    return ratio(
        runs.where(metrics.STATUS, "failed").total(*by),
        runs.where(metrics.STATUS, "completed|failed").total(*by),
    )


def error_rate(calls: Series, *by: str) -> str:
    return ratio(calls.where(metrics.ERROR, ".+").count(*by), calls.count(*by))


# What the Collector refused, could not queue, or gave up sending.
COLLECTOR_LOSSES = (
    '{__name__=~"otelcol_(receiver_refused|exporter_(send|enqueue)_failed)_(spans|metric_points)"}'
)
QUEUE_FILL = "max by (exporter) (otelcol_exporter_queue_size / otelcol_exporter_queue_capacity)"
