"""Checks the authorization of every route against every kind of caller."""

from types import SimpleNamespace

import pytest
from fastapi.routing import iter_route_contexts

from sayso.server.app import build_app
from sayso.settings import Settings
from tests.web.route_callers import CALLER_KINDS, RouteResources, create_caller
from tests.web.site import Visitor

# Columns: the minimum authorized rank, with "+key" if a project key is authorized too; the method; the path; a valid
# body. The rank "nobody" marks a route that no user's session is sufficient for, because it needs its own secret.
ROUTE_TABLE = """
anyone          GET     /
anyone          GET     /login
anyone          GET     /logout
anyone          GET     /bulk
anyone          GET     /inbox/{approval_id}/{verb}
anyone          GET     /api/docs
anyone          GET     /api/v1/openapi.json
anyone          GET     /api/v1/health
anyone          GET     /api/v1/evidence.schema.json
anyone          GET     /api/v1/projects/{project_id}/log/key
anyone          GET     /api/docs/{name}                                    name=swagger-ui.css
anyone          GET     /static/{version}/{name}                            name=base.css
nobody          POST    /login                                              email={project_id}@example.com password=x
nobody          GET     /setup
nobody          POST    /setup
nobody          GET     /password
nobody          POST    /password
nobody          GET     /recover
nobody          POST    /recover
nobody          GET     /sso
nobody          POST    /sso
outsider        POST    /logout
outsider        GET     /changes
outsider        GET     /inbox
outsider        POST    /bulk                                               decision=accept id=apr_1
outsider        GET     /projects
outsider        GET     /account
outsider        POST    /account                                            do=add name=Spare
anyone          GET     /login/passkey
anyone          POST    /login/passkey
anyone          POST    /login/passkey/options
outsider        GET     /account/passkeys
outsider        POST    /account/passkeys                                   do=password-on password=short
outsider        POST    /account/passkeys/options
outsider        POST    /account/confirm/options
admin           GET     /people/{user_id}/passkeys
admin           POST    /people/{user_id}/passkeys                          do=reset
reader          GET     /inbox/{approval_id}
reader          GET     /inbox/{approval_id}/args
reader          GET     /inbox/{approval_id}/evidence
project-admin   GET     /inbox/{approval_id}/erase
project-admin   POST    /inbox/{approval_id}/erase                          reason=Asked confirm=true
project-admin   POST    /api/v1/approvals/{approval_id}/erase               reason=Asked confirm=true
reader          GET     /runs/{approval_id}
user            POST    /inbox/{approval_id}/decide                         decision=accept
reader          POST    /inbox/{approval_id}/decide/challenge               decision=accept
user            POST    /inbox/{approval_id}/{verb}                         text=Hello
project-admin   GET     /projects/{project_id}
project-admin   GET     /projects/{project_id}/keys
project-admin   POST    /projects/{project_id}/keys                         do=add name=Spare
project-admin   GET     /projects/{project_id}/members
project-admin   POST    /projects/{project_id}/members                      do=add role=user email=a@example.com
project-admin   GET     /projects/{project_id}/settings
project-admin   POST    /projects/{project_id}/settings                     section=general
project-admin   GET     /projects/{project_id}/channels
project-admin   POST    /projects/{project_id}/channels                     section=ntfy
project-admin   GET     /projects/{project_id}/rules
project-admin   POST    /projects/{project_id}/rules                        do=add
project-admin   GET     /projects/{project_id}/insights
project-admin   GET     /api/v1/projects/{project_id}/rules
project-admin   PUT     /api/v1/projects/{project_id}/rules
project-admin   POST    /api/v1/projects/{project_id}/channels/{channel}/test channel=email
anyone          GET     /api/v1/live
nobody          GET     /metrics
outsider        GET     /audit
outsider        GET     /audit/archive
outsider        GET     /grants
project-admin   POST    /grants/{grant_id}/revoke
outsider        GET     /api/v1/grants
project-admin   DELETE  /api/v1/grants/{grant_id}
outsider        GET     /deliveries
outsider        POST    /deliveries
anyone          GET     /forgot
anyone          POST    /forgot
nobody          POST    /api/slack
admin           GET     /projects/new
admin           POST    /projects/new                                       name=Spare
admin           GET     /people
admin           POST    /people                                             do=invite email=a@example.com
admin           GET     /activity
admin           GET     /api/v1/activity
reader          GET     /projects/{project_id}/rules/{rules_version}                rules_version=0
reader          GET     /api/v1/projects/{project_id}/rules/{rules_version}         rules_version=0
nobody+key      POST    /mcp
nobody+key      POST    /api/v1/approvals                                   actionName=pay
nobody+key      POST    /api/v1/approvals/{approval_id}/acknowledge
nobody+key      POST    /api/v1/approvals/{approval_id}/consume
nobody+key      POST    /api/v1/results
nobody+key      POST    /api/v1/approvals/{approval_id}/result             status=succeeded
reader+key      GET     /api/v1/approvals/{approval_id}
user+key        POST    /api/v1/approvals/{approval_id}/cancel
user            POST    /api/v1/approvals/{approval_id}/confirm
outsider+key    GET     /api/v1/inbox
outsider+key    GET     /api/v1/inbox/summary
reader          GET     /api/v1/approvals/{approval_id}/bundle
user            POST    /api/v1/approvals/{approval_id}/decide              decision=accept
user            POST    /api/v1/approvals/{approval_id}/retry-resume
user            POST    /api/v1/approvals/{approval_id}/comments            text=Hello
user            POST    /api/v1/approvals/{approval_id}/assign
project-admin   POST    /api/v1/approvals/{approval_id}/reroute             reviewers=a@example.com reason=Away
outsider        GET     /api/v1/me
outsider        GET     /api/v1/me/delegation
outsider        PUT     /api/v1/me/delegation                               userId=a@example.com
outsider        DELETE  /api/v1/me/delegation
outsider        GET     /api/v1/me/tokens
outsider        POST    /api/v1/me/tokens                                   name=Spare
outsider        POST    /api/v1/me/tokens/{token_id}/rotate
outsider        DELETE  /api/v1/me/tokens/{token_id}
outsider        GET     /api/v1/projects
admin           POST    /api/v1/projects                                    name=Spare
reader          GET     /api/v1/projects/{project_id}
reader          GET     /api/v1/projects/{project_id}/members
reader          GET     /api/v1/projects/{project_id}/log
reader          GET     /api/v1/projects/{project_id}/log/checkpoint
reader          GET     /api/v1/projects/{project_id}/export/log
reader          GET     /api/v1/projects/{project_id}/export/events
reader          GET     /api/v1/projects/{project_id}/export/decisions
reader          GET     /api/v1/audit/archive                               project={project_id}
project-admin   GET     /api/v1/projects/{project_id}/config
project-admin   PATCH   /api/v1/projects/{project_id}/config
project-admin   POST    /api/v1/projects/{project_id}/test-evidence-sink
project-admin   POST    /api/v1/projects/{project_id}/test-origin
project-admin   PUT     /api/v1/projects/{project_id}/members/{user_id}     role=user
project-admin   DELETE  /api/v1/projects/{project_id}/members/{user_id}
project-admin   GET     /api/v1/projects/{project_id}/keys
project-admin   POST    /api/v1/projects/{project_id}/keys                  name=Spare
project-admin   POST    /api/v1/projects/{project_id}/keys/{key_id}/rotate
project-admin   DELETE  /api/v1/projects/{project_id}/keys/{key_id}
project-admin   POST    /api/v1/projects/{project_id}/resume-secret/rotate
admin           GET     /teams
admin           POST    /teams                                              do=create name=Spare
admin           GET     /api/v1/teams
admin           POST    /api/v1/teams                                       name=Spare
admin           GET     /api/v1/teams/{team_name}
admin           PATCH   /api/v1/teams/{team_name}                           followsProvider=true
admin           DELETE  /api/v1/teams/{team_name}
admin           PUT     /api/v1/teams/{team_name}/members/{user_id}
admin           DELETE  /api/v1/teams/{team_name}/members/{user_id}
admin           GET     /api/v1/users
admin           POST    /api/v1/users                                       email=a@example.com
admin           PATCH   /api/v1/users/{user_id}                             name=Spare
admin           DELETE  /api/v1/users/{user_id}
admin           POST    /api/v1/users/{user_id}/suspend
admin           POST    /api/v1/users/{user_id}/reinstate
"""
ROUTE_ROWS = [line.split() for line in ROUTE_TABLE.strip().splitlines()]
# After these actions, a resource no longer exists or no longer accepts the other routes.
TERMINAL_ACTIONS = ("/decide", "/cancel", "/revoke", "/rotate", "/suspend")
RANKS = ["anyone", "outsider", "reader", "user", "project-admin", "admin", "owner", "nobody"]


