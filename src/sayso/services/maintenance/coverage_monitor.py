"""Flags unsatisfiable approvals and rules in the background, and notifies the project's admins once for each.

No request does this work. The monitor follows each project's signed log for new and changed approvals, and checks all
pending approvals again only when the project's roster has changed. Each node runs one; the flags deduplicate.
"""

import time
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import batched

from sayso.services.core.context import Context
from sayso.services.core.failure_log import isolate_failure
from sayso.services.identity.account_messages import enqueue_account_message
from sayso.services.projects.coverage_checks import CoverageCheck
from sayso.store.engine.database import Transaction
from sayso.store.queries import approvals, coverage, notifications, projects, sweeps, users

# Covers what has no event and no activity entry, such as an escalation.
RECHECK_INTERVAL_SECONDS = 30
_WRITE_BATCH_SIZE = 50


@dataclass
class _ProjectState:
    log_size: int
    input_hash: int | None = None
    roster_hash: int | None = None
    satisfiable_keys: set[Hashable] = field(default_factory=set)


class CoverageMonitor:
    def __init__(self, ctx: Context) -> None:
        self._ctx, self._db = ctx, ctx.db
        self._states: dict[str, _ProjectState] = {}
        self._activity_ids: list[str] = []
        self._input_hashes: dict[str, int] = {}
        self._recheck_at = 0.0

    async def check_projects(self) -> None:
        log_sizes, flagged_project_ids = await self._db.read(self._load_changes)
        for project_id, log_size in log_sizes.items():
            # The state is stored again only after a success, so that a failed check is repeated in full.
            state = self._states.pop(project_id, None) or _ProjectState(log_size)
            with isolate_failure("Checking the reviewers failed.", project_id):
                await self._check_project(project_id, state, log_size, project_id in flagged_project_ids)
                self._states[project_id] = state

    def _load_changes(self, tx: Transaction) -> tuple[dict[str, int], set[str]]:
        """Return the log sizes by project id, and the projects whose flagged approvals are due for a recheck."""
        activity_ids, is_due = coverage.list_latest_activity_ids(tx), time.monotonic() >= self._recheck_at
        if is_due or activity_ids != self._activity_ids:
            self._input_hashes, self._activity_ids = coverage.compute_input_hashes(tx), activity_ids
        if is_due:
            self._recheck_at = time.monotonic() + RECHECK_INTERVAL_SECONDS
        return coverage.get_log_sizes(tx), coverage.list_projects_with_flagged_approvals(tx) if is_due else set()

    async def _check_project(self, project_id: str, state: _ProjectState, log_size: int, should_recheck: bool) -> None:
        if state.input_hash != (input_hash := self._input_hashes[project_id]):
            roster_hash, are_rule_flags_stale = await self._db.read(partial(_inspect_project, project_id=project_id))
            if are_rule_flags_stale:
                await self._db.write(partial(self._update_rule_flags, project_id=project_id))
            if roster_hash != state.roster_hash:
                state.satisfiable_keys.clear()
                await self._check_all_approvals(project_id, state)
            state.input_hash, state.roster_hash = input_hash, roster_hash
        for start in range(state.log_size, log_size, coverage.PAGE_SIZE):
            log_range = range(start, min(start + coverage.PAGE_SIZE, log_size))
            await self._check_page(project_id, state, log_range)
        state.log_size = log_size
        if should_recheck:
            await self._save_flags(project_id, await self._db.read(partial(_list_stale_ids, project_id=project_id)))

    async def _check_all_approvals(self, project_id: str, state: _ProjectState) -> None:
        last_id: str | None = ""
        while last_id is not None:
            last_id = await self._check_page(project_id, state, last_id)

    async def _check_page(self, project_id: str, state: _ProjectState, position: str | range) -> str | None:
        """Check the approvals after an id, or with an event in a log range. Return the last id of a full page."""

        def find_changes(tx: Transaction) -> tuple[set[str], str | None]:
            if isinstance(position, range):
                candidates = coverage.list_changed_candidates(tx, project_id, position)
            else:
                candidates = coverage.list_candidates(tx, project_id, position)
            if not candidates:
                return set(), None
            check, checked_ids = CoverageCheck(tx, project_id, state.satisfiable_keys), [row[0] for row in candidates]
            flagged_ids = coverage.list_flagged_ids(tx, project_id).intersection(checked_ids)
            changed_ids = flagged_ids.symmetric_difference(check.iter_unsatisfiable_ids(candidates))
            return changed_ids, checked_ids[-1] if len(candidates) == coverage.PAGE_SIZE else None

        changed_ids, last_id = await self._db.read(find_changes)
        await self._save_flags(project_id, changed_ids)
        return last_id

    async def _save_flags(self, project_id: str, approval_ids: set[str]) -> None:
        for batch in batched(sorted(approval_ids), _WRITE_BATCH_SIZE, strict=False):
            await self._db.write(partial(_update_approval_flags, project_id=project_id, approval_ids=batch))

    def _update_rule_flags(self, tx: Transaction, project_id: str) -> None:
        project = projects.get_project(tx, project_id, lock=True)
        assert project, "projects are never deleted"
        check = CoverageCheck(tx, project_id)
        problems, flagged_names = check.get_rule_problems(project), coverage.list_flagged_rule_names(tx, project_id)
        for name in flagged_names - problems.keys():
            coverage.unflag_rule(tx, project_id, name)
        new_problems = {name: cause for name, cause in problems.items() if name not in flagged_names}
        for name in new_problems:
            coverage.flag_rule(tx, project_id, name)
        tx.changed_topics[project_id] = None
        if not new_problems:
            return
        lines = [f"Nobody can satisfy the rule “{name}”: {cause}." for name, cause in new_problems.items()]
        lines.append(f"Change the rule or add reviewers: {self._ctx.settings.public_url}/projects/{project_id}/rules")
        for user in check.roster.deciders.values():
            if users.get_project_role(tx, user, project_id) == "admin":
                enqueue_account_message(
                    tx, user.id, f"A rule of {project.config.name} lacks reviewers", "\n".join(lines)
                )


def _inspect_project(tx: Transaction, project_id: str) -> tuple[int, bool]:
    """Return the hash of the project's roster, and whether the flags of its rules need an update."""
    check, project = CoverageCheck(tx, project_id), projects.find_decodable_project(tx, project_id)
    roster_hash = hash(frozenset((user_id, check.roster.teams.get(user_id)) for user_id in check.roster.deciders))
    if project is None:
        return roster_hash, False
    return roster_hash, check.get_rule_problems(project).keys() != coverage.list_flagged_rule_names(tx, project_id)


def _list_stale_ids(tx: Transaction, project_id: str) -> set[str]:
    check, flagged_ids = CoverageCheck(tx, project_id), coverage.list_flagged_ids(tx, project_id)
    return {approval_id for approval_id in flagged_ids if not check.is_id_unsatisfiable(approval_id)}


def _update_approval_flags(tx: Transaction, project_id: str, approval_ids: tuple[str, ...]) -> None:
    """Each approval is checked again under its lock, since a reroute or another node may have preceded this."""
    check = CoverageCheck(tx, project_id)
    for approval_id in approval_ids:
        locked = None
        with suppress(*sweeps.DECODE_ERRORS):
            locked = approvals.get_approval(tx, approval_id, lock=True)
        if not (locked and check.is_unsatisfiable(locked.approval)):
            coverage.unflag_approval(tx, project_id, approval_id)
        elif coverage.flag_approval(tx, project_id, approval_id):
            notifications.set_timer(tx, locked.approval, "unsatisfiable", tx.now)
    tx.changed_topics[project_id] = None
