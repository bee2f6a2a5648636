"""A project's signed log: its tree, its entries and its latest checkpoint.

The tree is kept in tiles of up to 256 hashes. Level 0 holds the leaves, and each level above holds the roots of the
full tiles below, so the whole tree takes little more than 32 bytes for each event.
"""

import msgspec
from sqlalchemy import bindparam, func, insert, select, update

from sayso.evidence import merkle
from sayso.evidence.configuration_events import build_configuration_entry
from sayso.evidence.log_record import Entry
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement, bind_columns, build_upsert
from sayso.store.queries.leases import LeasedTable, RowKey
from sayso.store.tables import configuration_events, events, log_tiles, logs

BATCH_SIZE = 1000
# To set `log_index`, SQLite rewrites the row with its body, while other writes wait.
_MAX_BATCH_BYTES = 1024 * 1024
_CONFIGURATION_BATCH_SIZE = 50
_MAX_CONFIGURATION_ID = "cfg_g"  # Sorts after every id.
_TILE_HEIGHT = 8
_TILE_WIDTH = 1 << _TILE_HEIGHT
_HASH_BYTES = 32

_configuration = configuration_events.c
_this_log = logs.c.project_id == bindparam("project")
_select_log = select(logs.c.size, logs.c.checkpoint, logs.c.sent_size).where(_this_log)


class Log(msgspec.Struct, frozen=True):
    size: int
    checkpoint: str | None
    sent_size: int


def _build_index_assignment() -> Statement:
    byte_count = func.coalesce(func.length(events.c.body), 0).label("byte_count")
    oldest = (
        select(events.c.approval_id, events.c.seq, events.c.event_id, byte_count)
        .where(events.c.project_id == bindparam("project"), events.c.log_index.is_(None))
        .where(events.c.event_id < bindparam("before_id"))
        .order_by(events.c.event_id)
        .limit(BATCH_SIZE)
        .subquery()
    )
    order = (oldest.c.event_id, oldest.c.approval_id)  # Without ties, so that the batch is a prefix of this order.
    row_number = func.row_number().over(order_by=order).label("row_number")
    running_total = func.sum(oldest.c.byte_count).over(order_by=order)
    preceding_bytes = (running_total - oldest.c.byte_count).label("preceding_bytes")
    batch = select(oldest.c.approval_id, oldest.c.seq, row_number, preceding_bytes).subquery()
    return Statement(
        update(events)
        .where(events.c.approval_id == batch.c.approval_id, events.c.seq == batch.c.seq)
        .where(batch.c.preceding_bytes < _MAX_BATCH_BYTES)
        .values(log_index=batch.c.row_number + bindparam("last"))
        .returning(events.c.log_index, events.c.content_sha256, byte_count)
    )


_ASSIGN_INDEXES = _build_index_assignment()
_INSERT = Statement(insert(logs).values(project_id=bindparam("project"), size=0, sent_size=0, tallied_size=0))
_GET = Statement(_select_log)
_LOCK = Statement(_select_log.with_for_update())
_UPDATE = Statement(update(logs).where(_this_log).values(bind_columns("size", "checkpoint")))
_LIST_WITH_UNLOGGED_EVENTS = Statement(
    select(logs.c.project_id).where(
        select(events.c.seq).where(events.c.project_id == logs.c.project_id, events.c.log_index.is_(None)).exists()
        | select(_configuration.event_id)
        .where(_configuration.project_id == logs.c.project_id, _configuration.log_index.is_(None))
        .exists()
    )
)
_LIST_UNLOGGED_CONFIGURATION = Statement(
    select(_configuration.event_id, _configuration.event_type, _configuration.content_sha256)
    .where(_configuration.project_id == bindparam("project"), _configuration.log_index.is_(None))
    .order_by(_configuration.event_id)
    .limit(_CONFIGURATION_BATCH_SIZE)
)
_SET_CONFIGURATION_INDEX = Statement(
    update(configuration_events).where(_configuration.event_id == bindparam("id")).values(bind_columns("log_index"))
)
_LIST_CONFIGURATION_ENTRIES = Statement(
    select(_configuration.log_index, _configuration.event_type, _configuration.content_sha256).where(
        _configuration.project_id == bindparam("project"),
        _configuration.log_index >= bindparam("start"),
        _configuration.log_index < bindparam("end"),
    )
)
_LIST_ENTRIES = Statement(
    select(events.c.log_index, events.c.content_sha256, events.c.approval_id, events.c.seq)
    .where(
        events.c.project_id == bindparam("project"),
        events.c.log_index >= bindparam("start"),
        events.c.log_index < bindparam("end"),
    )
    .order_by(events.c.log_index)
)
_GET_TILE = Statement(
    select(log_tiles.c.hashes).where(
        log_tiles.c.project_id == bindparam("project"),
        log_tiles.c.level == bindparam("level"),
        log_tiles.c.position == bindparam("position"),
    )
)
_SAVE_TILE = build_upsert(log_tiles, "hashes")

LEASES = LeasedTable(logs.c.send_at)
_LIST_DUE = Statement(
    select(logs.c.project_id).where(logs.c.send_at <= bindparam("now"), logs.c.sent_size < logs.c.size)
)
_SCHEDULE = LEASES.build_reschedule(_this_log)
_RESET_SENT_SIZE = Statement(update(logs).where(_this_log).values(sent_size=0))
_UPDATE_SENT_SIZE = Statement(
    update(logs).where(_this_log, logs.c.sent_size == bindparam("before")).values(bind_columns("sent_size"))
)


