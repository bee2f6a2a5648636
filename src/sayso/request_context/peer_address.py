"""Determines whether a request comes from this machine."""

from starlette.requests import Request

from sayso.outbound.policy import is_loopback

_PROXY_HEADERS = frozenset({b"forwarded", b"via", b"x-real-ip", b"cf-connecting-ip", b"true-client-ip"})


def is_from_loopback(request: Request) -> bool:
    """Return whether the client is on this machine.

    A local proxy or tunnel also connects from loopback, on behalf of remote clients. It is detected by a forwarding
    header, or by a `Host` header that is not loopback.
    """
    if any(name in _PROXY_HEADERS or name.startswith(b"x-forwarded-") for name, _ in request.scope["headers"]):
        return False
    host = request.headers.get("host", "")
    host_name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    return request.client is not None and is_loopback(request.client.host) and is_loopback(host_name)
