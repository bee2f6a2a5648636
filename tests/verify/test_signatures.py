"""Passkey signatures, in exports that are built without a server and signed with the log's own key."""

import copy
import hashlib
import json

import pytest
from typer.testing import CliRunner
from webauthn.helpers import bytes_to_base64url

from harness.authenticator import SoftwareAuthenticator
from harness.evidence import BASE_TIME_MS, PROJECT, SIGNER, build_chain, encode_lines, get_problem_kinds, run_verify
from harness.forgery import build_export, change_args
from sayso.cli import app
from sayso.evidence.assertions import compute_event_challenge
from sayso.evidence.configuration_events import build_configuration_event
from sayso.protocol.canonical import hash_json
from sayso.protocol.decisions import Decider
from sayso.protocol.ids import generate_id
from sayso.protocol.times import HOUR, SECOND, to_iso
from sayso.verify import report as report_module

RP_ID = "sayso.example.com"
GRANT = {"id": "grt_1", "match": "action", "expiresAt": to_iso(BASE_TIME_MS + HOUR)}


class Reviewer:
    def __init__(self, name):
        self.id, self.passkey_id = f"usr_{name}", generate_id("psk")
        self.decider = Decider("human", self.id, f"{name}@example.com")
        self.authenticator = SoftwareAuthenticator(f"https://{RP_ID}")
        self.fingerprint = hashlib.sha256(self.authenticator.public_key).hexdigest()

    def build_event(self, event_type="passkey_registered", at=BASE_TIME_MS - 2 * HOUR):
        data = {
            "passkey_id": self.passkey_id,
            "user_id": self.id,
            "credential_id": bytes_to_base64url(self.authenticator.credential_id),
            "public_key": bytes_to_base64url(self.authenticator.public_key),
            "rp_id": RP_ID,
            "registered_at": to_iso(at),
        }
        return build_configuration_event(PROJECT, event_type, at, self.decider, data)

    def sign(self, event, rp_id=RP_ID, quorum=2, **overrides):
        set_reviewer(event, self.id)
        nonce = generate_id("nnc")
        options = {"rpId": rp_id, "challenge": bytes_to_base64url(compute_event_challenge(event, nonce, quorum))}
        assertion = self.authenticator.get_assertion(options, **overrides)
        del assertion["response"]["userHandle"]
        event["oversight"]["passkey"] = {"credentialId": assertion["id"], "nonce": nonce, "quorum": quorum}
        event["oversight"]["passkey"] |= assertion["response"]


def set_reviewer(event, reviewer_id):
    event["oversight"]["reviewer_id"] = event["oversight"]["decidedBy"]["id"] = reviewer_id


def copy_event(event, **fields):
    return copy.deepcopy(event) | {"event_id": generate_id("evt")} | fields


class History:
    """A log with two registrations and an edit that both reviewers signed."""

    def __init__(self):
        self.ada, self.bob = Reviewer("ada"), Reviewer("bob")
        self.requested, self.decided, self.resumed = (event | {"passkeyRequired": True} for event in build_chain())
        self.approval_id = self.requested["approval_id"]
        self.edit, self.accept = (copy_event(self.decided, event_type="voted") for _ in range(2))
        self.accept["oversight"]["decision"] = "accept"
        self.ada.sign(self.edit)
        self.bob.sign(self.accept)
        set_reviewer(self.decided, "usr_ada,usr_bob")
        self.chain = [self.requested, self.edit, self.accept, self.decided, self.resumed]
        self.events = [self.ada.build_event(), self.bob.build_event(), *self.chain]

    def export(self):
        return build_export(self.events, SIGNER)

    def verify(self):
        return verify_export(self.export())


def verify_export(export, *options):
    return run_verify("-", "--key", SIGNER.key, *options, stdin=export)


@pytest.fixture
def history():
    return History()


def test_report_names_each_signer_and_fingerprint(history):
    exit_code, report = history.verify()
    assert (exit_code, report["scope"], report["signed_decisions"], report["skipped"]) == (0, "complete_log", 1, {})
    shared_fields = {
        "approval_id": history.approval_id,
        "args_sha256": hash_json(history.resumed["action"]["args"]),
        "in_decision": True,
    }
    assert report["signatures"] == [
        shared_fields
        | {"seq": seq, "decision": verdict, "reviewer_id": user.id, "reviewer": user.decider.display}
        | {"fingerprint": user.fingerprint}
        for seq, verdict, user in [(2, "edit", history.ada), (3, "accept", history.bob)]
    ]
    assert [(passkey["rp_id"], passkey["signatures"]) for passkey in report["passkeys"]] == [(RP_ID, 1)] * 2
    assert verify_export(history.export() * 2)[1]["signatures"] == report["signatures"]


def test_text_report_is_truncated_but_lists_every_passkey(history, monkeypatch):
    monkeypatch.setattr(report_module, "MAX_SIGNATURES_IN_TEXT", 1)
    text = CliRunner().invoke(app, ["verify", "-", "--key", str(SIGNER.key)], history.export()).stdout
    assert "Signed with passkeys: 1 decision, 2 signatures.\n" in text
    assert f"event 2: edit, signed by ada@example.com, passkey {history.ada.fingerprint}\n  … and 1 more" in text
    assert f"Passkey {history.bob.fingerprint}: bob@example.com (usr_bob)" in text


