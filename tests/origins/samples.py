"""The minimal run fields of a request, for each origin."""

from sayso.origins import ORIGINS
from sayso.origins.intake import read_request

URL = "http://127.0.0.1:9/origin"

ORIGIN_FIELDS_BY_PLUGIN = {
    "hermes": {"kind": "command", "runId": "run-1"},
    "http": {"runId": "run-1", "resumeUrl": URL},
    "langgraph": {"threadId": "run-1", "graphId": "refunds", "deploymentUrl": URL},
    "mastra": {"kind": "workflow", "runId": "run-1", "workflowId": "refunds", "stepId": "pay", "mastraBaseUrl": URL},
    "temporal": {"workflowId": "run-1", "address": "127.0.0.1:9"},
}

FULL_ENVELOPE = {
    "action": {"name": "send_refund", "args": {"orderId": "OR-123", "amount": 100, "coupon": None, "kind": "full"}},
    "allowedActions": {"accept": False, "reject": True, "edit": True, "respond": False, "ignore": True, "cancel": True},
    "contextMarkdown": "**Late** delivery",
    "metadata": {"ticket": 7, "nothing": None},
    "externalUrls": [{"url": "https://example.com/order", "label": "Order"}],
    "attachments": [{"name": "bill.pdf", "url": "https://example.com/bill.pdf", "contentType": "application/pdf"}],
    "resumeSchema": {"type": "object", "default": None},
    "expiresAt": "2999-01-31T17:00:00+01:00",
    "requestedBy": "ada@example.com",
    "editableFields": {
        "amount": {"type": "int", "label": "Amount", "min": 1, "max": 500},
        "kind": {"type": "enum", "options": ["full", {"value": "part", "text": "In part"}]},
    },
    "editReason": {"dropdown": {"required": True, "options": ["goodwill"]}, "text": False},
    "traceId": "trace",
    "spanId": "span",
    "agentId": "agent",
    "systemId": "system",
    "inventoryId": "inventory",
    "policyId": "policy",
    "policyRationale": "Over the limit",
    "riskTier": "high",
    "toolName": "tool",
    "display": {"orderId": {"type": "markdown"}},
    "toolDefinition": {"server": "shop", "definition": {"name": "tool"}},
    "sensitivity": ["pii"],
    "dataCategories": ["financial"],
}


def read_sample_request(name, settings=None, /, **fields):
    """Parse the origin's sample merged with `fields`. A None value removes that field."""
    origin = ORIGINS[name]
    body = {key: value for key, value in (ORIGIN_FIELDS_BY_PLUGIN[name] | fields).items() if value is not None}
    return read_request(origin, origin.settings.parse(settings or {}), body)
