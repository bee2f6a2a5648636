import pytest

from harness.browser import launch_browser, open_watched_page
from harness.engines import sqlite_engine
from tests.web.site import Visitor

# The web layer contains no SQL, so its tests run on one database engine.
engine = sqlite_engine


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as chromium:
        yield chromium


@pytest.fixture(scope="session")
def owner_session(shared_instances):
    shared_instance = shared_instances("sqlite")
    client = shared_instance.open_session(shared_instance.owner.email)
    yield client
    client.close()


@pytest.fixture
def anonymous_client(instance):
    with Visitor(instance) as visitor:
        yield visitor


@pytest.fixture
def reviewer(instance, owner_session):
    """An HTTP client with the owner's session cookie."""
    with Visitor(instance, headers={"Cookie": owner_session.headers["Cookie"]}) as visitor:
        yield visitor


@pytest.fixture
def page(browser, instance):
    with open_watched_page(browser, base_url=instance.url) as watched_page:
        yield watched_page


@pytest.fixture
def owner_page(page, instance, owner_session):
    """The `page` fixture, with the owner's session cookie."""
    name, _, value = owner_session.headers["Cookie"].partition("=")
    page.context.add_cookies([{"name": name, "value": value, "url": instance.url}])
    return page


@pytest.fixture
def phone_viewport(page):
    """Tests without this fixture run at 1280 px."""
    page.set_viewport_size({"width": 390, "height": 800})


@pytest.fixture
def open_new_approval(page, project, owner_page):
    """A function that creates an approval, opens it in `page` as the owner and returns its id."""

    def create_and_open_approval(**fields):
        approval_id = project.create_approval(**fields)
        page.goto(f"/inbox/{approval_id}?projectId={project.id}")
        return approval_id

    return create_and_open_approval
