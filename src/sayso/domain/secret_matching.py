"""Finds secrets, by the name of a value and by their format in a text.

An agent controls the text, so a default pattern matches only characters that can neither start a command nor name a
host. Every pattern runs in linear time: it starts at a word boundary or a literal, and does not backtrack unboundedly.
"""

import re
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from functools import lru_cache
from itertools import chain
from typing import Any

from sayso.domain.credential import CredentialType

type Span = tuple[int, int]

# Each RE2 search may scan to the end of the text, so an unlimited number of matches would take quadratic time.
MAX_PATTERN_MATCHES = 1000
_MAX_PATTERN_INSTRUCTIONS = 5000
_MAX_NAME_SUFFIX_LENGTH = 64
# `re` holds the GIL, so a long text is searched in chunks. Each is extended to cover a secret's name before it, and
# the longest private key after it.
_CHUNK_LENGTH = 65_536
_CHUNK_PREFIX_LENGTH = 1024
_CHUNK_SUFFIX_LENGTH = 16_384
# A shorter `token` is a currency symbol, a count or a word.
_MIN_TOKEN_LENGTH = 8
_MIN_EMBEDDED_LENGTH = 4

_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
_SEPARATORS = re.compile(r"[\W_]+")
_SECRET_NAME = re.compile(
    r"(?:pass_?(?:word|wd|phrase)s?|secrets?|(?P<token>token|credentials?|authorization|cookie|(?:^|_)(?:auth|jwt))"
    r"|(?:api|access|secret|private|signing|encryption|account|master|license|auth)_?keys?|secret_key_base"
    r"|(?:access|refresh|auth|api)_?tokens|(?:^|_)(?:pass|pwd))(?:_?(?:value|confirmation|\d+))?$"
)
_TOKEN_FORMATS = (
    rf"(?:{'|'.join(CredentialType)})[0-9a-f]{{48}}",
    r"whsec_[A-Za-z0-9+/]{24,}+=?=?",  # Standard Webhooks, Stripe
    r"gh[pousr]_[A-Za-z0-9]{36,}+|github_pat_\w{22,}+",
    r"gl(?:pat|ptt|rt|dt)-[\w-]{20,}+",
    r"xox[abeprs]-[A-Za-z0-9-]{10,}+|xapp-\d-[A-Za-z0-9-]{10,}+",
    r"sk-(?:(?:ant|proj|svcacct|admin|or)-[\w-]{20,}+|[A-Za-z0-9]{32,}+)",  # Anthropic, OpenAI
    r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}+",  # Stripe
    r"A[KS]IA[A-Z0-9]{16}\b",
    r"AIza[\w-]{35}|ya29\.[\w-]{30,}+",  # Google
    r"(?:npm|hf)_[A-Za-z0-9]{34,}+|pypi-AgE[\w-]{50,}+",
    r"SG\.[\w-]{22}\.[\w-]{43}",  # SendGrid
    r"eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{16,}+",  # JWT
)
# A token that is a label of a host name stays visible.
_TOKEN = re.compile(rf"(?<![\w-])(?:{'|'.join(_TOKEN_FORMATS)})(?![\w-]*+\.[a-z]{{2}})", re.ASCII)
# Every default name and format contains one of these. Substring searches are several times faster than a pattern.
_KEYWORDS = (
    *("pass", "pwd", "secret", "token", "key", "auth", "cred", "cookie", "jwt", "bearer", "://", "curl"),
    *("sayso_", "whsec_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat", "glpat-", "glptt-", "glrt-", "gldt-"),
    *("xox", "xapp-", "sk-", "k_live_", "k_test_", "akia", "asia", "aiza", "ya29", "npm_", "hf_", "pypi-", "sg."),
    *("eyj", "hooks.slack."),
)
# For a text of up to this length, one pattern is faster than a call for each keyword.
_MAX_SHORT_TEXT_LENGTH = 100
_KEYWORD = re.compile("|".join(map(re.escape, _KEYWORDS)))
_VALUE = r"[\w+/.~%=!#^@-]"
# `NAME= command` runs the command, so a space may follow `=` only if one precedes it.
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])(?P<name>(?P<dashes>--)?[\w.-]++)(?:\\?["'])?"""
    r"""(?P<separator>=|[ \t]{1,8}+:?=>?[ \t]{0,8}+|:[ \t]{0,8}+|(?(dashes)[ ]|(?!)))(?:\\?["'])?"""
)
_EMBEDDED_VALUE = re.compile(rf"(?P<scheme>(?i:bearer|basic|token) )?(?P<value>{_VALUE}*+)")
_BEARER = re.compile(r"\b(?i:bearer) ([\w+/.~=-]{8,}+)")
_URL_PASSWORD = re.compile(r"://[^\s/?#@:\\]{0,256}+:([\w+.~%=!^*@-]{1,512})(?:[$&;,()][^\s/?#\\]{0,256})?@")
_CURL_PASSWORD = re.compile(rf"""(?<!\S)(?:-u|--user)[ =]["']?[\w.@-]{{0,256}}+:({_VALUE}++)""")
_SLACK_WEBHOOK = re.compile(r"hooks\.slack\.com/services/T\w{1,20}/B\w{1,20}/([A-Za-z0-9]{20,}+)")
_LINE_BREAK = r"(?:\r?\n|(?:\\r)?\\n)[ \t]{0,32}+"
# A line without a capital letter, such as /sbin/reboot, is valid base64 but is not part of a key.
_BASE64_LINE = r"""(?=[a-z0-9+/]*+[A-Z])[A-Za-z0-9+/]{%d,}+={0,2}+(?=[\r\n"']|\\[rn]|-----|\Z)"""
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
    rf"(?:{_LINE_BREAK}(?:[A-Z][\w-]{{1,20}}: [\w ,.-]{{1,80}}+)?){{0,5}}+"  # Headers, as in an encrypted key.
    rf"({_BASE64_LINE % 40}(?:{_LINE_BREAK}{_BASE64_LINE % 40})*+(?:{_LINE_BREAK}{_BASE64_LINE % 2})?)"
)
_HOST_OR_PATH = re.compile(
    r"(?:(?:[a-z0-9-]++\.)++[a-z]{2,12}|(?:[A-Z0-9-]++\.)++[A-Z]{2,12}|\d{1,3}(?:\.\d{1,3}){3}|localhost)\.?(?:[/:]|$)"
    r"|\.{1,2}/|~/|/[a-z]{2,}+(?:/|$)|/$|[-=]"
    r"|[a-z_-]{2,}+/[a-z0-9_./-]*+$"  # A relative path. A random secret with a slash has capital letters.
)
# The value of a setting such as ALLOW_EMPTY_PASSWORD, which a reviewer must see.
_FLAG_VALUE = re.compile(r"(?i:true|false|yes|no|on|off|none|null|(?:en|dis)abled?|required|optional|[01])\.?")
_PORT_AND_PATH = re.compile(r"\d{2,5}/")
_HOST_AFTER_AT = re.compile(r"@(?:[\w-]++[.:/]\w|localhost)")
_SHELL_SYNTAX = re.compile(r"[\s;|&<>`]|\$[({]|^\$[A-Z_]++$|://")
_PASSPHRASE = re.compile(r"\w++(?: \w++){2,}+[.!?]?")


