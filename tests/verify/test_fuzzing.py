"""Mutates a real export. A mutant must exit with 1, or hold exactly the same events."""

import io
import json
import random
from collections import Counter
from decimal import Decimal

import pytest

from harness.deliveries import wait_for_delivery
from harness.endpoint import Endpoint
from harness.erasure import ERASURE_CONFIG, backdate_approval, run_erasure
from harness.evidence import build_entries, encode_lines
from harness.instance import Instance, assert_json_response
from sayso.evidence.checkpoints import VerifierKey
from sayso.verify import verify_evidence
from sayso.verify.documents import Source
from sayso.verify.report import Report

MUTANT_COUNT = 200
ACTION = {"name": "pay", "args": {"amount": 100, "rate": 0.1, "limit": 10**20, "city": "Zürich"}}
EDITABLE = {"allowedActions": {"edit": True, "reject": True}, "editableFields": {"amount": {"type": "int"}}}


@pytest.fixture(scope="module")
def evidence(tmp_path_factory):
    """The export of an erased, an edited, a rejected and a pending approval; its key; and its checkpoint."""
    with Instance(tmp_path_factory.mktemp("fuzzing")) as instance, Endpoint() as origin:
        owner, project = instance.owner, instance.create_project(**ERASURE_CONFIG)
        erased, edited, rejected, _ = (
            project.create_approval(action=ACTION, resumeUrl=origin.url, **EDITABLE) for _ in range(4)
        )
        assert_json_response(owner.decide(edited, "edit", editedArgs={"amount": 50}))
        for approval_id in (erased, rejected):
            assert_json_response(owner.decide(approval_id, "reject"))
        for approval_id in (erased, edited, rejected):
            wait_for_delivery(owner, approval_id)
        backdate_approval(instance, erased)
        run_erasure(instance, erased)
        paths = ("export/events", "log/key", "log/checkpoint")
        export, key, checkpoint = (owner.get(f"/projects/{project.id}/{path}") for path in paths)
    return export.content, VerifierKey.parse(key.text), checkpoint.text


def parse_lines(export):
    return [json.loads(line) for line in export.splitlines()]


def list_containers(value):
    if not isinstance(value, dict | list):
        return []
    children = value.values() if isinstance(value, dict) else value
    return [value, *(container for child in children for container in list_containers(child))]


def extract_events(export):
    """Return every object, at any depth, that looks like an event, with exact numbers and any repeated keys."""
    events = set()

    def freeze_object(pairs):
        members = tuple(sorted(((key, freeze_value(value)) for key, value in pairs), key=lambda pair: pair[0]))
        if any(key in ("event_id", "event_type", "action", "oversight") for key, _ in pairs):
            events.add(members)
        return members

    def freeze_value(value):
        return tuple(map(freeze_value, value)) if isinstance(value, list) else value

    for line in filter(bytes.strip, export.split(b"\n")):
        json.loads(line.strip(), object_pairs_hook=freeze_object, parse_float=Decimal)
    return events


def mutate_bytes(generator, export):
    index = generator.randrange(len(export))
    replacement = generator.choice([b"", b" ", b"\n", b"0", b".0", b'"', b"{}", generator.randbytes(1)])
    return export[:index] + replacement + export[index + generator.choice([0, 1, 1, 40]) :]


def mutate_literals(generator, export):
    original, replacement = generator.choice(
        [
            (b"100000000000000000000", b"100000000000000008000.0"),
            (b":0.1", b":0.10000000000000001"),
            (b'"decision":', b'"decision":"accept","decision":'),
            (b'"log":', b'"log":{"event_type":"decided"},"log":'),
            (b"}\n", b'}{"event_type":"decided"}\n'),
        ]
    )
    parts = export.split(original)
    index = generator.randrange(1, len(parts))
    return original.join(parts[:index]) + replacement + original.join(parts[index:])


def mutate_members(generator, export):
    documents = parse_lines(export)
    container = generator.choice([value for value in list_containers(generator.choice(documents)) if value])
    value = generator.choice([None, 0, 1, "accept", [], {"event_type": "decided"}, parse_lines(export)[-2]])
    key = generator.choice(list(container) if isinstance(container, dict) else range(len(container)))
    match generator.choice(["delete", "replace", "add"]):
        case "delete":
            del container[key]
        case "replace":
            container[key] = value
        case "add" if isinstance(container, list):
            container.append(value)
        case "add":
            container[generator.choice(["note", "events", "proofs", "consistency", "verifier_key", "erasure"])] = value
    return encode_lines(documents)


def mutate_lines(generator, export):
    lines = export.splitlines(keepends=True)
    index = generator.randrange(len(lines))
    lines[index : index + generator.choice([0, 1, 3, len(lines)])] = generator.sample(lines, generator.randrange(3))
    return b"".join(lines) or export


def wrap_record(generator, export):
    documents = parse_lines(export)
    index, log = generator.randrange(len(documents)), documents[0]["log"]
    forged = documents[-2] | {"oversight": {"decision": "accept"}}
    wrapper = generator.choice([{}, forged, *documents]) | {"spec": "sayso.log.v1", "log": generator.choice([log, "x"])}
    documents[index] = wrapper | {"events": [documents[index]]}
    return encode_lines(documents)


def forge_erasure(generator, export):
    documents = parse_lines(export)
    [statement] = [document for document in documents if "erasure" in document]
    events = [document for document in documents if "event_id" in document]
    approval_id, first_seq = generator.choice(events)["approval_id"], generator.choice([1, 1, 2, 3])
    dropped = [event for event in events if event["approval_id"] == approval_id and event["seq"] >= first_seq]
    entries = build_entries(dropped)
    match generator.choice(["extend", "copy", "reuse checkpoint signature", "relabel"]):
        case "extend":
            statement["erasure"]["entries"] += entries
        case "copy":
            documents.append(statement | {"erasure": statement["erasure"] | {"entries": entries}})
        case "reuse checkpoint signature":
            signature = documents[0]["checkpoint"].split()[-1]
            documents.append(statement | {"erasure": {"entries": entries, "signature": signature}})
        case "relabel":
            for entry in (entry for document in documents for entry in document.get("entries", ())):
                if entry in entries:
                    entry[1] = statement["erasure"]["entries"][0][1]
    return encode_lines(document for document in documents if document not in dropped)


@pytest.mark.parametrize(
    "mutate", [mutate_bytes, mutate_literals, mutate_members, mutate_lines, wrap_record, forge_erasure]
)
def test_mutant_exits_with_1_or_holds_the_same_events(evidence, mutate):
    export, key, checkpoint = evidence

    def verify_export(content):
        report = Report()
        verify_evidence(
            [Source("export.jsonl", len(content), io.BytesIO(content))], report, [key], [("note", checkpoint)]
        )
        return report

    original_report, expected_events = verify_export(export), extract_events(export)
    assert (original_report.exit_code, len(expected_events), original_report.erased_events) == (0, 10, 3)
    generator, exit_codes = random.Random(1), Counter()
    for _ in range(MUTANT_COUNT):
        mutant = mutate(generator, export)
        report = verify_export(mutant)
        exit_codes[report.exit_code] += 1
        if report.exit_code != 1 and not report.configuration_events:
            # Without any configuration event, an export of the whole history equals a sink's files.
            assert (report.events, report.skipped) == (7, {"configuration_events": 3}), mutant
        elif report.exit_code != 1:
            assert (report, extract_events(mutant)) == (original_report, expected_events), mutant
    assert exit_codes[1] > MUTANT_COUNT / 2
