"""Issues the passkey challenge for a vote, and checks the assertion that answers it."""

from typing import NamedTuple

from msgspec.structs import replace

from sayso.domain.access import User
from sayso.domain.approval import Approval
from sayso.domain.passkey import Passkey
from sayso.domain.relying_party import RelyingPartyError, get_relying_party
from sayso.domain.routing import Routing
from sayso.evidence import assertions
from sayso.evidence.base64url import decode_base64url
from sayso.evidence.events import build_vote_oversight
from sayso.protocol.decisions import Decision
from sayso.protocol.errors import ForbiddenError
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.passkey_assertion import PasskeyAssertion
from sayso.services.core.context import Context
from sayso.services.core.passkey_events import ensure_passkey_recorded
from sayso.services.identity import passkey_challenges
from sayso.services.identity.passkey_ceremonies import build_request_options
from sayso.store.engine.database import Transaction
from sayso.store.queries import passkeys


class VoteChallenge(NamedTuple):
    nonce: str
    options: JsonObject  # WebAuthn's PublicKeyCredentialRequestOptionsJSON.


class PasskeyRequiredError(ForbiddenError):
    code = "passkey_required"

    def __init__(self, public_url: str, approval_id: str) -> None:
        super().__init__(
            f"This decision must be signed with your passkey. Open {public_url}/inbox/{approval_id} and decide there."
        )


class InvalidPasskeyError(ForbiddenError):
    code = "invalid_passkey"

    def __init__(self, cause: str) -> None:
        super().__init__(f"Nothing was decided, because the passkey's signature was refused: {cause}.")


class SigningAvailability(NamedTuple):
    has_passkey: bool
    configuration_error: str | None = None


def is_signature_required(routing: Routing, vote: Decision) -> bool:
    """`routing` must be the one that results from `vote`, because an edit can add the requirement."""
    return routing.requires_passkey and vote.verdict not in assertions.UNSIGNED_VERDICTS


async def get_signing_availability(ctx: Context, user: User) -> SigningAvailability:
    try:
        rp_id = get_relying_party(ctx.settings.public_url).id
    except RelyingPartyError as error:  # The public URL has changed since the rule was saved.
        return SigningAvailability(False, str(error))
    return SigningAvailability(
        bool(await ctx.db.read_without_snapshot(lambda tx: passkeys.list_passkeys(tx, user.id, rp_id)))
    )


def issue_challenge(
    tx: Transaction, public_url: str, approval: Approval, vote: Decision, routing: Routing
) -> VoteChallenge:
    """Raise PasskeyRequiredError if the voter has no passkey: an empty `allowCredentials` would allow any."""
    relying_party = get_relying_party(public_url)
    if not (user_passkeys := passkeys.list_passkeys(tx, vote.by.id, relying_party.id)):
        raise PasskeyRequiredError(public_url, approval.id)
    nonce = passkey_challenges.issue_nonce(tx, _get_nonce_subject(vote))
    challenge = _compute_challenge(approval, vote, nonce, _get_quorum(routing, vote))
    return VoteChallenge(nonce, build_request_options(relying_party, challenge, user_passkeys))


def attach_assertion(
    tx: Transaction,
    public_url: str,
    approval: Approval,
    user: User,
    vote: Decision,
    routing: Routing,
    assertion: PasskeyAssertion | None,
) -> Decision:
    """Return `vote` with `assertion`, and consume its nonce. Raise ForbiddenError unless `user` signed this vote."""
    if assertion is None:
        raise PasskeyRequiredError(public_url, approval.id)
    relying_party, passkey = get_relying_party(public_url), _lock_own_passkey(tx, user, assertion)
    passkey_challenges.consume_nonce(tx, assertion.nonce, _get_nonce_subject(vote))
    assertion = replace(assertion, quorum=_get_quorum(routing, vote))
    try:
        sign_count = assertions.verify_assertion(
            assertion,
            _compute_challenge(approval, vote, assertion.nonce, assertion.quorum),
            public_key=passkey.public_key,
            origin=relying_party.origin,
            rp_id=relying_party.id,
            sign_count=passkey.sign_count,
        )
    except assertions.InvalidAssertionError as error:
        raise InvalidPasskeyError(str(error).removesuffix(".")) from None
    passkeys.record_use(tx, passkey.id, sign_count)
    ensure_passkey_recorded(tx, approval.project_id, approval.id, user, passkey)
    return replace(vote, passkey=assertion)


def _lock_own_passkey(tx: Transaction, user: User, assertion: PasskeyAssertion) -> Passkey:
    passkey = passkeys.find_passkey(tx, decode_base64url(assertion.credential_id))
    if passkey is None or passkey.user_id != user.id:
        raise InvalidPasskeyError("that passkey is not registered to your account")
    return passkey


def _get_nonce_subject(vote: Decision) -> str:
    return f"vote {vote.by.id}"


def _get_quorum(routing: Routing, vote: Decision) -> int:
    """Return the largest quorum, which no reroute or escalation lowers. An answer decides without a quorum."""
    return max(requirement.quorum for requirement in routing.requirements) if vote.approves else 1


def _compute_challenge(approval: Approval, vote: Decision, nonce: str, quorum: int) -> bytes:
    """Use the vote as its event will record it, so that the verifier computes the same challenge."""
    args_sha256 = vote.final_sha256 or approval.request.proposed_sha256
    action_name = approval.envelope.action.name
    return assertions.compute_challenge(
        approval.id, action_name, args_sha256, build_vote_oversight(vote), nonce, quorum
    )
