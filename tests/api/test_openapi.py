import re
import secrets
from collections import defaultdict

import jsonschema_rs
import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from harness.instance import Instance, assert_json_response
from tests.api.calls import EDITABLE
from tests.origins.samples import FULL_ENVELOPE, ORIGIN_FIELDS_BY_PLUGIN

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]
URL_FIELDS = {
    "resumeUrl",
    "mastraBaseUrl",
    "deploymentUrl",
    "baseUrl",
    "evidenceSinkUrl",
    "evidenceSinkS3Endpoint",
    "ntfyUrl",
    "webhookUrl",
}


def get_document(instance):
    return assert_json_response(instance.http.get(f"{instance.url}/api/v1/openapi.json"))


@pytest.fixture
def sqlite_server(shared_instances):
    return shared_instances("sqlite")


def is_valid_for_schema(document, name, value):
    return jsonschema_rs.is_valid({"$ref": f"#/components/schemas/{name}", "components": document["components"]}, value)


def test_document_is_valid_and_declares_no_422(sqlite_server):
    document = get_document(sqlite_server)
    schemathesis.openapi.from_dict(document).validate()
    assert all(path.startswith("/api/v1/") for path in document["paths"])
    assert not [
        operation
        for path in document["paths"].values()
        for operation in path.values()
        if "422" in operation["responses"]
    ]


def test_request_schemas_accept_bodies_that_server_accepts(sqlite_server):
    document, project = get_document(sqlite_server), sqlite_server.create_project()
    (example,) = document["components"]["schemas"]["CreateRequest"]["examples"]
    assert "warnings" not in assert_json_response(project.post("/approvals", example))
    for body in (example, *(handle | FULL_ENVELOPE for handle in ORIGIN_FIELDS_BY_PLUGIN.values())):
        assert is_valid_for_schema(document, "CreateRequest", body), body
    for change in ({"sla": "90"}, {"sla": None, "evidenceSinkUrl": None}, {"evidenceSinkMetadata": "{}"}):
        project.configure(**change)
        assert is_valid_for_schema(document, "Config", change), change
    assert not is_valid_for_schema(document, "CreateRequest", {"kind": "other"})


def test_config_schema_has_no_defaults(sqlite_server):
    """A generated client would send the default and overwrite the saved value."""
    fields = get_document(sqlite_server)["components"]["schemas"]["Config"]["properties"]
    assert [name for name, field in fields.items() if "default" in field] == []


def test_viewer_loads_only_local_assets_under_sub_path(tmp_path):
    with Instance(tmp_path, SAYSO_PUBLIC_URL="https://example.com/approvals") as instance:
        page = instance.http.get(f"{instance.url}/approvals/api/docs").text
        assert "//" not in page
        assert '"validatorUrl": null' in page
        paths = re.findall(r"""(?:src=|href=|url: )["']/approvals([^"']+)""", page)
        assert len(paths) == 4
        # A proxy may pass the sub-path on, or strip it.
        for path in (*paths, *(f"/approvals{path}" for path in paths)):
            assert instance.http.get(instance.url + path).status_code == 200, path
        assert instance.http.get(f"{instance.url}/api/docs/__init__.py").status_code == 404


