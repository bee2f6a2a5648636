"""Collects the actions and fields of received requests, with redacted sample values, for the rule builder."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

from pydantic.alias_generators import to_snake

from sayso.domain import shell_commands
from sayso.domain.cel.syntax import LIST_FIELDS, STRING_FIELDS
from sayso.domain.redaction import Redactor
from sayso.domain.rule_builder import ACTION_PATH, Comparison, Field, FieldPath, FieldType
from sayso.protocol.envelope import Envelope
from sayso.protocol.markers import truncate_between_markers

MAX_FIELDS = 150
_MAX_REQUESTS_PER_ACTION = 20
_MAX_PATH_LENGTH = 10
_MAX_KEY_LENGTH = 100
_MAX_SAMPLES = 3
_MAX_SAMPLE_LENGTH = 60
# At most 15 integer digits, so that double() is exact. A leading zero marks a code, such as a postal code.
_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]{1,30})?")
_EVIDENCE_FIELDS = [name for name in (*STRING_FIELDS, *LIST_FIELDS) if name not in ("traceId", "spanId")]


class FieldCatalog:
    def __init__(self, redactor: Redactor) -> None:
        self.request_counts: Counter[str] = Counter()  # By action.
        self._redactor = redactor
        # The key None holds the fields of all actions.
        self._types: dict[str | None, dict[FieldPath, FieldType]] = {None: {ACTION_PATH: "string"}}
        self._samples: dict[tuple[str | None, FieldPath], list[str]] = {}

    def add_request(self, envelope: Envelope) -> None:
        """Add requests from the newest to the oldest: of two incompatible types, the first is kept."""
        action = envelope.action.name
        if self._redactor.redact_text(action) != action:
            return  # The name contains a secret, which would be written into the page and the rule.
        self.request_counts[action] += 1
        if self.request_counts[action] > _MAX_REQUESTS_PER_ACTION:
            return
        for field, _, redacted_value in _iter_fields(envelope, self._redactor):
            for scope in (action, None):
                self._add_field(scope, field, redacted_value)

    def _add_field(self, action: str | None, field: Field, redacted_value: Any) -> None:
        types = self._types.setdefault(action, {})
        if field.path not in types and len(types) >= MAX_FIELDS:
            return
        observed_types = {types.setdefault(field.path, field.type), field.type}
        if observed_types == {"number", "decimal"}:
            types[field.path] = "decimal"
        elif observed_types == {"string", "decimal"}:
            types[field.path] = "string"
        samples = self._samples.setdefault((action, field.path), [])
        for value in redacted_value[:_MAX_SAMPLES] if isinstance(redacted_value, list) else [redacted_value]:
            text = str(value).lower() if isinstance(value, bool) else str(value)
            sample = truncate_between_markers(text, _MAX_SAMPLE_LENGTH)
            sample += "" if sample == text else "…"
            if sample and sample not in samples and len(samples) < _MAX_SAMPLES:
                samples.append(sample)

    def list_fields(self, action: str | None) -> list[Field]:
        return [Field(*item) for item in self._types.get(action, {}).items()]

    def get_samples(self, action: str | None, path: FieldPath) -> list[str]:
        return self._samples.get((action, path), [])


def suggest_comparisons(envelope: Envelope, redactor: Redactor) -> list[Comparison]:
    """Return comparisons that `envelope` satisfies, for its command or else its first positive number. No secrets."""
    args = [
        (field, value)
        for field, value, redacted_value in _iter_fields(envelope, redactor)
        if field.path[0] == "args" and value == redacted_value
    ]
    for field, value in args:
        is_short_command = field.is_command and len(value) <= 200 and value.isprintable()
        if is_short_command and shell_commands.parse_command_prefix(value):
            return [Comparison(field, "isCommand", value.strip())]
    for field, value in args:
        if field.type in ("number", "decimal") and 0 < (number := float(value) if type(value) is str else value) < 1e15:
            return [Comparison(field, ">", 0), Comparison(field, "<=", number)]
    return []


def _iter_fields(envelope: Envelope, redactor: Redactor) -> Iterator[tuple[Field, Any, Any]]:
    """Yield at most MAX_FIELDS fields of each variable, with the value and the redacted value."""
    variables = {"args": envelope.action.args, "metadata": envelope.metadata}
    for name, value in (variables | {name: getattr(envelope, to_snake(name)) for name in _EVIDENCE_FIELDS}).items():
        if value:
            yield from islice(_iter_leaves((name,), value, redactor.redact_value(value)), MAX_FIELDS)


def _iter_leaves(path: FieldPath, value: Any, redacted_value: Any) -> Iterator[tuple[Field, Any, Any]]:
    if not isinstance(value, dict):
        if field_type := _get_field_type(value):
            yield Field(path, field_type), value, redacted_value
    elif len(path) < _MAX_PATH_LENGTH:
        members = zip(value.items(), redacted_value.items(), strict=True)
        # Scalars come first, so that one large map cannot displace its siblings.
        for (key, member), (redacted_key, redacted_member) in sorted(
            members, key=lambda pair: type(pair[0][1]) is dict
        ):
            if key == redacted_key and len(key) <= _MAX_KEY_LENGTH and "\0" not in key:
                yield from _iter_leaves((*path, key), member, redacted_member)


def _get_field_type(value: object) -> FieldType | None:
    match value:
        case bool():
            return "bool"
        case int() | float():
            return "number"
        case str():
            return "decimal" if _DECIMAL.fullmatch(value) else "string"
        case list() if value and all(isinstance(element, str) for element in value):
            return "list"
    return None
