from itertools import combinations

import msgspec
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from sayso.domain import rules
from sayso.domain.conditions import RuleContext
from sayso.domain.routing import QuorumRequirement, Routing
from sayso.domain.rules import RuleSet
from sayso.protocol.envelope import Envelope
from sayso.protocol.errors import InvalidFieldError

RULE_CONTEXT = RuleContext("run-1", 0)

USER_IDS = A, B, C, D = [f"usr_{index:032x}" for index in range(4)]
ALL_GROUPS = {frozenset(group) for size in range(5) for group in combinations(USER_IDS, size)}
ACCEPT, REJECT = {"decide": "accept"}, {"decide": "reject"}


def build_rule_set(*pairs):
    rule_list = [{"name": f"Rule {index}", "when": when, "then": then} for index, (when, then) in enumerate(pairs)]
    return RuleSet.parse({"version": 1, "rules": rule_list})


def build_envelope(args, action="wire", **fields):
    return Envelope.parse({"action": {"name": action, "args": args}} | fields)


def get_approving_groups(routing, verdict=None):
    """Return each set of users whose votes approve the request. The empty set means an automatic accept."""
    if verdict or routing.blocked_by:
        return ALL_GROUPS if verdict == "accept" else set()
    named_ids = routing.named_reviewer_ids
    return {
        group
        for group in ALL_GROUPS
        if (routing.is_open_to_all(len(named_ids)) or named_ids.issuperset(group))
        and not routing.count_missing_votes(group)
    }


def assert_not_wider(groups, baseline_groups):
    for group in groups:
        assert any(baseline_group <= group for baseline_group in baseline_groups)


# For each arg: conditions that read it, valid values, and values of a wrong type.
ARG_SPECS = {
    "amount": (["args.amount > 100", "(args.amount) != 5", "args['amount'] in [5, 7]"], [5, 500], ["500", [5], True]),
    "memo": (
        ["args.memo == 'prod'", "args.memo.contains('pro')", "!args.memo.matches('^(dev|test)$')"],
        ["prod", "dev"],
        [1, ["prod"], False],
    ),
    "rows": (
        [
            "args.rows.exists(row, row == 9)",
            "args.rows.all(x, args.rows.all(y, x == y))",
            "9 in args.rows",
            "size(args.rows.filter(row, row > 5)) > 0",
        ],
        [[1], [1, 9]],
        ["9", 9, ["9", 1], {"0": 1, "1": 9}],
    ),
}
TERMS = st.sampled_from(
    ["action == 'wire'", "action == 'deploy'", *(term for spec in ARG_SPECS.values() for term in spec[0])]
)
CONDITIONS = TERMS | st.builds("{} {} {}".format, TERMS, st.sampled_from(["&&", "||"]), TERMS)
CONSEQUENCES = st.sampled_from(
    [
        *(ACCEPT, REJECT, REJECT | {"samplePercent": 50, "reviewers": [D]}, {}, {"quorum": 2}, {"quorum": 3}),
        *({"reviewers": [A]}, {"reviewers": [B]}, {"reviewers": [B, C], "quorum": 2}),
        {"reviewers": [A], "escalateAfterMinutes": 1, "escalateTo": [D]},
        ACCEPT | {"samplePercent": 50, "reviewers": [C]},
    ]
)
RULE_PAIRS = st.lists(st.tuples(CONDITIONS, CONSEQUENCES), min_size=1, max_size=6)
VALID_ARGS = st.fixed_dictionaries({name: st.sampled_from(spec[1]) for name, spec in ARG_SPECS.items()})


@st.composite
def draw_mutation(draw):
    """Return valid args, the name of one arg, and the args with a NUL, a wrong type or bulk in that arg."""
    args, name = draw(VALID_ARGS), draw(st.sampled_from(list(ARG_SPECS)))
    changes = [{name: value} for value in ARG_SPECS[name][2]] + [{f"{name}\0": 0}]
    if name == "memo":
        changes += [{name: args[name] + "\0"}, {name: "\0" + args[name]}]
    if name == "rows":  # Repeating an element changes the value of no condition above.
        changes += [{name: args[name][:1] * count + args[name]} for count in (300, 40_000)]
    changes += [{"unread": value} for value in ("\0", r"\u0000", "x" * 100_000)]
    return args, name, args | draw(st.sampled_from(changes))


