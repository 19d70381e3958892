import json
from decimal import Decimal

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

import wakeline
from tests.support.commands import cli


def test_the_last_score_of_a_name_stands_and_shows_in_statistics(run):
    first, second = run(), run()
    wakeline.score(first, "Answer relevance", 1)
    wakeline.score(first, "answer_relevance", Decimal("-0.5"), note="off topic")
    assert cli("score", second, "ANSWER-RELEVANCE", "2,5").exit_code == 0
    state = wakeline.inspect(first)
    assert state.scores == {"Answer relevance": -0.5}
    assert state.score_notes == {"Answer relevance": "off topic"}
    spread = wakeline.agent_stats("solver").scores["Answer relevance"]
    assert (spread.count, spread.mean, spread.max) == (2, 1, 2.5)
    assert "Answer relevance: mean 1 over 2 runs" in cli("stats", "solver").output
    assert json.loads(cli("stats", "solver", "--json").output)["scores"]
    assert "Answer relevance -0.5: off topic" in cli("show", first).output
    wakeline.cleanup(run_retention=0)
    assert wakeline.agent_stats("solver").scores == {}


def test_a_score_is_a_metric(run):
    reader = InMemoryMetricReader()
    wakeline.instrument(meter_provider=MeterProvider([reader], shutdown_on_exit=False))
    run(rating=-2), run(rating=0.5, tone=1)
    [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
    points = {
        metric.name: point.value
        for metric in scope.metrics
        for point in metric.data.data_points
        if point.attributes.get("gen_ai.evaluation.name") == "rating"
    }
    assert points == {"wakeline.scores": 2, "wakeline.scores.sum": -1.5}


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        *((name, 1, "own figures") for name in ("cost", " Success Rate", "duration", "outcome")),
        ("", 1, "1 to 128 characters"),
        *(("tone", value, "finite number") for value in (float("nan"), 10**400, "0.5", None, 1j)),
    ],
)
def test_a_wrong_score_is_refused(run, name, value, cause):
    with pytest.raises(wakeline.ConfigurationError, match=cause):
        wakeline.score(run(), name, value)
