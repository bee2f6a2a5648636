import asyncio

from harness.engines import sqlite_only
from harness.rows import execute_sql
from sayso.services.identity.passwords import hash_password, verify_password


def test_password_is_hashed_with_owasp_parameters():
    """The suite's forked servers hash at a lower cost, so no test through HTTP covers these parameters."""
    password_hash = asyncio.run(hash_password("correct horse battery"))
    assert password_hash.startswith("$argon2id$v=19$m=19456,t=2,p=1$")
    assert asyncio.run(verify_password("correct horse battery", password_hash))
    assert not asyncio.run(verify_password("incorrect horse battery", password_hash))


@sqlite_only
def test_forked_servers_hash_at_the_lowest_cost(instance, owner):
    """The fork server ignores an ImportError in `harness.warm_caches`, which would only make the suite slow."""
    [(password_hash,)] = execute_sql(instance, f"SELECT password_hash FROM users WHERE id = '{owner.id}'")
    assert password_hash.startswith("$argon2id$v=19$m=8,t=1,p=1$")