class Fuzzer:
    """Sends generated requests, with real ids, and with every address that could be called set to `endpoint`."""

    def __init__(self, instance, endpoint, session):
        self.instance, self.endpoint, self.session = instance, endpoint, session
        self.project, self.configured_project = instance.create_project(), instance.create_project()
        self.statuses = defaultdict(set)

    def create_path_parameter(self, name, path):
        """Return the id of a new resource, because the request may delete or close it."""
        owner, project_path = self.instance.owner, f"/projects/{self.configured_project.id}"
        if name == "channel":
            return "email"
        if name == "rules_version":
            return "0"
        if name == "project_id":
            return self.configured_project.id
        if name == "approval_id":
            approval_id = self.project.create_approval(**EDITABLE, resumeUrl=self.endpoint.url)
            # Decide before a GET too. Otherwise a generated `wait` would block the test.
            if not path.endswith(("/decide", "/cancel", "/assign")):
                assert_json_response(owner.decide(approval_id))
            return approval_id
        if name == "grant_id":
            return assert_json_response(owner.decide(self.project.create_approval(), grant={}))["grantId"]
        if name == "team_name":
            return assert_json_response(owner.post("/teams", {"name": secrets.token_hex(6)}))["name"]
        if name == "user_id":
            user_id = assert_json_response(owner.post("/users", {"email": f"{secrets.token_hex(6)}@example.com"}))["id"]
            return assert_json_response(owner.call("PUT", f"{project_path}/members/{user_id}", {"role": "user"}))[
                "userId"
            ]
        return assert_json_response(
            owner.post({"key_id": f"{project_path}/keys", "token_id": "/me/tokens"}[name], {"name": "Spare"})
        )["id"]

    def replace_addresses(self, body):
        local_addresses = dict.fromkeys(URL_FIELDS, self.endpoint.url) | {
            "address": self.endpoint.url.removeprefix("http://")
        }
        if isinstance(body, dict):
            replaced = {name: local_addresses.get(name, value) for name, value in body.items()}
            # Without an S3 endpoint, the sink would connect to AWS.
            has_s3_field = any(name.startswith("evidenceSinkS3") for name in body)
            return replaced | {"evidenceSinkS3Endpoint": self.endpoint.url} if has_s3_field else replaced
        return b"\xff" if isinstance(body, bytes) else body

    def fuzz_operation(self, operation, caller):
        has_body = "requestBody" in operation.definition.raw
        strategy = operation.as_strategy()
        if has_body or operation.query:
            strategy |= operation.as_strategy(GenerationMode.NEGATIVE)

        @settings(
            max_examples=12 if has_body or operation.query else 1,
            phases=[Phase.generate],
            suppress_health_check=list(HealthCheck),
        )
        @given(strategy)
        def send_case(case):
            case.path_parameters = {
                name: self.create_path_parameter(name, case.path) for name in re.findall(r"\{(\w+)\}", case.path)
            }
            if case.path_parameters.keys() == {"team_name", "user_id"}:  # Only a member can be removed.
                assert_json_response(self.instance.owner.call("PUT", case.formatted_path.removeprefix("/api/v1")))
            if case.path.endswith("/approvals") and isinstance(case.query, dict) and "wait" in case.query:
                case.query["wait"] = 0  # Nobody decides a new request, so a longer wait would block the test.
            if case.path.endswith(("/audit/archive", "/activity")) and isinstance(case.query, dict):
                # A generated project is a 404, and the default is every project of the shared instance.
                case.query["projectId" if case.path.endswith("/activity") else "project"] = self.project.id
            case.body = self.replace_addresses(case.body)
            headers = {"Authorization": f"Bearer {caller.secret}"}
            response = case.call(self.instance.url, self.session, headers, allow_redirects=False)
            case.validate_response(response, checks=CHECKS)
            self.statuses[operation.label].add(response.status_code)

        send_case()


def test_fuzzer_replaces_every_address_field(sqlite_server):
    schemas = get_document(sqlite_server)["components"]["schemas"]
    names = {*schemas["CreateRequest"]["properties"], *schemas["Config"]["properties"]}
    assert {name for name in names if re.search("(Url|Endpoint|Host|[Aa]ddress)$", name)} == URL_FIELDS | {"address"}


def test_generated_requests_get_documented_responses_and_no_server_error(instance, owner, origin):
    schema = schemathesis.openapi.from_dict(get_document(instance))
    with requests.Session() as session:
        session.trust_env = False
        fuzzer = Fuzzer(instance, origin, session)
        callers = {"ProjectKey": [fuzzer.project], "PersonalToken": [owner], "KeyOrToken": [fuzzer.project, owner]}
        for operation in (result.ok() for result in schema.get_all_operations()):
            ((scheme,),) = operation.definition.raw.get("security", [["PersonalToken"]])
            for caller in callers[scheme]:
                fuzzer.fuzz_operation(operation, caller)
    assert len(fuzzer.statuses) > 25
    assert {label: statuses for label, statuses in fuzzer.statuses.items() if statuses & {403, 404}} == {}