def change_decided_args_only(history):
    history.decided["action"] = copy.deepcopy(history.decided["action"])
    action = history.decided["action"]
    action["delta"] = action["editedArgs"] = {"amount": 9}
    history.resumed["action"]["args"] = action["args"] | action["delta"]
    action["final_sha256"] = history.resumed["action"]["final_sha256"] = hash_json(history.resumed["action"]["args"])


def append_revocation_with_other_args(history):
    action = {"name": "send_refund", "args": {"amount": 9}}
    history.events.append(copy_event(history.resumed, event_type="cancelled", action=action))


def update_chain(history, update):
    for event in history.chain:
        update(event)


def replace_public_key(history):
    history.events[0]["data"]["public_key"] = history.events[1]["data"]["public_key"]


def backdate_vote_after_removal(history):
    removal = history.ada.build_event("passkey_removed", BASE_TIME_MS)
    history.events[2:2] = [removal, *build_chain(at=BASE_TIME_MS + HOUR)]


def register_after_vote(history):
    history.events = [*history.events[1:], history.ada.build_event(at=BASE_TIME_MS + HOUR)]


def drop_second_voter(history, reviewer_id="usr_ada"):
    history.events.remove(history.accept)
    set_reviewer(history.decided, reviewer_id)


def present_vote_as_decision(history):
    history.events = [event for event in history.events if event not in (history.accept, history.decided)]
    history.edit["event_type"] = "decided"


FORGERIES = {
    "quorum": {
        "voter dropped": drop_second_voter,
        "voter named twice": lambda h: drop_second_voter(h, "usr_ada,usr_ada"),
        "vote as decision": present_vote_as_decision,
    },
    "passkey_signature": {
        "edited arg": lambda h: change_args(h.events, h.approval_id, {"amount": 9}),
        "other arg": lambda h: change_args(h.events, h.approval_id, {"orderId": "OR-9"}),
        "approval id": lambda h: update_chain(h, lambda event: event.update(approval_id="apr_other")),
        "action name": lambda h: update_chain(h, lambda event: event["action"].update(name="send_wire")),
        "verdict": lambda h: h.accept["oversight"].update(decision="edit"),
        "grant of a vote": lambda h: h.accept["oversight"].update(grant=GRANT),
        "displayed reviewer": lambda h: h.accept["oversight"]["decidedBy"].update(id="usr_eve"),
        "no user verification": lambda h: h.bob.sign(h.accept, is_user_verified=False),
        "subdomain origin": lambda h: h.bob.sign(h.accept, origin=f"https://wiki.{RP_ID}"),
        "insecure origin": lambda h: h.bob.sign(h.accept, origin=f"http://{RP_ID}"),
        "relying party": lambda h: h.bob.sign(h.accept, rp_id="example.com"),
        "lowered quorum": lambda h: h.edit["oversight"]["passkey"].update(quorum=1),
        "public key": replace_public_key,
        "time": lambda h: h.accept.update(occurred_at="tomorrow"),
    },
    "passkey_registration": {
        "unregistered": lambda h: h.events.pop(0),
        "registered to another user": lambda h: h.events[0]["data"].update(user_id="usr_eve"),
        "removed": lambda h: h.events.insert(2, h.ada.build_event("passkey_removed", BASE_TIME_MS - HOUR)),
        "removed and backdated": backdate_vote_after_removal,
        "registered later": register_after_vote,
    },
    "passkey_replayed": {"repeated vote": lambda h: h.events.insert(5, copy_event(h.edit))},
    "unsigned": {
        "assertion deleted": lambda h: h.accept["oversight"].pop("passkey"),
        "vote deleted": lambda h: h.events.remove(h.accept),
        "requirement deleted": lambda h: update_chain(h, lambda event: event.pop("passkeyRequired")),
        "requirement lifted": lambda h: h.decided.pop("passkeyRequired"),
        "decided by a rule": lambda h: set_reviewer(h.decided, "rule:1"),
        "answer": lambda h: h.decided["oversight"].update(decision="respond", response="yes"),
        "grant of the decision": lambda h: h.decided["oversight"].update(grant=GRANT),
    },
    "other_args": {"decision": change_decided_args_only, "later event": append_revocation_with_other_args},
    "other_action": {"later event": lambda h: h.resumed["action"].update(name="send_wire")},
}


@pytest.mark.parametrize(
    ("kind", "name"), [(kind, name) for kind, forgeries in FORGERIES.items() for name in forgeries]
)
def test_forgery_signed_with_log_key_fails(history, kind, name):
    FORGERIES[kind][name](history)
    exit_code, report = history.verify()
    assert (exit_code, get_problem_kinds(report)) == (1, {kind})


def register_again_after_removal(history):
    removal = history.ada.build_event("passkey_removed", BASE_TIME_MS - HOUR)
    history.ada.passkey_id = generate_id("psk")
    history.events[2:2] = [removal, history.ada.build_event(at=BASE_TIME_MS - HOUR)]


