"""Withdraws waiting requests and sends pending results when the process exits or is terminated."""

import atexit
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import logging

# Half of the 10 s that Docker allows between SIGTERM and SIGKILL.
CLEANUP_TIMEOUT_SECONDS = 5
_TERMINATION_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_INTERRUPT_POLL_SECONDS = 0.1

_cleanups: dict[object, Callable[[], object]] = {}


def get_logger() -> "logging.Logger":
    import logging  # Deferred: a hook's start-up time is added to every tool call.

    return logging.getLogger("sayso")


def register(owner: object, cleanup: Callable[[], object]) -> None:
    """Call `cleanup` if the process ends before `unregister(owner)`."""
    _cleanups[owner] = cleanup
    install_signal_handlers()


def is_registered(owner: object) -> bool:
    return owner in _cleanups


def unregister(owner: object) -> bool:
    """Return whether `owner` was registered. Of concurrent callers, exactly one gets True."""
    return _cleanups.pop(owner, None) is not None


def install_signal_handlers() -> None:
    """Handle the signals that would otherwise end the process at once. A program's own handlers are left alone."""
    if threading.current_thread() is threading.main_thread():
        for signal_number in _TERMINATION_SIGNALS:
            if signal.getsignal(signal_number) is signal.SIG_DFL:
                with suppress(ValueError):  # In a subinterpreter.
                    signal.signal(signal_number, _clean_up_and_terminate)


@contextmanager
def watch_for_interrupt(cleanup: Callable[[], object]) -> Iterator[None]:
    """In a worker thread, call `cleanup` if the main thread is handling KeyboardInterrupt during the block.

    Only the main thread receives Ctrl-C, and an executor then joins its workers before the exception propagates.
    A SIGINT handler would disable asyncio's own, so this polls.
    """
    main_thread_id, has_ended = threading.main_thread().ident or 0, threading.Event()

    def poll_main_thread() -> None:
        while not has_ended.wait(_INTERRUPT_POLL_SECONDS):
            if isinstance(sys._current_exceptions().get(main_thread_id), KeyboardInterrupt):
                cleanup()
                return

    if threading.get_ident() != main_thread_id:
        with suppress(RuntimeError):  # The interpreter is shutting down, or cannot start more threads.
            threading.Thread(target=poll_main_thread, name="sayso-interrupt", daemon=True).start()
    try:
        yield
    finally:
        has_ended.set()


def _clean_up_and_terminate(signal_number: int, _frame: object) -> None:
    signal.signal(signal_number, signal.SIG_DFL)
    # In a thread, because the interrupted code may hold a lock of the HTTP client.
    thread = threading.Thread(target=_run_cleanups, daemon=True)
    thread.start()
    thread.join(CLEANUP_TIMEOUT_SECONDS)
    signal.raise_signal(signal_number)


def _run_cleanups() -> None:
    deadline = time.monotonic() + CLEANUP_TIMEOUT_SECONDS
    for cleanup in list(_cleanups.values()):
        if time.monotonic() < deadline:
            cleanup()


def _reset_after_fork() -> None:
    _cleanups.clear()
    for signal_number in _TERMINATION_SIGNALS:
        if signal.getsignal(signal_number) is _clean_up_and_terminate:
            signal.signal(signal_number, signal.SIG_DFL)


atexit.register(_run_cleanups)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
