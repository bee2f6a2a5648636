"""Search and previews follow a project's redaction settings, also for approvals that were stored earlier."""

from harness.instance import assert_json_response
from harness.rows import execute_sql
from harness.waiting import wait_until
from sayso.store.queries.search import BATCH_SIZE

ACTION = {"name": "pay", "args": {"password": "hunter2zq", "iban": "de44jxw", "memo": "rent"}}


def search_ids(project, query):
    return [row["id"] for row in assert_json_response(project.get("/inbox", q=query))["items"]]


def test_search_follows_redaction_settings(instance, engine, project):
    approval_id = project.create_approval(action=ACTION, contextMarkdown="secret=hunter2zq")
    if engine == "sqlite":  # Fill a batch, so that the approval is in the trigram index.
        for _ in range(BATCH_SIZE):
            project.create_approval()
        indexed_query = "SELECT 1 FROM search_index WHERE search_index MATCH 'jxw'"
        wait_until(lambda: execute_sql(instance, indexed_query))
    assert (search_ids(project, "hunter2zq"), search_ids(project, "de44jxw")) == ([], [approval_id])

    project.configure(redactNames=["IBAN"], redactDefaults=False)
    wait_until(lambda: not search_ids(project, "de44jxw"), 20)
    assert search_ids(project, "hunter2zq rent") == [approval_id]
    stored = execute_sql(instance, f"SELECT headline, search_text FROM requests WHERE approval_id = '{approval_id}'")
    assert "de44jxw" not in str(stored)
    if engine == "sqlite":
        assert not execute_sql(instance, indexed_query)
