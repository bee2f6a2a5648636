"""The OpenAPI document and its viewer.

Routes read their own bodies, because FastAPI's parser has no size limit and accepts NaN. They declare the body's
model with `describe_request_body`, and this module adds the schemas to the document.
"""

from functools import cache
from importlib.resources import files
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse
from pydantic.json_schema import models_json_schema

from sayso.channels import CHANNELS
from sayso.domain.project import ProjectConfig
from sayso.origins import ORIGINS
from sayso.protocol.envelope import Envelope
from sayso.protocol.errors import NotFoundError
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.models import ApiModel
from sayso.sinks import SINKS

DOCUMENT_PATH = "/api/v1/openapi.json"
VIEWER_PATH = "/api/docs"

_VIEWER_FILES = ("swagger-ui-bundle.js", "swagger-ui.css", "favicon-32x32.png")
_REF_TEMPLATE = "#/components/schemas/{model}"
_body_models: set[type[ApiModel]] = set()


def _describe_body_schema(name: str, required: bool = True) -> JsonObject:
    schema = {"$ref": _REF_TEMPLATE.format(model=name)}
    return {"requestBody": {"required": required, "content": {"application/json": {"schema": schema}}}}


def describe_request_body(model: type[ApiModel], *, required: bool = True) -> JsonObject:
    _body_models.add(model)
    return _describe_body_schema(model.__name__, required)


def describe_header(name: str, description: str) -> JsonObject:
    return {"parameters": [{"name": name, "in": "header", "description": description, "schema": {"type": "string"}}]}


def describe_query(model: type[ApiModel]) -> JsonObject:
    fields = model.model_json_schema()["properties"]
    return {"parameters": [{"name": name, "in": "query", "schema": schema} for name, schema in fields.items()]}


def merge_parameters(*descriptions: JsonObject) -> JsonObject:
    return {"parameters": [parameter for description in descriptions for parameter in description["parameters"]]}


CREATE_APPROVAL_BODY = _describe_body_schema("CreateRequest")
CONFIG_BODY = _describe_body_schema("Config")

_NESTED_CREATE_FIELDS = {
    "origin": "An OriginRef: plugin, projectId, runId, stepId, resumeHandle and evidence fields, as at the top level.",
    "resumeHandle": "The origin's own fields and metadata, as at the top level.",
}
_EXAMPLE_CREATE_BODY = {
    "action": {"name": "send_refund", "args": {"orderId": "OR-123", "amount": 100}},
    "allowedActions": {"edit": True},
    "editableFields": {"amount": {"type": "int", "min": 1, "max": 500}},
}


def _build_body_schemas() -> JsonObject:
    create_models: list[type[ApiModel]] = [*(origin.fields for origin in ORIGINS.values()), Envelope]
    config_models: list[type[ApiModel]] = [
        *(origin.settings for origin in ORIGINS.values()),
        *(sink.settings for sink in SINKS.values()),
        *(channel.settings for channel in CHANNELS.values()),
        ProjectConfig,
    ]
    models: dict[Any, None] = dict.fromkeys([*_body_models, *create_models, *config_models])
    schemas: JsonObject = models_json_schema([(model, "validation") for model in models], ref_template=_REF_TEMPLATE)[
        1
    ]["$defs"]

    create_schema, config_schema = (
        _merge_schemas([schemas[part.__name__] for part in parts]) for parts in (create_models, config_models)
    )
    create_schema["properties"] |= {
        name: {"description": description, "anyOf": [{"type": "object"}, {"type": "null"}]}
        for name, description in _NESTED_CREATE_FIELDS.items()
    }
    return schemas | {"CreateRequest": create_schema | {"examples": [_EXAMPLE_CREATE_BODY]}, "Config": config_schema}


def _merge_schemas(parts: list[JsonObject]) -> JsonObject:
    """Merge object schemas. Each field accepts null, and any value that one of `parts` accepts under that name.

    Defaults are omitted: they depend on the origin, and a client that sent one would overwrite a saved setting.
    """
    fields: JsonObject = {}
    for name, field in (entry for part in parts for entry in part["properties"].items()):
        annotations = {key: field[key] for key in ("title", "description", "writeOnly") if key in field}
        constraints = {key: value for key, value in field.items() if key not in annotations and key != "default"}
        alternatives = fields.setdefault(name, annotations | {"anyOf": [{"type": "null"}]})["anyOf"]
        alternatives[-1:-1] = [
            alternative for alternative in constraints.get("anyOf", [constraints]) if alternative not in alternatives
        ]
    return {"type": "object", "properties": fields}


def install_openapi(app: FastAPI) -> None:
    build_base_document = app.openapi

    @cache
    def build_document() -> JsonObject:
        document = build_base_document()
        document["components"]["schemas"] |= _build_body_schemas()
        return document

    app.openapi = build_document  # type: ignore[method-assign]
    app.add_api_route(VIEWER_PATH, _render_viewer, include_in_schema=False)
    app.add_api_route(VIEWER_PATH + "/{name}", _get_viewer_file, include_in_schema=False)


async def _render_viewer(request: Request) -> Response:
    """Link without a host, because behind a proxy the request's host and scheme differ from the browser's."""
    root_path = request.scope["root_path"]
    script, style, icon = (f"{root_path}{VIEWER_PATH}/{name}" for name in _VIEWER_FILES)
    return get_swagger_ui_html(
        openapi_url=root_path + DOCUMENT_PATH,
        title="Sayso API",
        swagger_js_url=script,
        swagger_css_url=style,
        swagger_favicon_url=icon,
        # By default the viewer sends the document to an external validator.
        swagger_ui_parameters={"validatorUrl": None},
    )


async def _get_viewer_file(name: str) -> Response:
    if name not in _VIEWER_FILES:
        raise NotFoundError("address")
    return FileResponse(str(files("fastapi_swagger.resources") / name))
