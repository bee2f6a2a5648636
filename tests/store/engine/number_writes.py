"""Transaction functions on a table of numbers, for the tests of both engines."""

import asyncio

from sqlalchemy import text

from sayso.store.engine.statement import Statement


def build_statement(source):
    return Statement(text(source))


INSERT_NUMBER = build_statement("INSERT INTO numbers (number) VALUES (:number)")


def build_insert_function(number, hooks, after_insert=None):
    def insert_number(tx):
        tx.after_commit.append(lambda: hooks.append(("committed", number)))
        tx.after_rollback.append(lambda: hooks.append(("rolled back", number)))
        tx.execute(INSERT_NUMBER, number=number)
        return after_insert(tx) if after_insert else number

    return insert_number


def write_concurrently(*functions):
    return lambda database: asyncio.gather(*map(database.write, functions), return_exceptions=True)
