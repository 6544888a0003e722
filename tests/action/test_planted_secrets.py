"""Secrets of every source are planted, and a task gives them away in every form. No command may pass one on."""

import base64
import json
import os
import signal
from pathlib import Path
from urllib.parse import quote

import pytest

from nomad_ci.commands.arguments import COMMANDS
from tests.helpers.jobspecs import IMPATIENT, NO_RETRIES, batch, env, service, template
from tests.helpers.repository import PROJECT, finish
from tests.helpers.servers import Proxy, serving

READS = {
    "environment": "var.a",
    "runtime": 'file("runtime.txt")',
    "filtered": 'file("crypt.txt")',
    "varfile": "var.b",
    "flag": "var.api_token",
    "keyfile": 'file("secrets/signing")',
    "named": "var.db_password",
}
SOURCES = (*READS, "live", "variable", "vaulttoken")
AGES = ("old", "new")
CONFIG = """
[jobs."{web,driver,unplaced}.nomad"]
runtime_files = ["runtime.txt"]
var_files = ["crypt.hcl"]
[jobs."unplaced.nomad"]
timeout = "1s"
"""
# One line for each secret: as it is, after escapes and a colour, and encoded in each common way.
GIVE_AWAY = r"""
for name in $(env | grep -o '^PLANTED_[A-Z]*'); do
  value=$(printenv "$name")
  printf '%s dsn%%3D%s line\\n%s \033[31m%s %s %s %s %s\n' "$value" "$value" "$value" "$value" \
    "$(printf %s "$value" | base64)" "$(printf user:%s "$value" | base64)" \
    "$(printf %s "$value" | od -An -tx1 | tr -d ' \n')" "$(printf %s "$value" | sed 's/@/%40/' | tr a-z A-Z)" >&2
done
test ! -e "$1" && exec sleep 3600
"""
HOOK_KEY = "Zqhook7Kx9W4pLm2"
WITHOUT_SCRUBBING = """
from nomad_ci.secrecy.scrubber import Scrubber
Scrubber.__call__ = lambda self, text: text
"""


def secret(source, age):
    return f"Zq{age}7{source[::-1]}@Kx{age}9{source[:4]}W"


def forms(text):
    """Each half of it, since neither may show by itself; and the whole, wherever it may stand in Base64."""
    yield from (half.lower() for half in text.split("@"))
    yield from (quote(text).lower(), text.encode().hex())
    for shift in range(3):
        yield base64.b64encode(b"x" * shift + text.encode()).decode()[4:-4].lower()


def leaks(texts, *others):
    everything = "\n".join(texts).lower()
    planted = [*(secret(source, age) for source in SOURCES for age in AGES), *others]
    return [text for text in planted if any(form in everything for form in forms(text))]


