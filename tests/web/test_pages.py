import secrets
from datetime import UTC, datetime, timedelta

import pytest

from harness.endpoint import StubResponse
from harness.instance import assert_json_response
from harness.waiting import wait_until
from tests.web.site import build_editable_envelope, parse_page


def get_listed_ids(document):
    return [anchor["id"] for anchor in document.find_all("a") if anchor.get("class") == "row"]


def get_action_buttons(document):
    """Return the buttons that decide, retry or cancel."""
    return [
        button
        for button in document.find_all("button")
        if "data-key" in button or "/retry" in button.get("formaction", "")
    ]


def test_inbox_lists_open_approvals_by_default_and_closed_ones_by_scope(reviewer, owner, project):
    pending_id, decided_id = project.create_approval(), project.create_approval()
    assert_json_response(owner.decide(decided_id, "reject"))
    assert get_listed_ids(parse_page(reviewer.get(f"/inbox?projectId={project.id}"))) == [pending_id]
    assert get_listed_ids(parse_page(reviewer.get(f"/inbox?projectId={project.id}&scope=closed"))) == [decided_id]


def test_next_page_link_preserves_filters(reviewer, instance, project):
    word = secrets.token_hex(6)
    instance.create_project().create_approval(contextMarkdown=word)
    project.create_approval()
    older_id, newer_id = (project.create_approval(contextMarkdown=word) for _ in range(2))
    first_page = parse_page(reviewer.get("/inbox", params={"projectId": project.id, "q": word, "limit": 1}))
    second_page = parse_page(reviewer.get(first_page.links[-1]))
    assert sorted(get_listed_ids(first_page) + get_listed_ids(second_page)) == sorted([older_id, newer_id])
    assert "Older requests" not in second_page.text


def test_filtered_list_shows_total_open_count(anonymous_client, project):
    matching_id = project.create_approval(action={"name": "discount", "args": {"city": "Zürich", "rate": "50%"}})
    project.create_approval()
    anonymous_client.sign_in(project.add_member("user").email)
    inbox = parse_page(anonymous_client.get("/inbox", params={"q": "zürich 50%"}))
    assert get_listed_ids(inbox) == [matching_id]
    assert "Show all open requests (2)" in inbox.text


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/inbox?scope=some", 400),
        ("/inbox?cursor=x", 400),
        ("/inbox/apr_%00", 404),
        ("/nowhere", 404),
        ("/static/any/missing.css", 404),
    ],
)
def test_invalid_url_returns_error_page_with_csp(reviewer, path, status):
    response = reviewer.get(path)
    assert "Go to the inbox" in parse_page(response, status).text
    assert {"default-src 'none'", "frame-ancestors 'none'"} <= set(
        response.headers["Content-Security-Policy"].split("; ")
    )


def test_only_http_urls_become_links_and_open_in_new_tab(reviewer, project):
    non_web_urls = ["javascript:alert(1)", "data:text/html,x", "//example.com/x", " https://example.com/space"]
    document = reviewer.open_approval(
        project.create_approval(
            externalUrls=[{"url": "https://example.com/order", "label": "The order"}, *non_web_urls],
            attachments=[
                {"name": "invoice.pdf", "url": "HTTP://example.com/i.pdf", "contentType": "application/pdf"},
                {"name": "local.txt", "url": "file:///notes.txt"},
                {"name": "declared.png"},
            ],
        )
    )
    external_links = {
        anchor["href"]: (anchor["target"], anchor["rel"])
        for anchor in document.find_all("a")
        if not anchor["href"].startswith(("/", "?", "#"))
    }
    assert external_links == dict.fromkeys(
        ["https://example.com/order", "HTTP://example.com/i.pdf"], ("_blank", "noopener noreferrer")
    )
    for expected_text in [
        *non_web_urls,
        "The order",
        "invoice.pdf (application/pdf)",
        "file:///notes.txt",
        "declared.png",
    ]:
        assert expected_text in document.text


def test_reader_has_no_action_buttons_and_gets_403_on_submit(anonymous_client, reviewer, owner, project, origin):
    origin.response = StubResponse(400)
    pending_id, failed_id = (
        project.create_approval(**build_editable_envelope()),
        project.create_approval(resumeUrl=origin.url),
    )
    assert_json_response(owner.decide(failed_id))
    anonymous_client.sign_in(project.add_member("reader").email)
    for approval_id in (pending_id, failed_id):
        assert get_action_buttons(reviewer.open_approval(approval_id))
        assert not get_action_buttons(anonymous_client.open_approval(approval_id))
        assert "OR-123" in anonymous_client.open_approval(approval_id).text
    for path in (f"{pending_id}/decide", f"{pending_id}/cancel", f"{failed_id}/retry"):
        assert (
            "you can watch" in parse_page(anonymous_client.submit(f"/inbox/{path}", {"decision": "accept"}), 403).text
        )
    assert project.poll(pending_id)["status"] == "pending"


