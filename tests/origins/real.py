"""Real origin servers. Each runs its example's code and has its own Sayso server."""

import json
import re
import secrets
import shutil
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx

from harness.instance import Instance, assert_json_response
from harness.processes import Process
from harness.programs import CHECKOUT, get_tool_directory
from harness.waiting import find_free_port, wait_until

WORKFLOW_DIRECTORY = Path(__file__).with_name("runs")
LANGGRAPH_GRAPHS = (
    "planned",
    "first",
    "changing_args",
    "batched",
    "per_call",
    "approve_only",
    "formats",
    "tool_node",
    "interrupting_tool",
)


class OriginServer:
    """Tests identify a run by its order id, which the workflows print with each payment."""

    def __init__(self, directory, stack, **options):
        self.directory, self.port = directory, find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.instance = stack.enter_context(Instance(directory))
        self.owner = self.instance.owner
        self.project = self.instance.create_project(self.plugin, baseUrl=self.url, address=f"127.0.0.1:{self.port}")
        self.http = stack.enter_context(httpx.Client(base_url=self.url, trust_env=False, timeout=60))
        self.settings = {"SAYSO_URL": self.instance.url, "SAYSO_API_KEY": self.project.secret}
        self.settings["SAYSO_RESUME_SECRET"] = self.project.resume_secret
        self.run_ids = {}
        shutil.copytree(
            CHECKOUT / "examples" / self.plugin, directory, dirs_exist_ok=True, ignore=_ignore_generated_files
        )
        shutil.copytree(WORKFLOW_DIRECTORY, directory, dirs_exist_ok=True)
        self.workflow_process = self.serve(stack, **options)

    def generate_order_id(self, prefix="OR"):
        return f"{prefix}-{secrets.token_hex(5)}"

    def list_paid_amounts(self, order):
        return [int(amount) for amount in re.findall(rf"Refunded (\d+) for {order}", self.workflow_process.log)]

    def list_approval_ids(self, order, count=0):
        """Wait until the run has at least `count` approvals, and return their ids, oldest first."""

        def find_ids():
            summaries = assert_json_response(self.owner.get("/inbox", q=self.run_ids.get(order, order)))["items"][::-1]
            return [[summary["id"] for summary in summaries]] if len(summaries) >= count else None

        return wait_until(find_ids, 40)[0]

    def get_approval_ids_by_amount(self, order, count):
        return {
            self.owner.get_approval(approval_id)["envelope"]["action"]["args"]["amount"]: approval_id
            for approval_id in self.list_approval_ids(order, count)
        }

    @contextmanager
    def block_payment(self, order):
        lock_file = self.directory / f"hold-{order}"
        lock_file.touch()
        try:
            yield lambda: wait_until(lambda: f"Paying {order}" in self.workflow_process.log, 30)
        finally:
            lock_file.unlink()


_ignore_generated_files = shutil.ignore_patterns("node_modules", ".langgraph_api", "mastra.db*")


class LangGraph(OriginServer):
    plugin = "langgraph"

    def serve(self, stack):
        config = json.loads((self.directory / "langgraph.json").read_text())
        config["graphs"] |= {name: f"./graphs.py:{name}" for name in LANGGRAPH_GRAPHS}
        (self.directory / "langgraph.json").write_text(json.dumps(config))
        command = [get_tool_directory("langgraph") / "bin/langgraph", "dev", "--host", "127.0.0.1", "--port", self.port]
        command += ["--no-browser", "--no-reload", "--n-jobs-per-worker", 10]
        telemetry_settings = {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "true"}
        telemetry_settings |= {"LANGSMITH_TRACING": "false", "LANGGRAPH_METRICS_ENABLED": "false"}
        server = stack.enter_context(Process(command, self.port, self.directory, **telemetry_settings, **self.settings))
        assert_json_response(self.http.get("/ok"))
        return server

    def start_run(self, graph, order, state):
        thread = self.run_ids[order] = (
            self.run_ids.get(order) or assert_json_response(self.http.post("/threads", json={}))["thread_id"]
        )
        return assert_json_response(
            self.http.post(f"/threads/{thread}/runs/wait", json={"assistant_id": graph, "input": state})
        )

    def get_state(self, order):
        return assert_json_response(self.http.get(f"/threads/{self.run_ids[order]}/state"))

    def start_example(self, order, amount):
        self.start_run("refund", order, {"order_id": order, "amount": amount})

    def start_agent_example(self, order, *amounts):
        calls = [{"order_id": order, "amount": amount} for amount in amounts]
        self.start_run("clerk", order, {"messages": [{"role": "user", "content": json.dumps(calls)}]})

    def start_plan(self, order, amounts, parallel=False):
        self.start_run("planned", order, {"order": order, "amounts": amounts, "parallel": parallel})

    def is_waiting(self, order):
        return bool(self.get_state(order)["next"] or self.get_state(order)["interrupts"])

    def terminate_run(self, order):
        self.http.delete(f"/threads/{self.run_ids[order]}").raise_for_status()


