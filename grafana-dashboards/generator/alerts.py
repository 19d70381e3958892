"""The alert rules. Set the thresholds here, then run `make dashboards`."""

from promql import COLLECTOR_LOSSES, QUEUE_FILL, SERVICE, Series, failure_rate, summed

from wakeline.schema import metrics as m

DOLLARS_AN_HOUR = 10
FAILURE_RATE = 0.2
FEWEST_FAILURES = 3
TRUST_FALL = 0.2
WAIT_SECONDS = 1800
QUEUE_SHARE = 0.8

BY = (SERVICE, m.AGENT)
WHO = "{{ $labels.gen_ai_agent_name }} in {{ $labels.service_name }}"


def rule(name: str, severity: str, expression: str, summary: str, hold: str = "0m"):
    return {
        "alert": name,
        "expr": expression,
        "for": hold,
        "labels": {"severity": severity},
        "annotations": {"summary": summary},
    }


runs = Series(m.RUNS, "15m")
failures = runs.where(m.STATUS, "failed").total(*BY)
trust = Series(m.TRUST, "1d")
best_trust = summed(f"max_over_time({trust.selector()}[1d])", BY, "max")
oldest_request = Series(m.PENDING_SINCE, "1d").newest(m.PENDING_READ_AT, *BY)
# A counter of losses is first scraped when it is already above zero.
losses = summed(COLLECTOR_LOSSES, ("exporter", "receiver"))
earlier_losses = summed(f"{COLLECTOR_LOSSES} offset 15m", ("exporter", "receiver"))

RULES = [
    rule(
        "WakelineCostBurn",
        "critical",
        f"{Series(m.COST, '1h').total(SERVICE)} > {DOLLARS_AN_HOUR}",
        '{{ $labels.service_name }} spent ${{ $value | printf "%.2f" }} in the last hour.',
    ),
    rule(
        "WakelineErrorRate",
        "critical",
        f"{failure_rate(runs, *BY)} > {FAILURE_RATE} and {failures} >= {FEWEST_FAILURES}",
        WHO + " failed {{ $value | humanizePercentage }} of its runs in the last 15 minutes.",
        hold="2m",
    ),
    rule(
        "WakelineTrustFalling",
        "warning",
        f"{best_trust} - {trust.newest(m.TRUST_READ_AT, *BY)} > {TRUST_FALL}",
        "Trust in " + WHO + ' is {{ $value | printf "%.2f" }} below its best of the last day.',
    ),
    rule(
        "WakelineApprovalWaiting",
        "warning",
        f"time() - ({oldest_request} > 0) > {WAIT_SECONDS}",
        WHO + " has waited {{ $value | humanizeDuration }} for an approval.",
    ),
    rule(
        "WakelineTelemetryDropped",
        "warning",
        f"{Series(m.DROPPED, '15m').total(SERVICE, m.SIGNAL)} > 0",
        "{{ $labels.service_name }} dropped {{ $value }} {{ $labels.wakeline_signal }}"
        " in the last 15 minutes.",
    ),
    rule(
        "WakelineCollectorLosingData",
        "warning",
        f"(({losses} - {earlier_losses} >= 0) or {losses}) > 0",
        "The Collector refused or dropped {{ $value }} items in the last 15 minutes"
        " at {{ $labels.exporter }}{{ $labels.receiver }}.",
    ),
    rule(
        "WakelineCollectorQueueFilling",
        "warning",
        f"{QUEUE_FILL} > {QUEUE_SHARE}",
        "The queue for {{ $labels.exporter }} is {{ $value | humanizePercentage }} full.",
    ),
    rule(
        "WakelineCollectorDown",
        "critical",
        'up{job="collector"} == 0',
        "The Collector does not answer.",
        hold="2m",
    ),
]