def test_non_member_cannot_list_or_open_approvals(anonymous_client, instance, project):
    approval_id = project.create_approval()
    anonymous_client.sign_in(instance.create_user().email)
    assert get_listed_ids(parse_page(anonymous_client.get("/inbox"))) == []
    for response in (
        anonymous_client.get(f"/inbox/{approval_id}"),
        anonymous_client.submit(f"/inbox/{approval_id}/decide"),
    ):
        assert "OR-123" not in parse_page(response, 404).text


def test_own_request_cannot_be_accepted(reviewer, owner, project):
    approval_id = project.create_approval(requestedBy=owner.email)
    assert [
        button["value"] for button in get_action_buttons(reviewer.open_approval(approval_id)) if "value" in button
    ] == ["reject"]
    assert reviewer.submit(f"/inbox/{approval_id}/decide", {"decision": "accept"}).status_code == 403


@pytest.mark.parametrize(
    ("verdict", "label", "message_key"),
    [
        ("accept", "Accepted", "reason"),
        ("reject", "Rejected", "reason"),
        ("respond", "Responded", "response"),
        ("ignore", "Ignored", "reason"),
        ("cancel", "Cancelled", "reason"),
    ],
)
def test_decision_includes_message_and_appears_in_history(reviewer, owner, project, verdict, label, message_key):
    approval_id = project.create_approval(allowedActions={verdict: True})
    assert verdict in [button.get("value") for button in get_action_buttons(reviewer.open_approval(approval_id))]
    reviewer.submit(f"/inbox/{approval_id}/decide", {"decision": verdict, "note": "One\r\nTwo"})
    poll_result = project.poll(approval_id)
    assert (poll_result["decision"], poll_result[message_key]) == (verdict, "One\nTwo")
    history = reviewer.open_approval(approval_id).text.partition("History")[2]
    assert history.index("Requested") < history.index(f"{label} by {owner.email}")


@pytest.mark.parametrize(("verdict", "note"), [("respond", " "), ("reject", "x" * 20_001)], ids=["blank", "long"])
def test_invalid_message_marks_its_textarea(reviewer, project, verdict, note):
    approval_id = project.create_approval(allowedActions={"respond": True})
    error_page = parse_page(reviewer.submit(f"/inbox/{approval_id}/decide", {"decision": verdict, "note": note}), 400)
    assert [textarea["name"] for textarea in error_page.find_all("textarea") if "aria-invalid" in textarea] == ["note"]


def test_edit_without_changes_returns_400(reviewer, project):
    approval_id = project.create_approval(**build_editable_envelope(allowedActions={"accept": False, "edit": True}))
    error_page = parse_page(
        reviewer.submit(f"/inbox/{approval_id}/decide", {"decision": "edit", "field.0": "100"}), 400
    )
    assert "Change a value first" in error_page.text


def test_conflicting_decision_shows_decider_and_unsent_input(reviewer, project):
    approval_id, other_reviewer = project.create_approval(**build_editable_envelope()), project.add_member("user")
    assert_json_response(other_reviewer.decide(approval_id, "reject"))
    form_fields = {"decision": "accept", "field.0": "37", "editReasonText": "Half broken", "note": "Say sorry"}
    conflict_page = parse_page(reviewer.submit(f"/inbox/{approval_id}/decide", form_fields), 409)
    for expected_text in (
        f"already decided by {other_reviewer.email}",
        "Refund amount: 37",
        "Half broken",
        "Say sorry",
    ):
        assert expected_text in conflict_page.text


def test_repeated_decision_succeeds_and_different_decision_returns_409(reviewer, project):
    path = f"/inbox/{project.create_approval(**build_editable_envelope())}/decide"
    form_fields = {"decision": "accept", "field.0": "37", "note": "Say sorry"} | reviewer.read_hidden_fields()
    assert [reviewer.submit(path, form_fields).status_code for _ in range(2)] == [303, 303]
    for overrides in ({"field.0": "38"}, {"field.0": "many"}, {"decision": "reject"}, {"note": "No"}):
        assert reviewer.submit(path, form_fields | overrides).status_code == 409


def test_decision_on_expired_approval_returns_409(reviewer, project):
    approval_id = project.create_approval(expiresAt=(datetime.now(UTC) + timedelta(seconds=2)).isoformat())
    wait_until(lambda: project.poll(approval_id)["status"] == "expired")
    conflict_page = parse_page(reviewer.submit(f"/inbox/{approval_id}/decide", {"decision": "accept"}), 409)
    assert "Expired without a decision" in conflict_page.text
    assert not get_action_buttons(conflict_page)


