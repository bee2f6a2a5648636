import copy
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.evidence import (
    SIGNER,
    build_chain,
    build_log_records,
    encode_lines,
    get_problem_kinds,
    rehash_events,
    run_verify,
)
from sayso.protocol.canonical import hash_json
from sayso.protocol.ids import generate_id

EVENTS = [event for amount in (100, 40, 900) for event in build_chain(amount)]


def verify_documents(documents, *options):
    return run_verify("-", *options, stdin=encode_lines(documents))


def list_leaf_paths(value, path=()):
    if isinstance(value, dict) and value:
        return [leaf_path for key, child in value.items() for leaf_path in list_leaf_paths(child, (*path, key))]
    return [path]


def get_parent(event, path):
    for key in path[:-1]:
        event = event[key]
    return event


@given(st.permutations(EVENTS + EVENTS[:4]))
def test_shuffled_and_duplicated_events_verify(events):
    code, report = verify_documents(events)
    assert (code, report["events"], report["approvals"]) == (0, 9, 3)


@given(st.data())
def test_changed_dropped_or_swapped_event_is_detected(data):
    events = copy.deepcopy(EVENTS)
    first_index, second_index = data.draw(st.lists(st.integers(0, 8), min_size=2, max_size=2, unique=True))
    mutation = data.draw(st.sampled_from(["change", "remove a member", "drop", "swap"]))
    path = data.draw(st.sampled_from(list_leaf_paths(events[first_index])))
    parent, name = get_parent(events[first_index], path), path[-1]
    if mutation == "change":
        parent[name] = data.draw((st.text(max_size=5) | st.integers()).filter(lambda value: value != parent[name]))
    elif mutation == "remove a member":
        del parent[name]
    elif mutation == "drop":
        del events[first_index]
    else:
        for key in ("seq", "approval_id"):
            events[first_index][key], events[second_index][key] = events[second_index][key], events[first_index][key]
    is_final_event_dropped = mutation == "drop" and first_index % 3 == 2
    assert verify_documents(events)[0] == (0 if is_final_event_dropped else 1)
    assert verify_documents([build_log_records(EVENTS), *events], "--key", SIGNER.key)[0] == 1


def test_problem_contains_location_approval_event_and_cause():
    events = build_chain()
    events[1]["oversight"]["reviewer_id"] = "usr_2"
    [problem] = verify_documents(events)[1]["problems"]
    assert problem == {
        "kind": "altered",
        "cause": "its content does not match its content_sha256",
        "where": "standard input:2",
        "approval_id": events[1]["approval_id"],
        "event_id": events[1]["event_id"],
        "seq": 2,
    }


def test_missing_repeated_and_forked_events_have_distinct_kinds():
    events = build_chain()
    variant = copy.deepcopy(events)
    variant[2]["occurred_at"] = "2030-01-01T00:00:00.000Z"
    assert get_problem_kinds(verify_documents(events[::2])[1]) == {"missing"}
    assert get_problem_kinds(verify_documents([*events, rehash_events(variant)[2]])[1]) == {"repeated"}
    variant[2]["event_id"] = generate_id("evt")
    assert get_problem_kinds(verify_documents([*events, rehash_events(variant)[2]])[1]) == {"forked"}


def test_rehashing_one_event_breaks_next_link():
    events = build_chain()
    events[1]["oversight"]["reviewer_id"] = "usr_2"
    assert get_problem_kinds(verify_documents([*rehash_events(events[:2]), events[2]])[1]) == {"broken_link"}


@pytest.mark.parametrize(
    ("position", "change", "kind"),
    [
        (1, {"final_sha256": "0" * 64}, "final_sha256"),
        (1, {"editedArgs": {"amount": 1}}, "delta"),
        (0, {"proposed_sha256": "0" * 64}, "proposed_sha256"),
        (0, {"args": {}, "proposed_sha256": hash_json({})}, "other_args"),
        (2, {"args": {"amount": 9000}, "final_sha256": hash_json({"amount": 9000})}, "other_args"),
    ],
)
def test_rehashed_chain_with_inconsistent_args_fails(position, change, kind):
    events = build_chain()
    events[position]["action"] |= change
    assert get_problem_kinds(verify_documents(rehash_events(events))[1]) == {kind}


