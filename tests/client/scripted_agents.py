"""Scripted models for the OpenAI Agents SDK and Pydantic AI.

A script is a list of turns, and a turn is a list of `ToolCall`s. At its end, the model repeats what it was told.
"""

import hashlib
import inspect
import json
from datetime import UTC, datetime
from typing import Any, NamedTuple


class ToolCall(NamedTuple):
    name: str
    args: Any  # A string is sent as it is.
    call_id: str = "call_0"
    namespace: str | None = None

    @property
    def arguments(self):
        return self.args if isinstance(self.args, str) else json.dumps(self.args)


def create_openai_model(*turns):
    from agents import set_tracing_disabled
    from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

    def respond(model_call):
        answered_ids = [item["call_id"] for item in model_call.input if item.get("type") == "function_call_output"]
        for turn in turns:
            if turn[0].call_id not in answered_ids:
                return [
                    function_call(call.name, call.arguments, call_id=call.call_id, namespace=call.namespace)
                    for call in turn
                ]
            answered_ids.remove(turn[0].call_id)
        messages = [item.get("output") or item.get("content") for item in model_call.input[1:]]
        return [assistant_message("\n".join(str(message) for message in messages if message))]

    set_tracing_disabled(True)
    return ScriptedModel([ModelStep.respond(respond)] * 20)


def create_pydantic_ai_model(*turns, **response_fields):
    from pydantic_ai import ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import DeltaToolCall, FunctionModel

    def respond(messages, _):
        if (turn_index := sum(message.kind == "response" for message in messages)) < len(turns):
            parts = [ToolCallPart(call.name, call.arguments, call.call_id) for call in turns[turn_index]]
            return ModelResponse(parts, **response_fields)
        parts = [part for message in messages[1:] if message.kind == "request" for part in message.parts]
        return ModelResponse([TextPart("\n".join(str(part.content) for part in parts))])

    async def stream_response(messages, info):
        for index, part in enumerate(respond(messages, info).parts):
            if isinstance(part, TextPart):
                yield part.content
            else:
                yield {index: DeltaToolCall(part.tool_name, part.args, tool_call_id=part.tool_call_id)}

    return FunctionModel(respond, stream_function=stream_response)


async def run_openai_tool_call(client, function, options, args, run_id, call_id):
    """Run one tool call through the adapter, and return what the model was told. `args` is a dict or raw text."""
    from agents import Agent, RunContextWrapper, function_tool

    from sayso.client import openai_agents_internals
    from sayso.client.openai_agents import Approvals

    # The adapter stores a random run id in the context. Replace it, as if a saved run had been resumed.
    context = RunContextWrapper(None)
    openai_agents_internals.get_run_id(context)
    [record] = context._tool_invocations.values()
    record.fingerprint = hashlib.sha256(run_id.encode()).hexdigest()
    approvals, model = Approvals(client), create_openai_model([ToolCall(function.__name__, args, call_id)])
    agent = Agent(name="Clerk", model=model, tools=[approvals.guard(function_tool(function), **options)])
    return (await approvals.run(agent, "Start", context=context)).final_output


async def run_pydantic_ai_tool_call(client, function, options, args, run_id, call_id):
    """Run one tool call through the adapter, and return what the model was told. `args` is a dict or raw text."""
    from pydantic_ai import Agent, Tool

    from sayso.client.pydantic_ai import Approvals

    name, tool = function.__name__, Tool(function, requires_approval=True)
    if parameter_name := tool.function_schema.single_arg_name:
        # Pydantic AI flattens a sole model parameter. With a second, hidden one, the args are as in other frameworks.
        async def call_function(unused=None, **arguments):
            result = function(**arguments)
            return await result if inspect.isawaitable(result) else result

        unused_parameter = inspect.Parameter("unused", inspect.Parameter.KEYWORD_ONLY, default=None)
        parameter = inspect.signature(function).parameters[parameter_name]
        call_function.__signature__ = inspect.Signature([parameter, unused_parameter])
        call_function.__annotations__ = {parameter_name: parameter.annotation, "unused": None}
        tool = Tool(call_function, name=name, description=tool.description, requires_approval=True)
        options = {**options, "hide": [*options.get("hide", ()), "unused"]}
    model = create_pydantic_ai_model([ToolCall(name, args, call_id)], timestamp=datetime(2030, 1, 1, tzinfo=UTC))
    agent = Agent(model, name="Clerk", tools=[tool], capabilities=[Approvals(client, {name: options})])
    return (await agent.run("Start", run_id=run_id)).output
