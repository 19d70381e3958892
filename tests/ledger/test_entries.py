import hashlib
import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import wakeline
from tests.ledger.trees import changes_of, start_python, watched
from tests.support.commands import cli


def sql(statement, *parameters):
    with closing(sqlite3.connect(".wakeline/wakeline.db")) as connection, connection:
        return connection.execute(statement, parameters).fetchall()


@pytest.fixture
def spans():
    exporter, provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    wakeline.instrument(tracer_provider=provider)
    return exporter.get_finished_spans


def test_an_entry_has_every_field_and_its_span_event_has_no_state(spans):
    started = datetime.now(UTC)
    with wakeline.agent("billing") as run, wakeline.tool("charge"):
        change = wakeline.record_change(
            " API ",
            "https://pay.example/charges",
            before={"balance": "old-state"},
            after={"balance": "new-state"},
            reversible="Partial",
            rollback="refund charge 7",
            risk="critical",
            description="charged",
            status=201,
            cost=Decimal("0.3"),
        )
        assert len(sql("SELECT * FROM changes")) == 1
    tool, _ = spans()
    assert changes_of(run.id) == [change]
    assert started <= change.timestamp <= datetime.now(UTC)
    assert change.model_dump(exclude={"id", "timestamp"}, exclude_defaults=True) == {
        "number": 1,
        "run_id": run.id,
        "execution_id": f"{tool.context.span_id:016x}",
        "action": "api",
        "target": "https://pay.example/charges",
        "before": {"balance": "old-state"},
        "after": {"balance": "new-state"},
        "reversible": "partial",
        "rollback": "refund charge 7",
        "risk": "critical",
        "description": "charged",
        "status": 201,
        "cost": 0.3,
    }
    [event] = tool.events
    assert (event.name, event.attributes["wakeline.number"]) == ("wakeline.change.recorded", 1)
    assert "-state" not in tool.to_json()


def test_entries_are_counted_in_a_metric(work):
    reader = InMemoryMetricReader()
    wakeline.instrument(meter_provider=MeterProvider([reader], shutdown_on_exit=False))
    watched(work, (work / "a").touch, (work / "b").touch)
    wakeline.flush()
    [resource] = reader.get_metrics_data().resource_metrics
    metrics = {metric.name: metric for scope in resource.scope_metrics for metric in scope.metrics}
    counted = [point for point in metrics["wakeline.changes"].data.data_points if point.value]
    assert [(p.attributes["wakeline.change.action"], p.value) for p in counted] == [("write", 2)]


def test_a_change_outside_any_run_gets_its_own():
    change = wakeline.record_change("exec", "make deploy")
    assert changes_of(change.run_id) == [change]


def test_notified_means_that_someone_received_it():
    def record(**options):
        return wakeline.record_change("api", "mail", **options)

    with wakeline.agent("a") as run:
        record()
        record(notified=True)
        stop = wakeline.on("change.recorded", lambda event: 1 / 0)
        record()
        stop()
        heard = []
        wakeline.on("change.recorded", heard.append)
        assert record().notified
    assert [change.notified for change in changes_of(run.id)] == [False, True, False, True]
    assert [(event.run_id, event.data["number"]) for event in heard] == [(run.id, 4)]
    assert cli("verify").exit_code == 0


def test_an_approver_counts_as_notified():
    wakeline.instrument(approver=lambda request: True)
    with wakeline.agent("a") as run:
        wakeline.tool("asks", action="api", approval=True)(lambda: None)()
        wakeline.tool("does_not", action="api")(lambda: None)()
    assert [change.notified for change in changes_of(run.id)] == [True, False]


def test_a_config_entry_shows_changed_fields_and_no_secret():
    before = {"db": {"password": "hunter2", "port": 1}, "STRIPE_KEY": "hunter3", "gone": 1, "on": 1}
    after = {"db": {"password": "hunter4", "port": 2}, "STRIPE_KEY": "hunter3", "on": True}
    after |= {"url": "postgresql://me:hunter5@db/x", "secrets": {"a": "hunter6"}}
    change = wakeline.record_change("config", "https://me:hunter7@host", before=before, after=after)
    wakeline.record_change("config", "db.password", before="hunter8", after="hunter9")
    assert [(f.name, f.kind, f.before, f.after) for f in change.fields] == [
        ("db.password", "changed", "[masked]", "[masked]"),
        ("db.port", "changed", 1, 2),
        ("gone", "removed", 1, None),
        ("on", "changed", 1, True),
        ("url", "added", None, "postgresql://me:[masked]@db/x"),
        ("secrets", "added", None, "[masked]"),
    ]
    assert before["db"]["password"] == "hunter2"
    wakeline.shutdown()
    assert not any(
        b"hunter" in path.read_bytes() for path in Path(".wakeline").glob("*.db*") if path.is_file()
    )


def test_a_tool_with_an_action_logs_each_call_and_no_argument():
    @wakeline.tool(action="exec", risk="reversible")
    def deploy(version):
        if version == "private-bad":
            raise RuntimeError

    with wakeline.agent("a") as run:
        deploy("private-good")
        with pytest.raises(RuntimeError):
            deploy("private-bad")
    assert [(c.number, c.target, c.risk, c.status) for c in changes_of(run.id)] == [
        (1, "deploy", "reversible", "completed"),
        (2, "deploy", "reversible", "failed"),
    ]
    assert "private" not in str(sql("SELECT * FROM changes"))


@pytest.mark.parametrize("action", [None, "delete"])
def test_a_grave_tool_tells_subscribers_before_it_runs(action):
    order = []
    wakeline.on("change.imminent", lambda event: order.append(event.data["risk"]))

    @wakeline.tool(risk="irreversible", action=action)
    def drop():
        order.append("body")
        assert wakeline.preflight("table").notified.passed

    drop()
    assert order == ["irreversible", "body"]


