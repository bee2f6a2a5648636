"""A guarded call when its process is killed, its responses are lost, or the server goes away."""

import asyncio
import signal
import subprocess
import sys
from contextlib import contextmanager

import anyio
import pytest

from harness.instance import assert_json_response, build_environment
from harness.waiting import wait_until
from sayso import NotApproved, Sayso
from sayso.client.http_transport import HttpTransport
from sayso.client.operations import ApiResponse

AGENT = """
import sys, threading, time
from sayso import NotApproved, Sayso

mode = sys.argv[1]

@Sayso().requires_approval(**({"idempotency_key": lambda name: name} if "keyed" in mode else {}))
def migrate(name):
    print("executing", flush=True)
    time.sleep(60 if "hang" in mode else 0)

try:
    if "thread" in mode:
        threading.Thread(target=migrate, args=["users"]).start()
    elif "langchain" in mode:
        from sayso.client.langchain import Approvals
        from tests.client.frameworks_langchain import StructuredTool, build_agent

        tool = StructuredTool.from_function(migrate.__wrapped__, description="Migrate a table.")
        calls = [("migrate", {"name": "users"})]
        build_agent([tool], [Approvals(Sayso(), {"migrate": {}})], *calls).invoke({"messages": ["Start"]})
    else:
        migrate("users")
    if "stay" in mode:
        print("done", flush=True)
        while True:  # Python misses a signal that arrives just before a sleep, until that sleep ends.
            time.sleep(0.05)
except NotApproved as error:
    print(error)
"""


@pytest.fixture
def start_agent(settings):
    @contextmanager
    def start_process(mode):
        command, environment = (
            [sys.executable, "-c", AGENT, mode],
            build_environment(**settings, LANGSMITH_TRACING="false"),
        )
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield process
            finally:
                process.kill()

    return start_process


@pytest.fixture
def accept_all(project):
    project.set_rules(("true", {"decide": "accept"}))


def wait_for_only_approval(project):
    [approval] = wait_until(lambda: assert_json_response(project.get("/inbox"))["items"], 60)
    return approval["id"]


class FaultyTransport(HttpTransport):
    """Passes each real response to `alter`, which can replace it or raise."""

    def __init__(self, project, alter=lambda request, response: response):
        super().__init__(project.instance.url, project.secret)
        self.alter, self.paths = alter, []

    def send(self, request):
        self.paths.append(request.path)
        return self.alter(request, super().send(request))


@pytest.mark.usefixtures("accept_all")
def test_agent_killed_after_consume_leaves_unknown_outcome_and_does_not_act_again(project, start_agent):
    with start_agent("keyed hang") as agent:
        assert agent.stdout.readline() == "executing\n"
    approval_id = wait_for_only_approval(project)
    with start_agent("keyed") as agent:
        assert agent.stdout.read() == (
            "This was already approved and used, so it did not run again. The outcome of that execution is unknown.\n"
        )
    assert project.poll(approval_id)["execution"] == {"status": "unknown"}
    page = project.instance.open_session(project.instance.owner.email).get(f"/inbox/{approval_id}")
    assert "outcome unknown" in page.text.lower()


def test_agent_killed_while_waiting_executes_after_restart(project, owner, start_agent):
    with start_agent("keyed"):
        approval_id = wait_for_only_approval(project)
    owner.decide(approval_id)
    with start_agent("keyed") as agent:
        assert (agent.stdout.read(), agent.wait()) == ("executing\n", 0)
    assert project.poll(approval_id)["execution"] == {"status": "succeeded"}


@pytest.mark.parametrize(
    ("mode", "signal_number", "expected_status"),
    [
        ("", signal.SIGTERM, "cancelled"),
        ("", signal.SIGINT, "cancelled"),
        ("langchain", signal.SIGINT, "cancelled"),
        ("thread", signal.SIGHUP, "cancelled"),
        ("keyed", signal.SIGTERM, "pending"),
    ],
)
def test_signal_withdraws_request_and_still_ends_process(project, start_agent, mode, signal_number, expected_status):
    with start_agent(mode) as agent:
        approval_id = wait_for_only_approval(project)
        agent.send_signal(signal_number)
        assert agent.wait(30) == -signal_number
    assert project.poll(approval_id)["status"] == expected_status


@pytest.mark.usefixtures("accept_all")
def test_sigterm_flushes_pending_result(project, start_agent):
    with start_agent("stay") as agent:
        assert [agent.stdout.readline() for _ in range(2)] == ["executing\n", "done\n"]
        agent.terminate()
        agent.wait(30)
    assert project.poll(wait_for_only_approval(project))["execution"] == {"status": "succeeded"}