class NameType(Enum):
    ORDINARY = auto()
    TOKEN = auto()  # A default name whose short values are not secrets.
    PASSWORD = auto()  # Any other default name.
    LISTED = auto()  # A name that the project lists.


def normalize_name(name: str) -> str:
    """Return `name` without case and separators, so that `apiKey` equals `API-KEY`."""
    return _SEPARATORS.sub("", name).casefold()


@lru_cache(maxsize=4096)
def _classify_default_name(name: str) -> NameType:
    match = _SECRET_NAME.search(_SEPARATORS.sub("_", _CAMEL_CASE_BOUNDARY.sub("_", name)).strip("_").lower())
    return NameType.ORDINARY if match is None else NameType.TOKEN if match["token"] else NameType.PASSWORD


def compile_pattern(pattern: str) -> Any:
    """Raise ValueError unless `pattern` is valid RE2 of bounded size that does not match the empty string."""
    import re2

    options = re2.Options()
    options.log_errors = False
    try:
        regex = re2.compile(pattern, options)
    except re2.error as error:
        raise ValueError(f"is not valid RE2: {error.args[0].decode(errors='replace')}") from None
    if regex.programsize > _MAX_PATTERN_INSTRUCTIONS:
        raise ValueError(f"compiles to more than {_MAX_PATTERN_INSTRUCTIONS:,} instructions")
    if regex.search(""):
        raise ValueError("must not match the empty string")
    if r"\C" in pattern.replace("\\\\", ""):
        raise ValueError(r"must not use \C, which can match part of a character")
    return regex


