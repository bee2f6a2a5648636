"""Runs each page's opening example, and every Python example, against a real server."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from harness.authenticator import LocalhostInstance
from harness.endpoint import StubResponse
from harness.instance import Instance, assert_json_response, build_environment
from harness.programs import CHECKOUT, get_tool_directory
from harness.timestamp_authority import TimestampAuthority
from harness.timestamping import NO_INTERVALS_PRELUDE, wait_for_token
from harness.waiting import find_free_port, wait_until
from tests.docs.manual import PAGES, get_opening_example, list_examples, matches_output

# docs/performance.md reports measurements. Its commands are benchmarks, which take minutes.
GUIDES = [page for page in PAGES if page.startswith("docs/") and page != "docs/performance.md"]

# These pages need an external server or an installed plugin. They quote a file that a test in tests/origins runs.
QUOTED_FILES = {
    "docs/how-to/origins/hermes.md": "examples/hermes/block_a_task.py",
    "docs/how-to/origins/langgraph.md": "examples/langgraph/refunds.py",
    "docs/how-to/origins/mastra.md": "examples/mastra/refunds.mjs",
    "docs/how-to/origins/temporal.md": "examples/temporal/refunds.py",
    "docs/how-to/write-a-plugin.md": "examples/origin/pager.py",
}

# The test accepts the approvals of every Python and JavaScript example, and of these shell examples.
PAGES_THAT_WAIT_FOR_REVIEWER = {"docs/how-to/gate-a-script.md", "docs/how-to/mcp.md", "docs/how-to/origins/http.md"}

# An IP address cannot be a WebAuthn relying party.
PAGES_THAT_NEED_LOCALHOST = {"docs/how-to/signed-decisions.md"}
TIMESTAMPS_PAGE = "docs/how-to/timestamps.md"

# The framework examples leave `model` and `send_refund` to the reader.
PRELUDES = {
    "from langchain": "from tests.client.frameworks import *; model = LangChain(None).model\n",
    "from agents": "from tests.client.frameworks import *; model = OpenAi(None).agent.model\n",
    "from pydantic_ai": "from tests.client.frameworks import *; model = PydanticAi(None).agent.model\n",
}
INSTALL_COMMAND = "uv tool install --python 3.14 /path/to/sayso\n"
DATABASE_URL_PLACEHOLDER = "postgresql://user:password@host/sayso"
METRICS_TOKEN = "metrics-token"


def iter_runnable_examples():
    for page in ["README.md", *GUIDES]:
        for index, example in enumerate(list_examples(PAGES[page])):
            if page not in QUOTED_FILES and (example.expected_output or example.language == "python"):
                yield pytest.param(page, example, id=f"{page}-{index}")


@pytest.fixture(scope="module")
def default_instance(tmp_path_factory):
    """A server of this module's own, because examples add users to it and back it up."""
    with Instance(tmp_path_factory.mktemp("manual"), SAYSO_METRICS_TOKEN=METRICS_TOKEN) as server:
        yield server
    assert "Traceback" not in server.log, server.log


@pytest.fixture
def instance(page, default_instance, tmp_path_factory, sink):
    if page in PAGES_THAT_NEED_LOCALHOST:
        with LocalhostInstance(tmp_path_factory.mktemp("localhost")) as server:
            yield server
    elif page == TIMESTAMPS_PAGE:
        authority = TimestampAuthority(directory := tmp_path_factory.mktemp("timestamps"))
        sink.response = lambda request: StubResponse(body=authority.respond(request.content))
        settings = {"SAYSO_TIMESTAMP_URL": sink.url, "SAYSO_TIMESTAMP_ROOT": str(authority.root_path)}
        with Instance(directory, prelude=NO_INTERVALS_PRELUDE, **settings) as server:
            yield server
    else:
        yield default_instance


