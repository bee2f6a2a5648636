"""The JSON API under `/api/v1`."""

from fastapi import FastAPI

from sayso.api import (
    approvals,
    delegation,
    erasure,
    evidence,
    grants,
    history,
    inbox,
    openapi,
    project_members,
    projects,
    results,
    slack,
    teams,
    users,
)


def install_api(app: FastAPI) -> None:
    # Not `include_router`: it matches in a nested router and rebuilds each handler, which would undo `DirectRoute`.
    # Routes are matched in order, so the busiest come first.
    for module in (
        approvals,
        results,
        inbox,
        projects,
        users,
        teams,
        project_members,
        delegation,
        erasure,
        evidence,
        grants,
        history,
        slack,
    ):
        app.routes.extend(module.router.routes)
    openapi.install_openapi(app)
