"""A gate by name holds where a client calls the function, and says so where it cannot hold."""

import sys
from types import ModuleType

import pytest

import wakeline
from tests.support import providers
from tests.support.providers import CLAUDE, GEMINI, GPT, Server

HELLO = [{"role": "user", "content": "Hello"}]
REFUND = [("refund", {"order": "A-17"})]


def offer(*names):
    return [{"type": "function", "function": {"name": name}} for name in names]


def converse(run_tool=lambda: "refunded", tools=None):
    server = Server(providers.chat_reply(tool_calls=REFUND), providers.chat_reply())
    create = server.openai().chat.completions.create
    asked = create(model=GPT, messages=HELLO, tools=tools or offer("refund")).choices[0].message
    result = {"role": "tool", "tool_call_id": asked.tool_calls[0].id, "content": run_tool()}
    create(model=GPT, messages=[*HELLO, asked, result])
    return [*HELLO, asked, result]


def said(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "wakeline"]


def escalations(run):
    return [
        (each.source, "'refund'" in each.reason) for each in wakeline.inspect(run.id).escalations
    ]


def test_a_result_that_passed_no_gate_warns_escalates_and_marks_the_run(caplog):
    wakeline.instrument()
    wakeline.configure_tool("refund", approval=True)
    with wakeline.agent("support") as run:
        converse()
    assert escalations(run) == [("gate", True)]
    assert ["no gate saw the call" in text for text in said(caplog)] == [True]
    root = wakeline.get_trace(run.id).spans[0]
    assert list(root.attributes["wakeline.run.missed_gates"]) == ["refund"]


def test_a_call_that_one_run_gated_does_not_cover_anothers(caplog):
    wakeline.instrument(approver=lambda _: True)
    refund = wakeline.tool("refund", approval=True)(lambda: "refunded")
    with wakeline.agent("support") as gated:
        history = converse(refund)
    with wakeline.agent("support") as going_on:
        Server(providers.chat_reply()).openai().chat.completions.create(model=GPT, messages=history)
    converse(refund)  # outside any run
    assert (escalations(gated), escalations(going_on), said(caplog)) == ([], [], [])
    with wakeline.agent("support") as missed:
        converse(refund.__wrapped__)
    assert escalations(missed) == [("gate", True)]


def test_a_result_is_noticed_in_a_conversation_that_the_server_keeps():
    wakeline.instrument()
    wakeline.configure_tool("refund", approval=True)
    server = Server(providers.response_reply(tool_calls=REFUND), providers.response_reply())
    create = server.openai().responses.create
    with wakeline.agent("support") as run:
        reply = create(model=GPT, input="Hello", tools=[{"type": "function", "name": "refund"}])
        result = {"type": "function_call_output", "call_id": reply.output[-1].call_id, "output": ""}
        create(model=GPT, input=[result], previous_response_id=reply.id)
    assert escalations(run) == [("gate", True)]


def test_a_name_that_matches_no_tool_is_reported_once(caplog):
    wakeline.instrument()
    wakeline.configure_tool("refunds", approval=True)
    wakeline.configure_tool("lookup", approval=True)
    for _ in range(2):
        with wakeline.agent("support"):
            converse(tools=offer("refund"))
            converse(tools=offer("lookup"))
    (warning,) = [text for text in said(caplog) if "has matched no tool" in text]
    assert warning.startswith("configure_tool('refunds') has matched no tool")
    assert warning.endswith("Did you mean 'refund'?")


@pytest.mark.parametrize("imported", ["before", "after"])
def test_a_gate_beside_a_framework_that_is_not_followed_is_reported(imported, monkeypatch, caplog):
    wakeline.instrument()
    if imported == "before":
        monkeypatch.setitem(sys.modules, "haystack", ModuleType("haystack"))
    wakeline.configure_tool("wire", approval=True)
    if imported == "after":
        monkeypatch.setitem(sys.modules, "haystack", ModuleType("haystack"))
        Server(providers.chat_reply()).openai().chat.completions.create(model=GPT, messages=HELLO)
    assert "The gate on the tool 'wire' does not hold in haystack" in caplog.text


async def through_gemini(function, is_async):
    server = Server(providers.gemini_reply(tool_calls=REFUND), providers.gemini_reply())
    client, request = server.gemini(), {"contents": "Hello", "config": {"tools": [function]}}
    if is_async:
        await client.aio.models.generate_content(model=GEMINI, **request)
    else:
        client.models.generate_content(model=GEMINI, **request)
    return server


async def through_anthropic(function, is_async, decorate=lambda tool: tool):
    anthropic = pytest.importorskip("anthropic")
    runners = pytest.importorskip("anthropic.lib.tools._beta_runner")
    if not hasattr(runners.BaseSyncToolRunner, "_run_tool"):
        pytest.skip("this release's runner is not followed")
    server = Server(providers.message_reply(tool_calls=REFUND), providers.message_reply())
    request = {"model": CLAUDE, "max_tokens": 9, "messages": HELLO}

    async def refund(order: str) -> str:
        return function(order)

    if is_async:
        tools = [decorate(anthropic.beta_async_tool(refund))]
        await (
            server.async_anthropic().beta.messages.tool_runner(tools=tools, **request).until_done()
        )
    else:
        tools = [decorate(anthropic.beta_tool(function))]
        server.anthropic().beta.messages.tool_runner(tools=tools, **request).until_done()
    return server


def refund_into(ran):
    def refund(order: str) -> str:
        """Pay an order back."""
        ran.append(order)
        return "refunded"

    return refund


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("through", [through_gemini, through_anthropic])
async def test_a_gate_by_name_holds_where_a_client_calls_the_function(through, is_async, caplog):
    wakeline.instrument()
    wakeline.configure_tool("refund", approval=True)
    ran = []
    with pytest.raises(wakeline.ApprovalRequired) as stop, wakeline.agent("support"):
        await through(refund_into(ran), is_async)
    assert (wakeline.approve(stop.value.approval_id).arguments, ran) == (REFUND[0][1], [])
    with wakeline.context(run_id=stop.value.run_id), wakeline.agent("support") as run:
        server = await through(refund_into(ran), is_async)
    assert (ran, "refunded" in str(server.bodies[-1]), escalations(run)) == (["A-17"], True, [])
    assert (said(caplog), wakeline.inspect(run.id).run.tool_calls) == ([], 1)


async def test_a_decorator_holds_above_anthropics():
    ran = []
    with pytest.raises(wakeline.ApprovalRequired), wakeline.agent("support"):
        await through_anthropic(refund_into(ran), False, wakeline.tool(approval=True))
    assert ran == []
