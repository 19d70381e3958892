"""`POST /v1/traces`. tests/stack runs these on PostgreSQL too."""

import gzip
import json
import os
import random
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import get_type_hints

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from opentelemetry.sdk.trace import Event
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.trace import SpanContext
from starlette.testclient import TestClient

import wakeline
from tests.pipeline.spans import DAYS_AGO, PRICES, agent, chat, ids, span, tool, usage
from tests.support.internals import execute, store
from tests.web.server import INGEST_TOKEN, contents, serving
from wakeline.pipeline.screening import copy_of
from wakeline.schema import attributes as attr
from wakeline.schema.events import KINDS

BEARER = {"authorization": f"Bearer {INGEST_TOKEN}"}
PROTOBUF, JSON = {"content-type": "application/x-protobuf"}, {"content-type": "application/json"}


def post(spans=(), headers=PROTOBUF, content=None, **options):
    """To a new app each time, which has only the store to remember by."""
    app = wakeline.web.app(authorize=str, ingest_token=INGEST_TOKEN, prices=PRICES, **options)
    body = encode_spans(spans).SerializeToString() if content is None else content
    return TestClient(app).post("/v1/traces", content=body, headers=BEARER | headers)


def send(*batches, **options):
    for batch in batches:
        answer = post(batch, **options)
        assert (answer.status_code, answer.content) == (200, b"")


def refused(answer):
    assert answer.status_code == 200
    return ExportTraceServiceResponse.FromString(answer.content).partial_success


def test_what_was_acknowledged_outlives_a_killed_server_and_counts_once():
    root = span(agent())
    calls = [span(chat(100), root), span(tool(), root), span({}, root, name="SELECT")]
    for batches in [calls], [calls, [root], calls]:
        with serving(kill=True, WAKELINE_PRICES=json.dumps(PRICES)) as url:
            exporter = OTLPSpanExporter(
                f"{url}/v1/traces", headers=BEARER, compression=Compression.Gzip
            )
            assert all(exporter.export(each) is SpanExportResult.SUCCESS for each in batches)
        assert [row.cost for row in wakeline.costs()] == [1]
    [run] = wakeline.list_runs()
    assert (run.status, run.cost, run.model_calls, run.tool_calls) == ("completed", 1, 1, 1)
    assert "SELECT" in wakeline.get_trace(run.id).to_json()


