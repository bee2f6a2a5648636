import json
from contextlib import closing
from types import SimpleNamespace

from harness.authenticator import LocalhostInstance, SoftwareAuthenticator, register_passkey
from harness.instance import assert_json_response
from sayso.services.identity.passkey_challenges import NONCE_VALIDITY_MS, is_nonce_valid, issue_nonce
from sayso.store.engine.encryption import SecretCipher
from tests.api.calls import run_concurrently


def test_concurrent_requests_use_a_challenge_once(engine, new_database, tmp_path):
    with LocalhostInstance(tmp_path, **new_database(engine)) as server:
        # Its counter is always 0, so only the nonce can refuse the replay.
        authenticator = SoftwareAuthenticator(server.origin, counter_step=0)
        with closing(server.open_session(server.owner.email)) as session:
            assert register_passkey(session, authenticator).status_code == 303
        options = assert_json_response(server.http.post(f"{server.url}/login/passkey/options"))
        form = {"credential": json.dumps(authenticator.get_assertion(options))}
        statuses = run_concurrently(6, lambda _: server.http.post(f"{server.url}/login/passkey", data=form).status_code)
        assert sorted(statuses) == [303] + [403] * 5


def test_nonce_is_valid_only_for_its_subject_and_until_its_expiry():
    tx = SimpleNamespace(now=1_800_000_000_000, cipher=SecretCipher(bytes(32)))
    nonce = issue_nonce(tx, "vote usr_1")
    tx.now += NONCE_VALIDITY_MS - 1
    assert is_nonce_valid(tx, nonce, "vote usr_1")
    assert not is_nonce_valid(tx, nonce, "vote usr_2")
    tx.now += 1
    for candidate in (nonce, "f" + nonce[1:], nonce.upper(), "é", ""):
        assert not is_nonce_valid(tx, candidate, "vote usr_1")
