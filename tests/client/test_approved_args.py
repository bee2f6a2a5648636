"""The tool receives exactly the approved args, or does not run."""

import asyncio
import json
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID, uuid4

import pytest
from hypothesis import event, given, settings
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr, TypeAdapter, create_model, model_validator
from pydantic.alias_generators import to_camel

from sayso import NotApproved, Sayso
from sayso.client.errors import InvalidArguments
from sayso.client.gate import CallIdentity, Gate, wait_for_decisions
from sayso.client.parameters import Parameters
from sayso.protocol.errors import InvalidFieldError
from sayso.testing import Reviewer

Cents = Annotated[int, AfterValidator(lambda amount: amount * 100)]
LowerCase = Annotated[str, AfterValidator(str.lower)]

INTEGERS = st.integers(-1000, 1000)
TEXTS = st.text("aB é\n", max_size=3)
DECIMALS = st.decimals(-1000, 1000, places=2)
DATES = st.dates(date(2000, 1, 1), date(2100, 1, 1)).map(date.isoformat)
TIME_ZONES = st.sampled_from([UTC, timezone(timedelta(hours=5, minutes=30))])
DATETIMES = st.datetimes(datetime(2000, 1, 1), datetime(2100, 1, 1), timezones=TIME_ZONES)  # noqa: DTZ001
# Each type, with the plain type that has the same values, a caller's inputs and a reviewer's edits.
SCALAR_TYPES = [
    (int, int, INTEGERS | INTEGERS.map(str), INTEGERS),
    (float, float, INTEGERS, st.floats(-1e6, 1e6)),
    (bool, bool, st.booleans(), st.booleans()),
    (str, str, TEXTS, TEXTS),
    (Decimal, Decimal, DECIMALS.map(str), DECIMALS.map(float)),
    (date, date, DATES, DATES),
    (datetime, datetime, DATETIMES.map(str), DATETIMES.map(datetime.isoformat)),
    (Literal[1, 2], int, st.sampled_from([1, 2]), st.sampled_from(["1", "2"])),
    (Cents, int, INTEGERS, INTEGERS),
    (LowerCase, str, TEXTS, TEXTS),
]
TRANSFORMING_TYPES = (Cents, LowerCase)


@st.composite
def generate_shapes(draw, depth=0):
    """A shape maps a name to (kind, definition, has_default)."""
    shape = {}
    for name in "abc"[: draw(st.integers(1, 3))]:
        kind = draw(st.sampled_from(["scalar", "scalar", "uuid", *(["model", "rows"] if depth < 2 else [])]))
        definition = draw(generate_shapes(depth + 1) if kind in ("model", "rows") else st.sampled_from(SCALAR_TYPES))
        shape[name] = (kind, definition, kind == "scalar" and draw(st.booleans()))
    return shape


def build_model(shape, draw=None):
    """Without `draw`, build the reference model, which has no validators or defaults."""
    fields = {}
    for name, (kind, definition, has_default) in shape.items():
        if kind == "uuid":
            fields[name] = (UUID, Field(default_factory=uuid4) if draw else ...)
        elif kind == "scalar":
            default = TypeAdapter(definition[1]).validate_python(draw(definition[2])) if draw and has_default else ...
            fields[name] = (definition[0 if draw else 1], default)
        else:
            model = build_model(definition, draw)
            fields[name] = (model if kind == "model" else list[model], ...)
    return create_model("Generated", **fields)


def draw_input(shape, draw):
    input_args = {}
    for name, (kind, definition, has_default) in shape.items():
        if kind == "scalar" and not (has_default and draw(st.booleans())):
            input_args[name] = draw(definition[2])
        elif kind == "model":
            input_args[name] = draw_input(definition, draw)
        elif kind == "rows":
            input_args[name] = [draw_input(definition, draw) for _ in range(draw(st.integers(1, 3)))]
    return input_args


def draw_edit(shape, proposed_args, draw):
    edited_args = dict(proposed_args)
    for name, (kind, definition, _) in shape.items():
        if kind == "scalar" and draw(st.integers(0, 2)) == 0:
            edited_args[name] = draw(definition[3])
        elif kind == "model":
            edited_args[name] = draw_edit(definition, proposed_args[name], draw)
        elif kind == "rows":
            rows = [row for row in proposed_args[name] if draw(st.integers(0, 3))]
            edited_args[name] = [draw_edit(definition, row, draw) for row in rows]
    return edited_args


