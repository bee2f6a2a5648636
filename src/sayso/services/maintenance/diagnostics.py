"""The checks of `sayso doctor`."""

from collections.abc import AsyncIterator
from functools import partial

from yarl import URL

from sayso.channels import CHANNELS
from sayso.origins import ORIGINS
from sayso.outbound.client import OutboundHttpClient
from sayso.outbound.policy import is_loopback
from sayso.plugins import UnavailablePlugin
from sayso.protocol.errors import ConflictError
from sayso.services.delivery.notification_timers import is_channel_enabled
from sayso.services.evidence import signed_log, timestamping
from sayso.services.identity import credential_expiry
from sayso.services.projects import coverage_checks
from sayso.settings import Settings
from sayso.sinks import SINKS, get_project_sink, get_sink_destination
from sayso.sinks.base import SinkError
from sayso.store.engine.database import Database, Transaction
from sayso.store.opening import DATABASE_FILE, KEY_FILE
from sayso.store.queries import account_messages, approvals, notifications, projects, queues, sweeps, users

_MAX_UNDELIVERED_SECONDS = 300


async def find_problems(settings: Settings, db: Database, outbound: OutboundHttpClient) -> AsyncIterator[str]:
    """Yield a message for each problem. Opening `db` has already validated the settings, the schema and the key."""
    for problem in await db.run_diagnostics():
        yield problem
    for path in (settings.data / name for name in (DATABASE_FILE, KEY_FILE)):
        if path.exists() and path.stat().st_mode & 0o077:
            yield f"Other system users can access {path}. Run: chmod 600 {path}"
    if (url := URL(settings.public_url)).scheme != "https" and not is_loopback(url.host or ""):
        yield "SAYSO_PUBLIC_URL is not https, so passwords and keys are sent unencrypted."
    if not await db.read(users.has_any_user):
        yield "There is no user yet. Open the link that `sayso serve` prints."
    gauges = await db.read(queues.read_gauges)
    if gauges.stuck_items:
        yield f"{gauges.stuck_items} approvals are stuck. See {settings.public_url}/deliveries"
    if gauges.oldest_undelivered_seconds > _MAX_UNDELIVERED_SECONDS:
        yield f"A decision has been undelivered for {gauges.oldest_undelivered_seconds / 60:.0f} minutes."
    for problem in await db.read(partial(credential_expiry.list_expiry_problems, public_url=settings.public_url)):
        yield problem
    if settings.smtp_url and (mail_errors := await db.read(account_messages.list_mail_errors)):
        yield f"Account messages that are waiting to be mailed: {len(mail_errors)}. {mail_errors[0]}"
    if settings.timestamp_url:
        for problem in await db.read(partial(timestamping.list_problems, settings=settings)):
            yield problem
    for registry in (ORIGINS, SINKS, CHANNELS):
        for load_error in registry.list_load_errors():
            yield load_error
    for project_id, name in (await db.read(sweeps.list_project_names)).items():
        async for problem in _check_project(settings, db, outbound, project_id):
            yield f"{name} ({project_id}): {problem}"


async def _check_project(
    settings: Settings, db: Database, outbound: OutboundHttpClient, project_id: str
) -> AsyncIterator[str]:
    try:
        project = await db.read(partial(projects.get_project, project_id=project_id))
    except sweeps.DECODE_ERRORS as error:
        yield f"Its stored settings cannot be decoded ({type(error).__name__}). Restore its row from a backup."
        return
    assert project, "projects are never deleted"
    if project.config.paused:
        yield "It is paused."
    if "evidenceSinkType" not in project.values:
        yield "It has no evidence sink, so its events are discarded. Set evidenceSinkType, if only to none."
    for plugin in (ORIGINS.resolve(project.origin, project), *(CHANNELS.resolve(name, project) for name in CHANNELS)):
        if isinstance(plugin, UnavailablePlugin):
            yield plugin.reason
    for failure in await db.read(notifications.list_channel_failures):
        if failure.project_id == project_id and is_channel_enabled(
            settings, project, CHANNELS.resolve(failure.channel, project)
        ):
            yield f"The channel {failure.channel} is failing. {failure.error}"
    if approval_ids := await db.read(partial(_list_undecodable_approvals, project_id=project_id)):
        yield f"Approvals that cannot be decoded: {len(approval_ids)}, starting with {', '.join(approval_ids[:5])}."
    for name, cause in (
        await db.read(lambda tx: coverage_checks.CoverageCheck(tx, project_id).get_rule_problems(project))
    ).items():
        yield f"Nobody can satisfy the rule “{name}”: {cause}. Change the rule or add reviewers."
    if approval_ids := await db.read(partial(coverage_checks.list_unsatisfiable_ids, project_id=project_id)):
        first_ids = ", ".join(approval_ids[:5])
        yield f"Requests that nobody can approve: {len(approval_ids)}, starting with {first_ids}. Reroute them."
    try:
        await signed_log.update_log(db, project_id)
        if get_sink_destination(project):
            sink = get_project_sink(project)
            await sink.probe(project.get_settings(sink.settings), outbound)
    except (SinkError, ConflictError) as error:
        yield error.message if isinstance(error, SinkError) else str(error)


def _list_undecodable_approvals(tx: Transaction, project_id: str) -> list[str]:
    approval_ids = []
    for approval_id in sweeps.list_approvals_with_work(tx, project_id):
        try:
            approvals.get_approval(tx, approval_id)
        except sweeps.DECODE_ERRORS:
            approval_ids.append(approval_id)
    return approval_ids
