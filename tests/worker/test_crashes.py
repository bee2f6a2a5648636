from harness.chains import assert_valid_chain
from harness.deliveries import build_http_sink_config, respond_to_event, wait_for_approval, wait_for_delivery
from harness.endpoint import Endpoint, StubResponse
from harness.instance import assert_json_response
from harness.rows import list_jobs
from harness.waiting import wait_until


def test_kill_in_any_stage_preserves_one_decision_and_complete_chain(isolated_server, origin, sink):
    """One kill hits five approvals in different stages, because each restart on PostgreSQL waits for lease expiry."""
    owner, project = isolated_server.owner, isolated_server.create_project(**build_http_sink_config(sink))
    origin.response = origin.hang
    with Endpoint() as slow_sink:
        slow_sink.response = respond_to_event("decided", slow_sink.hang)
        slow_project = isolated_server.create_project(**build_http_sink_config(slow_sink))

        in_callback_id = project.create_approval(resumeUrl=origin.url)
        in_n8n_callback_id = project.create_approval(resumeUrl=f"{origin.url}/webhook-waiting/7")
        in_sink_call_id = slow_project.create_approval(resumeUrl=origin.url)
        just_decided_id = project.create_approval(resumeUrl=origin.url)
        for approval_id in (in_callback_id, in_n8n_callback_id, in_sink_call_id):
            assert_json_response(owner.decide(approval_id, wait=False), 202)
        wait_until(lambda: origin.find_requests(in_callback_id) and origin.find_requests(in_n8n_callback_id))
        slow_sink.wait_for_events(in_sink_call_id, until_event_type="decided")
        just_created_id = project.create_approval(resumeUrl=origin.url)
        assert_json_response(owner.decide(just_decided_id, wait=False), 202)

        isolated_server.kill()
        assert origin.find_requests(in_sink_call_id) == []
        origin.response = slow_sink.response = StubResponse()
        isolated_server.start()

        assert_json_response(owner.decide(just_created_id, wait=False), 202)
        sinks = {just_created_id: sink, just_decided_id: sink, in_sink_call_id: slow_sink, in_callback_id: sink}
        for approval_id, project_sink in sinks.items():
            assert assert_json_response(owner.decide(approval_id, "reject"), 409)["code"] == "already_decided"
            approval = wait_for_delivery(owner, approval_id, 20)
            events = project_sink.wait_for_events(approval_id, until_event_type="resumed")
            assert assert_valid_chain(events) == ["requested", "decided", "resumed"]
            assert [receipt["event_id"] for receipt in approval["receipts"]] == [event["event_id"] for event in events]
            [(_, decision)] = {
                (request.headers["webhook-id"], request.json["decision"])
                for request in origin.find_requests(approval_id)
            }
            assert decision == "accept"
        assert [
            len(origin.find_requests(approval_id)) for approval_id in (just_created_id, in_sink_call_id, in_callback_id)
        ] == [1, 1, 2]

    approval = wait_for_approval(owner, in_n8n_callback_id, lambda approval: approval["status"] == "failed_resume", 30)
    assert (approval["attempts"][-1]["outcome"], approval["nextAttemptAt"]) == ("unknown", None)
    assert "resume" not in [stage for stage, *_ in list_jobs(isolated_server, in_n8n_callback_id)]
    assert len(origin.find_requests(in_n8n_callback_id)) == 1
    assert assert_json_response(owner.post(f"/approvals/{in_n8n_callback_id}/retry-resume"))["status"] == "decided"
    event_types = assert_valid_chain(sink.wait_for_events(in_n8n_callback_id, until_event_type="resumed"))
    assert event_types == ["requested", "decided", "resume_failed", "resumed"]
