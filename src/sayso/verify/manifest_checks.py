"""Verify an archive's manifest: its signatures, and the size and hash of every member."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence

from sayso.evidence.audit_manifest import (
    CSV_NAME,
    MANIFEST_NAME,
    REPORT_NAME,
    AuditManifest,
    get_evidence_name,
    parse_manifest,
)
from sayso.evidence.checkpoints import VerifierKey, get_log_name
from sayso.protocol.times import from_iso
from sayso.verify.archive_members import Member
from sayso.verify.report import Problem
from sayso.verify.zip_reader import ArchiveError

MAX_MANIFEST_BYTES = 1024 * 1024
_CHUNK_BYTES = 256 * 1024


def read_manifest(member: Member) -> AuditManifest:
    """Raise ArchiveError if it is malformed."""
    if member.size > MAX_MANIFEST_BYTES:
        raise ArchiveError(f"has a {MANIFEST_NAME} of more than 1 MiB")
    with member.open() as stream:
        raw = stream.read(MAX_MANIFEST_BYTES)
    try:
        manifest = parse_manifest(raw)
        if from_iso(manifest.start) > from_iso(manifest.end):
            raise ValueError("`from` is after `to`")
        log_names = sorted(get_log_name(project.id) for project in manifest.projects)
        if log_names != sorted(manifest.signatures):
            raise ValueError("`signatures` must have one signature for each project")
        if {CSV_NAME, REPORT_NAME, *(get_evidence_name(project.id) for project in manifest.projects)} != set(
            manifest.members
        ):
            raise ValueError("`members` must list the CSV, the report and each project's evidence")
    except (ValueError, RecursionError) as error:
        raise ArchiveError(f"has an invalid {MANIFEST_NAME}: {error}") from None
    return manifest


def check_manifest_signatures(manifest: AuditManifest, keys: Sequence[VerifierKey], location: str) -> Iterator[Problem]:
    """A project without a key in `keys` is checked with the manifest's own key, which detects only accidents."""
    if keys and not any(key.log in manifest.signatures for key in keys):
        yield Problem("signature", f"no --key is that of one of its logs: {', '.join(manifest.signatures)}", location)
    for project in manifest.projects:
        log = get_log_name(project.id)
        try:
            stated_key = VerifierKey.parse(project.verifier_key)
        except ValueError as error:
            yield Problem("signature", f"the verifier_key of {project.id} {error}", location)
            continue
        if stated_key.log != log or any(key != stated_key for key in keys if key.log == log):
            yield Problem("signature", f"names a key for {project.id} that is not its --key", location)
        elif not manifest.is_signed_by(stated_key):
            yield Problem("signature", f"is not signed by the key of {project.id}", location)


def check_members(
    manifest: AuditManifest, members: Mapping[str, Member], archive_name: str, advance: Callable[[int], None]
) -> Iterator[Problem]:
    """`advance` is called with the size of each chunk that was hashed."""
    for name in sorted(members.keys() - manifest.members.keys() - {MANIFEST_NAME}):
        cause = "is not listed in the manifest. If you added it, move it out of the archive"
        yield Problem("extra_member", cause, f"{archive_name}/{name[:200]}")
    for name, expected in manifest.members.items():
        if (member := members.get(name)) is None:
            yield Problem("missing_member", "is listed in the manifest, but is missing", f"{archive_name}/{name}")
        elif member.size != expected.size or _hash_member(member, advance) != expected.sha256:
            cause = "differs from the file that the manifest lists. If a program saved it again, use the original"
            yield Problem("altered_member", cause, f"{archive_name}/{name}")


def _hash_member(member: Member, advance: Callable[[int], None]) -> str:
    digest = hashlib.sha256()
    with member.open() as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            digest.update(chunk)
            advance(len(chunk))
    return digest.hexdigest()
