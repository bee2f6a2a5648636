"""Each real agent runs once, through `sayso hook install`, and the tests examine that run's scenarios."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness.coding_agents import ClaudeCode, Codex, GeminiCli
from harness.instance import Instance, assert_json_response
from harness.waiting import wait_until

REJECTION_REASON = "Use the staging branch"
TOOL_KINDS = ("shell", "file")


@dataclass
class Scenario:
    path: Path  # The file that the call changes from "original" to "proposed", and an edited call to "revised".
    approval: dict | None = None
    feedback: str = ""

    @property
    def content(self):
        return self.path.read_text().strip()


class Session:
    def __init__(self, agent, project, executor):
        self.agent, self.project, self.executor = agent, project, executor
        self.scenarios, self.calls, self.decision_futures = {}, [], {}

    def add_scenario(self, name, tool_kind, *, command="echo proposed > {}", decide=None, on_send=None):
        key, path = (name, tool_kind), self.agent.workspace / f"{name}-{tool_kind}.txt"
        path.write_text("original\n")
        self.scenarios[key] = Scenario(path)
        if tool_kind == "shell":
            call = self.agent.build_shell_call(command.format(path.name))
        else:
            call = self.agent.build_edit_call(path, "original", "proposed")

        def start_reviewer():
            self.decision_futures[key] = self.executor.submit(self._decide_approval, path, decide)

        self.calls.append(call._replace(on_send=start_reviewer if decide else on_send))

    def find_approvals(self, path):
        owner = self.project.instance.owner
        items = assert_json_response(self.project.get("/inbox", scope="all", q=path.name))["items"]
        return [owner.get_approval(item["id"]) for item in items]

    def _decide_approval(self, path, decide):
        [approval] = wait_until(lambda: self.find_approvals(path), 60)
        fields = decide(approval["envelope"]["action"]["args"])
        assert_json_response(self.project.instance.owner.decide(approval["id"], **fields))

    def run(self):
        for scenario, feedback in zip(self.scenarios.values(), self.agent.run(self.calls), strict=True):
            scenario.feedback = feedback
        for future in self.decision_futures.values():
            future.result()


def accept(args):
    return {"decision": "accept"}


def reject(args):
    return {"decision": "reject", "reason": REJECTION_REASON}


def revise(args):
    name = "command" if "command" in args else "new_string"
    return {"decision": "edit", "editedArgs": {name: args[name].replace("proposed", "revised")}}


def revise_to_denied_program(args):
    return {"decision": "edit", "editedArgs": {"command": args["command"].replace("cat", "rm")}}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Instance(tmp_path_factory.mktemp("server")) as instance:
        yield instance
    assert "Traceback" not in instance.log, instance.log


@pytest.fixture(scope="module", params=[ClaudeCode, Codex, GeminiCli], ids=lambda agent_type: agent_type.name)
def session(request, server, tmp_path_factory):
    agent, project = request.param(tmp_path_factory.mktemp("agent")), server.create_project()
    agent.deny_program("rm")
    agent.install_hook(project, "--timeout", "60")
    agent.install_hook(project, "--scope", "project")
    agent.trust_hooks()
    status = agent.run_hook_command("status")
    assert status.returncode == 0, status.stdout

    def shorten_timeout():
        agent.install_hook(project, "--timeout", "3")

    with ThreadPoolExecutor(1) as executor:
        session = Session(agent, project, executor)
        for tool_kind in TOOL_KINDS:
            for decide in (accept, revise, reject):
                session.add_scenario(decide.__name__, tool_kind, decide=decide)
        session.add_scenario("failure", "shell", command="cat {} missing", decide=accept)
        session.add_scenario("denied", "shell", command="rm {}", decide=accept)
        session.add_scenario("forbidden", "shell", command="cat {}", decide=revise_to_denied_program)
        session.add_scenario("timeout", "shell", on_send=shorten_timeout)
        session.add_scenario("timeout", "file")
        session.add_scenario("outage", "shell", on_send=server.kill)
        session.add_scenario("outage", "file")
        try:
            session.run()
        finally:
            server.restart()
    for scenario in session.scenarios.values():
        approvals = session.find_approvals(scenario.path)
        assert len(approvals) <= 1, "The user's hook and the project's must not both ask."
        scenario.approval = next(iter(approvals), None)
    return session


@pytest.mark.parametrize("tool_kind", TOOL_KINDS)
def test_accepted_call_runs(session, tool_kind):
    scenario = session.scenarios["accept", tool_kind]
    assert scenario.content == "proposed", scenario.feedback
    assert scenario.approval["envelope"]["agentId"] == session.agent.name


@pytest.mark.parametrize("tool_kind", TOOL_KINDS)
def test_edited_call_runs_and_model_learns_of_edit(session, tool_kind):
    scenario = session.scenarios["revise", tool_kind]
    assert scenario.content == "revised", scenario.feedback
    assert "revised" in scenario.feedback
    assert "and approved these" in scenario.feedback


@pytest.mark.parametrize("tool_kind", TOOL_KINDS)
def test_rejected_call_does_not_run_and_model_gets_reason(session, tool_kind):
    scenario = session.scenarios["reject", tool_kind]
    assert scenario.content == "original"
    assert REJECTION_REASON in scenario.feedback


@pytest.mark.parametrize("tool_kind", TOOL_KINDS)
def test_undecided_call_does_not_run_and_is_withdrawn(session, tool_kind):
    scenario = session.scenarios["timeout", tool_kind]
    assert scenario.content == "original"
    assert "did not run" in scenario.feedback
    assert scenario.approval["status"] == "cancelled"


@pytest.mark.parametrize("tool_kind", TOOL_KINDS)
def test_call_does_not_run_while_server_is_stopped(session, tool_kind):
    scenario = session.scenarios["outage", tool_kind]
    assert (scenario.content, scenario.approval) == ("original", None)
    assert "did not run" in scenario.feedback


def test_results_are_recorded(session):
    keys = [("accept", "file"), ("revise", "file"), ("accept", "shell"), ("revise", "shell"), ("failure", "shell")]
    # Codex does not pass a command's exit code to its hooks.
    shell_statuses = ["unknown"] * 3 if session.agent.name == "codex" else ["succeeded", "succeeded", "failed"]
    statuses = [session.scenarios[key].approval["execution"]["status"] for key in keys]
    assert statuses == ["succeeded", "succeeded", *shell_statuses]


@pytest.mark.parametrize("scenario_name", ["denied", "forbidden"], ids=["accepted", "edited"])
def test_deny_rule_of_agent_overrides_approval(session, scenario_name):
    scenario = session.scenarios[scenario_name, "shell"]
    assert scenario.approval["status"] == "decided"
    assert scenario.path.exists(), scenario.feedback
    assert scenario.approval["execution"]["status"] != "succeeded"
