"""Each origin's own aliases, defaults and required fields."""

import pytest

from sayso.origins.base import ServerSettings
from sayso.protocol.errors import InvalidFieldError
from tests.origins.samples import URL, read_sample_request

ARGS = {"amount": 100}
AGENT = {"kind": None, "workflowId": None, "stepId": None, "agentId": "clerk"}
COMMAND = {"command": "rm -r out", "description": "Clean", "patternKey": "rm", "surface": "cli", "sessionKey": "s"}
TASK = {"taskId": "t-1", "profileName": "ops", "kanbanStatus": "blocked", "reason": "Which?", "blockKind": "input"}


def get_allowed_verdicts(intake):
    return {verdict for verdict, is_allowed in intake.envelope.allowed_actions if is_allowed}


@pytest.mark.parametrize(
    ("origin", "fields", "name", "args"),
    [
        ("http", {"actionName": "pay", "args": ARGS}, "pay", ARGS),
        ("http", {"workflowName": "Refunds"}, "Refunds", {}),
        ("http", {"actionName": "alias", "action": {"name": "pay", "args": ARGS}}, "pay", ARGS),
        ("http", {"args": ARGS, "action": {"name": "pay", "args": None}}, "pay", ARGS),
        ("temporal", {"actionName": "pay", "args": ARGS}, "pay", ARGS),
        ("temporal", {}, "temporal-approval", {}),
        ("mastra", {"suspendPayload": ARGS}, "pay", ARGS),
        ("mastra", {"suspendPayload": {"a": 1}, "action": {"name": "send", "args": {}}}, "send", {}),
        ("mastra", AGENT | {"toolName": "send"}, "send", {}),
        ("langgraph", {"action_request": {"action": "pay", "args": ARGS}}, "pay", ARGS),
        ("langgraph", {"action_request": {"name": "pay", "args": ARGS}}, "pay", ARGS),
        ("hermes", COMMAND, "rm", COMMAND),
        ("hermes", {"kind": None, "command": "ls"}, "hermes-approval", {"command": "ls"}),
        ("hermes", {"kind": "kanban"} | TASK, "kanban-block", TASK),
        ("hermes", {"kind": "kanban", "kanbanStatus": "review"}, "kanban-review", {"kanbanStatus": "review"}),
    ],
)
def test_aliases_fill_missing_action_fields(origin, fields, name, args):
    intake = read_sample_request(origin, **fields)
    assert (intake.envelope.action.dump_by_alias(), intake.warnings) == ({"name": name, "args": args}, [])


@pytest.mark.parametrize(
    ("origin", "fields", "run_id"),
    [
        ("http", {"runId": None, "executionId": 4711}, "4711"),
        ("http", {"executionId": "other"}, "run-1"),
        ("http", {"runId": None, "resumeUrl": None, "actionName": "pay"}, None),
        ("hermes", {"runId": None, "requestId": "r", "sessionKey": "s"}, "r"),
        ("hermes", {"runId": None, "sessionKey": "s"}, "s"),
        ("langgraph", {"runId": "other", "graphId": None, "assistantId": "a"}, "run-1"),
        ("temporal", {"runId": "other", "temporalRunId": "another"}, "run-1"),
    ],
)
def test_run_id_comes_from_origin_field(origin, fields, run_id):
    assert read_sample_request(origin, **fields).reading.run_id == run_id


