"""A change that waits for a row's shared locks is not overtaken by later requests for one."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psycopg
import pytest

from harness.engines import postgres_only
from harness.in_process_database import run_with_database
from harness.rows import count_lock_waits, execute_sql
from harness.waiting import wait_until
from sayso.domain.access import User
from sayso.protocol.times import get_time_ms
from sayso.store.engine.database import Transaction
from sayso.store.queries import approvals, grants, projects, suspensions, users
from tests.api.grant_calls import create_grant

pytestmark = postgres_only


class Subjects:
    """A project, a user and a grant, with transaction functions that use or change them."""

    def __init__(self, instance):
        project, member = instance.create_project(), instance.create_user("admin")
        created = create_grant(project, member)
        self.project, self.approval_id, self.grant_id = project, created["id"], created["grantId"]
        self.user = User(member.id, member.email, "", "admin")
        [(self.lookup_key,)] = execute_sql(instance, f"SELECT lookup_key FROM grants WHERE id = '{self.grant_id}'")
        self.pending_ids = [project.create_approval() for _ in range(2)]

    def use_grant(self, tx):
        return grants.lock_active_grants(tx, self.lookup_key)

    def lock_for_vote(self, tx):
        return approvals.lock_approval_and_user(tx, self.pending_ids.pop(), self.user)

    def lock_delegator(self, tx):
        return suspensions.try_lock_account_shared(tx, self.user.id)

    def lock_settings(self, tx):
        return projects.try_lock_settings(tx, self.project.id)

    def revoke_grant(self, tx):
        grants.revoke_grant(tx, self.grant_id)

    def erase_grant(self, tx):
        grants.erase_grant(tx, self.approval_id)

    def suspend_user(self, tx):
        suspensions.set_suspended(tx, self.user.id, is_suspended=True)

    def demote_user(self, tx):
        users.update_user(tx, User(self.user.id, self.user.email, "", "member"))

    def remove_user(self, tx):
        users.remove_user(tx, self.user.id)

    def lock_account(self, tx):
        suspensions.lock_account(tx, self.user.id)

    def lock_project(self, tx):
        projects.get_project(tx, self.project.id, lock=True)


@pytest.fixture
def run_query(instance):
    """Return a function that runs a transaction function on a connection, without a commit."""

    async def get_database(db):
        return db

    database = run_with_database(instance, get_database)  # A transaction needs only its dialect and cipher.
    return lambda connection, function: function(Transaction(database, psycopg.RawCursor(connection), get_time_ms()))


def count_advisory_locks(connection):
    query = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"
    return connection.execute(query).fetchone()[0]


def test_grants_of_a_project_share_a_queue_and_an_idle_account_joins_none(instance, run_query):
    subjects = Subjects(instance)
    other_grant_id = create_grant(subjects.project, instance.owner, {"runId": "other"})["grantId"]
    with psycopg.connect(instance.settings["SAYSO_DATABASE_URL"]) as connection:
        run_query(connection, subjects.lock_account)
        assert count_advisory_locks(connection) == 0
        run_query(connection, subjects.revoke_grant)
        assert run_query(connection, partial(grants.revoke_grant, grant_id=other_grant_id))
        assert count_advisory_locks(connection) == 1


@pytest.mark.parametrize(
    ("use", "change"),
    [
        (Subjects.use_grant, Subjects.revoke_grant),
        (Subjects.use_grant, Subjects.erase_grant),
        (Subjects.lock_for_vote, Subjects.suspend_user),
        (Subjects.lock_for_vote, Subjects.demote_user),
        (Subjects.lock_for_vote, Subjects.remove_user),
        (Subjects.lock_delegator, Subjects.lock_account),
        (Subjects.lock_settings, Subjects.lock_project),
    ],
)
def test_later_use_does_not_overtake_a_waiting_change(instance, run_query, use, change):
    subjects, url = Subjects(instance), instance.settings["SAYSO_DATABASE_URL"]

    def run_uncommitted(connection, function):
        connection.execute("SET enable_indexscan = off; SET enable_bitmapscan = off")
        result = run_query(connection, partial(function, subjects))
        assert count_advisory_locks(connection) <= 1, "a row that does not match was locked"
        return result

    def run_and_commit(function):
        with psycopg.connect(url, application_name="lock-queues") as connection:
            return run_uncommitted(connection, function)

    with ThreadPoolExecutor() as pool, psycopg.connect(url) as first_connection:
        # The server's background work can hold the project's lock for a moment.
        wait_until(lambda: run_uncommitted(first_connection, use))
        pending_change = pool.submit(run_and_commit, change)
        wait_until(lambda: count_lock_waits(instance, "lock-queues") == 1)
        later_use = pool.submit(run_and_commit, use)
        wait_until(lambda: later_use.done() or count_lock_waits(instance, "lock-queues") == 2)

    pending_change.result()
    assert not later_use.result()
