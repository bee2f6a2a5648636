"""The generic origin: any program that posts a request, then polls or receives a callback."""

from sayso.origins.base import Id, Reading, ServerSettings, required
from sayso.origins.callback import CallbackFields, CallbackOrigin
from sayso.protocol.exact_json import JsonObject
from sayso.protocol.models import Name


class HttpFields(CallbackFields):
    run_id: Id | None = None
    execution_id: Id | None = None
    workflow_id: Id | None = None
    workflow_name: Name | None = None
    action_name: Name | None = None
    args: JsonObject | None = None


class Http(CallbackOrigin[HttpFields]):
    name = "http"
    title = "HTTP"
    snippet = """curl $SAYSO_URL/api/v1/approvals -H "Authorization: Bearer $SAYSO_API_KEY" \\
  -d '{"action": {"name": "send_refund", "args": {"orderId": "OR-123", "amount": 100}}}'"""
    fields = HttpFields
    aliases = frozenset({"action_name", "args"})

    def read(self, fields: HttpFields, settings: ServerSettings) -> Reading:
        run_id = fields.run_id or fields.execution_id
        if fields.resume_url:
            required(run_id, "runId", "(or executionId) with a resumeUrl")
        name = fields.action_name
        if name is None and run_id:
            name = fields.workflow_name or "http-approval"
        return Reading(
            run_id,
            fields.step_id,
            address=fields.address,
            group=fields.group,
            defaults={"action": {"name": name, "args": fields.args}},
            details={"Workflow": fields.workflow_name or fields.workflow_id},
        )
