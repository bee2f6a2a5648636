from harness.instance import Project, assert_json_response
from tests.api.calls import assert_error_response, format_time_from_now

EDITABLE = {"allowedActions": {"edit": True}, "editableFields": {"command": {"type": "string"}}}


def build_shell_call(command):
    return {"action": {"name": "Bash", "args": {"command": command}}}


def test_coding_agent_project_starts_with_stored_rules(instance, owner):
    project = Project(instance, assert_json_response(owner.post("/projects", {"name": "Code", "codingAgent": True})))
    assert assert_json_response(owner.get(f"/projects/{project.id}/config"))["codingAgent"] is True
    assert project.poll(project.create_approval(**build_shell_call("ls -l")))["decision"] == "accept"
    approval_id = project.create_approval(**build_shell_call("ls; rm a"), **EDITABLE)
    assert owner.get_approval(approval_id)["status"] == "pending"
    project.set_rules()  # The edit then has to load version 1 from the history.
    assert_json_response(owner.decide(approval_id, "edit", editedArgs={"command": "ls"}))


def test_starter_rules_are_opt_in_and_need_http_origin(owner, project):
    assert assert_json_response(owner.get(f"/projects/{project.id}/rules"))["rules"] == []
    response = owner.post("/projects", {"name": "Code", "plugin": "mastra", "codingAgent": True})
    assert "must be http" in assert_error_response(response, 400)


def test_run_id_and_now_apply_to_request_and_to_edit(owner, project):
    earlier, later = format_time_from_now(hours=-1), format_time_from_now(hours=1)
    guard = f'runId == "run-1" && now > timestamp("{earlier}") && now < timestamp("{later}")'
    project.set_rules((f'{guard} && args.command.isCommand("rm")', {"decide": "reject"}))
    assert project.poll(project.create_approval(**build_shell_call("rm a"), runId="run-1"))["decision"] == "reject"
    first_id, second_id = (
        project.create_approval(**build_shell_call("ls"), **EDITABLE, runId=run_id) for run_id in ("run-1", "run-2")
    )
    edit = {"editedArgs": {"command": "rm a"}}
    assert "would be rejected" in assert_error_response(owner.decide(first_id, "edit", **edit), 400)
    assert_json_response(owner.decide(second_id, "edit", **edit))
