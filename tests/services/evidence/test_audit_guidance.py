"""An auditor gets an error or an instruction, and not an empty or aborted archive."""

import io
import zipfile

import pytest

from harness import stores
from harness.instance import Instance, assert_json_response
from harness.waiting import find_free_port


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    authority_url = f"http://127.0.0.1:{find_free_port()}"
    with Instance(tmp_path_factory.mktemp("server"), SAYSO_TIMESTAMP_URL=authority_url) as server:
        yield server


def create_accepted_approval(server, project):
    approval_id = project.create_approval()
    assert_json_response(server.owner.decide(approval_id))
    assert project.poll(approval_id, wait=30)["status"] == "decided"
    return approval_id


def download_member(server, name, **query):
    return zipfile.ZipFile(io.BytesIO(server.owner.get("/audit/archive", **query).content)).read(name).decode()


def test_s3_outage_is_reported_before_the_download_starts(server, tmp_path):
    store = stores.start_minio(tmp_path)
    try:
        project = server.create_project(**store.create_bucket_config())
        approval_id = create_accepted_approval(server, project)
        assert approval_id in download_member(server, "decisions.csv", project=project.id)
    finally:
        store.stop()
    assert "s3://" in assert_json_response(server.owner.get("/audit/archive", project=project.id), 503)["error"]
    for query in ({}, {"period": "last 7 days"}):
        assert_json_response(server.owner.get(f"/projects/{project.id}/export/events", **query), 503)
    with server.open_session(server.owner.email) as session:
        page = session.get("/audit/archive", params={"project": project.id, "period": "last 7 days"})
    assert "The store did not answer" in page.text


@pytest.mark.parametrize("path", ["/audit/archive", "/inbox"])
def test_reviewer_filter_refuses_a_name(server, path):
    error = assert_json_response(server.owner.get(path, reviewer="Ada"), 400)["error"]
    assert error == "reviewer: must be an email address or a user id."


def test_reviewer_filter_accepts_the_displayed_form(server):
    project = server.create_project()
    approval_id, reviewer = create_accepted_approval(server, project), f" Ada L. <{server.owner.email}> "
    assert approval_id in download_member(server, "decisions.csv", project=project.id, reviewer=reviewer)
    assert approval_id in server.owner.get("/inbox", scope="all", reviewer=reviewer).text


def test_report_and_page_explain_the_timestamp_root(server):
    assert "--timestamp-root" in download_member(server, "report.html", project=server.create_project().id)
    with server.open_session(server.owner.email) as session:
        assert "--timestamp-root" in session.get("/audit").text
