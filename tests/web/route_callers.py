"""Every kind of caller of the route table, and the resources that their requests name."""

import re
import secrets
from typing import NamedTuple

from harness.instance import PASSWORD, User, assert_json_response
from harness.waiting import wait_until
from tests.api.calls import format_time_from_now

USER_KINDS = ["outsider", "reader", "user", "team-user", "project-admin", "admin", "owner", "suspended"]
KEY_KINDS = ["key", "other-project-key", "own-agent-key", "other-agent-key", "expired-key"]
CALLER_KINDS = [
    "anonymous",
    *(f"{user_kind}-{credential}" for user_kind in USER_KINDS for credential in ("session", "token")),
    "expired-token",
    *KEY_KINDS,
]
_PATH_PARAMETER = re.compile(r"\{(\w+)\}")


class RouteCaller(NamedTuple):
    headers: dict
    credential: str | None = None  # "session", "token" or "key". None if it must not authenticate.
    rank: str = "anyone"
    user: object = None
    can_see_approvals: bool = False


def _build_bearer_header(secret):
    return {"Authorization": f"Bearer {secret}"}


def create_caller(kind, project):
    """`project` is a client whose key is bound to the agent "billing", and creates the approvals."""
    instance = project.instance
    if kind == "anonymous":
        return RouteCaller({})
    if kind.startswith("expired-"):
        path = f"/projects/{project.id}/keys" if kind == "expired-key" else "/me/tokens"
        issued = assert_json_response(
            instance.owner.post(path, {"name": "Expired", "expiresAt": format_time_from_now(seconds=1)})
        )
        headers = _build_bearer_header(issued.get("apiKey") or issued["token"])
        wait_until(lambda: instance.owner.call("GET", "/inbox", headers=headers).status_code == 401, 10)
        return RouteCaller(headers)
    if kind in KEY_KINDS:
        agent_id = {"own-agent-key": "billing", "other-agent-key": "support"}.get(kind)
        key = instance.create_project() if kind == "other-project-key" else project.add_key(agentId=agent_id)
        return RouteCaller(_build_bearer_header(key.secret), "key", can_see_approvals=not kind.startswith("other-"))
    return _create_user_caller(*kind.rsplit("-", 1), project)


def _create_user_caller(user_kind, credential, project):
    instance, rank = project.instance, user_kind.removeprefix("team-")
    workspace_role = {"admin": "admin", "owner": "owner", "suspended": "owner"}.get(rank, "member")
    user, session_headers = _create_signed_in_user(instance, workspace_role)
    if user_kind in ("reader", "user", "project-admin"):
        role = user_kind.removeprefix("project-")
        assert_json_response(instance.owner.call("PUT", f"/projects/{project.id}/members/{user.id}", {"role": role}))
    if user_kind == "team-user":
        membership_path = f"/projects/{project.id}/members/team:{_create_team(instance, user.id)}"
        assert_json_response(instance.owner.call("PUT", membership_path, {"role": "user"}))
    headers = session_headers if credential == "session" else _build_bearer_header(user.secret)
    if user_kind == "suspended":
        assert_json_response(instance.owner.post(f"/users/{user.id}/suspend"))
        return RouteCaller(headers)
    return RouteCaller(headers, credential, rank, user, can_see_approvals=rank != "outsider")


def _create_signed_in_user(instance, role):
    """Return the user and the headers of their session. Each sign-in hashes a password, so there is only one."""
    email = f"{secrets.token_hex(6)}@example.com"
    user = assert_json_response(instance.owner.post("/users", {"email": email, "role": role, "password": PASSWORD}))
    with instance.open_session(email) as session:
        token = assert_json_response(session.post("/api/v1/me/tokens", json={"name": "Tests"}))["token"]
        headers = {name: session.headers[name] for name in ("Cookie", "X-CSRF-Token")}
    return User(instance, token, user["id"], email), headers


def _create_team(instance, member_id):
    name = secrets.token_hex(6)
    assert_json_response(instance.owner.post("/teams", {"name": name}))
    assert_json_response(instance.owner.call("PUT", f"/teams/{name}/members/{member_id}"))
    return name


class RouteResources:
    """Creates each resource when a path first names it. All exist, so that a 404 can only be a denial."""

    def __init__(self, project, caller):
        self._project = project
        self._token_owner = caller.user or project.instance.owner
        self._ids = {"project_id": project.id, "verb": "comment", "version": "any"}

    def build_path(self, template, overrides):
        return _PATH_PARAMETER.sub(lambda match: overrides.get(match[1]) or self.get_id(match[1]), template)

    def discard_last_resource(self, template):
        """Make later paths use a new resource for the last parameter of `template`. The project is kept."""
        for name in _PATH_PARAMETER.findall(template)[-1:]:
            if name != "project_id":
                del self._ids[name]
            if name == "user_id":
                self._ids.pop("team_name", None)  # The team's member is the user.

    def get_id(self, name):
        if name not in self._ids:
            self._ids[name] = self._create_resource(name)
        return self._ids[name]

    def _create_resource(self, name):
        project, owner = self._project, self._project.instance.owner
        match name:
            case "approval_id":
                return project.create_approval()
            case "grant_id":
                return assert_json_response(owner.decide(project.create_approval(), grant={}))["grantId"]
            case "key_id":
                return project.add_key().key_id
            case "token_id":
                return assert_json_response(self._token_owner.post("/me/tokens", {"name": "Spare"}))["id"]
            case "team_name":
                return _create_team(project.instance, self.get_id("user_id"))
            case "user_id":
                user = assert_json_response(owner.post("/users", {"email": f"{secrets.token_hex(6)}@example.com"}))
                assert_json_response(
                    owner.call("PUT", f"/projects/{project.id}/members/{user['id']}", {"role": "user"})
                )
                return user["id"]
        raise AssertionError(f"Add a resource for the path parameter {name}.")
