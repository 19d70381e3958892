import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

import wakeline


@pytest.mark.parametrize("listed", [None, ["plan"]])
def test_only_listed_labels_become_dimensions(listed):
    reader = InMemoryMetricReader()
    wakeline.instrument(meter_provider=MeterProvider([reader]), metric_labels=listed)
    labels = {"tenant": "acme", "plan": "gold"}
    with wakeline.context(labels=labels), wakeline.agent("a"), wakeline.model("gpt-4o") as call:
        call.usage(input=1, output=1)
    found = {
        metric.name: {k: v for k, v in point.attributes.items() if ".label." in k}
        for scope in reader.get_metrics_data().resource_metrics[0].scope_metrics
        for metric in scope.metrics
        for point in metric.data.data_points
    }
    expected = {"wakeline.label.plan": "gold"} if listed else {}
    for name in ("wakeline.cost", "wakeline.runs", "gen_ai.client.operation.duration"):
        assert found[name] == expected
