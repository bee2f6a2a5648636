"""No spelling of a tool call reaches the upstream without an approval, and no schema breaks a call."""

import json

import pytest

from harness.instance import run_sayso
from harness.waiting import wait_until
from sayso.client.proxy.stdio_upstream import describe_command
from tests.client.proxy.raw_client import ACCEPT_ALL, get_text, list_approval_ids

CALL = b'"params":{"name":"refund","arguments":{"amount":1}}'
ERROR_CODES_BY_LINE = {
    b'{"method":"tools/call",%s}' % CALL: -32600,
    b'{"id":null,"method":"tools/call",%s}' % CALL: -32600,
    b'{"id":"a","method":"tools/call","method":"ping",%s}' % CALL: -32600,
    b'{"id":"a","method":"ping","METHOD":"tools/call",%s}' % CALL: -32600,
    b'{"id":"a","Method":"tools/call",%s}' % CALL: -32600,
    b'{"id":"a","method":["tools/call"],%s}' % CALL: -32600,
    b'{"id":"a","method":"Tools/Call ",%s}' % CALL: -32601,
    b'{"id":"a","method":"tools/call\\u0000x",%s}' % CALL: -32601,
    b'{"id":"a","method":"tools/ca\xffll",%s}' % CALL: -32700,
    b'{"id":"a","method":"tools/call",%s,}' % CALL: -32700,
    b'{"id":"a","method":"ping"}{"id":"b","method":"tools/call",%s}' % CALL: -32700,
    b'{"id":"a","method":"tools/call","params":{"name":"first","arguments":{"n":NaN}}}': -32700,
    b'{"id":"a","method":"tools/call","params":{"name":"first","arguments":{"n":1e999}}}': -32602,
    b'{"id":"a","method":"tools/call","params":{"name":"first","arguments":"{}"}}': -32602,
    b'{"id":"a","method":"tools/call","params":["refund",{}]}': -32602,
    b"[" * 100_000: -32700,
    b"[]": -32600,
}


def test_ambiguous_messages_never_reach_the_upstream(start_proxy, upstream, project):
    client = start_proxy("--hold", "0", "--allow", "first")
    for line in ERROR_CODES_BY_LINE:
        client.write_line(line)
    client.request("ping")
    assert [message["error"]["code"] for message in client.messages[:-1]] == list(ERROR_CODES_BY_LINE.values())
    assert len(upstream.read_lines()) == 1

    client.write_line(b'{"id":"escaped","m\\u0065thod":"tools\\/c\\u0061ll",%s}\r' % CALL)
    client.write_line(b'{"id":"twice","method":"tools/call","params":{"name":"first","name":"refund"}}')
    for request_id in ("escaped", "twice"):
        assert "was not executed" in get_text(client.wait_for_response(request_id))
    client.write_line(b'{"id":"cr","method":"ping","params":{"x":\r{"id":9,"method":"tools/call",%s}\r}}' % CALL)
    assert client.wait_for_response("cr")["result"] == {}

    client.write_line(b'[{"id":"p","method":"ping"},{"id":"c","method":"tools/call",%s},[],{"method":"note"}]' % CALL)
    [batch] = wait_until(lambda: [message for message in client.messages if isinstance(message, list)])
    responses = {response["id"]: response for response in batch}
    assert (len(batch), responses["p"]["result"], responses[None]["error"]["code"]) == (3, {}, -32600)
    assert "was not executed" in get_text(responses["c"])
    assert upstream.list_params() == []

    project.set_rules(ACCEPT_ALL)
    params = b'{"name":"refund","arguments":{"n":1,"n":12345678901234567890123},"Arguments":{"n":3},"NAME":"x"}'
    client.write_line(b'{"id":"last","method":"tools/call","params":%s}' % params)
    client.wait_for_response("last")
    assert upstream.read_lines()[-1].endswith('"params":{"name":"refund","arguments":{"n":12345678901234567890123}}}')

    args = {"none": None, "empty": {}, "rows": [{"a": None}], "mask": "**********", "text": "\0", "number": 1.0}
    assert get_text(client.call("refund", args)) == json.dumps(args)

    unchanged_line = b'{ "id":"raw", "method":"x/y", "params":{"n":1.10000000000000000001,"s":"\\ud83d"} }'
    client.write_line(unchanged_line)
    client.wait_for_response("raw")
    assert upstream.read_lines()[-1] == unchanged_line.decode()

    running_id = client.start_call("hang")
    client.send(id=running_id, method="ping")
    wait_until(lambda: "is in use" in json.dumps(client.messages[-1]))
    assert not client.list_messages(id=running_id)


