"""The docs and the code name the same commands, options, settings and routes, and every link and path exists."""

import re
from urllib.parse import urlsplit

import typer

from harness.engines import sqlite_engine
from harness.instance import assert_json_response
from harness.programs import CHECKOUT
from sayso.channels import CHANNELS
from sayso.cli import app
from sayso.domain.project import ProjectConfig
from sayso.origins import ORIGINS
from sayso.protocol.envelope import Envelope
from sayso.settings import Settings
from sayso.sinks import SINKS
from tests.docs.manual import CODE_BLOCK, PAGES

MANUAL = "\n".join(PAGES.values())

engine = sqlite_engine


def list_anchors(markdown):
    headings = re.findall(r"^#+ (.*)", CODE_BLOCK.sub("", markdown), re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def collect_command_parameters(group, prefix="sayso"):
    """Return, for each command, the set of spellings of each of its parameters."""
    parameters = {}
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            parameters |= collect_command_parameters(command, f"{prefix} {name}")
        else:
            parameters[f"{prefix} {name}"] = [{*option.opts, *option.secondary_opts} for option in command.params]
    return parameters


COMMANDS = collect_command_parameters(typer.main.get_command(app))


def test_every_relative_link_resolves_to_file_and_heading():
    broken_links = []
    for page, markdown in PAGES.items():
        path = CHECKOUT / page
        for link in map(urlsplit, re.findall(r"\]\(([^)]+)\)", CODE_BLOCK.sub("", markdown))):
            target = path.parent / link.path if link.path else path
            if not link.scheme and not (
                target.exists() and (not link.fragment or link.fragment in list_anchors(target.read_text()))
            ):
                broken_links.append(f"{page}: {link.geturl()}")
    assert broken_links == []


def test_readme_links_to_every_page():
    assert [page for page in PAGES if page.startswith("docs/") and f"]({page}" not in PAGES["README.md"]] == []


def list_architecture_paths():
    code_spans = re.findall(r"`([^`\n]+)`", CODE_BLOCK.sub("", PAGES["docs/architecture.md"]))
    return [span for span in code_spans if re.fullmatch(r"[\w.]+/[\w./-]*|\w+\.py", span)]


def test_every_path_in_architecture_exists():
    paths = [
        CHECKOUT / ("" if path.startswith(("src/", "tests/", "docs/", "clients/")) else "src/sayso") / path
        for path in list_architecture_paths()
    ]
    assert [path for path in paths if not path.exists()] == []


def test_architecture_names_every_package_and_service_group():
    source = CHECKOUT / "src/sayso"
    init_files = [*source.glob("*/__init__.py"), *source.glob("services/*/__init__.py")]
    assert {f"{path.parent.relative_to(source)}/" for path in init_files} - set(list_architecture_paths()) == set()


def test_command_reference_lists_every_command_with_exactly_its_options():
    row_pattern = r"^\| `(sayso(?: [a-z-]+(?<!\s))+?)((?: [A-Z\[-][^`]*)?)` \|"
    synopses = dict(re.findall(row_pattern, PAGES["docs/reference/commands.md"], re.M))
    assert set(synopses) == set(COMMANDS)
    for command, parameters in COMMANDS.items():
        documented = set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", synopses[command]))
        options = [names for names in parameters if min(names).startswith("-")]
        assert (command, [names for names in options if not names & documented]) == (command, [])
        assert (command, documented - set().union(*options)) == (command, set())


def test_examples_use_only_existing_options():
    for command, parameters in COMMANDS.items():
        for arguments in re.findall(rf"{command} ([^`\n#&>]*)", MANUAL):
            own_arguments = arguments.partition(" -- ")[0]  # The rest belongs to the command that it runs.
            assert set(re.findall(r"--[a-z-]+", own_arguments)) <= set().union(*parameters), f"{command} {arguments}"


def test_settings_reference_lists_exactly_the_settings():
    markdown = PAGES["docs/reference/settings.md"]
    name_cells = "\n".join(re.findall(r"^\| `SAYSO_[^|]*", markdown, re.M))
    assert set(re.findall(r"SAYSO_(\w+)", name_cells)) == {name.upper() for name in Settings.model_fields}
    for name in ("rate_limit", "data", "log_level", "role"):
        [default] = re.findall(rf"^\| `SAYSO_{name.upper()}`.*\| (.*) \|$", markdown, re.M)
        assert str(Settings.model_fields[name].default) in default


def test_manual_names_every_envelope_and_project_config_field():
    plugins = [plugin for registry in (ORIGINS, SINKS, CHANNELS) for plugin in registry.values()]
    models = [
        Envelope,
        ProjectConfig,
        *(plugin.settings for plugin in plugins),
        *(origin.fields for origin in ORIGINS.values()),
    ]
    names = {name.removeprefix("evidenceSinkS3") for model in models for name in model.get_field_aliases()}
    assert {name for name in names if not re.search(rf"`[^`\n]*\b{name}\b[^`\n]*`", MANUAL)} == set()


def normalize_route(path):
    return re.sub(r"\{\w+\}", "{}", path.removeprefix("/api/v1"))


def test_manual_names_exactly_the_served_routes(owner):
    served = {normalize_route(path) for path in assert_json_response(owner.get("/openapi.json"))["paths"]}
    documented = {normalize_route(path) for path in re.findall(r"`(?:[A-Z]+ )?(/[\w{}/.-]+)", MANUAL)}
    assert served - documented == set()
    prefixes = ("/approvals/{}", "/projects/", "/me/", "/users")
    assert {route for route in documented if route.startswith(prefixes)} <= served
