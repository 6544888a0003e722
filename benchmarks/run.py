"""Times nomad-ci and a shell loop over the nomad binary in one run, and prints a Markdown table."""

import argparse
import os
import secrets
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.generate import SHARED, folder_of, generate
from support import tools
from support.agent import Agent, isolated_environment, running_agent

_NOMAD_CI = (sys.executable, "-m", "nomad_ci")
_LOOP = 'for job in "$PWD"/jobs/*/*; do cd "$job" && nomad job "$@" job.nomad.hcl || exit; done'


@dataclass(frozen=True)
class Sample:
    seconds: float
    megabytes: float


class Bench:
    def __init__(self, folder: Path, agent: Agent, jobs: int, loop_limit: int) -> None:
        self._root, self._jobs, self._loop_limit = folder / "repository", jobs, loop_limit
        self._env = isolated_environment(agent.binary, folder) | {"NOMAD_ADDR": agent.address}
        generate(self._root, jobs)
        self._time("git", "init", "-q")
        self._commit()

    def _time(self, *command: str, expect: int = 0, **variables: str) -> Sample:
        """Memory is the peak of the largest single process."""
        with tempfile.TemporaryFile() as errors:
            began = time.perf_counter()
            process = subprocess.Popen(
                command, cwd=self._root, env=self._env | variables, stdout=subprocess.DEVNULL, stderr=errors
            )
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            if process.returncode != expect:
                errors.seek(0)
                raise SystemExit(f"{command} exited with {process.returncode}:\n{errors.read().decode()[-2000:]}")
        return Sample(time.perf_counter() - began, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))

    def _commit(self) -> None:
        self._time(*_NOMAD_CI, "lock")
        self._time("git", "add", "-A")
        self._time("git", "-c", "gc.autoDetach=false", "commit", "-qm", "change")

    def _append(self, path: str) -> None:
        with (self._root / path).open("a") as file:
            file.write(f"# {secrets.token_hex(4)}\n")

    def _hook(self, name: str) -> Sample:
        path = f"{folder_of(self._jobs // 2)}/{name}"
        self._append(path)
        self._time("git", "add", path)
        sample = self._time(*_NOMAD_CI, "lock", "--hook", expect=1, GIT_INDEX_FILE=".git/index")
        self._commit()
        return sample

    def _cold_lock(self) -> Sample:
        shutil.rmtree(self._root / ".git/nomad-ci")
        return self._time(*_NOMAD_CI, "lock", "--check")

    def _edit_every_jobspec(self) -> None:
        for path in self._root.glob("jobs/*/*/job.nomad.hcl"):
            path.write_text(path.read_text().replace("memory = 128", "memory = 256"))

    def _plan(self, edit: Callable[[], None]) -> Sample:
        edit()
        self._commit()
        sample = self._time(*_NOMAD_CI, "plan", "--base", "HEAD~", "--format", "markdown")
        self._time("git", "reset", "-q", "--hard", "HEAD~")
        return sample

    def _loop(self, *arguments: str) -> Sample | None:
        return self._time("bash", "-c", _LOOP, "loop", *arguments) if self._jobs <= self._loop_limit else None

    def rows(self) -> Iterator[tuple[str, Sample, Sample | None]]:
        render_loop = self._loop("run", "-output")
        yield "Hook after a referenced file changes", _median(lambda: self._hook("config.yml"), 9), render_loop
        yield "Hook after a jobspec changes", _median(lambda: self._hook("job.nomad.hcl"), 9), render_loop
        yield "Lock with a cold cache", _median(self._cold_lock, 3), render_loop
        yield "First deploy of every job", self._time(*_NOMAD_CI, "deploy"), None
        plan_loop = self._loop("plan")
        edit_one = partial(self._append, f"{folder_of(0)}/config.yml")
        yield "Plan of a one-job change", _median(lambda: self._plan(edit_one), 5), plan_loop
        yield "Plan of a file that every job reads", self._plan(partial(self._append, SHARED)), plan_loop
        yield "Plan of an edit to every jobspec", self._plan(self._edit_every_jobspec), plan_loop


def _median(measure: Callable[[], Sample], runs: int) -> Sample:
    samples = [measure() for _ in range(runs)]
    return Sample(statistics.median(item.seconds for item in samples), max(item.megabytes for item in samples))


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[100, 1000, 10_000], metavar="JOBS")
    parser.add_argument("--loop-limit", type=int, default=1000, metavar="JOBS", help="skip the shell loop above this")
    args, nomad = parser.parse_args(), tools.program("nomad")
    print("| Jobs | Work | nomad-ci | Memory | Shell loop | Faster by |\n|--:|---|--:|--:|--:|--:|")
    for jobs in args.sizes:
        with tempfile.TemporaryDirectory(prefix="nomad-ci-bench-") as folder, running_agent(nomad) as agent:
            for work, ours, loop in Bench(Path(folder), agent, jobs, args.loop_limit).rows():
                beside = f"{loop.seconds:.1f} s | {loop.seconds / ours.seconds:.1f}x" if loop else " | "
                print(f"| {jobs:,} | {work} | {ours.seconds:.3f} s | {ours.megabytes:.0f} MB | {beside} |", flush=True)


if __name__ == "__main__":
    main()