def test_route_table_lists_every_route():
    app = build_app(SimpleNamespace(settings=Settings.model_construct()))
    routes = {
        (method, route.path_format) for route in iter_route_contexts(app.routes) for method in route.methods - {"HEAD"}
    }
    assert routes == {(method, path) for _, method, path, *_ in ROUTE_ROWS}


def get_expected_outcomes(caller, min_rank, template):
    """Return the outcomes that are correct for the route: "allowed", or the statuses of a denial."""
    required_rank, _, extra_caller = min_rank.partition("+")
    is_api = template.startswith(("/api/v1/", "/mcp"))
    if required_rank == "anyone":
        return {"allowed"}
    if min_rank == "nobody":
        return {401, 403, 404}
    if caller.credential is None or not (is_api or caller.credential == "session"):
        return {401}
    if caller.credential == "key":
        if not extra_caller:
            return {403}
        return {"allowed" if caller.can_see_approvals or "{approval_id}" not in template else 404}
    if RANKS.index(caller.rank) >= RANKS.index(required_rank):
        return {"allowed"}
    is_project_resource = required_rank in ("reader", "user", "project-admin")
    return {404 if is_project_resource and not caller.can_see_approvals else 403}


def send_request(visitor, method, path, body):
    """Validation errors and conflicts count as allowed, because authorization is checked first."""
    token = visitor.headers.get("X-CSRF-Token", "")
    content = {"json": body} if "/api/" in path else {"data": body | {"csrf": token}}
    if method == "GET":
        content = {"params": {"project": body["project"]}} if "project" in body else {}
    with visitor.stream(method, path, **content) as response:
        if "event-stream" not in response.headers.get("Content-Type", ""):
            response.read()  # An unread body closes the connection, and the next request would need a new one.
        needs_sign_in = "/login?" in response.headers.get("Location", "") and not path.startswith("/login")
        status = 401 if needs_sign_in else response.status_code
        if status == 401 and path.startswith("/api/v1/"):
            assert response.headers["WWW-Authenticate"] == "Bearer"
        return status if status in (401, 403, 404) or status >= 500 else "allowed"


