import pytest
from hypothesis import given
from hypothesis import strategies as st

from harness.chains import compute_digest
from sayso.protocol.decisions import Decider, DecisionRequest, check_decision
from sayso.protocol.envelope import Envelope
from sayso.protocol.errors import InvalidFieldError

DECIDER = Decider("human", "usr_1", "ada@example.com")
ARGS = {"orderId": "OR-123", "amount": 100}
VERDICTS = ["accept", "reject", "edit", "respond", "ignore", "cancel"]
EDIT = {"decision": "edit", "editedArgs": {"amount": 50}}
STRICT_REASONS = {
    "dropdown": {"required": True, "options": ["goodwill", {"value": "typo", "text": "A slip"}]},
    "text": {"required": True, "maxLength": 3},
}


def build_envelope(args=ARGS, **fields):
    return Envelope.parse(
        {
            "action": {"name": "send_refund", "args": args},
            "allowedActions": dict.fromkeys(VERDICTS, True),
            "editableFields": {"amount": {"type": "int", "min": 1, "max": 500}},
        }
        | fields
    )


def validate_decision(body, **fields):
    return check_decision(build_envelope(**fields), DecisionRequest.parse(body), DECIDER, "api", 0)


def get_validation_error(body, **fields):
    with pytest.raises(InvalidFieldError) as exc_info:
        validate_decision(body, **fields)
    return exc_info.value


def build_decision_body(verdict):
    return EDIT if verdict == "edit" else {"decision": verdict, "response": "Which order?"}


@pytest.mark.parametrize("verdict", VERDICTS)
def test_only_accept_and_edit_approve_and_every_verdict_keeps_reason(verdict):
    decision = validate_decision(build_decision_body(verdict) | {"reason": "Use the Zürich account"})
    assert decision.approves == (verdict in ("accept", "edit"))
    assert decision.reason == "Use the Zürich account"


@pytest.mark.parametrize("verdict", VERDICTS)
def test_verdict_disabled_in_allowed_actions_is_rejected(verdict):
    allowed = dict.fromkeys(VERDICTS, True) | {verdict: False}
    assert get_validation_error(build_decision_body(verdict), allowedActions=allowed).code == "decision_not_allowed"


def test_only_accept_and_reject_are_allowed_by_default():
    assert [verdict for verdict in VERDICTS if build_envelope(allowedActions=None).allows(verdict)] == [
        "accept",
        "reject",
    ]


@pytest.mark.parametrize("fields", [None, {}])
def test_edit_without_editable_fields_is_rejected(fields):
    assert "no editableFields" in str(get_validation_error(EDIT, editableFields=fields))


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({}, "decision"),
        ({"decision": "approve"}, "decision"),
        ({"decision": "edit"}, "editedArgs"),
        ({"decision": "edit", "editedArgs": {}}, "editedArgs"),
        ({"decision": "edit", "editedArgs": [50]}, "editedArgs"),
        ({"decision": "edit", "editedArgs": {"amount": 50, "orderId": "OR-123"}}, "editedArgs.orderId"),
        ({"decision": "edit", "editedArgs": {"amount": 501}}, "editedArgs.amount"),
        ({"decision": "edit", "editedArgs": {"amount": None}}, "editedArgs.amount"),
        ({"decision": "accept", "editedArgs": {"amount": 50}}, "editedArgs"),
        ({"decision": "reject", "editedArgs": {"amount": 50}}, "editedArgs"),
        ({"decision": "accept", "edited_args": {"amount": 50}}, "edited_args"),
        ({"decision": "respond"}, "response"),
        ({"decision": "respond", "response": " \n"}, "response"),
        ({"decision": "reject", "reason": "x" * 20_001}, "reason"),
        (EDIT | {"final_sha256": compute_digest({"amount": 50})}, "final_sha256"),
        (EDIT | {"final_sha256": compute_digest(ARGS)}, "final_sha256"),
        ({"decision": "accept", "final_sha256": compute_digest(ARGS | {"amount": 50})}, "final_sha256"),
    ],
)
def test_invalid_decision_error_names_field(body, field):
    assert get_validation_error(body).field == field


