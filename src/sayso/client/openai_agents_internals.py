"""Everything that the OpenAI Agents adapter needs and that SDK does not make public. Check it on each upgrade."""

import copy
import functools
import inspect
import secrets
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import Any

from agents import FunctionTool, RunContextWrapper, RunState, ToolApprovalItem
from agents import tool as tool_module
from agents._tool_identity import get_function_tool_lookup_key_for_tool
from agents.agent_tool_state import get_agent_tool_state_scope, peek_agent_tool_run_result
from agents.result import RunResultBase
from agents.run_context import _ToolInvocationRecord
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval
from pydantic import BaseModel

from sayso.client.members import get_members
from sayso.client.parameters import Parameters, Values

_RUN_ID_RECORD_KEY = "sayso_run_id"


def get_run_id(context: RunContextWrapper[Any]) -> str:
    """Return the run's random id, which the first call creates.

    The SDK has no run id. Its ledger of tool calls is saved with a RunState, so one extra entry holds ours.
    """
    if _RUN_ID_RECORD_KEY not in context._tool_invocations:
        digest = secrets.token_hex(32)
        record = _ToolInvocationRecord("function_call", digest, digest)
        context._tool_invocations[_RUN_ID_RECORD_KEY] = record
    return context._tool_invocations[_RUN_ID_RECORD_KEY].fingerprint[:32]


def find_owner(
    state: RunState[Any, Any], interruption: ToolApprovalItem
) -> tuple[RunState[Any, Any], RunContextWrapper[Any]]:
    """Return the state and context of the run that made the call, which is nested if its agent is a tool."""
    owner, _ = state._find_nested_approval_state(interruption) or (state, interruption)
    assert owner._context is not None
    return owner, owner._context


def was_interrupted(tool: FunctionTool, context: ToolContext[Any]) -> bool:
    """Return whether the run holds a decision for this call."""
    agent: Any = context.agent
    if agent is None or context.tool_call is None:
        return True
    lookup_key = get_function_tool_lookup_key_for_tool(tool)
    item = ToolApprovalItem(agent, context.tool_call, tool.name, tool_lookup_key=lookup_key)
    status = context.get_approval_status(
        tool.name,
        context.tool_call_id,
        tool_namespace=context.tool_namespace,
        tool_lookup_key=lookup_key,
        current_invocation=item,
    )
    return status is not None


def _find_agent_run(context: ToolContext[Any]) -> object:
    scope_id = get_agent_tool_state_scope(context)
    return context.tool_call and peek_agent_tool_run_result(context.tool_call, scope_id=scope_id)


def is_resuming_agent_run(context: ToolContext[Any]) -> bool:
    """Before a call: return whether its tool is an agent that has started, and was interrupted by its own tool."""
    return _find_agent_run(context) is not None


def is_agent_run_interrupted(context: ToolContext[Any]) -> bool:
    """After a call: return whether its tool is an agent that has not finished."""
    return isinstance(_find_agent_run(context), RunResultBase)


def _get_invoker_variables(tool: FunctionTool) -> dict[str, Any]:
    implementation = getattr(tool.on_invoke_tool, "_invoke_tool_impl", None)
    return dict(inspect.getclosurevars(implementation).nonlocals) if inspect.isfunction(implementation) else {}


def get_parameters(tool: FunctionTool) -> Parameters:
    parameters = _find_parameters(tool)
    if validate := parameters.validate:

        def validate_args(args: Values) -> Values:
            try:
                return validate(args)
            except ValueError:
                raise
            except Exception as error:  # The SDK passes any exception of a validator to the tool's error handler.
                raise ValueError(f"A validator raised {type(error).__name__}.") from error

        parameters.validate = validate_args
    return parameters


def _find_parameters(tool: FunctionTool) -> Parameters:
    """Use the tool's own validator. One that is rebuilt from its function would lack the SDK's conversions."""
    variables = _get_invoker_variables(tool)
    if hasattr(tool, "__wrapped__"):
        model: type[BaseModel] = variables["schema"].params_pydantic_model
        return Parameters.from_model(model)
    if tool._is_agent_tool:
        adapter = variables["params_adapter"]
        return Parameters(adapter.json_schema(), lambda args: dict(get_members(adapter.validate_python(args)) or {}))
    return Parameters.from_schema(tool.params_json_schema)


def declares_text_result(tool: FunctionTool) -> bool:
    schema = _get_invoker_variables(tool).get("schema")
    return tool.output_json_schema is None and getattr(schema, "return_annotation", None) is str


def is_mcp_tool(tool: FunctionTool) -> bool:
    return tool._mcp_server_ref is not None


async def evaluate_condition(tool: FunctionTool, context: RunContextWrapper[Any], arguments: str, call_id: str) -> bool:
    """Evaluate `needs_approval` as the SDK does: it requires approval if validation would change the arguments."""
    return (await evaluate_function_tool_approval(tool, context, arguments, call_id)).outcome != "invoke"


def mark_as_error_text(context: ToolContext[Any]) -> None:
    """Exempt the call's result from the tool's `output_type`, like the SDK's own error messages."""
    setattr(context, tool_module._DEFAULT_FAILURE_HANDLED_ATTR, True)


async def handle_error(tool: FunctionTool, context: ToolContext[Any], error: Exception) -> str:
    """Return the message of the tool's `failure_error_function`, or raise `error` if it has none."""
    message = await tool_module.maybe_invoke_function_tool_failure_error_function(
        function_tool=tool, context=context, error=error
    )
    if message is None:
        raise error
    return message


async def invoke_tool(
    tool: FunctionTool, context: ToolContext[Any], arguments: str, observe: Callable[[], AbstractContextManager[None]]
) -> Any:
    """Invoke `tool` with its timeout and error handlers. `observe` is entered inside them, so it sees exceptions."""

    def wrap(function: Callable[..., Awaitable[Any]]) -> Callable[..., Awaitable[Any]]:
        @functools.wraps(function)  # The SDK chooses the context's type by the function's annotation.
        async def call_observed(*args: Any) -> Any:
            with observe():
                return await function(*args)

        return call_observed

    tool = copy.copy(tool)  # This also copies an invoker that handles failures.
    if isinstance(invoker := tool.on_invoke_tool, tool_module._FailureHandlingFunctionToolInvoker):
        invoker._invoke_tool_impl = wrap(invoker._invoke_tool_impl)
    else:
        tool.on_invoke_tool = wrap(invoker)
    result = await tool_module._invoke_function_tool_with_metadata(
        function_tool=tool, context=context, arguments=arguments
    )
    if result.is_sdk_generated_error:
        mark_as_error_text(context)
    return result.output
