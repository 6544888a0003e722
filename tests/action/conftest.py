import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers.github import REPOSITORY, TIME, GitHub
from tests.helpers.jobspecs import periodic, template
from tests.helpers.repository import PROJECT, Repo, Run
from tests.helpers.servers import serving

FILES = {
    "web.nomad": periodic("web", task=template('file("web.yml")')),
    "web.yml": "workers: 4\n",
    "api.nomad": periodic("api"),
}

# Run at start-up, so that a pause for GitHub moves the stand-in's clock and takes no time.
CLOCK = """
import pathlib, time, types
from nomad_ci.github import connection

def sleep(seconds):
    with pathlib.Path(__file__).with_name("pauses").open("a") as pauses:
        print(seconds, file=pauses)

connection.time = types.SimpleNamespace(sleep=sleep, time=time.time)
"""


class Workflows:
    """Plays GitHub's part: makes each event's commits and depth-1 checkout, and runs `nomad-ci action` there."""

    def __init__(self, site, github, folder):
        self.site, self.github, self._folder = site, github, folder
        self._numbers = itertools.count(1)
        site.git("config", "uploadpack.allowAnySHA1InWant", "true")
        github.has_commit = lambda commit: site.execute("git", "cat-file", "-e", commit).code == 0

    def stopped_clock(self):
        """Sets GitHub's clock to zero. Returns the `env` for runs that have to wait for it."""
        folder = self._folder / "clock"
        folder.mkdir(exist_ok=True)
        (folder / "sitecustomize.py").write_text(CLOCK)
        (folder / "pauses").write_text("")
        self.github.clock = lambda: sum(map(float, (folder / "pauses").read_text().split()))
        return {"PYTHONPATH": os.pathsep.join([str(folder), str(PROJECT)])}

    def on_branch(self, files, *, lock=True, number=1):
        """Adds a commit to the pull request's branch. Returns the event."""
        site = self.site
        site.git("switch", "-q", *(["topic"] if site.git("branch", "--list", "topic") else ["-c", "topic"]))
        self.github.head = site.commit(files, lock=lock)
        site.git("switch", "-q", "--detach", "main")
        site.git("merge", "-q", "--no-ff", "--no-edit", "topic")
        merge = site.git("rev-parse", "HEAD")
        site.git("update-ref", f"refs/pull/{number}/merge", merge)
        site.git("switch", "-q", "main")
        side = {"repo": {"full_name": REPOSITORY}}
        stale_base = site.git("rev-list", "--max-parents=0", "main")
        return (
            "pull_request",
            merge,
            {
                "pull_request": {
                    "number": number,
                    "head": side | {"sha": self.github.head},
                    "base": side | {"sha": stale_base, "ref": "main"},
                }
            },
        )

    def merge(self, number):
        """Merges the pull request, and deletes its branch. Returns the event."""
        before = self.site.git("rev-parse", "main")
        self.site.git("merge", "-q", "--no-ff", "-m", f"Merge pull request #{number} from acme/topic", "topic")
        self.site.git("branch", "-q", "-D", "topic")
        push = self.push(before)
        self.github.merged[push[1]] = [(number, TIME)]
        return push

    def push(self, before, **fields):
        payload = {"before": before, "ref": "refs/heads/main", "repository": {"default_branch": "main"}}
        return "push", self.site.git("rev-parse", "HEAD"), payload | fields

    def run(self, event, *, code=0, env=None, checkout=None, prepare=None, **inputs):
        """`prepare` is given the new repository, and makes the checkout in its own way."""
        name, commit, payload = event
        number = next(self._numbers)
        folder = self._folder / f"run-{number}"
        clone = Repo.create(folder / "work", self.site.env)
        clone.git("remote", "add", "origin", self.site.root.as_uri())
        if prepare:
            prepare(clone)
        else:
            clone.git("fetch", "-q", "--depth=1", "origin", checkout or commit)
            clone.git("checkout", "-q", "FETCH_HEAD")
        (folder / "event").write_text(json.dumps(payload))
        variables = {
            "GITHUB_EVENT_NAME": name, "GITHUB_SHA": commit, "GITHUB_REPOSITORY": REPOSITORY,
            "GITHUB_API_URL": f"{self.github.address}/api/v3", "GITHUB_SERVER_URL": self.github.address,
            "GITHUB_EVENT_PATH": str(folder / "event"), "GITHUB_OUTPUT": str(folder / "output"),
            "GITHUB_STEP_SUMMARY": str(folder / "summary"), "RUNNER_TEMP": str(folder), "GITHUB_RUN_ID": str(number),
        }  # fmt: skip
        variables |= {
            f"INPUT_{key.upper()}": value for key, value in ({"github_token": "workflow", "env": ""} | inputs).items()
        }
        self.github.requests.clear()
        token = self.site.token("plan" if name in ("pull_request", "merge_group", "schedule") else "deploy")
        step = clone.run("action", code=code, env=variables | token | (env or {}))
        step.checkout = clone
        step.outputs = dict(line.split("=", 1) for line in (folder / "output").read_text().splitlines())
        step.summary = (folder / "summary").read_text()
        step.report = Run(code, Path(step.outputs["report"]).read_text(), "")
        return step


@pytest.fixture(scope="session")
def wheels(tmp_path_factory):
    """A folder with the wheels that the Action installs."""
    folder = tmp_path_factory.mktemp("wheels")
    options = ("--quiet", "--no-deps", "--require-hashes", "--only-binary=:all:", "--dest", folder)
    subprocess.run(
        [sys.executable, "-m", "pip", "download", *options, "-r", PROJECT / "requirements/action.txt"], check=True
    )
    return folder


@pytest.fixture
def github():
    stand_in = GitHub()
    with serving(stand_in) as stand_in.address:
        yield stand_in


@pytest.fixture
def fresh(site, github, tmp_path):
    """A repository that has not deployed yet."""
    site.commit(FILES | {"nomad-ci.toml": f'project = "{site.project}"\n'}, lock=True)
    return Workflows(site, github, tmp_path)


@pytest.fixture
def workflows(fresh):
    fresh.site.deploy()
    return fresh
