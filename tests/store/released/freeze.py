"""Freezes the current storage format in a directory named after the schema revision.

Run `python -m tests.store.released.freeze`. It refuses to overwrite the directory without `--replace`.
"""

import argparse
import json
import re
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from datetime import timedelta
from functools import partial
from pathlib import Path

from harness.authenticator import LocalhostInstance
from harness.endpoint import Endpoint, StubResponse
from harness.instance import Instance
from harness.postgres import Postgres
from harness.slack import Slack
from harness.timestamp_authority import TimestampAuthority
from harness.timestamping import wait_for_token
from sayso.store.migrations import list_revisions
from tests.store.released import extended, features
from tests.web.oidc.providers import CLIENT_SETTINGS, MockProvider

SECRET_KEY = "the secret key of these dumps and of nothing else"
_SHORT_INTERVALS_PRELUDE = """
from sayso.services.evidence import timed_checkpoints, timestamping
timestamping.MIN_REQUEST_INTERVAL_MS = timed_checkpoints.CHECKPOINT_INTERVAL_MS = 10
"""


def create_instance(directory, endpoint, *, instance_class=Instance, prelude="", **settings):
    """Create a server that resolves every host name to `endpoint`, since a dump cannot contain its random port."""
    resolver = f"FakeResolver('127.0.0.1', port={endpoint.url.rpartition(':')[2]})"
    target = "sayso.outbound.client.ThreadPerLookupResolver"
    prelude += f"import sayso.outbound.client; from harness.resolver import *; {target} = lambda: {resolver}"
    return instance_class(directory, prelude=prelude, SAYSO_SECRET_KEY=SECRET_KEY, **settings)


def _dump_sqlite(path):
    """The contentless FTS5 index cannot be read back, so its shadow tables are dumped instead."""
    with closing(sqlite3.connect(path, autocommit=True)) as connection:
        connection.execute("PRAGMA writable_schema = ON")
        [(row,)] = connection.execute("DELETE FROM sqlite_master WHERE name = 'search_index' RETURNING quote(sql)")
    with closing(sqlite3.connect(path)) as connection:
        index = f"INSERT INTO sqlite_master VALUES('table', 'search_index', 'search_index', 0, {row});"
        return [*connection.iterdump(), "PRAGMA writable_schema = ON;", index]


def _write_dump(instance, manifest, path):
    """Write `path` with the suffixes .sql and .json."""
    if database_url := instance.settings.get("SAYSO_DATABASE_URL"):
        command = ["pg_dump", "--inserts", "--no-owner", "--no-comments", database_url]
        lines = subprocess.check_output(command, text=True).splitlines()
    else:
        lines = _dump_sqlite(instance.data / "sayso.db")
    statements = "\n".join(line for line in lines if not line.startswith(("--", "\\")))
    # Remove only the empty lines between statements, since a checkpoint contains one.
    path.with_suffix(".sql").write_text(re.sub(r";\n+", ";\n", statements).strip() + "\n")
    path.with_suffix(".json").write_text(json.dumps(manifest, indent=2, ensure_ascii=False) + "\n")


def _build_manifest(users, projects, approval_ids):
    return {
        "users": {name: [user.secret, user.id, user.email] for name, user in users.items()},
        "projects": {
            name: {"id": project.id, "apiKey": project.secret, "resumeSecret": project.resume_secret}
            for name, project in projects.items()
        },
        "approvals": approval_ids,
    }


def _export_timestamped_evidence(instance, project, approval_id, directory):
    """Return the files by name. Only this run of the server has a timestamp authority, to keep the tokens few."""
    authority = TimestampAuthority(directory, lifetime=timedelta(days=36_500))
    with Endpoint() as endpoint:
        endpoint.response = lambda request: StubResponse(body=authority.respond(request.content))
        instance.settings["SAYSO_TIMESTAMP_URL"] = endpoint.url
        instance.restart()
        wait_for_token(instance, project)
        paths = {
            "events.jsonl": f"/projects/{project.id}/export/events",
            "bundle.json": f"/approvals/{approval_id}/bundle",
            "audit.zip": f"/audit/archive?project={project.id}",
            "verifier.key": f"/projects/{project.id}/log/key",
            "checkpoint.note": f"/projects/{project.id}/log/checkpoint",
        }
        files = {name: instance.owner.call("GET", path).raise_for_status().content for name, path in paths.items()}
        del instance.settings["SAYSO_TIMESTAMP_URL"]
        instance.restart()
    return files | {"timestamp-root.pem": authority.root_path.read_bytes()}


def _freeze_engine(directory, path, settings):
    """Run the scenario in `directory`, on the database that `settings` select, and write the dump to `path`."""
    with Endpoint() as endpoint, Slack() as slack, MockProvider() as provider:
        endpoint.response = partial(extended.respond_by_path, endpoint)
        options = {"instance_class": LocalhostInstance, "prelude": _SHORT_INTERVALS_PRELUDE}
        with create_instance(directory, endpoint, **options) as instance:
            erasing_project, restored_ids = extended.populate_before_backup(instance)
            instance.kill()
            instance.run_command("backup", directory / "first-backup").check_returncode()
            instance.data = directory / "restored"
            instance.settings |= settings | slack.settings | CLIENT_SETTINGS | {"SAYSO_DATA": str(instance.data)}
            instance.settings |= {"SAYSO_OIDC_ISSUER": provider.url, "SAYSO_OIDC_GROUPS_CLAIM": "groups"}
            instance.run_command("restore", directory / "first-backup").check_returncode()
            instance.start()
            users, projects, approval_ids = features.populate_features(instance)
            files = _export_timestamped_evidence(instance, projects["features"], approval_ids["signed"], directory)
            other_users, other_projects, other_ids = extended.populate_after_restore(
                instance, erasing_project, restored_ids, provider
            )
            users |= other_users | {"owner": instance.owner}
    _write_dump(instance, _build_manifest(users, projects | other_projects, approval_ids | other_ids), path)
    if not settings:  # Exports and backups do not depend on the engine.
        for name, content in files.items():
            path.with_name(name).write_bytes(content)
        instance.run_command("backup", directory / "backup").check_returncode()
        shutil.make_archive(path.with_name("backup"), "xztar", directory / "backup")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replace", action="store_true", help="overwrite the files of an unreleased revision")
    output_directory = Path(__file__).with_name(list_revisions()[-1])
    if not parser.parse_args().replace and output_directory.exists():
        parser.error(f"{output_directory} exists. Pass --replace only if that revision has not been released.")
    with Postgres() as postgres, tempfile.TemporaryDirectory() as staging_directory:
        for engine, settings in (("sqlite", {}), ("postgres", {"SAYSO_DATABASE_URL": postgres.create_database()})):
            with tempfile.TemporaryDirectory() as directory:
                _freeze_engine(Path(directory), Path(staging_directory, engine), settings)
        output_directory.mkdir(exist_ok=True)
        for path in Path(staging_directory).iterdir():
            shutil.copy(path, output_directory)


if __name__ == "__main__":
    main()
