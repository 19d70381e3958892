import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

import wakeline


def test_signals_checkpoints_and_commits_are_counted():
    reader = InMemoryMetricReader()
    wakeline.instrument(meter_provider=MeterProvider([reader], shutdown_on_exit=False))

    with pytest.raises(wakeline.RunPaused), wakeline.agent("clerk") as paused:
        wakeline.checkpoint({"step": 1})
        wakeline.pause(paused.id)
        wakeline.tool("look")(int)()
    wakeline.resume(paused.id)
    wakeline.abort(paused.id)
    with wakeline.workflow("release", commit="manual") as manual:
        pass
    wakeline.commit(manual.id, "Published")
    with wakeline.workflow("release"):
        pass

    counts = {
        (metric.name, *point.attributes.values()): point.value
        for scope in reader.get_metrics_data().resource_metrics[0].scope_metrics
        for metric in scope.metrics
        if metric.name in ("wakeline.signals", "wakeline.checkpoints", "wakeline.commits")
        for point in metric.data.data_points
    }
    assert counts == {
        ("wakeline.checkpoints", "clerk"): 1,
        ("wakeline.signals", "clerk", "pause"): 1,
        ("wakeline.signals", "clerk", "resume"): 1,
        ("wakeline.signals", "clerk", "abort"): 1,
        ("wakeline.commits", "release"): 2,
    }