def has_transform(shape):
    return any(
        definition[0] in TRANSFORMING_TYPES if kind == "scalar" else kind != "uuid" and has_transform(definition)
        for kind, definition, _ in shape.values()
    )


def get_row_depth(shape):
    nested_shapes = [(kind, definition) for kind, definition, _ in shape.values() if kind in ("model", "rows")]
    return max(((kind == "rows") + get_row_depth(definition) for kind, definition in nested_shapes), default=0)


class EditingReviewer(Reviewer):
    """Decides after it has seen the request, because the proposed args include generated defaults."""

    def __init__(self, create_edit):
        super().__init__()
        self.create_edit = create_edit

    def send(self, request):
        if request.path == "/approvals":
            self.proposed_args = request.body["action"]["args"]
            self.approved_args = self.create_edit(self.proposed_args)
            changes = {name: value for name, value in self.approved_args.items() if value != self.proposed_args[name]}
            self.edit(**changes) if changes else self.accept()
        return super().send(request)


def execute_through_framework(client, model, input_args, editable):
    """The framework validates the gate's `input_args` by itself, as OpenAI Agents and LangChain do."""
    call = Gate(client, "tool", Parameters.from_model(model), editable=editable).prepare(input_args)
    call.authorize()
    executed = model.model_validate_json(json.dumps(call.input_args))
    assert call.values == dict(executed)
    return executed.model_dump()


def execute_through_decorator(client, model, input_args, editable):
    def run_tool(request: model):
        return request.model_dump()

    guarded = client.requires_approval(editable=[f"request.{name}" for name in editable])(run_tool)
    return guarded(model.model_validate(input_args))


@pytest.mark.parametrize("execute", [execute_through_framework, execute_through_decorator])
@settings(max_examples=100)
@given(shape=generate_shapes(), data=st.data())
def test_executed_args_equal_approved_args(execute, shape, data):
    is_wrapped, draw = execute is execute_through_decorator, data.draw
    is_edited = draw(st.integers(0, 3)) > 0

    def create_edit(proposed_args):
        proposed_args = proposed_args["request"] if is_wrapped else proposed_args
        edited_args = draw_edit(shape, proposed_args, draw) if is_edited else proposed_args
        return {"request": edited_args} if is_wrapped else edited_args

    reviewer = EditingReviewer(create_edit)
    try:
        executed_args = execute(Sayso(transport=reviewer), build_model(shape, draw), draw_input(shape, draw), shape)
    except InvalidFieldError:
        event("refused by the server")
        assert get_row_depth(shape) > 1  # Outer rows without a locked field cannot always be paired after a removal.
    except NotApproved:
        event("refused")
        assert has_transform(shape)
        assert reviewer.approved_args != reviewer.proposed_args
        assert reviewer.results[0]["status"] == "failed"
    else:
        event("executed with an edit" if reviewer.approved_args != reviewer.proposed_args else "executed")
        approved_args = reviewer.approved_args["request"] if is_wrapped else reviewer.approved_args
        assert executed_args == build_model(shape).model_validate(approved_args).model_dump()


class Line(BaseModel):
    sku: str
    quantity: int
    voucher: SecretStr | None = None


class Order(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, arbitrary_types_allowed=True)

    card_token: str
    lines: list[Line]
    note: str | None = None


ORDER = {
    "cardToken": "tok_1",
    "lines": [{"sku": "A", "quantity": 1, "voucher": "v-a"}, {"sku": "B", "quantity": 2, "voucher": "v-b"}],
}


def pay_order(order: Order):
    return order


def guard(reviewer, function, **options):
    return Sayso(transport=reviewer).requires_approval(**options)(function)


def test_hidden_and_secret_fields_are_restored_after_row_removal():
    reviewer = Reviewer().edit(order={"lines": [{"sku": "B", "quantity": 5, "voucher": "**********"}], "note": None})
    guarded = guard(reviewer, pay_order, editable=["order.lines.quantity"], hide=["order.cardToken"])
    order = guarded(Order(**ORDER))
    assert order == Order(cardToken="tok_1", lines=[Line(sku="B", quantity=5, voucher="v-b")])
    assert order.model_fields_set == {"card_token", "lines"}
    assert not any(secret in json.dumps(reviewer.requests) for secret in ("tok_1", "v-a", "v-b"))


