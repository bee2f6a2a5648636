import json

from harness.deliveries import build_http_sink_config
from harness.evidence import run_verify
from harness.forgery import parse_export
from harness.in_process_database import run_with_database
from harness.waiting import wait_until
from sayso.domain.passkey import Passkey
from sayso.protocol.ids import generate_id
from sayso.services.core import passkey_events
from sayso.store.queries import configuration_events, users


def run_transaction(instance, transaction_function):
    run_with_database(instance, lambda db: db.write(transaction_function))


def build_passkey(user):
    return Passkey(generate_id("psk"), user.id, "Laptop", b"credential", b"key", "localhost", 0, 0)


def export_events(owner, project):
    """Return the events of the test's transaction and of approvals in log order, after verifying the export."""
    export = owner.get(f"/projects/{project.id}/export/events").content
    exit_code, report = run_verify("-", "--key", owner.get(f"/projects/{project.id}/log/key").text, stdin=export)
    assert (exit_code, report["scope"], report["skipped"]) == (0, "complete_log", {}), report
    setup_types = ("project_created", "role_set", "sink_changed", "settings_changed")
    return [event for event in parse_export(export) if event["event_type"] not in setup_types]


def test_passkey_events_reach_the_logs_that_need_them(instance, owner, sink):
    joined, later, unrelated = (instance.create_project() for _ in range(3))
    published = instance.create_project(**build_http_sink_config(sink), checkpointMinutes=0.001)
    member, approval_id = joined.add_member("user"), later.create_approval()
    passkey = build_passkey(member)

    def record_events(tx):
        user = users.get_user(tx, member.id)
        passkey_events.record_passkey_registered(tx, user, passkey)
        for _ in range(2):
            passkey_events.ensure_passkey_recorded(tx, later.id, approval_id, user, passkey)
        passkey_events.ensure_passkey_recorded(tx, later.id, approval_id, user, build_passkey(member))
        passkey_events.record_passkey_removed(tx, None, passkey)
        for number in range(120):  # More than one batch.
            configuration_events.insert_event(tx, published.id, "rules_saved", "rules", None, {"version": number})

    run_transaction(instance, record_events)
    later.create_approval()
    registration, removal = export_events(owner, joined)
    assert (registration["actor"]["id"], removal["actor"], removal["data"]["public_key"]) == (member.id, None, "a2V5")
    expected_types = ["requested", "passkey_registered", "passkey_registered", "passkey_removed", "requested"]
    assert [event["event_type"] for event in export_events(owner, later)] == expected_types
    assert export_events(owner, unrelated) == []
    assert [event["data"]["version"] for event in export_events(owner, published)] == list(range(120))

    bundle, key = owner.get(f"/approvals/{approval_id}/bundle"), owner.get(f"/projects/{later.id}/log/key").text
    exit_code, report = run_verify("-", "--key", key, stdin=bundle.content)
    assert (exit_code, report["events"], report["configuration_events"]) == (0, 1, 3)

    sink.wait_for_successful_request(published.create_approval())
    wait_until(lambda: any("\n125\n" in request.json.get("checkpoint", "") for request in sink.received))
    lines, key = [request.content for request in sink.received], owner.get(f"/projects/{published.id}/log/key").text
    assert not any("configuration_events" in json.loads(line) for line in lines)
    exit_code, report = run_verify("-", "--key", key, stdin=b"\n".join(lines))
    assert (exit_code, report["scope"], report["skipped"]) == (0, "complete_log", {"configuration_events": 124})
    published.configure(checkpointMinutes=None)
