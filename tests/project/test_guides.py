"""Each guide, followed on a real agent. The commands, config and output come from the page itself.

Where a guide does not depend on a rollout, a periodic job stands in for the service, since it deploys at once.
"""

import re
import secrets
import shlex
import sys

import yaml

from tests.helpers.jobspecs import env, periodic, service
from tests.helpers.repository import PROJECT
from tests.helpers.resources import host_volumes

WEB = "jobs/web.nomad.hcl"
IMAGE_TAG = 'variable "image_tag" {\n  default = "1.4.2"\n}\n'


class Reader:
    """Goes down a page, and runs its commands in the order in which it gives them."""

    def __init__(self, site, page):
        self.site, self.text = site, (PROJECT / page).read_text()
        self.scripts, self.outputs = self.blocks("sh"), self.blocks("text")
        self.env = site.token("deploy")

    def blocks(self, language):
        found = re.findall(rf"(?ms)^( *)```{language}\n(.*?)^ *```", self.text)
        return [re.sub(rf"(?m)^{indent}", "", block) for indent, block in found]

    def follow(self, *, last_code=0, replacing=None, cwd="."):
        """Runs the next block of commands, and returns their runs."""
        script = self.scripts.pop(0)
        for example, real in (replacing or {}).items():
            assert example in script
            script = script.replace(example, real)
        *lines, last = script.replace(" && ", "\n").splitlines()
        return [*(self._run(line, 0, cwd) for line in lines), self._run(last, last_code, cwd)]

    def aside(self, line, code=0):
        """Runs a command that the page gives in a sentence."""
        assert f"`{line}`" in self.text
        return self._run(line, code, ".")

    def _run(self, line, code, cwd):
        source, _, line = line.rpartition(" | ")
        piped = self._run(source, 0, cwd).out.encode() if source else None
        line, _, file = line.partition(" > ")
        program, *args = shlex.split(line, comments=True)
        if program == "nomad-ci":
            run = self.site.run(*args, env=self.env, code=code)
            if file:
                self.site.write({file: run.out})
            return run
        if program == "nomad":
            return self.site.by_hand(*args, cwd=cwd, input=piped)
        run = self.site.execute(program, *args)
        assert run.code == code, run.out + run.err
        return run

    def sees(self, run):
        """The page's next block of output is part of what the run printed."""
        printed = (run.out + run.err).replace(f"{self.site.namespace}/", "")
        assert without_particulars(self.outputs.pop(0)) in without_particulars(printed)

    @property
    def is_done(self):
        return not self.scripts and not self.outputs


def without_particulars(text):
    text = re.sub(r"by \S+ at [\d-]{10}T[\d:]{8}Z", "by SOMEONE at TIME", text)
    return re.sub(r"\b[0-9a-f]{7}\b", "COMMIT", text)


def guide(site, name):
    return Reader(site, f"docs/guides/{name}.md")


def edition(number, name="web", build=periodic):
    return build(name, task=env(EDITION=number))


def live(site, name="web", setting="EDITION", **query):
    return site.job(name, **query)["TaskGroups"][0]["Tasks"][0]["Env"][setting]


def tagged(number):
    return periodic("web", top=IMAGE_TAG, task=env(EDITION=number, TAG="var.image_tag"))


def tag(site, **query):
    return live(site, setting="TAG", **query)


def token_from(run):
    return {"NOMAD_TOKEN": re.search(r"Secret ID *= (\S+)", run.out)[1]}


def test_roll_back(site):
    reader = guide(site, "roll-back")
    good = site.commit({WEB: edition(1, build=service)}, lock=True)
    site.deploy()
    bad = site.commit({WEB: edition(2, build=service)}, lock=True)
    site.deploy()

    history, rollback = reader.follow()
    assert re.findall(r"Z +(\w+)", history.out) == [bad[:7], good[:7]]
    reader.sees(rollback)
    assert live(site) == "1"
    allocations = site.running("web")

    site.commit({"jobs/report.nomad.hcl": periodic("report")})
    reader.sees(site.run("deploy", env=reader.env))
    assert site.versions() == {"web": 2, "report": 0}

    reader.follow(replacing={"4ea9c53": bad})
    assert (site.versions()["web"], site.running("web")) == (2, allocations)
    assert site.status("--strict").codes == []
    assert reader.is_done


