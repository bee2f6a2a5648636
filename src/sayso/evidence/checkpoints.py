"""Checkpoints of a project's log, in the C2SP checkpoint and signed-note formats, signed with Ed25519."""

import hashlib
import re
from base64 import b64decode, b64encode
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, Self, cast

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from sayso.protocol.times import from_iso, to_iso

_ED25519_ALGORITHM_ID = b"\1"
_NOTE_PATTERN = re.compile(
    r"(?P<text>(?P<log>\S+)\n(?P<size>0|[1-9][0-9]{0,17})\n(?P<root>[A-Za-z0-9+/]{43}=)\n"
    r"(?:time (?P<time>[0-9]{4}-[0-9-]{5}T[0-9:]{8}\.[0-9]{3}Z)(?P<retroactive> retroactive)?\n"
    r"|export (?P<export_type>period|history)\n)?)\n(?P<rest>.+)",
    re.S,
)

# The extension line of an export's head. It keeps the head from being reused in a format that requires fewer events.
ExportType = Literal["period", "history"]


def get_log_name(project_id: str) -> str:
    return f"sayso/{project_id}"


@dataclass(frozen=True)
class Checkpoint:
    log: str
    size: int
    root: bytes
    # Only in a timed checkpoint: no entry below `size` occurred later. Unless `is_retroactive`, it was signed then.
    time: int | None = None
    is_retroactive: bool = False


@dataclass(frozen=True)
class VerifierKey:
    log: str
    public_key: bytes

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raise ValueError unless it is `<name>+<key id>+<base64 key>`."""
        with suppress(ValueError):
            name, _, encoded = text.strip().split("+", 2)
            key = cls(name, b64decode(encoded, validate=True)[1:])
            if len(key.public_key) == 32 and str(key) == text.strip():
                return key
        raise ValueError("is not a verifier key, which looks like sayso/prj_…+1a2b3c4d+AbCd…")

    @property
    def id(self) -> bytes:
        return hashlib.sha256(self.log.encode() + b"\n" + _ED25519_ALGORITHM_ID + self.public_key).digest()[:4]

    def __str__(self) -> str:
        return f"{self.log}+{self.id.hex()}+{b64encode(_ED25519_ALGORITHM_ID + self.public_key).decode()}"

    def verify_checkpoint(self, note: str) -> Checkpoint:
        """Return the checkpoint. Raise ValueError unless `note` has exactly one signature, made by this key."""
        parts = _parse_note(note)
        if "\n" in parts["rest"]:
            raise ValueError("has more than one signature line, and only the log's own signature can be verified")
        signer, _, signature = parts["rest"].rpartition(" ")
        is_this_log = parts["log"] == self.log and signer == f"— {self.log}"
        if not (is_this_log and self.has_signed(parts["text"].encode(), signature)):
            raise ValueError("is not signed by the key")
        time = from_iso(parts["time"]) if parts["time"] else None
        return Checkpoint(self.log, int(parts["size"]), b64decode(parts["root"]), time, bool(parts["retroactive"]))

    def has_signed(self, message: bytes, signature: str) -> bool:
        """`signature` is the key id and the Ed25519 signature, in canonical base64."""
        try:
            signature_bytes = b64decode(signature)[len(self.id) :]
            Ed25519PublicKey.from_public_bytes(self.public_key).verify(signature_bytes, message)
        except (ValueError, InvalidSignature):
            return False
        return b64encode(self.id + signature_bytes).decode() == signature


def parse_log_name(note: str) -> str:
    """Return the log name in `note`, without verifying it. Raise ValueError if `note` is not a checkpoint."""
    return _parse_note(note)["log"]


def parse_export_type(note: str) -> ExportType | None:
    """Return the type of export that `note` was signed for, without verifying it. A timed checkpoint is a period's."""
    parts = _parse_note(note)
    return "period" if parts["time"] else cast("ExportType | None", parts["export_type"])


def _parse_note(note: str) -> re.Match[str]:
    """Split `note` into its parts, tolerating the line endings and spaces that editors and email clients add."""
    if match := _NOTE_PATTERN.fullmatch("\n".join(line.strip() for line in note.strip().splitlines())):
        return match
    raise ValueError("is not a checkpoint")


class Signer:
    def __init__(self, log: str, seed: bytes) -> None:
        self._private_key = Ed25519PrivateKey.from_private_bytes(seed)
        self.key = VerifierKey(log, self._private_key.public_key().public_bytes_raw())

    def sign(self, size: int, root: bytes, time: int | None = None, *, is_retroactive: bool = False) -> str:
        extension = "" if time is None else f"time {to_iso(time)}{' retroactive' if is_retroactive else ''}\n"
        return self._sign_note(size, root, extension)

    def sign_export_head(self, note: str, export_type: ExportType) -> str:
        """Sign the tree of `note` for `export_type`. Return an invalid `note` as is, for the verifier to report."""
        try:
            checkpoint = self.key.verify_checkpoint(note)
        except ValueError:
            return note
        return self._sign_note(checkpoint.size, checkpoint.root, f"export {export_type}\n")

    def _sign_note(self, size: int, root: bytes, extension: str) -> str:
        text = f"{self.key.log}\n{size}\n{b64encode(root).decode()}\n{extension}"
        return f"{text}\n— {self.key.log} {self.sign_message(text.encode())}\n"

    def sign_message(self, message: bytes) -> str:
        """Return the key id and the signature, in base64."""
        return b64encode(self.key.id + self._private_key.sign(message)).decode()
