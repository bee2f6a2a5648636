"""A Temporal worker with the example's workflow, and one that follows a plan."""

import asyncio
import sys

from temporalio import workflow

with workflow.unsafe.imports_passed_through():
    import refunds


@workflow.defn
class Planned:
    @workflow.run
    async def run(self, plan: dict) -> None:
        steps = [{"orderId": plan["order"], "amount": amount} for amount in plan["amounts"]]
        if plan["parallel"]:
            await asyncio.gather(*map(refunds.refund, steps))
        else:
            for step in steps:
                await refunds.refund(step)


if __name__ == "__main__":
    asyncio.run(refunds.work(sys.argv[1], refunds.Refund, Planned))
