"""Type hints that Python 3.14 allows: unquoted references to names that are undefined at definition time."""

import sys
from typing import TYPE_CHECKING, Annotated

import pytest
from langchain_core.tools import InjectedToolArg

from sayso import Sayso
from sayso.testing import Reviewer

if TYPE_CHECKING:
    from agents import RunContextWrapper
    from ledger import Account, Receipt

pytestmark = pytest.mark.skipif(sys.version_info < (3, 14), reason="Before 3.14, such a hint is a NameError.")


def test_function_with_unresolved_hints_is_guarded_and_edited():
    reviewer = Reviewer().edit(amount=5)

    def build_context(account: Account | None) -> str:
        return f"For {account}"

    @Sayso(transport=reviewer).requires_approval(editable=["amount"], context=build_context)
    def pay(ctx: RunContextWrapper[None], account: Account | None, amount: int) -> Receipt:
        return account, amount

    assert pay(object(), "A-1", 100) == ("A-1", 5)
    [request] = reviewer.requests
    assert (request["action"]["args"], request["contextMarkdown"]) == ({"account": "A-1", "amount": 100}, "For A-1")


def test_editable_parameter_with_unresolved_hint_raises_type_error():
    def pay(account: Account): ...

    with pytest.raises(TypeError, match="account of pay cannot be editable: name 'Account' is not defined"):
        Sayso(transport=Reviewer()).requires_approval(editable=["account"])(pay)


def test_injected_parameter_with_unresolved_type_is_hidden():
    reviewer = Reviewer().accept()

    @Sayso(transport=reviewer).requires_approval
    def pay(amount: int, bare: Annotated[Account, InjectedToolArg], quoted: "Annotated[Account, InjectedToolArg]"): ...

    pay(100, "secret", "secret")
    assert reviewer.requests[0]["action"]["args"] == {"amount": 100}
