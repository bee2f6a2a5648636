from harness.evidence import build_chain
from sayso.evidence.decision_filters import DecisionFilters
from sayso.evidence.decision_rows import build_row


def build_user(name):
    return {"kind": "human", "id": f"usr_{name}", "display": f"{name}@example.com"}


def test_quorum_row_names_signatures_and_delegations_of_only_counted_votes():
    requested, decided, _ = build_chain()

    def build_event(event_type, decider, **members):
        oversight = decided["oversight"] | {"decidedBy": decider} | members
        return decided | {"event_type": event_type, "oversight": oversight}

    display = "ada@example.com and bob@example.com for eve@example.com"
    events = [
        requested,
        build_event("voted", build_user("ada"), passkey={"credentialId": "superseded"}),
        build_event("voted", build_user("withdrawn"), passkey={"credentialId": "withdrawn"}),
        build_event("voted", build_user("ada"), passkey={"credentialId": "a"}),
        build_event("voted", build_user("bob"), passkey={"credentialId": "b"}, onBehalfOf=build_user("eve")),
        build_event("decided", {"kind": "group", "id": "usr_ada,usr_bob", "display": display}),
    ]
    row = build_row(events)
    assert (row["signed_by_id"], row["passkey_id"]) == ("usr_ada,usr_bob", "a,b")
    assert (row["on_behalf_of"], row["on_behalf_of_id"]) == ("eve@example.com", "usr_eve")
    reviewers = ["usr_bob", "usr_eve", "EVE@example.com", "usr_withdrawn", "ve@example.com"]
    assert [reviewer for reviewer in reviewers if DecisionFilters(reviewer=reviewer).matches_row(row)] == reviewers[:3]
    assert build_row(events[:-1]) is None


def test_erased_grant_use_matches_reviewer_id_that_erasure_removed():
    row = build_row(build_chain()) | {"decided_by_id": "grant:grt_1", "decided_by": "a grant from ada@example.com"}
    assert not DecisionFilters(reviewer="usr_ada").matches_row(row)
    assert DecisionFilters(reviewer="usr_ada").matches_row(row | {"erased": "true"})
    assert not DecisionFilters(reviewer="bob@example.com").matches_row(row | {"erased": "true"})
