"""One agent in each real framework, with a scripted model. As a script, it starts a run, saves its state and exits.

The model calls the refund tool for each amount in the prompt, and then returns the tool results.
"""

import asyncio
import json
import pickle
import re
import sys
import uuid
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from sayso import Sayso

ENVELOPE = {"editable_fields": {"amount": {"type": "int"}}, "allowed_actions": {"ignore": True}}
refunds = []


def send_refund(order_id: str, amount: int) -> str:
    """Refund an order."""
    refunds.append((order_id, amount))
    return f"Refunded {amount}"


def build_tool_calls(prompt):
    return [
        (uuid.uuid4().hex, {"order_id": "OR-123", "amount": amount}) for amount in map(int, re.findall(r"\d+", prompt))
    ]


class LangChain:
    def __init__(self, client):
        from langchain.agents import create_agent
        from langchain.agents.middleware import HumanInTheLoopMiddleware
        from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
        from langchain_core.messages import AIMessage
        from langchain_core.outputs import ChatGeneration, ChatResult
        from langgraph.checkpoint.memory import InMemorySaver

        class Model(GenericFakeChatModel):
            def bind_tools(self, *_, **__):
                return self

            def _generate(self, messages, *_, **__):
                tool_results = [message.text for message in messages if message.type == "tool"]
                calls = (
                    []
                    if tool_results
                    else [
                        {"id": call_id, "name": "send_refund", "args": args}
                        for call_id, args in build_tool_calls(messages[0].text)
                    ]
                )
                return ChatResult(
                    generations=[ChatGeneration(message=AIMessage("\n".join(tool_results), tool_calls=calls))]
                )

        self.client, self.saver, self.config = client, InMemorySaver(), {"configurable": {"thread_id": "1"}}
        middleware = HumanInTheLoopMiddleware({"send_refund": True})
        self.model = Model(messages=iter(()))
        self.agent = create_agent(self.model, [send_refund], middleware=[middleware], checkpointer=self.saver)

    async def start(self, prompt):
        await self.agent.ainvoke({"messages": [prompt]}, self.config)
        return pickle.dumps([dict(self.saver.storage["1"]), dict(self.saver.writes), dict(self.saver.blobs)])

    async def resume(self, saved_state, timeout=None):
        from sayso.client.langgraph import resume_command_async

        storage, writes, self.saver.blobs = pickle.loads(saved_state)
        self.saver.storage["1"], self.saver.writes = defaultdict(dict, storage), defaultdict(dict, writes)
        interrupts = (await self.agent.aget_state(self.config)).interrupts
        command = await resume_command_async(self.client, interrupts, {"send_refund": ENVELOPE}, timeout)
        return (await self.agent.ainvoke(command, self.config))["messages"][-1].text


class OpenAi:
    def __init__(self, client):
        from agents import Agent, Model, ModelResponse, Usage, function_tool, set_tracing_disabled
        from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText

        from sayso.client.openai_agents import Approvals

        class ScriptedModel(Model):
            stream_response = None

            async def get_response(self, system_instructions, input, *_, **__):
                if tool_results := [entry["output"] for entry in input if "output" in entry]:
                    text = ResponseOutputText(type="output_text", text="\n".join(tool_results), annotations=[])
                    output = [
                        ResponseOutputMessage(
                            id="m", type="message", role="assistant", status="completed", content=[text]
                        )
                    ]
                else:
                    output = [
                        ResponseFunctionToolCall(
                            type="function_call", call_id=call_id, name="send_refund", arguments=json.dumps(args)
                        )
                        for call_id, args in build_tool_calls(input[0]["content"])
                    ]
                return ModelResponse(output=output, usage=Usage(), response_id=None)

        set_tracing_disabled(True)
        self.approvals = Approvals(client)
        self.agent = Agent(
            name="Clerk", model=ScriptedModel(), tools=[self.approvals.guard(function_tool(send_refund), **ENVELOPE)]
        )

    async def start(self, prompt):
        from agents import Runner

        return (await Runner.run(self.agent, prompt)).to_state().to_string().encode()

    async def resume(self, saved_state, timeout=None):
        from agents import RunState

        state = await RunState.from_string(self.agent, saved_state.decode())
        await self.approvals.resolve(state, timeout)
        return (await self.approvals.run(self.agent, state)).final_output

    async def run_to_completion(self, prompt):
        return (await self.approvals.run(self.agent, prompt)).final_output


class PydanticAi:
    def __init__(self, client):
        from pydantic_ai import Agent, DeferredToolRequests, ModelResponse, TextPart, Tool, ToolCallPart
        from pydantic_ai.models.function import FunctionModel

        from sayso.client.pydantic_ai import Approvals

        def generate_response(messages, _):
            parts = messages[-1].parts
            if tool_results := [part.model_response_str() for part in parts if part.part_kind == "tool-return"]:
                return ModelResponse([TextPart("\n".join(tool_results))])
            return ModelResponse(
                [ToolCallPart("send_refund", args, call_id) for call_id, args in build_tool_calls(parts[0].content)]
            )

        self.approvals = Approvals(client, {"send_refund": ENVELOPE}, wait=False)
        options = {"output_type": [str, DeferredToolRequests], "capabilities": [self.approvals]}
        self.agent = Agent(
            FunctionModel(generate_response), tools=[Tool(send_refund, requires_approval=True)], **options
        )

    async def start(self, prompt):
        result = await self.agent.run(prompt)
        return pickle.dumps([result.all_messages(), result.output])

    async def resume(self, saved_state, timeout=None):
        messages, requests = pickle.loads(saved_state)
        results = await self.approvals.results(requests, timeout=timeout)
        return (await self.agent.run(message_history=messages, deferred_tool_results=results)).output

    async def run_to_completion(self, prompt):
        self.approvals.wait = True
        return (await self.agent.run(prompt)).output


async def save_and_exit(framework):
    agent = globals()[framework](Sayso())
    saved_state = await agent.start("[120, 7]")
    with suppress(TimeoutError):
        await agent.resume(saved_state, timeout=0)
    return saved_state


if __name__ == "__main__":
    Path(sys.argv[2]).write_bytes(asyncio.run(save_and_exit(sys.argv[1])))
