"""Resolves host names with the system resolver, each lookup in its own thread."""

import asyncio
import socket
import threading
from concurrent.futures import Future

from aiohttp.abc import AbstractResolver, ResolveResult


class ThreadPerLookupResolver(AbstractResolver):
    """`getaddrinfo` cannot be cancelled, so in a shared pool a few slow names would block every other lookup.

    The limits on concurrent calls bound the number of threads, and aiohttp merges concurrent lookups of one name.
    """

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        future: Future[list[ResolveResult]] = Future()

        def run_lookup() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(_resolve_addresses(host, port, family))
                except Exception as error:
                    future.set_exception(error)

        threading.Thread(target=run_lookup, name="dns-lookup", daemon=True).start()
        return await asyncio.wrap_future(future)

    async def close(self) -> None:
        """Daemon threads need no cleanup."""


def _resolve_addresses(host: str, port: int, family: socket.AddressFamily) -> list[ResolveResult]:
    records = socket.getaddrinfo(host, port, family, socket.SOCK_STREAM, flags=socket.AI_ADDRCONFIG)
    flags = socket.AI_NUMERICHOST | socket.AI_NUMERICSERV
    return [
        ResolveResult(hostname=host, host=str(address[0]), port=port, family=record_family, proto=proto, flags=flags)
        for record_family, _, proto, _, address in records
    ]
