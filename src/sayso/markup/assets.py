"""Serves static files. Their URL contains a hash of all of them, so a browser may cache them indefinitely."""

import gzip
import hashlib
from functools import cache
from pathlib import Path

from starlette.requests import Request
from starlette.responses import Response

from sayso.protocol.errors import NotFoundError

_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}

_compress_cached = cache(gzip.compress)


class Assets:
    """The files in this package's `static` directory and in `extra_directories`, held in memory."""

    ROUTE = "/static/{version}/{name}"

    def __init__(self, *extra_directories: Path) -> None:
        paths = (
            path
            for directory in (Path(__file__).with_name("static"), *extra_directories)
            for path in sorted(directory.iterdir())
        )
        self._files = {path.name: path.read_bytes() for path in paths if path.suffix in _MEDIA_TYPES}
        self.directory = "/static/" + hashlib.sha256(b"".join(self._files.values())).hexdigest()[:12]

    async def serve(self, request: Request) -> Response:
        name = request.path_params["name"]
        if name not in self._files:
            raise NotFoundError("file")
        # During a rolling upgrade, a page from another node may request another version. Do not let that be cached.
        is_current_version = self.directory == f"/static/{request.path_params['version']}"
        cache_control = "public, max-age=31536000, immutable" if is_current_version else "no-store"
        headers = {"Cache-Control": cache_control, "Vary": "Accept-Encoding", "X-Content-Type-Options": "nosniff"}
        content, media_type = self._files[name], _MEDIA_TYPES[Path(name).suffix]
        if "gzip" in request.headers.get("accept-encoding", ""):
            return Response(_compress_cached(content), 200, headers | {"Content-Encoding": "gzip"}, media_type)
        return Response(content, 200, headers, media_type)
