"""`sayso.audit.v1`: the signed manifest of an audit archive, and the names of the archive's members."""

from collections.abc import Iterable
from typing import Annotated, Literal

import msgspec
from msgspec.structs import replace

from sayso.evidence.checkpoints import Signer, VerifierKey
from sayso.evidence.decision_filters import DecisionFilters
from sayso.evidence.log_record import Hex, Position
from sayso.protocol.exact_json import dumps

AUDIT_SPEC: Literal["sayso.audit.v1"] = "sayso.audit.v1"
MANIFEST_NAME = "manifest.json"
REPORT_NAME = "report.html"
CSV_NAME = "decisions.csv"
MAX_PROJECTS = 100


class AuditedProject(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    id: str
    name: str
    verifier_key: str  # Informative: a verifier must get the key from elsewhere.
    sink: str  # The sink's type at the time of the export.


class Member(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    sha256: Hex
    size: Position  # Uncompressed, in bytes.


class AuditManifest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The CSV has a row for each `decided` event with `start <= occurred_at < end` that matches `filters`.

    The rows are ordered by project, as in `projects`, and then by the log index of that event. A row is built from the
    chain's events with `occurred_at < end`. Times have the form of an event's `occurred_at`.
    """

    spec: Literal["sayso.audit.v1"]
    start: str = msgspec.field(name="from")
    end: str = msgspec.field(name="to")
    time_zone: str
    created_at: str
    created_by: str
    projects: Annotated[list[AuditedProject], msgspec.Meta(min_length=1, max_length=MAX_PROJECTS)]
    filters: DecisionFilters
    members: dict[str, Member]  # By name. Every member except the manifest.
    signatures: dict[str, str] = {}  # By log name, one for each project.

    def sign(self, signers: Iterable[Signer]) -> "AuditManifest":
        message = self._build_message()
        return replace(self, signatures={signer.key.log: signer.sign_message(message) for signer in signers})

    def is_signed_by(self, key: VerifierKey) -> bool:
        return key.has_signed(self._build_message(), self.signatures.get(key.log, ""))

    def _build_message(self) -> bytes:
        """It starts with the spec, so that the signature cannot be reused for a checkpoint or another statement."""
        return dumps([AUDIT_SPEC, replace(self, signatures={})])

    def encode(self) -> bytes:
        return msgspec.json.format(dumps(self), indent=2) + b"\n"


def parse_manifest(raw: bytes) -> AuditManifest:
    """Raise ValueError unless `raw` is exactly what `encode` returns, which rules out duplicate keys."""
    manifest = msgspec.json.decode(raw, type=AuditManifest)
    if manifest.encode() != raw:
        raise ValueError("it is not in the form in which it was signed")
    return manifest


def get_evidence_name(project_id: str) -> str:
    return f"{project_id}/evidence.jsonl"
