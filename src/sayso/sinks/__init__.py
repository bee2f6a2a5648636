"""Sinks store evidence. To add one, add a module to this package or register an entry point."""

from typing import Any

from sayso.domain.project import Project
from sayso.plugins import PluginSettings, Registry
from sayso.sinks.base import Sink

SINKS: Registry[Sink[Any]] = Registry(__name__, Sink)


def get_project_sink(project: Project) -> Sink[Any]:
    """Return the project's sink, or a placeholder that always fails if it is missing or rejects the settings."""
    return SINKS.resolve(project.config.evidence_sink_type, project)


def get_sink_settings(project: Project) -> PluginSettings:
    settings: PluginSettings = project.get_settings(get_project_sink(project).settings)
    return settings


def get_sink_destination(project: Project) -> str | None:
    """Return the URL origin of the project's sink, or None for a local sink."""
    sink = get_project_sink(project)
    return sink.destination(project.get_settings(sink.settings))


def is_same_sink(first: Project, second: Project) -> bool:
    """Whether two versions of a project have the same sink type and sink settings."""
    first_sink, second_sink = get_project_sink(first), get_project_sink(second)
    is_same_type = first_sink.name == second_sink.name
    return is_same_type and first.get_settings(first_sink.settings) == second.get_settings(second_sink.settings)
