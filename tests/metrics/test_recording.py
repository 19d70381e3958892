"""What is recorded, read through a host's meter provider."""

import contextlib
import threading

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

import wakeline
from tests.support import internals
from wakeline.schema import metrics as m

PRICES = {"acme-1": {"input": 2.0, "output": 10.0}}


class Host:
    def __init__(self):
        self.reader = InMemoryMetricReader()
        self.provider = MeterProvider([self.reader], shutdown_on_exit=False)

    def points(self, metric):
        data = self.reader.get_metrics_data()
        return [
            point
            for resource in (data.resource_metrics if data else ())
            for scope in resource.scope_metrics
            for found in scope.metrics
            if found.name == metric.name
            for point in found.data.data_points
        ]

    def by(self, metric, *labels, field="value"):
        totals = {}
        for point in self.points(metric):
            assert set(point.attributes) <= set(metric.labels)
            key = tuple(point.attributes.get(label) for label in labels)
            key = key[0] if len(key) == 1 else key
            totals[key] = totals.get(key, 0) + getattr(point, field)
        return totals


@pytest.fixture
def host():
    host = Host()
    wakeline.instrument(meter_provider=host.provider, prices=PRICES, integrations=[])
    return host


def ask(model="acme-1", **usage):
    with wakeline.model(model, provider="acme") as call:
        if usage:
            call.usage(**usage)


def test_a_call_in_a_child_run_is_counted_once(host):
    with wakeline.workflow("outer"), wakeline.agent("inner"):
        ask(input=1000, output=250, reasoning=200)

    assert host.by(m.COST, m.AGENT) == {"inner": pytest.approx(0.0045)}
    assert host.by(m.TOKENS, m.TOKEN_TYPE, field="sum") == {"input": 1000, "output": 250}
    assert host.by(m.TOKEN_SUBSETS, m.TOKEN_TYPE) == {"reasoning": 200}
    assert host.by(m.RUNS, m.AGENT, m.KIND, m.STATUS) == {
        ("inner", "agent", "completed"): 1,
        ("outer", "workflow", "completed"): 1,
    }
    assert host.by(m.AGENT_DURATION, m.AGENT, field="count") == {"inner": 1}
    assert host.by(m.WORKFLOW_DURATION, m.WORKFLOW, field="count") == {"outer": 1}


def test_unknown_is_not_zero_and_a_refused_call_is_not_unknown(host):
    ask("unlisted", input=5, output=5)
    ask()
    with pytest.raises(ConnectionError), wakeline.model("acme-1", provider="acme"):
        raise ConnectionError

    assert host.by(m.COST) == {}
    assert host.by(m.UNPRICED, m.REASON) == {"no_price": 1, "no_usage": 1}
    assert host.by(m.TOKENS, m.MODEL, field="count") == {"unlisted": 2}
    assert host.by(m.MODEL_DURATION, m.ERROR, field="count") == {None: 2, "ConnectionError": 1}


def test_durations_have_the_conventions_buckets_and_point_at_their_trace(host):
    with wakeline.agent("a") as run:
        ask(input=1, output=1)

    (point,) = host.points(m.MODEL_DURATION)
    assert (point.explicit_bounds[0], point.explicit_bounds[-1]) == (0.01, 81.92)
    assert f"{point.exemplars[0].trace_id:032x}" == wakeline.inspect(run.id).run.trace_id


def test_calls_are_counted_whatever_the_sampler_says(monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "always_off")
    host = Host()
    wakeline.instrument(meter_provider=host.provider, store=False, integrations=[])
    ask(input=3, output=4)
    assert host.by(m.TOKENS, field="sum") == {(): 7}


def test_tools_guardrails_and_handoffs(host):
    @wakeline.tool(expected_errors=(KeyError,))
    def find(error):
        raise error

    with wakeline.agent("a"):
        for error in (KeyError, OSError):
            with pytest.raises(error):
                find(error)
        wakeline.guardrail("polite")(bool)(False)
        wakeline.guardrail("polite")(bool)(True)
        with wakeline.handoff("b"):
            pass

    assert host.by(m.TOOL_DURATION, m.ERROR, field="count") == {None: 1, "OSError": 1}
    assert host.by(m.GUARDRAIL_CHECKS, m.STATUS) == {"triggered": 1, "passed": 1}
    assert host.by(m.HANDOFFS, m.AGENT, m.TARGET) == {("a", "b"): 1}
    assert host.by(m.EXECUTIONS, m.KIND) == {"tool": 2, "guardrail": 2, "handoff": 1}


def test_an_approval_waits_until_it_is_decided_and_counts_once(host):
    support = wakeline.agent("support")(wakeline.tool("refund", approval=True)(lambda: "done"))
    with pytest.raises(wakeline.ApprovalRequired) as stop:
        support()
    (request,) = wakeline.inspect(stop.value.run_id).pending_approvals
    assert host.by(m.PENDING, m.AGENT) == {"support": 1}
    assert host.by(m.PENDING_SINCE)[()] == pytest.approx(request.requested_at.timestamp(), abs=0.01)
    assert host.by(m.TOOL_DURATION, field="count") == {}

    wakeline.approve(request.id)
    with wakeline.context(run_id=stop.value.run_id):
        support()

    assert host.by(m.PENDING) == host.by(m.PENDING_SINCE) == {(): 0}
    assert host.by(m.APPROVALS, m.STATUS) == {"requested": 1, "approved": 1}
    assert host.by(m.APPROVAL_WAIT, m.TOOL, field="count") == {"refund": 1}
    assert host.by(m.RUNS, m.STATUS) == {"blocked": 1, "completed": 1}


