"""100 kB of nested args beside 100 kB of text. Every request has new values, and every page is a first view."""

import random
import statistics
import time

from bench import contenders
from bench.driver import WORDS, encode_json, generate_refunds
from bench.report import Target

ARGS_BYTES = 100_000
REQUEST_COUNT = 40


def _generate_words(word_count):
    return " ".join(random.choices([*WORDS, "возврат", "استرداد"], k=word_count))


def _generate_order():
    lines = [
        {"sku": f"SKU-{random.randrange(10**4)}", "price": random.randrange(100, 50_000) / 100}
        for _ in range(random.randint(1, 3))
    ]
    customer = {"id": random.randrange(10**6), "note": _generate_words(2), "isVerified": random.random() < 0.5}
    return {"customer": customer, "weight": round(random.uniform(0.1, 30), 3), "lines": lines}


def _generate_elements(generate_element, min_bytes):
    """Yield elements until their JSON has `min_bytes`."""
    byte_count = 0
    while byte_count < min_bytes:
        yield (element := generate_element())
        byte_count += len(encode_json(element)) + (0 if isinstance(element, str) else len(", "))


def generate_text_args(byte_count=ARGS_BYTES):
    return {"text": "\n".join(_generate_elements(lambda: _generate_words(12), byte_count))}


def generate_nested_args(byte_count=ARGS_BYTES):
    return {"orders": list(_generate_elements(_generate_order, byte_count))}


async def _measure_request(driver, server, args):
    """Return the ms to create an approval with `args`, and to load its page. Encoding the body is not timed."""
    [refund] = generate_refunds(1)
    call = server.build_create_call(refund._replace(args=args))
    call = call._replace(body=encode_json(call.body))
    started = time.perf_counter()
    approval_id = server.get_approval_id(await driver.send(call))
    create_ms = (time.perf_counter() - started) * 1000
    return create_ms, await driver.measure_median_ms([server.build_page_call(f"/inbox/{approval_id}")])


async def measure_nested_args(driver, directory, scale=1):
    text_times, nested_times = [], []
    with contenders.start_sayso(directory / "nested") as server:
        for _ in range(max(3, int(REQUEST_COUNT * scale))):
            text_times.append(await _measure_request(driver, server, generate_text_args()))
            nested_times.append(await _measure_request(driver, server, generate_nested_args()))
    medians = (map(statistics.median, zip(*times, strict=True)) for times in (text_times, nested_times))
    return [
        Target(f"100 kB of nested args: {name}, ms, against 100 kB of text", text_ms, nested_ms, at_most=2)
        for name, text_ms, nested_ms in zip(("create", "page"), *medians, strict=True)
    ]