def test_the_trap_in_rolling_back_with_image_tags(site):
    site.ship({WEB: tagged(1)})
    site.deploy("--var", "image_tag=2")
    site.operate("rollback", "web")
    site.commit({WEB: tagged(2)}, lock=True)
    site.deploy()
    assert (live(site), tag(site)) == ("2", "1.4.2")

    site.operate("rollback", "web")
    assert site.deploy("--var", "image_tag=3", "--vars-only").codes == []
    assert (live(site), tag(site)) == ("1", "3")
    assert site.deploy("--var", "image_tag=4").codes == ["undone"]
    assert (live(site), tag(site)) == ("2", "4")


def test_image_tag(site):
    reader, staging = guide(site, "image-tag"), site.add_namespace()
    reader.env = site.token("deploy")
    assert reader.blocks("hcl") == [IMAGE_TAG]
    site.commit({WEB: tagged(1), "nomad-ci.toml": f'[envs.staging]\nnamespace = "{staging}"\n[envs.production]\n'})
    for name in ("staging", "production"):
        site.deploy("--env", name)
    site.commit({WEB: tagged(2)}, lock=True)
    promotion = reader.scripts[0].splitlines()[-1].split()[2:]
    reader.follow()
    assert (tag(site, namespace=staging), tag(site), live(site)) == ("1.5.0", "1.5.0", "1")

    site.deploy("--env", "staging", "--var", "image_tag=1.6.0", "--vars-only")
    reader.sees(site.run("deploy", *promotion, env=reader.env, code=1))
    reader.follow(replacing={"1.5.0": "1.6.0"})
    assert tag(site) == "1.6.0"

    history, rollback, _ = reader.follow()
    assert re.findall(r"image_tag=(\S+)", history.out) == ["1.6.0", "1.5.0"]
    assert "image_tag 1.6.0 → 1.5.0" in rollback.out
    assert (tag(site), live(site)) == ("1.4.2", "1")
    assert reader.is_done


def test_the_rights_that_production_needs_in_staging(site):
    production_only, staging = site.policy("deploy"), site.add_namespace()
    site.commit({WEB: tagged(1), "nomad-ci.toml": f'[envs.staging]\nnamespace = "{staging}"\n[envs.production]\n'})
    site.deploy("--env", "staging")

    def promote(*policies, code):
        token = site.agent.call("POST", "acl/token", {"Type": "client", "Policies": policies})["SecretID"]
        return site.deploy("--env", "production", "--from", "staging", env={"NOMAD_TOKEN": token}, code=code)

    assert "forbidden" in promote(production_only, code=1).codes
    reading = site.policy("plan", lambda rules: rules.replace('["plan-job", ', "["))
    assert promote(production_only, reading, code=0).results == {"web": "deployed"}


def test_hotfix(site):
    reader = guide(site, "hotfix")
    site.commit({WEB: edition(1), "jobs/report.nomad.hcl": edition(1, "report")}, lock=True)
    site.deploy()

    site.write({WEB: edition(2)})
    reader.follow()
    assert (live(site), site.versions()) == ("2", {"web": 1, "report": 0})

    site.git("switch", "main")
    site.commit({"jobs/report.nomad.hcl": edition(2, "report")}, lock=True)
    reader.sees(site.run("deploy", env=reader.env))
    assert (live(site), live(site, "report")) == ("2", "2")

    site.git("merge", "--squash", "hotfix")
    site.commit()
    site.deploy()
    assert site.versions() == {"web": 1, "report": 1}
    assert site.status("--strict").codes == []
    assert reader.is_done

    site.git("switch", "-c", "second-fix")
    assert site.ship({WEB: edition(3)}, "web") == {"web": "deployed"}
    site.git("switch", "main")
    site.commit({WEB: edition(4)})
    for run in (site.plan(), site.deploy()):
        assert "which is not in this commit's history" in run.problem("undone")["message"]
    assert live(site) == "4"


