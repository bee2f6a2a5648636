"""`sayso audit`: downloads an audit archive through the API."""

import re
import sys
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated

import typer

from sayso.cli.options import UrlOption
from sayso.cli.output_file import open_output
from sayso.cli.progress import create_progress
from sayso.cli.terminal import exit_2_on_errors, get_personal_token
from sayso.protocol.errors import SaysoError
from sayso.protocol.invisible import escape_line

if TYPE_CHECKING:
    import httpx

# The longest pause between two chunks. A filter that matches little leaves the server silent while it scans.
_READ_TIMEOUT_SECONDS = 600
_CONNECT_TIMEOUT_SECONDS = 10
_MAX_ERROR_BYTES = 64 * 1024
# The server's file name is used only if it has this form, so that it cannot name another file.
_FILENAME_PATTERN = re.compile(r'filename="(sayso-audit[0-9a-z-]{0,60}\.zip)"')
# The end-of-central-directory record, which the server sends last, and only after a complete export.
_END_RECORD_SIGNATURE, _END_RECORD_BYTES = b"PK\x05\x06", 22


def download_archive(
    projects: Annotated[
        list[str] | None, typer.Argument(metavar="[PROJECT]...", help="Ids or names. Default: all that you can read.")
    ] = None,
    period: Annotated[str, typer.Option(metavar="PERIOD", help='Such as "last month" or "December 2026".')] = "",
    start: Annotated[str, typer.Option("--from", metavar="DATE", help="The first day, or a time.")] = "",
    end: Annotated[str, typer.Option("--to", metavar="DATE", help="The last day, or a time, which is excluded.")] = "",
    time_zone: Annotated[str, typer.Option(metavar="ZONE", help="Such as Europe/Berlin. Default: UTC.")] = "",
    agent: Annotated[str, typer.Option(metavar="AGENT_ID")] = "",
    system: Annotated[str, typer.Option(metavar="SYSTEM_ID")] = "",
    action: Annotated[str, typer.Option(metavar="NAME")] = "",
    reviewer: Annotated[str, typer.Option(metavar="EMAIL|USER_ID")] = "",
    outcome: Annotated[str, typer.Option(help="A verdict, approved, revoked, succeeded or failed.")] = "",
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Default: sayso-audit-FROM-to-TO.zip. - is standard output."
        ),
    ] = None,
    url: UrlOption = None,
) -> None:
    """Download a period's evidence, with a CSV and a report, as one archive. Requires SAYSO_TOKEN."""
    import httpx

    from sayso.client.core import resolve_base_url
    from sayso.client.tls import create_ssl_context

    parameters = {"period": period, "from": start, "to": end, "timeZone": time_zone}
    parameters |= {"agentId": agent, "systemId": system, "action": action, "reviewer": reviewer, "outcome": outcome}
    with exit_2_on_errors():
        base_url = resolve_base_url(url)
        if any(not project.strip() for project in projects or ()):  # An unset shell variable must not select all.
            raise ValueError("PROJECT must not be blank.")
        try:
            with httpx.stream(
                "GET",
                f"{base_url}/api/v1/audit/archive",
                params={"project": projects or [], **{name: value for name, value in parameters.items() if value}},
                headers={"Authorization": f"Bearer {get_personal_token()}", "User-Agent": "sayso-client"},
                timeout=httpx.Timeout(_CONNECT_TIMEOUT_SECONDS, read=_READ_TIMEOUT_SECONDS),
                verify=create_ssl_context(),
            ) as response:
                _require_archive(response, base_url)
                path = _choose_path(response, output)
                with open_output(path) as stream:
                    _copy_archive(response, stream)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise SaysoError(f"{base_url}: {str(error) or type(error).__name__}") from None
    if path:
        print(escape_line(path))


def _require_archive(response: "httpx.Response", base_url: str) -> None:
    import json

    if response.status_code == 200 and response.headers.get("content-type") == "application/zip":
        return
    try:
        message = json.loads(next(response.iter_bytes(_MAX_ERROR_BYTES), b""))["error"]
    except (ValueError, LookupError, TypeError, RecursionError):
        message = f"{base_url} returned status {response.status_code} and no archive."
    raise SaysoError(message)


def _choose_path(response: "httpx.Response", output: Path | None) -> Path | None:
    """Return None for standard output."""
    if output is None:
        match = _FILENAME_PATTERN.search(response.headers.get("content-disposition", ""))
        path = Path(match[1] if match else "sayso-audit.zip")
        if path.exists():  # It may be an archive of other projects, or of content that was erased since.
            raise SaysoError(f"{path} exists. Pass --output to replace it, or to choose another name.")
        return path
    if str(output) != "-":
        return output
    if sys.stdout.isatty():
        raise SaysoError("Standard output is a terminal. Redirect it, or pass --output FILE.")
    return None


def _copy_archive(response: "httpx.Response", stream: IO[bytes]) -> None:
    """Check the archive's last bytes, because a proxy can turn an aborted response into one that looks complete."""
    import httpx

    byte_count, tail = 0, b""
    with create_progress() as progress:
        task_id = progress.add_task("Downloading", total=None)
        try:
            for chunk in response.iter_bytes():
                stream.write(chunk)
                byte_count, tail = byte_count + len(chunk), (tail + chunk)[-_END_RECORD_BYTES:]
                progress.update(task_id, description=f"Downloading: {byte_count / 1e6:,.1f} MB")
        except httpx.HTTPError:
            tail = b""
    if not tail.startswith(_END_RECORD_SIGNATURE):
        raise SaysoError(f"The download broke off after {byte_count:,} bytes. See the server's log, and retry.")
