"""Team names, and reviewer references: a user id, or `team:` followed by a case-folded team name."""

import re
import unicodedata
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator

from sayso.protocol.ids import is_id
from sayso.protocol.models import Name

TEAM_PREFIX = "team:"
TEAM_ROLES_TOPIC = "team-roles"  # The change topic for any change to a team's role in a project.
MAX_TEAM_NAME_LENGTH = 256  # The limit of Okta's and Entra's group names.
# Persian and Indic scripts need the zero-width joiners. Any other format character could disguise a name.
_JOINERS = dict.fromkeys(map(ord, "\u200c\u200d"))
_TYPED_REFERENCE = re.compile(r"team:[^\r\n]*|[^\s,;][^\r\n,;]*", re.IGNORECASE)

# Who added a member. A sync with the identity provider removes only its own memberships.
MembershipSource = Literal["admin", "provider"]


class Team(NamedTuple):
    reference: str
    name: str


def normalize_team_name(name: str) -> str:
    """Return `name` in NFC with single inner spaces. Raise ValueError if it cannot name a team."""
    normalized_name = " ".join(unicodedata.normalize("NFC", name).split())
    visible_text = normalized_name.translate(_JOINERS)
    if not visible_text.strip():
        raise ValueError("must have a team name")
    if len(normalized_name) > MAX_TEAM_NAME_LENGTH:
        raise ValueError(f"must be a team name of at most {MAX_TEAM_NAME_LENGTH} characters")
    if not visible_text.isprintable():
        raise ValueError("must be a team name without control or invisible characters")
    if normalized_name in (".", ".."):  # HTTP clients remove these path segments.
        raise ValueError("must be a team name other than “.” and “..”")
    return normalized_name


def build_team_reference(name: str) -> str:
    """Raise ValueError if `name` cannot name a team."""
    # Case folding can lengthen a name, so the result is validated too: a reference must parse to itself.
    return TEAM_PREFIX + normalize_team_name(normalize_team_name(name).casefold())


def build_team(name: str) -> Team:
    """Raise ValueError if `name` cannot name a team."""
    return Team(build_team_reference(name), normalize_team_name(name))


def is_team_reference(reference: str) -> bool:
    return reference.startswith(TEAM_PREFIX)


def parse_reviewer_reference(text: str) -> str:
    """Return the canonical form of a user id, `team:NAME` or an email. Raise ValueError for any other `text`.

    The caller must resolve an email to a user id before storing it.
    """
    text = text.strip()
    if is_team_reference(text[: len(TEAM_PREFIX)].lower()):
        return build_team_reference(text[len(TEAM_PREFIX) :])
    text = text.lower()
    if (text.startswith("usr_") and is_id(text)) or ("@" in text and text.isprintable()):
        return text
    raise ValueError(f"must be a user id, an email address or team:NAME, not {text[:60]!r}")


def split_reviewer_references(text: str) -> list[str]:
    """Split typed text at line breaks, commas and semicolons. A team's name extends to the end of its line.

    A valid reference is returned in its canonical form, and any other unchanged.
    """
    references = []
    for reference in _TYPED_REFERENCE.findall(text):
        try:
            references.append(parse_reviewer_reference(reference))
        except ValueError:
            references.append(reference.strip())
    return references


ReviewerReference = Annotated[Name, AfterValidator(parse_reviewer_reference)]