@pytest.mark.parametrize(
    ("origin", "fields", "field"),
    [
        ("http", {"runId": None}, "runId"),
        ("http", {"runId": ""}, "runId"),
        ("http", {"runId": True}, "runId"),
        ("http", {"runId": "r" * 501}, "runId"),
        ("http", {"runId": None, "resumeUrl": None}, "action.name"),
        ("http", {"resumeUrl": "ftp://127.0.0.1/x"}, "resumeUrl"),
        ("http", {"resumeUrl": "/resume"}, "resumeUrl"),
        ("http", {"args": [1]}, "args"),
        ("hermes", {"runId": None}, "runId"),
        ("hermes", {"kind": "chat"}, "kind"),
        ("mastra", {"runId": None}, "runId"),
        ("mastra", {"workflowId": None}, "workflowId"),
        ("mastra", {"stepId": None}, "stepId"),
        ("mastra", {"kind": "agent"}, "agentId"),
        ("mastra", {"mastraBaseUrl": None}, "mastraBaseUrl"),
        ("langgraph", {"threadId": None}, "threadId"),
        ("langgraph", {"graphId": None}, "graphId"),
        ("langgraph", {"deploymentUrl": None}, "deploymentUrl"),
        ("langgraph", {"editFormat": "deep"}, "editFormat"),
        ("langgraph", {"callIndex": 2, "callCount": 2}, "callIndex"),
        ("langgraph", {"config": {"allow_edit": "yes"}}, "config.allow_edit"),
        ("temporal", {"workflowId": None}, "workflowId"),
        ("temporal", {"address": None}, "address"),
        ("temporal", {"address": "localhost"}, "address"),
        ("temporal", {"address": "http://localhost:7233"}, "address"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_invalid_run_field_is_named_in_error(origin, fields, field):
    with pytest.raises(InvalidFieldError) as caught:
        read_sample_request(origin, **fields)
    assert caught.value.field == field


@pytest.mark.parametrize(
    ("origin", "field", "config", "expected"),
    [
        ("mastra", "mastraBaseUrl", {"baseUrl": "http://localhost:1"}, "http://localhost:1"),
        ("langgraph", "deploymentUrl", {"baseUrl": "http://localhost:1"}, "http://localhost:1"),
        ("temporal", "address", {"address": "localhost:1"}, "grpc://localhost:1"),
    ],
)
def test_missing_address_defaults_to_project_setting(origin, field, config, expected):
    assert read_sample_request(origin, config, **{field: None}).reading.address == (field, expected)
    assert "127.0.0.1:9" in read_sample_request(origin, config).reading.address[1]


@pytest.mark.parametrize("origin", ["http", "hermes"])
def test_request_without_resume_url_is_polled_despite_base_url(origin):
    assert read_sample_request(origin, {"baseUrl": URL}, resumeUrl=None).reading.address is None


@pytest.mark.parametrize(
    ("url", "token"),
    [
        ("https://app.example.com/resume", "hush"),
        ("https://APP.example.com:443/", "hush"),
        ("http://app.example.com:443/", None),
        ("https://app.example.com:8443/", None),
        ("https://app.example.com.example.org/", None),
        ("https://app.example.com@example.org/", None),
    ],
)
def test_token_is_sent_only_to_base_url_origin(url, token):
    assert ServerSettings.parse({"baseUrl": "https://app.example.com/api", "token": "hush"}).get_token_for(url) == token


@pytest.mark.parametrize(
    ("origin", "fields", "key"),
    [
        ("mastra", AGENT | {"toolCallId": "call-1"}, ["call-1"]),
        ("mastra", AGENT, None),
        ("mastra", {}, None),
        ("langgraph", {"interruptId": "i"}, ["i", 0]),
        ("langgraph", {"interruptId": "i", "callIndex": 1, "callCount": 2}, ["i", 1]),
        ("langgraph", {}, None),
        ("http", {}, None),
    ],
)
def test_pause_key_is_set_only_for_unique_pause(origin, fields, key):
    assert read_sample_request(origin, **fields).reading.pause_key == key


def test_mastra_reads_context_links_and_attachments_from_suspend_payload():
    payload = {"reason": "Too much", "externalUrls": ["https://example.com/a"], "attachments": [{"name": "bill"}]}
    envelope = read_sample_request("mastra", suspendPayload=payload).envelope.dump_by_alias()
    assert (envelope["contextMarkdown"], envelope["attachments"]) == ("Too much", [{"name": "bill"}])
    assert envelope["externalUrls"] == [{"url": "https://example.com/a"}]
    payload_with_context = payload | {"contextMarkdown": "# Why"}
    assert read_sample_request("mastra", suspendPayload=payload_with_context).envelope.context_markdown == "# Why"
    assert (
        read_sample_request(
            "mastra", suspendPayload=payload_with_context, contextMarkdown="Mine"
        ).envelope.context_markdown
        == "Mine"
    )


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"allow_edit": True, "allow_respond": True}, {"accept", "reject", "edit", "respond"}),
        ({"allow_accept": False, "allow_ignore": True}, {"reject", "ignore"}),
        ({"allow_ignore": False}, {"accept"}),
    ],
)
def test_langgraph_config_sets_allowed_actions(config, expected):
    intake = read_sample_request("langgraph", config=config, description="Why")
    assert (get_allowed_verdicts(intake), intake.envelope.context_markdown) == (expected, "Why")


def test_allowed_actions_merge_with_origin_defaults():
    assert get_allowed_verdicts(read_sample_request("hermes", kind="kanban")) == {"accept", "reject", "respond"}
    assert get_allowed_verdicts(read_sample_request("hermes", kind="kanban", allowedActions={"accept": False})) == {
        "reject",
        "respond",
    }
