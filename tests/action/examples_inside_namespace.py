"""Each example workflow, under act. Run by `test_under_act.py`, inside the network namespace.

`inside_namespace.py` runs basic.yml with the whole Action. Here the install steps are left out, to save their time.
"""

import json
import os
import sys

import pytest
import yaml

from support.agent import running_agent
from tests.action.act import act_command, act_environment, bring_loopback_up
from tests.action.oidc_issuer import running_issuer
from tests.helpers.github import REPOSITORY
from tests.helpers.jobspecs import env, periodic
from tests.helpers.repository import PROJECT
from tests.helpers.set_up_actions import write_stand_ins

EXAMPLES = PROJECT / "examples/workflows"
TAGGED = periodic("web", top='variable "image_tag" {\n  default = "none"\n}', task=env(TAG="var.image_tag"))
REGISTRY = {"REGISTRY": "registry.invalid", "REGISTRY_USER": "builder", "IMAGE": "registry.invalid/web"}
ARTIFACT_ACTIONS = {
    "actions/upload-artifact@v7": 'mkdir -p "$KEPT" && mv "$WHERE" "$KEPT"',
    "actions/download-artifact@v8": 'cp "$KEPT"/* "$WHERE"',
}


@pytest.fixture(scope="session", autouse=True)
def loopback():
    bring_loopback_up()


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory):
    folder = write_stand_ins(tmp_path_factory.mktemp("stand-ins"))
    action = yaml.safe_load((PROJECT / "action.yml").read_text())
    last = action["runs"]["steps"][-1]
    last["env"] |= {"NOMAD_CI_PYTHON": sys.executable, "LD_LIBRARY_PATH": "", "PYTHONPATH": str(PROJECT)}
    action["runs"]["steps"] = [last | {"run": last["run"].replace(" -I ", " -P ")}]
    (folder / "nomad-ci").mkdir()
    (folder / "nomad-ci/action.yml").write_text(json.dumps(action))
    for name, script in ARTIFACT_ACTIONS.items():
        paths = {"KEPT": f"{folder}/artifacts/${{{{ inputs.name }}}}", "WHERE": "${{ inputs.path }}"}
        runs = {"using": "composite", "steps": [{"shell": "bash", "run": script, "env": paths}]}
        inputs = {name: {} for name in ("name", "path", "overwrite", "retention-days")}
        (folder / name).mkdir(parents=True)
        (folder / name / "action.yml").write_text(json.dumps({"name": name, "inputs": inputs, "runs": runs}))
    return folder


@pytest.fixture
def act(fresh, github, stand_ins, tmp_path_factory):
    def run(example, event, *, code=0, secrets=None, vars=None, env=None, edit=lambda text: text):
        site, folder, (name, commit, payload) = fresh.site, tmp_path_factory.mktemp("run"), event
        (folder / example).write_text(edit((EXAMPLES / example).read_text()))
        (folder / "event.json").write_text(json.dumps({"repository": {"default_branch": "main"}} | payload))
        variables = {
            "GITHUB_API_URL": f"{github.address}/api/v3", "GITHUB_SERVER_URL": github.address, "SHA_REF": commit,
            "GITHUB_REPOSITORY": REPOSITORY, "NOMAD_NAMESPACE": site.namespace, "ORIGIN": site.root.as_uri(),
        }  # fmt: skip
        command = act_command(
            name,
            folder,
            secrets={"GITHUB_TOKEN": "workflow", "REGISTRY_PASSWORD": "hunter2"}
            | site.token("deploy")
            | (secrets or {}),
            vars={f"NOMAD_ADDR{end}": site.agent.address for end in ("", "_STAGING", "_PRODUCTION")} | (vars or {}),
            env=variables | (env or {}),
            actions={"OWNER/nomad-ci@REF": stand_ins / "nomad-ci", "actions/checkout@v7": stand_ins / "checkout"}
            | {name: stand_ins / name for name in ARTIFACT_ACTIONS},
        )
        path = os.pathsep.join([str(site.agent.binary.parent), str(stand_ins / "bin")])
        only = dict.fromkeys(site.env) | act_environment(folder, path)
        done = site.execute(*command, "--no-skip-checkout", "--workflows", folder / example, env=only)
        assert done.code == code, done.out + done.err
        return done.out

    return run


def dispatch(site, **inputs):
    return "workflow_dispatch", site.git("rev-parse", "HEAD"), {"inputs": inputs}


