"""Search and pagination for lists of users and teams.

They run in Python because SQLite folds the case of ASCII letters only.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import urlencode

from pydantic import Field

from sayso.protocol.models import Name, Query

PAGE_SIZE = 50


class DirectoryQuery(Query):
    q: Name = ""
    page: Annotated[int, Field(ge=1)] = 1

    def encode(self, **overrides: object) -> str:
        """Return the query string, without the parameters that have their default value."""
        return urlencode(self.model_dump(exclude_defaults=True) | overrides)


@dataclass(frozen=True)
class DirectoryPage[Entry]:
    entries: list[Entry]
    match_count: int
    page_count: int
    query: DirectoryQuery


def paginate_entries[Entry](
    entries: Iterable[Entry], query: DirectoryQuery, get_text: Callable[[Entry], str]
) -> DirectoryPage[Entry]:
    """Select the entries whose text has every word of `query.q`. A page past the end yields the last page."""
    words = set(query.q.casefold().split())
    matches = [entry for entry in entries if not words or all(map(get_text(entry).casefold().__contains__, words))]
    page_count = max(1, math.ceil(len(matches) / PAGE_SIZE))
    page = min(query.page, page_count)
    page_entries = matches[(page - 1) * PAGE_SIZE : page * PAGE_SIZE]
    return DirectoryPage(page_entries, len(matches), page_count, query.model_copy(update={"page": page}))
