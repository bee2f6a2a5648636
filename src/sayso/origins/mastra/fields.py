"""The request fields that identify a suspended Mastra run, and the `resumeData` that resumes it."""

from typing import Annotated, Literal

from sayso.origins.base import Id, OriginFields, ResumeRequest, ServerSettings
from sayso.outbound.urls import HttpUrl
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.models import CaseInsensitive, Name, remove_nulls
from sayso.protocol.resume_payload import ResumePayload
from sayso.protocol.signatures import attach_claim


class MastraFields(OriginFields):
    run_id: Id
    kind: Annotated[Literal["workflow", "agent"], CaseInsensitive] | None = None
    workflow_id: Id | None = None
    step_id: Id | None = None
    agent_id: Id | None = None
    tool_call_id: Id | None = None
    mastra_base_url: HttpUrl | None = None
    workflow_name: Name | None = None
    agent_name: Name | None = None
    step_name: Name | None = None
    tool_name: Name | None = None
    thread_id: Id | None = None
    resource_id: Id | None = None
    suspend_payload: JsonObject | None = None

    @property
    def is_agent(self) -> bool:
        return self.kind == "agent" if self.kind else bool(self.agent_id and not self.workflow_id)


MastraResumeRequest = ResumeRequest[MastraFields, ServerSettings]


def build_resume_data(answer: ResumePayload) -> JsonObject:
    """The edited args share one object with `approved`, which is merged last so that no arg can override it."""
    feedback = remove_nulls({"response": answer.response, "reason": answer.reason, "outcome": answer.outcome})
    return feedback | answer.response_data_field | (answer.edited_args or {}) | {"approved": answer.approves}


def build_signed_resume_data(call: MastraResumeRequest) -> JsonObject:
    fields = call.fields
    step_id = fields.step_id or fields.tool_call_id
    return attach_claim(call.secret, build_resume_data(call.answer), fields.run_id, step_id, call.approval.id)
