"""Starts the worker's periodic tasks, and sets their intervals."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from sayso.runtime.memory import release_free_memory
from sayso.services.core.context import Context
from sayso.services.evidence import log_projections, log_publishing, signed_log, timed_checkpoints, timestamping
from sayso.services.identity import account_messages, credential_expiry
from sayso.services.maintenance import content_erasure, listing_refresh, periodic_tasks
from sayso.services.maintenance.coverage_monitor import CoverageMonitor
from sayso.services.notifications import dispatch
from sayso.store.queries import account_messages as message_queries
from sayso.store.queries import logs, notifications, timestamps
from sayso.worker import slack_socket
from sayso.worker.delivery_worker import DeliveryWorker
from sayso.worker.lease_keeper import RENEWAL_INTERVAL_SECONDS
from sayso.worker.runners import QueueRunner, SweepRunner
from sayso.worker.tasks import BackgroundTasks

SWEEP_INTERVAL_SECONDS = 0.5
LOG_UPDATE_INTERVAL_SECONDS = 2


@asynccontextmanager
async def run_worker(ctx: Context) -> AsyncIterator[None]:
    tasks = BackgroundTasks()
    delivery_runner = ctx.outbox.delivery_runner = DeliveryWorker(ctx, tasks)
    notifier = QueueRunner(ctx, tasks, notifications.LEASES, notifications.list_due_queues, dispatch.send_queue)
    log_publisher = QueueRunner(ctx, tasks, logs.LEASES, logs.list_due_logs, log_publishing.publish_log)
    for lease_keeper in (delivery_runner.lease_keeper, notifier.lease_keeper, log_publisher.lease_keeper):
        tasks.schedule_periodic(RENEWAL_INTERVAL_SECONDS, lease_keeper.renew)
    for sweep in (
        periodic_tasks.create_expiry_sweep(ctx),
        periodic_tasks.create_validity_sweep(ctx),
        dispatch.create_timer_sweep(ctx),
    ):
        tasks.schedule_periodic(SWEEP_INTERVAL_SECONDS, SweepRunner(tasks, sweep).start_due)
    tasks.schedule_periodic(SWEEP_INTERVAL_SECONDS, delivery_runner.sweep)
    tasks.schedule_periodic(SWEEP_INTERVAL_SECONDS, notifier.start_due)
    tasks.schedule_periodic(LOG_UPDATE_INTERVAL_SECONDS, partial(signed_log.update_all_logs, ctx.db))
    tasks.schedule_periodic(LOG_UPDATE_INTERVAL_SECONDS, partial(timed_checkpoints.update_all_checkpoints, ctx.db))
    tasks.schedule_periodic(1, log_publisher.start_due)
    tasks.schedule_periodic(1, partial(periodic_tasks.update_search_index, ctx.db))
    tasks.schedule_periodic(LOG_UPDATE_INTERVAL_SECONDS, partial(log_projections.update_all_projections, ctx.db))
    tasks.schedule_periodic(2, partial(listing_refresh.refresh_stale_listings, ctx.db))
    tasks.schedule_periodic(2, partial(credential_expiry.send_due_warnings, ctx))
    tasks.schedule_periodic(LOG_UPDATE_INTERVAL_SECONDS, CoverageMonitor(ctx).check_projects)
    tasks.schedule_periodic(5, release_free_memory)
    tasks.schedule_periodic(3600, partial(content_erasure.erase_due_approvals, ctx.db))
    tasks.schedule_periodic(3600, partial(account_messages.delete_old_messages, ctx.db))
    if ctx.settings.smtp_url:
        mailer = QueueRunner(
            ctx, tasks, message_queries.LEASES, message_queries.list_due_mail, account_messages.send_queued_mail
        )
        tasks.schedule_periodic(RENEWAL_INTERVAL_SECONDS, mailer.lease_keeper.renew)
        tasks.schedule_periodic(SWEEP_INTERVAL_SECONDS, mailer.start_due)
    if ctx.settings.timestamp_url:
        list_due = partial(timestamping.list_due_requests, settings=ctx.settings)
        timestamper = QueueRunner(ctx, tasks, timestamps.LEASES, list_due, timestamping.timestamp_next_checkpoint)
        tasks.schedule_periodic(RENEWAL_INTERVAL_SECONDS, timestamper.lease_keeper.renew)
        tasks.schedule_periodic(LOG_UPDATE_INTERVAL_SECONDS, timestamper.start_due)
    if ctx.settings.slack_app_token:
        tasks.schedule_periodic(10, partial(slack_socket.run_socket_mode, ctx))
    try:
        yield
    finally:
        ctx.outbox.delivery_runner = None
        await tasks.drain()
