"""Verify the passkey signatures in each approval's chain, and that its decision is the one that was signed."""

from dataclasses import dataclass

from sayso.evidence.assertions import UNSIGNED_VERDICTS, InvalidAssertionError, read_challenge
from sayso.evidence.chain import Link
from sayso.protocol.envelope import APPROVING
from sayso.protocol.exact_json import loads
from sayso.verify.event_index import EventIndex
from sayso.verify.passkey_registry import PasskeyEvent, PasskeyRegistry, RegistrationError
from sayso.verify.report import Problem, Report, Signature, SigningPasskey
from sayso.verify.votes import Vote

_LIST_CHAIN = """
    SELECT links.*, (SELECT vote FROM votes WHERE content_sha256 = links.content_sha256) FROM links
    WHERE approval_id = ? GROUP BY content_sha256 ORDER BY seq, event_id
"""


@dataclass
class _SignedVote:
    link: Link
    verdict: str
    reviewer_id: str
    grant_sha256: str | None
    quorum: int
    signer: PasskeyEvent | None  # None if the signature is invalid or could not be checked.
    is_in_decision: bool = False


def check_signatures(index: EventIndex, report: Report) -> None:
    db = index.db
    list_approvals = "SELECT approval_id FROM votes UNION SELECT approval_id FROM links WHERE is_passkey_required"
    if not db.execute(list_approvals).fetchone():
        return
    db.executescript(
        """
        CREATE INDEX IF NOT EXISTS by_approval ON links (approval_id);
        CREATE INDEX votes_by_hash ON votes (content_sha256);
        CREATE TABLE signers (user_id, user_display, fingerprint, rp_id, registered_at);
        """
    )
    registry, unchecked_count = PasskeyRegistry(db), 0
    for (approval_id,) in db.execute(list_approvals):
        checker = _ChainChecker(registry, report)
        for *link_fields, source, vote in db.execute(_LIST_CHAIN, (approval_id,)):
            checker.check_event(Link._make(link_fields), source, loads(vote, type=Vote) if vote else None)
        unchecked_count += checker.unchecked_count
        _record_signatures(index, report, checker.signed_votes)
    for row in db.execute("SELECT *, count(*) FROM signers GROUP BY 1, 2, 3, 4, 5"):
        report.passkeys.append(SigningPasskey(*row))
    description = "Passkey signatures whose registration is not in the input; add the output of `sayso export log`"
    report.record_skipped("signatures", unchecked_count, description)
    if report.signatures:
        report.record_unchecked("Whether each passkey belongs to its user. Compare the fingerprints with theirs.")
        if report.periods:
            has_all_removals = all(period.first_index == 0 for period in report.periods)
        else:
            has_all_removals = bool(report.logs) and index.has_log_entries()
        if not has_all_removals:
            report.record_unchecked("Whether a passkey's removal is missing. That requires the whole log and --key.")


def _record_signatures(index: EventIndex, report: Report, votes: list[_SignedVote]) -> None:
    counted_votes = [vote for vote in votes if vote.is_in_decision]
    report.signed_decisions += bool(counted_votes) and all(vote.signer for vote in counted_votes)
    for vote in votes:
        if (signer := vote.signer) is None:
            continue
        link, registration = vote.link, signer.registration
        identity = (vote.reviewer_id, signer.user_display, signer.fingerprint)
        report.signatures.append(
            Signature(link.approval_id, link.seq, vote.verdict, link.merged_sha256, *identity, vote.is_in_decision)
        )
        row = (*identity, registration.rp_id, registration.registered_at)
        index.db.execute("INSERT INTO signers VALUES (?, ?, ?, ?, ?)", row)