def test_freeze(site):
    reader = guide(site, "freeze")

    def both(number):
        return {WEB: edition(number), "jobs/worker.nomad.hcl": edition(number, "worker")}

    site.commit(both(1), lock=True)
    site.deploy()
    reader.follow()
    site.commit({WEB: edition(2)}, lock=True)
    reader.sees(site.run("deploy", env=reader.env))
    site.commit(both(2), lock=True)
    assert site.deploy("web", "--force").results == {"web": "held"}
    assert site.versions() == {"web": 0, "worker": 0}

    reader.follow()
    assert site.deploy("--strict", code=1).results == {"worker": "held"}
    assert (live(site), live(site, "worker")) == ("2", "1")

    plan, _, _ = reader.follow()
    assert 'env.EDITION: "1" → "2"' in plan.out
    assert site.versions() == {"web": 1, "worker": 1}
    assert reader.is_done

    reader.aside('nomad-ci pause web worker --reason "year-end sale"')
    results = site.ship(both(3) | {"jobs/report.nomad.hcl": periodic("report")})
    assert results == {"web": "held", "worker": "held", "report": "deployed"}


def test_rotate_a_secret(site):
    reader = guide(site, "rotate-a-secret")
    parts = {"top": 'variable "db_password" {}', "task": env(DB_PASSWORD="var.db_password")}
    web = periodic("web", **parts).replace('group "g"', 'group "web"').replace('task "t"', 'task "server"')
    others = {"jobs/migrate.nomad.hcl": site.counted("migrate", **parts), "jobs/report.nomad.hcl": periodic("report")}
    site.commit({WEB: web} | others, lock=True)
    old, new = {"NOMAD_VAR_db_password": "old-hunter2"}, {"NOMAD_VAR_db_password": "new-hunter3"}
    site.deploy(env=old)

    reader.env |= new
    plan, deploy = reader.follow()
    reader.sees(plan)
    assert "hunter" not in plan.out + plan.err + deploy.out + deploy.err
    assert live(site, setting="DB_PASSWORD") == "new-hunter3"
    assert (site.versions(), site.runs("migrate")) == ({"web": 1, "migrate": 0, "report": 0}, 1)
    assert reader.is_done

    site.deploy(env=old)
    assert live(site, setting="DB_PASSWORD") == "old-hunter2"
    site.deploy(env=new)
    assert site.operate("rollback", "web").codes == ["older-secret"]
    assert live(site, setting="DB_PASSWORD") == "old-hunter2"


def test_migration(site):
    reader = guide(site, "migration")
    outage = site.root.parent / "outage"
    [config] = reader.blocks("toml")
    files = {"nomad-ci.toml": config, "migrations/001-users.sql": "create table users ();", WEB: edition(1)}
    base = site.commit(files | {"jobs/migrate.nomad.hcl": site.counted("migrate", f"test ! -e {outage}")}, lock=True)
    site.run_by_hand(edition(1))
    assert site.deploy("--base", base).results == {"migrate": "adopted", "web": "adopted"}
    assert site.runs("migrate") == 0
    reader.aside("nomad-ci deploy migrate --force")
    assert site.runs("migrate") == 1

    outage.touch()
    site.commit({"migrations/002-orders.sql": "create table orders ();", WEB: edition(2)}, lock=True)
    plan, deploy = reader.follow(last_code=1)
    with_a_tag = reader.scripts.pop(0)
    reader.sees(plan)
    reader.sees(deploy)
    assert site.ship({"notes.txt": "a later merge"}, code=1) == {"migrate": "held", "web": "blocked"}
    assert (site.runs("migrate"), live(site)) == (2, "1")

    outage.unlink()
    reader.follow()
    assert (site.runs("migrate"), live(site)) == (3, "2")
    assert site.ship({"notes.txt": "and another"}) == {}
    assert site.operate("rollback", "migrate", code=1).codes == ["no-rollback"]
    assert reader.is_done

    parts = {"top": IMAGE_TAG, "task": env(TAG="var.image_tag")}
    site.ship({WEB: tagged(2), "jobs/migrate.nomad.hcl": site.counted("migrate", f"test ! -e {outage}", **parts)})
    assert site.deploy("web", "--var", "image_tag=1.5.0", "--vars-only", code=2).problem("usage")
    outage.touch()
    reader.scripts.append(with_a_tag)
    reader.follow(last_code=1)
    assert (site.runs("migrate"), tag(site)) == (5, "1.4.2")
    outage.unlink()
    site.deploy("--retry")
    assert (site.runs("migrate"), live(site, "migrate", "TAG"), tag(site)) == (6, "1.5.0", "1.5.0")


