"""Which commands the shell matcher accepts. test_shell_commands_in_bash.py compares it with real shells."""

import pytest

from sayso.domain.shell_commands import MAX_COMMAND_LENGTH, is_command, parse_simple_command


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("ls", ["ls"]),
        ("\n  git \t status  \n", ["git", "status"]),
        ("git log -n 5 HEAD~1 a=b", ["git", "log", "-n", "5", "HEAD~1", "a=b"]),
        ('git log --format="%h %s"', ["git", "log", "--format=%h %s"]),
        ("""'git' st"at"us '' "" " " "it's" '"'""", ["git", "status", "", "", " ", "it's", '"']),
        (r"grep '$(a) `b`; c | d > e\.f!' '*.py'", ["grep", r"$(a) `b`; c | d > e\.f!", "*.py"]),
        ('echo "a; b & #c ~ {d,e}"', ["echo", "a; b & #c ~ {d,e}"]),
        ("./bin/run café 日本語 @a +b %c d:e,f", ["./bin/run", "café", "日本語", "@a", "+b", "%c", "d:e,f"]),
        ("echo time if then", ["echo", "time", "if", "then"]),
    ],
)
def test_simple_command_is_split_into_unquoted_words(command, expected):
    assert parse_simple_command(command) == expected


NON_SIMPLE_COMMANDS = {
    "blank": ["", " \n", "''", "'' ls"],
    "list": ["ls; rm a", "ls;", "ls && rm a", "ls || rm a", "ls\nrm a", "ls &", "ls & rm a", "ls | sh", "ls |& sh"],
    "redirection": ["ls > a", "ls >>a", "ls 2>&1", "ls <a", "ls <<<a", "ls <<A\nb\nA", ">a ls", "ls &>a", "ls {a}>b"],
    "substitution": ["ls $(a)", "ls `a`", 'ls "$(a)"', 'ls "`a`"', "ls <(a)", "ls >(a)", "ls =(a)", "ls $((1))"],
    "parameter": ["ls $a", "ls ${a}", 'ls "$a"', "ls $[1]", "ls $'a'", 'ls $"a"', "ls $"],
    "glob": ["ls *", "ls a?", "ls [a]", "ls {a,b}", "ls {1..3}", "ls @(a)", "ls a(e:b:)", "ls ^a", "ls a#"],
    "tilde": ["ls ~", "ls ~/a", "ls a=~", "ls a=b:~", "ls ''~", "ls =a", 'ls ""=a'],
    "history": ["ls !!", 'ls "!a"', "^a^b"],
    "assignment": ["A=b ls", "A=b", "A+=b ls", "export A=b"],
    "keyword": ["! ls", "time ls", "coproc ls", "(ls)", "{ ls; }", "[[ a ]]", "[ a ]", "a() { b; }", "noglob ls", "%1"],
    "builtin": ["eval 'ls; a'", "exec ls", "'command' ls", ". a", "printf -v 'a[$(b)]' c", "test -v 'a[$(b)]'"],
    "escape": ["ls \\\n-l", "l\\s", "ls a\\ b", 'ls "a\\"b"', r"ls 'a\' '; b #'", "ls 'a''b'"],
    "comment": ["ls # a", "# a\nls"],
    "control": ["ls\r", "ls\r\n", "ls\ra", "ls\0", "ls 'a\0'", "ls\va", "ls\fa", "ls 'a\nb'", "ls '\x1b'", "ls \x7f"],
    "unicode": ["ls\xa0a", "ls\u2028a", "ls\u3000a", "\ufeffls", "ls '\u202e'", "ls \ud800", 'ls "”; a; “"'],
    "syntax_error": ["ls 'a", 'ls "a', "ls )"],
}


@pytest.mark.parametrize("category", NON_SIMPLE_COMMANDS)
def test_non_simple_command_is_not_parsed(category):
    for command in NON_SIMPLE_COMMANDS[category]:
        assert parse_simple_command(command) is None, command
        assert not is_command(command, "ls"), command


@pytest.mark.parametrize(
    ("command", "prefix", "expected"),
    [
        ("git status", "git status", True),
        ("git  'status' --short", " git   status\r\n", True),
        ("git statusx", "git status", False),
        ("git status-x", "git status", False),
        ("git 'status x'", "git status", False),
        ("git", "git status", False),
        ("git -c a=b status", "git status", False),
        ("Git status", "git status", False),
        ("./git status", "git status", False),
        ("git status", "", False),
        ("git status", " ", False),
        ("git status", "git status;", False),
        ("ls | wc", "ls | wc", False),
    ],
)
def test_prefix_is_compared_word_by_word(command, prefix, expected):
    assert is_command(command, prefix) is expected


def test_command_above_max_length_does_not_match():
    command = "ls " + "a" * (MAX_COMMAND_LENGTH - 3)
    assert is_command(command, "ls")
    assert not is_command(command + "a", "ls")
    assert parse_simple_command(command + "a") is None
