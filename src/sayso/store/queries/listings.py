"""Rewrites the stored preview and search text of an approval."""

from sqlalchemy import bindparam, select, update

from sayso.domain.listing import Listing
from sayso.protocol.exact_json import dumps
from sayso.store.engine.database import Transaction
from sayso.store.engine.statement import Statement, bind_columns
from sayso.store.queries import search
from sayso.store.tables import requests

_this_request = requests.c.approval_id == bindparam("of_approval")
_GET = Statement(select(requests.c.headline, requests.c.search_text).where(_this_request))
_UPDATE = Statement(update(requests).where(_this_request).values(bind_columns("headline", "search_text")))


def is_stored(tx: Transaction, approval_id: str, listing: Listing) -> bool:
    [(headline, search_text)] = tx.fetch_all(_GET, of_approval=approval_id)
    return (headline, search_text) == (dumps(listing.headline), listing.search_text)


def update_listing(tx: Transaction, approval_id: str, listing: Listing) -> None:
    search.remove_from_index(tx, approval_id)
    tx.execute(_UPDATE, of_approval=approval_id, headline=dumps(listing.headline), search_text=listing.search_text)
    search.restore_to_index(tx, approval_id)
