"""The official clients and real servers, through the proxy."""

import asyncio
import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from mcp import Client, StdioServerParameters, types

from harness.instance import assert_json_response, build_environment
from harness.programs import get_tool_directory
from harness.waiting import find_free_port, is_listening, wait_until
from tests.client.proxy.raw_client import (
    ACCEPT_ALL,
    PROXY_COMMAND,
    STATELESS_META,
    get_text,
    list_approval_ids,
    wait_for_execution,
    wait_for_pending_id,
)

SDK_SERVER_COMMAND = [sys.executable, str(Path(__file__).with_name("sdk_server.py"))]
CALLS = [
    ("echo", {"message": 'Zürich \u2028 "😀"\r\n'}),
    ("get-sum", {"a": 1.5, "b": 2}),
    ("get-sum", {"a": "invalid"}),
    ("get-tiny-image", {}),
    ("get-structured-content", {"location": "Chicago"}),
    ("get-annotated-message", {"messageType": "error"}),
    ("trigger-sampling-request", {"prompt": "Hello"}),
    ("trigger-elicitation-request", {}),
]
# The server has no option for its address.
BIND_TO_LOOPBACK = (
    "data:text/javascript,import {Server} from 'node:net'; const listen = Server.prototype.listen;"
    "Server.prototype.listen = function (port, callback) { return listen.call(this, port, '127.0.0.1', callback) }"
)


def build_node_command(package, *node_options):
    script = get_tool_directory("mcp-node") / "node_modules/@modelcontextprotocol" / package / "dist/index.js"
    return [str(get_tool_directory("servers") / "bin/node"), *node_options, str(script)]