def test_unchanged_decimal_is_kept_in_row_that_resembles_removed_row():
    row_model = create_model("Row", price=Decimal, quantity=int)

    def pay_rows(rows: list[row_model]):
        return rows

    reviewer = Reviewer().edit(rows=[{"price": "0.20", "quantity": 1}])
    rows = [row_model(price="0.10", quantity=1), row_model(price="0.20", quantity=2)]
    assert guard(reviewer, pay_rows, editable=["rows"])(rows) == [row_model(price="0.20", quantity=1)]


def test_removal_among_rows_that_differ_only_in_secrets_is_refused():
    reviewer = Reviewer().edit(order={"lines": [{"sku": "A", "quantity": 1, "voucher": "**********"}], "note": None})
    guarded = guard(reviewer, pay_order, editable=["order.lines.quantity"], hide=["order.cardToken"])
    with pytest.raises(NotApproved, match="cannot be told apart"):
        guarded(Order(cardToken="t", lines=[Line(sku="A", quantity=1, voucher=voucher) for voucher in "xy"]))


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ({"hide": ["order.card"]}, "no field card in the path order.card. The fields there are: cardToken"),
        ({"hide": ["order.lines.sku.x"]}, "no field x"),
        ({"hide": ["ordr"]}, "no field ordr"),
        ({"hide": ["order.lines"], "editable": ["order.lines.sku"]}, "it is hidden"),
        ({"editable": ["order.lines.voucher"]}, "it is a secret"),
    ],
)
def test_invalid_path_raises_at_decoration(options, expected_text):
    with pytest.raises(TypeError, match=expected_text):
        guard(Reviewer(), pay_order, **options)


def test_edit_that_violates_model_validator_is_refused():
    class Period(BaseModel):
        start: date
        end: date

        @model_validator(mode="after")
        def check_order(self):
            assert self.start <= self.end, "start is after end"
            return self

    def book_period(period: Period):
        pytest.fail("The guarded function must not run.")

    reviewer = Reviewer().edit(period={"start": "2031-05-01", "end": "2031-01-02"})
    with pytest.raises(NotApproved, match="start is after end"):
        guard(reviewer, book_period, editable=["period"])(Period(start="2031-01-01", end="2031-01-02"))


@pytest.mark.parametrize("options", [{"editable": ["at"]}, {"editable_fields": {"at": {"type": "string"}}}])
def test_datetime_edit_that_drops_offset_is_refused_by_form(options):
    parameters = Parameters.from_model(create_model("Schedule", at=datetime))
    gate = Gate(Sayso(transport=Reviewer().edit(at="2031-03-02 00:00")), "schedule", parameters, **options)
    with pytest.raises(InvalidFieldError, match="offset"):
        gate.prepare({"at": "2031-03-01T00:00:00+09:00"}).authorize()


def test_resumed_call_executes_default_that_was_approved_in_another_process():
    reviewer = Reviewer().accept()
    model = create_model("Transfer", reference=(UUID, Field(default_factory=uuid4)), tags=set[str])
    gate = Gate(Sayso(transport=reviewer), "transfer", Parameters.from_model(model))
    first_call, second_call = (gate.prepare({"tags": ["a", "b"]}, CallIdentity("run", call_id="0")) for _ in range(2))
    asyncio.run(wait_for_decisions([first_call]))
    second_call.authorize()
    assert second_call.values == first_call.values
    assert len(reviewer.requests) == 1


def test_generated_default_that_changes_after_authorization_is_pinned():
    clock = {"minute": 1}
    model = create_model("Reminder", minute=(int, Field(default_factory=lambda: clock["minute"])), repeat=(bool, False))
    call = Gate(Sayso(transport=Reviewer().accept()), "remind", Parameters.from_model(model)).prepare({})
    call.authorize()
    clock["minute"] = 2
    assert model.model_validate(call.input_args).model_dump(exclude_unset=True) == {"minute": 1}


def test_schema_defaults_are_shown_and_passed_for_tool_without_validator():
    reviewer = Reviewer().accept()
    schema = {"type": "object", "properties": {"name": {}, "force": {"default": True}, "remote": {"default": None}}}
    call = Gate(Sayso(transport=reviewer), "delete_branch", Parameters.from_schema(schema)).prepare({"name": "main"})
    call.authorize()
    assert call.input_args == reviewer.requests[0]["action"]["args"] == {"name": "main", "force": True}


@pytest.mark.parametrize("args", [[12], {"amount": "many"}, {"amount": float("nan")}, {}])
def test_invalid_args_request_no_approval(args):
    gate = Gate(Sayso(transport=Reviewer()), "pay", Parameters.from_model(create_model("Payment", amount=float)))
    with pytest.raises(InvalidArguments):
        gate.prepare(args)