class Tree:
    def __init__(self, tx: Transaction, project_id: str) -> None:
        self._tx = tx
        self._project_id = project_id
        self._tiles: dict[tuple[int, int], list[bytes]] = {}

    def _load_tile(self, level: int, position: int) -> list[bytes]:
        if (level, position) not in self._tiles:
            row = self._tx.fetch_one(_GET_TILE, project=self._project_id, level=level, position=position)
            (packed,) = row or (b"",)
            self._tiles[level, position] = [
                packed[offset : offset + _HASH_BYTES] for offset in range(0, len(packed), _HASH_BYTES)
            ]
        return self._tiles[level, position]

    def hash_subtree(self, start: int, end: int) -> bytes:
        width = end - start
        if width & (width - 1):
            middle = merkle.find_split_index(start, end)
            return merkle.hash_node(self.hash_subtree(start, middle), self.hash_subtree(middle, end))
        level = max(width.bit_length() - 1, 0) // _TILE_HEIGHT
        position, offset = divmod(start >> level * _TILE_HEIGHT, _TILE_WIDTH)
        return merkle.Frontier(
            self._load_tile(level, position)[offset : offset + (width >> level * _TILE_HEIGHT)]
        ).compute_root()

    def append(self, size: int, hashes: list[bytes], level: int = 0) -> None:
        """Append `hashes` to `level`, which currently holds `size` hashes."""
        first_tile, roots = size // _TILE_WIDTH, []
        while hashes:
            position, used_count = divmod(size, _TILE_WIDTH)
            tile = self._load_tile(level, position)
            tile[used_count:], hashes = hashes[: _TILE_WIDTH - used_count], hashes[_TILE_WIDTH - used_count :]
            size += len(tile) - used_count
            self._tx.execute(
                _SAVE_TILE, project_id=self._project_id, level=level, position=position, hashes=b"".join(tile)
            )
            if len(tile) == _TILE_WIDTH:
                roots.append(merkle.Frontier(tile).compute_root())
        if roots:
            self.append(first_tile, roots, level + 1)


def insert_log(tx: Transaction, project_id: str) -> None:
    tx.execute(_INSERT, project=project_id)


def get_log(tx: Transaction, project_id: str, *, lock: bool = False) -> Log:
    [(size, checkpoint, sent_size)] = tx.fetch_all(_LOCK if lock else _GET, project=project_id)
    return Log(size, checkpoint, sent_size)


def update_log(tx: Transaction, project_id: str, size: int, checkpoint: str) -> None:
    tx.execute(_UPDATE, project=project_id, size=size, checkpoint=checkpoint)


def list_projects_with_unlogged_events(tx: Transaction) -> list[str]:
    return [project_id for (project_id,) in tx.fetch_all(_LIST_WITH_UNLOGGED_EVENTS)]


def assign_log_indexes(tx: Transaction, project_id: str, size: int) -> tuple[list[str], bool]:
    """Number the oldest unlogged events from `size`. Return their hashes in order, and whether more may be waiting.

    Configuration events are merged with the approvals' events by the time in their ids.
    """
    hashes: list[str] = []
    unlogged_rows = tx.fetch_all(_LIST_UNLOGGED_CONFIGURATION, project=project_id)
    for boundary_id in [event_id for event_id, _, _ in unlogged_rows] or [_MAX_CONFIGURATION_ID]:
        before_id = f"evt_{boundary_id.partition('_')[2]}"
        event_hashes, is_full = _assign_approval_event_indexes(tx, project_id, size + len(hashes), before_id)
        hashes += event_hashes
        # Read again: on PostgreSQL, a registration can commit with its first vote after the first read, and no
        # checkpoint may cover that vote without it.
        for event_id, *entry_fields in tx.fetch_all(_LIST_UNLOGGED_CONFIGURATION, project=project_id):
            if event_id < boundary_id or (event_id == boundary_id and not is_full):
                tx.execute(_SET_CONFIGURATION_INDEX, id=event_id, log_index=size + len(hashes))
                hashes.append(build_configuration_entry(*entry_fields).content_sha256)
        if event_hashes:  # Another range of approvals' events could exceed the batch's limits.
            break
    return hashes, is_full or bool(unlogged_rows)


def _assign_approval_event_indexes(
    tx: Transaction, project_id: str, size: int, before_id: str
) -> tuple[list[str], bool]:
    rows = sorted(tx.fetch_all(_ASSIGN_INDEXES, project=project_id, last=size - 1, before_id=before_id))
    is_full = len(rows) == BATCH_SIZE or sum(byte_count for _, _, byte_count in rows) >= _MAX_BATCH_BYTES
    return [content_hash for _, content_hash, _ in rows], is_full


def get_entries(tx: Transaction, project_id: str, start: int, end: int) -> dict[int, Entry]:
    rows = tx.fetch_all(_LIST_ENTRIES, project=project_id, start=start, end=end)
    entries = {log_index: Entry(*fields) for log_index, *fields in rows}
    for log_index, *fields in tx.fetch_all(_LIST_CONFIGURATION_ENTRIES, project=project_id, start=start, end=end):
        entries[log_index] = build_configuration_entry(*fields)
    return dict(sorted(entries.items()))


def list_due_logs(tx: Transaction) -> list[tuple[str, RowKey]]:
    return [(project_id, (project_id,)) for (project_id,) in tx.fetch_all(_LIST_DUE, now=tx.now)]


def schedule_publishing(tx: Transaction, project_id: str, due_at: int | None) -> None:
    """A leased log is skipped: its holder sees the new settings when it finishes."""
    tx.execute(_SCHEDULE, project=project_id, new_due_at=due_at)


def reset_published_size(tx: Transaction, project_id: str) -> None:
    tx.execute(_RESET_SENT_SIZE, project=project_id)


def update_published_size(tx: Transaction, project_id: str, previous_size: int, size: int) -> None:
    tx.execute(_UPDATE_SENT_SIZE, project=project_id, before=previous_size, sent_size=size)
