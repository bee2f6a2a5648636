"""Gives a project years of valid evidence quickly: one real approval, copied with new ids, times and hashes.

Unlike the copies of `history.py`, these verify, and the log has the timed checkpoints that a server would have signed.
"""

import asyncio
import os
import sqlite3
from contextlib import closing
from itertools import batched, pairwise
from unittest.mock import patch

from harness.forgery import load_server_signer
from harness.instance import assert_json_response
from sayso.evidence.events import compute_content_hash
from sayso.evidence.merkle import Frontier, hash_leaf
from sayso.protocol.exact_json import dumps, loads
from sayso.protocol.times import MINUTE, SECOND, to_iso
from sayso.settings import Settings
from sayso.store.opening import open_database
from sayso.store.queries import logs
from sayso.store.queries.timed_checkpoints import MAX_TIME

EVENTS_PER_APPROVAL = 4
_BATCH_SIZE = 5000


def seed_log(instance, project, creation_times):
    """Replace the log of `project`, on SQLite, with one executed approval for each of the sorted `creation_times`."""
    approval_id = project.create_approval(agentId="refunds")
    assert_json_response(instance.owner.decide(approval_id))
    assert_json_response(project.post(f"/approvals/{approval_id}/consume"))
    assert_json_response(project.post(f"/approvals/{approval_id}/result", {"status": "succeeded"}))
    instance.kill()
    signer = load_server_signer(instance, project.id)
    with closing(sqlite3.connect(instance.data / "sayso.db")) as db, db:
        db.executescript("PRAGMA journal_mode = DELETE; PRAGMA synchronous = OFF; PRAGMA cache_size = -200000")
        db.row_factory = sqlite3.Row
        copier = _ApprovalCopier(db, signer)
        for table in ("events", "requests", "approvals", "log_tiles", "timed_checkpoints"):
            db.execute(f"DELETE FROM {table}")
        db.execute("UPDATE configuration_events SET log_index = NULL")  # The server appends them again, at the end.
        for batch in batched(pairwise([*creation_times, MAX_TIME]), _BATCH_SIZE, strict=False):
            copier.insert_copies(batch)
        # Mark the search index and the statistics as current, so that no background task runs during a measurement.
        size = copier.tree.size
        checkpoint = signer.sign(size, copier.tree.compute_root())
        db.execute("UPDATE logs SET size = ?, tallied_size = ?, checkpoint = ?", (size, size, checkpoint))
        db.execute("UPDATE instance SET searchable_through = (SELECT max(number) FROM requests)")
    _store_tree(instance, project.id, copier.leaves)
    os.sync()
    instance.start()


def _build_id(prefix, time):
    return f"{prefix}_{time * 1000:014x}{os.urandom(9).hex()}"


class _ApprovalCopier:
    def __init__(self, db, signer):
        self.tree, self.leaves = Frontier(), []
        self._db, self._signer = db, signer
        self._approval, self._request = (
            dict(db.execute(f"SELECT * FROM {table}").fetchone()) for table in ("approvals", "requests")
        )
        self._decision, self._progress = loads(self._approval["decision"]), loads(self._approval["progress"])
        self._events = [(dict(row), loads(row["body"])) for row in db.execute("SELECT * FROM events ORDER BY seq")]
        assert len(self._events) == EVENTS_PER_APPROVAL
        self._signed_at = 0

    def insert_copies(self, time_pairs):
        """Each pair is the creation time of an approval and that of the next."""
        rows = {"approvals": [], "requests": [], "events": [], "timed_checkpoints": []}
        for time, next_time in time_pairs:
            approval_id = _build_id("apr", time)
            event_rows = list(self._copy_events(approval_id, time))
            rows["events"] += event_rows
            rows["approvals"].append(self._copy_approval(approval_id, time, event_rows[-1]))
            rows["requests"].append(self._request | {"number": None, "approval_id": approval_id})
            if time - self._signed_at >= MINUTE or next_time == MAX_TIME:
                rows["timed_checkpoints"].append(self._sign_checkpoint(time + 2 * SECOND, next_time))
        for table, table_rows in rows.items():
            if table_rows:
                columns = list(table_rows[0])
                statement = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
                self._db.executemany(statement, (tuple(row.values()) for row in table_rows))

    def _copy_events(self, approval_id, time):
        """Event `seq` occurs `seq` - 1 milliseconds after `time`."""
        link = {}
        for occurred_at, (row, event) in enumerate(self._events, time):
            identity = {"event_id": _build_id("evt", occurred_at), "approval_id": approval_id}
            event |= identity | {"occurred_at": to_iso(occurred_at)}
            event["integrity"] |= link
            if "oversight" in event:
                event["oversight"]["decided_at"] = event["occurred_at"]
            sha256 = event["integrity"]["content_sha256"] = compute_content_hash(event)
            link = {"prev_event_id": event["event_id"], "prev_content_sha256": sha256}
            columns = {"occurred_at": occurred_at, "content_sha256": sha256, "log_index": self.tree.size}
            self.leaves.append(hash_leaf(sha256))
            self.tree.add(self.leaves[-1])
            yield row | identity | columns | {"body": dumps(event)}

    def _copy_approval(self, approval_id, time, last_event_row):
        head = {name: last_event_row[name] for name in self._progress["head"]}
        return self._approval | {
            "id": approval_id,
            "created_at": time,
            "decided_at": time + 1,
            "decision": dumps(self._decision | {"at": time + 1}),
            "progress": dumps(self._progress | {"head": head, "consumed_at": time + 2}),
        }

    def _sign_checkpoint(self, time, next_entries_from):
        self._signed_at = time
        return {
            "project_id": self._approval["project_id"],
            "size": self.tree.size,
            "time": time,
            "signed_at": time,
            "next_entries_from": next_entries_from,
            "note": self._signer.sign(self.tree.size, self.tree.compute_root(), time),
        }


def _store_tree(instance, project_id, leaves):
    def append_leaves(tx):
        for start in range(0, len(leaves), _BATCH_SIZE):
            logs.Tree(tx, project_id).append(start, leaves[start : start + _BATCH_SIZE])

    async def write_tree():
        async with open_database(Settings.load()) as db:
            await db.write(append_leaves)

    with patch.dict(os.environ, instance.settings):
        asyncio.run(write_tree())
