"""Requests whose pages are the most expensive to render for their size."""

from sayso.origins.intake import MAX_OPTIONS
from sayso.protocol.fields import MAX_ARRAY_ITEMS

END_MARKER = "endmarker"
FIELD_COUNT = 200


def _build_action(**args):
    return {"action": {"name": "act", "args": args}}


def _build_editable_action(spec, value, field_count=FIELD_COUNT):
    keys = [f"field{index}" for index in range(field_count)]
    fields = {"allowedActions": {"edit": True}, "editableFields": dict.fromkeys(keys, spec)}
    return _build_action(**dict.fromkeys(keys, value), last=END_MARKER) | fields


def build_markdown_sources(length):
    def fill_to_length(fragment, prefix=""):
        return prefix + fragment * ((length - len(prefix)) // len(fragment))

    column_count = min(length // 40, 440)
    return {
        "prose": fill_to_length("A **late** parcel in [Zürich](https://example.com).\n\n"),
        "deep quotes": fill_to_length(">"),
        "deep lists": fill_to_length("- ") + "x",
        "deep emphasis": "*a " * (length // 6) + "a* " * (length // 6),
        "many list items": fill_to_length("-\n"),
        "wide table": "|a" * column_count + "\n" + "|-" * column_count + "\n" + "b\n" * column_count,
        "link references": fill_to_length("[a] ", f"[a]: https://example.com/{'x' * (length // 4)}\n\n"),
        "autolinks": fill_to_length("www.a.b "),
        "addresses": fill_to_length("a@b.c "),
        "open brackets": fill_to_length("![["),
        "backticks": fill_to_length("`a``"),
        "angle brackets": fill_to_length("<"),
        "invisible characters": fill_to_length("a\x7f"),
        "invisible entities": fill_to_length("a&shy;"),
    }


def build_large_requests(size):
    """Return the fields of each request by name. Each body has at most about size bytes, and contains END_MARKER."""
    value_count = min(size // 2, 190_000)  # Within the limit on JSON values in one request.
    nested = [0] * value_count
    for _ in range(57):
        nested = [nested]
    strings = {
        "U+007F": "\x7f" * size,
        "visible and invisible": "a\x7f" * (size // 2),
        "short invisible runs": "\x7f\x7f\x7f&" * (size // 4),
        "combining marks": "a" + "\u0301\u0302" * (size // 4),
        "angle brackets": "<" * size,
        "quotes": '"' * (size // 2),
    }
    field_size = size // FIELD_COUNT - 100
    options = [f"{index:x}" for index in range(MAX_OPTIONS // FIELD_COUNT)]
    requests = {name: _build_action(value=value + END_MARKER) for name, value in strings.items()}
    requests |= {
        "tiny values": _build_action(value=[0] * value_count + [END_MARKER]),
        "tiny invisible values": _build_action(value=["\x7f"] * (value_count // 2) + [END_MARKER]),
        "tiny keys": _build_action(
            value=[{f"{index:x}": 0 for index in range(11_000)}] * min(size // 100_000, 17), last=END_MARKER
        ),
        "many small arrays": _build_action(
            **{f"k{index}": [0] * (value_count // 500) for index in range(480)}, last=END_MARKER
        ),
        "short code lines": _build_action(command="a\n" * (size // 3) + END_MARKER),
        "dense code": _build_action(steps=[{"sql": "1+" * 400}] * (size // 820), last=END_MARKER),
        "table with long keys": _build_action(rows=[{"<" * 40: 0}] * (size // 50), last=END_MARKER),
        "deep arrays": _build_action(value=nested, last=END_MARKER),
        "metadata": _build_action(last=END_MARKER) | {"metadata": {"value": nested}},
        "links": _build_action(last=END_MARKER)
        | {"externalUrls": ["https://a.b/" + "a\x7f" * (field_size // 2)] * 200},
        "editable strings": _build_editable_action({"type": "string"}, "x" * field_size),
        "editable angle brackets": _build_editable_action({"type": "string"}, "<" * field_size),
        "editable enums": _build_editable_action({"type": "enum", "options": options}, "0"),
        "editable arrays": _build_editable_action(
            {"type": "array", "items": "int"}, [0] * (value_count // FIELD_COUNT)
        ),
        "one editable array": _build_editable_action({"type": "array", "items": "string"}, ["a"] * MAX_ARRAY_ITEMS, 1),
    }
    for name, source in build_markdown_sources(size * 2 // 3).items():
        requests[f"Markdown, {name}"] = {"contextMarkdown": f"{source}\n\n{END_MARKER}"}
    return requests