def decide_alone_with_grant(history):
    history.events = [event for event in history.events if event["event_type"] != "voted"]
    history.decided["oversight"]["grant"] = GRANT
    history.ada.sign(history.decided, quorum=1)


def precede_with_unsigned_vote(history):
    del history.requested["passkeyRequired"]
    oversight = {"decision": "accept", "reviewer_id": "usr_eve"}
    history.events.insert(3, copy_event(history.requested, event_type="voted", oversight=oversight))


HONEST_VARIANTS = {
    "removed afterwards": lambda h: h.events.append(h.ada.build_event("passkey_removed", BASE_TIME_MS + HOUR)),
    "clock stepped back": lambda h: h.events.append(h.ada.build_event("passkey_removed", BASE_TIME_MS - HOUR)),
    "concurrent removal": lambda h: h.events.insert(2, h.ada.build_event("passkey_removed", BASE_TIME_MS - SECOND)),
    "registration logged after its vote": lambda h: h.events.append(h.events.pop(0)),
    "registered again": register_again_after_removal,
    "other port": lambda h: h.bob.sign(h.accept, origin=f"https://{RP_ID}:8443"),
    "single reviewer": decide_alone_with_grant,
    "vote before the requirement": precede_with_unsigned_vote,
}


@pytest.mark.parametrize("name", HONEST_VARIANTS)
def test_honest_history_verifies(history, name):
    HONEST_VARIANTS[name](history)
    exit_code, report = history.verify()
    assert (exit_code, report["signed_decisions"], report["problems"]) == (0, 1, [])


def test_rejection_needs_no_signature_and_counts_no_vote(history):
    history.decided["oversight"]["decision"] = "reject"
    exit_code, report = history.verify()
    assert (exit_code, report["signed_decisions"]) == (0, 0)
    assert [signature["in_decision"] for signature in report["signatures"]] == [False, False]


def test_replaced_registration_is_exposed_only_by_checkpoint_or_fingerprint(history, tmp_path):
    (tmp_path / "note").write_text(json.loads(history.export().splitlines()[0])["checkpoint"])
    change_args(history.events, history.approval_id, {"amount": 9})
    for index, (name, vote) in enumerate([("ada", history.edit), ("bob", history.accept)]):
        impostor = Reviewer(name)
        impostor.sign(vote)
        history.events[index] = impostor.build_event()
    exit_code, report = history.verify()
    assert (exit_code, report["signatures"][0]["fingerprint"] == history.ada.fingerprint) == (0, False)
    assert get_problem_kinds(verify_export(history.export(), "--checkpoint", tmp_path / "note")[1]) == {"rewritten"}


@pytest.mark.parametrize("value", [7, "x", "é" * 5, [], {}, None, "AAAA"])
def test_malformed_assertion_or_registration_fails_without_exception(value):
    for field in ("credentialId", "nonce", "authenticatorData", "clientDataJSON", "signature", "quorum"):
        history = History()
        history.edit["oversight"]["passkey"][field] = value
        assert history.verify()[0] == 1, field
    for field in ("user_id", "credential_id", "public_key", "rp_id"):
        history = History()
        history.events[0]["data"][field] = value
        assert history.verify()[0] == 1, field


def test_configuration_event_cannot_be_omitted_altered_or_added(history):
    history.events.append(history.ada.build_event("passkey_removed"))
    record, *events = map(json.loads, history.export().splitlines())
    *registrations, removal = record["configuration_events"]
    for configuration_events, expected_kinds in [
        (registrations, {"missing_configuration"}),
        ([], {"missing_configuration", "passkey_registration"}),
        ([*registrations, removal | {"actor": None}], {"invalid_configuration", "missing_configuration"}),
        ([*registrations, removal, Reviewer("eve").build_event()], {"not_logged"}),
    ]:
        export = encode_lines([record | {"configuration_events": configuration_events}, *events])
        assert get_problem_kinds(verify_export(export, "--partial")[1]) == expected_kinds


def test_log_without_configuration_events_verifies_unsigned_approvals(history):
    record, *events = map(json.loads, build_export([history.events[0], *build_chain()], SIGNER).splitlines())
    del record["configuration_events"]
    exit_code, report = verify_export(encode_lines([record, *events]))
    assert (exit_code, report["scope"], report["skipped"]) == (0, "complete_log", {"configuration_events": 1})
    record["entries"][1:] = [[entry[0], f"passkey_registered:{entry[0]}", 0] for entry in record["entries"][1:]]
    assert get_problem_kinds(verify_export(encode_lines([record]))[1]) == {"deleted"}


def test_events_alone_have_their_challenges_checked(history):
    exit_code, report = run_verify("-", stdin=history.export().partition(b"\n")[2])
    assert (exit_code, report["signed_decisions"], report["skipped"]) == (0, 0, {"signatures": 2})
    change_args(history.events, history.approval_id, {"amount": 9})
    assert run_verify("-", stdin=history.export().partition(b"\n")[2])[0] == 1
