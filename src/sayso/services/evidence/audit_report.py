"""Renders an audit archive's report: one printable HTML file without scripts or external resources."""

import shlex
from functools import cache, partial

import msgspec
from jinja2 import Template

from sayso.evidence.audit_manifest import AuditManifest
from sayso.markup.environment import create_environment
from sayso.protocol.periods import ResolvedPeriod, format_local_time
from sayso.protocol.times import from_iso
from sayso.services.evidence.audit_summary import AuditSummary, ExceptionType


@cache
def _load_template() -> Template:
    return create_environment("sayso.services.evidence").get_template("audit_report.html")


def render_report(
    manifest: AuditManifest,
    period: ResolvedPeriod,
    summary: AuditSummary,
    filename: str,
    *,
    has_authority: bool = False,
) -> bytes:
    """`has_authority` is true if the server has a timestamp authority."""
    created_at = from_iso(manifest.created_at)
    external_projects = [project for project in manifest.projects if summary.external_counts[project.id]]
    needs_sink_files = any(project.sink != "none" for project in external_projects)
    command_lines = [
        shlex.join(["sayso", "verify", filename, *(["SINK_DIRECTORY"] if needs_sink_files else [])]),
        *(shlex.join(["--key", project.verifier_key]) for project in manifest.projects),
    ]
    html = _load_template().render(
        manifest=manifest,
        period=period,
        summary=summary,
        created_at=created_at,
        has_ended=from_iso(manifest.end) <= created_at,
        project_names={project.id: project.name for project in manifest.projects},
        external_projects=external_projects,
        filters=msgspec.to_builtins(manifest.filters),
        gap_count=summary.exceptions[ExceptionType.GAP].total_count,
        groups=sorted(
            summary.groups.items(),
            key=lambda item: (not item[0].decider, item[0].decider or "", not item[0].action, -item[1].total()),
        ),
        verify_command=" \\\n  ".join(command_lines),
        has_authority=has_authority,
        format_count="{:,}".format,
        format_time=partial(format_local_time, zone=period.zone),
    )
    return html.lstrip().encode()