def with_two_environments(site):
    """Returns production's namespace."""
    namespace = site.add_namespace()
    tables = f'[envs.staging]\n[envs.production]\nnamespace = "{namespace}"\n'
    site.commit({"nomad-ci.toml": site.read("nomad-ci.toml") + tables}, lock=True)
    return namespace


def only(job, *, without=()):
    """An edit that leaves one job of a workflow, as when that runs long after the others. `without` names inputs."""

    def edit(text):
        workflow = yaml.safe_load(text)
        kept = workflow["jobs"][job]
        kept.pop("needs", None)
        for name in without:
            del kept["steps"][-1]["with"][name]
        workflow["on"] = workflow.pop(True)  # YAML reads the key `on` as true
        return json.dumps(workflow | {"jobs": {job: kept}})

    return edit


def tag_of(site, **query):
    return site.job("web", **query)["TaskGroups"][0]["Tasks"][0]["Env"]["TAG"]


def test_no_example_is_left_out():
    with open(__file__) as file:
        source = file.read()
    assert [path.name for path in EXAMPLES.iterdir() if f'act("{path.name}"' not in source] == ["basic.yml"]


def test_manual(fresh, act):
    site = fresh.site
    production = with_two_environments(site)
    site.deploy("--env", "production")
    site.commit({"web.yml": "workers: 8\n"}, lock=True)
    promotion = dispatch(site, env="production", command="deploy", force=False, **{"from": "staging"})
    assert "not-proved" in act("manual.yml", promotion, code=1)
    act("manual.yml", dispatch(site, env="production", command="deploy", force=False))
    act("manual.yml", dispatch(site, env="production", command="rollback", jobs="web", force=False))
    web = site.job("web", namespace=production)
    assert (web["Version"], site.versions()) == (2, {})
    assert "workers: 4" in json.dumps(web)


def test_staging_then_production(fresh, github, act):
    site = fresh.site
    production = with_two_environments(site)
    for name in ("staging", "production"):
        site.deploy("--env", name)
    tokens = {f"NOMAD_PLAN_TOKEN_{name}": site.token("plan")["NOMAD_TOKEN"] for name in ("STAGING", "PRODUCTION")}
    act("staging-then-production.yml", fresh.on_branch({"web.yml": "workers: 8\n"}), secrets=tokens)
    assert ["+workers: 8" in body and "Offline" not in body for body in github.ours] == [True, True]
    act("staging-then-production.yml", fresh.merge(1))
    assert [site.job("web", namespace=name)["Version"] for name in (site.namespace, production)] == [1, 1]


def test_nightly_drift(workflows, act):
    site = workflows.site
    site.by_hand("job", "stop", "-detach", "api")
    event = ("schedule", site.git("rev-parse", "HEAD"), {})
    token = {"NOMAD_PLAN_TOKEN": site.token("plan")["NOMAD_TOKEN"]}
    assert "nomad-ci%3A drift" in act("nightly-drift.yml", event, secrets=token, code=1)


def test_private_cluster(fresh, github, act):
    """Without its TLS files, which are the runner's own: `test_connection.py` covers those variables."""
    site = fresh.site
    site.deploy()

    def edit(text):
        lines = [line for line in text.splitlines(True) if "nomad.d/tls" not in line and "NOMAD_TLS" not in line]
        return "".join(lines).replace("auth-method: github", f"auth-method: {site.namespace}")

    act("private-cluster.yml", fresh.on_branch({"web.yml": "workers: 8\n"}))
    assert "Offline plan" in github.ours[0]
    with running_issuer(site) as (_, variables):
        act("private-cluster.yml", fresh.merge(1), env=variables, edit=edit)
    assert site.versions() == {"api": 0, "web": 1}


def test_image_tag(fresh, act):
    commit = fresh.site.commit({"web.nomad": TAGGED}, lock=True)
    act("image-tag.yml", fresh.push("0" * 40), vars=REGISTRY)
    assert tag_of(fresh.site) == commit


