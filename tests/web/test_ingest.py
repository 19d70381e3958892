import gzip
import json
import os

import httpx2
import pytest
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace.export import SpanExportResult
from starlette.testclient import TestClient

import wakeline
from tests.pipeline.spans import DAYS_AGO, PRICES, agent, chat, span, tool
from tests.web.server import INGEST_TOKEN, TOKEN, serving

BEARER = {"authorization": f"Bearer {INGEST_TOKEN}"}
PROTOBUF = {"content-type": "application/x-protobuf"}


@pytest.fixture
def post():
    def post(spans=(), headers=PROTOBUF, content=None, **options):
        app = wakeline.web.app(authorize=str, ingest_token=INGEST_TOKEN, prices=PRICES, **options)
        body = encode_spans(spans).SerializeToString() if content is None else content
        answer = TestClient(app).post("/v1/traces", content=body, headers=BEARER | headers)
        wakeline.flush()
        return answer

    return post


def test_a_real_exporters_batches_make_one_run_though_they_come_apart_and_twice():
    root = span(agent())
    with serving(WAKELINE_PRICES=json.dumps(PRICES)) as url:
        exporter = OTLPSpanExporter(
            f"{url}/v1/traces", headers=BEARER, compression=Compression.Gzip
        )
        calls = [span(chat(100), root), span(tool(), root)]
        for batch in calls, [root], calls:
            assert exporter.export(batch) is SpanExportResult.SUCCESS
        for wrong in {}, {"authorization": f"Bearer {TOKEN}"}:
            assert (
                httpx2.post(f"{url}/v1/traces", headers=wrong, trust_env=False).status_code == 401
            )
    [run] = wakeline.list_runs()
    assert (run.cost, run.model_calls, run.tool_calls) == (1, 1, 1)


def test_json_has_hex_ids_and_numbers_in_either_form(post):
    def said(**values):
        return [{"key": f"gen_ai.{k.replace('__', '.')}", "value": v} for k, v in values.items()]

    times = {"startTimeUnixNano": str(DAYS_AGO), "endTimeUnixNano": DAYS_AGO + 10**9}
    root = {"traceId": "AB" * 16, "spanId": "cd" * 8, "parentSpanId": "", "kind": 1, **times}
    call = {**root, "spanId": "ef" * 8, "parentSpanId": "CD" * 8, "newField": 1}
    root["attributes"] = said(operation__name={"stringValue": "invoke_agent"})
    call["attributes"] = said(
        operation__name={"stringValue": "chat"},
        request__model={"stringValue": "m"},
        usage__input_tokens={"intValue": "100"},
        usage__output_tokens={"intValue": 1},
    )
    spans = [{**root, "name": "invoke_agent desk"}, call, {**call, "spanId": "00" * 8}]
    body = json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})
    answer = post(content=body, headers={"content-type": "application/json; charset=utf-8"})
    assert answer.json()["partialSuccess"]["rejectedSpans"] == "1"
    [run] = wakeline.list_runs()
    assert (run.agent, run.trace_id, run.cost) == ("desk", "ab" * 16, 1)


@pytest.mark.parametrize(
    ("content", "headers", "status"),
    [
        (b"", PROTOBUF, 200),
        (b"\xff\xff", PROTOBUF, 400),
        (b"[1]", {"content-type": "application/json"}, 400),
        (b"[" * 100_000, {"content-type": "application/json"}, 400),
        (b"{}", {"content-type": "text/plain"}, 415),
        (b"no gzip", PROTOBUF | {"content-encoding": "gzip"}, 400),
        (bytes(33 << 20), PROTOBUF, 413),
        (gzip.compress(bytes(33 << 20), 1), PROTOBUF | {"content-encoding": "gzip"}, 413),
    ],
    ids=["empty", "garbage", "array", "deep", "type", "not zipped", "large", "bomb"],
)
def test_what_is_no_request_is_refused(post, content, headers, status):
    assert post(content=content, headers=headers).status_code == status


@pytest.mark.parametrize("capture", [None, True])
def test_the_content_setting_applies(post, capture):
    root = span(agent())
    post([root, span(tool(arguments='{"city": "Oslo"}'), root)], capture_content=capture)
    assert ("Oslo" in wakeline.get_trace("last").to_json()) is bool(capture)


def test_spans_cannot_change_or_claim_a_run_that_a_process_owns(post):
    wakeline.instrument()
    with pytest.raises(wakeline.ApprovalRequired), wakeline.agent("support") as run:
        wakeline.tool("refund", approval=True)(os.getpid)()
    before = wakeline.inspect(run.id)

    def claiming(run_id):
        stated = {"wakeline.run.id": run_id, "wakeline.run.parent_id": run.id}
        return span({**agent(), "wakeline.kind": "agent", **stated})

    fake = claiming(run.id)
    stray = span({**chat(100), "wakeline.run.id": run.id})
    post([fake, span(chat(100), fake), stray, claiming("job-1")])
    assert wakeline.inspect(run.id) == before
    assert len(wakeline.list_runs()) == 3
    with wakeline.context(run_id="job-1"), wakeline.agent("support"):
        pass
