"""Searches with enough approvals to fill a batch of the search index."""

from concurrent.futures import ThreadPoolExecutor

from harness.instance import assert_json_response
from harness.rows import execute_sql
from harness.waiting import wait_until
from sayso.store.queries.search import BATCH_SIZE
from tests.api.calls import list_approval_ids


def test_indexed_and_unindexed_approvals_are_found_and_paginated_in_order(isolated_server, engine):
    project, text = isolated_server.create_project(), 'Zürich "50%" a_b 東京'
    old_id, long_text_id = (
        project.create_approval(contextMarkdown=text),
        project.create_approval(contextMarkdown="filler " * 5000 + text),
    )
    project.create_approval(contextMarkdown="zür üri ric ich")
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: project.create_approval(), range(BATCH_SIZE)))
    if engine == "sqlite":
        wait_until(lambda: execute_sql(isolated_server, "SELECT searchable_through FROM instance") == [(BATCH_SIZE,)])
    new_id = project.create_approval(contextMarkdown=text)

    for words in ("ZÜRICH", '"50%"', "a_b 東京", "東京"):
        assert list_approval_ids(project, q=words) == [new_id, long_text_id, old_id], words
    assert (list_approval_ids(project, q=old_id), list_approval_ids(project, q="zürich nowhere")) == ([old_id], [])
    assert assert_json_response(project.get("/inbox", q="zürich", limit=2))["nextCursor"] == long_text_id
    assert [list_approval_ids(project, q="zürich", cursor=cursor) for cursor in (new_id, long_text_id)] == [
        [long_text_id, old_id],
        [old_id],
    ]