class _ChainChecker:
    """Checks one approval's events, in order."""

    def __init__(self, registry: PasskeyRegistry, report: Report) -> None:
        self.signed_votes: list[_SignedVote] = []
        self.unchecked_count = 0
        self._registry = registry
        self._report = report
        self._is_required = False
        self._first_link: Link | None = None
        self._decided_sha256: str | None = None
        self._latest_votes: dict[str, _SignedVote] = {}  # By reviewer id.
        self._challenges: set[bytes] = set()

    def check_event(self, link: Link, source: str, vote: Vote | None) -> None:
        self._first_link = self._first_link or link
        errors = [self._check_action(link, self._first_link)]
        # The server stores an assertion only under the requirement, and never lifts the requirement.
        self._is_required |= bool(link.is_passkey_required or vote)
        if self._is_required and not link.is_passkey_required:
            errors.append(("unsigned", "it lacks passkeyRequired, but it or an earlier event is signed or has that"))
        if vote and vote.claims_signature:
            errors.append(self._check_assertion(link, vote))
        elif vote and vote.verdict not in UNSIGNED_VERDICTS:
            errors.append(self._check_unsigned_vote(link, vote))
        if link.event_type == "decided":
            errors.append(self._check_quorum())
            self._decided_sha256 = link.merged_sha256
        for kind, cause in filter(None, errors):
            self._report.add_problem(Problem(kind, cause, source, link.approval_id, link.event_id, link.seq))

    def _check_action(self, link: Link, first_link: Link) -> tuple[str, str] | None:
        if link.action_name != first_link.action_name:
            return "other_action", "its action's name differs from that of the chain's first event"
        if self._decided_sha256 is None:
            if link.args_sha256 != first_link.args_sha256:
                return "other_args", "its args differ from the requested args"
        elif not link.args_sha256 == link.merged_sha256 == self._decided_sha256:
            return "other_args", "its args differ from those of the decision that required a signature"
        return None

    def _check_quorum(self) -> tuple[str, str] | None:
        """The smallest signed quorum applies, because a failed rule is evaluated again at each vote."""
        counted_votes = [vote for vote in self.signed_votes if vote.is_in_decision]
        quorum = min((vote.quorum for vote in counted_votes), default=0)
        if (voter_count := len({vote.reviewer_id for vote in counted_votes})) >= quorum:
            return None
        for vote in counted_votes:
            vote.is_in_decision = False
        return "quorum", f"its voters signed a quorum of {quorum}, but it counts {voter_count}"

    def _check_assertion(self, link: Link, vote: Vote) -> tuple[str, str] | None:
        # An invalid signature is recorded too, so that the decision is not also reported as unsigned.
        quorum = vote.assertion.quorum if vote.assertion else 1
        signed_vote = _SignedVote(
            link, vote.verdict, vote.reviewer_id, vote.grant_sha256, quorum, None, link.event_type == "decided"
        )
        self.signed_votes.append(signed_vote)
        self._latest_votes[vote.reviewer_id] = signed_vote
        if vote.assertion is None:
            return "passkey_signature", vote.error or ""
        try:
            if read_challenge(vote.assertion) != vote.challenge:
                return (
                    "passkey_signature",
                    "its passkey signed another approval, decision, args, grant, quorum or user",
                )
            if vote.challenge in self._challenges:
                return "passkey_replayed", "an earlier event has an assertion for the same challenge"
            self._challenges.add(vote.challenge)
            signed_vote.signer = self._registry.find_signer(link, vote.reviewer_id, vote.assertion, vote.challenge)
        except InvalidAssertionError as error:
            return "passkey_signature", f"its passkey signature is invalid: {error}"
        except RegistrationError as error:
            return "passkey_registration", str(error)
        self.unchecked_count += signed_vote.signer is None
        return None

    def _check_unsigned_vote(self, link: Link, vote: Vote) -> tuple[str, str] | None:
        """Only a quorum's decision may be unsigned, if each user whom it names has signed its args and its grant."""
        if link.event_type != "decided" or vote.verdict not in APPROVING:
            return "unsigned", "it has no passkey signature, though the approval required one"
        counted_votes = []
        for reviewer_id in vote.reviewer_id.split(","):
            signed_vote = self._latest_votes.get(reviewer_id)
            if signed_vote is None or signed_vote.verdict not in APPROVING:
                return "unsigned", f"the approval required a passkey, but {reviewer_id[:200]} signed no approving vote"
            if signed_vote.link.merged_sha256 != link.merged_sha256:
                return "other_args", f"its args differ from those that {reviewer_id[:200]} signed"
            counted_votes.append(signed_vote)
        # The decision copies the last edit, whose author may have lost the right to be counted.
        matching_votes = (other for other in self.signed_votes if other.link.merged_sha256 == link.merged_sha256)
        if vote.grant_sha256 and all(other.grant_sha256 != vote.grant_sha256 for other in matching_votes):
            return "unsigned", "it has a grant that no voter signed"
        for signed_vote in counted_votes:
            signed_vote.is_in_decision = True
        return None
