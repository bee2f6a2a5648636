"""The MCP tools, shared by the `/mcp` endpoint and `sayso mcp`. No tool can decide an approval."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from sayso.client.clients import AsyncApproval, AsyncSayso
from sayso.client.outcome import Outcome
from sayso.client.questions import build_options_schema, build_question_body
from sayso.protocol.errors import SaysoError
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.executions import ExecutionStatus

# Many MCP clients time out a tool call after 60 s, and some after 30 s.
_MAX_WAIT_SECONDS = 50
_MAX_LIST_LENGTH = 50
WaitSeconds = Annotated[
    float, Field(ge=0, description=f"Seconds to wait for the answer, capped at {_MAX_WAIT_SECONDS}.")
]
IdempotencyKey = Annotated[
    str | None, Field(description="Send the same key when you repeat a call, to get the same request.")
]
_READ_ONLY = ToolAnnotations(read_only_hint=True)


def _build_tool_result(outcome: Outcome) -> JsonObject:
    message = (
        f"{outcome.message} Do not act yet. Call get_decision to go on waiting." if outcome.is_open else outcome.message
    )
    decision_fields = {"decision": outcome.decision, "response": outcome.response, "reason": outcome.reason}
    return {
        "id": outcome.id,
        "status": outcome.status,
        "approved": bool(outcome),
        "message": message,
        **({"args": outcome.args} if outcome else {}),
        **({"execution": outcome.execution} if outcome.execution else {}),
        **{name: text for name, text in decision_fields.items() if text},
        **outcome.answer.response_data_field,
    }


def build_server(get_client: Callable[[Context], AsyncSayso]) -> MCPServer:
    server = MCPServer("Sayso", instructions="Ask a person before a risky action. Act only if `approved` is true.")

    @contextmanager
    def use_client(ctx: Context) -> Iterator[AsyncSayso]:
        try:
            yield get_client(ctx)
        except (SaysoError, ValueError) as error:
            raise ToolError(f"{error} Nothing is approved.") from None

    async def poll_approval(client: AsyncSayso, approval_id: str, wait_seconds: float) -> JsonObject:
        return _build_tool_result(
            await client.transport.arun(client.operations.get(approval_id, min(wait_seconds, _MAX_WAIT_SECONDS)))
        )

    @server.tool()
    async def request_approval(
        ctx: Context,
        action: Annotated[str, Field(description="What you want to do, such as send_refund.")],
        args: Annotated[dict[str, Any] | None, Field(description="Exactly what you would do it with.")] = None,
        context: Annotated[str | None, Field(description="Why, in Markdown, for the reviewer.")] = None,
        editable_fields: Annotated[
            dict[str, Any] | None, Field(description='What may be changed: {"amount": {"type": "int", "max": 500}}')
        ] = None,
        idempotency_key: IdempotencyKey = None,
        wait_seconds: WaitSeconds = 25,
    ) -> dict[str, Any]:
        """Ask a person to approve an action. Act only if `approved` is true, and with the `args` that come back."""
        with use_client(ctx) as client:
            approval = await client.request(
                action,
                args,
                idempotency_key=idempotency_key,
                context_markdown=context,
                editable_fields=editable_fields or {},
            )
            return await poll_approval(client, approval.id, wait_seconds) | {"reviewUrl": approval.review_url}

    @server.tool()
    async def ask_user(
        ctx: Context,
        question: str,
        options: Annotated[list[str] | None, Field(description="The answers to choose from.")] = None,
        allow_multiple: Annotated[bool, Field(description="Whether several options can be chosen.")] = False,
        idempotency_key: IdempotencyKey = None,
        wait_seconds: WaitSeconds = 25,
    ) -> dict[str, Any]:
        """Ask a person a question. Text comes back as `response`, a choice as `responseData`. It approves nothing."""
        with use_client(ctx) as client:
            if allow_multiple and not options:
                raise ValueError("allow_multiple requires options.")
            schema = build_options_schema(options) if options else None
            if allow_multiple:
                schema = {"type": "array", "items": schema, "uniqueItems": True}
            operation = client.operations.request(build_question_body(question, schema, {}), idempotency_key)
            approval = AsyncApproval.from_response(client, await client.transport.arun(operation))
            return await poll_approval(client, approval.id, wait_seconds) | {"reviewUrl": approval.review_url}

    @server.tool(annotations=_READ_ONLY)
    async def get_decision(ctx: Context, id: str, wait_seconds: WaitSeconds = 25) -> dict[str, Any]:
        """The answer to an earlier request or question."""
        with use_client(ctx) as client:
            return await poll_approval(client, id, wait_seconds)

    @server.tool(annotations=_READ_ONLY)
    async def list_pending(ctx: Context) -> dict[str, Any]:
        """This project's newest open requests."""
        with use_client(ctx) as client:
            return {"items": await client.list()}

    @server.tool(annotations=_READ_ONLY)
    async def list_executions(ctx: Context, status: ExecutionStatus) -> dict[str, Any]:
        """This project's newest approved actions that succeeded, failed, or were started and have no result."""
        with use_client(ctx) as client:
            return {"items": await client.transport.arun(client.operations.list("all", "", _MAX_LIST_LENGTH, status))}

    @server.tool()
    async def cancel(ctx: Context, id: str, reason: str | None = None) -> dict[str, Any]:
        """Withdraw a request that is no longer needed."""
        with use_client(ctx) as client:
            return _build_tool_result(await client.cancel(id, reason))

    return server