def test_anyio_cancel_scope_withdraws_request(client, project):
    async def run_scenario():
        async with anyio.create_task_group() as group:
            group.start_soon(client.requires_approval(name="pay")(anyio.sleep_forever))
            approval_id = await asyncio.to_thread(wait_for_only_approval, project)
            group.cancel_scope.cancel()
        return approval_id

    assert project.poll(asyncio.run(run_scenario()))["status"] == "cancelled"


@pytest.mark.usefixtures("accept_all")
def test_call_accepted_by_rule_takes_one_request_that_is_committed_before_execution(project):
    transport = FaultyTransport(project)

    @Sayso(transport=transport).requires_approval
    def read_record():
        return list(transport.paths), project.poll(wait_for_only_approval(project))

    paths, poll = read_record()
    assert (paths, poll["consumed"], poll["execution"]) == (["/approvals"], True, {"status": "unknown"})


@pytest.mark.usefixtures("accept_all")
def test_lost_responses_are_retried_and_function_runs_once(project):
    def lose_first_response(request, response):
        return ApiResponse(0, {"error": "reset"}) if transport.paths.count(request.path) == 1 else response

    transport, executions = FaultyTransport(project, lose_first_response), []
    with Sayso(transport=transport) as client:
        client.requires_approval(name="pay")(lambda: executions.append(1))()
    assert (executions, len(transport.paths)) == ([1], 4)
    assert project.poll(wait_for_only_approval(project))["execution"] == {"status": "succeeded"}


@pytest.mark.parametrize("options", [{}, {"idempotency_key": lambda: "key"}])
@pytest.mark.usefixtures("accept_all")
def test_interrupt_after_server_consumed_records_that_function_did_not_run(project, options):
    def interrupt_first_request(request, response):
        if len(transport.paths) == 1:
            raise KeyboardInterrupt
        return response

    transport = FaultyTransport(project, interrupt_first_request)
    with pytest.raises(KeyboardInterrupt):
        Sayso(transport=transport).requires_approval(name="pay", **options)(lambda: pytest.fail("It must not run."))()
    execution = project.poll(wait_for_only_approval(project))["execution"]
    assert execution == {"status": "failed", "summary": "Not executed: the caller was stopped first."}


def test_result_is_sent_after_server_outage_without_failing_action(isolated_server):
    project = isolated_server.create_project()
    project.set_rules(("true", {"decide": "accept"}))
    with Sayso(isolated_server.url, project.secret) as client:

        @client.requires_approval(summary=lambda row_count: f"{row_count} rows")
        def migrate():
            isolated_server.kill()
            return 7

        assert (migrate(), client.flush(0.2)) == (7, False)
        isolated_server.start()
        assert client.flush(30)
    assert project.poll(wait_for_only_approval(project))["execution"] == {"status": "succeeded", "summary": "7 rows"}


@pytest.mark.usefixtures("accept_all")
def test_generator_reports_its_result_when_it_ends(client, project):
    @client.requires_approval
    def export_rows():
        yield 1
        raise OSError("secret detail")

    rows, approval_id = export_rows(), wait_for_only_approval(project)
    assert (next(rows), client.flush(), project.poll(approval_id)["execution"]) == (1, True, {"status": "unknown"})
    with pytest.raises(OSError, match="secret detail"):
        next(rows)
    client.flush()
    assert project.poll(approval_id)["execution"] == {"status": "failed", "summary": "OSError"}


@pytest.mark.usefixtures("accept_all")
def test_refusal_raised_inside_function_is_not_explained_as_its_own(client, project):
    @client.requires_approval(tell_model=True)
    def run_outer():
        raise NotApproved(client.get(wait_for_only_approval(project)))

    with pytest.raises(NotApproved):
        run_outer()


@pytest.mark.usefixtures("accept_all")
def test_every_result_of_many_calls_is_recorded_with_bounded_summary(client, project):
    guarded = client.requires_approval(name="pay", summary=lambda text: text)(lambda text: text + "\ud800" + "x" * 3000)
    for index in range(30):
        guarded(str(index))
    assert client.flush(30)
    executions = [project.poll(approval["id"])["execution"] for approval in client.list("all")]
    assert sorted(int(execution["summary"].partition("?")[0]) for execution in executions) == list(range(30))
