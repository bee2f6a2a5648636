"""Runs one tool call through the decorator, an adapter or the TypeScript client, behind one interface."""

import asyncio
import json
import subprocess
import threading
import typing
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from anyio.from_thread import start_blocking_portal
from pydantic import BaseModel

from harness.instance import build_environment
from harness.programs import get_tool_directory
from sayso import Sayso
from tests.client import frameworks_langchain, scripted_agents
from tests.client.contract.tools import create_tools


class Job(NamedTuple):
    url: str
    api_key: str
    tool: str
    args: dict
    options: dict  # The gate's options. `skipBelow: N` stands for a `when` of `amount >= N`.
    run_id: str
    call_id: str


class CallResult(NamedTuple):
    executions: list
    message: str  # What the model was told.


async def run_decorated_function(client, function, options, args, run_id, call_id):
    """A plain function's caller builds the models, and names the call with an idempotency key only if it repeats."""
    models = {name: hint for name, hint in typing.get_type_hints(function).items() if is_model(hint)}
    key_options = {"idempotency_key": lambda: run_id} if run_id.startswith("repeated") else {}
    guarded = client.requires_approval(tell_model=True, **options, **key_options)(function)
    return await guarded(**{name: models[name](**value) if name in models else value for name, value in args.items()})


def is_model(hint):
    return isinstance(hint, type) and issubclass(hint, BaseModel)


PYTHON_SURFACES = {
    "python-function": run_decorated_function,
    "python-langchain": frameworks_langchain.run_tool_call,
    "python-openai-agents": scripted_agents.run_openai_tool_call,
    "python-pydantic-ai": scripted_agents.run_pydantic_ai_tool_call,
}
TYPESCRIPT_SURFACES = ("typescript-function", "typescript-ai", "typescript-openai-agents")


class PythonSurface:
    def __init__(self, name, loop):
        self.name, self._loop = name, loop

    def start(self, job):
        return asyncio.run_coroutine_threadsafe(self._run_job(job), self._loop)

    async def _run_job(self, job):
        executions, options, client = [], dict(job.options), Sayso(job.url, job.api_key, retry_seconds=0)
        if threshold := options.pop("skipBelow", None):
            options["when"] = lambda amount: amount >= threshold
        function = create_tools(executions)[job.tool]
        try:
            message = await PYTHON_SURFACES[self.name](client, function, options, job.args, job.run_id, job.call_id)
        except RuntimeError as error:  # Some frameworks end the run when a tool raises.
            message = str(error)
        await client.transport.aclose()
        return CallResult(executions, message)


class TypeScriptSurface:
    def __init__(self, name, process):
        self.name, self._process, self._futures = name, process, []
        threading.Thread(target=self._read_results, daemon=True).start()

    def start(self, job):
        job_id, future = len(self._futures), Future()
        self._futures.append(future)
        future.add_done_callback(lambda _: future.cancelled() and self._send({"id": job_id, "cancel": True}))
        names = {"apiKey": job.api_key, "runId": job.run_id, "callId": job.call_id, "retrySeconds": 0}
        self._send(job._asdict() | names | {"id": job_id, "surface": self.name.removeprefix("typescript-")})
        return future

    def _send(self, message):
        print(json.dumps(message), file=self._process.stdin, flush=True)

    def _read_results(self):
        with suppress(ValueError):  # The pipe is closed when the surface is.
            for result in map(json.loads, self._process.stdout):
                if (future := self._futures[result["id"]]).set_running_or_notify_cancel():
                    future.set_result(CallResult(result["executions"], result["modelMessage"]))


@contextmanager
def open_surface(name):
    if name in PYTHON_SURFACES:
        with start_blocking_portal() as portal:
            yield PythonSurface(name, portal.call(asyncio.get_running_loop))
        return
    get_tool_directory("typescript")
    command = [get_tool_directory("servers") / "bin/node", Path(__file__).with_name("driver.mjs")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=build_environment(), text=True, **pipes) as process:
        try:
            yield TypeScriptSurface(name, process)
        finally:
            process.kill()
