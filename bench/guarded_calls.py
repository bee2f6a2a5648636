"""The latency of a guarded call that a rule accepts, against an empty request through httpx."""

import asyncio
import random
import statistics
import time

import httpx

from bench import contenders, report
from sayso import AsyncSayso, Sayso

ROUND_COUNT = 9
CALLS_PER_ROUND = 200


def create_refund_args(generator):
    return {"order_id": f"OR-{generator.randrange(10**6)}", "amount": round(generator.uniform(1, 500), 2)}


def send_refund(order_id: str, amount: float, note: str = "Возврат за доставку") -> str:
    """Refund an order."""
    return order_id


async def send_refund_async(order_id: str, amount: float, note: str = "Возврат за доставку") -> str:
    """Refund an order."""
    return order_id


def measure_round(call, flush):
    """Return a measure of the median call. The calls run back to back, so they compete with the result reports."""

    async def measure():
        durations_ms = []
        for _ in range(CALLS_PER_ROUND):
            started = time.perf_counter()
            if asyncio.iscoroutine(result := call()):
                await result
            durations_ms.append((time.perf_counter() - started) * 1000)
        assert flush(60)
        return statistics.median(durations_ms)

    return measure


async def measure_guarded_calls(_driver, directory):
    generator = random.Random(0)
    with contenders.start_sayso(directory / "guarded") as server:
        url = server.instance.url
        server.accept_all()
        with Sayso(url, server.key) as client, httpx.Client() as http:
            async with AsyncSayso(url, server.key) as async_client, httpx.AsyncClient() as async_http:
                guarded = client.requires_approval(editable=["amount"])(send_refund)
                async_guarded = async_client.requires_approval(editable=["amount"])(send_refund_async)
                figures = await report.run_alternating(
                    ROUND_COUNT,
                    measure_round(lambda: http.get(f"{url}/live"), client.flush),
                    measure_round(lambda: guarded(**create_refund_args(generator)), client.flush),
                    measure_round(lambda: async_http.get(f"{url}/live"), client.flush),
                    measure_round(lambda: async_guarded(**create_refund_args(generator)), async_client.flush),
                )
    return [
        report.Target("Guarded call that a rule accepts, ms, against `GET /live`", *figures[:2], at_most=3),
        report.Target("The same with asyncio, ms", *figures[2:], at_most=3),
    ]
