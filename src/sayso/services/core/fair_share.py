"""Divides a limited resource between projects without knowing their demand in advance."""


class FairShare:
    """A project may allocate only while its usage is below the unallocated amount.

    So one project gets at most half of `limit`, a second half of the rest, and so on. A project with no usage is always
    admitted, which can exceed `limit` by one allocation for each project.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._used_by_project: dict[str, int] = {}
        self.total_used = 0

    def has_capacity(self, project_id: str) -> bool:
        used = self._used_by_project.get(project_id, 0)
        return used == 0 or used < self._limit - self.total_used

    def allocate(self, project_id: str, amount: int = 1) -> None:
        self.total_used += amount
        if used := self._used_by_project.pop(project_id, 0) + amount:
            self._used_by_project[project_id] = used

    def release(self, project_id: str, amount: int = 1) -> None:
        self.allocate(project_id, -amount)