def test_a_run_of_a_wakeline_with_another_store_arrives_as_it_was(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", f"authorization=Bearer%20{INGEST_TOKEN}")
    with serving(WAKELINE_STORE="server.db") as url:
        wakeline.instrument(endpoint=url, metrics=False, prices=PRICES)
        with wakeline.context(labels={"tenant": "acme"}, user_id=7), wakeline.agent("desk") as run:
            with (
                wakeline.handoff("support"),
                wakeline.agent("support"),
                wakeline.model("m") as call,
            ):
                call.usage(100, 1)
            assert wakeline.flush()
            wakeline.tool("look")(os.getpid)()
        there = wakeline.get_trace(run.id)
        wakeline.shutdown()
    wakeline.instrument(store="server.db")
    here = wakeline.get_trace(run.id)
    same = {"id", "status", "cost", "usage", "labels", "user_id", "model_calls", "tool_calls"}
    assert here.run.model_dump(include=same) == there.run.model_dump(include=same)
    assert [(s.id, s.run_id, s.name, s.cost) for s in here.spans] == [
        (s.id, s.run_id, s.name, s.cost) for s in there.spans
    ]


def request_with_two_agents(tenant):
    """They overlap, one hands work to a third, and outer spans repeat what is inside them."""
    top = span({}, name="POST /ask")
    first = span(agent("first", **usage(300), **{"wakeline.label.tenant": tenant}), top, (1, 60))
    second = span(agent("second", **usage(50)), top, (2, 90))
    step = span({"gen_ai.operation.name": "agent_step"}, first, (3, 40))
    asking = span(tool("ask"), step, (10, 39))
    inner = span(agent("inner"), asking, (11, 38))
    twice = span(chat(7), inner, (12, 20), source="framework")
    return [
        *(top, first, second, step, asking, inner, twice),
        span(chat(7), twice, (13, 19), source="client"),
        span(chat(100), step, (3, 9)),
        span(chat(200), first, (41, 59)),
        span(chat(50), second, (20, 30)),
        looking := span(tool(), second, (31, 35), source="framework"),
        span(tool(), looking, (32, 34), source="client"),
    ]


def check_request(tenant):
    [first] = wakeline.list_runs(agent="first", labels={"tenant": tenant})
    runs = [run for name in ("first", "second", "inner") for run in wakeline.list_runs(agent=name)]
    totals = {
        run.agent: (round(run.cost, 2), run.model_calls, run.tool_calls, run.parent_id)
        for run in runs
        if run.trace_id == first.trace_id
    }
    assert totals == {
        "first": (3.07, 3, 1, None),
        "second": (0.5, 1, 1, None),
        "inner": (0.07, 1, 0, first.id),
    }
    [row] = wakeline.costs(labels={"tenant": tenant}, by="tenant")
    assert (round(row.cost, 2), row.calls) == (3.07, 3)


@pytest.mark.parametrize("seed", range(8))
def test_a_trace_may_come_in_any_batches_in_any_order_and_twice(seed):
    chance, spans = random.Random(seed), request_with_two_agents("acme")
    spans.sort(key=lambda each: each.end_time if seed < 2 else chance.random())
    size = (1, 13, 1, 1, 2, 3, 4, 6)[seed]
    batches = [spans[start : start + size] for start in range(0, len(spans), size)]
    send(*batches, chance.choice(batches))
    check_request("acme")
    assert sum(row.cost for row in wakeline.costs()) == pytest.approx(3.57)


def test_workers_of_one_server_may_each_take_a_part_of_a_trace_at_once():
    spans = [each for tenant in "abc" for each in request_with_two_agents(tenant)]
    with ThreadPoolExecutor(4) as workers:
        list(workers.map(send, [spans[start::4] for start in range(4)]))
    for tenant in "abc":
        check_request(tenant)


@pytest.mark.parametrize("repeats", [True, False])
def test_a_run_is_scored_on_calls_that_came_before_it_with_content_off(repeats):
    def scored(name, *, apart):
        root = span(agent(name))
        arguments = (json.dumps({"page": 0 if repeats else n}) for n in range(30))
        calls = [span(tool(arguments=a), root, (n, n + 1)) for n, a in enumerate(arguments)]
        send(*([calls, [root]] if apart else [[*calls, root]]))
        run = wakeline.inspect(wakeline.list_runs(agent=name)[0].id)
        return run.run.risk.score, len(run.escalations)

    assert scored("apart", apart=True) == scored("whole", apart=False)
    assert len(wakeline.inspect("last").escalations) == repeats


def test_a_call_whose_parent_was_lost_joins_the_run_around_it():
    root = span(agent())
    send([span(chat(100), ids(root.context.trace_id), (5, 6))], [root])
    assert [run.cost for run in wakeline.list_runs()] == [1]


def test_json_has_hex_ids_and_numbers_in_either_form():
    def said(**values):
        return [{"key": f"gen_ai.{k.replace('__', '.')}", "value": v} for k, v in values.items()]

    times = {"startTimeUnixNano": str(DAYS_AGO), "endTimeUnixNano": DAYS_AGO + 10**9}
    root = {"traceId": "AB" * 16, "spanId": "cd" * 8, "parentSpanId": "", "kind": 1, **times}
    call = {**root, "spanId": "ef" * 8, "parentSpanId": "CD" * 8, "newField": {"a": [1]}}
    call |= {"kind": 99, "status": {"code": 2, "message": "cut inside \ud83d"}, "links": None}
    root["attributes"] = said(operation__name={"stringValue": "invoke_agent"})
    call["attributes"] = said(
        operation__name={"stringValue": "chat"},
        request__model={"stringValue": "m"},
        usage__input_tokens={"intValue": "100"},
        usage__output_tokens={"intValue": 1},
    )
    spans = [{**root, "name": "invoke_agent desk"}, call, {**call, "spanId": "00" * 8}]
    body = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})
    answer = post(content=body, headers={"content-type": "Application/JSON; charset=utf-8"})
    assert answer.headers["content-type"] == "application/json"
    assert answer.json()["partialSuccess"]["rejectedSpans"] == "1"
    [run] = wakeline.list_runs()
    assert (run.agent, run.trace_id, run.cost) == ("desk", "ab" * 16, 1)
    assert '"failed"' in wakeline.get_trace(run.id).to_json()