class SecretMatcher:
    def __init__(self, names: Iterable[str] = (), patterns: Iterable[str] = (), *, use_defaults: bool = True) -> None:
        self._names = frozenset(map(normalize_name, names))
        self._patterns = [compile_pattern(pattern) for pattern in patterns]
        self._use_defaults = use_defaults

    def classify_name(self, name: str) -> NameType:
        if self._names and normalize_name(name) in self._names:
            return NameType.LISTED
        return _classify_default_name(name[-_MAX_NAME_SUFFIX_LENGTH:]) if self._use_defaults else NameType.ORDINARY

    def may_match(self, json_text: str) -> bool:
        """A quick check. If it is False, no name or string in `json_text` marks a secret."""
        return bool(self._names or self._patterns) or (self._use_defaults and _has_keyword(json_text))

    def find_secrets(self, text: str, name_type: NameType = NameType.ORDINARY) -> list[Span]:
        """Return the sorted, disjoint spans of the secrets in `text`, a value whose name has `name_type`."""
        if name_type is NameType.LISTED:
            return [(0, len(text))] if text else []
        spans: list[Span] = []
        if name_type is not NameType.ORDINARY:
            spans += _find_named_value(text, name_type)
        if len(text) > _CHUNK_LENGTH:
            spans += self._find_in_chunks(text)
        elif len(text) > _MIN_EMBEDDED_LENGTH:
            spans += self._find_embedded(text)
        for regex in self._patterns:
            spans += _find_pattern(regex, text)
        return merge_spans(spans) if spans else spans

    def _find_in_chunks(self, text: str) -> Iterator[Span]:
        for chunk_start in range(0, len(text), _CHUNK_LENGTH):
            offset, chunk_end = max(0, chunk_start - _CHUNK_PREFIX_LENGTH), chunk_start + _CHUNK_LENGTH
            for start, end in self._find_embedded(text[offset : chunk_end + _CHUNK_SUFFIX_LENGTH]):
                if chunk_start <= offset + start < chunk_end:
                    yield offset + start, offset + end

    def _find_embedded(self, text: str) -> Iterable[Span]:
        if self._use_defaults and _has_keyword(text):
            return chain(_find_default_formats(text), self._find_assignments(text))
        return self._find_assignments(text) if self._names else ()

    def _find_assignments(self, text: str) -> Iterator[Span]:
        """Find the values of `NAME=value`, `"name": "value"`, `Name: value` and `--name value`."""
        scanned_end = 0
        for assignment in _ASSIGNMENT.finditer(text):
            name, separator = assignment.group("name", "separator")
            is_option = separator == " "
            if assignment.end() < scanned_end:
                continue
            name_type = self.classify_name(name)
            if name_type is NameType.ORDINARY or not (match := _EMBEDDED_VALUE.match(text, assignment.end())):
                continue
            if match["scheme"] and assignment[0] == f"{name}=":
                continue  # In `TOKEN=basic command`, the second word is a command.
            (start, scanned_end), value = match.span("value"), match["value"]
            if text.startswith(("(", "[", "://"), scanned_end) or (is_option and _is_positional(name, value)):
                continue  # A function call, a URL, or the positional argument after a boolean option.
            if separator == ":" and _PORT_AND_PATH.match(value):
                continue  # In `http://auth:8080/delete`, the name is a host.
            # After a colon, this may be the user and password of a URL, whose host need not have a dot.
            length = _measure_secret(value.rpartition("@")[0] or value if separator == ":" else value)
            if length >= (_MIN_TOKEN_LENGTH if name_type is NameType.TOKEN else _MIN_EMBEDDED_LENGTH):
                yield start, start + length


def _has_keyword(text: str) -> bool:
    if len(text) <= _MAX_SHORT_TEXT_LENGTH:
        return _KEYWORD.search(text.lower()) is not None
    return any(map(text.lower().__contains__, _KEYWORDS))


def _is_random(value: str) -> bool:
    """Whether `value` has a digit or mixed case, unlike a word or the name of a command."""
    return any(map(str.isdigit, value)) or not (value[1:].islower() or value.isupper())


def _is_positional(option: str, value: str) -> bool:
    return option.startswith("--no-") or not _is_random(value)


def _measure_secret(value: str) -> int:
    """Return the length of the prefix of `value` that is not a host, a path, an option or a flag's value."""
    if _HOST_OR_PATH.match(value) or _FLAG_VALUE.fullmatch(value):
        return 0
    host = _HOST_AFTER_AT.search(value)
    return host.start() if host else len(value)


def _find_named_value(text: str, name_type: NameType) -> Iterator[Span]:
    """Find the secret in the value of a default name: all of it, or the part before any shell syntax."""
    value = text.strip()
    start = len(text) - len(text.lstrip())
    if scheme := re.match(r"(?i:bearer|basic|token) ", value):
        value, start = value[scheme.end() :], start + scheme.end()
    syntax = None if name_type is NameType.PASSWORD and _PASSPHRASE.fullmatch(value) else _SHELL_SYNTAX.search(value)
    if syntax and syntax[0] in (" ", "\t", "://"):
        return  # The prefix is the name of a command, or the scheme of a URL.
    length = _measure_secret(value[: syntax.start()] if syntax else value)
    if length >= (_MIN_TOKEN_LENGTH if name_type is NameType.TOKEN else 1):
        yield start, start + length


def _find_default_formats(text: str) -> Iterator[Span]:
    yield from (match.span() for match in _TOKEN.finditer(text))
    for regex in (_URL_PASSWORD, _SLACK_WEBHOOK, _PRIVATE_KEY):
        yield from (match.span(1) for match in regex.finditer(text))
    for regex in (_BEARER, _CURL_PASSWORD) if "curl" in text else (_BEARER,):
        for match in regex.finditer(text):
            if (regex is _CURL_PASSWORD or _is_random(match[1])) and (length := _measure_secret(match[1])):
                yield match.start(1), match.start(1) + length


def _find_pattern(regex: Any, text: str) -> Iterator[Span]:
    """Find the group named `secret` of each match, or the whole match if the pattern has no such group."""
    group = regex.groupindex.get("secret", 0)
    for index, match in enumerate(regex.finditer(text)):
        if index == MAX_PATTERN_MATCHES:
            yield match.start(), len(text)
            return
        yield match.span(group)


def merge_spans(spans: list[Span]) -> list[Span]:
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        elif start < end:
            merged.append((start, end))
    return merged
