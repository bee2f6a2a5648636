"""Verify each approval's chain."""

from itertools import groupby
from operator import itemgetter

from sayso.evidence.chain import Link, check_chain
from sayso.verify.event_index import EventIndex
from sayso.verify.report import Problem, Report


def check_chains(index: EventIndex, report: Report) -> int:
    """Add each chain's errors to `report`, and return the number of chains that have no final event."""
    open_chain_count = 0
    for approval_id, group in groupby(index.db.execute("SELECT * FROM links ORDER BY 1, 2, 3, 4, 5"), itemgetter(0)):
        rows = list(group)
        links = [Link._make(row[:-1]) for row in rows]
        for position, kind, cause in check_chain(links):
            link = links[position]
            report.add_problem(Problem(kind, cause, rows[position][-1], approval_id, link.event_id, link.seq))
        report.approvals += 1
        report.events += len({link.event_id for link in links})
        open_chain_count += links[-1].event_type in ("requested", "rerouted", "voted", "resume_failed")
    return open_chain_count
