"""The stdio servers of the proxy benchmark: `echo`, or `fastmcp` or `primarypath` followed by an upstream's command.

The two peers run in an environment of their own, so each function imports what it needs.
"""

import asyncio
import os
import sys


def serve_echo():
    from mcp.server.mcpserver import MCPServer

    server = MCPServer("echo", log_level="ERROR")

    @server.tool()
    async def echo(text: str) -> str:
        """Return the text."""
        return text

    @server.tool()
    async def store(payload: dict) -> None:
        """Discard the payload."""

    server.run()


def serve_fastmcp(command, *args):
    from fastmcp.client.transports import StdioTransport
    from fastmcp.server import create_proxy

    create_proxy(StdioTransport(command, list(args))).run(show_banner=False, log_level="ERROR")


def serve_primary_path(command, *args):
    from mcp import Client, StdioServerParameters
    from mcp.server.stdio import stdio_server
    from primarypath_client import AsyncPrimaryPathClient
    from primarypath_mcp import ApprovalGateway, GatePolicy

    async def serve_gateway():
        api = AsyncPrimaryPathClient(os.environ["PEER_URL"], os.environ["PEER_TOKEN"])
        async with Client(StdioServerParameters(command=command, args=list(args))) as upstream:
            server = ApprovalGateway(upstream, api, "run-1", GatePolicy({"echo": False}, default=True)).server
            async with stdio_server() as streams:
                await server.run(*streams, server.create_initialization_options())

    asyncio.run(serve_gateway())


if __name__ == "__main__":
    {"echo": serve_echo, "fastmcp": serve_fastmcp, "primarypath": serve_primary_path}[sys.argv[1]](*sys.argv[2:])
