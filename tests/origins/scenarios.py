"""Scenarios for every real server. A test module subclasses them and provides `origin_server` and `start_run`."""

import pytest

from harness.deliveries import wait_for_approval, wait_for_delivery
from harness.instance import assert_json_response
from harness.rows import execute_sql
from harness.waiting import wait_until
from sayso.origins.base import PAUSE_GRACE_PERIOD_MS


def decide_approval(origin_server, approval, *arguments, **fields):
    assert origin_server.owner.decide(approval, *arguments, **fields).is_success
    return wait_for_delivery(origin_server.owner, approval, 40)


def wait_for_permanent_failure(origin_server, approval):
    """Accept `approval`, wait until its delivery fails permanently, and return the error."""
    assert origin_server.owner.decide(approval).is_success
    detail = wait_for_approval(
        origin_server.owner,
        approval,
        lambda detail: detail["status"] == "failed_resume" and not detail["nextAttemptAt"],
        40,
    )
    return detail["resumeError"]


def wait_for_finish(origin_server, order):
    wait_until(lambda: not origin_server.is_waiting(order), 30)
    return origin_server.list_paid_amounts(order)


def backdate_request(origin_server, approval):
    execute_sql(
        origin_server.instance,
        f"UPDATE approvals SET created_at = created_at - {PAUSE_GRACE_PERIOD_MS} WHERE id = '{approval}'",
    )


class DecisionScenarios:
    @pytest.mark.parametrize(
        ("verdict", "fields", "expected_amounts"),
        [("accept", {}, [100]), ("reject", {}, []), ("edit", {"editedArgs": {"amount": 60}}, [60])],
    )
    def test_example_follows_decision(self, origin_server, start_run, verdict, fields, expected_amounts):
        start_run(order := origin_server.generate_order_id(), 100)
        [approval] = origin_server.list_approval_ids(order, 1)
        assert origin_server.list_paid_amounts(order) == []
        detail = decide_approval(origin_server, approval, verdict, **fields)
        assert (wait_for_finish(origin_server, order), origin_server.list_approval_ids(order)) == (
            expected_amounts,
            [approval],
        )
        assert '"sig"' not in str(detail).replace("'", '"')

    def test_example_continues_without_payment_after_expiry(self, origin_server, start_run):
        origin_server.project.configure(sla=0.005)
        try:
            start_run(order := origin_server.generate_order_id(), 100)
            [approval] = origin_server.list_approval_ids(order, 1)
        finally:
            origin_server.project.configure(sla=None)
        assert wait_for_delivery(origin_server.owner, approval, 40)["status"] == "expired"
        assert wait_for_finish(origin_server, order) == []


class PauseScenarios:
    def test_only_accepted_parallel_pause_pays(self, origin_server):
        origin_server.start_plan(order := origin_server.generate_order_id(), [40, 900], parallel=True)
        approval_ids = origin_server.get_approval_ids_by_amount(order, 2)
        decide_approval(origin_server, approval_ids[40])
        decide_approval(origin_server, approval_ids[900], "reject")
        assert (wait_for_finish(origin_server, order), len(origin_server.list_approval_ids(order))) == ([40], 2)

    def test_concurrent_out_of_order_decisions_reach_their_own_pauses(self, origin_server):
        origin_server.start_plan(order := origin_server.generate_order_id(), [1, 2, 3], parallel=True)
        approval_ids = origin_server.get_approval_ids_by_amount(order, 3)
        for amount, verdict in ((3, "accept"), (1, "reject"), (2, "accept")):
            origin_server.owner.decide(approval_ids[amount], verdict, wait=False)
        for approval in approval_ids.values():
            wait_for_delivery(origin_server.owner, approval, 40)
        assert (sorted(wait_for_finish(origin_server, order)), len(origin_server.list_approval_ids(order))) == (
            [2, 3],
            3,
        )

    def test_three_identical_requests_get_separate_decisions(self, origin_server):
        origin_server.start_plan(order := origin_server.generate_order_id(), [5, 5, 5])
        for index, verdict in enumerate(("accept", "reject", "accept")):
            decide_approval(origin_server, origin_server.list_approval_ids(order, index + 1)[index], verdict)
        assert (wait_for_finish(origin_server, order), len(origin_server.list_approval_ids(order))) == ([5, 5], 3)

    def test_terminated_run_is_reported_as_gone(self, origin_server):
        origin_server.start_plan(order := origin_server.generate_order_id(), [5])
        [approval] = origin_server.list_approval_ids(order, 1)
        origin_server.terminate_run(order)
        assert "The run is gone" in wait_for_permanent_failure(origin_server, approval)
        assert origin_server.list_paid_amounts(order) == []

    def test_probe_reports_reachable_and_unreachable_server(self, origin_server):
        assert assert_json_response(origin_server.owner.post(f"/projects/{origin_server.project.id}/test-origin")) == {
            "ok": True
        }
        nowhere = origin_server.instance.create_project(
            origin_server.plugin, baseUrl="http://127.0.0.1:9", address="127.0.0.1:9"
        )
        assert (
            "No connection"
            in assert_json_response(origin_server.owner.post(f"/projects/{nowhere.id}/test-origin"))["error"]
        )


class BlockingResumeScenarios:
    """For servers that respond to a resume only when the run has ended or paused again."""

    def test_run_error_in_200_response_is_reported(self, origin_server):
        origin_server.start_plan(order := origin_server.generate_order_id("boom"), [5])
        assert "the card was declined" in wait_for_permanent_failure(
            origin_server, origin_server.list_approval_ids(order, 1)[0]
        )

    def test_kill_during_resume_pays_once_and_keeps_next_pause(self, origin_server):
        origin_server.start_plan(order := origin_server.generate_order_id(), [5, 5])
        [first] = origin_server.list_approval_ids(order, 1)
        with origin_server.block_payment(order) as wait_for_payment:
            origin_server.owner.decide(first, wait=False)
            wait_for_payment()
            origin_server.instance.restart()
            wait_until(lambda: self.has_retried(origin_server, order, first))
        second = origin_server.list_approval_ids(order, 2)[1]
        wait_for_delivery(origin_server.owner, first, 40)
        assert (
            origin_server.list_paid_amounts(order),
            origin_server.is_waiting(order),
            origin_server.owner.get_approval(second)["status"],
        ) == (
            [5],
            True,
            "pending",
        )
        decide_approval(origin_server, second, "reject")
        assert wait_for_finish(origin_server, order) == [5]
