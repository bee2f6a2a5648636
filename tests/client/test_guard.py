import asyncio
import enum
import inspect
import time
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from langchain_core.tools import InjectedToolArg
from pydantic import BaseModel, Field, SecretStr
from pydantic_ai import RunContext

from harness.instance import assert_json_response
from sayso import NotApproved, Sayso, Unreachable
from sayso.client.hints import editable_fields
from sayso.protocol.errors import InvalidFieldError
from sayso.testing import Reviewer


class PaymentMethod(enum.Enum):
    CARD = "card"
    CASH = "cash"


class Customer(BaseModel):
    name: str
    since: date


@dataclass
class OrderLine:
    price: Decimal


def echo_refund(order_id: str, amount: Annotated[int, Field(ge=1, le=500)] = 120):
    """Refund an order."""
    return order_id, amount


@pytest.fixture
def reviewer():
    return Reviewer()


@pytest.fixture
def offline_client(reviewer):
    return Sayso(transport=reviewer)


@pytest.mark.parametrize(
    ("verdict", "expected_text"),
    [("reject", "rejected"), ("ignore", "dismissed"), ("close", "cancelled"), ("expire", "in time")],
)
def test_unapproved_function_does_not_run(client, decide_in_background, verdict, expected_text):
    decide_in_background(verdict)
    with pytest.raises(NotApproved, match=expected_text):
        client.requires_approval(allowed_actions={"ignore": True})(
            lambda: pytest.fail("The guarded function must not run.")
        )()


def test_function_does_not_run_when_server_is_unreachable():
    with pytest.raises(Unreachable):
        Sayso("http://127.0.0.1:9", "key", retry_seconds=0).requires_approval(
            lambda: pytest.fail("The guarded function must not run.")
        )()


def test_edited_args_and_rejection_reason_reach_caller(client, owner, decide_in_background):
    guarded = client.requires_approval(editable=["amount"])(echo_refund)
    approval_id_future = decide_in_background("edit", editedArgs={"amount": 60.0})
    assert repr(guarded("OR-123")) == "('OR-123', 60)"
    assert owner.get_approval(approval_id_future.result())["envelope"]["contextMarkdown"] == "Refund an order."
    decide_in_background("reject", reason="Use the Zürich account")
    with pytest.raises(NotApproved, match="Use the Zürich account"):
        guarded("OR-123")
    assert (inspect.signature(guarded), guarded.__doc__) == (inspect.signature(echo_refund), echo_refund.__doc__)


def test_repeated_idempotency_key_runs_function_once(client, project, decide_in_background):
    guarded = client.requires_approval(idempotency_key=lambda order_id: order_id, context=lambda: str(time.time()))(
        echo_refund
    )
    decide_in_background("accept")
    assert guarded("OR-123") == ("OR-123", 120)
    client.flush()
    with pytest.raises(NotApproved, match=r"already approved and used.*succeeded"):
        guarded(amount=120, order_id="OR-123")
    assert len(assert_json_response(project.get("/inbox"))["items"]) == 1


@pytest.mark.parametrize("when", [lambda amount: None, lambda amount: 0, lambda amount: 1 / 0, lambda a, b: b > 50])
def test_approval_is_skipped_only_if_when_returns_false(client, decide_in_background, when):
    assert client.requires_approval(when=lambda amount: amount > 50)(echo_refund)("OR-1", 5) == ("OR-1", 5)
    decide_in_background("reject")
    with pytest.raises(NotApproved):
        client.requires_approval(when=when)(echo_refund)("OR-1")


def test_async_method_runs_submitted_args_after_caller_mutates_them(client, owner, project):
    class Shop:
        @client.requires_approval(hide=["password"])
        async def pay(self, customer: Customer, lines: list[OrderLine], password: str):
            return customer, lines, password

    async def run_scenario():
        customer, lines = Customer(name="Ada", since=date(2020, 1, 2)), [OrderLine(Decimal("0.10"))]
        task = asyncio.create_task(Shop().pay(customer, lines, "secret"))
        while not (approvals := assert_json_response(project.get("/inbox"))["items"]):
            await asyncio.sleep(0.01)
        customer.name, lines[0].price = "Eve", Decimal(9000)
        owner.decide(approvals[0]["id"])
        return owner.get_approval(approvals[0]["id"])["envelope"]["action"]["args"], await task

    submitted_args, executed_args = asyncio.run(run_scenario())
    assert submitted_args == {"customer": {"name": "Ada", "since": "2020-01-02"}, "lines": [{"price": "0.10"}]}
    assert executed_args == (Customer(name="Ada", since=date(2020, 1, 2)), [OrderLine(Decimal("0.10"))], "secret")


def test_cancelled_call_cancels_its_approval(client, project):
    @client.requires_approval
    async def pay():
        pytest.fail("The guarded function must not run.")

    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(pay(), 1.5))
    assert [approval["status"] for approval in assert_json_response(project.get("/inbox"))["items"]] == ["cancelled"]


