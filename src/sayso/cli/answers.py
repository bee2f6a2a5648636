"""Describes a typed question, and converts the `--answer` options of `sayso decide` to `responseData`."""

from collections.abc import Iterator
from typing import Any

from sayso.protocol.errors import InvalidFieldError
from sayso.protocol.exact_json import JsonObject, dumps
from sayso.protocol.invisible import format_json
from sayso.protocol.numbers import parse_number
from sayso.protocol.questions import ANSWER_FIELD, AnswerField, list_answer_fields, parse_json_answer

_TYPE_DESCRIPTIONS = {"choice": "one of", "choices": "any of", "string": "text", "json": "JSON"}


def _list_fields(envelope: JsonObject) -> list[AnswerField]:
    if "resumeSchema" not in envelope or not envelope.get("allowedActions", {}).get("respond"):
        return []
    return list_answer_fields(envelope["resumeSchema"])


def describe_question(envelope: JsonObject) -> Iterator[str]:
    if fields := _list_fields(envelope):
        yield f"Answer with: respond --answer {'VALUE' if fields[0].key is None else 'NAME=VALUE'}"
    for field in fields:
        name = "VALUE" if field.key is None else field.key
        details = [label for _, label in field.choices] or (field.schema if field.type == "json" else None)
        description = f"{_TYPE_DESCRIPTIONS.get(field.type, field.type)} {format_json(details) if details else ''}"
        yield f"  {name}{'' if field.is_required else ' (optional)'}: {description}".rstrip()


def build_answer(envelope: JsonObject, texts: list[str]) -> Any:
    if not (fields := _list_fields(envelope)):
        raise ValueError("--answer requires a request with a resumeSchema that allows respond. Use --response.")
    if fields[0].key is None:
        return _parse_texts(fields[0], texts)
    if len(texts) == 1 and texts[0].lstrip().startswith("{"):
        return parse_json_answer(texts[0], ANSWER_FIELD)
    texts_by_key: dict[str | None, list[str]] = {field.key: [] for field in fields}
    for text in texts:
        key, separator, value = text.partition("=")
        if not separator or key.strip() not in texts_by_key:
            raise ValueError(f"--answer must be NAME=VALUE, with a NAME from {format_json(list(texts_by_key))}.")
        texts_by_key[key.strip()].append(value)
    return {field.key: _parse_texts(field, texts_by_key[field.key]) for field in fields if texts_by_key[field.key]}


def _parse_texts(field: AnswerField, texts: list[str]) -> Any:
    if field.type == "choices":
        return [] if texts == ["[]"] else [_select_choice(field, text) for text in texts]
    if len(texts) > 1:
        raise InvalidFieldError(field.path, "takes one value, but --answer was repeated")
    if field.type == "choice":
        return _select_choice(field, texts[0])
    if field.type == "string":
        return texts[0]
    if field.type == "json" or texts[0].strip() == "null":
        return parse_json_answer(texts[0], field.path)
    return parse_number(texts[0], field.path)


def _select_choice(field: AnswerField, text: str) -> Any:
    """Match a label, a value or its JSON text. Case and surrounding spaces are ignored unless that is ambiguous."""
    for normalize in (str, lambda name: name.strip().casefold()):
        matches = [
            value
            for value, label in field.choices
            if normalize(text) in map(normalize, (label, dumps(value).decode(), str(value)))
        ]
        if len(matches) == 1:
            return matches[0]
    raise InvalidFieldError(field.path, f"must be one of {format_json([label for _, label in field.choices][:20])}")
