from harness.instance import assert_json_response
from harness.rows import execute_sql


def create_accepted_approval(project, resume_url, **fields):
    """Return the approval's id without waiting for its delivery."""
    approval_id = project.create_approval(resumeUrl=resume_url, **fields)
    assert_json_response(project.instance.owner.decide(approval_id, wait=False), 202)
    return approval_id


def count_leased_jobs(instance, project):
    return execute_sql(instance, f"SELECT count(lease) FROM jobs WHERE project_id = '{project.id}'")[0][0]
