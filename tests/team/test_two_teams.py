"""What one team's mistake, or a rename, does to everyone else; and the workflow that `init` writes for them."""

import pytest
import yaml

from support import tools
from tests.helpers.jobspecs import env, periodic
from tests.helpers.tags import cron


def jobs(edition, *names):
    return {path: text for name in names for path, text in cron(edition, name).items()}


@pytest.mark.parametrize("needed", ["migarte", "later"], ids=["typo", "cycle"])
def test_a_mistake_in_depends_on_holds_only_the_jobs_that_it_touches(site, needed):
    site.ship(jobs(1, "ours", "later", "theirs", "old"))
    settings = f'[jobs."ours.nomad"]\ndepends_on = ["{needed}"]\n[jobs."later.nomad"]\ndepends_on = ["ours"]'
    site.commit(jobs(2, "ours", "later", "theirs") | {"nomad-ci.toml": settings, "old.nomad": None})
    assert site.plan("theirs", code=2).effects["theirs"] == "future_runs"
    assert site.deploy("theirs").results == {"theirs": "deployed"}
    run = site.deploy(code=2)
    assert run.results == {"ours": "failed", "later": "blocked" if needed == "migarte" else "failed", "old": "stopped"}
    assert run.problem("dependency")["line"] == 2
    assert site.ask("lock", code=2).codes == ["dependency"]


def test_a_renamed_environment_is_one_error(site):
    site.ship(jobs(1, "a", "b", "c") | {"nomad-ci.toml": "[envs.prod]"})
    site.commit({"nomad-ci.toml": "[envs.production]"}, lock=True)
    for command in ("plan", "deploy"):
        said = site.run(command, env=site.token("deploy"), code=1).err
        assert (said.count("error:"), "`nomad-ci deploy --adopt`" in said) == (1, True)


def test_the_workflow_has_the_secrets_and_the_environments_that_init_knows(repo):
    top = 'variable "db_password" {}\nvariable "image_tag" {}'
    spec = periodic("web", top=top, task=env(A="var.db_password", B="var.image_tag"))
    repo.commit({"web.nomad": spec, "nomad-ci.toml": 'project = "a/b"\n[envs.staging]\n[envs."prod.eu"]'})
    assert "DB_PASSWORD in each of the environments" in repo.run("init", "--source", "acme/nomad-ci@v1").out
    workflow = yaml.safe_load(repo.read(".github/workflows/nomad-ci.yml"))["jobs"]
    assert list(workflow) == ["plan", "deploy-staging", "deploy-prod-eu"]
    last = workflow["deploy-prod-eu"]
    assert (last["needs"], last["environment"], last["steps"][-1]["with"]) == (
        "deploy-staging",
        "prod.eu",
        {"env": "prod.eu"},
    )
    assert [name for name in last["steps"][-1]["env"] if "VAR" in name] == ["NOMAD_VAR_db_password"]
    assert "NOMAD_VAR" not in str(workflow["plan"])
    assert repo.execute(tools.program("actionlint"), "-shellcheck=").code == 0
    assert "nomad-ci-validate" in repo.read(".pre-commit-config.yaml")


def test_validating_one_environment_leaves_out_the_mistakes_of_another(repo):
    settings = '[envs.shop]\n[envs.data]\n[jobs."shop/*"]\nenvs = ["shop"]\n[jobs."data/*"]\nenvs = ["data"]'
    repo.write({"nomad-ci.toml": settings, "shop/a.nomad": periodic("a"), "data/b.nomad": 'job "b" {'})
    assert (repo.ask("validate", "--env", "shop").codes, repo.ask("validate", code=2).codes) == ([], ["syntax"])
