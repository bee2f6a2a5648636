import asyncio
import sys
from contextlib import asynccontextmanager

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from harness.instance import build_environment


@pytest.fixture(params=["http", "stdio"])
def connect(request, instance, project, settings):
    @asynccontextmanager
    async def open_client():
        async with httpx2.AsyncClient(headers={"Authorization": f"Bearer {project.secret}"}, timeout=60) as http:
            stdio = StdioServerParameters(
                command=sys.executable, args=["-m", "sayso", "mcp"], env=build_environment(**settings)
            )
            transport = (
                stdio if request.param == "stdio" else streamable_http_client(f"{instance.url}/mcp", http_client=http)
            )
            async with Client(transport) as client:
                yield client

    return open_client


def test_mcp_tools_work_and_cannot_decide_or_access_other_projects(connect, instance, project, decide_in_background):
    other_project_approval_id = instance.create_project().create_approval()

    async def run_session():
        async with connect() as client:

            async def call_tool(tool, **arguments):
                result = await client.call_tool(tool, arguments)
                return result.content[0].text if result.is_error else result.structured_content

            names = {tool.name for tool in (await client.list_tools()).tools}
            assert names == {
                "request_approval",
                "ask_user",
                "get_decision",
                "list_pending",
                "list_executions",
                "cancel",
            }

            refund = {"action": "send_refund", "args": {"amount": 120}, "editable_fields": {"amount": {"type": "int"}}}
            approval = await call_tool("request_approval", **refund, wait_seconds=0)
            assert (approval["status"], approval["approved"]) == ("pending", False)
            assert [summary["id"] for summary in (await call_tool("list_pending"))["items"]] == [approval["id"]]
            decide_in_background("edit", editedArgs={"amount": 60})
            assert (await call_tool("get_decision", id=approval["id"])).items() >= {
                "approved": True,
                "args": {"amount": 60},
            }.items()

            project.post(f"/approvals/{approval['id']}/result", {"status": "failed"})
            [failure] = (await call_tool("list_executions", status="failed"))["items"]
            assert (await call_tool("get_decision", id=failure["id"]))["execution"] == {"status": "failed"}
            assert await call_tool("list_executions", status="succeeded") == {"items": []}

            decide_in_background("reject", reason="Use the Zürich account")
            assert "Use the Zürich account" in (await call_tool("request_approval", **refund))["message"]
            decide_in_background("respond", response="The blue one")
            assert (await call_tool("ask_user", question="Which?")).items() >= {
                "response": "The blue one",
                "approved": False,
            }.items()

            for answer, allow_multiple in (("red", False), (["red", "blue"], True)):
                decide_in_background("respond", responseData=answer)
                arguments = {"question": "Which?", "options": ["red", "blue"], "allow_multiple": allow_multiple}
                assert (await call_tool("ask_user", **arguments))["responseData"] == answer

            question = await call_tool("ask_user", question="Which?", wait_seconds=0)
            assert (await call_tool("cancel", id=question["id"]))["status"] == "cancelled"
            for tool in ("get_decision", "cancel"):
                assert "no such approval" in await call_tool(tool, id=other_project_approval_id)

    asyncio.run(run_session())
