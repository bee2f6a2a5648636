"""An approval can be revoked, or can expire, between the poll that reads it and the consume."""

import pytest

from harness.deliveries import wait_for_approval
from harness.instance import assert_json_response
from sayso import Sayso
from sayso.testing import Reviewer


@pytest.mark.parametrize(("status", "message"), [("cancelled", "was revoked by"), ("expired", "approval has expired")])
def test_consume_reports_why_approval_is_unusable(instance, owner, project, status, message):
    project.configure(approvalValidityMinutes=0.04)
    with Sayso(instance.url, project.secret) as client:
        approval = client.request("send_refund")
        assert_json_response(owner.decide(approval.id))
        outcome = approval.wait()
        assert outcome.approved
        if status == "cancelled":
            assert_json_response(owner.post(f"/approvals/{approval.id}/cancel"))
        else:
            wait_for_approval(owner, approval.id, lambda detail: detail["usability"] == "expired")

        outcome = client.transport.run(client.operations.consume_when_released(outcome))

        assert (bool(outcome), outcome.status, outcome.args, approval.consume()) == (False, status, {}, False)
        assert message in outcome.message


def test_reviewer_double_cancel_revokes_unconsumed_approval():
    approval = Sayso(transport=Reviewer().accept()).request("send_refund")
    assert (approval.cancel().status, approval.consume()) == ("cancelled", False)
