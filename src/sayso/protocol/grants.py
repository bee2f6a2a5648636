"""The `grant` member of a decision request, and the record of a grant in a decision."""

from typing import Annotated, Literal, Self

import msgspec
from pydantic import Field, StringConstraints, model_validator

from sayso.protocol.exact_json import JsonObject
from sayso.protocol.models import ApiModel, CaseInsensitive, remove_nulls
from sayso.protocol.times import to_iso

MAX_GRANT_MINUTES = 8 * 60
MAX_PREFIX_LENGTH = 2000

GrantMatch = Literal["args", "command", "action"]
CommandPrefix = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_PREFIX_LENGTH)]


class GrantRequest(ApiModel):
    """Also accept the run's later requests for the same action, if they satisfy `match`."""

    minutes: Annotated[float, Field(gt=0, le=MAX_GRANT_MINUTES)] = 60
    match: Annotated[GrantMatch, CaseInsensitive] = "args"
    command_prefix: CommandPrefix | None = None

    @model_validator(mode="after")
    def _validate_command_prefix(self) -> Self:
        if (self.match == "command") != (self.command_prefix is not None):
            raise ValueError("commandPrefix is required with match command, and is not valid with another match")
        return self


class GrantScope(msgspec.Struct, frozen=True, omit_defaults=True):
    """Stored in the decision that created a grant, and in each decision that the grant made."""

    id: str = msgspec.field(name="id")
    approval_id: str = msgspec.field(name="approval_id")  # The approval whose accept created the grant.
    user_id: str = msgspec.field(name="user_id")
    match: GrantMatch = msgspec.field(name="match")
    expires_at: int = msgspec.field(name="expires_at")
    # Only in the creating decision, so that erasing that approval erases every copy.
    command_prefix: str | None = msgspec.field(default=None, name="command_prefix")

    def serialize(self) -> JsonObject:
        """Return the form that evidence events and API responses share."""
        return remove_nulls(
            {
                "id": self.id,
                "approvalId": self.approval_id,
                "userId": self.user_id,
                "match": self.match,
                "commandPrefix": self.command_prefix,
                "expiresAt": to_iso(self.expires_at),
            }
        )