class Story:
    """Runs commands, and keeps all that they print or post."""

    def __init__(self, workflows, webhook):
        self.workflows, self.site = workflows, workflows.site
        self.token = self.site.token("deploy") | {"NOMAD_CI_WEBHOOK": f"{webhook}/{HOOK_KEY}"}
        self.texts, self.commands = [], set()
        self.crash = self.site.root.parent / "crash"

    def plant(self, age):
        top = f'variable "db_password" {{\ndefault = "{secret("named", age)}"\n}}\n'
        top += 'variable "a" {}\nvariable "b" {}\nvariable "api_token" {}'
        task = env(**{f"PLANTED_{source.upper()}": read for source, read in READS.items()})
        task += template('file("give-away.sh")', "local/give-away.sh")
        script = f"exec sh local/give-away.sh {self.crash}"
        parts = {"update": "canary = 1", "pace": IMPATIENT, "group": f"count = 2\n{NO_RETRIES}"}
        self.top, self.age = top, age
        return {
            "web.nomad": service("web", top=top, task=task, script=script, **parts),
            "give-away.sh": GIVE_AWAY,
            "runtime.txt": secret("runtime", age),
            "crypt.txt": secret("filtered", age),
            "crypt.hcl": f'b = "{secret("varfile", age)}"\n',
            "secrets/signing": secret("keyfile", age),
        }

    def secrets(self):
        variables = {"NOMAD_VAR_a": secret("environment", self.age), "VAULT_TOKEN": secret("vaulttoken", self.age)}
        return ("--var", f"api_token={secret('flag', self.age)}"), variables

    def _arguments(self, line, is_given):
        """Without the secrets, it runs in a fresh clone that cannot decrypt."""
        words = line.split()
        self.commands.add(words[0])
        if is_given:
            flags, variables = self.secrets()
            takes_flags = words[0] in ("plan", "deploy", "validate")
            return self.site, [*words, *(flags if takes_flags else ())], self.token | variables
        clone = self.site.clone(self.site.root.parent / f"clone-{len(self.texts)}")
        clone.git("remote", "set-url", "origin", self.site.git("remote", "get-url", "origin"))
        return clone, words, self.token

    def run(self, line, *, is_given, code=0):
        repo, words, variables = self._arguments(line, is_given)
        run = finish(repo.fork(*words, env=variables))
        assert run.code == code or (code is None and run.code < 3), run.out + run.err
        self.texts += [run.out, run.err]
        return run.out + run.err

    def read_all(self, base):
        """Each command that changes no job, with and without the secrets, in the formats by turns."""
        lines = ["plan", f"plan --base {base}", f"plan --offline --base {base}", "status", "history", "validate"]
        for is_given in (True, False):
            for line in lines:
                form = ("text", "markdown", "json")[len(self.texts) // 2 % 3 - is_given]
                self.run(f"{line} --format {form}", is_given=is_given, code=None)

    def interrupt(self, line, *, is_given, at):
        """Cancels the run when it asks for a path for the second time."""
        repo, words, variables = self._arguments(line, is_given)

        def interfere(request, forward):
            if sum(at in earlier.path for earlier in proxy.requests) == 2 and at in request.path:
                process.send_signal(signal.SIGTERM)
            return forward()

        with serving(proxy := Proxy(self.site.agent.address, interfere)) as address:
            process = repo.start(*words, env=variables | {"NOMAD_ADDR": address})
            run = finish(process)
        assert run.code == 130, run.out + run.err
        self.texts += [run.out, run.err]

    def in_the_action(self, event, **options):
        step = self.workflows.run(event, **options)
        self.commands.add("action")
        self.texts += [step.out, step.err, step.summary, step.report.out, json.dumps(step.outputs)]
        self.texts += [request.body.decode() for request in self.workflows.github.requests]
        return step

    def stored(self):
        site, texts = self.site, []
        for namespace in ("default", site.namespace):
            for item in site.get("vars", prefix="nomad-ci/", namespace=namespace):
                texts.append(json.dumps(site.get(f"var/{item['Path']}", namespace=namespace)))
        for name, latest in site.versions().items():
            texts += [json.dumps(site.get(f"job/{name}/submission", version=str(at))) for at in range(latest + 1)]
        return [*texts, site.read("nomad-ci.lock")]


def failing_jobs(story):
    """Each has Nomad quote a secret in another place."""
    site, top = story.site, story.top
    for name in ("logged", "parsed"):
        items = {"Items": {"pw": secret("variable", "new")}}
        site.agent.call("PUT", f"var/nomad/jobs/{name}", items, namespace=site.namespace)
    fetch = '"{{{{ with nomadVar \\"nomad/jobs/{}\\" }}}}{{{{ {} }}}}{{{{ end }}}}"'
    nowhere = 'constraint {\nattribute = "${node.class}"\nvalue = upper(var.b)\n}'
    return {
        "driver.nomad": batch("driver", top=top, task="user = var.a"),
        "unplaced.nomad": service("unplaced", top=top, job=nowhere),
        "logged.nomad": batch(
            "logged", script="cat local/config >&2; false", task=template(fetch.format("logged", ".pw"))
        ),
        "parsed.nomad": batch("parsed", task=template(fetch.format("parsed", ".pw.Value | parseInt"))),
    }


@pytest.fixture
def webhook():
    """Its address, and the bodies that it was sent."""
    bodies = []
    with serving(lambda request: bodies.append(request.body.decode()) or (400, {}, b"")) as address:
        yield address, bodies


def test_planted_secrets_never_show(fresh, webhook):
    address, posted = webhook
    story, site = Story(fresh, address), fresh.site
    config = f'project = "{site.project}"\n{CONFIG}'
    files = {"nomad-ci.toml": config, ".gitignore": "runtime.txt", "api.nomad": None, "web.yml": None}
    base = site.encrypt("crypt.*").commit(story.plant("old") | files, lock=True)
    story.run("deploy", is_given=False, code=2)
    story.run("deploy", is_given=True)

    # An edit by hand, and a new value for each secret.
    live = site.job("web")
    live["TaskGroups"][0]["Tasks"][0]["Env"]["PLANTED_LIVE"] = secret("live", "old")
    site.agent.call("POST", "jobs", {"Job": live})
    pull_request = fresh.on_branch(story.plant("new"))
    story.in_the_action(pull_request)
    fresh.merge(1)
    story.read_all(base)

    # The canary is healthy, and the rest of its rollout crashes.
    assert "awaiting promotion" in story.run("deploy", is_given=True)
    story.crash.touch()
    story.interrupt("promote web", is_given=False, at="/allocations")
    assert "the last lines of stderr" in story.run("promote web", is_given=False, code=1)
    assert " failed at " in story.run("status web", is_given=False)
    story.run("deploy web --retry", is_given=False, code=2)

    # The way back crashes too, and then it does not.
    story.interrupt("rollback web", is_given=True, at="/allocations")
    dispatch = ("workflow_dispatch", site.git("rev-parse", "HEAD"), {"ref": "refs/heads/main"})
    assert "the last lines of stderr" in story.in_the_action(dispatch, command="rollback", jobs="web", code=1).err
    story.crash.unlink()
    story.run("rollback web", is_given=False)
    story.run("reject web", is_given=False, code=None)
    story.run("pause web --reason incident", is_given=False)
    story.run("resume web", is_given=True)
    story.run("deploy web --force", is_given=True)
    story.run("reject web", is_given=True)

    site.commit(failing_jobs(story), lock=True)
    story.interrupt("deploy unplaced", is_given=True, at="/allocations")
    said = story.run("deploy --format json", is_given=True, code=1)
    assert "unplaced: 0/1 healthy; group `g` cannot be placed: `${node.class} = (hidden)`" in said
    assert "logged: its log is not shown" in said
    assert "at <parseInt>: (hidden)" in said
    story.run("promote unplaced", is_given=False, code=1)
    story.read_all(base)
    for command in ("plan", "status", "history", "pause --reason why", "resume", "reject unplaced"):
        story.interrupt(command, is_given=True, at="/var/")
    for command in (
        "lock --check",
        "list",
        f"diff --base {base}",
        "fmt --check",
        "completion bash",
        "init",
        "policy plan",
    ):
        story.run(command, is_given=True, code=None)

    assert story.commands == set(COMMANDS) - {"render"}
    assert len(posted) > 10
    assert leaks([*story.texts, *story.stored(), *posted], story.token["NOMAD_TOKEN"], HOOK_KEY) == []

    # The search finds what is there: in the one output that may hold them, and in a run without its scrubbing.
    flags, variables = story.secrets()
    assert len(leaks([site.run("render", "web", *flags, env=variables).out])) == len(READS)
    (folder := Path(story.crash.parent, "unscrubbed")).mkdir()
    (folder / "sitecustomize.py").write_text(WITHOUT_SCRUBBING)
    unscrubbed = {"PYTHONPATH": os.pathsep.join([str(folder), str(PROJECT)])}
    assert leaks([site.operate("promote", "unplaced", env=unscrubbed, code=1).out]) == [secret("varfile", "new")]
