"""`--from`: one environment gets what another has proved."""

import json

import pytest

from tests.helpers.jobspecs import periodic
from tests.helpers.resources import config, pool, unique
from tests.helpers.tags import cron, live, migration, stored, web

STAGING, PRODUCTION = ("--env", "staging"), ("--env", "production")


class Pipeline:
    """Two environments, of which production is in the site's own namespace. `--from` names a ledger or a file."""

    def __init__(self, site, file):
        self.site, self.file, self.namespace = site, file, site.add_namespace()
        self.config = f'[envs.production]\n[envs.staging]\nnamespace = "{self.namespace}"\n'
        site.write({"nomad-ci.toml": self.config})

    def start(self, files, *flags):
        self.site.commit(files | {"nomad-ci.toml": self.config + files.get("nomad-ci.toml", "")})
        self.site.deploy(*STAGING, *flags)
        self.promote()

    def source(self):
        if not self.file:
            return "staging"
        self.file.write_text(self.site.status(*STAGING).out)
        return str(self.file)

    def promote(self, *flags, **options):
        return self.site.deploy(*PRODUCTION, "--from", self.source(), *flags, **options)


@pytest.fixture(params=["ledger", "file"])
def pipeline(request, site, tmp_path):
    return Pipeline(site, tmp_path / "staging stätus.json" if request.param == "file" else None)


def test_a_healthy_tag_is_taken_along_and_the_plan_says_so(pipeline, site):
    pipeline.start(cron() | migration(site), "--var", "tag=1.4.2")
    site.deploy(*STAGING, "--var", "tag=1.5.0")
    since = site.status(*STAGING).jobs["cron"]["since"]
    text = site.run("plan", *PRODUCTION, "--from", pipeline.source(), env=site.token("plan")).out
    assert f"tag 1.4.2 → 1.5.0, healthy in staging since {since}" in text
    assert pipeline.promote().results == {"migrate": "deployed", "cron": "deployed"}
    assert (live(site)[0], live(site, "migrate")[0], pipeline.promote().jobs) == ("1.5.0", "1.5.0", {})


def test_a_change_that_crashed_there_goes_nowhere_with_a_tag(pipeline, site):
    pipeline.start(web(1) | cron(1))
    site.commit(web("bad") | cron(2))
    site.deploy(*STAGING, code=1)
    run = pipeline.promote(code=1)
    assert run.results == {"web": "held", "cron": "deployed"}
    assert "There, its last deploy failed" in run.problem("not-proved")["message"]

    site.deploy("web", *STAGING, "--var", "tag=2", "--vars-only")
    assert "has changed since" in pipeline.promote(code=1).problem("not-proved")["message"]
    assert pipeline.promote("web", "--vars-only").results == {"web": "deployed"}
    assert live(site, "web") == live(site, "web", namespace=pipeline.namespace) == ("2", "1")


def test_a_job_that_is_down_there_is_held_and_its_tag_is_not_stored(pipeline, site):
    pipeline.start(cron())
    site.deploy(*STAGING, "--var", "tag=2")
    site.by_hand("job", "stop", "-detach", f"-namespace={pipeline.namespace}", "cron")
    assert "There, it was stopped" in pipeline.promote(code=1).problem("not-proved")["message"]
    assert site.deploy(*PRODUCTION).jobs == {}


def test_only_the_tag_that_was_approved_goes(pipeline, site):
    pipeline.start(cron())
    site.deploy(*STAGING, "--var", "tag=newer")
    held = pipeline.promote("--var", "tag=approved", "--vars-only", code=1)
    assert "runs with `tag=newer`, not `approved`" in held.problem("not-proved")["message"]
    assert pipeline.promote("--var", "tag=newer", "--vars-only").results == {"cron": "deployed"}


def test_a_tag_that_was_rolled_back_here_is_not_promoted_again(pipeline, site):
    pipeline.start(cron(), "--var", "tag=1")
    site.deploy(*STAGING, "--var", "tag=2")
    pipeline.promote()
    site.operate("rollback", "cron", *PRODUCTION)
    site.ship(cron(2), *STAGING)
    assert (pipeline.promote().results, live(site)) == ({"cron": "held"}, ("1", "1"))
    site.deploy(*STAGING, "--var", "tag=3")
    assert (pipeline.promote().results, live(site)) == ({"cron": "deployed"}, ("3", "2"))


