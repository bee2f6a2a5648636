"""A real audit archive, and the means to change it as someone would who has the server's signing keys."""

import hashlib
import io
import time
import warnings
import zipfile
from functools import cache

from msgspec.structs import replace

from harness.checkpoints import add_timed_checkpoint
from harness.evidence import run_verify
from harness.forgery import load_server_signer
from harness.instance import assert_json_response
from sayso.evidence.audit_manifest import CSV_NAME, MANIFEST_NAME, Member, get_evidence_name, parse_manifest
from sayso.protocol.times import get_time_ms, to_iso


def encode_zip(members, compression=zipfile.ZIP_DEFLATED):
    """`members` is a dict, or (name or ZipInfo, content) pairs."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as zip_file, warnings.catch_warnings(action="ignore"):
        for name, content in members.items() if isinstance(members, dict) else members:
            zip_file.writestr(name, content)
    return buffer.getvalue()


class Archive:
    def __init__(self, user, projects, path, **query):
        response = user.get("/audit/archive", project=[project.id for project in projects], **query)
        assert response.status_code == 200, response.text
        self.content, self.path = response.content, path
        with zipfile.ZipFile(io.BytesIO(self.content)) as zip_file:
            self.members = {name: zip_file.read(name) for name in zip_file.namelist()}
        self.signers = [_load_signer(project) for project in projects]
        self.key_options = [f"--key={signer.key}" for signer in self.signers]
        self.evidence_name = get_evidence_name(projects[0].id)

    def sign_members(self, changed_members, **manifest_fields):
        """Return the members with `changed_members`, and with a valid manifest for them."""
        members = self.members | changed_members
        manifest = parse_manifest(members.pop(MANIFEST_NAME))
        hashes = {name: Member(hashlib.sha256(content).hexdigest(), len(content)) for name, content in members.items()}
        return members | {
            MANIFEST_NAME: replace(manifest, members=hashes, **manifest_fields).sign(self.signers).encode()
        }

    def verify(self, content=None, *arguments):
        """Verify a ZIP file or a dict of members, by default the original, with every key."""
        self.path.write_bytes(encode_zip(content) if isinstance(content, dict) else content or self.content)
        return run_verify(self.path, *arguments, *self.key_options)

    def verify_csv(self, content, **manifest_fields):
        return self.verify(self.sign_members({CSV_NAME: content}, **manifest_fields))


@cache
def _load_signer(project):
    return load_server_signer(project.instance, project.id)


def _get_boundary_time():
    """Return a time that is after every earlier event and before every later one."""
    time.sleep(0.003)
    boundary = to_iso(get_time_ms())
    time.sleep(0.003)
    return boundary


class History:
    """Two projects and a period that has margins, and chains that start before it and end after it."""

    def __init__(self, instance):
        self.projects = project, other_project = [instance.create_project(evidenceSinkType="database") for _ in "ab"]
        self.owner, self.reader = owner, _ = instance.owner, project.add_member("reader")

        def decide(approval_id, decision="accept", **fields):
            assert_json_response(owner.decide(approval_id, decision, **fields))
            return approval_id

        editable = {"allowedActions": {"edit": True}, "editableFields": {"amount": {"type": "int"}}}
        edited_id, self.earlier_id = project.create_approval(**editable), decide(project.create_approval())
        add_timed_checkpoint(project)
        decide(project.create_approval())
        start = _get_boundary_time()
        decide(edited_id, "edit", editedArgs={"amount": 5}, editReason="other")
        assert_json_response(project.post(f"/approvals/{self.earlier_id}/consume"))
        project.set_rules(('action == "read"', {"decide": "accept"}))
        project.create_approval(action={"name": "read"}, agentId="Billing")
        decide(project.create_approval(), "reject", reason='=1+1;-2\r\n"Zürich",\0')
        secret_args = {"user": "root", "password": "hunter2-hunter2", "token": 12345678, "host": "db"}
        self.secret_id = decide(project.create_approval(action={"name": "login", "args": secret_args}))
        add_timed_checkpoint(project)
        decide(other_project.create_approval())
        pending_id = project.create_approval()
        self.period = {"from": start, "to": _get_boundary_time()}
        decide(pending_id)
        assert_json_response(owner.post(f"/approvals/{edited_id}/cancel"))
        add_timed_checkpoint(project)
        project.create_approval()
