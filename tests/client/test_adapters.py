import asyncio
import subprocess
import sys

import pytest

from harness.instance import assert_json_response, build_environment
from harness.waiting import find_free_port
from sayso import Sayso, Unreachable
from tests.client import frameworks


@pytest.fixture(params=["LangChain", "OpenAi", "PydanticAi"])
def framework(request):
    frameworks.refunds.clear()
    return getattr(frameworks, request.param)


def run_agent(agent, prompt):
    if hasattr(agent, "run_to_completion"):
        return asyncio.run(agent.run_to_completion(prompt))
    return asyncio.run(agent.resume(asyncio.run(agent.start(prompt))))


@pytest.mark.parametrize(
    ("verdict", "expected_text"),
    [("reject", "rejected"), ("ignore", "dismissed"), ("close", "cancelled"), ("expire", "in time")],
)
def test_unapproved_tool_does_not_run_and_model_receives_reason(
    framework, client, decide_in_background, verdict, expected_text
):
    decide_in_background(verdict)
    assert (expected_text in run_agent(framework(client), "[120]"), frameworks.refunds) == (True, [])


def test_tool_does_not_run_when_server_is_unreachable(framework):
    agent = framework(Sayso(f"http://127.0.0.1:{find_free_port()}", "key", retry_seconds=0))
    if framework is frameworks.LangChain:  # `resume_command` leaves the thread interrupted.
        with pytest.raises(Unreachable):
            run_agent(agent, "[120]")
    else:
        assert "approval could not be obtained" in run_agent(agent, "[120]")
    assert frameworks.refunds == []


def test_edited_args_are_used_and_reported_to_model(framework, client, decide_in_background):
    decide_in_background("edit", editedArgs={"amount": 60})
    assert ("arguments" in run_agent(framework(client), "[120]"), frameworks.refunds) == (True, [("OR-123", 60)])


def test_run_resumed_twice_in_another_process_executes_tool_once(framework, client, owner, project, settings, tmp_path):
    command = [sys.executable, frameworks.__file__, framework.__name__, tmp_path / "run"]
    subprocess.run(command, env=build_environment(**settings, LANGSMITH_TRACING="false"), check=True, timeout=90)
    small_refund_id, large_refund_id = (
        approval["id"] for approval in assert_json_response(project.get("/inbox"))["items"]
    )
    assert_json_response(owner.decide(large_refund_id, "edit", editedArgs={"amount": 60}))
    assert_json_response(owner.decide(small_refund_id, "reject", reason="Use the Zürich account"))

    first_output, second_output = (
        asyncio.run(framework(client).resume((tmp_path / "run").read_bytes())) for _ in range(2)
    )

    assert repr(frameworks.refunds) == "[('OR-123', 60)]"
    assert all(
        expected_text in first_output for expected_text in ("arguments", "Refunded 60", "Use the Zürich account")
    )
    assert (
        "already approved and used" in second_output,
        len(assert_json_response(project.get("/inbox"))["items"]),
    ) == (True, 2)
