"""Secrets are absent from every page and export, unless a user who may decide reveals them."""

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from harness.browser import click_button, get_field
from harness.instance import assert_json_response, run_sayso
from harness.waiting import wait_until
from tests.web.site import build_editable_envelope, parse_page
from tests.web.test_accessibility import WCAG_22_AA

SECRET = "hunter2Qx7vZ"
EDITED_SECRET = "newValue8Kp3"
MARKER = "redacted 12 characters"
RESULT_URL = "https://ci.example/runs/7?token="
ARGS = {"command": f"PASSWORD={SECRET} ./deploy", "amount": 5, "db": {"host": "main", "apiKey": SECRET}}
FIELDS = {
    "amount": {"type": "int", "max": 10},
    "command": {"type": "string"},
    "db": {"type": "object", "fields": {"host": {"type": "string"}, "apiKey": {"type": "string"}}},
}
ROWS_SPEC = {"type": "array", "items": "object", "fields": {"port": {"type": "int"}, "password": {"type": "string"}}}
REQUEST = build_editable_envelope(
    ARGS,
    FIELDS,
    contextMarkdown=f"Use **token={SECRET}** at [the site](https://a.example/?token={SECRET}).",
    metadata={"client_secret": SECRET},
    externalUrls=[f"https://ann:{SECRET}@a.example/"],
)


@pytest.fixture
def finished_approval_id(project, owner):
    """An approval with secrets in its request, its edit, a comment and its result."""
    approval_id = project.create_approval(**REQUEST | {"action": {"name": f"run token={SECRET}", "args": ARGS}})
    assert_json_response(owner.post(f"/approvals/{approval_id}/comments", {"text": f"Is password={SECRET} right?"}))
    edit = {"db": {"host": "replica", "apiKey": EDITED_SECRET}}
    assert_json_response(owner.decide(approval_id, "edit", editedArgs=edit))
    assert_json_response(project.post(f"/approvals/{approval_id}/consume"))
    result = {"status": "failed", "summary": f"Rejected password={SECRET}", "url": RESULT_URL + SECRET}
    assert_json_response(project.post(f"/approvals/{approval_id}/result", result))
    return approval_id


def assert_redacted(response):
    assert response.status_code == 200, response.text
    assert SECRET not in response.text
    assert EDITED_SECRET not in response.text
    assert MARKER in response.text


def test_pages_and_csv_contain_no_secret(project, reviewer, finished_approval_id):
    for path in (
        f"/inbox?scope=all&projectId={project.id}",
        f"/inbox/{finished_approval_id}",
        f"/inbox/{finished_approval_id}/evidence",
        f"/projects/{project.id}/insights",
        f"/api/v1/projects/{project.id}/export/decisions",
    ):
        assert_redacted(reviewer.get(path))
    assert "The chain verifies" in reviewer.get(f"/inbox/{finished_approval_id}/evidence").text
    for suffix in ("", "/evidence"):
        assert EDITED_SECRET in reviewer.get(f"/inbox/{finished_approval_id}{suffix}?reveal=1").text


def test_agent_decider_and_evidence_get_real_values(project, owner, finished_approval_id):
    assert project.poll(finished_approval_id)["editedArgs"]["command"] == ARGS["command"]
    detail = owner.get_approval(finished_approval_id)
    assert (detail["envelope"]["action"]["args"], detail["redacted"]) == (ARGS, False)
    bundle = assert_json_response(owner.get(f"/approvals/{finished_approval_id}/bundle"))
    assert bundle["events"][0]["action"]["args"] == ARGS


def test_reader_cannot_get_secret(instance, project, finished_approval_id):
    reader = project.add_member("reader")
    assert_redacted(reader.get(f"/approvals/{finished_approval_id}"))
    assert_redacted(reader.get("/inbox"))
    output = run_sayso("show", finished_approval_id, SAYSO_URL=instance.url, SAYSO_TOKEN=reader.secret).stdout
    assert MARKER in output
    assert SECRET not in output
    assert assert_json_response(reader.get(f"/approvals/{finished_approval_id}/bundle"), 403)["code"] == "redacted"
    for query in ({}, {"from": "2020-01-01"}):
        export = reader.get(f"/projects/{project.id}/export/events", **query).text
        assert '"reason":"withheld"' in export
        assert SECRET not in export
    with instance.open_session(reader.email) as session:
        for suffix in ("", "/evidence"):
            assert_redacted(session.get(f"/inbox/{finished_approval_id}{suffix}"))
            assert session.get(f"/inbox/{finished_approval_id}{suffix}?reveal=1").status_code == 403


