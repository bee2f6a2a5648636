"""Requests for the tests of grants. All of them belong to one run."""

from harness.instance import assert_json_response

RUN_ID = "session-1"


def build_shell_call(command, **other_args):
    return {"action": {"name": "Bash", "args": {"command": command} | other_args}}


def create_grant(project, user, fields=None, **grant):
    """Accept a new request with `grant`. Return the response, which has `id` and `grantId`."""
    approval_id = project.create_approval(**{"runId": RUN_ID} | (fields or {}))
    return assert_json_response(user.decide(approval_id, grant=grant))


def is_granted(project, **fields):
    response = assert_json_response(project.submit(**{"runId": RUN_ID} | fields))
    return response.get("decidedBy", {}).get("id", "").startswith("grant:")


def list_grants(user, project):
    return [grant for grant in assert_json_response(user.get("/grants"))["items"] if grant["projectId"] == project.id]
