"""Suggest the fix for notation from other languages in a condition that does not compile."""

import re

_STRING_OR_COMMENT = re.compile(
    r'''//[^\n]*|(?<!\w)[rR](?:"[^"]*"|'[^']*')|""".*?"""|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*\'''', re.DOTALL
)
_LIST_LITERAL = re.compile(r"\[[^\[\]]*\]")
_GROUPED_NUMBER = re.compile(r"(?<![\w.])\d{1,3}(?:[,_ ]\d{3})+(?:\.\d+)?(?!\w)")
_SPLIT_NUMBER = re.compile(r"(?<![\w.])\d{1,3}(?:,0\d\d)+(?!\w)")
_DECIMAL_COMMA = re.compile(r"(?<![\w.])\d+,\d{1,2}(?![\w.,])")
_FOREIGN_TOKEN = re.compile(r"(?<![\w.])[A-Za-z]+(?!\w)|[=<>!&|]+(?<!!)|[≤≥≠“”\u2018\u2019]")
_REPLACEMENTS = {
    "and": "&&",
    "&": "&&",
    "or": "||",
    "|": "||",
    "not": "!(…)",
    "=": "==",
    "===": "==",
    "<>": "!=",
    "!==": "!=",
    "≠": "!=",
    "=<": "<=",
    "≤": "<=",
    "=>": ">=",
    "≥": ">=",
    "true": "true",
    "false": "false",
    "none": "null",
} | dict.fromkeys("“”\u2018\u2019", '"')


def has_comment(source: str) -> bool:
    return any(token.startswith("//") for token in _STRING_OR_COMMENT.findall(source))


def find_split_number(source: str) -> str | None:
    """Return a number such as 1,000 in valid `source`. It is then inside a list, where it means 1 and 0."""
    match = _SPLIT_NUMBER.search(_STRING_OR_COMMENT.sub('""', source))
    return match[0] if match else None


def suggest_fix(source: str) -> str | None:
    """Return a sentence that names each replacement for `source`, or None. String literals are ignored."""
    code = _STRING_OR_COMMENT.sub('""', source)
    replacements = {token: _REPLACEMENTS.get(token.lower(), token) for token in _FOREIGN_TOKEN.findall(code)}
    code = _LIST_LITERAL.sub("[]", code)  # In a list, a comma between digits separates elements.
    replacements |= {number: re.sub("[,_ ]", "", number) for number in _GROUPED_NUMBER.findall(code)}
    replacements |= {number: number.replace(",", ".") for number in _DECIMAL_COMMA.findall(code)}
    fixes = [f"{replacement} instead of {token}" for token, replacement in replacements.items() if replacement != token]
    return f"Write {', and '.join(fixes)}" if fixes else None
