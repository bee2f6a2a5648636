"""A node that requests approval before a refund, and an agent whose tool calls need approval."""

import json
from typing import TypedDict

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.graph import START, StateGraph

from sayso import Sayso
from sayso.client.langchain import SaysoMiddleware
from sayso.client.langgraph import ask

client = Sayso()
EDITABLE = {"amount": {"type": "int", "min": 1, "max": 1000}}


def send_refund(order_id: str, amount: int) -> str:
    """Refund an order."""
    print(f"Refunded {amount} for {order_id}", flush=True)
    return f"Refunded {amount}"


class Refund(TypedDict, total=False):
    order_id: str
    amount: int
    result: str


def refund(state: Refund) -> Refund:
    args = {"order_id": state["order_id"], "amount": state["amount"]}
    outcome = ask(client, "send_refund", args, editable_fields=EDITABLE)
    return {"result": send_refund(**outcome.args) if outcome.approved else outcome.message}


graph = StateGraph(Refund).add_node(refund).add_edge(START, "refund").compile()


class ScriptedModel(BaseChatModel):
    """A stub language model: it calls the tool for each refund in the message, then returns the tool results."""

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        if results := [message.text for message in messages if message.type == "tool"]:
            response = AIMessage("\n".join(results))
        else:
            refunds = enumerate(json.loads(messages[-1].text))
            calls = [{"id": f"c{index}", "name": "send_refund", "args": args} for index, args in refunds]
            response = AIMessage("", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=response)])


approvals = SaysoMiddleware(client, {"send_refund": {"editable_fields": EDITABLE}})
agent = create_agent(ScriptedModel(), [send_refund], middleware=[approvals])
