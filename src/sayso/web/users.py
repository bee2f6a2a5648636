"""The pages of the workspace's users."""

from typing import Any

from fastapi import APIRouter, Request, Response

from sayso.domain.access import User
from sayso.domain.directory import paginate_entries
from sayso.protocol.errors import NotFoundError
from sayso.request_context import get_context
from sayso.services.identity import accounts, suspension, user_management
from sayso.services.identity.accounts import SharedPasswordLink
from sayso.services.identity.user_management import NewUser, UserChange
from sayso.web.dependencies import CsrfCheckedForm, Viewer, get_form_values
from sayso.web.directory import read_directory_query, redirect_to_listing
from sayso.web.rendering import FORM_ERRORS, build_redirect, render_page

router = APIRouter()


@router.get("/people")
async def show_users(request: Request, viewer: Viewer) -> Response:
    return await _render_users(request, viewer)


@router.post("/people")
async def change_users(request: Request, viewer: Viewer, form: CsrfCheckedForm) -> Response:
    ctx, user_id = get_context(request), form.get("id", "")
    try:
        match form.get("do"):
            case "invite":
                new_user = NewUser.parse(get_form_values(form, "email", "name", "role"))
                link = await accounts.invite_user(ctx.db, ctx.settings, viewer, new_user)
                return await _render_password_link(request, viewer, link)
            case "link":
                link = await accounts.share_password_link(ctx.db, ctx.settings, viewer, user_id)
                return await _render_password_link(request, viewer, link)
            case "role":
                await user_management.update_user(
                    ctx.db, viewer, user_id, UserChange.parse(get_form_values(form, "role"))
                )
            case "suspend":
                await suspension.suspend_user(ctx.db, viewer, user_id)
            case "reinstate":
                await suspension.reinstate_user(ctx.db, viewer, user_id)
            case "remove":
                await user_management.remove_user(ctx.db, viewer, user_id)
            case _:
                raise NotFoundError("action")
    except FORM_ERRORS as error:
        return await _render_users(request, viewer, form=form, error=error)
    return build_redirect(request, "/inbox") if user_id == viewer.id else redirect_to_listing(request, "/people")


async def _render_password_link(request: Request, viewer: User, link: SharedPasswordLink) -> Response:
    return await _render_users(request, viewer, link=link, is_mailed=link.is_mailed, problem=link.mail_error or "")


async def _render_users(request: Request, viewer: User, **template_values: Any) -> Response:
    accounts_by_email = await user_management.list_users(get_context(request).db, viewer)
    return await render_page(
        request,
        "people.html",
        listing=paginate_entries(accounts_by_email, read_directory_query(request), lambda user: user.decider.display),
        **template_values,
    )
