"""Restored approvals require confirmation, because they may have been consumed after the backup was taken."""

from harness.deliveries import wait_for_delivery
from harness.endpoint import StubResponse
from harness.instance import Instance, assert_json_response
from tests.api.calls import assert_error_response, list_approval_ids


def test_restored_approval_is_unusable_until_confirmed(isolated_server, origin, tmp_path, engine, new_database):
    owner, project = isolated_server.owner, isolated_server.create_project()
    requester, reader = project.add_member("user"), project.add_member("reader")
    polled, revoked, consumed, executed = (project.create_approval(requestedBy=requester.email) for _ in range(4))
    sent, unsent = (project.create_approval(resumeUrl=origin.url) for _ in range(2))
    for approval_id in (polled, revoked, consumed, executed, sent):
        assert_json_response(owner.decide(approval_id))
    wait_for_delivery(owner, sent)
    assert_json_response(project.post(f"/approvals/{consumed}/consume"))
    project.configure(paused=True)
    owner.decide(unsent)
    assert isolated_server.run_command("backup", tmp_path / "backup").returncode == 0
    isolated_server.kill()

    (tmp_path / "new").mkdir()
    restored = Instance(tmp_path / "new", **new_database(engine))
    assert restored.run_command("restore", tmp_path / "backup").returncode == 0
    origin.received, origin.response = [], StubResponse()
    with restored:
        restored.owner = owner
        for caller in (owner, project, requester, reader):
            caller.instance = restored
        project.configure(paused=False)

        for approval_id in (polled, revoked, sent, unsent):
            assert assert_error_response(project.post(f"/approvals/{approval_id}/consume"), 409).startswith(
                "confirmation_required"
            )
        assert [project.poll(approval_id)["status"] for approval_id in (polled, unsent)] == ["pending", "pending"]
        assert assert_error_response(project.post(f"/approvals/{consumed}/consume"), 409).startswith("already_consumed")
        assert_json_response(project.post(f"/approvals/{executed}/result", {"status": "succeeded"}))
        assert assert_error_response(owner.post(f"/approvals/{executed}/confirm"), 409).startswith("nothing_to_confirm")
        assert list_approval_ids(owner, scope="open") == [unsent, revoked, polled]
        for caller in (project, requester, reader):
            assert_error_response(caller.post(f"/approvals/{polled}/confirm"), 403)

        assert_json_response(owner.post(f"/approvals/{revoked}/cancel"))
        assert assert_error_response(owner.post(f"/approvals/{revoked}/confirm"), 409).startswith("nothing_to_confirm")
        with restored.open_session(owner.email) as browser:
            assert "restored from a backup" in browser.get(f"/inbox/{polled}").text
            form = {"csrf": browser.headers["X-CSRF-Token"], "submission": "0" * 32}
            assert [browser.post(f"/inbox/{polled}/confirm", data=form).status_code for _ in range(2)] == [303, 303]
        assert_json_response(project.post(f"/approvals/{polled}/consume"))

        assert origin.received == []
        assert_json_response(owner.post(f"/approvals/{unsent}/confirm"))
        assert origin.wait_for_successful_request(unsent).json["decision"] == "accept"
