"""Generated jobspecs with computed paths, against the real binary: all that Nomad read is in the lock."""

import random
import re

import pytest

from nomad_ci.lock.snapshot import Workspace
from tests.helpers.jobspecs import jobspec

FOLDERS, NAMES = ("conf", "conf/sub", "data"), ("a", "b", ".c")
FILES = {f"{folder}/{name}.txt": f"<{folder}/{name}.txt>" for folder in FOLDERS for name in NAMES}
TOP = """
variable "open" {}
variable "flag" { type = bool }
variable "fixed" { default = "b" }
variable "names" {
  type    = set(string)
  default = ["b", "a"]
}
locals {
  late  = "${local.early}/sub"
  early = "conf"
  table = { a = "data", b = local.late }
}
"""
GRAMMAR = {
    "F": [
        '"conf"', '"./data"', "local.late", "local.table[@N]", "dirname(@P)", 'lookup(local.table, @N, "conf")',
        "(var.flag ? @F : @F)", '"data/../${@F}"',
    ],
    "N": [
        '"a"', '".c"', "var.fixed", "var.open", 'lower("B")', 'trimsuffix(basename(@P), ".txt")',
        "element(sort(var.names), 3)", 'replace("x", "x", @N)', "(@B ? @N : @N)", 'jsondecode("{\\"n\\": \\"a\\"}").n',
        'base64decode("Yg==")', "coalesce(null, @N)",
    ],
    "B": ["var.flag", "true", '@N == "a"', "fileexists(@P)", "can(file(@P))"],
    "P": ['"data/a.txt"', '"${@F}/${@N}.txt"', 'format("%s/%s.txt", @F, @N)', 'join("/", [@F, "${@N}.txt"])', "@L[0]"],
    "L": [
        '["conf/b.txt"]', "[@P, @P]", "concat(@L, @L)", '[for f in fileset(@F, "*.txt") : "conf/${f}"]',
        'sort(fileset(".", "{data,conf}/**/[ab].*"))', '[for n in var.names : "${@F}/${n}.txt" if @B]',
        'formatlist("data/%s.txt", [@N])', "[{ p = @P }][*].p", 'compact(split("\\n", file("index")))',
    ],
    "U": [
        'meta { x = file(@P) }', 'meta { x = try(file("nope"), file(@P)) }',
        'meta { x = base64decode(filebase64(@P)) }', 'meta { x = @B ? file(@P) : "" }',
        'meta { x = join("", [for p in @L : file(p)]) }',
        'meta {\nx = <<-E\n  %{ for p in @L }${file(p)}%{ endfor }\n  E\n}',
        'dynamic "template" {\nfor_each = @L\ncontent { data = file(template.value) }\n}',
    ],
}  # fmt: skip


def expand(source, kind, depth):
    forms = [form for form in GRAMMAR[kind] if depth > 0 or "@" not in form]
    head, *rest = source.choice(forms).split("@")
    return head + "".join(expand(source, piece[0], depth - 1) + piece[1:] for piece in rest)


@pytest.mark.parametrize("seed", range(4))
def test_all_that_nomad_reads_is_locked(repo, seed):
    source = random.Random(seed)
    specs = {f"j{number}": jobspec(f"j{number}", top=TOP, task=expand(source, "U", 4)) for number in range(50)}
    repo.write(
        FILES | {"index": "data/b.txt\nconf/sub/a.txt\n"} | {f"{name}.nomad": text for name, text in specs.items()}
    )
    with Workspace(str(repo.root)) as workspace:
        lock = workspace.working_copy().lock
    assert {problem.code for problem in lock.problems} <= {"unbounded-path", "missing-file", "evaluation"}
    for refused in (job for job in lock.unreadable if job.problems[0].code == "evaluation"):
        values = {"NOMAD_VAR_open": "a", "NOMAD_VAR_flag": "true"}
        assert repo.execute("nomad", "job", "run", "-output", refused.jobspec, env=values).code, refused.problems
    checked = exact = 0
    for job in lock.jobs:
        values = {"NOMAD_VAR_open": source.choice("ab"), "NOMAD_VAR_flag": source.choice(["true", "false"])}
        run = repo.execute("nomad", "job", "run", "-output", job.jobspec, env=values)
        read = set(re.findall(r"\\u003c(.*?)\\u003e", run.out))
        assert read <= set(job.files), specs[job.id]
        checked += bool(read)
        exact += read == set(job.files)
    assert checked >= 35
    assert exact >= 10  # so that locking everything could not pass
