"""Release 0.1.0 stored a password link's issuer in `credentials.name`. Revision 0002r moves it to `issuer_id`."""

import json

import pytest

from harness.endpoint import StubResponse
from harness.instance import User, assert_json_response
from harness.rows import execute_sql
from sayso.domain.credential import CredentialType, generate_secret, hash_secret
from tests.store.released.freeze import create_instance
from tests.store.test_released import RELEASES, load_dump

FIRST_RELEASES = [RELEASES[0], RELEASES[0].with_name("0.1.0-extended")]
OTHER_NAMES_QUERY = "SELECT id, name FROM credentials WHERE kind <> 'PASSWORD_LINK' ORDER BY id"


def insert_released_link(instance, engine, link_id, owner_id, name):
    """The dumps contain no password link, so insert one in the format of 0.1.0. Return its token."""
    token = generate_secret(CredentialType.PASSWORD_LINK)
    digest = hash_secret(token).hex()
    secret_hash = f"X'{digest}'" if engine == "sqlite" else f"decode('{digest}', 'hex')"
    values = f"'{link_id}', 'PASSWORD_LINK', '{owner_id}', '{name}', {secret_hash}, '', 0, {2**60}, NULL"
    execute_sql(instance, f"INSERT INTO credentials VALUES ({values})")
    return token


def is_link_valid(instance, token):
    return instance.http.get(f"{instance.url}/password", params={"token": token}).is_success


@pytest.mark.parametrize("release", FIRST_RELEASES, ids=lambda path: path.name)
def test_migrated_link_is_revoked_when_its_issuer_is_removed(release, engine, new_database, tmp_path, origin):
    origin.response = StubResponse(503)
    instance = create_instance(tmp_path, origin, **new_database(engine))
    load_dump((release / f"{engine}.sql").read_text(), instance)
    manifest = json.loads((release / f"{engine}.json").read_text())
    owner = User(instance, *manifest.get("users", manifest)["owner"])
    [(issuer_id,)] = execute_sql(instance, "SELECT min(id) FROM users WHERE role = 'member'")
    issued_token = insert_released_link(instance, engine, "link_1", owner.id, issuer_id)
    self_service_token = insert_released_link(instance, engine, "link_2", owner.id, "")
    expected_names = execute_sql(instance, OTHER_NAMES_QUERY)

    with instance:
        links = execute_sql(instance, "SELECT id, name, issuer_id FROM credentials WHERE kind = 'PASSWORD_LINK'")
        assert sorted(links) == [("link_1", "", issuer_id), ("link_2", "", None)]
        assert execute_sql(instance, OTHER_NAMES_QUERY) == expected_names
        assert execute_sql(instance, "SELECT count(issuer_id) FROM credentials") == [(1,)]
        assert is_link_valid(instance, issued_token)

        assert_json_response(owner.call("DELETE", f"/users/{issuer_id}"))

        assert not is_link_valid(instance, issued_token)
        assert is_link_valid(instance, self_service_token)
