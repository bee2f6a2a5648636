"""The hook process. A worker thread handles the event; the main thread enforces the deadline and alone answers.

The worker can block where no signal handler runs, such as in a DNS lookup.
"""

import json
import os
import select
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from sayso.client.hooks.agents import AGENTS, Agent
from sayso.client.hooks.config import read_config
from sayso.client.hooks.events import Event, is_gated, parse_event, read_input
from sayso.client.hooks.exit_codes import ANSWERED, BLOCKED
from sayso.protocol.errors import SaysoError

# With the hook's timeout, these must stay below the agent's: see TIMEOUT_MARGIN_SECONDS.
_STARTUP_TIMEOUT_SECONDS = 10
_REPORT_TIMEOUT_SECONDS = 5
_WITHDRAWAL_TIMEOUT_SECONDS = 4
_GRACE_SECONDS = 1  # Lets the gate time out first, because it knows the cause.
_PARENT_POLL_SECONDS = 0.5
_STOP_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_WORKER_FINISHED = b"\0"  # The wake-up pipe also receives signal numbers, and none is 0.


def run_hook(agent_name: str, config_path: str) -> int:
    """Handle the event on stdin, and return the exit code."""
    return _HookProcess(AGENTS[agent_name], config_path).run()


class _HookProcess:
    def __init__(self, agent: Agent, config_path: str) -> None:
        self._agent, self._config_path = agent, config_path
        self._started_at = time.monotonic()
        self._deadline = self._started_at + _STARTUP_TIMEOUT_SECONDS
        self._timeout_cause = f"its input or {config_path} could not be read in {_STARTUP_TIMEOUT_SECONDS} seconds"
        self._event: Event | None = None
        self._output: dict[str, object] = {}
        self._denial_reason: str | None = _explain_failure("it ended without a decision")
        self._withdraw: Callable[[], object] | None = None

    def run(self) -> int:
        os.fstat(1)  # Raises if stdout is closed, in which case the pipe would get its descriptor.
        wakeup_reader, wakeup_writer = os.pipe()
        os.set_blocking(wakeup_writer, False)
        signal.set_wakeup_fd(wakeup_writer)
        for signal_number in _STOP_SIGNALS:
            signal.signal(signal_number, lambda *_: None)
        threading.Thread(target=self._run_worker, args=[wakeup_writer], daemon=True).start()
        abort_cause = self._wait_for_worker(wakeup_reader)
        if abort_cause:
            self._withdraw_with_timeout()
        denial_reason = _explain_failure(abort_cause) if abort_cause else self._denial_reason
        if self._event is None:
            return _block_tool_call(denial_reason)
        if self._event.name != self._agent.before_event:
            # The tool has run. Exit code 2 would only withhold its output from the model.
            _write_output(self._output)
            return ANSWERED
        if _write_output(self._output if denial_reason is None else self._agent.build_denial(denial_reason)):
            return ANSWERED
        if not abort_cause:
            self._withdraw_with_timeout()
        return _block_tool_call(denial_reason or _explain_failure("its stdout is closed"))

    def _wait_for_worker(self, wakeup_reader: int) -> str | None:
        """Return None when the worker has finished, or else why the hook stops waiting."""
        parent_id, poller = os.getppid(), select.poll()
        poller.register(wakeup_reader, select.POLLIN)
        poller.register(1, 0)  # Reports only an error or a hang-up.
        while (remaining_seconds := self._deadline - time.monotonic()) > 0:
            ready_descriptors = dict(poller.poll(1000 * min(remaining_seconds, _PARENT_POLL_SECONDS)))
            if 1 in ready_descriptors or os.getppid() != parent_id:
                return "the agent stopped waiting for it"
            if ready_descriptors:
                return None if os.read(wakeup_reader, 64) == _WORKER_FINISHED else "it was stopped by a signal"
        return self._timeout_cause

    def _withdraw_with_timeout(self) -> None:
        if self._withdraw:
            thread = threading.Thread(target=self._withdraw, daemon=True)
            thread.start()
            thread.join(_WITHDRAWAL_TIMEOUT_SECONDS)

    def _run_worker(self, wakeup_writer: int) -> None:
        try:
            self._denial_reason = self._handle_event()
        except BaseException as error:
            cause = str(error) if isinstance(error, SaysoError) else f"{type(error).__name__}: {error}"
            self._denial_reason = _explain_failure(cause)
            self._withdraw_with_timeout()
        finally:
            os.write(wakeup_writer, _WORKER_FINISHED)

    def _handle_event(self) -> str | None:
        """Set the output and return None, or return why the call is denied."""
        agent = self._agent
        event = self._event = parse_event(agent, read_input())
        config = read_config(self._config_path)
        if not is_gated(agent, config, event):
            return None
        # Deferred, so that a skipped tool does not pay for these imports and the deadline covers them.
        from sayso.client.hooks.pending_calls import PendingCalls

        pending_calls = PendingCalls(self._config_path, agent, event)
        if event.name != agent.before_event:
            from sayso.client.hooks.results import get_result, report_results

            self._deadline = time.monotonic() + _REPORT_TIMEOUT_SECONDS
            result = get_result(agent, event)
            results_by_approval_id, edit_notice = pending_calls.complete(result)
            self._output = agent.build_after_output(edit_notice)
            report_results(config, self._config_path, results_by_approval_id)
            return None
        self._deadline = self._started_at + config.timeout_seconds + _GRACE_SECONDS
        self._timeout_cause = f"{config.url} gave no decision in {config.timeout_seconds:g} seconds"
        from sayso.client.hooks.approval import authorize_call, prepare_call

        call = prepare_call(agent, config, self._config_path, event)
        self._withdraw = call.withdraw
        if denial_reason := authorize_call(call, self._started_at + config.timeout_seconds - time.monotonic()):
            self._withdraw = None
            return denial_reason
        assert call.approval_id is not None
        pending_calls.add(call.approval_id, call.values, call.edit_notice)
        self._output = agent.build_edit(call.values, call.edit_notice) if call.edit_notice else agent.build_acceptance()
        return None


def _explain_failure(cause: str) -> str:
    return f"This did not run, because the Sayso hook failed: {cause.rstrip('.')}."


def _write_output(output: dict[str, object]) -> bool:
    """The JSON is ASCII, because Gemini CLI decodes each chunk of the stream separately."""
    return not output or _write_text(1, json.dumps(output))


def _block_tool_call(reason: str | None) -> int:
    _write_text(2, f"{reason}\n")
    return BLOCKED


def _write_text(descriptor: int, text: str) -> bool:
    with suppress(OSError):
        with open(descriptor, "wb", closefd=False) as stream:
            stream.write(text.encode(errors="replace"))
        return True
    return False
