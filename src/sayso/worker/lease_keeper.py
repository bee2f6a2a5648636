"""Renews the leases that this process holds on one table."""

import time
from functools import partial

from sayso.store.engine.database import Database, Transaction
from sayso.store.queries.leases import LeasedTable, RowLease

RENEWAL_INTERVAL_SECONDS = 2


class LeaseKeeper:
    def __init__(self, db: Database, table: LeasedTable) -> None:
        self._db = db
        self._table = table
        self._leases: dict[int, tuple[RowLease, float]] = {}  # By token, each with its acquisition time.

    def add(self, lease: RowLease) -> None:
        self._leases[lease.token] = lease, time.monotonic()

    def remove(self, lease: RowLease) -> None:
        del self._leases[lease.token]

    def has_lease(self, token: int) -> bool:
        return token in self._leases

    async def renew(self) -> None:
        """Most work ends within RENEWAL_INTERVAL_SECONDS and never needs a renewal."""
        acquired_before = time.monotonic() - RENEWAL_INTERVAL_SECONDS
        if leases := [lease for lease, acquired_at in self._leases.values() if acquired_at < acquired_before]:
            await self._db.write(partial(self._renew_leases, leases=leases))

    def _renew_leases(self, tx: Transaction, leases: list[RowLease]) -> None:
        for lease in leases:
            self._table.renew(tx, lease)
