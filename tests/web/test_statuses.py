from harness.deliveries import build_http_sink_config
from harness.endpoint import StubResponse
from harness.instance import assert_json_response
from harness.rows import execute_sql
from harness.waiting import wait_until
from sayso.markup.wording import describe_error
from sayso.protocol.errors import InvalidFieldError
from tests.api.calls import list_approval_ids
from tests.web.site import Visitor, build_editable_envelope, parse_page


def get_page_text(visitor, path, **query):
    return parse_page(visitor.get(path, params=query)).text


def test_paused_approval_is_labelled_on_every_page(reviewer, owner, project):
    approval_id, undecided_id = project.create_approval(), project.create_approval()
    project.configure(paused=True)
    owner.decide(approval_id)

    text = reviewer.open_approval(approval_id).text
    assert "The project is paused." in text
    assert "can now collect" not in text
    assert "You can decide, but" in reviewer.open_approval(undecided_id).text
    for path in ("/inbox", f"/runs/{approval_id}"):
        assert "Held by pause" in get_page_text(reviewer, path, projectId=project.id)
    assert f"/inbox?projectId={project.id}&held=paused" in parse_page(reviewer.get("/projects")).links

    project.configure(paused=False)
    assert "Held by pause" not in get_page_text(reviewer, "/inbox", projectId=project.id)
    assert "can now collect" in reviewer.open_approval(approval_id).text


def test_abandoned_evidence_is_labelled_and_names_its_host(reviewer, owner, project, sink):
    sink.response = StubResponse(503)
    project.configure(**build_http_sink_config(sink), retryWindowHours=1e-9)
    approval_id = project.create_approval()
    owner.decide(approval_id)
    host = "/".join(sink.url.split("/")[:3])

    wait_until(lambda: "Evidence not stored" in get_page_text(reviewer, "/inbox", projectId=project.id))
    assert list_approval_ids(owner, projectId=project.id, held="evidence") == [approval_id]
    text = reviewer.open_approval(approval_id).text
    assert f"To {host}:" in text
    assert "Storing evidence" not in text.partition("← Inbox")[2]
    assert f"evidence store at {host}:" in get_page_text(reviewer, "/deliveries")
    assert f"/inbox?projectId={project.id}&held=evidence" in parse_page(reviewer.get("/projects")).links


def test_stuck_callback_names_its_host(reviewer, owner, project, origin):
    origin.response = StubResponse(400)
    owner.decide(project.create_approval(resumeUrl=origin.url))

    assert f"agent at {'/'.join(origin.url.split('/')[:3])}:" in get_page_text(reviewer, "/deliveries")
    assert f"/inbox?projectId={project.id}&status=failed_resume" in parse_page(reviewer.get("/projects")).links


def test_list_and_run_show_approved_values(reviewer, owner, project):
    fields = {"amount": {"type": "int"}, "password": {"type": "string"}}
    approval_id = project.create_approval(**build_editable_envelope({"amount": 100, "password": "old-secret"}, fields))
    assert_json_response(owner.decide(approval_id, "edit", editedArgs={"amount": 40, "password": "new-secret"}))

    for path in ("/inbox", f"/runs/{approval_id}"):
        text = get_page_text(reviewer, path, projectId=project.id)
        assert "amount: 40" in text
        assert "amount: 100" not in text
        assert "-secret" not in text
    assert list_approval_ids(owner, projectId=project.id, q="new-secret") == []


def test_channel_is_failing_until_a_send_succeeds(reviewer, owner, project, origin):
    origin.response = StubResponse(500)
    project.configure(ntfyUrl=origin.url)
    channels_path = f"/projects/{project.id}/channels"
    approval_id = project.create_approval()
    wait_until(lambda: "Failing" in get_page_text(reviewer, channels_path))
    owner.decide(approval_id)
    wait_until(lambda: not execute_sql(project.instance, f"SELECT 1 FROM notices WHERE approval_id = '{approval_id}'"))

    assert "Failing" in get_page_text(reviewer, channels_path)
    assert channels_path in parse_page(reviewer.get("/projects")).links
    for status, is_failing in ((200, False), (500, True)):
        origin.response = StubResponse(status)
        owner.post(f"{channels_path}/ntfy/test")
        assert ("Failing" in get_page_text(reviewer, channels_path)) is is_failing
    project.configure(ntfyUrl=None)
    assert "Failing" not in get_page_text(reviewer, channels_path)


def test_activity_and_errors_use_labels_and_names(reviewer, project):
    colleague = project.add_member("user")
    project.configure(defaultAssigneeUserId=colleague.id, paused=True, retentionDays=200, redactDefaults=False)

    text = get_page_text(reviewer, "/activity", projectId=project.id)
    for expected_text in (
        f"Set “Assign new requests to” to {colleague.email}",
        f"Gave {colleague.email} the role Reviewer",
        "Paused the project",
        "Changed “Evidence retention” from 184 days to 200 days",
        "Changed “Redact common secrets” from Yes to No",
    ):
        assert expected_text in text
    reader = project.add_member("reader")
    rules = [{"name": "Rule", "when": "true", "then": {"reviewers": [reader.id]}}]
    response = project.instance.owner.call("PUT", f"/projects/{project.id}/rules", {"rules": rules})
    assert f"{reader.email} cannot decide" in response.text
    fields = {"section": "webhook", "webhookUrl": project.instance.url}
    assert "required with a “Webhook URL”" in reviewer.submit(f"/projects/{project.id}/channels", fields).text
    assert describe_error(InvalidFieldError("editedArgs", "is empty")) == "Your changes: is empty."
    assert describe_error(InvalidFieldError("editedArgs.orderId", "is locked")) == "orderId: is locked."
    assert describe_error(InvalidFieldError("grant.commandPrefix", "is empty")) == "Command prefix: is empty."


def test_undecryptable_project_does_not_break_lists(isolated_server):
    damaged, healthy = isolated_server.create_project(), isolated_server.create_project()
    damaged.create_approval()
    healthy.create_approval()
    execute_sql(isolated_server, f"UPDATE projects SET sealed_settings = zeroblob(64) WHERE id = '{damaged.id}'")

    projects = assert_json_response(isolated_server.owner.get("/projects"))["projects"]
    assert [project["id"] for project in projects] == [healthy.id]
    with Visitor(isolated_server) as visitor:
        visitor.sign_in(isolated_server.owner.email)
        assert "Unreadable" in get_page_text(visitor, "/projects")
        text = get_page_text(visitor, "/inbox")
    assert "Unreadable request" in text
    assert "send_refund" in text
