"""The demo's approvals, oldest first. All data is fictional."""

from typing import NamedTuple

from sayso.protocol.exact_json import JsonObject


class Sample(NamedTuple):
    envelope: JsonObject
    report_template: str  # Formatted with the approved args.


_EMAIL = {
    "action": {
        "name": "send_email",
        "args": {
            "to": ["billing@example.com"],
            "subject": "Your invoice is overdue",
            "body": "Hello,\n\nInvoice 2041 was due 14 days ago. Could you tell us when to expect payment?\n\nAccounts",
        },
    },
    "contextMarkdown": "This is the **second** reminder. The first went out a week ago and has no reply.",
    "allowedActions": {"edit": True, "respond": True, "ignore": True},
    "editableFields": {
        "to": {"type": "array", "items": "string", "minItems": 1, "maxItems": 5, "label": "Recipients"},
        "subject": {"type": "string", "minLength": 1, "maxLength": 120, "label": "Subject"},
        "body": {"type": "string", "maxLength": 2000, "label": "Message"},
    },
    "editReason": {"dropdown": False},
    "agentId": "collections-agent",
    "riskTier": "low",
}
_DEPLOY = {
    "action": {
        "name": "deploy",
        "args": {
            "service": "checkout",
            "version": "2.14.0",
            "environment": "production",
            "trafficShare": 0.25,
            "migrations": [{"id": "0042", "change": "add index on orders.created_at", "locksTable": False}],
        },
    },
    "contextMarkdown": "All checks passed on staging.\n\n| Check | Result |\n| --- | --- |\n| Tests | 1,284 passed |\n"
    "| Error rate | 0.02% |",
    "allowedActions": {"edit": True, "respond": True},
    "editableFields": {
        "trafficShare": {"type": "float", "min": 0.05, "max": 1, "step": 0.05, "label": "Traffic share"}
    },
    "editReason": {"dropdown": {"options": ["slower_rollout", "faster_rollout"]}, "text": False},
    "agentId": "release-agent",
    "policyId": "production-changes",
    "policyRationale": "A person approves every change to production.",
    "riskTier": "high",
}
_REFUND = {
    "action": {
        "name": "send_refund",
        "args": {"orderId": "OR-123", "amount": 100, "currency": "EUR", "method": "card", "notifyCustomer": True},
    },
    "contextMarkdown": "The parcel arrived **nine days late**, and one of two lamps was broken. "
    "The customer asks for a full refund.",
    "externalUrls": [{"url": "https://example.com/orders/OR-123", "label": "Order OR-123"}],
    "allowedActions": {"edit": True, "respond": True},
    "editableFields": {
        "amount": {"type": "int", "min": 1, "max": 500, "label": "Refund amount"},
        "method": {
            "type": "enum",
            "options": [{"value": "card", "text": "Back to the card"}, {"value": "voucher", "text": "Voucher"}],
            "label": "Method",
        },
        "notifyCustomer": {"type": "bool", "label": "Tell the customer"},
    },
    "agentId": "support-agent",
    "policyId": "refunds-over-50",
    "policyRationale": "Refunds over 50 need a person.",
    "riskTier": "medium",
}

_SHELL_COMMAND = {
    "action": {
        "name": "Bash",
        "args": {"command": "npm run migrate -- --to 0042", "description": "Apply the migration"},
    },
    "contextMarkdown": "A simulated call, as `sayso hook` sends it for Claude Code, Codex or Gemini CLI.",
    "allowedActions": {"edit": True},
    "editableFields": {"command": {"type": "string", "multiline": True}},
}
_OLD_SOURCE = '''\
def list_orders(customer, page):
    """Return one page of orders."""
    if not customer.is_active:
        return []
    limit = 50
    offset = page * limit
    query = select(Order)
    query = query.filter_by(customer=customer)
    query = query.order_by(Order.id)
    return fetch(query, limit, offset)
'''
_FILE_EDIT = {
    "action": {
        "name": "Edit",
        "args": {
            "file_path": "checkout/orders.py",
            "old_string": _OLD_SOURCE,
            "new_string": _OLD_SOURCE.replace("Order.id", "Order.created_at"),
        },
    },
    "contextMarkdown": "A simulated file edit. It sorts orders by the column that the migration indexes.",
}
_MCP_TOOL_CALL = {
    "action": {"name": "git_commit", "args": {"repo_path": "/srv/checkout", "message": "Add an index on orders"}},
    "contextMarkdown": "A simulated call, as `sayso proxy` sends it for any MCP server.",
    "allowedActions": {"edit": True},
    "editableFields": {"message": {"type": "string"}},
    "toolDefinition": {
        "server": "mcp-server-git",
        "definition": {
            "name": "git_commit",
            "description": "Commits the staged changes.",
            "inputSchema": {"type": "object"},
        },
    },
}

CODING_RUN_FIELDS = {"runId": "demo-coding-run", "agentId": "claude-code"}
# A starter rule accepts this, so the run view opens with a call that has a result.
READ_ONLY_COMMAND = {"action": {"name": "Bash", "args": {"command": "ls"}}}
CODING_SAMPLES = [
    Sample(_FILE_EDIT | CODING_RUN_FIELDS, "edited {file_path}."),
    Sample(_SHELL_COMMAND | CODING_RUN_FIELDS, "ran {command!r}."),
    Sample(_MCP_TOOL_CALL | CODING_RUN_FIELDS, "committed {message!r}."),
]
APPLICATION_SAMPLES = [
    Sample(_EMAIL, "sent the email {subject!r}."),
    Sample(_DEPLOY, "deployed {service} {version} to {trafficShare:.0%} of the traffic."),
    Sample(_REFUND, "refunded {amount} {currency} for order {orderId}."),
]
