"""MCP: one trace across a client and a server, and an approval for a tool that is not yours.

Needs `mcp`. The script starts a second copy of itself as the server.
"""

import asyncio
import sys

from mcp import Client, StdioServerParameters
from mcp.server.mcpserver import MCPServer

import wakeline

server = MCPServer("warehouse")


@server.tool()
def refund(order_id: str) -> str:
    """Pay an order back."""
    return f"Order {order_id} is refunded."


def approver(request: wakeline.ApprovalRequest) -> bool:
    print(f"Approving {request.tool} with {request.arguments}")
    return True


async def main() -> None:
    warehouse = StdioServerParameters(command=sys.executable, args=[__file__, "serve"])
    async with Client(warehouse) as client, wakeline.agent("support") as run:
        result = await client.call_tool("refund", {"order_id": "1234"})
    print(result.content[0].text)
    print(wakeline.get_trace(run.id).pretty())


if sys.argv[1:] == ["serve"]:
    wakeline.instrument("warehouse")
    server.run()
else:
    wakeline.instrument("support", approver=approver)
    wakeline.configure_tool("refund", approval=True)
    asyncio.run(main())
