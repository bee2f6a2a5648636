"""Tokenizes code in one shared child process, which starts on first use. See lexer_worker.py for the reason."""

import atexit
import json
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

type Tokens = list[tuple[str, str]]  # (CSS class, text)

# -P keeps the script's directory off sys.path, where code.py would shadow the standard library's module.
_COMMAND = (sys.executable, "-P", str(Path(__file__).with_name("lexer_worker.py")))
_LOCK_TIMEOUT_SECONDS = 2


class LexerProcess:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def tokenize(self, source: str, language: str, max_seconds: float) -> tuple[Tokens | None, float]:
        """Return the tokens, or None after a timeout or failure, and the CPU seconds to charge to the page."""
        if not self._lock.acquire(timeout=_LOCK_TIMEOUT_SECONDS):
            return None, max_seconds
        try:
            if self._process is None:
                # In its own session, it does not receive the terminal's SIGINT.
                self._process = subprocess.Popen(
                    _COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
                )
            assert self._process.stdin and self._process.stdout
            self._process.stdin.write(json.dumps([source, language, max_seconds]).encode() + b"\n")
            self._process.stdin.flush()
            tokens, elapsed_seconds = json.loads(self._process.stdout.readline())
            return tokens, elapsed_seconds
        except (OSError, ValueError):  # The process has exited or cannot start. The next page starts another.
            self.stop_process()
            return None, max_seconds
        finally:
            self._lock.release()

    def stop_process(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(OSError), process:  # Closes the pipes and waits.
                process.kill()


lexer_process = LexerProcess()
atexit.register(lexer_process.stop_process)
