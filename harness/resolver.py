"""A resolver that returns fixed addresses for every host name, without a DNS query."""

import socket

from aiohttp.abc import AbstractResolver


class FakeResolver(AbstractResolver):
    def __init__(self, *addresses, port=None):
        self._addresses = addresses
        self._port = port

    async def resolve(self, host, port=0, family=socket.AF_INET):
        host.encode("idna")  # As getaddrinfo does, which raises UnicodeError for an empty or overlong label.
        if not self._addresses:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        common_fields = {"hostname": host, "port": self._port or port, "proto": 0, "flags": socket.AI_NUMERICHOST}
        return [
            common_fields | {"host": address, "family": socket.AF_INET6 if ":" in address else socket.AF_INET}
            for address in self._addresses
        ]

    async def close(self):
        pass
