"""A warehouse's MCP server. Run as a script, it speaks over stdio and is traced itself."""

from mcp.server.mcpserver import MCPServer

import wakeline


def build(refunds):
    server = MCPServer("warehouse")

    @server.tool()
    def lookup(order: str) -> str:
        """Find an order."""
        with wakeline.phase("search"):
            return "SECRET-shipped"

    @server.tool()
    def check_stock(item: str) -> str:
        """Count an item."""
        raise LookupError("none of SECRET-error is left")

    @server.tool()
    def refund(order: str, amount: int) -> str:
        """Pay an order back."""
        refunds.append(amount)
        return "SECRET-refunded"

    return server


if __name__ == "__main__":
    wakeline.instrument("warehouse", approver=lambda request: False)
    wakeline.configure_tool("refund", approval=True)
    build([]).run()