def test_a_tag_from_another_repository(fresh, act, stand_ins):
    site = fresh.site
    site.commit({"web.nomad": TAGGED})
    production = with_two_environments(site)
    built = site.git("rev-parse", "HEAD")
    for name in ("staging", "production"):
        site.deploy("--env", name)
    settings = {"vars": REGISTRY | {"JOBS_REPOSITORY": REPOSITORY}, "secrets": {"JOBS_REPOSITORY_TOKEN": "personal"}}
    act("application.yml", fresh.push("0" * 40), **settings)
    asked = (stand_ins / "gh-arguments").read_text().splitlines()
    assert asked[:5] == ["workflow", "run", "deploy-tag.yml", "--repo", REPOSITORY]
    event = dispatch(site, **dict(word.split("=") for word in asked if "=" in word))

    # A merge overtakes the request, and gets no further than staging.
    site.ship({"web.nomad": TAGGED.replace("var.image_tag", "var.image_tag\nB = 1")}, "--env", "staging")
    act("deploy-tag.yml", event)
    assert [site.job("web", namespace=name)["TaskGroups"][0]["Tasks"][0]["Env"] for name in site.namespaces] == [
        {"TAG": built, "B": "1"},
        {"TAG": built},
    ]
    assert site.deploy("--env", "production").results == {"web": "deployed"}
    assert tag_of(site, namespace=production) == built
    assert "may hold only" in act("deploy-tag.yml", dispatch(site, job="web", tag="1\napi:x=2"), code=1)


def test_an_approval_is_for_one_tag(fresh, act):
    site = fresh.site
    site.commit({"web.nomad": TAGGED})
    production = with_two_environments(site)
    site.deploy("--env", "production")
    site.deploy("--env", "staging", "--var", "image_tag=3")
    late = act("deploy-tag.yml", dispatch(site, job="web", tag="2"), edit=only("production"), code=1)
    assert "it runs with `image_tag=3`, not `2`" in late
    assert tag_of(site, namespace=production) == "none"


def test_a_tag_for_a_migration_and_a_service_without_staging(fresh, act):
    site = fresh.site
    migrate = site.counted("migrate", top='variable "image_tag" {\ndefault = "none"\n}', task=env(TAG="var.image_tag"))
    config = site.read("nomad-ci.toml") + '[jobs."web.nomad"]\ndepends_on = ["migrate"]\n'
    site.ship({"web.nomad": TAGGED, "migrate.nomad": migrate, "nomad-ci.toml": config})
    event = dispatch(site, job="migrate,web", tag="2")
    act("deploy-tag.yml", event, edit=only("production", without=("env", "from")))
    assert (tag_of(site), site.runs("migrate")) == ("2", 2)


def test_a_tag_on_two_clusters(fresh, act, nomad):
    site = fresh.site
    config = site.read("nomad-ci.toml") + "[envs.staging]\n[envs.production]\n"
    site.commit({"web.nomad": TAGGED, "nomad-ci.toml": config}, lock=True)
    with running_agent(nomad) as other:
        other.call("POST", f"namespace/{site.namespace}", {"Name": site.namespace})
        site.deploy("--env", "staging", env={"NOMAD_ADDR": other.address})
        site.deploy("--env", "production")
        act(
            "deploy-tag-two-clusters.yml",
            dispatch(site, job="web", tag="2"),
            vars={"NOMAD_ADDR_STAGING": other.address},
        )
        staged = other.call("GET", "job/web", namespace=site.namespace)
    assert (staged["TaskGroups"][0]["Tasks"][0]["Env"]["TAG"], tag_of(site)) == ("2", "2")
    unproved = act("deploy-tag-two-clusters.yml", dispatch(site, job="web", tag="3"), edit=only("production"), code=1)
    assert "`staging` has not proved it" in unproved
    assert tag_of(site) == "2"


def test_bots(fresh, act):
    site = fresh.site
    name, merge, payload = fresh.on_branch({"web.yml": "workers: 8\n"}, lock=False)
    payload["pull_request"]["head"]["ref"] = "topic"
    added = []
    for author in ("someone", "dependabot[bot]", "renovate[bot]"):
        payload["pull_request"]["user"] = {"login": author}
        assert ("Job succeeded" in act("bots.yml", (name, merge, payload))) == (author != "someone")
        added.append(site.git("log", "--format=%an", "--name-only", f"{merge}..topic").split())
    assert added == [[], *[["github-actions[bot]", "nomad-ci.lock"]] * 2]
    site.git("switch", "-q", "topic")
    site.run("lock", "--check")


def test_a_merge_that_starts_no_push_run(workflows, github, act):
    workflows.run(workflows.on_branch({"web.yml": "workers: 8\n"}))
    act("bot-merges.yml", ("schedule", workflows.merge(1)[1], {}))
    assert workflows.site.versions() == {"api": 0, "web": 1}
    assert "1 job deployed" in github.ours[0]
