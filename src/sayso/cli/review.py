"""The commands that authenticate with a personal token: `sayso inbox`, `show`, `decide`, `revoke` and `grants`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from sayso.cli.options import ArgOption, ArgsFileOption, JsonOption, UrlOption
from sayso.cli.terminal import exit_2_on_errors, get_personal_token
from sayso.cli.tool_definitions import describe_tool, require_seen_definition
from sayso.protocol.invisible import escape_line, format_json, split_lines

if TYPE_CHECKING:
    from sayso.client import Sayso

_SHORT_HASH_LENGTH = 16


@contextmanager
def _open_client(url: str | None) -> Iterator["Sayso"]:
    from sayso.client import Sayso

    with exit_2_on_errors(), Sayso(url, get_personal_token(), retry_seconds=0) as client:
        yield client


def _send_approval_request(
    client: "Sayso", approval_id: str, body: dict[str, Any] | None = None, route: str = "/decide"
) -> dict[str, Any]:
    """GET the approval or, with a `body`, POST it to `route`. `approval_id` may also be a review URL."""
    from sayso.client.operations import ApiRequest, build_approval_path

    approval_id = approval_id.strip().partition("?")[0].rpartition("/")[2]
    request = (
        ApiRequest("POST", build_approval_path(approval_id, route), body=body)
        if body
        else ApiRequest("GET", build_approval_path(approval_id))
    )
    return client.transport.run(client.operations.send_request(request))


def list_approvals(
    scope: Annotated[
        str | None,
        typer.Option(
            metavar="open|closed|all",
            help="Default: open, unless a filter implies all.",
        ),
    ] = None,
    search: str = "",
    execution: Annotated[
        str, typer.Option(metavar="succeeded|failed|unknown", help="Only approved actions with this result.")
    ] = "",
    run_id: Annotated[str, typer.Option("--run", metavar="RUN_ID", help="Only the approvals of this run.")] = "",
    agent: Annotated[str, typer.Option(metavar="AGENT_ID")] = "",
    system: Annotated[str, typer.Option(metavar="SYSTEM_ID")] = "",
    action: Annotated[str, typer.Option(metavar="NAME")] = "",
    reviewer: Annotated[str, typer.Option(metavar="EMAIL|USER_ID")] = "",
    outcome: Annotated[str, typer.Option(help="A decision, approved, revoked, succeeded or failed.")] = "",
    start: Annotated[str, typer.Option("--from", metavar="DATE", help="Such as 2026-12-01 or '1 Dec 2026'.")] = "",
    end: Annotated[str, typer.Option("--to", metavar="DATE", help="The last day, inclusive.")] = "",
    period: Annotated[str, typer.Option(help="Sets --from and --to, such as 'last month'.")] = "",
    time_zone: Annotated[str, typer.Option(metavar="ZONE", help="Such as Europe/Berlin. The default is UTC.")] = "",
    limit: Annotated[int, typer.Option(min=1)] = 50,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """List approvals, newest first. Requires SAYSO_TOKEN."""
    parameters = {"execution": execution, "runId": run_id, "reviewer": reviewer, "outcome": outcome}
    parameters |= {"from": start, "to": end, "period": period}
    parameters["scope"] = scope or ("all" if any(parameters.values()) else "open")
    parameters |= {"q": search, "agentId": agent, "systemId": system, "action": action, "timeZone": time_zone}
    with _open_client(url) as client:
        response = client.transport.run(client.operations.query_inbox(parameters, limit))
    if (bounds := response.get("period")) and not as_json:
        description = f"from {bounds['start'] or 'the start'} until {bounds['end'] or 'now'}"
        print(escape_line(f"Period: {description}, with dates read in {bounds['timeZone']}."), file=sys.stderr)
    lines = map(_format_list_row, response["items"])
    print(format_json(response) if as_json else "\n".join(lines) or "No approvals match.")


def _format_list_row(approval: dict[str, Any]) -> str:
    execution = approval.get("execution")
    qualifier = execution["status"] if execution else approval.get("hold")
    status = f"{approval['status']}:{qualifier}" if qualifier else approval["status"]
    columns = (approval["id"], status, approval["createdAt"], approval["projectName"], approval["actionName"])
    return "  ".join(map(escape_line, columns))


def show_approval(approval_id: str, url: UrlOption = None, as_json: JsonOption = False) -> None:
    """Show one approval. Requires SAYSO_TOKEN."""
    with _open_client(url) as client:
        approval = _send_approval_request(client, approval_id)
    print(format_json(approval) if as_json else "\n".join(map(escape_line, _describe_approval(approval))))


def _format_decider(decision: dict[str, Any]) -> str:
    return " for ".join(decision[key]["display"] for key in ("decidedBy", "onBehalfOf") if key in decision)


def _describe_approval(approval: dict[str, Any]) -> Iterator[str]:
    from sayso.cli.answers import describe_question
    from sayso.cli.edits import describe_nested_changes
    from sayso.protocol.diffs.plain_text import describe_arg_diffs, describe_edit_diffs

    envelope = approval["envelope"]
    yield "{actionName} in {projectName}: {status}, expires {expiresAt}".format_map(approval)
    yield from (f"  {name}: {format_json(value)}" for name, value in _get_proposed_args(approval).items())
    yield from describe_arg_diffs(_get_proposed_args(approval), envelope.get("display"), approval["actionName"])
    if approval["status"] == "pending" and (edit_hash := _get_edit_hash(approval)):
        yield f"A reviewer has changed these args. To agree, decide with --seen {edit_hash[:_SHORT_HASH_LENGTH]}"
        yield from describe_nested_changes(envelope, _get_proposed_args(approval))
        yield from describe_edit_diffs(envelope["action"]["args"], _get_proposed_args(approval))
    yield from describe_tool(approval)
    if approval["runId"] not in ("", approval["id"]):
        yield f"Run: {format_json(approval['runId'])}"
    yield from (f"> {line}" for line in split_lines(envelope.get("contextMarkdown", "")))
    for label, name in (("Risk", "riskTier"), ("Editable", "editableFields")):
        if envelope.get(name):
            yield f"{label}: {format_json(envelope[name])}"
    if approval["votesNeeded"]:
        yield from describe_question(envelope)
    if approval["votesNeeded"] and approval["votes"]:
        voter_names = ", ".join(map(_format_decider, approval["votes"]))
        yield f"Voted: {voter_names}. Votes still needed: {approval['votesNeeded']}"
    for decision in approval["decisions"]:
        yield f"{decision['decision']} by {_format_decider(decision)}"
        for name in ("delta", "reason", "response", "grant"):
            if name in decision:
                key = "responseData" if name == "response" and "responseData" in decision else name
                yield f"  {key}: {format_json(decision[key])}"
        yield from describe_nested_changes(envelope, decision.get("delta", {}))
        yield from describe_edit_diffs(envelope["action"]["args"], decision.get("delta", {}))
    if execution := approval.get("execution"):
        yield f"Execution: {execution['status']}"
        yield from (f"  {name}: {format_json(execution[name])}" for name in ("summary", "url") if name in execution)
    yield from _describe_warnings(approval)
    yield from filter(None, (approval["resumeError"], approval["evidenceError"]))


def _describe_warnings(approval: dict[str, Any]) -> Iterator[str]:
    usability, is_undecided = approval["usability"], approval["votesNeeded"] > 0
    if approval["erased"]:
        yield "Its content has been erased."
    if is_undecided and approval["ruleRemark"]:
        yield approval["ruleRemark"]
    if is_undecided and approval.get("passkeyRequired"):
        yield "It can be accepted only on its page, with a passkey."
    if is_undecided and approval["restored"]:
        yield "It was restored from a backup, and may have been decided and carried out since."
    if usability == "revoked" and approval["status"] == "decided":
        yield "Approval: revoked too late. A call that was under way has reached the agent."
    elif usability in ("usable", "recording", "paused", "unconfirmed") and approval["usableUntil"]:
        yield f"Approval: {usability}, valid until {approval['usableUntil']}"
    elif usability in ("revoked", "consumed") or (usability == "expired" and approval["canCancel"]):
        yield f"Approval: {usability}"


def _get_edit_hash(approval: dict[str, Any]) -> str | None:
    return next((vote["final_sha256"] for vote in approval["votes"] if "editedArgs" in vote), None)


def _get_proposed_args(approval: dict[str, Any]) -> dict[str, Any]:
    """Return the args to decide on: a previous voter's edit under a quorum, or else the requested args."""
    edits = (vote["editedArgs"] for vote in approval["votes"] if "editedArgs" in vote)
    args: dict[str, Any] = next(edits, approval["envelope"]["action"]["args"])
    return args


