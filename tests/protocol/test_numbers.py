import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.numbers import parse_number


@pytest.mark.parametrize(
    ("text", "number"),
    [
        (" 50 ", 50),
        ("50.0", 50),
        ("1,5", 1.5),
        ("1.5", 1.5),
        (",5", 0.5),
        ("0,125", 0.125),
        ("1234.567", 1234.567),
        ("1 000", 1000),
        ("1\u202f000,5", 1000.5),
        ("1’000", 1000),
        ("1,234.5", 1234.5),
        ("1.234,5", 1234.5),
        ("1.000.000", 1_000_000),
        ("12,34,567", 1_234_567),
        ("−7", -7),
        ("１２", 12),
        ("١٢٫٥", 12.5),
        ("2.5E-3", 0.0025),
        ("9007199254740993", 2**53 + 1),
    ],
)
def test_localized_number_is_parsed(text, number):
    parsed = parse_number(text, "amount")
    assert (parsed, type(parsed)) == (number, type(number))


@pytest.mark.parametrize("text", ["1.000", "1,000", "-12,500", "999.999"])
def test_ambiguous_separator_is_rejected_with_two_valid_alternatives(text):
    with pytest.raises(InvalidFieldError, match="could mean two numbers") as exc_info:
        parse_number(text, "amount")
    large, small = (parse_number(part.split()[-1], "amount") for part in exc_info.value.reason.split(" for the")[:2])
    assert large == int(text.replace(",", "").replace(".", ""))
    assert small == large / 1000


@pytest.mark.parametrize(
    "text", ["", "-", ".", "1 5", "1,2,3", "1,234,5", "1_000", "10²", "½", "0x10", "NaN", "inf", "5 €", "9" * 401]
)
def test_non_numeric_text_is_rejected(text):
    with pytest.raises(InvalidFieldError, match="amount: must be a number"):
        parse_number(text, "amount")


@pytest.mark.parametrize("text", ["0.12345678901234567890", "1e999", "1e-999"])
def test_number_that_would_be_rounded_is_rejected(text):
    with pytest.raises(InvalidFieldError, match="more digits"):
        parse_number(text, "amount")


@given(st.integers(), st.sampled_from([",", ".", " "]))
def test_grouped_amount_with_cents_round_trips(amount, separator):
    text = f"{amount:,}".replace(",", separator) + (".00" if separator == "," else ",00")
    assert parse_number(text, "amount") == amount