def test_error_message_truncates_long_key():
    assert len(str(get_validation_error({"decision": "edit", "editedArgs": {"k" * 100_000: 1}}))) < 1000


@pytest.mark.parametrize("format_hash", [str.lower, str.upper, lambda _: None])
def test_final_hash_is_optional_and_case_insensitive(format_hash):
    merged = compute_digest(ARGS | {"amount": 50})
    assert validate_decision(EDIT | {"final_sha256": format_hash(merged)}).final_sha256 == merged


def test_accept_allows_hash_of_proposed_args():
    assert (
        validate_decision({"decision": "accept", "final_sha256": compute_digest(ARGS)}).get_merged_args(
            build_envelope()
        )
        is None
    )


def test_reject_ignores_edit_constraints():
    out_of_range = ARGS | {"amount": 9000}
    assert validate_decision({"decision": "reject"}, args=out_of_range, editReason=STRICT_REASONS).verdict == "reject"


@pytest.mark.parametrize(
    ("config", "reason", "text"),
    [
        (None, None, None),
        (None, "pricing_correction", "é" * 2000),
        ({"dropdown": True, "text": True}, "other", "Why not"),
        ({"dropdown": {"required": True}}, "customer_request", None),
        ({"dropdown": False, "text": False}, None, None),
        (STRICT_REASONS, "typo", "😀😀😀"),
    ],
)
def test_edit_reason_is_excluded_from_delta_and_hash(config, reason, text):
    decision = validate_decision(EDIT | {"editReason": reason, "editReasonText": text}, editReason=config)
    assert (decision.edit_reason, decision.edit_reason_text) == (reason, text)
    assert (decision.delta, decision.final_sha256) == ({"amount": 50}, compute_digest(ARGS | {"amount": 50}))


@pytest.mark.parametrize(
    ("config", "reason", "text", "message"),
    [
        (
            None,
            "whim",
            None,
            "editReason: must be one of: customer_request, pricing_correction, policy_exception, other",
        ),
        (None, None, "x" * 2001, "editReasonText: must be at most 2000"),
        ({"dropdown": False}, "other", None, "editReason: is turned off"),
        ({"text": False}, None, "Why not", "editReasonText: is turned off"),
        (STRICT_REASONS, None, "ok", "editReason: is required"),
        (STRICT_REASONS, "other", "ok", "editReason: must be one of: goodwill, typo"),
        (STRICT_REASONS, "A slip", "ok", "editReason: must be one of"),
        (STRICT_REASONS, "typo", "  ", "editReasonText: is required"),
        (STRICT_REASONS, "typo", "four", "editReasonText: must be at most 3"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_edit_reason_is_validated_against_config(config, reason, text, message):
    assert message in str(
        get_validation_error(EDIT | {"editReason": reason, "editReasonText": text}, editReason=config)
    )


KEYS = st.sampled_from(["a", "b", "A", "é", "", "a.b"])
NUMBERS = st.integers(-1000, 1000)
VALUES = st.recursive(st.none() | NUMBERS | st.text(), lambda inner: st.dictionaries(KEYS, inner), max_leaves=4)


@given(st.dictionaries(KEYS, VALUES), st.sets(KEYS, min_size=1), st.dictionaries(KEYS, NUMBERS, min_size=1, max_size=3))
def test_edit_preserves_locked_keys_and_hashes_merged_args(args, editable, edited):
    fields = {"args": args, "editableFields": {key: {"type": "int"} for key in sorted(editable)}}
    body = {"decision": "edit", "editedArgs": edited}
    if not editable.issuperset(edited):
        assert "is locked" in str(get_validation_error(body, **fields))
        return
    decision = validate_decision(body, **fields)
    merged = decision.get_merged_args(build_envelope(**fields))
    assert list(merged.items()) == list({**args, **edited}.items())
    assert (decision.delta, decision.final_sha256) == (edited, compute_digest(merged))