def test_environments(site):
    reader = guide(site, "environments")
    staging, production = site.add_namespace(), site.namespace
    reader.env = site.token("deploy")
    [config] = reader.blocks("toml")
    for name, namespace in (("staging", staging), ("production", production)):
        config = config.replace(f'namespace = "{name}"', f'namespace = "{namespace}"')
    site.ship({WEB: periodic("web", top='variable "edition" {\ndefault = "1"\n}', task=env(EDITION="var.edition"))})

    files = {"vars/staging.hcl": 'edition = "2"\n', "vars/production.hcl": 'edition = "1"\n'}
    site.commit(files | {"nomad-ci.toml": config, "jobs/seed.nomad.hcl": periodic("seed")}, lock=True)
    assert "owned-elsewhere" in site.deploy("--env", "production", code=1).codes
    reader.follow()
    assert site.versions() == {"web": 0}

    site.commit({"vars/staging.hcl": 'edition = "3"\n'}, lock=True)
    reader.follow()
    assert (live(site, namespace=staging), site.versions()) == ("3", {"web": 0})
    assert site.job("seed", namespace=staging)

    site.deploy("web", "--env", "staging", "--var", "edition=5")
    plan, _ = reader.follow()
    assert "healthy in staging since" in plan.out
    assert (live(site), site.versions()) == ("5", {"web": 1})
    assert reader.is_done

    site.git("switch", "-c", "hotfix")
    site.commit({"vars/production.hcl": 'edition = "4"\n'})
    assert site.deploy("--env", "production", code=1).codes == ["wrong-branch"]


def test_a_renamed_environment_keeps_its_values_and_takes_new_ones(site):
    site.ship({WEB: tagged(1)}, "--var", "image_tag=2")
    site.ship({"nomad-ci.toml": "[envs.production]\n[envs.staging]\n"}, "--env", "production", "--adopt")
    assert (tag(site), site.versions()) == ("2", {"web": 0})
    site.deploy("--env", "production", "--var", "image_tag=3", "--vars-only")
    assert tag(site) == "3"


def test_two_teams(site):
    reader = guide(site, "two-teams")
    [config] = reader.blocks("toml")
    spaces = {team: site.add_namespace() for team in ("shop", "data")}
    for team, namespace in spaces.items():
        config = config.replace(f'namespace = "{team}"', f'namespace = "{namespace}"')
    ours, theirs = "shop/web.nomad", "data/report.nomad"
    files = {ours: edition(1), theirs: edition(1, "report"), "stray.nomad": periodic("stray")}
    site.commit(files | {"shop/old.nomad": periodic("old"), "nomad-ci.toml": config}, lock=True)
    tokens = {}
    reader.scripts.insert(0, reader.scripts[0])  # once for each team
    for team, namespace in spaces.items():
        names = {"shop-deploy": namespace, "apply shop": f"apply {namespace}", "--env shop": f"--env {team}"}
        tokens[team] = token_from(reader.follow(replacing=names)[-1])

    def run(team, command, environment=None, code=0):
        return site.ask(*command.split(), "--env", environment or team, env=tokens[team], code=code)

    reader.env = tokens["shop"]
    reader.follow()
    assert run("data", "deploy").results == {"report": "deployed"}
    assert reader.is_done
    for command in ("deploy", "pause --reason why"):
        assert "forbidden" in run("data", command, "shop", code=1).codes

    run("data", "pause --reason why")
    site.commit({ours: edition(2), "shop/old.nomad": None, theirs: 'job "report" {'})
    assert run("shop", "deploy").results == {"web": "deployed", "old": "stopped"}
    assert site.ask("lock", code=2).codes == ["syntax"]
    typo = f'{config}depends_on = ["migarte"]\n'
    site.commit({ours: edition(3), theirs: edition(1, "report"), "nomad-ci.toml": typo})
    assert run("shop", "deploy").results == {"web": "deployed"}
    site.commit({"nomad-ci.toml": f"{config}depends_no = []\n"})
    assert run("shop", "deploy", code=2).codes == ["config"]


