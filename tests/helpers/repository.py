"""A real git repository, and nomad-ci run in it as a user would."""

import json
import os
import re
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from nomad_ci import schemas
from nomad_ci.commands.arguments import COMMANDS, build_parser
from tests.helpers.forked import Forked

PROJECT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "nomad_ci"]


def assert_pasteable(hint):
    """Each command in it is whole and parses, and no flag or command is left to be put together by the reader."""
    for code in re.findall(r"`([^`]+)`", hint):
        if code.startswith("nomad-ci "):
            assert build_parser().parse_args(shlex.split(code)[1:]).command
        assert not re.match(rf"({'|'.join(COMMANDS)}) --", code), hint
    assert not re.search(r"(?<![\w-])--[a-z]|nomad-ci (deploy|plan|promote)", re.sub(r"`[^`]+`", "", hint)), hint


@dataclass
class Run:
    code: int
    out: str
    err: str

    @property
    def json(self):
        document = json.loads(self.out)
        assert schemas.violations("output", document) == []
        for text in (*(problem["hint"] for problem in document["problems"]), *document["notes"]):
            assert_pasteable(text)
        return document

    @property
    def jobs(self):
        return {job["id"]: job for job in self.json["jobs"]}

    @property
    def results(self):
        return {name: job["result"] for name, job in self.jobs.items()}

    @property
    def resources(self):
        return {resource["path"]: resource for resource in self.json["resources"]}

    @property
    def outcomes(self):
        """Each job's and resource's result or effect, by the job's ID or the resource's path."""
        rows = self.jobs | self.resources
        return {name: row.get("result") or row["effect"]["kind"] for name, row in rows.items()}

    @property
    def effects(self):
        return {name: job["effect"]["kind"] for name, job in self.jobs.items()}

    @property
    def codes(self):
        return [problem["code"] for problem in self.json["problems"]]

    def problem(self, code):
        found = [problem for problem in self.json["problems"] if problem["code"] == code]
        assert found, self.json["problems"]
        return found[0]


class Repo:
    command = COMMAND

    def __init__(self, root, env):
        self.root = root
        self.env = env | {"PYTHONPATH": str(PROJECT), "NOMAD_CI_TRACEBACK": "1"}

    @classmethod
    def create(cls, root, env):
        root.mkdir(parents=True)
        repo = cls(root, env)
        repo.git("init", "-q", "-b", "main")
        return repo

    def clone(self, root, *options):
        self.git("clone", "-q", *options, self.root.as_uri(), root)
        return Repo(root, self.env)

    def write(self, files):
        """None deletes a file, and a Path makes a symlink."""
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None or isinstance(content, Path):
                path.unlink(missing_ok=content is not None)
            if isinstance(content, Path):
                path.symlink_to(content)
            elif content is not None:
                path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return self

    def read(self, name):
        return (self.root / name).read_bytes().decode()

    def replace(self, name, old, new):
        assert old in self.read(name)
        return self.write({name: self.read(name).replace(old, new)})

    def _environment(self, overrides):
        """None unsets a variable."""
        return {name: text for name, text in (self.env | (overrides or {})).items() if text is not None}

    def execute(self, *command, env=None, cwd=".", **options):
        done = subprocess.run(
            list(map(os.fspath, command)),
            cwd=self.root / cwd,
            env=self._environment(env),
            capture_output=True,
            timeout=300,
            **options,
        )
        return Run(done.returncode, done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace"))

    def git(self, *args, **options):
        run = self.execute("git", *args, **options)
        assert run.code == 0, run.err
        return run.out.strip()

    def commit(self, files=None, *, lock=False):
        """As a bot commits, without hooks, unless `lock` is set."""
        self.write(files or {})
        if lock:
            self.run("lock")
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "--no-verify", "-m", "change")
        return self.git("rev-parse", "HEAD")

    def run(self, *args, code=0, env=None, cwd=".", **options):
        """A PYTHON* variable, or an option for `subprocess`, gets an interpreter that starts afresh."""
        if options or any(name.startswith("PYTHON") for name in env or ()):
            run = self.execute(*COMMAND, *args, env=env, cwd=cwd, **options)
        else:
            run = finish(self.fork(*args, env=env, cwd=cwd))
        assert run.code == code, f"exit {run.code}\n{run.out}\n{run.err}"
        assert "Traceback" not in run.err
        return run

    def ask(self, *args, **options):
        return self.run(*args, "--format", "json", **options)

    def fork(self, *args, env=None, cwd="."):
        return Forked(args, self.root / cwd, self._environment(env))

    def start(self, *args, env=None):
        pipe = subprocess.PIPE
        return subprocess.Popen(
            [*COMMAND, *args], cwd=self.root, env=self._environment(env), stdout=pipe, stderr=pipe, text=True
        )

    def encrypt(self, pattern, *, salted=False):
        """A filter whose ciphertext is valid text, as transcrypt's is."""
        clean = "{ echo $$; base64; }" if salted else "{ echo 0; base64; }"
        self.git("config", "filter.crypt.clean", clean)
        self.git("config", "filter.crypt.smudge", "tail -n +2 | base64 -d")
        return self.write({".gitattributes": f"{pattern} filter=crypt\n"})


def finish(process):
    out, err = process.communicate(timeout=300)
    return Run(process.returncode, out, err)
