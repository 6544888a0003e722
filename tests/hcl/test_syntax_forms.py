import json
from pathlib import Path

import pytest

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
