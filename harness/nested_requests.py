"""A request with nested editable fields, for the tests of the API, the form and the CLI."""

LINES_SPEC = {
    "type": "array",
    "items": "object",
    "label": "Lines",
    "minItems": 1,
    "fields": {"quantity": {"type": "int", "label": "Quantity", "min": 1, "max": 9}},
}
ORDER_SPEC = {
    "type": "object",
    "fields": {
        "city": {"type": "string", "label": "City", "required": True},
        "due": {"type": "string", "label": "Due", "format": "date-time"},
        "day": {"type": "string", "label": "Day", "format": "date"},
        "note": {"type": "string", "label": "Note", "multiline": True},
        "gift": {"type": "object", "fields": {"text": {"type": "string"}}},
        "lines": LINES_SPEC,
    },
}
# The last quantity exceeds its limit, which must not prevent an edit of another value.
LINES = [{"sku": "apple", "quantity": 1}, {"sku": "bread", "quantity": 2}, {"sku": "cheese", "quantity": 50}]
ORDER = {
    "id": "OR-1\r\n",
    "city": "Oslo",
    "due": "2031-03-01T09:00:00+02:00",
    "day": "2031-03-01",
    "gift": None,
    "lines": LINES,
}
ORDER_REQUEST = {
    "action": {"name": "ship", "args": {"order": ORDER}},
    "allowedActions": {"edit": True},
    "editableFields": {"order": ORDER_SPEC},
}
