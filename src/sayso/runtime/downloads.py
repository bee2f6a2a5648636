"""Streams a file as an attachment, for the API and the pages."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator

from starlette.responses import Response, StreamingResponse
from starlette.types import Message, Receive, Scope, Send

_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
DOWNLOAD_SEND_TIMEOUT_SECONDS = 120


class _DownloadResponse(StreamingResponse):
    """Closes its generator, which may hold an export slot, as soon as the client disconnects or stops reading."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_timeout(message: Message) -> None:
            async with asyncio.timeout(DOWNLOAD_SEND_TIMEOUT_SECONDS):
                await send(message)

        try:
            await super().__call__(scope, receive, send_with_timeout)
        finally:
            if isinstance(self.body_iterator, AsyncGenerator):
                await self.body_iterator.aclose()


def build_download_response(chunks: AsyncIterator[bytes], media_type: str, filename: str) -> Response:
    """An exception from `chunks` closes the connection, so a client cannot mistake a partial file for a whole one."""
    return _DownloadResponse(
        chunks, 200, _HEADERS | {"Content-Disposition": f'attachment; filename="{filename}"'}, media_type
    )
