"""Rewrites an export as a dishonest operator would, who has the database and the server's own signing key."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

from harness.evidence import build_entries, encode_lines, rehash_events
from harness.in_process_database import run_with_database
from sayso.evidence.configuration_events import build_configuration_entry
from sayso.evidence.events import compute_content_hash
from sayso.evidence.merkle import Frontier, hash_leaf
from sayso.protocol.canonical import hash_json
from sayso.services.evidence.signed_log import create_signer


def load_server_signer(instance, project_id):
    async def derive_signer(db):
        return create_signer(db, project_id)

    # In a thread, because Playwright runs an event loop in the main one.
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(run_with_database, instance, derive_signer).result(timeout=60)


def is_configuration_event(event):
    return event["spec"] == "sayso.configuration.v1"


def _build_entry(event):
    if not is_configuration_event(event):
        return build_entries([event])[0]
    entry = build_configuration_entry(event["event_type"], event["integrity"]["content_sha256"])
    return [entry.content_sha256, entry.approval_id, entry.seq]


def parse_export(export):
    """Return the approvals' events and the configuration events of an events export, in the order of its log."""
    documents = [json.loads(line) for line in export.splitlines()]
    events = [document for document in documents if "event_id" in document]
    events += [event for document in documents for event in document.get("configuration_events", ())]
    events_by_hash = {_build_entry(event)[0]: event for event in events}
    return [events_by_hash[entry[0]] for document in documents for entry in document.get("entries", ())]


def build_export(events, signer):
    """Rehash `events` in place, and return an export whose log holds them in this order and is signed by `signer`."""
    configuration_events = list(filter(is_configuration_event, events))
    chain_events = [event for event in events if not is_configuration_event(event)]
    for event in configuration_events:
        event["integrity"]["content_sha256"] = compute_content_hash(event)
    chain_events.sort(key=lambda event: event["approval_id"])
    for _, chain in groupby(chain_events, lambda event: event["approval_id"]):
        rehash_events(list(chain))
    entries = list(map(_build_entry, events))
    checkpoint = signer.sign(len(entries), Frontier(hash_leaf(entry[0]) for entry in entries).compute_root())
    record = {"spec": "sayso.log.v1", "log": signer.key.log, "checkpoint": checkpoint, "first": 0, "entries": entries}
    return encode_lines([record | {"configuration_events": configuration_events}, *chain_events])


def change_args(events, approval_id, changed_args):
    """Set `changed_args` in every event of the approval, and update each hash of the args to match."""
    proposed_sha256 = None
    for action in (event["action"] for event in events if event.get("approval_id") == approval_id):
        action["args"] = action["args"] | changed_args
        for name in {"delta", "editedArgs"} & action.keys():
            action[name] = {key: changed_args.get(key, value) for key, value in action[name].items()}
        action["proposed_sha256"] = proposed_sha256 = proposed_sha256 or hash_json(action["args"])
        if "final_sha256" in action:
            action["final_sha256"] = hash_json(action["args"] | action.get("delta", {}))


def forge_args(instance, project_id, export, approval_id, changed_args):
    """Return `export` with other args for the approval. Only a passkey signature or a kept checkpoint exposes it."""
    events = parse_export(export)
    change_args(events, approval_id, changed_args)
    return build_export(events, load_server_signer(instance, project_id))