def decide_approval(
    approval_id: str,
    decision: Annotated[str, typer.Argument(metavar="accept|edit|reject|respond|ignore|cancel")],
    arg_pairs: ArgOption = None,
    args_file: ArgsFileOption = None,
    row_paths: Annotated[
        list[str] | None,
        typer.Option("--remove-row", metavar="PATH", help="Remove a row of an editable list, such as lines.0."),
    ] = None,
    reason: Annotated[str | None, typer.Option(help="A message for the agent.")] = None,
    response: Annotated[str | None, typer.Option(help="The response text, for the decision respond.")] = None,
    answer_texts: Annotated[
        list[str] | None,
        typer.Option("--answer", metavar="[NAME=]VALUE", help="The answer to a typed question, for respond."),
    ] = None,
    seen: Annotated[
        str | None,
        typer.Option(metavar="HASH", help="The hash that `show` prints, to confirm another reviewer's edit."),
    ] = None,
    seen_definition: Annotated[
        str | None,
        typer.Option(metavar="HASH", help="The hash that `show` prints, to approve a changed tool definition."),
    ] = None,
    edit_reason: str | None = None,
    edit_reason_text: str | None = None,
    grant_match: Annotated[
        str | None,
        typer.Option("--grant", metavar="args|command|action", help="Also accept the run's later matching requests."),
    ] = None,
    grant_minutes: Annotated[
        float | None, typer.Option(help="The grant's duration: 60 by default, at most 480.")
    ] = None,
    command_prefix: Annotated[
        str | None, typer.Option(metavar="WORDS", help="The start of the commands that --grant command accepts.")
    ] = None,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Decide an approval. Pass an edit's changes with --arg, as in --arg lines.0.quantity=2. Requires SAYSO_TOKEN."""
    from sayso.cli.answers import build_answer
    from sayso.cli.args_file import read_args_file
    from sayso.cli.edits import build_edited_args
    from sayso.protocol.canonical import hash_json
    from sayso.protocol.grants import MAX_GRANT_MINUTES
    from sayso.protocol.models import normalize_case

    verdict = normalize_case(decision)
    if grant_match is None and (grant_minutes is not None or command_prefix is not None):
        raise typer.BadParameter("--grant-minutes and --command-prefix require --grant.")
    if grant_minutes is not None and not 0 < grant_minutes <= MAX_GRANT_MINUTES:
        raise typer.BadParameter(f"--grant-minutes must be above 0 and at most {MAX_GRANT_MINUTES}.")
    file_values = {} if args_file is None else read_args_file(args_file)
    with _open_client(url) as client:
        approval = _send_approval_request(client, approval_id)
        edit_hash = _get_edit_hash(approval)
        is_edit_unseen = edit_hash and normalize_case(seen) not in (edit_hash, edit_hash[:_SHORT_HASH_LENGTH])
        if is_edit_unseen and not approval["decisions"] and verdict in ("accept", "edit"):
            raise ValueError("Another reviewer edited the args. Review them with `sayso show`, then pass its --seen.")
        if verdict in ("accept", "edit"):
            require_seen_definition(approval, seen_definition)
        for option_name, value in (("--arg", arg_pairs), ("--args-file", args_file), ("--remove-row", row_paths)):
            if value and verdict != "edit":
                raise ValueError(f"{option_name} is valid only with the decision `edit`.")
        changes = build_edited_args(
            approval["envelope"], _get_proposed_args(approval), arg_pairs or [], row_paths or [], file_values
        )
        body: dict[str, Any] = {
            "decision": decision,
            "editedArgs": changes or None,
            "reason": reason,
            "response": response,
        }
        if answer_texts:
            if verdict != "respond" or response is not None:
                raise ValueError("--answer is valid only with the decision `respond`, and without --response.")
            body["responseData"] = build_answer(approval["envelope"], answer_texts)
        body |= {"editReason": edit_reason, "editReasonText": edit_reason_text}
        body["final_sha256"] = hash_json(_get_proposed_args(approval) | changes)
        if grant_match is not None:
            body["grant"] = {"match": grant_match, "minutes": grant_minutes, "commandPrefix": command_prefix}
        result = _send_approval_request(client, approval_id, body)
    delivery_error = result["resumeError"] or result.get("evidenceError") or ""
    vote_note = "Your vote is recorded, and the quorum needs more." if result["status"] == "pending" else ""
    summary = f"{result['id']} is {result['status']}. {delivery_error or vote_note}".strip()
    if "grantId" in result:
        summary += f" Created the grant {result['grantId']}."
    print(format_json(result) if as_json else escape_line(summary))


def revoke_approval(
    approval_id: Annotated[str, typer.Argument(metavar="ID")],
    reason: Annotated[str | None, typer.Option(help="A message for the agent.")] = None,
    url: UrlOption = None,
    as_json: JsonOption = False,
) -> None:
    """Revoke an unused approval or a grant, or cancel an undecided request. Requires SAYSO_TOKEN."""
    if (grant_id := approval_id.strip().lower().removeprefix("grant:")).startswith("grt_"):
        _revoke_grant(grant_id, url, as_json=as_json)
        return
    with _open_client(url) as client:
        response = _send_approval_request(client, approval_id, {"reason": reason}, "/cancel")
    print(format_json(response) if as_json else f"{response['id']} is {response['status']}.")


def _revoke_grant(grant_id: str, url: str | None, *, as_json: bool) -> None:
    from urllib.parse import quote

    from sayso.client.operations import ApiRequest

    with _open_client(url) as client:
        request = ApiRequest("DELETE", f"/grants/{quote(grant_id, safe='')}")
        response = client.transport.run(client.operations.send_request(request))
    print(format_json(response) if as_json else f"{grant_id} is revoked.")


def list_grants(url: UrlOption = None, as_json: JsonOption = False) -> None:
    """List active grants, newest first. Requires SAYSO_TOKEN."""
    from sayso.client.operations import ApiRequest

    grants: list[dict[str, Any]] = []
    query: dict[str, Any] | None = {}
    with _open_client(url) as client:
        while query is not None:
            page = client.transport.run(client.operations.send_request(ApiRequest("GET", "/grants", query)))
            grants += page["items"]
            query = {"cursor": page["nextCursor"]} if page["nextCursor"] else None
    lines = map(_format_grant_row, grants)
    print(format_json({"items": grants}) if as_json else "\n".join(lines) or "No grant is active.")


def _format_grant_row(grant: dict[str, Any]) -> str:
    match = f"command:{format_json(grant['commandPrefix'])}" if grant["commandPrefix"] else grant["match"]
    columns = (
        *(grant[name] for name in ("id", "expiresAt", "projectName", "runId", "actionName")),
        match,
        f"uses:{grant['useCount']}",
        grant["grantedBy"]["display"],
        *(["suspended"] if grant["suspended"] else []),
    )
    return "  ".join(map(escape_line, columns))
