"""msgspec ignores unknown keys, so a renamed key would load as its default. These keys are the storage format."""

import msgspec
import pytest

from sayso.domain.approval import ApprovalProgress, Pause
from sayso.domain.attempt import Attempt, Result
from sayso.domain.comment import Comment
from sayso.domain.listing import Headline
from sayso.domain.project import Project, ProjectConfig
from sayso.domain.retries import RetryState
from sayso.domain.routing import QuorumRequirement, Routing
from sayso.domain.statistics import OutcomeStatistics
from sayso.evidence.events import Cancellation, ChainHead, Execution, RequestingKey, Reroute
from sayso.protocol.decisions import Decider, Decision
from sayso.protocol.grants import GrantScope
from sayso.protocol.passkey_assertion import PasskeyAssertion
from sayso.store.engine.encryption import SecretCipher
from sayso.store.queries.projects import encrypt_project

RELEASED_KEYS = {
    Pause: "origin run_id step_id destination details group",
    ApprovalProgress: """events confirmed_events head owes_answer evidence_retries resume_retries attempts attempt_count
        cancellation routing votes waiting_for pause_mark consumed_at consumed_with is_erased is_restored""",
    Routing: """version rule demand after_failure after_edit remark channels escalate_after escalate_to is_escalated
        has_failed""",
    QuorumRequirement: "quorum reviewers",
    RetryState: "error failures since next_at may_have_arrived by_hand",
    Attempt: "stage at result",
    Result: "outcome error status body may_have_arrived retry_after_ms",
    Comment: "at by text is_hand_over to",
    Headline: "preview risk agent",
    Decision: "verdict by channel at delta final_sha256 edit_reason edit_reason_text response reason",
    Decider: "kind id display",
    Cancellation: "by channel at reason",
    ChainHead: "seq event_id content_sha256",
}
SECOND_RELEASE_KEYS = {
    Pause: "is_remote",
    ApprovalProgress: """usable_until needs_confirmation is_callback_skipped expects_result execution key_id project_key
        withdrawn_votes reroutes""",
    Routing: "failure_demands blocked_by requires_passkey rerouted_to rerouted_requirements",
    Decision: "grant has_response_data on_behalf_of teams passkey",
    RequestingKey: "id name agentId",
    GrantScope: "id approval_id user_id match expires_at command_prefix",
    Reroute: "by channel reviewers previous_reviewers reason",
    Execution: "status summary url",
    PasskeyAssertion: "credentialId nonce authenticatorData clientDataJSON signature quorum",
}


@pytest.mark.parametrize("struct", RELEASED_KEYS | SECOND_RELEASE_KEYS, ids=lambda struct: struct.__name__)
def test_struct_decodes_every_released_key(struct):
    expected_keys = {key for keys in (RELEASED_KEYS, SECOND_RELEASE_KEYS) for key in keys.get(struct, "").split()}
    assert expected_keys <= {field.encode_name for field in msgspec.structs.fields(struct)}


def test_project_keeps_stale_listings_key():
    cipher = SecretCipher(bytes(32))
    project = Project("prj", "http", "", {"name": "a"}, ProjectConfig(name="a"), listings_stale_since=5)
    assert msgspec.json.decode(cipher.decrypt(encrypt_project(cipher, project), "prj"))["listingsStaleSince"] == 5


def test_statistics_are_stored_as_outcome_counts_then_duration_buckets():
    assert msgspec.json.encode(OutcomeStatistics({"accept": 2}, {80: 1})) == b'[{"accept":2},{"80":1}]'
