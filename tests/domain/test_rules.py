import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from sayso.domain import rules, voting
from sayso.domain.access import User
from sayso.domain.approval import Approval, ApprovalProgress, Pause, Request
from sayso.domain.conditions import RuleContext
from sayso.domain.lifecycle import Transition
from sayso.domain.quorum import Roster
from sayso.domain.rules import RuleSet
from sayso.protocol.canonical import hash_json
from sayso.protocol.decisions import DecisionRequest
from sayso.protocol.envelope import Envelope
from sayso.protocol.errors import InvalidFieldError, SaysoError

RULE_CONTEXT = RuleContext("run-1", 0)


def build_rule_set(*pairs):
    return RuleSet.parse({"version": 1, "rules": [{"name": when, "when": when, "then": then} for when, then in pairs]})


def build_envelope(args, **envelope_fields):
    return Envelope.parse({"action": {"name": "send_refund", "args": args}} | envelope_fields)


ACCEPT = {"decide": "accept"}


@pytest.mark.parametrize(
    "args", [{}, *({"amount": amount} for amount in (None, "10", True, [1], -(2**70))), {"amount": 1, "amount\0": 99}]
)
def test_failed_condition_neither_decides_nor_falls_through(args):
    rule_result = rules.apply_rules(
        build_rule_set(("args.amount < 50", ACCEPT), ("args.amount > 50", {"quorum": 3}), ("true", ACCEPT)),
        build_envelope(args),
        RULE_CONTEXT,
    )
    assert (rule_result.verdict, rule_result.routing.count_missing_votes([]), rule_result.routing.has_failed) == (
        None,
        3,
        True,
    )


@pytest.mark.parametrize(
    ("when", "valid_value", "invalid_value"),
    [
        ("args.n != 10", 11, "10"),
        ("!(10 == args.n)", 10.5, "10"),
        ("action != 'a == b' && !(args['n'] in ['prod', 'live'])", "test", ["prod"]),
        ("args.n != true // a comment", False, "true"),
    ],
)
def test_equality_with_wrong_type_does_not_accept(when, valid_value, invalid_value):
    verdicts = [
        rules.apply_rules(build_rule_set((when, ACCEPT)), build_envelope({"n": n}), RULE_CONTEXT).verdict
        for n in (valid_value, invalid_value)
    ]
    assert verdicts == ["accept", None]


def test_rule_for_other_action_ignores_wrong_arg_type():
    rule_set = build_rule_set(
        ("action == 'deploy' && args.env == 'prod'", {}), ("riskTier == 'low' && 'pii' in sensitivity", ACCEPT)
    )
    assert (
        rules.apply_rules(
            rule_set, build_envelope({"env": 1}, riskTier="low", sensitivity=["pii"]), RULE_CONTEXT
        ).verdict
        == "accept"
    )


@pytest.mark.parametrize("size", [3000, 30_000])
def test_quadratic_condition_exceeds_budget_and_fails(size):
    rule_set = build_rule_set(("args.a.all(x, args.a.all(y, x == y))", ACCEPT))
    assert rules.apply_rules(rule_set, build_envelope({"a": [0] * size}), RULE_CONTEXT).routing.has_failed


@pytest.mark.parametrize(
    ("when", "then", "expected_message"),
    [
        ("args.amount <", {}, "line 1, column 14"),
        ("amount < 5", {}, "undeclared reference to 'amount'"),
        ("(" * 99 + "args.a == 1" + ")" * 99, {}, "recursion"),
        ("args.a == google.protobuf.Int64Value{value: 1}", {}, "messages are not supported"),
        ("true", ACCEPT | {"quorum": 2}, "then.quorum: an accept rule approves without votes"),
        ("true", ACCEPT | {"reviewers": ["usr_" + "1" * 32], "samplePercent": 0}, "then.reviewers: an accept rule"),
        ("1 + 1", {}, "must be a condition"),
        ("action.matches(args.pattern)", {}, "takes a literal"),
        ("action.matches('(')", {}, "invalid regular expression"),
        ("true", {"quorum": 2, "reviewers": ["usr_" + "1" * 32] * 2}, "a quorum of 2 needs as many"),
        ("true", {"quorom": 2}, "not a known key"),
    ],
)
def test_invalid_rule_is_rejected_with_specific_message(when, then, expected_message):
    with pytest.raises(InvalidFieldError, match=expected_message):
        rules.validate_draft(build_rule_set((when, then)))


@pytest.mark.parametrize(
    ("envelope_fields", "options", "verdict"),
    [
        ({}, {"sample_value": 0.1}, "accept"),
        ({}, {"sample_value": 0.099}, None),
        ({}, {"is_paused": True}, None),
        ({"allowedActions": {"accept": False}}, {}, None),
    ],
)
def test_sampling_pause_or_disallowed_accept_requires_manual_review(envelope_fields, options, verdict):
    assert (
        rules.apply_rules(
            build_rule_set(("true", ACCEPT | {"samplePercent": 10})),
            build_envelope({}, **envelope_fields),
            RULE_CONTEXT,
            **options,
        ).verdict
        == verdict
    )


USERS = [User(f"usr_{n:032x}", f"{n}@example.com", None, "member") for n in range(4)]
A, B, C, _ = (user.id for user in USERS)


