"""Builds event chains and signed logs without a server, and runs `sayso verify` in-process."""

import copy
import json

import msgspec
from typer.testing import CliRunner

from sayso.cli import app
from sayso.evidence.checkpoints import Signer, get_log_name
from sayso.evidence.events import Subject, build_event, compute_content_hash
from sayso.evidence.log_record import Entry, build_erasure_message
from sayso.evidence.merkle import Frontier, build_consistency_proof, build_inclusion_proof, hash_leaf
from sayso.protocol.canonical import hash_json
from sayso.protocol.decisions import Decider, DecisionRequest, check_decision
from sayso.protocol.envelope import Envelope
from sayso.protocol.ids import generate_id

PROJECT = "prj_" + "1" * 32
SIGNER = Signer(get_log_name(PROJECT), b"k" * 32)
BASE_TIME_MS = 1_800_000_000_000

# Typer builds every registered command on each invocation, which takes twice as long as a small verification.
_VERIFY_APP = copy.copy(app)
_VERIFY_APP.registered_groups = []
_VERIFY_APP.registered_commands = [command for command in app.registered_commands if command.name == "verify"]


def build_chain(amount=100, at=BASE_TIME_MS, note="Zürich"):
    """Return the requested, decided and resumed events of an approval whose amount was edited to half."""
    args = {"orderId": f"OR-{amount}", "amount": amount, "note": note}
    editable = {"allowedActions": {"edit": True}, "editableFields": {"amount": {"type": "int"}}}
    envelope = Envelope.parse({"action": {"name": "send_refund", "args": args}, "agentId": "refunds"} | editable)
    decision_request = DecisionRequest.parse(
        {"decision": "edit", "editedArgs": {"amount": amount // 2}, "editReason": "other"}
    )
    decision = check_decision(envelope, decision_request, Decider("human", "usr_1", "reviewer@example.com"), "web", at)
    subject = Subject(generate_id("apr"), "http", PROJECT, "run", None, envelope, hash_json(args), 184)
    events, head = [], None
    for event_type in ("requested", "decided", "resumed"):
        body, head = build_event(subject, event_type, at, head, decision if head else None)
        events.append(json.loads(body))
    return events


def rehash_events(events):
    """Recompute the sequence numbers and hashes, as an attacker with write access would after modifying a chain."""
    for seq, (event, previous) in enumerate(zip(events, [None, *events], strict=False), 1):
        event["seq"], event["integrity"] = seq, {"alg": "sha256"}
        if previous:
            event["integrity"]["prev_event_id"] = previous["event_id"]
            event["integrity"]["prev_content_sha256"] = previous["integrity"]["content_sha256"]
        event["integrity"]["content_sha256"] = compute_content_hash(event)
    return events


def build_entries(events):
    return [[event["integrity"]["content_sha256"], event["approval_id"], event["seq"]] for event in events]


def build_erasure_record(events, signer=SIGNER):
    entries = build_entries(events)
    signature = signer.sign_message(build_erasure_message(signer.key.log, [Entry(*entry) for entry in entries]))
    return {"spec": "sayso.log.v1", "log": signer.key.log, "erasure": {"entries": entries, "signature": signature}}


def build_bundle(logged_events, indexes, since=None):
    entries, size = build_entries(logged_events), len(logged_events)

    def get_subtree_root(start, end):
        return Frontier(hash_leaf(entry[0]) for entry in entries[start:end]).compute_root()

    proofs = [
        {"index": index, "entry": entries[index], "hashes": build_inclusion_proof(get_subtree_root, index, size)}
        for index in indexes
    ]
    bundle = build_log_records(logged_events) | {"first": None, "entries": [], "proofs": proofs}
    if since is not None:
        bundle["consistency"] = {"old_size": since, "hashes": build_consistency_proof(get_subtree_root, since, size)}
    return msgspec.to_builtins(bundle | {"events": [logged_events[index] for index in indexes]})


def build_log_records(events, signer=SIGNER):
    entries = build_entries(events)
    checkpoint = signer.sign(len(entries), Frontier(hash_leaf(entry[0]) for entry in entries).compute_root())
    return {"spec": "sayso.log.v1", "log": signer.key.log, "checkpoint": checkpoint, "first": 0, "entries": entries}


def encode_lines(documents):
    return "".join(json.dumps(document, ensure_ascii=False) + "\n" for document in documents).encode()


def run_verify(*arguments, stdin=None, env=None):
    """Return the exit code and the report."""
    command_line = ["verify", "--json", *map(str, arguments)]
    result = CliRunner().invoke(_VERIFY_APP, command_line, stdin, env, catch_exceptions=False)
    return result.exit_code, json.loads(result.stdout)


def get_problem_kinds(report):
    return {problem["kind"] for problem in report["problems"]}
