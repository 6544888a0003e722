"""Hints can be pasted. `Run.json` holds those that the tests provoke to the same rule, with their jobs filled in."""

import ast

import pytest

from nomad_ci.core.hints import Commands
from tests.helpers.repository import PROJECT, assert_pasteable

NODES = [node for path in (PROJECT / "nomad_ci").rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))]


def filled_in(node):
    if isinstance(node, ast.JoinedStr):
        return "".join(map(filled_in, node.values))
    return node.value if isinstance(node, ast.Constant) else "x"


def hints():
    for node in NODES:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]).lower().endswith("hint"):
            yield node.value
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("failure", "warning", "Problem"):
            yield from node.args[2:3]


def test_each_hint_in_the_source():
    texts = [filled_in(node) for node in hints()]
    assert sum("`nomad-ci " in text for text in texts) > 5
    for text in texts:
        assert_pasteable(text)


def test_each_command_that_a_hint_builds():
    calls = [node for node in NODES if isinstance(node, ast.Call) and ast.unparse(node.func).endswith(".line")]
    assert len(calls) > 30
    for call in calls:
        words = [filled_in(argument) for argument in call.args if not isinstance(argument, ast.Starred)]
        line = Commands("prod", "my web").line(*words)
        assert "'my web'" in line
        assert line.endswith(" --env prod`")
        assert_pasteable(line)


@pytest.mark.parametrize("hint", ["Add --force.", "Run `plan --out`.", "Run `nomad-ci promote` and its name."])
def test_what_cannot_be_pasted_is_caught(hint):
    with pytest.raises((AssertionError, SystemExit)):
        assert_pasteable(hint)