@pytest.mark.parametrize(
    ("engine", "kind"),
    # On PostgreSQL, only the callers whose access is decided by different SQL.
    [("sqlite", kind) for kind in CALLER_KINDS]
    + [("postgres", kind) for kind in ("outsider-session", "team-user-session", "admin-session", "own-agent-key")],
    indirect=["engine"],
)
def test_caller_is_authorized_for_exactly_its_routes(instance, project, kind):
    agent = project.add_key(agentId="billing")
    caller = create_caller(kind, agent)
    shared_resources, mutable_resources, mismatches = RouteResources(agent, caller), RouteResources(agent, caller), []
    with Visitor(instance, headers=caller.headers) as visitor:
        for min_rank, method, template, *pairs in sorted(ROUTE_ROWS, key=lambda row: row[1:3] == ["POST", "/logout"]):
            body = dict(pair.format(project_id=project.id).split("=") for pair in pairs)
            body = {name: True if value == "true" else value for name, value in body.items()}
            body = {"rules": []} if template.endswith("/rules") and method == "PUT" else body
            expected = get_expected_outcomes(caller, min_rank, template)
            may_change_resources = method != "GET" and "allowed" in expected
            resources = mutable_resources if may_change_resources else shared_resources
            if (outcome := send_request(visitor, method, resources.build_path(template, body), body)) not in expected:
                mismatches.append(f"{method} {template}: {outcome}, expected {expected}")
            if may_change_resources and (method == "DELETE" or template.endswith(TERMINAL_ACTIONS)):
                mutable_resources.discard_last_resource(template)
    assert not mismatches, "\n".join(mismatches)
    approval = instance.owner.get_approval(shared_resources.get_id("approval_id"))
    assert (approval["status"], approval["notes"]) == ("pending", [])