def test_a_handoff_counts_though_the_next_agent_is_blocked(host):
    with pytest.raises(wakeline.ApprovalRequired), wakeline.agent("a"), wakeline.handoff("b"):
        wakeline.tool("refund", approval=True)(print)()
    assert host.by(m.HANDOFFS, m.TARGET) == {"b": 1}


def test_budgets_changes_and_scores(host):
    budget = wakeline.Budget(model_calls=1)
    with pytest.raises(wakeline.BudgetExceeded), wakeline.agent("a", budget=budget) as run:
        wakeline.record_change("delete", "db:orders", risk="irreversible")
        ask(input=1, output=1)
        ask(input=1, output=1)

    stored = wakeline.inspect(run.id).run
    assert host.by(m.BUDGETS_EXCEEDED, m.LIMIT) == {"model_calls": 1}
    assert host.by(m.ESCALATIONS, m.REASON)["budget"] == 1
    assert host.by(m.CHANGES, m.ACTION, m.CHANGE_RISK) == {("delete", "irreversible"): 1}
    assert host.by(m.MODEL_DURATION, field="count") == {(): 1}
    assert host.by(m.RUNS, m.STATUS, m.RISK_LEVEL) == {("failed", stored.risk.level): 1}
    assert host.by(m.RISK) == {(): pytest.approx(stored.risk.score)}
    assert host.by(m.TRUST) == {(): pytest.approx(stored.trust.score)}


def test_drops_are_reported_once_each(host):
    for _ in range(2):
        internals.count_drop("spans", "a test", 3)
        host.points(m.DROPPED)
    assert host.by(m.DROPPED, m.SIGNAL) == {"spans": 6}


def test_invented_names_are_capped_and_ids_make_no_series(host, caplog):
    for number in range(300):
        with (
            wakeline.context(user_id=f"u{number}", conversation_id=f"c{number}"),
            wakeline.agent("a"),
            wakeline.tool(f"invented_{number}"),
        ):
            pass

    calls = host.by(m.TOOL_DURATION, m.TOOL, field="count")
    assert (len(calls), calls[m.OTHER], sum(calls.values())) == (101, 200, 300)
    assert len(host.points(m.RUNS)) == 1
    assert caplog.text.count("gen_ai.tool.name has reached its limit of 100") == 1


def test_combinations_of_names_are_capped_and_totals_hold(host, monkeypatch):
    monkeypatch.setattr(m, "MAX_SERIES", 10)
    for agent in range(6):
        with wakeline.agent(f"a{agent}"):
            for model in range(6):
                ask(f"m{model}", input=1, output=2, cache_read=1)

    assert len(host.points(m.TOKEN_SUBSETS)) == 11
    assert host.by(m.TOKENS, m.TOKEN_TYPE, field="sum") == {"input": 36, "output": 72}


def test_totals_are_exact_while_threads_record_and_the_host_collects(host, monkeypatch):
    internals.set_limits(monkeypatch, waiting_measurements=50)
    threads = [
        threading.Thread(target=lambda: [ask(input=1, output=1) for _ in range(250)])
        for _ in range(4)
    ]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads):
        host.points(m.COST)

    assert host.by(m.TOKENS, field="sum") == {(): 2000}
    assert host.by(m.EXECUTIONS) == {(): 1000}


def test_a_second_session_carries_on_and_none_records_between(host):
    ask(input=1_000_000, output=0)
    wakeline.shutdown()
    ask(input=1_000_000, output=0)
    wakeline.instrument(meter_provider=host.provider, prices=PRICES, integrations=[])
    ask(input=1_000_000, output=0)
    assert host.by(m.COST) == {(): 4.0}


def test_metrics_can_be_switched_off():
    host = Host()
    wakeline.instrument(meter_provider=host.provider, metrics=False, integrations=[])
    ask(input=1, output=1)
    assert host.reader.get_metrics_data() is None


def test_a_global_provider_that_is_set_later_is_joined(monkeypatch):
    from opentelemetry import metrics
    from opentelemetry.util._once import Once

    monkeypatch.setattr(metrics._internal, "_METER_PROVIDER", None)
    monkeypatch.setattr(metrics._internal, "_METER_PROVIDER_SET_ONCE", Once())
    monkeypatch.setattr(metrics._internal._PROXY_METER_PROVIDER, "on_set_meter_provider", id)
    wakeline.instrument(integrations=[])
    host = Host()
    metrics.set_meter_provider(host.provider)
    with contextlib.suppress(KeyError), wakeline.agent("a"):
        raise KeyError
    assert host.by(m.AGENT_DURATION, m.ERROR, field="count") == {"KeyError": 1}
