from contextlib import closing

from harness.authenticator import LocalhostInstance
from harness.instance import assert_json_response
from tests.signing.voter import REQUIRE_PASSKEY, Voter
from tests.web.site import parse_page


def test_restore_lists_passkeys_and_confirmation_needs_one(instance, project, tmp_path):
    voter = Voter(instance)
    project.set_rules(("true", REQUIRE_PASSKEY))
    approval_id = project.create_approval()
    voter.cast_signed_vote(approval_id, {"decision": "accept"})
    assert instance.run_command("backup", tmp_path / "backup").returncode == 0
    restored = LocalhostInstance(tmp_path)
    assert restored.run_command("restore", tmp_path / "backup").returncode == 0

    path = f"/inbox/{approval_id}/confirm"
    with restored, closing(voter.session), restored.open_session(voter.user.email) as password_session:
        voter.user.instance, voter.session.base_url = restored, restored.url
        assert "Check your passkeys after a restore" in parse_page(voter.session.get("/account")).text
        response = voter.user.post(f"/approvals/{approval_id}/confirm")
        assert assert_json_response(response, 403)["code"] == "passkey_required"
        response = password_session.post(path, data={"csrf": password_session.headers["X-CSRF-Token"]})
        assert "Confirming this approval needs your passkey" in parse_page(response, 403).text
        assert voter.post_form(path, {}).status_code == 303
