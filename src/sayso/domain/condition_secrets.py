"""Finds the secrets in a rule's CEL condition, such as the literal in `args.password == "hunter2"`."""

import re
from collections.abc import Iterator

from sayso.domain.secret_matching import NameType, SecretMatcher, Span, merge_spans

_TOKEN_PATTERN = re.compile(
    r"""
    //[^\n]*
    | (?<=[\w\])])\[\s*(?P<key_quote>["'])(?P<key>[^"'\\]*)(?P=key_quote)\s*\]
    | (?:(?P<raw>[bB]?[rR][bB]?)|[bB])?(?P<quote>"{3}|'{3}|["'])(?P<string>(?(raw).|(?:\\.|[^\\]))*?)(?P=quote)
    | (?P<number>\d[\w.]*)
    | (?P<name>\w+)
    | (?P<separator>&&|\|\||\?)
    | (?P<ordering>[<>])
    """,
    re.VERBOSE | re.DOTALL,
)


def _split_comparisons(condition: str) -> Iterator[list[re.Match[str]]]:
    tokens: list[re.Match[str]] = []
    for token in _TOKEN_PATTERN.finditer(condition):
        if token["separator"]:
            yield tokens
            tokens = []
        else:
            tokens.append(token)
    yield tokens


def find_condition_secrets(matcher: SecretMatcher, condition: str) -> list[Span]:
    """A literal is classified as a value of each field that its comparison reads. A numeric threshold is no secret."""
    spans = list(matcher.find_secrets(condition))
    for tokens in _split_comparisons(condition):
        name_types = {matcher.classify_name(name) for token in tokens if (name := token["name"] or token["key"])}
        has_secret_numbers = NameType.LISTED in name_types and not any(token["ordering"] for token in tokens)
        for token in tokens:
            if token["number"] and has_secret_numbers:
                spans.append(token.span())
            elif (literal := token["string"]) and (
                name_types & {NameType.LISTED, NameType.PASSWORD}
                or (NameType.TOKEN in name_types and matcher.find_secrets(literal, NameType.TOKEN))
            ):
                spans.append(token.span("string"))
    return merge_spans(spans) if spans else spans
