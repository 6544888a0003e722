import json
from pathlib import Path

import pytest

from nomad_ci.hcl.parse import parse
from nomad_ci.lock.snapshot import Workspace

FORMS = Path(__file__).parents[1] / "data" / "syntax"
EXPECTED = json.loads((FORMS / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_agrees_with_nomad(repo, name):
    repo.write({"a.txt": "a", "job.nomad.hcl": (FORMS / name).read_bytes()})
    with Workspace(str(repo.root)) as workspace:
        lock = workspace.working_copy().lock
    expected = EXPECTED[name]
    if expected["nomad_accepts"]:
        assert lock.problems == []
        assert list(lock.jobs[0].files) == expected.get("reads", ["a.txt"])
    else:
        [problem] = lock.problems
        assert (problem.code, problem.path) == ("syntax", "job.nomad.hcl")
        assert problem.line


@pytest.mark.parametrize("value", ["2 * 512", "1 > 0 && true # why\n", "true ? 1 : 2 + 1", "-1", "[1][0] == 1"])
@pytest.mark.parametrize("following", ["b = 2", "b = local.a", "b {}"])
def test_a_line_may_end_in_any_expression(value, following):
    assert len(parse(f"a = {value}\n{following}\n").body) == 2


@pytest.mark.parametrize("opener", ["<<EOT ", "<< EOT"])
def test_a_bad_heredoc_opener_is_blamed_not_the_text_after_it(repo, opener):
    problem = (
        repo.write({"a.nomad": f'job "a" {{\nx = {opener}\n${{a}} {{{{ b }}}}\nEOT\n}}'})
        .ask("lock", code=2)
        .problem("syntax")
    )
    assert (problem["line"], "heredoc" in problem["message"]) == (2, True)
