"""Tests of the TypeScript client, as packaged by `npm pack`."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.instance import assert_json_response, build_environment
from harness.programs import get_tool_directory
from harness.waiting import wait_until
from sayso.protocol.errors import BadSignature
from sayso.protocol.signatures import attach_claim, generate_resume_secret, verify_claim

DATA = {"approved": True, "args": {"9": 2, "10": 1e-7, "😀": 1e21, "\uffff": 50.0}, "note": "Zoë\n東京"}


@pytest.fixture(autouse=True)
def _require_tools():
    """Skip here if a tool is missing, because `pytest.skip` in a worker thread would not end the test."""
    get_tool_directory("servers"), get_tool_directory("mastra")


def run_node(body, /, **values):
    """Run `body` as an async JavaScript function with `values` in scope. Return its result or its error code."""
    script = f"""
        import * as sayso from "sayso-client";
        const {{ {", ".join(values)} }} = {json.dumps(values)};
        console.log(JSON.stringify(await (async () => {{ {body} }})().catch((error) => error.code ?? error.stack)));
    """
    command = [get_tool_directory("servers") / "bin/node", "--input-type=module", "-e", script]
    return json.loads(
        subprocess.check_output(command, cwd=get_tool_directory("mastra"), env=build_environment(), timeout=60)
    )


@pytest.mark.parametrize(
    ("change", "expected", "is_valid"),
    [
        ({}, {"runId": "run", "stepId": "pay"}, True),
        ({"approved": False}, {"runId": "run"}, False),
        ({"hitly": None}, {"runId": "run"}, False),
        ({}, {"runId": "other"}, False),
        ({}, {"runId": "run", "stepId": "other"}, False),
        ({}, {"runId": "run", "now": 2**40}, False),
    ],
)
def test_typescript_and_python_agree_on_claim_validity(change, expected, is_valid):
    secret = generate_resume_secret()
    data = attach_claim(secret, DATA, "run", "pay", "apr_1") | change
    result = run_node("return sayso.verifyClaim(secret, data, expected)", secret=secret, data=data, expected=expected)
    assert (result != "bad_signature") == is_valid
    options = {"run_id": expected["runId"], "step_id": expected.get("stepId"), "now": expected.get("now")}
    if is_valid:
        assert verify_claim(secret, data, **options).items() >= result.items()
    else:
        with pytest.raises(BadSignature):
            verify_claim(secret, data, **options)


def test_verify_callback_rejects_modified_body(owner, project, origin):
    owner.decide(approval_id := project.create_approval(resumeUrl=origin.url), "reject", reason="Zürich")
    callback = origin.wait_for_successful_request(approval_id)
    values = {"secret": project.resume_secret, "headers": dict(callback.headers)}
    script = "return sayso.verifyCallback(secret, body, headers)"
    assert run_node(script, body=callback.content.decode(), **values) == callback.json
    assert run_node(script, body=callback.content.decode().replace("reject", "accept"), **values) == "bad_signature"


def test_request_uses_active_span_and_consume_succeeds_once(instance, owner, project):
    program = """
        const { context, trace } = await import("@opentelemetry/api");
        const { AsyncLocalStorageContextManager } = await import("@opentelemetry/context-async-hooks");
        context.setGlobalContextManager(new AsyncLocalStorageContextManager().enable());
        const request = () => sayso.requestApproval(connection, { action: { name: "deploy" } });
        const { id } = await context.with(trace.setSpanContext(context.active(), span), request);
        const { approved } = await sayso.waitForDecision(connection, id);
        return [approved, await sayso.consumeApproval(connection, id), await sayso.consumeApproval(connection, id)];
    """
    connection, span = (
        {"apiUrl": instance.url + "/", "apiKey": project.secret},
        {"traceId": "a" * 32, "spanId": "b" * 16},
    )
    with ThreadPoolExecutor() as pool:
        result_future = pool.submit(run_node, program, connection=connection, span=span)
        approval_id = wait_until(lambda: assert_json_response(project.get("/inbox"))["items"])[0]["id"]
        owner.decide(approval_id)
        assert result_future.result() == [True, True, False]
    assert owner.get_approval(approval_id)["envelope"].items() >= span.items()
    assert (
        run_node("return sayso.requestApproval(connection, {})", connection=connection | {"apiKey": "wrong"})
        == "unauthenticated"
    )


def test_gate_works_with_key_bound_to_agent(instance, owner, project):
    billing, support = (project.add_key(agentId=agent_id) for agent_id in ("billing", "support"))
    project.set_rules(('agentId == "billing"', {"decide": "accept"}))
    program = """
        const options = { name: "double", agentId: "support", ...connection };
        const double = sayso.requireApproval(({ amount }) => amount * 2, options);
        const result = await double({ amount: 21 });
        await sayso.flushResults();
        return [result, await sayso.consumeApproval(connection, otherId).catch((error) => error.code)];
    """
    connection = {"apiUrl": instance.url, "apiKey": billing.secret}
    assert run_node(program, connection=connection, otherId=support.create_approval()) == [42, "not_found"]
    [summary] = assert_json_response(billing.get("/inbox", scope="all"))["items"]
    approval = owner.get_approval(summary["id"])
    assert (approval["envelope"]["agentId"], approval["execution"]["status"]) == ("billing", "succeeded")
