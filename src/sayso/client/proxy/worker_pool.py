"""Runs functions in reusable daemon threads. A ThreadPoolExecutor would delay the exit until its long polls end."""

import threading
from collections.abc import Callable
from queue import SimpleQueue


class WorkerPool:
    def __init__(self, max_thread_count: int) -> None:
        self._remaining_thread_count = max_thread_count
        self._idle_queues: list[SimpleQueue[Callable[[], None]]] = []

    def try_submit(self, function: Callable[[], None]) -> bool:
        """Start `function` at once, or return False if all threads are busy. Only one thread may call this."""
        if self._idle_queues:
            queue = self._idle_queues.pop()
        elif self._remaining_thread_count:
            queue = SimpleQueue()
            threading.Thread(target=self._run_functions, args=(queue,), daemon=True).start()
            self._remaining_thread_count -= 1
        else:
            return False
        queue.put(function)
        return True

    def _run_functions(self, queue: SimpleQueue[Callable[[], None]]) -> None:
        while True:
            queue.get()()
            self._idle_queues.append(queue)