@pytest.fixture
def environment(instance, project, origin):
    """The variables that the manual expects the reader to have set, for a project with one decided approval."""
    assert_json_response(instance.owner.decide(project.create_approval()))
    if authority_root := instance.settings.get("SAYSO_TIMESTAMP_ROOT", ""):
        wait_for_token(instance, project)
    return build_environment(
        AUTHORITY_ROOT=authority_root,
        SAYSO_URL=instance.url,
        SAYSO_API_KEY=project.secret,
        SAYSO_RESUME_SECRET=project.resume_secret,
        SAYSO_TOKEN=instance.owner.secret,
        SAYSO_DATA=str(instance.data),
        SAYSO_METRICS_TOKEN=METRICS_TOKEN,
        PROJECT_ID=project.id,
        WEBHOOK_URL=origin.url,
        PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        LANGSMITH_TRACING="false",
        no_proxy="*",
    )


def build_command(example, directory, new_database):
    """Return the command that runs the example, and its working directory."""
    if example.language == "python":
        prelude = "".join(source for marker, source in PRELUDES.items() if marker in example.code)
        return [sys.executable, "-c", prelude + example.code], CHECKOUT
    if example.language == "js":
        node = get_tool_directory("servers") / "bin/node"
        return [node, "--input-type=module", "-e", example.code], get_tool_directory("mastra")
    script = example.code.replace(INSTALL_COMMAND, "")  # `make installs` tests the installation.
    for default_port in ("3001", "3100"):
        script = script.replace(default_port, str(find_free_port()))
    if DATABASE_URL_PLACEHOLDER in script:
        script = script.replace(DATABASE_URL_PLACEHOLDER, f"'{new_database('postgres')['SAYSO_DATABASE_URL']}'")
    (directory / "examples").symlink_to(CHECKOUT / "examples")
    return ["bash", "-euc", script], directory


def accept_pending_approvals(owner, project):
    for approval in assert_json_response(project.get("/inbox", scope="open"))["items"]:
        owner.decide(approval["id"])


@pytest.mark.parametrize(("page", "example"), list(iter_runnable_examples()))
def test_example_succeeds_and_prints_documented_output(
    page, example, environment, owner, project, new_database, tmp_path
):
    command, working_directory = build_command(example, tmp_path, new_database)
    output_path = tmp_path / "output.txt"
    with output_path.open("a") as output_file:
        process = subprocess.Popen(
            command, env=environment, cwd=working_directory, stdout=output_file, start_new_session=True
        )

    def poll_example():
        if example.language != "sh" or page in PAGES_THAT_WAIT_FOR_REVIEWER:
            accept_pending_approvals(owner, project)
        return process.poll() is not None

    try:
        wait_until(poll_example, 90)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # Also stops the servers that the example left in the background.
        process.wait()
    output = output_path.read_text()
    assert process.returncode == 0, output
    # A Python example without an output block is a refund.
    assert matches_output(example.expected_output or "Refunded", output), output


@pytest.mark.parametrize("page", GUIDES)
def test_page_opens_with_tested_example(page):
    example = get_opening_example(PAGES[page])
    assert example is not None, f"{page} has no example before its first section."
    assert example.language in ("python", "sh", "js")
    if page in QUOTED_FILES:
        assert example.language != "sh"  # Only Python and JavaScript blocks are compared with the quoted file.
    else:
        assert example.expected_output.strip("…\n"), f"The example in {page} is not followed by its output."


@pytest.mark.parametrize(("page", "quoted_file"), QUOTED_FILES.items())
def test_excerpts_match_file_in_examples(page, quoted_file):
    assert quoted_file in PAGES[page]
    for example in list_examples(PAGES[page]):
        if example.language in ("python", "js"):
            assert example.code in (CHECKOUT / quoted_file).read_text()


@pytest.mark.parametrize(
    ("output", "is_match"),
    [("id: 7 ok\nlog\ndone\n", True), ("id: 7 failed\ndone\n", False), ("done\nid: 7 ok\n", False)],
)
def test_output_matches_only_with_every_expected_line_in_order(output, is_match):
    assert matches_output("id: … ok\ndone\n", output) == is_match


def test_readme_python_example_is_under_ten_lines():
    [example] = [example for example in list_examples(PAGES["README.md"]) if example.language == "python"]
    assert len(example.code.splitlines()) < 10
