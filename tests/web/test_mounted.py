"""Inside a user's own app, which has its own login and traces to another store."""

from contextlib import suppress

import pytest
from fastapi import FastAPI
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from starlette.applications import Starlette
from starlette.responses import RedirectResponse
from starlette.testclient import TestClient

import wakeline
from tests.pipeline.spans import agent, span

PREFIX = "/internal/agent ops"


def by_header(request):
    return request.headers.get("x-user")


async def by_login(request):
    await request.body()  # as a check of a form would
    return request.headers.get("x-user") or RedirectResponse("/login", 303)


def ask(name):
    with suppress(wakeline.ApprovalRequired), wakeline.agent(name) as run:
        wakeline.tool("refund", approval=True)(lambda amount: None)(120)
    return run.id, wakeline.inspect(run.id).pending_approvals[0].id


@pytest.mark.parametrize(
    ("framework", "authorize", "refusal"), [(Starlette, by_header, 403), (FastAPI, by_login, 303)]
)
def test_their_name_goes_on_each_decision_in_the_store_that_was_named(
    framework, authorize, refusal
):
    wakeline.instrument(store="agents.db")
    (first, approved), (second, denied) = ask("first"), ask("second")
    wakeline.instrument(store="own.db")
    host = framework()
    host.mount(PREFIX, wakeline.web.app("agents.db", authorize=authorize, ingest_token="spans"))

    with TestClient(host, follow_redirects=False) as client:

        def post(user, path, **form):
            answer = client.post(PREFIX + path, data=form, headers={"x-user": user})
            assert answer.status_code == 303
            assert answer.headers["location"].startswith("/internal/agent%20ops/")

        stranger = client.post(f"{PREFIX}/approvals/{denied}", data={"decision": "approve"})
        assert stranger.status_code == refusal
        assert approved in client.get(f"{PREFIX}/approvals", headers={"x-user": "clerk"}).text
        post("clerk", f"/approvals/{approved}", decision="approve", by="someone else")
        post("auditor", f"/approvals/{denied}", decision="deny")
        post("auditor", f"/runs/{second}/abort")
        post("on-call", "/costs/switches", kind="tool", name="refund")
        post("clerk", f"/runs/{first}/outcome", outcome="pass")
        sent = client.post(
            f"{PREFIX}/v1/traces",
            content=encode_spans([span(agent("third"))]).SerializeToString(),
            headers={"authorization": "Bearer spans", "content-type": "application/x-protobuf"},
        )
        assert sent.status_code == 200

    assert wakeline.list_runs() == wakeline.list_disabled() == []
    wakeline.instrument(store="agents.db")
    asked = wakeline.list_approvals(status=None)
    decided = {each.id: (each.status, each.decision.by) for each in asked}
    assert decided == {approved: ("approved", "clerk"), denied: ("denied", "auditor")}
    assert "auditor" in wakeline.inspect(second).run.reason
    assert [switch.by for switch in wakeline.list_disabled()] == ["on-call"]
    assert wakeline.inspect(first).outcome.passed
    assert len(wakeline.list_runs(agent="third")) == 1


@pytest.mark.parametrize(("read_only", "switches"), [("false", 1), ("True", 0)])
def test_read_only_given_as_text_is_read_as_a_word(read_only, switches):
    wakeline.instrument()
    app = wakeline.web.app(authorize=lambda _: "ann", read_only=read_only)
    client = TestClient(app, headers={"origin": "http://testserver"})
    client.post("/costs/switches", data={"kind": "tool", "name": "pay"})
    assert len(wakeline.list_disabled(history="no")) == switches
    assert wakeline.Budget(shared="false").shared is False