@settings(max_examples=600)
@given(RULE_PAIRS, draw_mutation(), st.sampled_from([0.1, 0.9]), st.booleans(), st.booleans())
def test_mutated_request_never_widens_approvers(pairs, mutation, sample_value, is_escalated, allows_reject):
    (args, name, mutated_args), rule_set = mutation, build_rule_set(*pairs)
    baseline = rules.apply_rules(rule_set, build_envelope(args), RULE_CONTEXT, sample_value=sample_value)
    envelope = build_envelope(mutated_args, allowedActions={"reject": allows_reject})
    mutated = rules.apply_rules(rule_set, envelope, RULE_CONTEXT, sample_value=sample_value)
    groups, baseline_groups = (
        get_approving_groups(replace(rule_result.routing, is_escalated=is_escalated), rule_result.verdict)
        for rule_result in (mutated, baseline)
    )
    assert_not_wider(groups, baseline_groups)
    if baseline.verdict == "reject" and allows_reject:
        reject_rule = next(rule for rule in rule_set.rules if rule.name == baseline.routing.rule)
        assert mutated.verdict == "reject" or name in reject_rule.when
    if "unread" in mutated_args and allows_reject:
        assert mutated == baseline


@settings(max_examples=400)
@given(RULE_PAIRS, VALID_ARGS, draw_mutation())
def test_mutated_edit_never_widens_approvers(pairs, original_args, mutation):
    (args, _, mutated_args), rule_set = mutation, build_rule_set(*pairs)
    routing, verdict, _ = rules.apply_rules(rule_set, build_envelope(original_args), RULE_CONTEXT, sample_value=0)
    assume(verdict is None)

    def get_groups_after_edit(edited_args):
        try:
            return get_approving_groups(
                rules.apply_rules_to_edit(rule_set, routing, build_envelope(edited_args), RULE_CONTEXT)
            )
        except InvalidFieldError:
            return set()

    groups = get_groups_after_edit(mutated_args)
    assert_not_wider(groups, get_approving_groups(routing))
    if groups:
        # Raises if the mutation skipped a reject rule.
        clean_routing = rules.apply_rules_to_edit(rule_set, routing, build_envelope(args), RULE_CONTEXT)
        assert not any(map(clean_routing.count_missing_votes, groups))


def test_every_failed_rule_and_first_match_add_their_requirement():
    rule_set = build_rule_set(
        ("args.amount > 1", {}),
        ("args.amount > 2", {"reviewers": [A]}),
        ("false", {"reviewers": [D]}),
        ("args.amount > 3", {"reviewers": [B]}),
        ("true", {"reviewers": [C]}),
        ("true", {"reviewers": [D]}),
    )
    assert get_approving_groups(rules.apply_rules(rule_set, build_envelope({"amount": "9"}), RULE_CONTEXT).routing) == {
        frozenset({A, B, C})
    }


def test_exhausted_budgets_do_not_skip_last_reject_rule():
    expensive_rules = [(f"args.rows.exists(x, args.rows.exists(y, x + y == {index + 1}))", {}) for index in range(199)]
    rule_set = build_rule_set(*expensive_rules, ("args.tags.exists(tag, tag == 'prod')", REJECT))
    assert (
        rules.apply_rules(rule_set, build_envelope({"rows": [0] * 9000, "tags": ["a", "prod"]}), RULE_CONTEXT).verdict
        == "reject"
    )


