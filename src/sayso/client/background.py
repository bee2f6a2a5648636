"""Sends results off the caller's critical path."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from itertools import islice, takewhile

from sayso.client import shutdown
from sayso.client.errors import Unreachable
from sayso.client.operations import MAX_RESULTS_PER_REQUEST
from sayso.protocol.json_types import JsonObject

# How long a task is retried while the server is unavailable and the process keeps running.
_RETRY_SECONDS = 600
# The first result is sent at once. Later ones are collected for this long, so that a busy agent's results share a
# request and a commit. The thread is not a daemon, so this can also delay the process's exit.
_BATCH_INTERVAL_SECONDS = 0.05

type Task = JsonObject | Callable[[], object]  # A result, or a function that withdraws a request.


class BackgroundQueue:
    """Runs tasks in order in one thread. The interpreter waits for that thread, so exiting flushes the queue."""

    def __init__(self, send_results: Callable[[list[JsonObject]], object]) -> None:
        self._send_results = send_results
        self._reset()

    def _reset(self) -> None:
        self._process_id = os.getpid()
        self._condition = threading.Condition()
        self._tasks: deque[tuple[Task, float]] = deque()  # Each with its deadline.
        self._is_running = self._is_flushing = False

    def submit(self, task: Task) -> None:
        if self._process_id != os.getpid():  # A forked child has the parent's tasks, but not its thread.
            self._reset()
        with self._condition:
            self._tasks.append((task, time.monotonic() + _RETRY_SECONDS))
            was_running, self._is_running = self._is_running, True
        if not was_running:
            shutdown.register(self, self.flush)
            try:
                threading.Thread(target=self._run_tasks, name="sayso-results", daemon=False).start()
            except RuntimeError:  # The interpreter is shutting down, or cannot start more threads.
                self._run_tasks()

    def flush(self, timeout: float = shutdown.CLEANUP_TIMEOUT_SECONDS) -> bool:
        """Return whether all tasks ended within `timeout` seconds."""
        if self._process_id != os.getpid():
            return True
        with self._condition:
            self._is_flushing = self._is_running
            self._condition.notify_all()
            return self._condition.wait_for(lambda: not self._tasks, timeout)

    def _run_tasks(self) -> None:
        while True:
            with self._condition:
                if not self._tasks:
                    self._is_running = self._is_flushing = False
                    shutdown.unregister(self)
                    return
                tasks, deadline = [task for task, _ in islice(self._tasks, MAX_RESULTS_PER_REQUEST)], self._tasks[0][1]
            if not (completed_count := self._run_batch(tasks, deadline)):
                time.sleep(1)
            with self._condition:
                for _ in range(completed_count):
                    self._tasks.popleft()
                self._condition.notify_all()
                if len(self._tasks) < MAX_RESULTS_PER_REQUEST:
                    self._condition.wait_for(lambda: self._is_flushing, _BATCH_INTERVAL_SECONDS)

    def _run_batch(self, tasks: list[Task], deadline: float) -> int:
        """Run the first function or the leading results. Return how many tasks to remove from the queue: 0 to retry."""
        results = [task for task in takewhile(lambda task: not callable(task), tasks) if isinstance(task, dict)]
        task_count = len(results) or 1
        try:
            tasks[0]() if callable(tasks[0]) else self._send_results(results)
        except Unreachable as error:
            if not threading.main_thread().is_alive():  # The process is exiting.
                task_count = len(self._tasks)
            elif time.monotonic() < deadline:
                return 0
            shutdown.get_logger().warning("Could not send %d result(s) or withdrawal(s): %s", task_count, error)
        except Exception as error:
            shutdown.get_logger().warning("Sayso refused a result or a withdrawal: %s", error)
        return task_count