@pytest.mark.parametrize(
    ("content", "headers"),
    [(b"", PROTOBUF), (b"", JSON), (b"{}", JSON), (b'{"resourceSpans": [{}]}', JSON)],
)
def test_an_empty_request_succeeds(content, headers):
    answer = post(content=content, headers=headers)
    assert (answer.status_code, answer.content) == (200, b"{}" if headers is JSON else b"")
    assert answer.headers["content-type"] == headers["content-type"]


def in_json(**fields):
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [fields]}]}]}).encode()


GZIP = PROTOBUF | {"content-encoding": "gzip"}
BAD = {
    "garbage": (b"\xff\xff", PROTOBUF, 400, "not an OTLP request"),
    "array": (b"[1]", JSON, 400, "no JSON object"),
    "deep": (b"[" * 100_000, JSON, 400, "not an OTLP request"),
    "base64": (in_json(spanId="7u7u7u7u7u4="), JSON, 400, "spanId must be in hex"),
    "endless": (in_json(kind=float("inf")), JSON, 400, "not an OTLP request"),
    "shape": (b'{"resourceSpans": [{"resource": 1}]}', JSON, 400, "not an OTLP request"),
    "type": (b"{}", {"content-type": "text/plain"}, 415, "application/json"),
    "zstd": (b"", PROTOBUF | {"content-encoding": "zstd"}, 415, "gzip"),
    "not zipped": (b"no gzip", GZIP, 400, "not an OTLP request"),
    "cut short": (gzip.compress(b"")[:-4], GZIP, 400, "not an OTLP request"),
    "large": (bytes(21 << 20), PROTOBUF, 413, "20 MiB"),
    "bomb": (gzip.compress(bytes(21 << 20), 1), GZIP, 413, "20 MiB"),
    "many": (b"\n\x04\x12\x02\x12\x00" * 50_001, PROTOBUF, 413, "50,000"),
    "token": (b"{}", JSON | {"authorization": "Bearer guess"}, 401, "ingest token"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_refusal_is_a_status_in_the_requests_own_encoding(case):
    content, headers, status, cause = BAD[case]
    answer = post(content=content, headers=headers)
    assert answer.status_code == status
    if headers["content-type"] == "application/json":
        assert cause in answer.json()["message"]
    else:
        assert answer.headers["content-type"] == "application/x-protobuf"
        assert cause in Status.FromString(answer.content).message


@pytest.mark.parametrize("capture", [None, True])
def test_the_content_setting_applies(capture):
    root = span(agent())
    told = [Event("ai.stream.firstChunk", {"text": "Oslo 1"}), Event("note", {"text": "Oslo 2"})]
    listed = {"wakeline.content.attributes": ("question",), "question": "Oslo 3"}
    spans = [
        copy_of(span({"ai.prompt": "Oslo 4"}, root), events=told),
        span({**chat(), **listed}, root, source="wakeline"),
        span(tool(arguments='{"city": "Oslo 5", "api_key": "hidden"}'), root),
    ]
    send(spans, [root], capture_content=capture)
    assert [f"Oslo {n}" in contents() for n in range(1, 6)] == [bool(capture)] * 5
    assert "hidden" not in contents()


def test_an_agents_own_messages_are_shown_as_a_conversation():
    asked = json.dumps([{"role": "user", "parts": [{"type": "text", "content": "Is it late?"}]}])
    send([span(agent(**{"gen_ai.input.messages": asked}))], capture_content=True)
    page = TestClient(wakeline.web.app(authorize=lambda request: "reviewer")).get("/runs/last").text
    assert "Is it late?" in page
    assert "parts&" not in page


ODD = ("", "x\0", -1, 2**63 - 1, 1.5, float("nan"), True, b"\xff", (1, 2), ("a",), {"a": {"b": 1}})


@pytest.mark.parametrize("value", ODD, ids=repr)
def test_attributes_of_any_type_are_stored_and_can_be_read(value):
    names = [name for name in vars(attr).values() if isinstance(name, str) and "." in name]
    odd = dict.fromkeys(names, value)
    root = span(odd | agent())
    events = [
        Event(
            f"wakeline.{kind}", odd | {f"wakeline.{name}": value for name in get_type_hints(data)}
        )
        for kind, data in KINDS.items()
    ]
    calls = [span(odd | each, root) for each in ({}, chat(), tool())]
    send([copy_of(each, events=events) for each in calls], [root], capture_content=True)
    trace = wakeline.get_trace("last")
    assert "support" in trace.pretty() + trace.to_json()
    assert [row.calls for row in wakeline.costs()] == [1]
    browser = TestClient(wakeline.web.app(authorize=lambda request: "reviewer"))
    steps = [f"/runs/last?step={each.id}" for each in trace.spans]
    assert {browser.get(page).status_code for page in ("/?text=x", "/costs", *steps)} == {200}
    assert wakeline.inspect("last").run.model_calls == wakeline.agent_stats("support").runs == 1


def test_spans_change_no_approval_no_limit_and_no_run_that_a_process_owns():
    wakeline.instrument()
    wakeline.set_limit("daily", per="day", cost=0.5, tool_calls=5)
    with pytest.raises(wakeline.ApprovalRequired), wakeline.agent("support") as run:
        wakeline.tool("look")(os.getpid)()
        wakeline.tool("refund", approval=True)(os.getpid)()

    def state():
        return wakeline.inspect(run.id), wakeline.list_approvals(), wakeline.list_limits()

    def claiming(run_id, parent=None):
        stated = {"wakeline.run.id": run_id, "wakeline.run.parent_id": run.id}
        return span({**agent(), "wakeline.kind": "agent", **stated}, parent)

    before, own = state(), wakeline.get_trace(run.id).spans[0]
    inside = SpanContext(int(own.trace_id, 16), int(own.id, 16), False)
    below, twins = claiming("job-1", inside), [claiming("ab" * 16), claiming("ab" * 16)]
    approving = Event("wakeline.approval.granted", {"wakeline.approval_id": before[1][0].id})
    send(
        [copy_of(span(chat(100)), context=inside), span(chat(100), inside), span(chat(100), below)],
        [copy_of(below, events=[approving]), *twins],
    )
    naming = [claiming(run.id), span({**chat(100), "wakeline.run.id": run.id})]
    assert refused(post(naming)).rejected_spans == 2
    assert state() == before
    assert [each.parent_id for each in wakeline.list_runs(agent="support")] == [None] * 4
    with wakeline.context(run_id="job-1"), wakeline.agent("support"):
        pass


def test_while_the_store_cannot_be_written_the_sender_is_told_to_try_again(monkeypatch):
    monkeypatch.setattr("wakeline.pipeline.intake.STORE_WAIT", 0.2)
    root = span(agent())
    send([span(chat(100), root)])
    with closing(sqlite3.connect(store().location)) as other:
        other.execute("BEGIN IMMEDIATE")
        for answer in post([root]), post([span(chat(50), root)]):
            assert (answer.status_code, answer.headers["retry-after"]) == (503, "2")
    send([root])
    assert [run.cost for run in wakeline.list_runs()] == [1]


@pytest.mark.contained_errors
def test_spans_that_the_store_refuses_are_reported_and_take_no_other_trace_along():
    send([span(chat(1))])
    execute(
        "CREATE TRIGGER picky BEFORE INSERT ON spans WHEN NEW.input_tokens = 13"
        " BEGIN SELECT RAISE(ABORT, 'no'); END"
    )
    told = refused(post([span(chat(13)), span(chat(99))]))
    assert told.rejected_spans == 1
    assert "could not be read or stored" in told.error_message
    assert [row.cost for row in wakeline.costs()] == [1]


def test_a_process_overrules_spans_that_took_its_runs_id_first():
    run_id = "ab" * 16
    stated = {**agent(), "wakeline.kind": "agent", "wakeline.run.id": run_id}
    send([root := span(stated, failed=True)])
    with wakeline.context(run_id=run_id), wakeline.agent("support"):
        pass
    before = wakeline.inspect(run_id)
    send([span(chat(100), root)])
    assert wakeline.inspect(run_id) == before
