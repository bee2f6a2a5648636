"""Statistics of a project's outcomes. They are counted from the log, which yields each outcome exactly once."""

from collections import defaultdict
from typing import NamedTuple

from sayso.domain.access import User
from sayso.domain.statistics import OutcomeStatistics
from sayso.protocol.times import DAY
from sayso.services.evidence import log_projections, signed_log
from sayso.services.projects import project_config
from sayso.store.engine.database import Database, Transaction
from sayso.store.queries import statistics

_DIMENSIONS = ("action", "agent", "reviewer", "reason", "execution", "revocation")


class Insights(NamedTuple):
    total: OutcomeStatistics
    executions: OutcomeStatistics
    days: dict[int, OutcomeStatistics]  # By the day's start, oldest first.
    # For each dimension, the most frequent first. `rule_candidate` has the actions that a rule could accept.
    by_dimension: dict[str, list[tuple[str, OutcomeStatistics]]]
    revoked_count: int


async def get_project_insights(db: Database, user: User, project_id: str, day_count: int) -> Insights:
    def load_insights(tx: Transaction) -> Insights:
        first_day = tx.now // DAY - day_count + 1
        daily, total = (
            {day * DAY: OutcomeStatistics() for day in range(first_day, first_day + day_count)},
            OutcomeStatistics(),
        )
        by_dimension: dict[str, dict[str, OutcomeStatistics]] = {
            name: defaultdict(OutcomeStatistics) for name in _DIMENSIONS
        }
        for key, outcomes in statistics.iter_statistics_since(tx, project_id, first_day):
            by_dimension[key.dimension][key.name].add(outcomes)
            if key.dimension == "action":
                daily.setdefault(key.day * DAY, OutcomeStatistics()).add(outcomes)
                total.add(outcomes)
        for action_name, count in statistics.count_unknown_executions(tx, project_id, first_day):
            by_dimension["execution"][action_name].add(OutcomeStatistics({"unknown": count}))
        executions = OutcomeStatistics()
        for outcomes in by_dimension["execution"].values():
            executions.add(outcomes)
        revocations = by_dimension.pop("revocation")
        sorted_rows = {name: sorted(rows.items(), key=lambda row: -row[1].total) for name, rows in by_dimension.items()}
        sorted_rows["reviewer"] = [
            (statistics.get_reviewer_name(tx, reviewer), outcomes) for reviewer, outcomes in sorted_rows["reviewer"]
        ]
        rule_candidates = [
            (name, outcomes)
            for name, outcomes in sorted_rows["action"]
            if outcomes.is_rule_candidate and name not in revocations
        ]
        revoked_count = sum(outcomes.total for outcomes in revocations.values())
        return Insights(total, executions, daily, sorted_rows | {"rule_candidate": rule_candidates}, revoked_count)

    await project_config.get_administered_project(db, user, project_id)
    await signed_log.update_log(db, project_id)
    await log_projections.update_projections(db, project_id)
    return await db.read(load_insights)
