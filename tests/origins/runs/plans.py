"""The payment step of the Python test workflows. Their input has an `order`, its `amounts` and a `parallel` flag."""

import time
from pathlib import Path


def pay(order, amount):
    """Block while the file `hold-{order}` exists in the working directory."""
    print(f"Paying {order}", flush=True)
    while Path(f"hold-{order}").exists():
        time.sleep(0.02)
    if order.startswith("boom"):
        raise ValueError("the card was declined")
    print(f"Refunded {amount} for {order}", flush=True)