def test_reader_downloads_evidence_without_secrets(project):
    approval_id, reader = project.create_approval(), project.add_member("reader")
    for path in (f"/approvals/{approval_id}/bundle", f"/projects/{project.id}/export/events"):
        assert '"requested"' in reader.get(path).text


def test_rules_see_real_values(project):
    project.set_rules((f'args.db.apiKey == "{SECRET}"', {"decide": "accept"}))
    assert assert_json_response(project.submit(**REQUEST))["decision"] == "accept"


def test_bulk_accept_skips_redacted_args(project, reviewer):
    approval_id = project.create_approval(**REQUEST)
    assert_redacted(reviewer.submit("/bulk", {"decision": "reject", "id": approval_id}))
    page = parse_page(reviewer.submit("/bulk", {"decision": "accept", "id": approval_id, "confirmed": ""}))
    assert "redacted, so it has to be accepted by itself" in page.text
    assert project.poll(approval_id)["status"] == "pending"


def test_imitated_marker_is_not_rendered_as_element(project, reviewer):
    imitation = f"⟦{MARKER}⟧"
    approval_id = project.create_approval(action={"name": "act", "args": {"a": imitation}}, contextMarkdown=imitation)
    page = parse_page(reviewer.get(f"/inbox/{approval_id}?projectId={project.id}"))
    assert imitation in page.text
    assert {"class": "redacted"} not in page.find_all("mark")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"redactPatterns": ["a", "(?=b)"]}, "redactPatterns.1: is not valid RE2"),
        ({"redactPatterns": ["a*"]}, "must not match the empty string"),
        ({"redactPatterns": ["a"] * 21}, "at most 20"),
        ({"redactNames": ["--"]}, "must contain a letter or a digit"),
        ({"redactNames": [5]}, "must be text"),
    ],
)
def test_invalid_setting_is_refused(project, owner, config, message):
    response = owner.call("PATCH", f"/projects/{project.id}/config", config)
    assert (response.status_code, message in response.text) == (400, True), response.text


def test_settings_page_saves_lists(project, owner, reviewer):
    path = f"/projects/{project.id}/settings"
    page = parse_page(reviewer.submit(path, {"section": "redaction", "redactPatterns": "a\r\n("}), 400)
    assert "entry 2 is not valid RE2" in page.text
    reviewer.submit(path, {"section": "redaction", "redactNames": " iban, ssn\r\n\r\n", "redactPatterns": r"\d{3,4}"})
    config = assert_json_response(owner.get(f"/projects/{project.id}/config"))
    assert (config["redactNames"], config["redactPatterns"]) == (["iban", "ssn"], [r"\d{3,4}"])
    assert parse_page(reviewer.get(path)).get_input("redactNames.was")["value"] == "iban\nssn"


def test_rule_preview_contains_no_secret(project, reviewer):
    project.create_approval(**REQUEST)
    draft = {"rules.0.name": "all", "rules.0.when": "true", "rules.0.decide": "reject", "version": "0"}
    assert_redacted(reviewer.submit(f"/projects/{project.id}/rules", draft | {"do": "replay"}))


def test_edit_of_secret_with_equal_length_is_visible(reviewer, finished_approval_id):
    assert f"{MARKER} (edited)" in reviewer.open_approval(finished_approval_id).text


def test_marker_never_breaks_markdown_attribute(project, reviewer):
    approval_id = project.create_approval(contextMarkdown=f'[a](https://a.example "token={SECRET} b")')
    [link] = [link for link in reviewer.open_approval(approval_id).find_all("a") if "target" in link]
    assert set(link) == {"href", "target", "rel"}


def test_edit_of_other_field_keeps_secret(project, page, open_new_approval):
    approval_id = open_new_approval(**REQUEST)
    assert SECRET not in page.content()
    expect(page.locator("#decision mark.redacted").first).to_have_text(MARKER)
    get_field(page, "amount").fill("7")
    click_button(page, "Accept with changes")
    assert wait_until(lambda: project.poll(approval_id).get("editedArgs")) == ARGS | {"amount": 7}


