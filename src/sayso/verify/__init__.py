"""`sayso verify`: verifies evidence offline, in any input order, with memory independent of the input size."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing

from sayso.evidence.checkpoints import VerifierKey
from sayso.verify.chains import check_chains
from sayso.verify.documents import Document, Source, iter_documents
from sayso.verify.event_index import EventIndex
from sayso.verify.log_checks import VerificationOptions, check_logs
from sayso.verify.period_checks import check_periods
from sayso.verify.period_reader import PeriodReader
from sayso.verify.report import Problem, Report
from sayso.verify.signature_checks import check_signatures
from sayso.verify.timestamp_checks import check_timestamps


def verify_evidence(
    sources: Iterable[Source],
    report: Report,
    keys: Sequence[VerifierKey] = (),
    checkpoints: Sequence[tuple[str, str]] = (),
    options: VerificationOptions | None = None,
    observe_documents: Callable[[Iterable[Document]], Iterable[Document]] = iter,
) -> None:
    """Verify `sources` and write the results to `report`. `checkpoints` are the auditor's (location, note) pairs."""
    options = options or VerificationOptions()
    with closing(EventIndex(report, keys)) as index:
        reader = PeriodReader(index, report, keys, checkpoints)
        for source in sources:
            reader.add_documents(observe_documents(iter_documents(source, report)))
        index.flush()
        check_periods(index, report, reader.exports, checkpoints, options)
        open_chain_count = check_chains(index, report)
        if keys:
            check_logs(index, report, keys, checkpoints, options, period_logs=reader.logs)
            if open_chain_count and not all(period.is_whole_log for period in report.periods):
                report.record_unchecked(f"How the chains that are open at the export's end ({open_chain_count:,}) end.")
        else:
            _report_unchecked_log(index, report, open_chain_count)
        check_signatures(index, report)
        check_timestamps(index, report, keys, reader.exports, options.timestamp_roots)
    has_no_approvals = bool(report.periods) or (bool(report.logs) and all(log.complete for log in report.logs))
    if not (report.events or report.erased_events or report.problem_count or has_no_approvals):
        report.add_problem(Problem("no_events", "the input holds log records, but no events"))


def _report_unchecked_log(index: EventIndex, report: Report, open_chain_count: int) -> None:
    [(record_count,)] = index.db.execute("SELECT count(*) FROM keyless_records")
    report.record_unchecked(
        "Whether an approval was deleted, a chain was cut off, or the history was rewritten and rehashed. "
        + ("The files hold a signed log: add --key." if record_count else "That requires the signed log and --key.")
    )
    report.record_skipped("log_records", record_count, "Log records, because no --key was given")
    if open_chain_count:
        report.record_unchecked(
            f"Whether the chains that have no ending ({open_chain_count:,}) are still open, or cut off."
        )