@contextmanager
def serve_http(command, port):
    with subprocess.Popen(command, env=build_environment(PORT=str(port)), stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(lambda: is_listening(port), 60)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            process.kill()


def connect_client(command, settings, **options):
    async def sample(_context, params):
        content = types.TextContent(type="text", text=f"Sampled {params.messages[0].content.text}")
        return types.CreateMessageResult(model="scripted", role="assistant", content=content)

    async def elicit(_context, _params):
        return types.ElicitResult(action="accept", content={"name": "Ada"})

    server = StdioServerParameters(
        command=command[0], args=command[1:], env=build_environment(**settings, no_proxy="*")
    )
    return Client(server, sampling_callback=sample, elicitation_callback=elicit, **options)


def initialize_session(client, version):
    client_info = {"name": "test", "version": "1"}
    response = client.request("initialize", protocolVersion=version, capabilities={}, clientInfo=client_info)
    assert response["result"]["protocolVersion"] == version
    client.send(method="notifications/initialized")


def test_python_client_gets_the_same_results_directly_and_through_both_transports(settings, project):
    async def exercise_server(command):
        async with connect_client(command, settings) as client:
            results = [await client.list_prompts(), await client.list_resources(), await client.list_tools()]
            results.append(await client.get_prompt("args-prompt", {"city": "Zürich"}))
            results.append(await client.read_resource(results[1].resources[0].uri))
            results += [await client.call_tool(name, args) for name, args in CALLS]
            return [result.model_dump() for result in results]

    project.set_rules(ACCEPT_ALL)
    command = build_node_command("server-everything")
    http_command = [*build_node_command("server-everything", "--import", BIND_TO_LOOPBACK), "streamableHttp"]
    expected = asyncio.run(exercise_server(command))
    assert "Sampled" in str(expected[-2])
    assert "Ada" in str(expected[-1])
    assert asyncio.run(exercise_server([*PROXY_COMMAND, "--", *command])) == expected
    with serve_http(http_command, find_free_port()) as url:
        assert asyncio.run(exercise_server([*PROXY_COMMAND, "--upstream", url])) == expected
    statuses = [wait_for_execution(project, approval_id)["status"] for approval_id in list_approval_ids(project)]
    assert statuses == ["failed" if args == {"a": "invalid"} else "succeeded" for _, args in CALLS] * 2


def test_typescript_clients_get_the_same_results_directly_and_through_the_proxy(settings, project):
    project.set_rules(ACCEPT_ALL)
    command = build_node_command("server-everything")
    commands = [command, [*PROXY_COMMAND, "--", *command]]
    output = subprocess.check_output(
        [command[0], "--input-type=module", "-e", Path(__file__).with_name("client.mjs").read_text()],
        cwd=get_tool_directory("mcp-node"),
        env=build_environment(**settings, COMMANDS=json.dumps(commands), CALLS=json.dumps(CALLS)),
        timeout=120,
    )
    for direct_results, proxied_results in json.loads(output):
        assert "Sampled" in str(direct_results)
        assert proxied_results == direct_results
    statuses = [wait_for_execution(project, approval_id)["status"] for approval_id in list_approval_ids(project)]
    assert (len(statuses), statuses.count("failed")) == (2 * len(CALLS) + 1, 2)


def test_upstream_process_gets_no_sayso_variable(start_proxy):
    client = start_proxy("--allow=get-env", command=build_node_command("server-everything"), SAYSO_TOKEN="t", OTHER="1")
    initialize_session(client, "2025-03-26")
    environment = json.loads(get_text(client.call("get-env")))
    assert environment["OTHER"] == "1"
    assert not [name for name in environment if name.startswith("SAYSO_")]


def test_filesystem_server_writes_only_the_edited_content(start_proxy, owner, project, tmp_path):
    client = start_proxy(command=[*build_node_command("server-filesystem"), tmp_path])
    initialize_session(client, "2025-06-18")
    path = tmp_path / "note.txt"
    request_id = client.start_call("write_file", {"path": str(path), "content": "proposed"})
    assert_json_response(owner.decide(wait_for_pending_id(project), "reject"))
    assert client.wait_for_response(request_id)["result"]["isError"]
    assert not path.exists()
    request_id = client.start_call("write_file", {"path": str(path), "content": "proposed"})
    assert_json_response(owner.decide(wait_for_pending_id(project), "edit", editedArgs={"content": "edited"}))
    assert "A person changed" in get_text(client.wait_for_response(request_id))
    assert path.read_text() == "edited"


def test_git_server_stages_only_the_approved_file(start_proxy, owner, project, tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    for name in ("README", "secret"):
        (tmp_path / name).touch()
    client = start_proxy(command=[get_tool_directory("mcp-git") / "bin/python", "-m", "mcp_server_git"])
    initialize_session(client, "2025-11-25")
    request_id = client.start_call("git_add", {"repo_path": str(tmp_path), "files": ["README", "secret"]})
    approval_id = wait_for_pending_id(project)
    assert owner.get_approval(approval_id)["envelope"]["toolDefinition"]["server"].startswith("python mcp_server_git #")
    assert_json_response(owner.decide(approval_id, "edit", editedArgs={"files": ["README"]}))
    response = client.wait_for_response(request_id)
    assert subprocess.check_output(["git", "-C", tmp_path, "ls-files"], text=True) == "README\n", response
    assert wait_for_execution(project, approval_id) == {"status": "succeeded"}


def test_stateless_revision_with_elicitation_on_both_transports(
    start_proxy, settings, project, decide_in_background, tmp_path
):
    async def call_refund(*arguments):
        async with connect_client([*PROXY_COMMAND, *arguments], settings) as client:
            assert client.protocol_version == "2026-07-28"
            return await client.call_tool("refund", {"region": "Bern"})

    port = find_free_port()
    with serve_http([*SDK_SERVER_COMMAND, str(port)], port) as url:
        decision = decide_in_background("edit", editedArgs={"region": "Zürich"})
        result = asyncio.run(call_refund("--upstream", url))  # The server checks the Mcp-Param-Region header.
        assert result.structured_content == {"result": "Ada in Zürich"}
        assert "A person changed" in result.content[-1].text
        assert list_approval_ids(project) == [decision.result()]

        project.set_rules(ACCEPT_ALL)
        assert asyncio.run(call_refund("--", *SDK_SERVER_COMMAND)).structured_content == {"result": "Ada in Bern"}
        assert len(list_approval_ids(project)) == 2

        options = ["--upstream", f"{url}/", "--header-env", "Authorization=UPSTREAM_TOKEN"]  # The slash redirects.
        client = start_proxy(*options, command=None, UPSTREAM_TOKEN="Bearer abc")
        assert get_text(client.call("get_authorization", _meta=STATELESS_META)) == "Bearer abc"

        marker_path = tmp_path / "cancelled"
        meta = STATELESS_META | {"progressToken": 1}
        request_id = client.start_call("wait", {"marker_path": str(marker_path)}, _meta=meta)
        wait_until(lambda: client.list_messages(method="notifications/progress"))
        client.send(method="notifications/cancelled", params={"requestId": request_id})
        wait_until(marker_path.exists)

        assert "unknown whether the tool ran" in client.call("crash", _meta=STATELESS_META)["error"]["message"]
        crashed_id = list_approval_ids(project)[-1]
    assert "failed" in client.call("crash", _meta=STATELESS_META)["error"]["message"]
    assert wait_for_execution(project, list_approval_ids(project)[-1])["status"] == "failed"
    assert project.poll(crashed_id)["execution"] == {"status": "unknown"}
