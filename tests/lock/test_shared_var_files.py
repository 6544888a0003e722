"""A var file that many jobs name is worked out once, and each job still gets what is its own."""

import pytest

from nomad_ci.config.settings import SourceOptions
from nomad_ci.core.problems import Failure
from nomad_ci.git.repository import Repository
from nomad_ci.git.tree import Tree
from nomad_ci.lock import terraform_files
from nomad_ci.lock.observations import ObservedTree
from nomad_ci.lock.supplied import Supplied
from nomad_ci.lock.var_files import VarFiles

VARS = """
settings = yamldecode(file("settings.yml"))
other    = file("other.txt")
late     = file("late.txt")
"""
FILES = {"shared.tfvars": VARS, "settings.yml": "page: a.txt\n", "other.txt": "o", "a.txt": "a", "b.txt": "b"}


@pytest.fixture
def tree(repo):
    commit = repo.commit(FILES)
    with Tree.at(Repository(str(repo.root)), commit) as opened:
        yield opened


@pytest.fixture
def evaluations(monkeypatch):
    made, real = [], terraform_files.TerraformFiles
    monkeypatch.setattr(terraform_files, "TerraformFiles", lambda *given: made.append(given) or real(*given))
    return made


def var_file(observed, files=None, **options):
    return VarFiles(observed, ("shared.tfvars",), SourceOptions(**options), Supplied(files=files)).computed[0]


def test_a_value_is_worked_out_once_and_each_job_notes_its_files(tree, evaluations):
    jobs = [ObservedTree(tree) for _ in range(20)]
    for number, observed in enumerate(jobs):
        assert var_file(observed, vars={"name": str(number)})["settings"] == {"page": "a.txt"}
    assert len(evaluations) == 1
    assert jobs[0].observations == jobs[-1].observations
    assert {subject for _, subject, _ in jobs[-1].observations} == {"shared.tfvars", "settings.yml"}


def test_so_is_an_error(tree, evaluations):
    for _ in range(3):
        observed = ObservedTree(tree)
        with pytest.raises(Failure, match=r"late\.txt"):
            var_file(observed)["late"]
        assert "late.txt" in {subject for _, subject, _ in observed.observations}
    assert len(evaluations) == 1


def test_no_job_gets_a_value_from_the_run_time_file_of_another(tree):
    assert var_file(ObservedTree(tree))["other"] == "o"
    for secret in ("first", "second"):
        file = var_file(ObservedTree(tree), {"other.txt": secret.encode()}, runtime_files=("other.txt",))
        assert (file["other"], file.is_private("other")) == (secret, True)
    assert var_file(ObservedTree(tree))["other"] == "o"


def test_the_cache_of_every_instance_follows_the_decoded_file(repo):
    config = '[jobs."site.nomad"]\nvar_files = ["shared.tfvars"]\n'
    config += "".join(f'[jobs."site.nomad".instances.{name}]\nvars = {{ name = "{name}" }}\n' for name in "abc")
    jobspec = """variable "name" {}
variable "settings" {}
job "site" {
  id = var.name
  meta { page = file(var.settings.page) }
}"""
    repo.commit(FILES | {"nomad-ci.toml": config, "site.nomad": jobspec}, lock=True)
    repo.commit({"settings.yml": "page: b.txt\n"}, lock=True)
    assert [job["files"] for job in repo.ask("list").jobs.values()] == [["b.txt", "settings.yml"]] * 3