def test_a_job_of_this_environment_alone_goes_ahead_and_a_stop_waits(pipeline, site):
    only = {"own.nomad": periodic("own"), "nomad-ci.toml": '[jobs."own.nomad"]\nenvs = ["production"]'}
    pipeline.start(cron() | cron(name="old") | only)
    site.commit({"own.nomad": periodic("own", memory=11), "old.nomad": None})
    assert pipeline.promote(code=1).results == {"own": "deployed", "old": "held"}
    site.deploy(*STAGING)
    assert pipeline.promote().results == {"old": "stopped"}


def test_a_secret_is_not_taken_along(pipeline, site):
    site.commit(cron())
    site.deploy(*STAGING, env={"NOMAD_VAR_tag": "zq-staging"})
    run = pipeline.promote(env={"NOMAD_VAR_tag": "zq-production"})
    assert (live(site)[0], "zq-" in run.out + run.err) == ("zq-production", False)


def test_a_resource_must_have_been_deployed_there_too(pipeline, site):
    name = unique("pool")
    site.commit({"pools/a.hcl": pool(name), "nomad-ci.toml": pipeline.config + config("pools")} | cron())
    site.deploy("cron", *STAGING, env=site.management)
    assert pipeline.promote(env=site.management, code=1).outcomes == {"pools/a.hcl": "held", "cron": "deployed"}


def test_what_cannot_be_a_source_changes_nothing(site, tmp_path):
    pipeline, path = Pipeline(site, None), tmp_path / "status.json"
    site.commit(cron())
    assert "never been deployed" in pipeline.promote(code=1).problem("not-proved")["message"]
    pipeline.start(cron())
    site.ship(cron(2), *STAGING)
    good, before = site.status(*STAGING).out, (stored(site), site.versions())
    without_releases = json.loads(good)
    del without_releases["jobs"][0]["release"]
    for name, words in (("stagin", "Did you mean `staging`?"), ("production", "very environment"), ("", "neither")):
        assert words in site.deploy(*PRODUCTION, "--from", name, code=2).err
    for text, words in (
        ("", "not JSON"),
        (good[:300], "cut short"),
        ("[" * 100_000, "not what a `status`"),
        (site.plan(*STAGING).out, "not what a `status`"),
        (json.dumps(without_releases), "`release`"),
        (json.dumps(json.loads(good) | {"time": "2030-01-01T00:00:00"}), "timezone"),
        (good.replace(site.project, "acme/other"), "of the project `acme/other`"),
        (site.status(*PRODUCTION).out, "but this one"),
        (good.replace('"staging"', '"test"'), "no such environment"),
    ):
        path.write_text(text)
        problem = site.deploy(*PRODUCTION, "--from", path, code=2).problem("status-file")
        assert (words in problem["message"], problem["path"]) == (True, str(path)), problem
    assert site.plan(*PRODUCTION, "--offline", "--from", "staging", code=2).codes == ["usage"]
    assert (stored(site), site.versions()) == before

    for encoding in ("utf-8-sig", "utf-16"):  # as PowerShell writes it
        path.write_bytes(good.replace("\n", "\r\n").encode(encoding))
        assert site.plan(*PRODUCTION, "--from", path).effects == {"cron": "future_runs"}


def test_a_file_from_before_the_last_deploy_takes_no_job_back(site, tmp_path):
    pipeline = Pipeline(site, tmp_path / "status.json")
    pipeline.start(cron(), "--var", "tag=2")
    old = json.loads(pipeline.file.read_text()) | {"time": "2020-01-01T00:00:00Z"}
    site.deploy(*STAGING, "--var", "tag=3")
    pipeline.promote()
    pipeline.file.write_text(json.dumps(old))
    run = site.deploy(*PRODUCTION, "--from", pipeline.file, code=1)
    assert ("the file is older" in run.problem("not-proved")["message"], live(site)[0]) == (True, "3")


def test_a_job_whose_health_could_not_be_seen_is_not_proved(site, tmp_path):
    """That is how a status has a job in a region that does not answer."""
    pipeline = Pipeline(site, tmp_path / "status.json")
    site.ship(cron(), *STAGING)
    status = site.status(*STAGING).json
    status["jobs"][0]["health"] = "unknown"
    pipeline.file.write_text(json.dumps(status))
    run = site.deploy(*PRODUCTION, "--from", pipeline.file, code=1)
    assert ("its health is unknown" in run.problem("not-proved")["message"], run.results) == (True, {"cron": "held"})