@pytest.mark.parametrize(("uri", "is_link"), [("https://example.com/receipt", True), ("javascript:alert(1)", False)])
def test_evidence_receipt_is_linked_only_for_http_url(reviewer, owner, project, sink, uri, is_link):
    def respond_with_receipt(request):
        event = request.json
        receipt = {"event_id": event["event_id"], "content_sha256": event["integrity"]["content_sha256"]}
        return StubResponse(200, receipt | {"store_uri": f"{uri}#{event['event_type']}"})

    sink.response = respond_with_receipt
    project.configure(evidenceSinkType="http", evidenceSinkUrl=sink.url)
    approval_id = project.create_approval()
    assert "View evidence receipt" not in reviewer.open_approval(approval_id).text
    assert_json_response(owner.decide(approval_id))
    document = reviewer.open_approval(approval_id)
    assert ("View evidence receipt" in document.text) is is_link
    assert [link for link in document.links if uri in link][:1] == ([f"{uri}#decided"] if is_link else [])


def test_page_reports_unstored_evidence(reviewer, project, sink):
    sink.response = StubResponse(500)
    project.configure(evidenceSinkType="http", evidenceSinkUrl=sink.url)
    approval_id = project.create_approval()
    reviewer.submit(f"/inbox/{approval_id}/decide", {"decision": "accept"})
    text = reviewer.open_approval(approval_id).text
    assert "The evidence has not been stored yet" in text
    assert "The agent can now collect" not in text


def test_page_does_not_reveal_resume_url(reviewer, owner, project, origin):
    origin.response = lambda request: StubResponse(400, f"Cannot POST {request.target}".encode())
    approval_id = project.create_approval(resumeUrl=f"{origin.url}/resume/enough-to-approve")
    assert_json_response(owner.decide(approval_id))
    html = reviewer.get(f"/inbox/{approval_id}").text
    assert "Cannot POST" in html
    assert "enough-to-approve" not in html


def test_deeply_nested_and_huge_values_are_rendered_in_full(reviewer, project):
    deep = "bottom"
    for _ in range(28):
        deep = {"in": [deep]}
    args = {"deep": deep, "huge": 10**400}
    document = reviewer.open_approval(
        project.create_approval(
            **build_editable_envelope(args, {"huge": {"type": "float"}}), expiresAt="9999-12-31T00:00:00Z"
        )
    )
    assert "bottom" in document.text
    assert document.get_input("field.0")["value"] == str(10**400)


def test_edit_controls_follow_envelope_options(reviewer, project):
    def get_control_names(**envelope):
        names = {
            attributes.get("name")
            for _, attributes in reviewer.open_approval(project.create_approval(**envelope)).elements
        }
        return names & {"field.0", "editReason", "editReasonText"}

    assert get_control_names(**build_editable_envelope()) == {"field.0", "editReason", "editReasonText"}
    assert get_control_names(**build_editable_envelope(editReason={"dropdown": False, "text": False})) == {"field.0"}
    assert (
        get_control_names(allowedActions={"edit": True})
        == get_control_names(editableFields={"amount": {"type": "int"}})
        == set()
    )


def test_page_shows_schema_and_display_names_without_fetching_links(reviewer, instance, owner, project, sink):
    links = {"externalUrls": [sink.url], "attachments": [{"name": "Invoice", "url": sink.url}]}
    approval_id = project.create_approval(resumeSchema={"title": "only-here"}, **links)
    assert "only-here" in reviewer.open_approval(approval_id).text
    assert_json_response(owner.decide(approval_id))
    names = dict.fromkeys(("workflowName", "stepName", "resourceId"), "shown-name")
    mastra_approval_id = instance.create_project("mastra", baseUrl=sink.url).create_approval(
        workflowId="w", stepId="pay", **names
    )
    assert (reviewer.open_approval(mastra_approval_id).text.count("shown-name"), sink.received) == (3, [])


def test_vote_is_idempotent_and_redirect_skips_already_voted_approvals(reviewer, project):
    project.set_rules(("true", {"quorum": 2}))
    first_id, second_id = project.create_approval(), project.create_approval()
    fields = reviewer.read_hidden_fields() | {"decision": "accept"}

    def submit_vote(approval_id):
        return reviewer.submit(f"/inbox/{approval_id}/decide?projectId={project.id}", fields)

    assert [first_id in submit_vote(second_id).headers["Location"] for _ in range(2)] == [True, True]
    assert second_id not in submit_vote(first_id).headers["Location"]