@pytest.mark.parametrize(
    ("when", "args", "is_blocked"),
    [
        ("args.amount > 100", {}, False),
        ("args.amount > 100", {"amount": None}, False),
        ("args.amount > 100", {"amount": "500"}, True),
        ("args.fee > 100 || args.amount > 100", {"amount": "500"}, True),
        ("size(args.rows.filter(row, row.amount > 100)) > 0", {"rows": [{"amount": 500}, {}]}, True),
    ],
)
def test_failed_reject_rule_blocks_approval_unless_value_is_absent(when, args, is_blocked):
    rule_set = build_rule_set((when, REJECT))
    routing, verdict, _ = rules.apply_rules(rule_set, build_envelope(args), RULE_CONTEXT)
    assert (verdict, routing.has_failed, routing.blocked_by) == (None, True, "Rule 0" if is_blocked else None)
    with pytest.raises(InvalidFieldError, match="cannot be checked against the reject rule"):
        rules.apply_rules_to_edit(rule_set, routing, build_envelope(args), RULE_CONTEXT)


@pytest.mark.parametrize("requirement", [{"quorum": 2}, {"reviewers": [A]}])
def test_stored_accept_rule_with_quorum_or_reviewers_requires_votes(requirement):
    routing, verdict, _ = rules.apply_rules(
        build_rule_set(("true", ACCEPT | requirement)), build_envelope({}), RULE_CONTEXT
    )
    assert (verdict, routing.count_missing_votes([B])) == (None, 1)
    rules.validate_draft(build_rule_set(("true", ACCEPT | requirement | {"samplePercent": 5})))


def test_rule_set_over_fixed_step_limit_loads_but_cannot_be_saved():
    rule_set = build_rule_set(*[(" || ".join(["int(args.a) * 2 < 0"] * 20), {})] * 200)
    with pytest.raises(InvalidFieldError, match="exceed 150,000 evaluation steps"):
        rules.validate_draft(rule_set)


def test_legacy_after_failure_requirement_is_enforced():
    stored = {"version": 1, "rule": "Rule", "after_failure": {"quorum": 2, "reviewers": [A, B]}, "has_failed": True}
    routing = msgspec.convert(stored, Routing)
    assert (
        routing.is_open_to_all(2),
        routing.count_missing_votes([A, C]),
        routing.count_missing_votes([A, B]),
    ) == (True, 1, 0)


@pytest.mark.parametrize("condition", ["'prod' in args.to", "args.to.exists(name, name == 'prod')"])
def test_map_instead_of_list_does_not_skip_reject_rule(condition):
    rule_set = build_rule_set((condition, REJECT), ("true", ACCEPT))
    rule_result = rules.apply_rules(rule_set, build_envelope({"to": {"0": "prod"}}), RULE_CONTEXT)
    assert (rule_result.verdict, rule_result.routing.blocked_by) == (None, "Rule 0")


@pytest.mark.parametrize(
    "condition", ["'prod' in args.to", "type(args.to) == map && args.to.exists(key, key == 'prod')"]
)
def test_keys_of_a_map_can_still_be_read(condition):
    assert (
        rules.apply_rules(
            build_rule_set((condition, REJECT)), build_envelope({"to": {"prod": 1}}), RULE_CONTEXT
        ).verdict
        == "reject"
    )


def test_votes_of_disjoint_reviewers_add_up():
    rule_set = build_rule_set(("args.x > 1", {"reviewers": [A]}), ("args.y > 1", {"reviewers": [B]}))
    routing = rules.apply_rules(rule_set, build_envelope({"x": "text", "y": 5}), RULE_CONTEXT).routing
    assert [routing.count_missing_votes(voters) for voters in ([], [A], [A, B])] == [2, 1, 0]


def test_legacy_failed_routing_is_blocked_by_skipped_reject_rule():
    rule_set = build_rule_set(("action == 'deploy'", {"reviewers": [A]}), ("args.amount > 1000", REJECT))
    stored = Routing(1, "Rule 0", QuorumRequirement(1, (A,)), has_failed=True)
    routing = rules.recheck_failed_routing(
        rule_set, stored, build_envelope({"amount": 5000, "memo": "\0"}), RULE_CONTEXT
    )
    assert routing.blocked_by == "Rule 1"
