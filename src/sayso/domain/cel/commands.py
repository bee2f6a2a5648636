"""CEL's `isCommand`: the shell matcher, charged to the step budget."""

from collections.abc import Sequence

from sayso.domain import shell_commands
from sayso.domain.cel.functions import Function
from sayso.domain.cel.values import Evaluation, EvaluationError, build_type_error

_PARSE_STEPS = 150
_PARSE_STEPS_PER_CHARACTER = 2
_PARSE_STEPS_PER_TOKEN = 30
_PREFIX_WORD_STEPS = 15
# What a command of about 40 characters and 6 words is charged.
SMALL_COMMAND_STEPS = 500
_INVALID_PREFIX = 'the prefix of isCommand must be one simple command of literal words, as in isCommand("git status")'


def compile_command_prefix(prefix: str) -> Function:
    """Return `isCommand` for one literal prefix. Raise ValueError unless `prefix` is a simple command."""
    prefix_words = shell_commands.parse_command_prefix(prefix)
    if prefix_words is None:
        raise ValueError(_INVALID_PREFIX)
    return lambda evaluation, command: _match_command(evaluation, command, prefix_words)


def evaluate_is_command(evaluation: Evaluation, command: object, prefix: object) -> bool:
    """`isCommand` with a computed prefix, such as a loop variable."""
    if not isinstance(prefix, str):
        raise build_type_error("isCommand", command, prefix)
    if len(prefix) > shell_commands.MAX_COMMAND_LENGTH:
        raise EvaluationError(_INVALID_PREFIX)
    _charge_parse(evaluation, prefix)
    prefix_words = shell_commands.parse_command_prefix(prefix)
    if prefix_words is None:
        raise EvaluationError(_INVALID_PREFIX)
    return _match_command(evaluation, command, prefix_words)


def _match_command(evaluation: Evaluation, command: object, prefix_words: Sequence[str]) -> bool:
    if not isinstance(command, str):
        raise build_type_error("isCommand", command)
    evaluation.check_operand(command)
    if len(command) > shell_commands.MAX_COMMAND_LENGTH:
        return False
    # Only a command with the right first words is parsed, so that a long list of prefixes stays cheap.
    evaluation.charge_steps(_PREFIX_WORD_STEPS * len(prefix_words) + len(command) // 4 + _count_quotes(command) * 2)
    if not shell_commands.starts_with_words(command, prefix_words):
        return False
    _charge_parse(evaluation, command)
    return shell_commands.parse_simple_command(command) is not None


def _count_quotes(text: str) -> int:
    return text.count("'") + text.count('"')


def _charge_parse(evaluation: Evaluation, text: str) -> None:
    token_count = text.count(" ") + text.count("\t") + _count_quotes(text)
    evaluation.charge_steps(
        _PARSE_STEPS + len(text) * _PARSE_STEPS_PER_CHARACTER + token_count * _PARSE_STEPS_PER_TOKEN
    )
