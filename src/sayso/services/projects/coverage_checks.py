"""Finds the approvals and rules of a project whose quorum nobody can meet, without writing."""

from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property

import msgspec

from sayso.domain import satisfiability
from sayso.domain.access import User
from sayso.domain.approval import Approval, ApprovalProgress
from sayso.domain.project import Project
from sayso.domain.quorum import Roster
from sayso.store.engine.database import Transaction
from sayso.store.queries import approvals, coverage, sweeps, users
from sayso.store.queries.coverage import Candidate, FlaggedApprovals

_MAX_CACHED_KEYS = 1000


class _EnvelopeFields(msgspec.Struct, rename="camel"):
    """The envelope's fields that affect whether an approval is satisfiable."""

    requested_by: str | None = None
    allowed_actions: dict[str, bool] = {}


_decode_progress = msgspec.json.Decoder(ApprovalProgress).decode
_decode_envelope_fields = msgspec.json.Decoder(_EnvelopeFields).decode


class CoverageCheck:
    """Valid for one transaction. `satisfiable_keys` caches results, and is valid while the roster is unchanged."""

    def __init__(self, tx: Transaction, project_id: str, satisfiable_keys: set[Hashable] | None = None) -> None:
        self._tx, self._project_id = tx, project_id
        self._satisfiable_keys = set() if satisfiable_keys is None else satisfiable_keys

    @cached_property
    def roster(self) -> Roster:
        """It omits delegations, which cannot make a quorum reachable."""
        deciders = {user.id: user for user in users.list_deciders(self._tx, self._project_id)}
        teams = coverage.get_teams_by_user(self._tx)
        return Roster(deciders, {user_id: teams[user_id] for user_id in deciders if user_id in teams})

    def get_rule_problems(self, project: Project) -> dict[str, str]:
        """Return the cause for each unsatisfiable rule, by name."""
        rules = project.rules.rules
        return {rule.name: cause for rule in rules if (cause := satisfiability.get_rule_problem(rule, self.roster))}

    def is_unsatisfiable(self, approval: Approval) -> bool:
        return approval.is_undecided(self._tx.now) and not satisfiability.is_satisfiable(approval, self.roster)

    def is_id_unsatisfiable(self, approval_id: str) -> bool:
        with suppress(*sweeps.DECODE_ERRORS):  # The sweeps and `sayso doctor` report an undecodable approval.
            loaded = approvals.get_approval(self._tx, approval_id)
            return loaded is not None and self.is_unsatisfiable(loaded.approval)
        return False

    def iter_unsatisfiable_ids(self, candidates: Iterable[Candidate]) -> Iterator[str]:
        """Most approvals share a few routings, so only the first with each cache key is loaded."""
        for candidate in candidates:
            if (key := _build_cache_key(candidate)) in self._satisfiable_keys:
                continue
            if self.is_id_unsatisfiable(candidate.approval_id):
                yield candidate.approval_id
            elif key and len(self._satisfiable_keys) < _MAX_CACHED_KEYS:
                self._satisfiable_keys.add(key)


def _build_cache_key(candidate: Candidate) -> Hashable | None:
    with suppress(*sweeps.DECODE_ERRORS):
        progress = _decode_progress(candidate.encoded_progress)
        if candidate.encoded_envelope and not progress.votes:
            fields = _decode_envelope_fields(candidate.encoded_envelope)
            return progress.routing, fields.requested_by, frozenset(fields.allowed_actions.items())
    return None


def list_unsatisfiable_ids(tx: Transaction, project_id: str) -> list[str]:
    check, approval_ids, last_id = CoverageCheck(tx, project_id), list[str](), ""
    while candidates := coverage.list_candidates(tx, project_id, last_id):
        approval_ids.extend(check.iter_unsatisfiable_ids(candidates))
        last_id = candidates[-1].approval_id
    return approval_ids


class CoverageWarnings(msgspec.Struct, frozen=True):
    approvals: list[FlaggedApprovals]
    rule_project_ids: list[str]  # The projects that have an unsatisfiable rule.


def load_warnings(tx: Transaction, user: User) -> CoverageWarnings:
    """Return the monitor's latest findings in the projects that `user` administers."""

    def is_administered(project_id: str) -> bool:
        return users.get_project_role(tx, user, project_id) == "admin"

    return CoverageWarnings(
        [summary for summary in coverage.summarize_flagged_approvals(tx) if is_administered(summary.project_id)],
        list(filter(is_administered, coverage.list_projects_with_flagged_rules(tx))),
    )
