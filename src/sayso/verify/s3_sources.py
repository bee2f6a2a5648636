"""Read the objects under an `s3://` prefix. Credentials come from the AWS credential chain."""

import asyncio
import io
import os
from collections.abc import Iterator

import botocore.session
from botocore.exceptions import BotoCoreError
from rich.progress import Progress

from sayso.outbound.aws_credentials import CredentialChain, CredentialsError
from sayso.outbound.client import OutboundHttpClient, TransportError
from sayso.outbound.policy import AddressPolicy
from sayso.outbound.s3 import Bucket, S3Error, build_bucket_url
from sayso.verify.documents import Source
from sayso.verify.report import Problem, Report
from sayso.verify.sources import NO_EVIDENCE_MESSAGE, is_evidence_name, report_skipped_files

_MAX_CONCURRENT_DOWNLOADS = 32
_REQUEST_TIMEOUT_SECONDS = 60


def _get_environment_variable(*names: str) -> str | None:
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), None)


def _get_profile_region() -> str:
    try:
        return str(botocore.session.get_session().get_config_variable("region") or "us-east-1")
    except BotoCoreError as error:
        raise ValueError(str(error)) from None


async def _open_bucket(bucket_name: str, endpoint: str | None, region: str | None) -> Bucket:
    endpoint = endpoint or _get_environment_variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
    if endpoint and not endpoint.lower().startswith(("http://", "https://")):
        raise ValueError("The endpoint must start with http:// or https://.")
    region = (region or _get_environment_variable("AWS_REGION", "AWS_DEFAULT_REGION") or _get_profile_region()).strip()
    region = region if endpoint else region.lower()
    url = build_bucket_url(endpoint, region, bucket_name, None)
    # The auditor chooses the endpoint, so private addresses are allowed.
    outbound = OutboundHttpClient(AddressPolicy.from_settings("", "0.0.0.0/0 ::/0"))
    return Bucket(outbound, url, region, CredentialChain(), _REQUEST_TIMEOUT_SECONDS)


def iter_s3_sources(
    uri: str, endpoint: str | None, region: str | None, report: Report, progress: Progress
) -> Iterator[Source]:
    bucket_name, _, prefix = uri[len("s3://") :].partition("/")
    with asyncio.Runner() as runner:
        try:
            bucket = runner.run(_open_bucket(bucket_name, endpoint, region))
        except ValueError as error:
            report.add_problem(Problem("unreadable", str(error), uri))
            return
        try:
            keys, skipped_count = runner.run(_list_evidence_keys(bucket, prefix))
            report_skipped_files(report, skipped_count, uri)
            if not keys:
                report.add_problem(Problem("unreadable", NO_EVIDENCE_MESSAGE, uri))
            for start in progress.track(range(0, len(keys), _MAX_CONCURRENT_DOWNLOADS), description="Objects"):
                batch = keys[start : start + _MAX_CONCURRENT_DOWNLOADS]
                for key, body in zip(batch, runner.run(_fetch_objects(bucket, batch)), strict=True):
                    if isinstance(body, bytes):
                        yield Source(f"s3://{bucket_name}/{key}", len(body), io.BytesIO(body))
                    else:
                        report.add_problem(Problem("unreadable", str(body), f"s3://{bucket_name}/{key}"))
        except (CredentialsError, TransportError, S3Error) as error:
            report.add_problem(Problem("unreadable", str(error), uri))
        finally:
            runner.run(bucket.outbound.aclose())


async def _list_evidence_keys(bucket: Bucket, prefix: str) -> tuple[list[str], int]:
    """Return the keys to read, and the number of other objects.

    `prefix` is either one object's key or a directory, so `prod` does not match `prod-old`.
    """
    if is_evidence_name(prefix):
        return [prefix], 0
    directory = prefix.rstrip("/") + "/" if prefix else ""
    all_keys = [key async for page in bucket.iter_key_pages(directory) for key in page]
    evidence_keys = [key for key in all_keys if is_evidence_name(key[len(directory) :])]
    return evidence_keys, len(all_keys) - len(evidence_keys)


async def _fetch_objects(bucket: Bucket, keys: list[str]) -> list[bytes | BaseException]:
    async def fetch_object(key: str) -> bytes:
        return (await bucket.get(key)).body

    return await asyncio.gather(*map(fetch_object, keys), return_exceptions=True)
