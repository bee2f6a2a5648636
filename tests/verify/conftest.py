import pytest

from tests.verify.audit_archives import Archive, History


@pytest.fixture(scope="session")
def audited_history(shared_instances):
    return History(shared_instances("sqlite"))


@pytest.fixture(scope="session")
def archive(audited_history, tmp_path_factory):
    path = tmp_path_factory.mktemp("archive") / "audit.zip"
    return Archive(audited_history.owner, audited_history.projects, path, **audited_history.period)
