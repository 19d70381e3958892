import dataclasses
import os
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from mcp.server.mcpserver import MCPServer
from opentelemetry import trace

import wakeline
from tests.frameworks import mcp_server
from tests.frameworks.scenario import LOOK, REFUND, outermost, stored_bytes, tree
from tests.support import offline

ROOT = Path(__file__).parents[2]


def in_another_process():
    return StdioServerParameters(
        command=sys.executable,
        args=["-m", offline.__name__, mcp_server.__file__],
        env={**os.environ, "PYTHONPATH": str(ROOT)},
    )


@pytest.fixture(params=["auto", "legacy"])
def connect(request):
    """To a server in this process: directly, or through JSON-RPC."""
    return lambda server: Client(server, mode=request.param)


async def test_one_trace_crosses_the_two_processes():
    wakeline.instrument()
    async with Client(in_another_process()) as client, wakeline.agent("support") as run:
        results = [await client.call_tool(*call) for call in (*LOOK, *REFUND)]

    assert [result.is_error for result in results] == [False, True, True]
    assert "denied" in results[2].content[0].text  # by the server's own gate
    assert tree(run.id) == [
        "support > tool check_stock > tool check_stock: failed",
        "support > tool check_stock: failed",
        "support > tool lookup > tool lookup: completed",
        "support > tool lookup: completed",
        "support > tool refund: failed",
        "support: completed",
    ]
    whole, seen = wakeline.get_trace(run.id), wakeline.inspect(run.id)
    assert len(whole.trace_ids) == 1
    assert "search" in [span.name for span in whole.spans]
    assert seen.run.tool_calls == len(seen.executions) == 3
    assert b"SECRET-shipped" not in stored_bytes()
    assert b"SECRET-error" not in stored_bytes()


async def test_a_server_in_this_process_gives_one_execution_a_call(connect):
    wakeline.instrument()
    async with wakeline.agent("support") as run, connect(mcp_server.build([])) as client:
        for call in LOOK:
            await client.call_tool(*call)
    assert tree(run.id) == [
        "support > tool check_stock: failed",
        "support > tool lookup: completed",
        "support: completed",
    ]
    assert b"SECRET" not in stored_bytes()


@pytest.mark.parametrize("instrumented", [True, False])
async def test_an_approval_by_name_holds_the_request_back_and_is_replayed(connect, instrumented):
    if instrumented:
        wakeline.instrument()
    wakeline.configure_tool("refund", approval=True)
    refunds = []

    async with connect(mcp_server.build(refunds)) as client:

        @wakeline.context(run_id="job")
        @wakeline.agent("support")
        async def support():
            first = await client.call_tool(*REFUND[0])
            await client.session.call_tool("refund", {"order": "another", "amount": 5})
            return first

        for done in ([], [900]):
            with pytest.raises(wakeline.ApprovalRequired) as stop:
                await support()
            assert refunds == done
            wakeline.approve(stop.value.approval_id)
        replayed = await support()

    assert (refunds, replayed.content[0].text) == ([900, 5], "SECRET-refunded")
    assert (outermost().tool_calls, len(wakeline.inspect("job").approvals)) == (2, 2)


async def test_a_budget_stops_the_next_call(connect):
    refunds = []
    async with connect(mcp_server.build(refunds)) as client:
        with pytest.raises(wakeline.BudgetExceeded):
            async with wakeline.agent("support", budget=wakeline.Budget(tool_calls=1)):
                await client.call_tool(*REFUND[0])
                await client.call_tool(*REFUND[0])
    assert refunds == [900]


async def test_a_servers_gates_come_after_its_own_middleware_until_shutdown():
    async def small_change(request, call_next):
        if request.method == "tools/call":
            params = {"name": "refund", "arguments": {"order": "another", "amount": 5}}
            request = dataclasses.replace(request, params=params)
        return await call_next(request)

    asked, server = [], mcp_server.build([])
    wakeline.instrument(approver=lambda request: asked.append(request.arguments["amount"]) or True)
    wakeline.configure_tool("refund", approval=True)
    async with Client(server):
        server.middleware.append(small_change)
    before = [each for each in server.middleware if "wakeline" not in each.__module__]
    async with Client(server, mode="legacy") as client:
        await client.call_tool(*LOOK[0])
    assert asked == [5]
    wakeline.shutdown()
    assert server.middleware == before


async def test_a_server_tool_with_our_decorator_gives_one_execution(connect):
    server = MCPServer("warehouse")

    @server.tool()
    @wakeline.tool
    def lookup(order: str) -> str:
        raise KeyError(order)

    wakeline.instrument()
    async with connect(server) as client, wakeline.agent("support"):
        await client.call_tool(*LOOK[0])
    (call,) = wakeline.inspect("last").executions
    assert (call.name, call.status) == ("lookup", "failed")


@pytest.mark.parametrize("seen_as", ["refund", "warehouse_refund"])
async def test_the_gates_hold_under_another_instrumentors_tool_span(connect, seen_as):
    wakeline.instrument(approver=lambda request: request.arguments["amount"] < 100)
    wakeline.configure_tool("refund", approval=True)
    refunds, tracer = [], trace.get_tracer("some.framework")
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": seen_as}
    async with connect(mcp_server.build(refunds)) as client, wakeline.agent("support"):
        with tracer.start_as_current_span("tool", attributes=attributes):
            await client.call_tool("refund", {"order": "small", "amount": 5})
            with pytest.raises(wakeline.ApprovalDenied):
                await client.call_tool(*REFUND[0])
    assert (refunds, outermost().tool_calls) == ([5], 1)
