"""The web UI: server-rendered pages that work without JavaScript, under a strict Content Security Policy."""

from fastapi import FastAPI

from sayso.web import (
    account,
    audit,
    bulk,
    deliveries,
    erasure,
    grants,
    history,
    insights,
    live,
    passkey_sign_in,
    passkeys,
    project_members,
    project_settings,
    projects,
    raw_args,
    recovery,
    review,
    rules,
    runs,
    sign_in,
    single_sign_on,
    teams,
    users,
    vote_signing,
)
from sayso.web.rendering import assets


def install_web(app: FastAPI) -> None:
    for module in (
        bulk,
        deliveries,
        erasure,
        grants,
        audit,
        live,
        raw_args,
        review,
        vote_signing,
        runs,
        sign_in,
        passkey_sign_in,
        passkeys,
        single_sign_on,
        recovery,
        projects,
        project_settings,
        rules,
        history,
        insights,
        users,
        teams,
        project_members,
        account,
    ):
        app.include_router(module.router, include_in_schema=False)
    app.add_route(assets.ROUTE, assets.serve, include_in_schema=False)
