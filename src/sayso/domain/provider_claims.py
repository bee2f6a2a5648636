"""Reads a user's email and groups from the claims of an OpenID provider."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.models import ApiModel, Email, Label

MAX_GROUP_COUNT = 5000

type Claims = Mapping[str, Any]


class GroupClaim(NamedTuple):
    names: tuple[str, ...] = ()
    problem: str | None = None  # Why the groups are unknown, and the fix. If set, `names` is empty.

    def intersects(self, other_names: Iterable[str]) -> bool:
        return not {name.strip().casefold() for name in self.names}.isdisjoint(map(str.casefold, other_names))


class Identity(NamedTuple):
    issuer: str
    subject: str
    verified_email: str | None
    name: str | None = None
    groups: GroupClaim | None = None  # None unless SAYSO_OIDC_GROUPS_CLAIM is set.
    authenticated_at: int | None = None  # The ID token's `auth_time`, in milliseconds.


class _Profile(ApiModel):
    email: Email | None = None
    name: Label | None = None


def read_verified_email(claims: Claims) -> str | None:
    """Entra ID sends `xms_edov` instead of `email_verified`. Some providers send a boolean as a string."""
    email, is_verified = claims.get("email"), claims.get("email_verified", claims.get("xms_edov"))
    if not (isinstance(email, str) and (is_verified is True or is_verified in ("true", "True", "1"))):
        return None
    # U+212A KELVIN SIGN is lowercased to an ASCII k, which would match another user's address.
    if "\u212a" not in email:
        with suppress(InvalidFieldError):
            return _Profile.parse({"email": email}).email
    return None


def read_name(claims: Claims) -> str | None:
    with suppress(InvalidFieldError):
        return _Profile.parse({"name": claims.get("name")}).name
    return None


def read_groups(claims: Claims, claim_name: str) -> GroupClaim | None:
    """Return None if `claims` says nothing about `claim_name`, which may be a dotted path."""
    match _find_claim(claims, claim_name):
        case str(name):  # Not split, because a group's name can contain any separator.
            return GroupClaim((name,))
        case list(names) if len(names) > MAX_GROUP_COUNT:
            return GroupClaim(problem=f"The claim {claim_name} has over {MAX_GROUP_COUNT} groups. Filter the claim.")
        case list(names) if all(isinstance(name, str) for name in names):
            return GroupClaim(tuple(names))
        case None if _has_group_overage(claims, claim_name):
            return GroupClaim(
                problem=f"The provider omitted the claim {claim_name}, because the user has too many groups "
                "(group overage). Configure it to send only the groups that are assigned to the application."
            )
        case None:
            return None
        case _:
            return GroupClaim(
                problem=f"The claim {claim_name} is not a string or a list of strings. Check SAYSO_OIDC_GROUPS_CLAIM."
            )


def _find_claim(claims: Claims, claim_name: str) -> object:
    if claim_name in claims:  # A namespaced claim is a URL, and contains dots.
        return claims[claim_name]
    value: object = claims
    for key in claim_name.split("."):
        value = value.get(key) if isinstance(value, Mapping) else None
    return value


def _has_group_overage(claims: Claims, claim_name: str) -> bool:
    """The URL in `_claim_sources` is never requested: it needs directory permissions that Sayso does not ask for."""
    distributed_claims = claims.get("_claim_names")
    is_distributed = isinstance(distributed_claims, Mapping) and claim_name in distributed_claims
    return is_distributed or (claim_name == "groups" and bool(claims.get("hasgroups")))
