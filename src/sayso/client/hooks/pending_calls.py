"""Remembers approved calls on disk, because another process handles the event after the call."""

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sayso.client.hooks.agents import Agent
from sayso.client.hooks.events import Event
from sayso.client.hooks.results import Result

try:
    from _sha2 import sha256  # type: ignore[import-not-found]  # As `random` does: hashlib loads OpenSSL.
except ImportError:
    from hashlib import sha256

# A call that the agent's own rules denied, or that was interrupted, has no event after it.
_RETENTION_SECONDS = 24 * 3600


def get_state_directory(config_path: str | os.PathLike[str]) -> str:
    return f"{os.path.splitext(config_path)[0]}.pending"


class PendingCalls:
    """One file holds the calls that an event cannot tell apart: one with a call id, and identical ones without."""

    def __init__(self, config_path: str, agent: Agent, event: Event) -> None:
        self._directory, self._event = get_state_directory(config_path), event
        self._call_id = event.get_text("tool_use_id") if agent.has_call_ids else None

    def add(self, approval_id: str, tool_input: object, edit_notice: str | None) -> None:
        with self._edit_group(tool_input) as group:
            if self._call_id:  # A model that repeats an id has abandoned the earlier call.
                group.update(_create_group())
            group["approvalIds"].append(approval_id)
            group["editNotices"] += [edit_notice] if edit_notice else []

    def complete(self, result: Result | None) -> tuple[dict[str, Result], str | None]:
        """Record that one call has ended. Return the results that are now certain by approval id, and an edit notice.

        Identical calls can end in any order, or never run. So their results are certain only when all have ended alike.
        """
        self._delete_expired_files()
        with self._edit_group(self._event.fields.get("tool_input")) as group:
            edit_notice = group["editNotices"].pop() if group["editNotices"] else None
            group["results"].append(result and list(result))
            approval_ids, results = group["approvalIds"], group["results"]
            if len(results) < len(approval_ids):
                return {}, edit_notice
            group.update(_create_group())
        if result is None or not all(other and other[0] == result.status for other in results):
            return {}, edit_notice
        common_result = result if all(other == list(result) for other in results) else Result(result.status)
        return dict.fromkeys(approval_ids, common_result), edit_notice

    @contextmanager
    def _edit_group(self, tool_input: object) -> Iterator[dict[str, Any]]:
        identity = [self._event.session_id, self._event.tool_name, self._call_id or tool_input]
        path = os.path.join(self._directory, sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest())
        with self._lock_directory():
            group = _create_group()
            with suppress(FileNotFoundError, ValueError), open(path, "rb") as file:
                group = json.load(file)
            yield group
            if group["approvalIds"]:
                with open(path, "wb") as file:
                    file.write(json.dumps(group).encode())
            else:
                with suppress(FileNotFoundError):
                    os.unlink(path)

    def _delete_expired_files(self) -> None:
        with self._lock_directory(), os.scandir(self._directory) as entries:
            for entry in entries:
                if entry.stat().st_mtime < time.time() - _RETENTION_SECONDS:
                    os.unlink(entry)

    @contextmanager
    def _lock_directory(self) -> Iterator[None]:
        os.makedirs(self._directory, mode=0o700, exist_ok=True)
        descriptor = os.open(self._directory, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)


def _create_group() -> dict[str, Any]:
    return {"approvalIds": [], "editNotices": [], "results": []}
