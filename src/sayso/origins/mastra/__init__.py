"""Mastra: a suspended workflow step, or an agent's tool call."""

from sayso.domain.approval import Approval
from sayso.domain.attempt import Result
from sayso.origins.base import Origin, Reading, ResumeError, ServerSettings, required
from sayso.origins.mastra.agent import resume_agent
from sayso.origins.mastra.fields import MastraFields, MastraResumeRequest, build_resume_data
from sayso.origins.mastra.workflow import resume_workflow
from sayso.origins.server import Server, judge
from sayso.outbound.client import OutboundHttpClient
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.resume_payload import ResumePayload


class Mastra(Origin[MastraFields, ServerSettings]):
    name = "mastra"
    title = "Mastra"
    snippet = """import { notifyHitlyApproval } from "sayso-client";

if (!resumeData) {
  const action = { name: "send_refund", args: inputData };
  await notifyHitlyApproval({ action }, { runId, workflowId: "refund", stepId: "pay" });
  return suspend({});
}"""
    fields = MastraFields
    settings = ServerSettings
    aliases = frozenset({"suspend_payload"})

    def read(self, fields: MastraFields, settings: ServerSettings) -> Reading:
        if fields.is_agent:
            required(fields.agent_id, "agentId", "for an agent")
        else:
            required(fields.workflow_id, "workflowId", "for a workflow (for an agent, send agentId)")
            required(fields.step_id, "stepId", "for a workflow")
        url = required(fields.mastra_base_url or settings.base_url, "mastraBaseUrl", "when the project has no baseUrl")
        return Reading(
            fields.run_id,
            fields.step_id,
            ("mastraBaseUrl", url),
            _build_defaults(fields),
            pause_key=[fields.tool_call_id] if fields.tool_call_id else None,
            group=[fields.run_id, fields.agent_id if fields.is_agent else fields.step_id],
            details={
                "Workflow": fields.workflow_name or fields.workflow_id,
                "Agent name": fields.agent_name,
                "Step name": fields.step_name,
                "Tool call": fields.tool_call_id,
                "Thread": fields.thread_id,
                "Resource": fields.resource_id,
            },
        )

    def resume_data(self, approval: Approval, answer: ResumePayload, fields: MastraFields) -> JsonObject:
        return build_resume_data(answer)

    async def resume(self, call: MastraResumeRequest) -> Result:
        return await (resume_agent if call.fields.is_agent else resume_workflow)(call, Server.of_run(call))

    async def probe(self, settings: ServerSettings, outbound: OutboundHttpClient) -> None:
        response = await Server.from_settings(settings, outbound).send("GET", "/api/workflows")
        if not response.ok:
            raise ResumeError(judge(response))


def _build_defaults(fields: MastraFields) -> JsonObject:
    payload = fields.suspend_payload or {}
    texts = (payload.get("contextMarkdown"), payload.get("reason"))
    return {
        "action": {"name": fields.tool_name or fields.step_id or fields.agent_id, "args": payload},
        "contextMarkdown": next((text for text in texts if isinstance(text, str) and text), None),
        "externalUrls": payload.get("externalUrls"),
        "attachments": payload.get("attachments"),
    }
