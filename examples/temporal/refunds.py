"""A worker whose workflow requests approval before a refund. Usage: python refunds.py [host:port]"""

import asyncio
import sys
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    from sayso import Sayso
    from sayso.client.temporal import ask, request_activity


@activity.defn
async def send_refund(args: dict) -> str:
    print(f"Refunded {args['amount']} for {args['orderId']}", flush=True)
    return f"Refunded {args['amount']}"


async def refund(args: dict) -> str:
    outcome = await ask("send_refund", args, editable_fields={"amount": {"type": "int", "min": 1, "max": 1000}})
    if not outcome.approved:
        return outcome.message
    return await workflow.execute_activity(send_refund, outcome.args, start_to_close_timeout=timedelta(minutes=1))


@workflow.defn
class Refund:
    @workflow.run
    async def run(self, args: dict) -> str:
        return await refund(args)


async def work(address: str, *workflows: type) -> None:
    activities = [send_refund, request_activity(Sayso())]
    await Worker(await Client.connect(address), task_queue="refunds", workflows=workflows, activities=activities).run()


if __name__ == "__main__":
    asyncio.run(work(sys.argv[1] if sys.argv[1:] else "127.0.0.1:7233", Refund))