def test_a_second_decision_is_accepted_only_after_a_failed_resume():
    requested, decided, resumed = build_chain()
    second_decision, failed = (
        event | {"event_id": generate_id("evt")} for event in (decided, resumed | {"event_type": "resume_failed"})
    )
    assert verify_documents(rehash_events([requested, decided, failed, second_decision, resumed]))[0] == 0
    assert get_problem_kinds(verify_documents(rehash_events([requested, decided, second_decision, resumed]))[1]) == {
        "second_decision"
    }


def test_duplicate_json_key_is_reported_as_ambiguous():
    line = json.dumps(build_chain()[0]).replace('"amount": 100', '"amount": 1, "amount": 100')
    assert get_problem_kinds(run_verify("-", stdin=line)[1]) == {"ambiguous"}


def build_lifecycle(event_types, verdict="edit"):
    requested, decided, resumed = build_chain()
    decided["oversight"]["decision"] = verdict
    templates = {"requested": requested, "decided": decided}
    return [
        copy.deepcopy(templates.get(event_type, resumed)) | {"event_type": event_type, "event_id": generate_id("evt")}
        for event_type in event_types.split()
    ]


@pytest.mark.parametrize(
    ("event_types", "verdict", "expected_kinds"),
    [
        ("requested decided cancelled", "edit", set()),
        ("requested decided resume_failed resumed", "edit", set()),
        ("requested decided resumed consumed", "edit", set()),
        ("requested decided resumed consumed consumed", "edit", {"second_consumption"}),
        ("requested decided resumed consumed", "reject", {"not_approved"}),
        ("requested decided resumed consumed", ["edit"], {"not_approved"}),
        ("requested consumed decided", "edit", {"not_approved"}),
        ("requested decided resumed executed", "edit", set()),
        ("requested decided resumed consumed executed", "edit", set()),
        ("requested decided cancelled resumed executed", "edit", set()),
        ("requested decided cancelled executed", "edit", {"not_approved"}),
        ("requested decided resumed executed", "reject", {"not_approved"}),
        ("requested executed decided", "edit", {"not_approved"}),
        ("requested decided resumed executed executed", "edit", {"second_result"}),
        ("requested decided resumed executed consumed", "edit", {"second_consumption"}),
    ],
)
def test_consumed_and_executed_occur_at_most_once_after_an_approving_decision(event_types, verdict, expected_kinds):
    assert (
        get_problem_kinds(verify_documents(rehash_events(build_lifecycle(event_types, verdict)))[1]) == expected_kinds
    )


@pytest.mark.parametrize("event_type", ["consumed", "executed"])
def test_consumed_and_executed_must_hold_the_approved_args(event_type):
    events = build_lifecycle(f"requested decided resumed {event_type}")
    events[3]["action"] = events[0]["action"]
    assert get_problem_kinds(verify_documents(rehash_events(events))[1]) == {"other_args"}


@pytest.mark.parametrize(
    ("value", "literal", "expected_kinds"),
    [
        (10**20, "100000000000000008000.0", {"inexact_number"}),
        (0.1, "0.10000000000000001", {"inexact_number"}),
        (0, "1e-400", {"inexact_number"}),
        (0, "1e-99999999999999999999", {"inexact_number"}),
        (10**20, "1E+20", set()),
        (0.1, "0.100", set()),
    ],
)
def test_number_literal_that_differs_from_hashed_value_is_reported(value, literal, expected_kinds):
    line = json.dumps(build_chain(note=value)[0]).replace(f'"note": {value}', f'"note": {literal}')
    assert literal in line
    assert get_problem_kinds(run_verify("-", stdin=line)[1]) == expected_kinds
