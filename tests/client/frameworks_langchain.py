"""A real LangChain agent with a scripted model."""

import inspect

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool

from sayso.client.langchain import Approvals


class ScriptedModel(BaseChatModel):
    """Answers a user message with `tool_calls`, and tool results with their text."""

    tool_calls: list
    message_id: str | None = None

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        if messages[-1].type == "human":
            response = AIMessage("", tool_calls=self.tool_calls, id=self.message_id)
        else:
            response = AIMessage("\n".join(message.text for message in messages if message.type == "tool"))
        return ChatResult(generations=[ChatGeneration(message=response)])


def build_agent(tools, middleware, *calls, message_id=None, **agent_options):
    """Each of `calls` is a tool name and its args."""
    tool_calls = [{"id": f"call_{index}", "name": name, "args": args} for index, (name, args) in enumerate(calls)]
    model = ScriptedModel(tool_calls=tool_calls, message_id=message_id)
    return create_agent(model, tools, middleware=middleware, **agent_options)


async def run_tool_call(client, function, options, args, run_id="run", call_id="call_0"):
    """Run one call of `function` through `Approvals`, and return what the model was told. `args` is a dict.

    Repeating `run_id` and `call_id` repeats the model's message too, as a resumed checkpoint does.
    """
    name = function.__name__
    kind = "coroutine" if inspect.iscoroutinefunction(function) else "func"
    tool = StructuredTool.from_function(**{kind: function}, description=function.__doc__ or name)
    model = ScriptedModel(tool_calls=[{"id": call_id, "name": name, "args": args}], message_id=f"message-{call_id}")
    agent = create_agent(model, [tool], middleware=[Approvals(client, {name: options})])
    result = await agent.ainvoke({"messages": ["Start"]}, {"configurable": {"thread_id": run_id}})
    return result["messages"][-1].text
