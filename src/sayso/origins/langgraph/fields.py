"""The request fields that identify a LangGraph interrupt."""

from typing import Annotated, Literal

from pydantic import Field

from sayso.origins.base import Id, OriginFields
from sayso.outbound.urls import HttpUrl
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.models import CaseInsensitive, Count, IntegralNumber, Name


class ActionRequest(OriginFields):
    action: Name | None = None
    name: Name | None = None
    args: JsonObject | None = None


class InterruptConfig(OriginFields, alias_generator=None):
    allow_accept: bool | None = None
    allow_edit: bool | None = None
    allow_respond: bool | None = None
    allow_ignore: bool | None = None


class LangGraphFields(OriginFields):
    thread_id: Id | None = None
    run_id: Id | None = None
    step_id: Id | None = None
    deployment_url: HttpUrl | None = None
    graph_id: Id | None = None
    assistant_id: Id | None = None
    interrupt_id: Id | None = None
    edit_format: Annotated[Literal["flat", "nested"], CaseInsensitive] = "flat"
    echo: Name | None = None
    call_index: Count = 0
    call_count: Annotated[int, Field(ge=1, le=200), IntegralNumber] = 1
    action_request: ActionRequest = Field(ActionRequest(), alias="action_request")
    description: str | None = None
    config: InterruptConfig = InterruptConfig()
