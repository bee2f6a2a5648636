"""Authenticates with a passkey: to open a session, or to refresh the sign-in of an open one."""

from sayso.domain.access import User
from sayso.domain.passkey import Passkey
from sayso.domain.relying_party import RelyingParty, get_relying_party
from sayso.protocol.exact_json import JsonObject
from sayso.services.identity import fresh_sign_in, passkey_ceremonies
from sayso.services.identity.fresh_sign_in import BrowserSession
from sayso.services.identity.passkey_ceremonies import InvalidPasskeyError
from sayso.services.identity.passkey_challenges import consume_nonce, issue_nonce
from sayso.settings import Settings
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import passkeys, users

_SIGN_IN_SUBJECT = "sign-in"
_CONFIRMATION_SUBJECT = "confirm {session.secret}"
_UNKNOWN_PASSKEY_MESSAGE = "This passkey is not registered for this account or address. It may have been removed."


async def create_sign_in_options(db: Database, settings: Settings) -> JsonObject:
    relying_party = _get_sign_in_relying_party(db, settings)
    nonce = await db.read_without_snapshot(lambda tx: issue_nonce(tx, _SIGN_IN_SUBJECT))
    return passkey_ceremonies.build_request_options(relying_party, nonce.encode(), [])


async def authenticate_passkey(db: Database, settings: Settings, response_json: str) -> tuple[User, Passkey]:
    return await _verify_assertion(db, _get_sign_in_relying_party(db, settings), response_json, _SIGN_IN_SUBJECT)


async def create_confirmation_options(db: Database, session: BrowserSession) -> JsonObject:
    def build_options(tx: Transaction) -> JsonObject:
        nonce = issue_nonce(tx, _CONFIRMATION_SUBJECT.format(session=session))
        usable_passkeys = fresh_sign_in.list_usable_passkeys(tx, session)
        return passkey_ceremonies.build_request_options(session.relying_party, nonce.encode(), usable_passkeys)

    return await db.read_without_snapshot(build_options)


async def confirm_identity(db: Database, session: BrowserSession, response_json: str) -> Passkey:
    """This opens no session, so it also works when sign-in is by the provider only."""
    subject = _CONFIRMATION_SUBJECT.format(session=session)
    _, passkey = await _verify_assertion(db, session.relying_party, response_json, subject, session.user.id)
    return passkey


async def create_passkey_proof(db: Database, passkey: Passkey, session_secret: str) -> str:
    return await db.read_without_snapshot(lambda tx: fresh_sign_in.issue_passkey_proof(tx, passkey.id, session_secret))


def _get_sign_in_relying_party(db: Database, settings: Settings) -> RelyingParty:
    db.sign_in_policy.require_local_sign_in()
    return get_relying_party(settings.public_url)


async def _verify_assertion(
    db: Database, relying_party: RelyingParty, response_json: str, subject: str, expected_user_id: str | None = None
) -> tuple[User, Passkey]:
    credential_id = passkey_ceremonies.read_credential_id(response_json)

    def record_use(tx: Transaction) -> tuple[User, Passkey]:
        passkey = passkeys.find_passkey(tx, credential_id)
        if passkey is None or passkey.rp_id != relying_party.id or expected_user_id not in (None, passkey.user_id):
            raise InvalidPasskeyError(_UNKNOWN_PASSKEY_MESSAGE)
        response = passkey_ceremonies.verify_authentication(relying_party, response_json, passkey)
        if (user := users.get_user(tx, passkey.user_id)) is None:
            raise InvalidPasskeyError(_UNKNOWN_PASSKEY_MESSAGE)
        consume_nonce(tx, response.nonce, subject)
        passkeys.record_use(tx, passkey.id, response.sign_count)
        return user, passkey

    return await db.write(record_use)
