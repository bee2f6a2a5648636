from harness.instance import assert_json_response
from harness.waiting import wait_until


def list_approvals(project):
    """Return the project's approvals in detail, oldest first."""
    summaries = assert_json_response(project.get("/inbox"))["items"]
    return [project.instance.owner.get_approval(summary["id"]) for summary in summaries[::-1]]


def wait_for_result(project, approval_id):
    """Results are reported in the background."""
    wait_until(lambda: project.poll(approval_id)["execution"]["status"] != "unknown")
    return project.poll(approval_id)["execution"]
