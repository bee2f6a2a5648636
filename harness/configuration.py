"""Reads a project's configuration events."""

import json

from harness.evidence import run_verify


def export_configuration_events(user, project):
    """Return the events in log order, from a verified export of the log."""
    export, key = (user.get(f"/projects/{project.id}/{path}") for path in ("export/log", "log/key"))
    _, report = run_verify("-", "--key", key.text, stdin=export.raise_for_status().content)
    # An export of the log holds no event of an approval.
    assert {problem["kind"] for problem in report["problems"]} <= {"deleted", "empty"}, report
    return [event for line in export.iter_lines() for event in json.loads(line).get("configuration_events", ())]