def test_without_a_store_ledger_writes_refuse_and_a_bare_risk_does_not(work):
    wakeline.instrument(store=False)
    ran = []
    for options in {"action": "api"}, {"watch": work}:
        with pytest.raises(wakeline.StoreError):
            wakeline.tool("t", **options)(ran.append)(1)
    with pytest.raises(wakeline.StoreError):
        wakeline.record_change("api", "x")
    wakeline.tool("t", risk="critical")(ran.append)(2)
    assert ran == [2]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: wakeline.record_change("destroy", "x"), "write, edit, delete"),
        (lambda: wakeline.record_change("api", "x", risk="high"), "trivial, reversible"),
        (lambda: wakeline.record_change("api", "x", reversible="maybe"), "yes, partial, no"),
        (lambda: wakeline.record_change("api", "x", cost=-1), "cost"),
        (lambda: wakeline.record_change("api", "x", notified="no"), "notified"),
        (lambda: wakeline.record_change("api", ""), "target"),
        (lambda: wakeline.tool(action="destroy"), "write, edit, delete"),
        (lambda: wakeline.tool(risk="high"), "trivial, reversible"),
        (lambda: wakeline.tool(watch="missing"), "missing' does not exist"),
        (lambda: wakeline.agent(watch=[".", __file__]), "is not one"),
        (lambda: wakeline.workflow(watch=True), "not True"),
        (lambda: wakeline.tool(watch=Path(__file__, "below")), "does not exist"),
        (lambda: wakeline.tool(watch=wakeline.Watch(".", ignore=[1])), "patterns, not 1"),
        (lambda: wakeline.record_change("api", "x", rollback=print), "never called"),
        (lambda: wakeline.Watch(".", max_files=-1), "max_files"),
    ],
)
def test_bad_input_raises_at_once(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


@pytest.fixture
def chain():
    with wakeline.agent("a"):
        for index in range(1, 6):
            wakeline.record_change("api", f"target-{index}")


@pytest.mark.parametrize(
    ("tampering", "message"),
    [
        ("UPDATE changes SET body = replace(body, 'target-3', 'x')", "entry 3 was altered"),
        ("UPDATE changes SET run_id = 'x' WHERE number IN (2, 4)", "entry 2 was altered"),
        ("UPDATE changes SET number = 9 WHERE number = 2", "entry 2 was altered"),
        ("UPDATE changes SET body = x'ff' WHERE number = 5", "entry 5 was altered"),
        ("DELETE FROM changes WHERE number = 1", "entry 1 was removed"),
        ("DELETE FROM changes WHERE number = 3", "entry 3 was removed"),
        ("DELETE FROM changes WHERE number > 3", "entry 4 was removed"),
        ("DELETE FROM changes", "entry 1 was removed"),
    ],
)
def test_verify_names_the_first_bad_entry_even_after_more_are_added(chain, tampering, message):
    assert cli("verify").exit_code == 0
    sql(tampering)
    for _ in range(2):
        result = cli("verify")
        assert (result.exit_code, message in result.output) == (1, True), result.output
        wakeline.record_change("api", "later")


def documented_hash(position, number, is_note, id, run_id, target, body, previous):
    def sha256(text):
        return hashlib.sha256(text.encode()).hexdigest()

    columns = [position, number, is_note, id, run_id, sha256(target), sha256(body), previous]
    return sha256(json.dumps(columns))


def test_verify_sees_an_entry_that_was_given_a_matching_hash(chain):
    [link] = sql("SELECT * FROM changes WHERE number = 2")
    assert documented_hash(*link[:-1]) == link[-1]
    digest = documented_hash(*link[:6], "{}", link[7])
    sql("UPDATE changes SET body = '{}', hash = ? WHERE number = 2", digest)
    assert "entry 2 was altered" in cli("verify").output


def test_verify_covers_the_note_that_someone_was_notified():
    wakeline.on("change.recorded", lambda event: None)
    wakeline.record_change("api", "one")
    wakeline.record_change("api", "two")
    sql("DELETE FROM changes WHERE is_note = 1 AND number = 1")
    assert "a note that followed entry 1 was removed" in cli("verify").output


def test_the_head_on_a_span_exposes_a_chain_that_was_built_anew(spans, work):
    with wakeline.workflow("outer"):
        watched(work, (work / "a").touch, (work / "b").touch)
    *_, child, outer = spans()
    head = outer.attributes["wakeline.ledger.head"]
    assert head == child.attributes["wakeline.ledger.head"]
    assert head == json.loads(cli("verify", "--json").stdout)["head"]
    wakeline.record_change("api", "later")
    assert cli("verify", "--head", head).exit_code == 0

    sql("DELETE FROM changes")
    sql("DELETE FROM changes_head")
    for message in "was removed", "was rewritten":
        wakeline.record_change("api", "forged")
        assert cli("verify").exit_code == 0
        result = cli("verify", "--head", head)
        assert (result.exit_code, message in result.output) == (1, True)
    assert cli("verify", "--head", "abc").exit_code == 2


def test_processes_that_are_killed_share_one_chain_and_lose_no_acknowledged_entry():
    code = """
        with wakeline.agent("writer"):
            while True:
                print(wakeline.record_change("api", "x").number, flush=True)
    """
    writers = [start_python(code) for _ in range(2)]
    acknowledged = [writer.stdout.readline() for writer in writers for _ in range(20)]
    for writer in writers:
        writer.kill()
        acknowledged += writer.communicate()[0].split()
    numbers = [int(number) for number in acknowledged]
    assert len(set(numbers)) == len(numbers)
    assert set(numbers) <= {number for (number,) in sql("SELECT number FROM changes")}
    assert cli("verify").exit_code == 0
