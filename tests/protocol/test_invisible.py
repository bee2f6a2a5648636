import json
import subprocess
import unicodedata

from hypothesis import given
from hypothesis import strategies as st

from harness.programs import find_program
from sayso.protocol.invisible import escape_line, escape_text, format_json, has_invisible_characters

# Python's Unicode database lacks these properties, and Node.js has them.
LIST_CODE_POINTS = r"""
const pattern = /[\p{Default_Ignorable_Code_Point}\p{Bidi_Control}\p{Variation_Selector}\p{Cc}\p{Cs}]/u;
console.log(JSON.stringify([...Array(0x110000).keys()].filter((code) => pattern.test(String.fromCodePoint(code)))));
"""


def test_unicode_invisible_properties_are_escaped():
    output = subprocess.check_output([find_program("node", "install Node.js"), "-e", LIST_CODE_POINTS])
    code_points = json.loads(output)
    assert len(code_points) > 6000
    for code_point in code_points:
        assert escape_line(chr(code_point)) == f"⟦U+{code_point:04X}⟧"
        assert format_json(chr(code_point)).isascii() and format_json(chr(code_point)).isprintable()


def test_letters_digits_and_symbols_are_kept_except_blank_glyphs():
    characters = (chr(code) for code in range(0x20000) if unicodedata.category(chr(code))[0] in "LNPS")
    escaped = [ord(character) for character in characters if escape_text(character) != character]
    assert escaped == [0x115F, 0x1160, 0x2800, 0x3164, 0xFFA0, 0xFFFC, 0x1D159]


def test_run_is_escaped_once_with_its_count():
    assert escape_text("a" + "\x7f" * 2000 + "b") == "a⟦U+007F \N{MULTIPLICATION SIGN}2,000⟧b"


def test_carriage_return_is_escaped_outside_crlf():
    assert escape_text("a\r\r\nb\r") == "a⟦U+000D⟧\r\nb⟦U+000D⟧"


@given(st.text('a"\\\r\n\x7f\u0301\u0302\u200d\u0600\U000e0100🎉', max_size=30))
def test_escaped_json_round_trips_and_has_no_invisible_characters(text):
    assert json.loads(format_json(text)) == text
    assert not has_invisible_characters(format_json(text) + escape_text(text))