def test_revealed_secret_is_editable_across_validation_error(project, page, open_new_approval):
    approval_id = open_new_approval(**REQUEST)
    get_field(page, "amount").fill("99")
    page.get_by_role("link", name="Reveal to edit").first.click()
    expect(get_field(page, "command")).to_have_value(ARGS["command"])
    expect(get_field(page, "amount")).to_have_value("99")
    get_field(page, "command").fill(f"PASSWORD={EDITED_SECRET} ./deploy")
    assert EDITED_SECRET not in page.evaluate("JSON.stringify(sessionStorage)")
    click_button(page, "Accept with changes")
    expect(page.get_by_text("Nothing was decided")).to_be_visible()
    get_field(page, "amount").fill("5")
    click_button(page, "Accept with changes")
    edited_args = wait_until(lambda: project.poll(approval_id).get("editedArgs"))
    assert edited_args == ARGS | {"command": f"PASSWORD={EDITED_SECRET} ./deploy"}


def test_result_url_with_secret_is_shown_as_text(reviewer, finished_approval_id):
    page = reviewer.open_approval(finished_approval_id)
    assert RESULT_URL in page.text
    assert not any("ci.example" in link.get("href", "") for link in page.find_all("a"))


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_nested_changes_distinguish_secrets_with_equal_markers(project, page, open_new_approval, theme):
    project.set_rules(("true", {"quorum": 2}))
    hosts = [{"host": "a", "password": SECRET}, {"host": "b", "password": EDITED_SECRET}]
    keys = [{"apiKey": SECRET}, {"apiKey": EDITED_SECRET}]
    approval_id = open_new_approval(
        **build_editable_envelope({"hosts": hosts, "keys": keys}, {"hosts": ROWS_SPEC, "keys": ROWS_SPEC})
    )
    edit = {"keys": keys[1:], "hosts": [hosts[0] | {"password": EDITED_SECRET}, hosts[1]]}
    assert_json_response(project.add_member("user").decide(approval_id, "edit", editedArgs=edit), 202)
    page.set_viewport_size({"width": 360, "height": 2000})
    page.emulate_media(color_scheme=theme)
    page.reload()

    expect(page.locator(".nested-changes > li")).to_contain_text(
        ["Removed row keys.0", f"Changed hosts.0.password from {MARKER} to {MARKER}"]
    )
    assert SECRET not in page.content()
    assert EDITED_SECRET not in page.content()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert Axe().run(page, options=WCAG_22_AA | {"preload": False}).response["violations"] == []


def test_json_control_with_secret_is_shown_only_when_revealed(project, reviewer):
    rows = [{"port": port, "password": SECRET} for port in range(400)]
    approval_id = project.create_approval(**build_editable_envelope({"rows": rows}, {"rows": ROWS_SPEC}))
    assert_redacted(reviewer.get(f"/inbox/{approval_id}"))
    assert "A JSON array" in reviewer.get(f"/inbox/{approval_id}?reveal=1").text


def test_accept_keeps_concealed_checkbox_and_array(project, page, open_new_approval):
    strings_spec = {"type": "array", "items": "string"}
    args = {"db": {"password": SECRET, "dryRun": True, "tags": ["a"]}, "env": [f"PASSWORD={SECRET}"]}
    fields = {"db": {"type": "object", "fields": {"dryRun": {"type": "bool"}, "tags": strings_spec}}}
    approval_id = open_new_approval(**build_editable_envelope(args, fields | {"env": strings_spec}))
    click_button(page, "Accept")
    assert project.poll(approval_id, wait=5)["decision"] == "accept"


def test_nested_change_path_contains_no_secret(project, owner, reviewer):
    key = f"password={SECRET}"
    fields = {"limits": {"type": "object", "fields": {key: {"type": "int"}}}}
    approval_id = project.create_approval(**build_editable_envelope({"limits": {key: 1}}, fields))
    assert_json_response(owner.decide(approval_id, "edit", editedArgs={"limits": {key: 2}}))
    assert_redacted(reviewer.get(f"/inbox/{approval_id}"))
    assert "Changed limits.password=" in reviewer.open_approval(approval_id).text
