"""The CSV row of a decision, derived from its chain's events, for the exports and for the verifier."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence

from sayso.protocol.envelope import APPROVING
from sayso.protocol.exact_json import JsonObject, dumps

type DecisionRow = dict[str, str]  # By column, before formula escaping.

# Programs read the released columns by index, so new ones are appended.
COLUMNS = (
    *("approval_id", "status", "action", "requested_at"),
    *("decision", "decided_at", "decided_by", "decided_by_id", "channel"),
    *("args", "changes"),
    *("final_sha256", "reason", "response", "edit_reason", "edit_reason_text"),
    *("agent_id", "policy_id", "risk_tier", "run_id"),
    *("execution", "execution_summary", "execution_url"),
    *("project_id", "system_id", "rule", "rule_version", "key_id", "key_name"),
    *("on_behalf_of", "on_behalf_of_id", "signed_by_id", "passkey_id"),
    *("grant_id", "grant_approval_id", "grant_user_id", "used_at", "revoked_at", "revoked_by"),
    *("redacted", "erased"),
)
# The columns that can contain a secret. `redacted` lists those of a row whose text differs from the evidence.
REDACTABLE_COLUMNS = (
    *("action", "args", "changes", "reason", "response", "edit_reason_text"),
    *("agent_id", "run_id", "execution_summary", "execution_url"),
)
# The columns whose values an erasure removes. They are empty if `erased` is "true".
ERASABLE_COLUMNS = (
    *("args", "changes", "reason", "response", "edit_reason", "edit_reason_text"),
    *("agent_id", "policy_id", "risk_tier", "run_id", "execution_summary", "execution_url", "system_id"),
    *("grant_id", "grant_approval_id", "grant_user_id"),
)

_FORMULA_START_PATTERN = re.compile(r'(?:^|(?<=[;\t\r\n]))(?=[ "\xa0\u3000]*+[-+=@\uff0d\uff0b\uff1d\uff20])')
_STATUS_BY_EVENT_TYPE = {
    "decided": "decided",
    "resumed": "decided",
    "resume_failed": "failed_resume",
    "cancelled": "cancelled",
}


def build_row(events: Sequence[JsonObject]) -> DecisionRow | None:
    """Return the row of one chain, or None if it has no decision.

    `events` are in `seq` order and start with `requested`. Omit those after a period to get the row as of its end.
    """
    latest_events = {event["event_type"]: event for event in events}
    if (decided := latest_events.get("decided")) is None:
        return None
    action, oversight = decided["action"], decided["oversight"]
    votes = _list_deciding_votes(oversight, events)
    represented_users = [vote["onBehalfOf"] for vote in votes if "onBehalfOf" in vote]
    signed_votes = [vote for vote in votes if "passkey" in vote]
    execution = latest_events.get("executed", {}).get("execution", {})
    key, grant, policy = decided.get("projectKey", {}), oversight.get("grant", {}), decided.get("policy", {})
    routing = decided.get("routing", {})
    is_approved = oversight["decision"] in APPROVING
    revocation = latest_events.get("cancelled") if is_approved else None
    use_times = (event["occurred_at"] for event in events if event["event_type"] in ("resumed", "consumed"))
    cells = {
        "approval_id": decided["approval_id"],
        "status": next(filter(None, (_STATUS_BY_EVENT_TYPE.get(event["event_type"]) for event in reversed(events)))),
        "action": action["name"],
        "requested_at": events[0]["occurred_at"],
        "decision": oversight["decision"],
        "decided_at": oversight["decided_at"],
        "decided_by": " for ".join(
            oversight[name]["display"] for name in ("decidedBy", "onBehalfOf") if name in oversight
        ),
        "decided_by_id": oversight["decidedBy"]["id"],
        "channel": oversight["client"]["channel"],
        "args": dumps(action["args"]).decode(),
        "changes": dumps(action["delta"]).decode() if action.get("delta") else None,
        "final_sha256": action.get("final_sha256"),
        **{name: oversight.get(name) for name in ("reason", "response", "edit_reason", "edit_reason_text")},
        "agent_id": decided.get("agent", {}).get("agentId"),
        "policy_id": policy.get("policyId"),
        "risk_tier": policy.get("riskTier"),
        "run_id": decided["origin"].get("runId"),
        "execution": execution.get("status"),
        "execution_summary": execution.get("summary"),
        "execution_url": execution.get("url"),
        "project_id": decided["origin"]["projectId"],
        "system_id": decided.get("system", {}).get("systemId"),
        "rule": routing.get("rule"),
        "rule_version": routing.get("rulesVersion"),
        "key_id": key.get("id"),
        "key_name": key.get("name"),
        "on_behalf_of": " and ".join(user["display"] for user in represented_users),
        "on_behalf_of_id": ",".join(user["id"] for user in represented_users),
        "signed_by_id": ",".join(vote["decidedBy"]["id"] for vote in signed_votes),
        "passkey_id": ",".join(vote["passkey"]["credentialId"] for vote in signed_votes),
        "grant_id": grant.get("id"),
        "grant_approval_id": grant.get("approvalId"),
        "grant_user_id": grant.get("userId"),
        "used_at": next(use_times, None) if is_approved else None,
        "revoked_at": revocation and revocation["occurred_at"],
        "revoked_by": revocation and revocation["oversight"]["decidedBy"]["display"],
    }
    return {column: str(cells.get(column) or "") for column in COLUMNS}


def _list_deciding_votes(oversight: JsonObject, events: Sequence[JsonObject]) -> list[JsonObject]:
    """Return the `oversight` of each vote that the decision consists of. A summary of votes has no signature itself."""
    votes = [event["oversight"] for event in events if event["event_type"] == "voted"]
    if not votes or oversight["decision"] not in APPROVING or "passkey" in oversight:
        return [oversight]
    latest_votes = {vote["decidedBy"]["id"]: vote for vote in votes}
    voter_ids = oversight["decidedBy"]["id"].split(",")
    return [latest_votes[voter_id] for voter_id in voter_ids if voter_id in latest_votes] or [oversight]


def list_mismatched_columns(expected: DecisionRow, cells: Mapping[str, str]) -> list[str]:
    """Return the columns in which the CSV's `cells` contradict `expected`, the row that the evidence determines.

    The evidence does not determine a redacted or erased cell, the rule of an event from before `routing`, or whether
    the client of a used approval was going to report a result. Only the manifest's signature covers those.
    """
    redacted_columns = cells["redacted"].split()
    exempt_columns = {column for column in redacted_columns if column in REDACTABLE_COLUMNS and "⟦" in cells[column]}
    if len(exempt_columns) == len(redacted_columns):
        exempt_columns.add("redacted")
    if cells["erased"] == "true":
        exempt_columns |= {"erased", *(column for column in ERASABLE_COLUMNS if not cells[column])}
    if not expected["rule_version"]:
        exempt_columns |= {"rule", "rule_version"}
    if cells["execution"] == "unknown" and expected["used_at"] and not expected["execution"]:
        exempt_columns.add("execution")
    return [
        column
        for column in COLUMNS
        if column not in exempt_columns and cells[column] != escape_formula(expected[column])
    ]


def encode_header() -> bytes:
    return codecs.BOM_UTF8 + _encode_lines([COLUMNS])  # Without the BOM, Excel assumes a legacy code page.


def encode_rows(rows: Iterable[DecisionRow]) -> bytes:
    return _encode_lines([row[column] for column in COLUMNS] for row in rows)


def _encode_lines(lines: Iterable[Sequence[str]]) -> bytes:
    buffer = io.StringIO()
    csv.writer(buffer, quoting=csv.QUOTE_ALL).writerows(map(escape_formula, cells) for cells in lines)
    return buffer.getvalue().encode()


def escape_formula(cell: str) -> str:
    """Insert an apostrophe before each character that could start a spreadsheet formula.

    In locales whose list separator is a semicolon, a spreadsheet ignores the CSV quotes and starts a cell at each
    semicolon, tab and line break, so those positions are escaped too.
    """
    return cell and _FORMULA_START_PATTERN.sub("'", cell.replace("\0", "\ufffd"))
