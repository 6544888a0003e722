import json

from tests.helpers.jobspecs import env, periodic, template

ESCAPED = '${replace(jsonencode(late), "$${", "$$${")}'
SECRET = {"NOMAD_VAR_late": 'mArK1"${mArK2}'}


def test_a_template_is_deployed_with_its_secret_and_follows_its_files(site):
    spec = periodic("${name}", task=env(LATE=ESCAPED) + template("${jsonencode(config)}"))
    files = {
        "web.tftpl": spec,
        "web.tfvars": 'name = "web"\nconfig = file("a.txt")',
        "a.txt": "one\n",
        "nomad-ci.toml": '[jobs."web.tftpl"]\ntemplate = "terraform"\nvar_files = ["web.tfvars"]',
    }
    site.commit(files)
    runs = [site.deploy(env=SECRET)]
    assert site.job("web")["TaskGroups"][0]["Tasks"][0]["Env"] == {"LATE": SECRET["NOMAD_VAR_late"]}
    site.commit({"a.txt": "two\n"}, lock=True)
    plans = [site.plan(), site.plan(env=SECRET)]
    assert all("two" in plan.out for plan in plans)
    runs += [*plans, site.deploy(env=SECRET)]
    assert site.job("web")["TaskGroups"][0]["Tasks"][0]["Templates"][0]["EmbeddedTmpl"] == "two\n"
    stored = [site.ledger(), site.get("job/web/submission", version=1)]
    assert "mArK" not in json.dumps(stored, default=str) + "".join(run.out + run.err for run in runs)


def test_a_comment_and_a_rotated_secret_together_rerun_nothing(site):
    def setup(comment, content="# one"):
        task = f'env {{\nKEY = "${{key}}"\n}}\ntemplate {{\ndestination = "local/a"\ndata = <<E\n{content}\nE\n}}'
        return {"setup.tftpl": site.counted("setup", top=comment, task=task)}

    config = {"nomad-ci.toml": '[jobs."setup.tftpl"]\ntemplate = "terraform"'}
    site.ship(setup("") | config, env={"NOMAD_VAR_key": "first"})
    assert site.ship(setup("# why"), env={"NOMAD_VAR_key": "second"}) == {"setup": "unchanged"}
    assert site.ship(setup("# why", "# two"), env={"NOMAD_VAR_key": "third"}) == {"setup": "deployed"}
    assert site.runs("setup") == 2
