"""Any input gives a result or a diagnostic. Set FUZZ_ROUNDS for a longer run."""

import json
import os
import random
from pathlib import Path

import pytest

from nomad_ci.config.settings import JobOptions
from nomad_ci.core.problems import Failure
from nomad_ci.git.repository import Repository
from nomad_ci.git.working_copy import WorkingCopy
from nomad_ci.lock.analysis import Analyser
from nomad_ci.lock.observations import ObservedTree
from nomad_ci.lock.outline import read_outline
from nomad_ci.lock.supplied import Supplied
from tests.hcl.test_against_nomad import GRAMMAR
from tests.helpers.jobspecs import reading

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "2500"))
SEEDS = [path.read_bytes() for path in sorted((Path(__file__).parents[1] / "data" / "syntax").glob("*.hcl"))]
SEEDS += [
    json.dumps(document).encode()
    for document in (
        {"Job": {"ID": "a", "TaskGroups": []}},
        {
            "variable": {"v": {"type": "list(string)", "default": ["a.txt"]}},
            "job": {"j": {"meta": {"a": "${file(var.v[0])}"}}},
        },
        {
            "job": {
                "j": {"dynamic": {"group": {"for_each": [1], "iterator": "i", "content": {"x": "${file(i.value)}"}}}}
            }
        },
    )
]
PIECES = [
    *'{}[]()"\\$%~*.,:?=!-<>#/\n\r\t 0', "${", "%{", "$${", "<<E\n", "\nE\n", "<<-E\n", "for ", " in ", " if ", "endif",
    "...", "=>", "::", "[*]", ".*", "null", "file(", "fileset(", "var.", "local.", "1e999", "é", "\ufeff", "\0",
    "dynamic ", "/*",
]  # fmt: skip
ODD_VALUES = [
    "null",
    "var.open",
    "[var.open]",
    "[[]]",
    "{}",
    "1e300",
    '"**/{["',
    "nope.x",
    "var",
    "local",
    '"\\u0000"',
    "[null]",
]
WRAPPERS = [
    "file(@S)",
    "fileset(@S, @S)",
    "[for f in @L : file(f)]",
    "file(@L...)",
    "fileexists(@S) ? file(@S) : @S",
    "pathexpand(@S)",
    "file(file(@S))",
    "[for f in fileset(@S, @S) : file(f)]",
]


def mutated(source):
    text = bytearray(source.choice(SEEDS))
    for _ in range(source.randint(1, 4)):
        at = source.randrange(len(text) + 1)
        text[at : at + source.choice([0, 0, 1, 5])] = source.choice(
            [b"", b"\xff", source.choice(PIECES).encode()] + [source.choice(PIECES).encode()] * 4
        )
    return bytes(text)


def mistyped(source, form, depth):
    """Well-formed, but with arguments of any type."""
    head, *rest = form.split("@")

    def filling(kind):
        forms = GRAMMAR[kind if source.random() < 0.8 else source.choice("SNBLM")]
        return (
            source.choice(ODD_VALUES)
            if source.random() < 0.2
            else mistyped(source, source.choice([item for item in forms if depth or "@" not in item]), depth - 1)
        )

    return head + "".join(filling(piece[0]) + piece[1:] for piece in rest)


def ill_typed(source):
    return reading(mistyped(source, source.choice(WRAPPERS), 2), top='variable "open" {}').encode()


@pytest.mark.parametrize("generate", [mutated, ill_typed])
def test_any_input_gives_a_result_or_a_diagnostic(repo, generate):
    repo.write({"a.txt": "a", "a": "conf/app.yml", "conf/app.yml": "x", "job.nomad": ""})
    source, outcomes = random.Random(0), set()
    with WorkingCopy(Repository(str(repo.root))) as tree:
        for _ in range(ROUNDS):
            content = generate(source)
            try:
                if outline := read_outline("job.nomad", content, plain=False):
                    Analyser(ObservedTree(tree), "job.nomad", outline, JobOptions(), Supplied()).analyse("default")
                outcomes.add("result")
            except Failure as error:
                assert all(problem.message and problem.hint for problem in error.problems)
                outcomes.add("diagnostic")
            except Exception as error:
                error.add_note(repr(content))
                raise
    assert outcomes == {"result", "diagnostic"}
