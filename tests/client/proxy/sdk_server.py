"""A server on the official Python SDK, which speaks revision 2026-07-28. With a port in argv[1], it serves HTTP."""

import os
import sys
from pathlib import Path
from typing import Annotated

import anyio
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from pydantic import BaseModel, Field

server = MCPServer("refunds", log_level="ERROR")


class Confirmation(BaseModel):
    name: str


def ask_for_name() -> Elicit[Confirmation]:
    return Elicit("Who is asking?", Confirmation)


@server.tool()
def refund(
    region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})],
    confirmation: Annotated[Confirmation, Resolve(ask_for_name)],
) -> str:
    """Refund an order."""
    return f"{confirmation.name} in {region}"


@server.tool()
def get_authorization(ctx: Context) -> str:
    return ctx.headers["authorization"]


@server.tool()
async def wait(ctx: Context, marker_path: str) -> str:
    try:
        await ctx.report_progress(1)
        await anyio.sleep_forever()
    finally:
        Path(marker_path).touch()  # noqa: ASYNC240


@server.tool()
def crash() -> str:
    os._exit(1)


if sys.argv[1:]:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
