"""Catches a mistake, ships an edit, rolls one back and promotes a tag, on a throwaway agent and `examples/infra`."""

import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from support import tools
from support.agent import Agent, isolated_environment, running_agent

EXAMPLE = Path(__file__).parents[2] / "examples" / "infra"
EDITED = "jobs/web/service-config.yml"
BROKEN = "jobs/worker.nomad.hcl"

_HOOKS = """repos:
  - repo: local
    hooks:
      - {id: nomad-ci-lock, name: nomad-ci lock, entry: nomad-ci lock --hook, language: system,
         always_run: true, pass_filenames: false, verbose: true}
"""
_ENVIRONMENTS = """
[envs.staging]
namespace = "staging"

[envs.production]
"""


class Story:
    def __init__(self, folder: Path, agent: Agent) -> None:
        self._repository, self._agent = folder / "infra", agent
        self._env = isolated_environment(agent.binary, folder) | {"NOMAD_ADDR": agent.address}
        launcher = folder / "bin" / "nomad-ci"
        launcher.parent.mkdir()
        launcher.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m nomad_ci "$@"\n')
        launcher.chmod(0o755)
        self._env["PATH"] = f"{launcher.parent}:{self._env['PATH']}"

    def run(self, command: str, *, expect: int = 0, quiet: bool = False) -> None:
        if not quiet:
            print(f"$ {command}", flush=True)
        output = subprocess.DEVNULL if quiet else None
        done = subprocess.run(shlex.split(command), cwd=self._repository, env=self._env, stdout=output, check=False)
        if done.returncode != expect:
            raise SystemExit(f"error: `{command}` exited with {done.returncode}, not {expect}")

    def versions(self) -> dict[str, int]:
        return {
            job["ID"]: self._agent.call("GET", f"job/{job['ID']}")["Version"] for job in self._agent.call("GET", "jobs")
        }

    def play(self) -> None:
        self._set_up()
        self._catch_a_mistake()
        self._ship_an_edit()
        self._go_back_from_a_bad_one()
        self._add_staging()
        self._promote_a_tag()

    def _set_up(self) -> None:
        shutil.copytree(EXAMPLE, self._repository)
        (self._repository / ".pre-commit-config.yaml").write_text(_HOOKS)
        for command in (
            "git init -q -b main",
            "nomad-ci lock",
            "git add .",
            "git commit -qm 'Add the jobs'",
            "pre-commit install",
        ):
            self.run(command, quiet=True)
        _say("A repository holds three jobs. The first deploy starts them.")
        self.run("nomad-ci list")
        self.run("nomad-ci deploy")

    def _catch_a_mistake(self) -> None:
        _say("Someone mistypes a key. Nomad accepts it, and would stop the worker for one that cannot start.")
        jobspec = self._repository / BROKEN
        jobspec.write_text(jobspec.read_text().replace("args    =", "arg     ="))
        self.run(f"nomad job validate {BROKEN}")
        self.run("nomad-ci validate", expect=2)
        self.run(f"git restore {BROKEN}", quiet=True)

    def _ship_an_edit(self) -> None:
        before = self.versions()
        _say(f"Someone edits only {EDITED}. The hook updates the lock, and asks for it to be staged.")
        self.run("git switch -qc more-workers", quiet=True)
        config = self._repository / EDITED
        config.write_text(config.read_text().replace("workers: 4", "workers: 8"))
        self.run("git commit -qam 'Use more workers'", expect=1)
        self.run("git commit -qam 'Use more workers'")

        _say("The pull request gets this comment.")
        self.run("nomad-ci plan --base main --format markdown")

        _say("The merge rolls that one job out, through its canary.")
        self.run("git switch -q main", quiet=True)
        self.run("git merge -q --no-ff -m 'Merge more-workers' more-workers")
        self.run("nomad-ci deploy")

        _say("The next run does nothing.")
        self.run("nomad-ci deploy")
        _say("Versions in Nomad, before and after:")
        for job, version in self.versions().items():
            print(f"{job}: {before[job]} → {version}")

    def _go_back_from_a_bad_one(self) -> None:
        _say("A later merge breaks the worker. The deploy fails, and says how to go back.")
        jobspec = self._repository / BROKEN
        jobspec.write_text(jobspec.read_text().replace("86400", "until tomorrow"))
        self._commit("Tune the worker")
        self.run("nomad-ci deploy", expect=1)

        _say("Its history shows what last worked, and a rollback goes there.")
        self.run("nomad-ci history worker")
        self.run("nomad-ci rollback worker --reason 'It exits at once'")
        self.run("nomad-ci status")

        _say("Later deploys leave it there until it is fixed in git.")
        self.run("nomad-ci deploy")
        self.run("git revert --no-edit HEAD")
        self.run("nomad-ci deploy")

    def _add_staging(self) -> None:
        _say("The config gains two environments. Production takes over the running jobs, and staging starts its own.")
        config = self._repository / "nomad-ci.toml"
        config.write_text(config.read_text() + _ENVIRONMENTS)
        self._commit("Add staging")
        self.run("nomad namespace apply staging", quiet=True)
        self.run("nomad-ci deploy --env production --adopt")
        self.run("nomad-ci deploy --env staging")

    def _promote_a_tag(self) -> None:
        tag = "web --var image_tag=1.5.0 --vars-only"
        _say("The application has a new image. Production refuses its tag until staging has proved it.")
        self.run(f"nomad-ci deploy {tag} --env production --from staging", expect=1)

        _say("The tag goes to staging, with no commit.")
        self.run(f"nomad-ci deploy {tag} --env staging")

        _say("It is healthy there, so production may have it.")
        self.run("nomad-ci plan --env production --from staging")
        self.run(f"nomad-ci deploy {tag} --env production --from staging")
        self.run("nomad-ci status web")

        _say("One timeline tells who did what to production, and why.")
        self.run("nomad-ci history --env production")

    def _commit(self, message: str) -> None:
        self.run("nomad-ci lock", quiet=True)
        self.run(f"git commit --no-verify -qam {shlex.quote(message)}", quiet=True)


def _say(text: str) -> None:
    print(f"\n== {text}\n", flush=True)


def main() -> int:
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, _interrupt)
    try:
        nomad = tools.program("nomad")
        with tempfile.TemporaryDirectory(prefix="nomad-ci-demo-") as folder, running_agent(nomad) as agent:
            print(f"Started a throwaway Nomad at {agent.address}.", flush=True)
            Story(Path(folder), agent).play()
    except KeyboardInterrupt:
        print("\nInterrupted. The agent is stopped and its files are gone.")
        return 130
    print("\nDone. The agent is stopped and its files are gone.")
    return 0


def _interrupt(*_: object) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # a second Ctrl-C must not cut the clean-up short
    raise KeyboardInterrupt


if __name__ == "__main__":
    raise SystemExit(main())