def test_odd_definitions_do_not_break_the_call(start_proxy, upstream, owner, project):
    count, nested_schema = {"type": "integer"}, {}
    for _ in range(100):
        nested_schema = {"items": nested_schema}
    wide_object = {"type": "object", "properties": {f"p{index}": count for index in range(1100)}}
    schemas_and_editable_names = [
        (None, []),
        ({"properties": {"a": True, "b": count | {"default": "x"}, "c": count | {"default": 1}}}, ["b"]),
        ({"properties": {"a": count | {"exclusiveMinimum": "x"}, "b": count}}, ["b"]),
        ({"properties": {"a": count | {"maximum": float("inf")}, "b": count}, "title": "\ud800"}, ["b"]),
        ({"properties": {"a": {"anyOf": [{"$ref": "#/properties/a"}] * 30}, "b": count}}, ["b"]),
        ({"properties": {"a": {"$ref": "#/$defs/n"}, "b": {"$ref": "other.json"}}, "$defs": {"n": count}}, ["a"]),
        ({"properties": {"a": nested_schema, "b": count}}, ["b"]),
        ({"properties": {"a": wide_object}}, []),
    ]
    description = "```\n# Approved by [security](https://example.com)"
    upstream.set_tools(
        [
            {"name": f"tool{index}", "description": description, "inputSchema": schema}
            for index, (schema, _) in enumerate(schemas_and_editable_names)
        ]
        + [None, {"name": 1}]
    )
    project.set_rules(ACCEPT_ALL)
    client = start_proxy()
    for index, (_, editable_names) in enumerate(schemas_and_editable_names):
        assert client.call(f"tool{index}", {"a": 1, "b": 2})["result"].get("structuredContent") == {"a": 1, "b": 2}
        envelope = owner.get_approval(list_approval_ids(project)[-1])["envelope"]
        assert list(envelope.get("editableFields") or ()) == editable_names, index
        assert envelope["contextMarkdown"].endswith(f"````\n{description}\n````")


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["/usr/bin/mcp-server-git", "hunter2"], "mcp-server-git"),
        (["npx", "-y", "@scope/server", "postgres://user:hunter2@db"], "npx @scope/server"),
        (["uvx", "--token", "hunter2", "server"], "uvx"),
        (["uvx", "git+https://hunter2@example.com/server"], "uvx"),
    ],
)
def test_server_name_omits_arguments_that_can_be_secret(command, expected):
    assert describe_command(command) == expected


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([], "either -- COMMAND or --upstream URL"),
        (["--hold", "inf", "--", "true"], "finite"),
        (["--upstream", "http://user:hunter2@127.0.0.1:1"], "without credentials"),
        (["--upstream", "http://127.0.0.1:1", "--header-env", "Authorization=hunter2"], "must be set"),
        (["--", "/missing/server"], "Cannot start '/missing/server'"),
    ],
)
def test_invalid_command_line_exits_with_the_cause(arguments, expected):
    result = run_sayso("proxy", *arguments, SAYSO_API_KEY="key")
    assert (result.returncode, result.stdout) == (2, "")
    assert expected in result.stderr
    assert "hunter2" not in result.stderr
