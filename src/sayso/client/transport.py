"""The base transport. It runs an operation's requests and delays, either blocking or with asyncio."""

import time
from collections.abc import Callable

from sayso.client.operations import SINGLE_ATTEMPT_OPERATIONS, ApiRequest, ApiResponse, Operation
from sayso.protocol.json_types import JsonObject


class Transport:
    def run[Value](self, operation: Operation[Value]) -> Value:
        response = None
        try:
            while True:
                request_or_delay = operation.send(response)
                if isinstance(request_or_delay, ApiRequest):
                    response = self.send(request_or_delay)
                else:
                    time.sleep(request_or_delay)
        except StopIteration as stop:
            value: Value = stop.value
            return value

    async def arun[Value](self, operation: Operation[Value]) -> Value:
        import asyncio

        response = None
        try:
            while True:
                request_or_delay = operation.send(response)
                response = await (
                    self.asend(request_or_delay)
                    if isinstance(request_or_delay, ApiRequest)
                    else asyncio.sleep(request_or_delay)
                )
        except StopIteration as stop:
            value: Value = stop.value
            return value

    def report(self, result: JsonObject) -> None:
        """Send a result like `run_in_background`."""
        self.run(SINGLE_ATTEMPT_OPERATIONS.report(result))

    def run_in_background(self, create_operation: Callable[[], Operation[None]]) -> None:
        """Run an operation whose failure does not concern the caller. A transport without I/O runs it at once."""
        self.run(create_operation())

    def flush(self, timeout: float) -> bool:
        """Return whether the background operations ended within `timeout` seconds."""
        return True

    def send(self, request: ApiRequest) -> ApiResponse:
        raise NotImplementedError

    async def asend(self, request: ApiRequest) -> ApiResponse:
        return self.send(request)

    def close(self) -> None:
        pass

    async def aclose(self) -> None:
        self.close()
