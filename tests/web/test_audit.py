import csv
import io
import json
import shlex
import time
import zipfile
from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from harness.browser import click_button, get_button, get_field, open_watched_page, sign_in
from harness.instance import Instance, assert_json_response, run_sayso
from tests.web.site import parse_page


def test_reader_downloads_last_month_and_verifies_it_with_only_the_key(browser, tmp_path):
    # The server's clock is set in days from the first noon of a later month, so the test cannot straddle a month's end.
    first_noon = (datetime.now(UTC) + timedelta(days=62)).replace(day=1, hour=12)
    offset_path = tmp_path / "days"
    offset_path.write_text("")
    offset_seconds = round(first_noon.timestamp() - time.time()) - 10 * 86400
    prelude = (
        "import os, time; real_time_ns = time.time_ns\n"
        "time.time_ns = lambda: real_time_ns()"
        f" + ({offset_seconds} + os.path.getsize({str(offset_path)!r}) * 86400) * 10**9"
    )
    with (
        Instance(tmp_path, prelude=prelude) as server,
        open_watched_page(browser, base_url=server.url, timezone_id="Europe/Berlin") as page,
    ):
        project, other_project = server.create_project(), server.create_project(name="Deploys")
        reader = project.add_member("reader")
        assert_json_response(
            server.owner.call("PUT", f"/projects/{other_project.id}/members/{reader.id}", {"role": "reader"})
        )
        last_month_id = project.create_approval()
        assert_json_response(server.owner.decide(last_month_id))
        page.goto("/audit")
        sign_in(page, reader.email)
        expect(get_field(page, "Period")).to_have_value("this month")
        page.context.clear_cookies()
        offset_path.write_text("." * 15)
        assert_json_response(server.owner.decide(project.create_approval()))

        page.goto("/login")
        sign_in(page, reader.email)
        page.get_by_role("link", name="Audit").click()
        expect(get_field(page, "Period")).to_have_value("last month")
        get_field(page, "Deploys").uncheck()
        get_field(page, "Period").select_option(label="Other dates")
        get_field(page, "From").fill("01/12/2026")
        click_button(page, "Download the archive")
        expect(page.get_by_role("alert")).to_contain_text("is ambiguous")
        expect(get_field(page, "From")).to_have_value("01/12/2026")
        expect(get_field(page, "Deploys")).not_to_be_checked()

        get_field(page, "Period").select_option(label="Last month")
        with page.expect_download() as download:
            get_button(page, "Download the archive").click()
        download.value.save_as(archive_path := tmp_path / download.value.suggested_filename)
        expect(page.get_by_role("alert")).to_have_count(0)
        command = page.locator("#verify-command").inner_text()

    _, *arguments = shlex.split(command.replace("\\\n", "").replace("ARCHIVE.zip", str(archive_path)))
    assert arguments[:-1] == ["verify", str(archive_path), "--key"]
    result = run_sayso(*arguments)
    assert result.returncode == 0, result.stdout + result.stderr
    last_day = (first_noon - timedelta(days=1)).date()
    assert archive_path.name == f"sayso-audit-{last_day.replace(day=1)}-to-{last_day}.zip"
    with zipfile.ZipFile(archive_path) as archive:
        rows = csv.DictReader(io.StringIO(archive.read("decisions.csv").decode("utf-8-sig")))
        assert [row["approval_id"] for row in rows] == [last_month_id]
        assert json.loads(archive.read("manifest.json"))["time_zone"] == "Europe/Berlin"


def test_page_explains_sinks_and_keeps_input_after_errors(instance, reviewer, sink):
    project = instance.create_project(name="<b>Hooks", evidenceSinkType="http", evidenceSinkUrl=sink.url)
    instance.create_project(evidenceSinkType="none")
    assert f"/audit?project={project.id}" in parse_page(reviewer.get(f"/projects/{project.id}/settings")).links
    document = parse_page(reviewer.get("/audit", params={"project": project.id}))
    assert [field["value"] for field in document.find_all("input") if "checked" in field] == [project.id]
    assert "sayso verify ARCHIVE.zip SINK_DIRECTORY" in document.text
    for text in ("<b>Hooks", "Ask the sink’s operator for its event files", "Only its signed log can be verified"):
        assert text in document.text

    valid_fields = {"project": project.id, "period": "last month", "agentId": '"><bot'}
    for fields, status, message in (
        ({"project": ""}, 400, "needs at least one selected project"),
        ({"project": f"prj_{'0' * 32}"}, 404, "project"),
        ({"period": ""}, 400, "needs a date"),
        ({"from": "2026-12-01"}, 400, "cannot be combined with from or to"),
        ({"timeZone": "Mars"}, 400, "must be a time zone name"),
        ({"period": "", "from": "1 Jan 9000"}, 400, "must not start in the future"),
    ):
        document = parse_page(reviewer.get("/audit/archive", params=valid_fields | fields), status)
        assert (message in document.text, document.get_input("agentId")["value"]) == (True, '"><bot'), fields


def test_command_has_sink_directory_after_a_remote_sink_was_replaced(project, reviewer, sink):
    for sink_type, expected in (("none", False), ("database", False), ("http", True), ("database", True)):
        project.configure(evidenceSinkType=sink_type, **({"evidenceSinkUrl": sink.url} if sink_type == "http" else {}))
        text = parse_page(reviewer.get("/audit", params={"project": project.id})).text
        assert ("ARCHIVE.zip SINK_DIRECTORY" in text) == expected, sink_type


def test_inbox_page_filters_and_keeps_an_invalid_date(owner, project, reviewer):
    rejected_id, pending_id = (project.create_approval(agentId="Bot") for _ in range(2))
    assert_json_response(owner.decide(rejected_id, "reject"))
    query = {"projectId": project.id, "agentId": "bot", "from": "1 Jan 2020", "timeZone": "asia/tokyo"}
    document = parse_page(reviewer.get("/inbox", params=query | {"outcome": "reject"}))
    assert [link["id"] for link in document.find_all("a") if link.get("class") == "row"] == [rejected_id]
    assert "from 2020-01-01 00:00 (Asia/Tokyo)" in document.text

    document = parse_page(reviewer.get(f"/inbox/{pending_id}", params=query | {"to": "1/2/2030"}))
    assert "is ambiguous" in document.text
    assert (document.get_input("to")["value"], document.get_input("to")["aria-invalid"]) == ("1/2/2030", "true")
