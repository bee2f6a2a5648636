from datetime import UTC, datetime

from harness.endpoint import StubResponse
from harness.instance import assert_json_response
from tests.api.calls import assert_error_response, create_expired_approval, list_approval_ids
from tests.origins.samples import ORIGIN_FIELDS_BY_PLUGIN


def test_scopes_and_summary_cover_every_status(instance, owner, project, origin):
    origin.response = StubResponse(400)
    instance.create_project().create_approval()
    ids_by_status = {
        "expired": create_expired_approval(project),
        "failed_resume": project.create_approval(resumeUrl=origin.url),
    }
    ids_by_status |= {status: project.create_approval() for status in ("pending", "decided", "cancelled")}
    today = datetime.now(UTC).date()
    assert_json_response(owner.decide(ids_by_status["failed_resume"]))
    assert_json_response(owner.decide(ids_by_status["decided"], "reject"))
    assert_json_response(project.post(f"/approvals/{ids_by_status['cancelled']}/cancel"))

    for caller in (project, project.add_member("reader")):
        rows = assert_json_response(caller.get("/inbox"))["items"]
        assert [(row["status"], row["id"]) for row in reversed(rows)] == list(ids_by_status.items())
        assert [row["decision"] for row in rows] == [None, "reject", None, "accept", None]
        assert list_approval_ids(caller, scope="open") == [ids_by_status["pending"], ids_by_status["failed_resume"]]
        assert list_approval_ids(caller, scope="closed") == [
            ids_by_status["cancelled"],
            ids_by_status["decided"],
            ids_by_status["expired"],
        ]
        summary = assert_json_response(caller.get("/inbox/summary"))
        assert summary.pop("decidedToday") == 2 or datetime.now(UTC).date() != today
        assert summary == {"pending": 1, "failedResume": 1, "projectCount": 1}


def test_inbox_row_matches_approval_detail(owner, project):
    approval = owner.get_approval(project.create_approval())
    names = ["id", "status", "actionName", "plugin", "projectId", "projectName", "createdAt", "expiresAt"]
    row = {name: approval[name] for name in names} | {"decision": None}
    assert assert_json_response(owner.get("/inbox", projectId=project.id)) == {"items": [row], "nextCursor": None}


def test_pagination_is_stable_while_approvals_are_created(project):
    approval_ids = [project.create_approval() for _ in range(6)]
    pages, cursor = [], ""
    while cursor is not None:
        page = assert_json_response(project.get("/inbox", limit=2, cursor=cursor))
        pages.append([row["id"] for row in page["items"]])
        cursor = page["nextCursor"]
        project.create_approval()
    assert pages == [
        [approval_ids[5], approval_ids[4]],
        [approval_ids[3], approval_ids[2]],
        [approval_ids[1], approval_ids[0]],
    ]


def test_search_is_case_insensitive_and_treats_wildcards_literally(project):
    args = {
        "order": "OR-123",
        "cut": "50%",
        "to": [{"city": "ZÜRICH", "street": "Straße"}],
        "path": "a/b\\c",
        "n": 4.75,
    }
    expected_id = project.create_approval(
        action={"name": "send_refund", "args": args}, contextMarkdown="Came\0late", runId="Run-Z"
    )
    project.create_approval(action={"name": "send-refund", "args": {"cut": "500", "path": "ab"}}, runId="other")
    matching_queries = [
        "send_refund",
        "or-123",
        "50%",
        "zürich",
        "zu\u0308rich",
        "STRASSE",
        "a/b\\c",
        "4.75",
        "city",
        "run-z",
    ]
    for query in [*matching_queries, "late", "came\0late", " late  zürich ", expected_id.upper()]:
        assert list_approval_ids(project, q=query) == [expected_id], query
    for query in ("late 500", "OR_123", "%%", "' OR 'x'='x"):
        assert list_approval_ids(project, q=query) == [], query


def test_search_matches_ids_but_not_resume_address(instance):
    project = instance.create_project("mastra")
    names = ["runId", "stepId", "workflowId", "toolCallId", "threadId", "traceId", "spanId", "inventoryId", "policyId"]
    ids = {name: f"the-{name}" for name in names}
    expected_id = project.create_approval(**ORIGIN_FIELDS_BY_PLUGIN["mastra"] | ids)
    assert [name for name in names if list_approval_ids(project, q=ids[name]) != [expected_id]] == []
    assert list_approval_ids(project, q="127.0.0.1") == []


def test_search_with_max_word_count_matches(project):
    query = " ".join(chr(0x4E00 + index) * 14 for index in range(32))
    expected_id = project.create_approval(contextMarkdown=query)
    assert list_approval_ids(project, q=query) == [expected_id]


def test_project_filter_does_not_grant_access(instance, owner, project):
    other_project = instance.create_project()
    other_approval_id = other_project.create_approval()
    assert list_approval_ids(owner, projectId=other_project.id) == [other_approval_id]
    for caller in (project, project.add_member("admin")):
        assert (
            list_approval_ids(caller, projectId=other_project.id)
            == list_approval_ids(caller, q=other_approval_id)
            == []
        )


def test_invalid_query_error_names_parameter(owner):
    cases = [("scope", "mine"), ("limit", 0), ("limit", 201), ("limit", "x"), ("cursor", "\0"), ("projectId", "x")]
    for name, value in [*cases, ("q", "x" * 501)]:
        assert assert_error_response(owner.get("/inbox", **{name: value}), 400).startswith(f"invalid_input: {name}: ")


def test_health_requires_no_credential(instance):
    assert assert_json_response(instance.http.get(f"{instance.url}/api/v1/health")) == {"ok": True}


def test_search_matches_row_text_and_ignores_chance_matches_in_ids(project):
    def create_order(args, **fields):
        return project.create_approval(action={"name": "order", "args": args}, **fields)

    order_id = create_order({"order": "OR-1137", "amount": 480, "lines": [{"sku": "A"}], "note": None})
    weight_id, run_id = create_order({"weight": "480g"}), create_order({}, runId="run-480")
    create_order({"amount": 14800}, runId="9f3a480c-face0", traceId="0a480b7d")

    for query in ("order: OR-1137", 'order: OR-1137 · amount: 480 · lines: [{"sku":"A"}] · note: null', "amount: 480"):
        assert list_approval_ids(project, q=query) == [order_id], query
    assert list_approval_ids(project, q="480") == [run_id, weight_id, order_id]
    assert list_approval_ids(project, q="face") == []
    assert len(list_approval_ids(project, q="0a480b")) == 1


def test_search_uses_edited_args(owner, project):
    fields = {"allowedActions": {"edit": True}, "editableFields": {"amount": {"type": "int"}}}
    approval_id = project.create_approval(**fields)
    assert_json_response(owner.decide(approval_id, "edit", editedArgs={"amount": 40}))

    assert list_approval_ids(owner, projectId=project.id, q="amount: 40") == [approval_id]
    assert list_approval_ids(owner, projectId=project.id, q="100") == []


def test_held_filter_lists_approvals_of_paused_projects(owner, project):
    approval_id, _undecided_id = project.create_approval(), project.create_approval()
    owner.decide(approval_id)
    assert list_approval_ids(owner, projectId=project.id, held="paused") == []
    project.configure(paused=True)

    [row] = assert_json_response(owner.get("/inbox", projectId=project.id, held="paused", q="refund"))["items"]
    assert (row["id"], row["hold"]) == (approval_id, "paused")
    assert list_approval_ids(owner, projectId=project.id, held="evidence") == []
    assert project.get("/inbox", held="paused").status_code == 400
    assert not any("hold" in row for row in assert_json_response(project.get("/inbox"))["items"])
