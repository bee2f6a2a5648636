"""Copies a snapshot of one database into an empty one. Each can be SQLite or PostgreSQL."""

from collections.abc import Iterator

from msgspec.structs import replace
from sqlalchemy import Connection, Table, bindparam, delete, func, insert, select, tuple_, update

from sayso.domain.approval import OPEN_STATES, ApprovalProgress
from sayso.protocol.envelope import APPROVING
from sayso.protocol.errors import SetupError
from sayso.protocol.exact_json import dumps, loads
from sayso.store.engine.database import Database, Transaction
from sayso.store.engine.encryption import SecretCipher
from sayso.store.engine.statement import Statement
from sayso.store.queries.projects import PROJECT_COLUMNS, decode_project, encrypt_project
from sayso.store.tables import approvals, form_submissions, grants, instance, jobs, metadata, projects, requests, users

_BATCH_SIZE = 200


def _iter_row_batches(tx: Transaction, table: Table) -> Iterator[list[dict[str, object]]]:
    key_columns = list(table.primary_key)
    first_page = select(table).order_by(*key_columns).limit(_BATCH_SIZE)
    last_key = tuple_(*(bindparam(column.name, type_=column.type) for column in key_columns))
    next_page = Statement(first_page.where(tuple_(*key_columns) > last_key))
    rows = tx.fetch_all(Statement(first_page))
    while rows:
        yield (batch := [dict(zip(table.c.keys(), row, strict=True)) for row in rows])
        rows = tx.fetch_all(next_page, **batch[-1])


async def copy_database(source: Database, target: Database, secret_key: str, *, is_restore: bool = False) -> None:
    """Copy all rows in one transaction of `target`, and wrap the copy's data key with `secret_key`."""

    def copy_tables(tx: Transaction) -> None:
        with target.create_migration_engine().begin() as connection:
            if any(connection.scalar(select(table.c.id).limit(1)) for table in (users, projects)):
                raise SetupError("The target database is not empty, and nothing in it was changed.")
            connection.execute(delete(instance))
            for table in metadata.sorted_tables:
                if table is form_submissions:  # A short-lived cache of responses, which does not belong in a backup.
                    continue
                for rows in _iter_row_batches(tx, table):
                    connection.execute(insert(table), rows)
            connection.execute(
                update(instance).values(searchable_through=0, wrapped_key=source.cipher.wrap_key(secret_key))
            )
            if target.dialect.name == "postgresql":
                sequence = func.pg_get_serial_sequence(requests.name, requests.c.number.name)
                connection.execute(select(func.setval(sequence, func.max(requests.c.number))))
            if is_restore:
                _mark_restored_data(source.cipher, connection)

    await target.exclude_servers()
    await source.read(copy_tables)


def _mark_restored_data(cipher: SecretCipher, connection: Connection) -> None:
    """Pause every project and mark its open work as restored.

    A backup lacks the deliveries and consumptions that followed it, so no approval is released until a user has
    reviewed it.
    """
    for row in connection.execute(select(*PROJECT_COLUMNS)).all():
        project = decode_project(cipher, *row)
        sealed_settings = encrypt_project(cipher, replace(project, values=project.values | {"paused": True}))
        connection.execute(update(projects).where(projects.c.id == project.id).values(sealed_settings=sealed_settings))
    _mark_restored_approvals(connection)
    # Any grant may have been revoked after the backup.
    connection.execute(update(grants).where(grants.c.revoked_at.is_(None)).values(revoked_at=grants.c.created_at))
    # An expired lease tells the worker that the sink may already have the events.
    connection.execute(update(jobs).where(jobs.c.stage == "evidence").values(lease=1, due_at=0))


def _mark_restored_approvals(connection: Connection) -> None:
    columns, last_id = approvals.c, ""
    is_unsettled = columns.state.in_(OPEN_STATES) | columns.id.in_(select(jobs.c.approval_id))
    is_approved = columns.verdict.in_(sorted(APPROVING))
    query = select(columns.id, columns.progress, is_unsettled, is_approved).where(is_unsettled | is_approved)
    while rows := connection.execute(query.where(columns.id > last_id).order_by(columns.id).limit(_BATCH_SIZE)).all():
        for approval_id, encoded_progress, was_unsettled, was_approved in rows:
            progress = loads(encoded_progress, type=ApprovalProgress)
            # A delivered approval counts too: it can still be consumed.
            may_be_used = was_unsettled or progress.usable_until is not None
            needs_confirmation = bool(was_approved and may_be_used and progress.consumed_at is None)
            if was_unsettled or needs_confirmation:
                restored_progress = replace(progress, is_restored=True, needs_confirmation=needs_confirmation)
                connection.execute(
                    update(approvals).where(columns.id == approval_id).values(progress=dumps(restored_progress))
                )
        last_id = rows[-1].id
