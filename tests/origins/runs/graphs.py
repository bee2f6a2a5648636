"""Graphs for `langgraph dev`."""

import asyncio
import operator
import time
from collections import Counter
from pathlib import Path
from typing import Annotated, TypedDict

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.tools import tool
from langgraph.config import get_config
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Send, interrupt
from plans import pay
from refunds import ScriptedModel, send_refund

from sayso import Sayso
from sayso.client.langchain import SaysoMiddleware
from sayso.client.langgraph import ask, ask_async

client = Sayso()


class Plan(TypedDict, total=False):
    order: str
    amounts: list[int]
    parallel: bool
    answers: Annotated[list, operator.add]


def pay_sequentially(plan: Plan):
    """One node, which pauses for each amount. Each resume reruns the node, so `paid` records earlier payments."""
    for index, amount in enumerate(plan["amounts"]):
        if ask(client, "send_refund", {"amount": amount}) and (plan["order"], index) not in paid:
            paid.add((plan["order"], index))
            pay(plan["order"], amount)


paid = set()


async def pay_first_amount(plan: Plan):
    if await ask_async(client, "send_refund", {"amount": plan["amounts"][0]}, context_markdown=str(time.time())):
        print(f"Refunded {plan['amounts'][0]} for {plan['order']}", flush=True)


def request_then_interrupt(plan: Plan):
    """Like HITLy's graphs: send the request before the interrupt, without its id, and again on resume."""
    thread, args = get_config()["configurable"]["thread_id"], {"amount": plan["amounts"][0]}
    client.request(
        "send_refund", args, idempotency_key=f"{thread} {args}", origin={"threadId": thread, "graphId": "first"}
    )
    return {"answers": [interrupt({"action_request": {"action": "send_refund", "args": args}})]}


def pay_amount_from_file(plan: Plan):
    amount = int(Path(plan["order"]).read_text())
    if ask(client, "send_refund", {"amount": amount}):
        pay(plan["order"], amount)


def build_fan_out(node):
    return lambda plan: [Send(node, plan | {"amounts": [amount]}) for amount in plan["amounts"]]


def route(plan: Plan):
    return build_fan_out("pay_first_amount")(plan) if plan["parallel"] else "pay_sequentially"


planned = (
    StateGraph(Plan).add_node(pay_sequentially).add_node(pay_first_amount).add_conditional_edges(START, route).compile()
)
first = (
    StateGraph(Plan)
    .add_node(request_then_interrupt)
    .add_conditional_edges(START, build_fan_out("request_then_interrupt"))
    .compile()
)
changing_args = StateGraph(Plan).add_node(pay_amount_from_file).add_edge(START, "pay_amount_from_file").compile()


def build_agent(mode, decisions):
    middleware = HumanInTheLoopMiddleware({"send_refund": {"allowed_decisions": decisions}}, interrupt_mode=mode)
    return create_agent(ScriptedModel(), [send_refund], middleware=[middleware])


batched = build_agent("batched", ["approve", "edit", "reject"])
approve_only = build_agent("batched", ["approve"])
per_call = (  # As a subgraph.
    StateGraph(MessagesState)
    .add_node("agent", build_agent("per_call", ["approve", "edit", "respond"]))
    .add_edge(START, "agent")
    .compile()
)


def interrupt_with_list_then_boolean(plan: Plan):
    requests = [{"action_request": {"action": "send_refund", "args": {"amount": amount}}} for amount in plan["amounts"]]
    return {"answers": [interrupt(requests), interrupt("Continue?", response_schema=bool)]}


formats = StateGraph(Plan).add_node("node", interrupt_with_list_then_boolean).add_edge(START, "node").compile()
approvals = SaysoMiddleware(client, {"send_refund": {}})
node_run_counts = Counter()


async def swap_order_on_resume(request, handler):
    """The refund of 900 is too slow to reach its interrupt in the node's first run. In the second it is the faster."""
    args = request.tool_call["args"]
    node_run_counts[key := (args["order_id"], args["amount"])] += 1
    if (args["amount"], node_run_counts[key]) == (900, 1):
        return None
    is_first = args["amount"] == 900 or node_run_counts[key] == 1
    await asyncio.sleep(0 if is_first else 0.3)
    return await approvals.awrap_tool_call(request, handler)


tool_node = (
    StateGraph(MessagesState)
    .add_node("tools", ToolNode([send_refund], awrap_tool_call=swap_order_on_resume))
    .add_edge(START, "tools")
    .compile()
)


@tool("send_refund")
def refund_after_question(order_id: str, amount: int) -> str:
    """Refund an order."""
    interrupt("Continue?")
    return send_refund(order_id, amount)


interrupting_tool = create_agent(ScriptedModel(), [refund_after_question], middleware=[approvals])
