"""Translates between LangChain's tools and the gate: a tool's parameters, and its results."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from sayso.client.errors import InvalidArguments, explain_refusal, require_extra
from sayso.client.parameters import Parameters, Values

with require_extra("LangChain", "langchain"):
    from langchain_core.messages import ToolMessage
    from langchain_core.tools import BaseTool, Tool
    from langgraph.prebuilt.tool_node import ToolInvocationError, ToolNode, ToolRuntime, _get_all_injected_args
    from langgraph.types import Command
    from pydantic import ValidationError


class ToolParameters(Parameters):
    """The parameters that the model supplies. Injected arguments are validated with them, but never sent to Sayso.

    LangChain has no public method that validates a call without running it, and `tool_call_schema` lacks the
    validators, so this calls the private methods that ToolNode and BaseTool use.
    """

    def __init__(self, tool: BaseTool, runtime: ToolRuntime[Any, Any] | None = None) -> None:
        self._tool, self._runtime = tool, runtime
        injected = _get_all_injected_args(tool)
        self._injected_names = injected.all_injected_keys | {injected.runtime}
        schema: Any = {} if isinstance(tool, Tool) and tool.args_schema is None else tool.tool_call_schema
        if not isinstance(schema, dict):
            schema = schema.model_json_schema() if hasattr(schema, "model_json_schema") else schema.schema()
        super().__init__(schema, self._validate if isinstance(tool.args_schema, type) else None)

    def remove_injected_args(self, args: Any) -> Any:
        if not isinstance(args, dict):
            return args
        return {name: value for name, value in args.items() if name not in self._injected_names}

    def _validate(self, args: Values) -> Values:
        tool, runtime = self._tool, self._runtime
        if runtime is not None:
            tool_call: Any = {"name": tool.name, "args": args, "id": runtime.tool_call_id}
            args = ToolNode([])._inject_tool_args(tool_call, runtime, tool)["args"]
        elif any(self._injected_names):
            # Outside the graph there is nothing to inject, so validate only the model's own parameters.
            model: Any = tool.tool_call_schema
            return dict(model(**args))
        call_id = runtime.tool_call_id if runtime else None
        values: Values = self.remove_injected_args(tool._parse_input(dict(args), call_id))
        return values


def explain_invalid_arguments(tool: BaseTool, args: Values, error: InvalidArguments) -> str:
    """Return the text that the model would receive without Sayso, if the tool's own validation raised `error`."""
    cause, error_handler = error.__cause__, tool.handle_validation_error
    if not isinstance(cause, ValidationError):
        return explain_refusal(error)
    if callable(error_handler):
        return error_handler(cause)
    if isinstance(error_handler, str):
        return error_handler
    return ToolInvocationError(tool.name, cause, args, cause.errors()).message


def iter_tool_messages(result: Any, call_id: str | None) -> Iterator[ToolMessage]:
    """Yield the messages that answer `call_id` in a ToolMessage, a Command, or a list of them."""
    if isinstance(result, ToolMessage):
        if result.tool_call_id == call_id:
            yield result
    elif isinstance(result, Command):
        yield from iter_tool_messages(_get_message_updates(result), call_id)
    elif isinstance(result, list):
        for element in result:
            yield from iter_tool_messages(element, call_id)


def prepend_notice(result: Any, call_id: str | None, notice: str) -> Any:
    """Return a copy of `result` in which the message that answers `call_id` starts with `notice`."""
    if isinstance(result, list):
        return [prepend_notice(element, call_id, notice) for element in result]
    if isinstance(result, Command) and (messages := _get_message_updates(result)):
        messages = prepend_notice(messages, call_id, notice)
        update = result.update | {"messages": messages} if isinstance(result.update, dict) else messages
        return replace(result, update=update)
    if not isinstance(result, ToolMessage) or result.tool_call_id != call_id:
        return result
    if isinstance(result.content, str):
        return result.model_copy(update={"content": f"{notice}\n{result.content}"})
    return result.model_copy(update={"content": [{"type": "text", "text": notice}, *result.content]})


def _get_message_updates(command: Command[Any]) -> Any:
    if isinstance(command.update, dict):
        return command.update.get("messages")
    return command.update if isinstance(command.update, list) else None
