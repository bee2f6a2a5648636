"""LangGraph: an interrupt on a thread of a LangGraph server."""

from sayso.domain.approval import Approval
from sayso.domain.attempt import Result
from sayso.origins.base import Origin, Reading, ResumeError, ResumeRequest, ServerSettings, required
from sayso.origins.langgraph.fields import LangGraphFields
from sayso.origins.langgraph.thread import API_KEY_HEADER, MIDDLEWARE_SUFFIX, ThreadResumer
from sayso.origins.server import Server, judge
from sayso.outbound.client import OutboundHttpClient
from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.interrupts import to_human_response, to_middleware_decision
from sayso.protocol.resume_payload import ResumePayload


class LangGraph(Origin[LangGraphFields, ServerSettings]):
    name = "langgraph"
    title = "LangGraph"
    snippet = """from sayso import Sayso
from sayso.client.langgraph import ask

def refund(state):
    outcome = ask(Sayso(), "send_refund", {"amount": state["amount"]})
    return {"result": send_refund(**outcome.args) if outcome.approved else outcome.message}"""
    fields = LangGraphFields
    settings = ServerSettings
    aliases = frozenset({"action_request", "description", "config"})

    def read(self, fields: LangGraphFields, settings: ServerSettings) -> Reading:
        thread_id = required(fields.thread_id or fields.run_id, "threadId")
        graph = required(fields.assistant_id or fields.graph_id, "graphId", "(or assistantId)")
        url = required(fields.deployment_url or settings.base_url, "deploymentUrl", "when the project has no baseUrl")
        if fields.call_index >= fields.call_count:
            raise InvalidFieldError("callIndex", "must be below callCount")
        return Reading(
            thread_id,
            fields.step_id,
            address=("deploymentUrl", url),
            defaults=_build_defaults(fields, graph),
            pause_key=[fields.interrupt_id, fields.call_index] if fields.interrupt_id else None,
            group=[thread_id],
            details={"Graph": graph, "Interrupt": fields.interrupt_id},
        )

    def resume_data(self, approval: Approval, answer: ResumePayload, fields: LangGraphFields) -> JsonObject:
        tool = approval.envelope.action.name
        if (approval.progress.pause_id or "").endswith(MIDDLEWARE_SUFFIX):
            return to_middleware_decision(answer, tool)
        return to_human_response(answer, tool, nested=fields.edit_format == "nested")

    async def resume(self, call: ResumeRequest[LangGraphFields, ServerSettings]) -> Result:
        return await ThreadResumer(call).resume()

    async def probe(self, settings: ServerSettings, outbound: OutboundHttpClient) -> None:
        server = Server.from_settings(settings, outbound, API_KEY_HEADER)
        response = await server.send("POST", "/assistants/search", {"limit": 1})
        if not response.ok:
            raise ResumeError(judge(response))


def _build_defaults(fields: LangGraphFields, graph: str) -> JsonObject:
    request, config = fields.action_request, fields.config
    return {
        "action": {"name": request.action or request.name or graph, "args": request.args},
        "contextMarkdown": fields.description,
        "allowedActions": {
            "accept": config.allow_accept,
            "edit": config.allow_edit,
            "respond": config.allow_respond,
            "ignore": config.allow_ignore,
            "reject": config.allow_ignore,
        },
    }
