"""Rebuilds a project's stored previews and search texts after its redaction settings have changed."""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from sayso.domain.listing import Listing, build_listing, get_listed_delta
from sayso.domain.project import Project
from sayso.protocol.times import SECOND
from sayso.services.core import authorization
from sayso.services.core.failure_log import isolate_failure
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import approvals, exports, listings, projects, search, sweeps
from sayso.store.queries.batching import collect_batch

# A request that was authenticated before the change is stored with the old settings. The scan starts after it.
_START_DELAY_MS = 2 * SECOND


async def refresh_stale_listings(db: Database) -> None:
    for project in await db.read_without_snapshot(_list_stale_projects):
        with isolate_failure("Rebuilding the previews and search texts failed.", project.id):
            await _refresh_project(db, project)


def _list_stale_projects(tx: Transaction) -> list[Project]:
    return [
        project
        for project in projects.iter_decodable_projects(tx)
        if project.listings_stale_since is not None and abs(tx.now - project.listings_stale_since) >= _START_DELAY_MS
    ]


async def _refresh_project(db: Database, project: Project) -> None:
    """Return early if the settings change again. That change, like a restart, causes a new scan."""
    after_id, has_changes = "", False
    while batch := await db.read(partial(_build_batch, project=project, after_id=after_id)):
        after_id = batch[-1][0]
        if changes := {approval_id: listing for approval_id, listing in batch if listing}:
            has_changes = True
            if not await db.write(partial(_save_batch, project=project, changes=changes)):
                return
    is_first_step = True
    while has_changes and await db.write(partial(search.compact_index, is_first_step=is_first_step)):
        is_first_step = False
    await db.write(partial(_mark_refreshed, project=project))


def _build_batch(tx: Transaction, project: Project, after_id: str) -> list[tuple[str, Listing | None]]:
    """Return the ids of the next approvals, each with its new listing, or with None if the stored one is current."""

    def iter_listings() -> Iterator[tuple[tuple[str, Listing | None], int]]:
        for approval_id in exports.list_ids_after(tx, project.id, after_id):
            try:
                [approval, _] = authorization.get_approval_or_raise(tx, approval_id)
                listing = build_listing(approval, project)
            except sweeps.DECODE_ERRORS:  # One damaged row must not leave the others stale.
                yield (approval_id, None), 0
                continue
            is_current = approval.progress.is_erased or listings.is_stored(tx, approval_id, listing)
            yield (approval_id, None if is_current else listing), approval.request.byte_count

    return collect_batch(iter_listings())


def _lock_if_unchanged(tx: Transaction, project: Project) -> Project | None:
    current = projects.get_project(tx, project.id, lock=True)
    return current if current and current.listings_stale_since == project.listings_stale_since else None


def _save_batch(tx: Transaction, project: Project, changes: dict[str, Listing]) -> bool:
    if not _lock_if_unchanged(tx, project):
        return False
    for approval_id, listing in changes.items():
        locked = approvals.get_approval(tx, approval_id, lock=True)
        if locked and not locked.approval.progress.is_erased:
            # An edit may have been saved since `listing` was built.
            is_edited = get_listed_delta(locked.approval) is not None
            listings.update_listing(tx, approval_id, build_listing(*locked) if is_edited else listing)
    return True


def _mark_refreshed(tx: Transaction, project: Project) -> None:
    if current := _lock_if_unchanged(tx, project):
        projects.update_project(tx, replace(current, listings_stale_since=None))
        tx.changed_topics[project.id] = None
