"""Runs an approved LangChain tool call, and reports its result."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sayso.client.errors import require_extra
from sayso.client.gate import GatedCall
from sayso.client.langchain_tools import ToolParameters, iter_tool_messages, prepend_notice

with require_extra("LangChain", "langchain"):
    from langchain.agents.middleware import ToolCallRequest
    from langchain_core.messages import ToolMessage
    from langchain_core.tools import BaseTool
    from langgraph.errors import GraphBubbleUp, ParentCommand

# A key in the call's own config metadata, which is all that an outer middleware's retries have in common.
_FAILURE_COUNT_KEY = "sayso_failure_count"
_CHANGED_ARGS_MESSAGE = "Not executed: a middleware listed after Sayso's changed the approved arguments."


class ToolExecution:
    """Runs an approved call through the inner middleware, and records what the tool itself did.

    An exempt call runs this way too, because `when` has exempted only the args that it saw.
    """

    def __init__(self, request: ToolCallRequest, call: GatedCall) -> None:
        assert request.tool is not None
        self._call, self._tool = call, request.tool
        self._parameters = ToolParameters(self._tool)
        self._was_invoked = False
        self._failure_summary: str | None = None
        # Inner middleware gets a copy that looks like the tool. The original executes, because it may have state.
        proxy: BaseTool = self._tool.model_copy()
        vars(proxy).update(invoke=self._invoke, ainvoke=self._ainvoke)
        tool_call: Any = {**request.tool_call, "args": copy.deepcopy(call.input_args)}
        self.request = request.override(tool=proxy, tool_call=tool_call)

    def _invoke(self, tool_call: Any, *args: Any, **kwargs: Any) -> Any:
        if refusal := self._check_args(tool_call):
            return refusal
        with self._record_exception():
            return self._record_output(self._tool.invoke(tool_call, *args, **kwargs))

    async def _ainvoke(self, tool_call: Any, *args: Any, **kwargs: Any) -> Any:
        if refusal := self._check_args(tool_call):
            return refusal
        with self._record_exception():
            return self._record_output(await self._tool.ainvoke(tool_call, *args, **kwargs))

    def _check_args(self, tool_call: Any) -> ToolMessage | None:
        self._was_invoked = True
        if self._parameters.remove_injected_args(tool_call.get("args")) == self._call.input_args:
            return None
        self._failure_summary = _CHANGED_ARGS_MESSAGE
        return build_error_message(self.request, _CHANGED_ARGS_MESSAGE)

    @contextmanager
    def _record_exception(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._failure_summary = type(error).__name__
            raise

    def _record_output(self, output: Any) -> Any:
        self._failure_summary = "The tool returned an error." if self._is_error(output) else None
        return output

    def _is_error(self, result: Any) -> bool:
        return any(message.status == "error" for message in iter_tool_messages(result, self.request.tool_call["id"]))

    @contextmanager
    def record_failure(self) -> Iterator[None]:
        try:
            yield
        except ParentCommand:  # A handoff to the parent graph.
            self._call.report("succeeded")
            raise
        except GraphBubbleUp:
            raise
        except Exception as error:
            if self._was_invoked:
                self._report_tool_result()
            else:
                self._report_failure(type(error).__name__)
            raise

    def complete(self, result: Any) -> Any:
        """If a middleware answered without error in the tool's place, the outcome stays unknown."""
        if self._was_invoked:
            self._report_tool_result()
        elif self._is_error(result):
            self._report_failure("A middleware returned an error.")
        notice = self._call.edit_notice
        return prepend_notice(result, self.request.tool_call["id"], notice) if notice else result

    def _report_tool_result(self) -> None:
        if self._failure_summary:
            self._report_failure(self._failure_summary)
        else:
            self._call.report("succeeded")

    def _report_failure(self, summary: str) -> None:
        self._call.report("failed", summary)
        self.request.runtime.config.setdefault("metadata", {})[_FAILURE_COUNT_KEY] = get_failure_count(self.request) + 1


def get_failure_count(request: ToolCallRequest) -> int:
    """Return how many executions of this call have failed before an outer middleware retried it."""
    return int(request.runtime.config.get("metadata", {}).get(_FAILURE_COUNT_KEY, 0))


def build_error_message(request: ToolCallRequest, text: str) -> ToolMessage:
    return ToolMessage(text, name=request.tool_call["name"], tool_call_id=request.tool_call["id"], status="error")