def test_other_ci(site, tmp_path):
    pipeline = yaml.safe_load(guide(site, "other-ci").blocks("yaml")[0])
    launcher = tmp_path / "launcher" / "nomad-ci"
    launcher.parent.mkdir()
    launcher.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m nomad_ci "$@"\n')
    launcher.chmod(0o755)
    site.git("init", "--bare", site.git("remote", "get-url", "origin"))

    def run(name, number, **secret_variables):
        variables = {"PATH": f"{launcher.parent}:{site.env['PATH']}", "CI_DEFAULT_BRANCH": "main"}
        variables |= {"GITLAB_USER_LOGIN": "someone", "CI_PIPELINE_URL": f"http://127.0.0.1/pipelines/{number}"}
        exports = [f"export {key}={value}" for key, value in pipeline["variables"].items()]
        script = "\n".join([*exports, *pipeline[name]["script"]])
        done = site.execute("bash", "-ec", script, env=variables | secret_variables)
        assert done.code == 0, done.out + done.err
        return done

    site.commit({WEB: edition(1)}, lock=True)
    site.git("push", "origin", "main")
    run("deploy", 1, **site.token("deploy"))
    site.git("switch", "--detach")
    site.commit({WEB: edition(2)}, lock=True)
    assert 'env.EDITION: "1" → "2"' in run("plan", 2, NOMAD_PLAN_TOKEN=site.token("plan")["NOMAD_TOKEN"]).out
    site.git("push", "origin", "HEAD:main")
    run("deploy", 3, **site.token("deploy"))
    last = site.operate("history", "web").jobs["web"]["history"][0]
    assert (live(site), last["actor"], last["run_url"]) == ("2", "someone", "http://127.0.0.1/pipelines/3")


def set_up_from_the_readme(site):
    """Up to the first plan, with the token that the README has the reader make."""
    reader = Reader(site, "README.md")
    reader.scripts.pop(0)  # the install and the demo, which test_story.py runs
    # Running the hook takes an installation of its own, which tests/lock/test_hooks.py makes.
    reader.follow(replacing={"pre-commit install\n": ""})
    names = {f"nomad-ci-{role}": f"{role}-{secrets.token_hex(4)}" for role in ("deploy", "plan")}
    _, deploying, _, planning = reader.follow(replacing=names)
    reader.env = token_from(planning)
    reader.follow()
    reader.env = token_from(deploying)
    return reader


def test_the_readme_on_an_empty_cluster(site):
    site.commit({WEB: edition(1), "jobs/migrate.nomad.hcl": site.counted("migrate")})
    reader = set_up_from_the_readme(site)
    reader.aside("nomad-ci deploy")
    site.git("switch", "main")
    site.git("merge", "--squash", "add-nomad-ci")
    assert site.ship({}, "--base", "HEAD~") == {}
    assert (live(site), site.runs("migrate")) == ("1", 1)

    site.write({WEB: edition(2)})
    assert 'env.EDITION: "1" → "2"' in reader.aside("nomad-ci plan --offline").out
    site.ship()
    reader.follow()
    assert (live(site), reader.scripts) == ("1", [])


def test_the_readme_on_a_running_cluster(site):
    site.commit({WEB: edition(1), "jobs/migrate.nomad.hcl": site.counted("migrate")})
    site.run_by_hand(edition(1))
    reader = set_up_from_the_readme(site)
    merge = site.ask("deploy", "--base", "main", env=reader.env)
    assert merge.results == {"web": "adopted", "migrate": "adopted"}
    assert (site.versions(), site.runs("migrate")) == ({"web": 0}, 0)


def test_stateful_service(site):
    reader = guide(site, "stateful-service")
    site.ship({WEB: edition(1)})
    namespace, volume, policy, mount = reader.blocks("hcl")
    files = {"namespaces/db.hcl": namespace, "volumes/postgres.hcl": volume, "policies/postgres.hcl": policy}
    job = service("postgres", job='namespace = "db"', group=mount)
    site.commit(files | {"postgres.nomad": job, "nomad-ci.toml": reader.blocks("toml")[0]}, lock=True)
    reader.env = site.token("plan")
    reader.sees(*reader.follow())

    site.namespaces.append("db")
    usual = site.token("deploy", "deploy-host-volumes", "mount-host-volumes")
    refused = site.deploy(env=usual, code=1).outcomes
    assert refused == dict.fromkeys(files, "failed") | {"volumes/postgres.hcl": "blocked", "postgres": "blocked"}
    reader.env = site.management
    reader.follow()
    reader.env = usual
    reader.sees(*reader.follow())
    assert [volume["State"] for volume in host_volumes(site, "postgres-data", "db")] == ["ready"]
    assert reader.is_done