def test_failed_rule_keeps_its_reviewers_channels_and_deadline():
    failing = ("args.amount > 1000", {"reviewers": [A], "channels": ["email"], "deadlineMinutes": 2})
    matching = ("true", {"quorum": 2, "channels": ["slack"], "deadlineMinutes": 1})
    routing, _, deadline = rules.apply_rules(
        build_rule_set(failing, matching), build_envelope({"amount": "5000"}), RULE_CONTEXT
    )
    assert (routing.channels, deadline, routing.is_open_to_all(1)) == (("email", "slack"), 60_000, True)
    assert [routing.count_missing_votes(voters) for voters in ([A], [B, C], [A, B])] == [1, 1, 0]


def test_escalation_target_does_not_count_for_another_rule():
    escalating = {"reviewers": [B], "escalateAfterMinutes": 1, "escalateTo": [C]}
    rule_set = build_rule_set(("args.amount > 1000", {"reviewers": [A]}), ("true", escalating))
    routing = replace(
        rules.apply_rules(rule_set, build_envelope({"amount": 100}), RULE_CONTEXT).routing, is_escalated=True
    )
    assert [
        rules.apply_rules_to_edit(rule_set, routing, build_envelope({"amount": n}), RULE_CONTEXT).count_missing_votes(
            [C]
        )
        for n in (200, 5000)
    ] == [0, 1]


def test_edit_does_not_make_unnamed_reviewer_eligible():
    rule_set = build_rule_set(("args.amount > 1000", {"quorum": 2, "reviewers": [A, B]}))
    routing = rules.apply_rules(rule_set, build_envelope({"amount": 5000}), RULE_CONTEXT).routing
    assert not rules.apply_rules_to_edit(
        rule_set, routing, build_envelope({"amount": 900}), RULE_CONTEXT
    ).is_open_to_all(1)


TIERED_RULES = build_rule_set(("args.amount > 5000", {"quorum": 3}), ("args.amount > 1000", {"quorum": 2}))
AMOUNTS = st.sampled_from([900, 2000, 3000, 9000])
VOTERS = st.sampled_from(USERS)
OPERATIONS = st.one_of(
    *[
        st.tuples(st.just(kind), VOTERS, AMOUNTS)
        for kind in ("accept", "accept now", "accept now", "accept blind", "edit")
    ],
    st.tuples(st.just("remove"), VOTERS, st.none()),
    st.tuples(st.just("wait"), st.none(), st.none()),
)


@settings(max_examples=1000)
@given(AMOUNTS, st.lists(OPERATIONS, max_size=12))
def test_no_vote_sequence_approves_args_without_quorum(requested_amount, operations):
    request = build_envelope(
        {"amount": requested_amount}, allowedActions={"edit": True}, editableFields={"amount": {"type": "int"}}
    )
    progress = ApprovalProgress(routing=rules.apply_rules(TIERED_RULES, request, RULE_CONTEXT).routing)
    approval = Approval(
        "apr",
        "prj",
        0,
        2,
        Request(request, hash_json({"amount": requested_amount}), Pause("http", "run"), b""),
        progress=progress,
    )
    now, removed_ids, agreed_amounts = 0, set(), {}  # `agreed_amounts` is what each user saw when voting.
    for kind, user, amount in operations:
        now += kind == "wait"
        removed_ids.update([user.id] if kind == "remove" else [])
        if amount is None or user.id in removed_ids:
            continue
        amount = {"accept blind": requested_amount, "accept now": approval.current_envelope.action.args["amount"]}.get(
            kind, amount
        )
        payload = {"decision": "edit", "editedArgs": {"amount": amount}} if kind == "edit" else {"decision": "accept"}
        if kind in ("accept", "accept now"):
            payload["final_sha256"] = hash_json({"amount": amount})
        roster = Roster({voter.id: voter for _, voter, _ in operations if voter and voter.id not in removed_ids})
        transition = Transition(approval, now, has_remote_sink=False, retry_window_ms=0, validity_ms=1, jitter=0)
        try:
            transition.vote(
                *voting.check_vote(approval, user, DecisionRequest.parse(payload), now, lambda _: TIERED_RULES, roster),
                roster,
            )
        except SaysoError:
            continue
        approval, agreed_amounts[user.id] = transition.approval, amount
        if approval.decision:
            final_amount = (approval.decision.get_merged_args(request) or request.action.args)["amount"]
            quorum = max(1 + (value > 1000) + (value > 5000) for value in (requested_amount, final_amount))
            assert now < 2
            assert (
                sum(
                    agreed_amount == final_amount and user_id not in removed_ids
                    for user_id, agreed_amount in agreed_amounts.items()
                )
                >= quorum
            )


def test_absent_field_routes_as_empty_string_but_never_accepts():
    rule_set = build_rule_set(("riskTier != 'high'", ACCEPT))
    assert [
        rules.apply_rules(rule_set, build_envelope({}, riskTier=risk_tier), RULE_CONTEXT).verdict
        for risk_tier in ("low", None, "", " ")
    ] == [
        "accept",
        None,
        None,
        None,
    ]
    routing = rules.apply_rules(
        build_rule_set(("riskTier != 'low'", {"quorum": 2})), build_envelope({}), RULE_CONTEXT
    ).routing
    assert (routing.count_missing_votes([]), routing.has_failed) == (2, False)


def test_reviewer_that_is_no_reference_gets_error_that_lists_the_forms():
    with pytest.raises(InvalidFieldError, match="must be a user id, an email address or team:NAME, not 'finance'"):
        RuleSet.parse({"rules": [{"name": "Rule", "when": "true", "then": {"reviewers": ["finance"]}}]})