@pytest.mark.parametrize(
    ("hint", "spec", "proposed", "edited", "expected"),
    [
        (
            Annotated[int, Field(gt=0, lt=100, multiple_of=5)],
            {"type": "int", "min": 5, "max": 99, "step": 5},
            5,
            10,
            10,
        ),
        (Annotated[float, Field(ge=0)] | None, {"type": "float", "min": 0}, None, 2, 2.0),
        (bool, {"type": "bool"}, True, False, False),
        (Annotated[str, Field(max_length=3)], {"type": "string", "maxLength": 3}, "a", "b", "b"),
        (Literal[1, 2], {"type": "enum", "options": ["1", "2"]}, 1, "2", 2),
        (PaymentMethod, {"type": "enum", "options": ["card", "cash"]}, PaymentMethod.CARD, "cash", PaymentMethod.CASH),
        (list[Annotated[int, Field(le=9)]], {"type": "array", "items": "int", "max": 9}, [1], [2, 3], [2, 3]),
        (Annotated[Decimal, Field(le=500)], {"type": "float", "max": 500}, Decimal("1.10"), 19.99, Decimal("19.99")),
        (date, {"type": "string", "format": "date"}, date(2030, 1, 1), "2030-01-31", date(2030, 1, 31)),
    ],
)
def test_type_hint_defines_field_spec_and_type_of_edited_value(
    offline_client, reviewer, hint, spec, proposed, edited, expected
):
    def run_tool(value: hint):
        return value

    reviewer.edit(value=edited)
    assert repr(offline_client.requires_approval(editable=["value"])(run_tool)(proposed)) == repr(expected)
    assert editable_fields(run_tool, "value") == {"value": spec}


@pytest.mark.parametrize(
    "hint", [dict, SecretStr, list[dict], int | str, list[PaymentMethod], object, inspect.Parameter.empty]
)
def test_unsupported_editable_type_raises_at_decoration(offline_client, hint):
    def run_tool(value: hint):
        pass

    with pytest.raises(TypeError, match="parameter value of run_tool"):
        offline_client.requires_approval(editable=["value"])(run_tool)


def test_edit_invalid_for_parameter_type_raises_not_approved(offline_client, reviewer):
    def book_room(code: Annotated[str, Field(pattern="^R[0-9]+$")]):
        pytest.fail("The guarded function must not run.")

    reviewer.edit(code="lobby")
    with pytest.raises(NotApproved, match="not valid for it: String should match pattern"):
        offline_client.requires_approval(editable=["code"])(book_room)("R1")
    assert reviewer.results == [
        {"status": "failed", "summary": "Not executed: the approved args failed the tool's validation."}
    ]


def test_tell_model_prepends_edit_notice_to_result(offline_client, reviewer):
    def pay(amount: int):
        return f"Paid {amount}"

    reviewer.edit(amount=60).accept()
    guarded = offline_client.requires_approval(editable="amount", tell_model=True)(pay)
    assert guarded(120) == 'A person changed the arguments and approved these: {"amount":60}\nPaid 60'
    assert (guarded(120), len(reviewer.requests)) == ("Paid 120", 2)


def test_reviewer_double_rejects_invalid_edits_and_unexpected_requests(reviewer):
    client = Sayso(api_key="unused")
    guarded = client.requires_approval(editable=["amount"])(echo_refund)
    with reviewer.edit(amount=501).edit(order_id="other").expire().standing_in(client):
        for error, expected_text in (
            (InvalidFieldError, "at most 500"),
            (InvalidFieldError, "locked"),
            (NotApproved, "in time"),
            (AssertionError, "queued"),
        ):
            with pytest.raises(error, match=expected_text):
                guarded("OR-123")


def test_callback_with_default_parameter_receives_arguments_by_name(offline_client, reviewer):
    reviewer.reject()
    with pytest.raises(NotApproved):
        offline_client.requires_approval(when=lambda amount, limit=50: amount > limit)(echo_refund)(7, 5000)
    with pytest.raises(TypeError, match="limit"):
        offline_client.requires_approval(when=lambda amount, limit: amount > limit)(echo_refund)


class Mail(BaseModel):
    bcc: str = Field(exclude=True)


@pytest.mark.parametrize("value", [Mail(bcc="x"), {"ids": iter([1])}, [{1: "x", "1": "y"}], object()])
def test_argument_without_lossless_json_raises_type_error(offline_client, value):
    with pytest.raises(TypeError, match="hide="):
        offline_client.requires_approval(echo_refund)(value)


def test_only_injected_parameters_are_omitted_from_args(offline_client, reviewer):
    def run_tool(
        ctx: "RunContext[None]",
        token: Annotated[str, InjectedToolArg],
        name: Annotated[str, Field(description="A RunContext")],
        count: int = Field(5),
    ):
        return count

    reviewer.accept()
    assert offline_client.requires_approval(run_tool)(object(), "secret", "prod") == 5
    assert reviewer.requests[0]["action"]["args"] == {"name": "prod", "count": 5}
