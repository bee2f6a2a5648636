"""`sayso verify` on audit archives: their ZIP structure, their manifest, unzipped copies, keys and sinks."""

import io
import json
import os
import pty
import random
import select
import stat
import struct
import sys
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from typer.testing import CliRunner

from harness.deliveries import build_http_sink_config, wait_for_approval
from harness.evidence import get_problem_kinds, run_verify
from harness.instance import assert_json_response
from sayso.cli import app
from sayso.evidence.audit_manifest import CSV_NAME, MANIFEST_NAME, REPORT_NAME
from sayso.evidence.checkpoints import Signer
from sayso.verify.zip_reader import ArchiveError, list_zip_members, open_zip_member
from tests.verify.audit_archives import Archive, encode_zip


def read_zip(content):
    file = io.BytesIO(content)
    return [(member.info.filename, open_zip_member(file, member).read()) for member in list_zip_members(file)]


def patch_directory(content, offset, layout, *values):
    """Overwrite a field of the last entry of the central directory."""
    patched = bytearray(content)
    struct.pack_into(layout, patched, content.rindex(b"PK\1\2") + offset, *values)
    return bytes(patched)


def test_malformed_zip_is_refused_with_its_cause(archive):
    content, members = archive.content, list(archive.members.items())
    link = zipfile.ZipInfo("link")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    for malformed, cause in (
        (content[:-1], "is truncated"),
        (content[: len(content) // 2], "is truncated"),
        (b"<html>Sign in</html>", "is not a ZIP file"),
        (content + b"\n", "has appended bytes"),
        (b"#!/bin/sh\n" + content, "bytes were prepended"),
        (content + content, "bytes were prepended"),
        (encode_zip([*members, members[0]]), "has two members named"),
        *(
            (encode_zip([*members, (name, b"")]), "is not a plain relative path")
            for name in ("../._x", "/._x", "a/./._x", "a//._x", "C:/._x", "a\\b", "._\x1b[2J")
        ),
        (encode_zip([*members, (link, b"/etc/passwd")]), "is a symbolic link"),
        (encode_zip([*members, ("a/", b"data")]), "contains data"),
        (encode_zip(members, zipfile.ZIP_BZIP2), "is not compressed with Deflate"),
        (encode_zip(members[:-1]), "has no manifest.json"),
        (encode_zip({MANIFEST_NAME: b" " * 2**21}), "of more than 1 MiB"),
        (patch_directory(content, 8, "<H", 9), "is encrypted"),
        (patch_directory(content, 24, "<I", 2**31), "expands to 2,147,"),
        (patch_directory(content, 46, "<c", b"M"), "has a local header that differs"),
        (content[:-12] + struct.pack("<HI", 4, 2**23) + content[-6:], "a central directory of more than 4 MiB"),
        (content[:-12] + struct.pack("<H", 10_001) + content[-10:], "has more than 10,000 members"),
    ):
        exit_code, report = archive.verify(malformed)
        [problem] = report["problems"]
        assert (exit_code, problem["kind"]) == (2, "invalid_archive")
        assert cause in problem["cause"]
    assert list(archive.path.parent.iterdir()) == [archive.path]


def test_data_that_only_another_unzip_program_would_see_is_refused():
    def build_zip(compressed, declared_content):
        """Return a ZIP file whose one member claims that `compressed` is the Deflate stream of `declared_content`."""
        content = bytearray(encode_zip({"a": compressed}, zipfile.ZIP_STORED))
        for offset in (8, content.rindex(b"PK\1\2") + 10):
            fields = (zipfile.ZIP_DEFLATED, zlib.crc32(declared_content), len(compressed), len(declared_content))
            struct.pack_into("<H4xIII", content, offset, *fields)
        return bytes(content)

    deflated = zlib.compress(b"shown, hidden", wbits=-15)
    assert read_zip(build_zip(deflated, b"shown, hidden")) == [("a", b"shown, hidden")]
    for content in (build_zip(deflated, b"shown"), build_zip(deflated + b"PK\3\4", b"shown, hidden")):
        with pytest.raises(ArchiveError, match="does not match its size or CRC"):
            read_zip(content)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as zip_file:
        zip_file.writestr("listed", b"1")
        zip_file.writestr("unlisted", b"2")
        zip_file.filelist.pop()
    with pytest.raises(ArchiveError, match="belong to no member"):
        read_zip(buffer.getvalue())


def test_damaged_zip_is_refused_or_has_the_same_members(archive):
    content, generator = archive.content, random.Random(0)
    # Every byte of the first header and of the central directory, and a sample of the others.
    offsets = [*range(120), *range(content.index(b"PK\1\2") - 30, len(content))]
    refused_count = 0
    for offset in offsets + generator.sample(range(len(content)), 100):
        damaged = bytearray(content)
        damaged[offset] ^= 1 << generator.randrange(8)
        try:
            assert dict(read_zip(bytes(damaged))) == archive.members
        except ArchiveError:
            refused_count += 1
    assert refused_count > len(offsets) / 2  # The rest are times, permissions and versions.


def test_manifest_exposes_changed_missing_and_extra_members(archive):
    members, manifest = archive.members, archive.members[MANIFEST_NAME]
    for changed_members, expected_kind in (
        *(({name: members[name][:-1] + b" "}, "altered_member") for name in members if name != MANIFEST_NAME),
        ({REPORT_NAME: None}, "missing_member"),
        ({"notes.txt": b""}, "extra_member"),
        ({"Decisions.csv": b""}, "extra_member"),
        ({MANIFEST_NAME: manifest.replace(b'"UTC"', b'"CET"')}, "signature"),
        ({MANIFEST_NAME: manifest.replace(b'"signatures": {', b'"signatures": {\n    "a": "b",')}, "invalid_archive"),
        ({MANIFEST_NAME: manifest.replace(b"{", b'{"to": "2999-01-01T00:00:00.000Z",', 1)}, "invalid_archive"),
    ):
        report = archive.verify({name: data for name, data in (members | changed_members).items() if data is not None})[
            1
        ]
        assert (report["ok"], get_problem_kinds(report)) == (False, {expected_kind})


def test_unzipped_and_rezipped_archives_verify_or_say_what_to_do(archive, tmp_path):
    directory = tmp_path / "audit"
    zipfile.ZipFile(io.BytesIO(archive.content)).extractall(directory)
    (directory / ".DS_Store").touch()
    (tmp_path / "download").write_bytes(archive.content)
    rezipped = {"audit/": b"", "__MACOSX/audit/._report.html": b"\0"}
    rezipped |= {f"audit/{name}": content for name, content in archive.members.items()}
    for (exit_code, report), skipped in (
        (run_verify(directory, *archive.key_options), {"files": 1}),
        (archive.verify(rezipped), {"files": 1}),
        (run_verify(tmp_path / "download", *archive.key_options), {}),
    ):
        assert (exit_code, report["skipped"], report["archives"][0]["rows"]["checked"]) == (0, skipped, 5)
    for paths in ([tmp_path], directory.glob("*.json")):
        assert f"pass only its directory, {directory}" in run_verify(*paths)[1]["problems"][0]["cause"]
    (directory / CSV_NAME).write_bytes(archive.members[CSV_NAME].replace(b'"', b""))
    assert "use the original" in run_verify(directory, *archive.key_options)[1]["problems"][0]["cause"]
    read_fd, write_fd = os.pipe()
    with os.fdopen(write_fd, "wb") as pipe:
        pipe.write(archive.content[:1000])
    assert "save it as a file" in run_verify(f"/dev/fd/{read_fd}")[1]["problems"][0]["cause"]
    os.close(read_fd)


def test_verdict_claims_only_what_the_given_keys_prove(archive, audited_history):
    first_id, second_id = (project.id for project in audited_history.projects)
    archive.path.write_bytes(archive.content)

    def get_output(*options):
        return CliRunner().invoke(app, ["verify", str(archive.path), *options]).stdout

    assert f"audit.zip is signed by the key of {first_id}, {second_id}." in get_output(*archive.key_options)
    output = get_output()
    assert "audit.zip matches its own manifest." in output
    assert f"Not checked: Whether the evidence and the rows of {first_id}, {second_id} in" in output
    assert "is signed by" not in output
    assert "is missing" not in output
    assert get_output(archive.key_options[0]).count("NOT VERIFIED") == 1
    exit_code, report = run_verify(archive.path, archive.key_options[0], "--allow-unlogged")
    assert (exit_code, report["scope"]) == (0, "partial_log")
    assert report["archives"][0]["unauthenticated_projects"] == [second_id]
    for log in (f"sayso/{first_id}", "sayso/prj_other"):
        exit_code, report = run_verify(archive.path, f"--key={Signer(log, b'x' * 32).key}", "--allow-unlogged")
        assert (exit_code, get_problem_kinds(report)) == (1, {"signature"})


def test_row_that_is_withheld_from_a_reader_is_counted_as_unchecked(audited_history, tmp_path):
    history = audited_history
    archive = Archive(history.reader, history.projects[:1], tmp_path / "audit.zip", **history.period)
    exit_code, report = archive.verify()
    rows = {"checked": 3, "redacted": 0, "unchecked": 1, "undetermined_approvals": 0}
    assert (exit_code, report["archives"][0]["rows"]) == (0, rows)
    report = archive.verify_csv(archive.members[CSV_NAME].partition(f'"{history.secret_id}'.encode())[0])[1]
    assert any("neither a row nor their events (1)" in line for line in report["not_checked"])


def test_erased_approval_keeps_one_unchecked_row(audited_history, tmp_path):
    owner = audited_history.owner
    project = owner.instance.create_project(evidenceSinkType="database")
    assert_json_response(owner.decide(approval_id := project.create_approval(agentId="billing"), "reject"))
    assert_json_response(owner.post(f"/approvals/{approval_id}/erase", {"reason": "On request", "confirm": True}))
    archive = Archive(owner, [project], tmp_path / "audit.zip", agentId="billing")
    exit_code, report = archive.verify()
    assert (exit_code, report["erased_approvals"], report["archives"][0]["rows"]["unchecked"]) == (0, 1, 1)
    content = archive.members[CSV_NAME]
    [problem] = archive.verify_csv(content + content.partition(b"\n")[2])[1]["problems"]
    assert problem["cause"] == "is a second row of this approval"


def test_csv_is_checked_against_the_files_of_an_http_sink(audited_history, sink, tmp_path):
    owner = audited_history.owner
    project = owner.instance.create_project(**build_http_sink_config(sink))
    owner.decide(approval_id := project.create_approval())
    wait_for_approval(owner, approval_id, lambda approval: approval["status"] == "decided")
    archive, sink_path = Archive(owner, [project], tmp_path / "audit.zip"), tmp_path / "sink.jsonl"
    sink_path.write_bytes(b"\n".join(request.content for request in sink.find_requests(approval_id)))
    assert get_problem_kinds(archive.verify()[1]) == {"external_events"}
    exit_code, report = run_verify(sink_path, archive.path, *archive.key_options)
    assert (exit_code, report["archives"][0]["rows"]["checked"]) == (0, 1)
    members = archive.sign_members({CSV_NAME: archive.members[CSV_NAME].replace(b'"accept"', b'"reject"')})
    [problem] = archive.verify(members, sink_path)[1]["problems"]
    assert problem["cause"] == "decision is 'reject', but the evidence has 'accept'"


def run_on_terminal(monkeypatch, command):
    """Call `command` with a terminal as standard error, and return what it wrote there."""
    controller_fd, terminal_fd = pty.openpty()
    os.set_blocking(controller_fd, False)
    with os.fdopen(controller_fd, "rb", 0) as controller, os.fdopen(terminal_fd, "w") as terminal:
        with monkeypatch.context() as patch, ThreadPoolExecutor(1) as executor:
            patch.setattr(sys, "stderr", terminal)
            patch.setenv("TERM", "xterm")
            future, screen = executor.submit(command), b""
            while select.select([controller], [], [], 0.05)[0] or not future.done():
                screen += controller.read(65536) or b""
        future.result()
    return screen.decode()


def test_progress_bars_are_drawn_only_on_a_terminal(archive, audited_history, monkeypatch, capsys, tmp_path):
    def run_command(*arguments):
        return run_on_terminal(monkeypatch, lambda: app([*map(str, arguments)], standalone_mode=False))

    archive.path.write_bytes(archive.content)
    assert CliRunner().invoke(app, ["verify", str(archive.path)]).stderr == ""
    screen = run_command("verify", archive.path, "--json")
    assert all(text in screen for text in ("Hashing", "Reading", "Checking", "Comparing rows", "%"))
    assert json.loads(capsys.readouterr().out)["ok"]
    project = audited_history.projects[0]
    arguments = ("export", "events", project.id, "--data", project.instance.data, "-o", tmp_path / "events.jsonl")
    assert "100%" in run_command(*arguments, "--from", audited_history.period["from"])
    assert "Exporting: 0.0 MB" in run_command(*arguments)
    assert run_verify(tmp_path / "events.jsonl", archive.key_options[0])[1]["scope"] == "complete_log"