class Temporal(OriginServer):
    plugin = "temporal"

    def serve(self, stack):
        http_port = find_free_port()
        command = [
            get_tool_directory("servers") / "bin/temporal",
            "server",
            "start-dev",
            "--headless",
            "--ip",
            "127.0.0.1",
        ]
        command += ["--port", self.port, "--http-port", http_port, "--metrics-port", find_free_port()]
        command += ["--dynamic-config-value", "frontend.enableServerVersionCheck=false"]
        telemetry_settings = {"TEMPORAL_VERSION_CHECK_DISABLED": "1", "HOME": str(self.directory)}
        stack.enter_context(Process(command, http_port, self.directory, **telemetry_settings))
        self.http.base_url = f"http://127.0.0.1:{http_port}/api/v1/namespaces/default"
        wait_until(lambda: self.http.get("/workflows").is_success)
        worker = [sys.executable, "workflows.py", f"127.0.0.1:{self.port}"]
        return stack.enter_context(Process(worker, None, self.directory, **self.settings))

    def start_run(self, workflow, order, argument, queue="refunds"):
        body = {"workflowType": {"name": workflow}, "taskQueue": {"name": queue}, "input": [argument]}
        return assert_json_response(
            self.http.post(f"/workflows/{order}", json=body | {"requestId": secrets.token_hex(8)})
        )

    def start_example(self, order, amount):
        self.start_run("Refund", order, {"orderId": order, "amount": amount})

    def start_plan(self, order, amounts, parallel=False):
        self.start_run("Planned", order, {"order": order, "amounts": amounts, "parallel": parallel})

    def list_signals(self, order):
        events = assert_json_response(self.http.get(f"/workflows/{order}/history"))["history"]["events"]
        return [signal for event in events if (signal := event.get("workflowExecutionSignaledEventAttributes"))]

    def is_waiting(self, order):
        return assert_json_response(self.http.get(f"/workflows/{order}"))["workflowExecutionInfo"]["status"].endswith(
            "RUNNING"
        )

    def terminate_run(self, order):
        assert_json_response(self.http.post(f"/workflows/{order}/terminate", json={}))


class Mastra(OriginServer):
    plugin = "mastra"

    def serve(self, stack, version):
        (self.directory / "node_modules").symlink_to(get_tool_directory(version) / "node_modules")
        command = [get_tool_directory("servers") / "bin/node", "server.mjs", self.port, "./plans.mjs"]
        telemetry_settings = {
            "MASTRA_TELEMETRY_DISABLED": "1",
            "MASTRA_OFFLINE": "true",
            "MASTRA_AUTO_REFRESH_PROVIDERS": "false",
        }
        self.workflows = {}
        return stack.enter_context(Process(command, self.port, self.directory, **telemetry_settings, **self.settings))

    def start_run(self, workflow, order, data):
        self.workflows[order] = workflow_path = f"/api/workflows/{workflow}"
        assert_json_response(self.http.post(f"{workflow_path}/create-run?runId={order}", json={}))
        return assert_json_response(
            self.http.post(f"{workflow_path}/start-async?runId={order}", json={"inputData": data})
        )

    def start_chat(self, agent, order, calls):
        body = {"messages": json.dumps(calls), "runId": order}
        assert "tool-call-suspended" in self.http.post(f"/api/agents/{agent}/stream", json=body).text

    def start_example(self, order, amount):
        self.start_run("refund", order, {"orderId": order, "amount": amount})

    def start_agent_example(self, order, amount):
        self.start_chat("clerk", order, [{"orderId": order, "amount": amount}])

    def start_plan(self, order, amounts, parallel=False):
        self.start_run("parallel" if parallel else "in-turn", order, {"order": order, "amounts": amounts})

    def is_waiting(self, order):
        if order in self.workflows:
            return assert_json_response(self.http.get(f"{self.workflows[order]}/runs/{order}"))["status"] != "success"
        return any(order in self.http.get(f"/api/agents/{name}/suspended-runs").text for name in ("clerk", "planner"))

    def terminate_run(self, order):
        assert_json_response(self.http.post(f"{self.workflows[order]}/runs/{order}/cancel", json={}))


@contextmanager
def start_origin_server(server_class, tmp_path_factory, **options):
    with ExitStack() as stack:
        origin_server = server_class(tmp_path_factory.mktemp(server_class.plugin), stack, **options)
        yield origin_server
        assert "Traceback" not in origin_server.instance.log, origin_server.instance.log
