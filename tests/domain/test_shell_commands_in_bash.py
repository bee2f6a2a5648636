"""Generate shell commands, and run those that `is_command` matches in real shells whose PATH holds only stubs.

SHELL_COMMAND_COUNT sets the number of generated commands. dash and zsh are also tested if they are installed.
"""

import os
import random
import shlex
import shutil
import subprocess

import pytest

from sayso.domain.shell_commands import is_command, parse_simple_command

COMMAND_COUNT = int(os.environ.get("SHELL_COMMAND_COUNT", "2500"))
SHELLS = ["bash", *filter(shutil.which, ["dash", "zsh"])]
PREFIXES = ["git status", "git", "ls"]
FILE_NAMES = ["a", "b.py", "--output=c"]
# No fragment has a slash, so even a command that the naive matcher lets through stays in the temporary directory.
LITERAL_WORDS = ["a", "-l", "--", "-", "b.py", "HEAD~1", "a=b", "--a=b:c", "1", "2", "@a", "%1", "+", "a,b", "é", "in"]
SYNTAX_FRAGMENTS = [
    *(";rm a", "&& rm", "||rm", "|rm", "|&rm", "&", "\nrm", " #", "#'\nrm #'", "\\\n", "\r\n", "''", '""'),
    *(">c", ">>a", "2>c", "&>c", "<a", "<<<a", "<<A\nA", "<>c", ">&2", "<(rm)", ">(rm)", "=(rm)", "=rm", "*(e:rm:)"),
    *("$(rm)", "`rm`", "$HOME", "${HOME}", "${a:=b}", "$((1))", "$[1]", "$'\\x41'", '$"a"', "!!", "!$"),
    *("*", "*.py", "?", "[ab]", "{a,b}", "{1..2}", " ~", "=~", ":~", " a=~", " ~+", "\\'", '\\"', "\\\\"),
]
LEADING_FRAGMENTS = ["A=b ", "! ", "time ", "coproc ", "exec ", "rm;", ">c ", "(", "{ ", "\n", "\t", " ", "\\", "#"]
CHARACTERS = " \t\n\r\0\v\f\x01\x1b\x7f\x85\xa0\u2028\u3000\ufeff“é!\"#$%&'()*+,-.:;<=>?@[\\]^_`{|}~a1"


def generate_word(generator):
    def generate_part():
        quote = generator.choice(["", "", "'", '"'])
        pool = generator.choice([LITERAL_WORDS, SYNTAX_FRAGMENTS, CHARACTERS, [" ", ""]]) if quote else LITERAL_WORDS
        return quote + "".join(generator.choices(pool, k=generator.randint(1, 2))) + quote

    return "".join(generate_part() for _ in range(generator.choice([1, 1, 2, 3])))


def mutate_command(generator, command):
    index = generator.randint(0, len(command))
    match generator.randrange(6):
        case 0:
            return generator.choice(LEADING_FRAGMENTS) + command
        case 1:
            return command + generator.choice(["", " "]) + generator.choice(SYNTAX_FRAGMENTS)
        case 2:
            return command[:index] + generator.choice(SYNTAX_FRAGMENTS) + command[index:]
        case 3:
            return command[:index] + command[index + 1 :]
        case _:
            return command[:index] + generator.choice(CHARACTERS) + command[index + generator.randint(0, 1) :]


def generate_commands(seed):
    generator = random.Random(seed)
    for _ in range(COMMAND_COUNT):
        prefix = generator.choice(PREFIXES)
        words = [generator.choice(["{}", "{}", "'{}'", '"{}"', '{}""']).format(word) for word in prefix.split()]
        words += [generate_word(generator) for _ in range(generator.randint(0, 3))]
        command = generator.choice([" ", " ", "  ", "\t"]).join(words)
        for _ in range(generator.choice([0, 1, 1, 2])):
            command = mutate_command(generator, command)
        yield command, prefix


@pytest.fixture
def observe_command(tmp_path):
    """A function that runs a command, and returns each started program's argv, the output and the changed files."""
    stub_directory, working_directory, log_path = tmp_path / "bin", tmp_path / "home", tmp_path / "log"
    stub_directory.mkdir()
    working_directory.mkdir()
    for name in ("git", "ls", "rm"):
        stub_path = stub_directory / name
        stub_path.write_text(f"#!/bin/sh\nprintf '%s\\0' START {name} \"$@\" >> {shlex.quote(str(log_path))}\n")
        stub_path.chmod(0o755)
    for name in FILE_NAMES:
        (working_directory / name).write_text("content")
    environment = {"PATH": str(stub_directory), "HOME": str(working_directory), "LC_ALL": "C.UTF-8"}

    def read_file_states():
        return {(entry.name, entry.stat().st_size, entry.stat().st_mtime_ns) for entry in os.scandir(working_directory)}

    def run_command(shell, command):
        log_path.write_bytes(b"")
        file_states = read_file_states()
        output = subprocess.run(
            [shutil.which(shell), "-c", command],
            cwd=working_directory,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,  # Reading it to its end also waits for a background process.
            stderr=subprocess.STDOUT,
            check=False,
        ).stdout
        records = log_path.read_bytes().decode(errors="replace").split("START\0")[1:]
        return [record.split("\0")[:-1] for record in records], output, read_file_states() ^ file_states

    return run_command


@pytest.mark.parametrize("shell", SHELLS)
def test_matched_command_starts_only_named_program_and_writes_no_file(observe_command, shell):
    matches = [(command, prefix) for command, prefix in generate_commands(shell) if is_command(command, prefix)]
    assert 0.2 < len(matches) / COMMAND_COUNT < 0.75
    for command, prefix in matches:
        words = parse_simple_command(command)
        assert words[: len(prefix.split())] == prefix.split(), command
        assert observe_command(shell, command) == ([words], b"", set()), command


def test_generator_exposes_naive_matcher(observe_command):
    """The naive matcher splits with shlex, and denies the characters of lists and pipes."""
    violations = set()
    for command, prefix in generate_commands("bash"):
        try:
            words = shlex.split(command)
        except ValueError:
            continue
        is_naive_match = words[: len(prefix.split())] == prefix.split() and set(command).isdisjoint(";&|\0")
        if is_naive_match and not is_command(command, prefix):
            invocations, _, changed_files = observe_command("bash", command)
            violations |= {"second program"} if len(invocations) > 1 else set()
            violations |= {"other words"} if len(invocations) == 1 and invocations != [words] else set()
            violations |= {"written file"} if changed_files else set()
        if len(violations) == 3:
            break
    assert violations == {"second program", "other words", "written file"}


def test_only_reviewed_bash_builtins_can_match(observe_command):
    _, output, _ = observe_command("bash", "compgen -b -k")
    matched_names = {name for name in output.decode().split() if parse_simple_command(name)}
    assert matched_names == {
        ":",
        "cd",
        "dirs",
        "echo",
        "false",
        "help",
        "kill",
        "popd",
        "pushd",
        "pwd",
        "times",
        "true",
        "type",
    }
