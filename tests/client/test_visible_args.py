"""Reviewers see every visible field and no hidden one, and an edit changes only the edited fields."""

import json
from collections import deque
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple, TypedDict

import pytest
from pydantic import (
    AfterValidator,
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    RootModel,
    computed_field,
    create_model,
    model_serializer,
    model_validator,
)

from sayso import NotApproved, Sayso
from sayso.client import visible_args
from sayso.client.errors import InvalidArguments
from sayso.client.gate import Gate
from sayso.client.parameters import Parameters
from sayso.client.schema import SchemaNode
from sayso.testing import Reviewer

PIN = "pin-4711"
Cents = Annotated[int, AfterValidator(lambda amount: amount * 100)]


def call_guarded(reviewer, value, hint=None, **options):
    def echo_value(value):
        return value

    echo_value.__annotations__ = {"value": hint or type(value)}
    return Sayso(transport=reviewer).requires_approval(**options)(echo_value)(value)


class Card(BaseModel):
    pin: str = PIN


class CardWithAliasChoices(BaseModel):
    pin: str = Field(PIN, validation_alias=AliasChoices("code", "secret"))


class CardWithComputedField(Card):
    @computed_field(alias="pinLength")
    def pin_length(self) -> int:
        return len(self.pin)


class CardWithSerializer(Card):
    @model_serializer
    def serialize_card(self):
        return {"code": self.pin}


class CardTuple(NamedTuple):
    pin: str


class CardDict(TypedDict):
    pin: Annotated[str, Field(alias="code")]


class Wallet(BaseModel):
    card: Card


class WalletWithSerializer(BaseModel):
    card: Annotated[Card, PlainSerializer(repr)]


@pytest.mark.parametrize(
    ("value", "path", "expected_json"),
    [
        (CardWithAliasChoices(), "value.code", {}),
        (CardWithComputedField(), "value.pin", {"pinLength": 8}),
        (RootModel[list[Card]]([Card()]), "value.pin", [{}]),
    ],
)
def test_hidden_field_is_omitted(value, path, expected_json):
    reviewer = Reviewer().accept()
    assert call_guarded(reviewer, value, hide=[path]) == value
    assert reviewer.requests[0]["action"]["args"] == {"value": expected_json}


def test_hidden_parameter_with_validation_alias_is_omitted():
    gate = Gate(Sayso(transport=Reviewer()), "pay", Parameters.from_model(CardWithAliasChoices), hide=["code"])
    assert gate.prepare({"code": PIN}).visible_args == {}


def test_hidden_parameter_that_validation_renames_is_refused():
    parameters = Parameters({"properties": {"code": {}}}, lambda args: {"pin": args["code"]})
    with pytest.raises(InvalidArguments, match="may be an alias of pin"):
        Gate(Sayso(transport=Reviewer()), "pay", parameters, hide=["code"]).prepare({"code": PIN})


@pytest.mark.parametrize(
    ("value", "hint", "path", "expected_text"),
    [
        (CardWithSerializer(), None, "value.pin", "serializer"),
        (WalletWithSerializer(card=Card()), None, "value.card.pin", "serializer"),
        (CardTuple(PIN), None, "value.pin", "inside a CardTuple"),
        (deque([Card()]), deque[Card], "value.pin", "inside a deque"),
        ({"pin": PIN}, CardDict, "value.code", "alias of pin"),
        ({"main": Card()}, dict[str, Card], "value.pin", "needs a key before pin"),
    ],
)
def test_field_that_cannot_be_hidden_requests_no_approval(value, hint, path, expected_text):
    with pytest.raises(TypeError, match=expected_text) as exception_info:
        call_guarded(Reviewer(), value, hint, hide=[path])
    assert PIN not in str(exception_info.value)


@pytest.mark.parametrize(
    ("value", "expected_text"),
    [
        (Wallet(card=create_model("UnlimitedCard", __base__=Card, unlimited=(bool, True))()), "field unlimited"),
        (create_model("Delete", force=(bool, Field(True, exclude_if=bool)))(), "field force"),
        ({1: create_model("Delete", force=(bool, Field(True, exclude_if=bool)))()}, "field force"),
        (["\ud800"], "surrogates"),
        ({"\ud800": 1}, "surrogates"),
    ],
)
def test_value_that_cannot_be_shown_requests_no_approval(value, expected_text):
    with pytest.raises(InvalidArguments, match=expected_text):
        call_guarded(Reviewer(), value)


class Payment(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True)

    fee: Cents
    first_day: int = 1
    last_day: int = 2

    @model_validator(mode="after")
    def check_days(self):
        assert self.first_day <= self.last_day, "first_day is after last_day"
        return self

    @cached_property
    def day_count(self):
        return self.last_day - self.first_day + 1


@pytest.mark.parametrize("is_hidden", [False, True])
def test_edit_keeps_sibling_with_non_idempotent_validator(is_hidden):
    payment = Payment(fee=3)
    assert payment.day_count == 2
    reviewer = Reviewer().edit(value={"first_day": 5, "last_day": 9} | ({} if is_hidden else {"fee": 300}))
    editable, hide = ["value.first_day", "value.last_day"], ["value.fee"] if is_hidden else []
    edited_payment = call_guarded(reviewer, payment, editable=editable, hide=hide)
    assert json.loads(edited_payment.model_dump_json()) == {"fee": 300, "first_day": 5, "last_day": 9}
    assert (edited_payment.day_count, payment.first_day) == (5, 1)


def test_edit_beside_non_idempotent_validator_is_checked_by_model_validator():
    reviewer = Reviewer().edit(value={"fee": 300, "first_day": 5, "last_day": 2})
    with pytest.raises(NotApproved, match="first_day is after last_day"):
        call_guarded(reviewer, Payment(fee=3), editable=["value.first_day"])


def test_edit_keeps_subclass():
    class GiftCard(Card):
        pass

    edited_card = call_guarded(Reviewer().edit(value={"pin": "0"}), GiftCard(), Card, editable=["value.pin"])
    assert edited_card == GiftCard(pin="0")


def test_edit_that_would_change_hidden_dataclass_field_is_refused():
    @dataclass
    class Transfer:
        fee: Cents
        note: str

    with pytest.raises(NotApproved, match="change a hidden or secret value"):
        call_guarded(
            Reviewer().edit(value={"note": "b"}), Transfer(300, "a"), editable=["value.note"], hide=["value.fee"]
        )


def test_concurrent_change_cannot_separate_the_tools_copy_from_the_visible_args(monkeypatch):
    order, copy_plain_json = {"amounts": [1]}, visible_args.copy_plain_json

    def copy_and_change_original(value):
        copied_value = copy_plain_json(value)
        order["amounts"].append(1000)
        return copied_value

    monkeypatch.setattr(visible_args, "copy_plain_json", copy_and_change_original)
    copies, visible_values = visible_args.snapshot_values({"order": order}, {}, SchemaNode({}))

    assert copies == visible_values == {"order": {"amounts": [1]}}
    assert copies["order"]["amounts"] is not visible_values["order"]["amounts"]
