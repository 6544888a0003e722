"""Holds Terraform's dialect against OpenTofu. Each case is a template file, so that one run can judge them all."""

import base64
import contextlib
import json
import os
import random
import re
import subprocess

import pytest

from nomad_ci.hcl import parse, values
from nomad_ci.hcl.functions import encoding
from nomad_ci.hcl.nodes import HclError, UnsupportedError
from nomad_ci.terraform import evaluator, file_functions, functions, templates
from support import tools
from tests.helpers import terraform_cases as cases

ROUNDS = int(os.environ.get("TOFU_ROUNDS", "6"))
SEED = int(os.environ.get("TOFU_SEED", "1"))
FAILS = "fails"
NEGATIVE_ZERO = re.compile(r"-0(?![\d.])")  # the one known difference: our zero has no sign


class Folder:
    def __init__(self, root):
        self.root = root

    def read(self, path):
        if not self.exists(path):
            raise HclError("no such file")
        return (self.root / path).read_bytes()

    def exists(self, path):
        return (self.root / path).is_file()

    def names(self, folder, pattern):
        start = self.root / folder
        return values.to_set(str(path.relative_to(start)) for path in start.glob(pattern))


def by_opentofu(folder, count):
    each = f'try(jsonencode(templatefile("${{number}}.tftpl", {cases.VARIABLES})), "{FAILS}")'
    numbers = json.dumps(list(range(count)))
    (folder / "main.tf").write_text(f"locals {{\n  all = [for number in {numbers} : {each}]\n}}\n")
    done = subprocess.run(
        [tools.pinned("tofu", tools.OPENTOFU), "console"],
        input=b"base64encode(jsonencode(local.all))",
        cwd=folder,
        env={"CHECKPOINT_DISABLE": "1", "HOME": str(folder)},
        capture_output=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(base64.b64decode(json.loads(done.stdout)))


def by_us(folder, source):
    ours = evaluator.TerraformEvaluator(Folder(folder))
    try:
        variables = ours.evaluate(parse.parse_expression(cases.VARIABLES), {})
        return encoding.jsonencode(ours.fill(templates.parse(source), variables))
    except UnsupportedError:
        raise
    except HclError:
        return FAILS


def test_templates_and_functions_give_opentofus_bytes(tmp_path):
    chance = random.Random(SEED)
    sources = [f"${{{expression}}}" for _ in range(ROUNDS) for expression in cases.each_form(chance)]
    sources += [cases.template(chance) for _ in range(ROUNDS * 80)]
    sources += ["a%\r\n${~ 1}", "a$ \n${~ 1}", "a%  \n${~ 1}", "${coalescelist([1], toset([]))}"]
    (tmp_path / "data/deep").mkdir(parents=True)
    for name, text in (cases.FILES | {f"{number}.tftpl": source for number, source in enumerate(sources)}).items():
        (tmp_path / name).write_bytes(text.encode())
    theirs = by_opentofu(tmp_path, len(sources))
    answers = []
    for source, its in zip(sources, theirs, strict=True):
        with contextlib.suppress(UnsupportedError):  # a form that we say we lack
            answers.append((source, by_us(tmp_path, source), its))
    assert len(answers) > 0.99 * len(sources)
    differing = [(source, ours, its) for source, ours, its in answers if ours != its and not NEGATIVE_ZERO.search(its)]
    differing.sort(key=lambda answer: len(answer[0]))
    assert not differing, "\n".join(map(repr, [len(differing), *differing[:40]]))
    assert theirs.count(FAILS) < len(sources) / 5


def test_yaml_scalars_are_read_as_opentofu_reads_them(tmp_path):
    sources = [f"${{yamldecode({cases.quoted(f'a: {scalar}')})}}" for scalar in cases.YAML_SCALARS]
    for number, source in enumerate(sources):
        (tmp_path / f"{number}.tftpl").write_text(source)
    theirs = dict(zip(cases.YAML_SCALARS, by_opentofu(tmp_path, len(sources)), strict=True))
    ours = {scalar: by_us(tmp_path, source) for scalar, source in zip(cases.YAML_SCALARS, sources, strict=True)}
    assert ours == theirs
    assert ours["2026-01-29"] == '{"a":"2026-01-29T00:00:00Z"}'


def test_every_function_has_cases():
    written = "".join(cases.each_form(random.Random(SEED)))
    assert [name for name in (*functions.FUNCTIONS, *file_functions.NAMES) if f"{name}(" not in written] == []


@pytest.mark.parametrize("call", ["timestamp()", "uuid()", 'bcrypt("a")', 'abspath(".")', 'rsadecrypt("a", "b")'])
def test_a_function_that_is_impure_or_lacking_is_named_even_inside_try(tmp_path, call):
    with pytest.raises(UnsupportedError, match=f"`{call.partition('(')[0]}`"):
        by_us(tmp_path, f'${{try({call}, "")}}')
