"""Times nomad-ci beside a shell loop of nomad commands, or beside an earlier commit, and prints a Markdown table."""

import argparse
import compileall
import os
import secrets
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks import action, growth
from benchmarks.generate import SHARED, folder_of, generate, large_file
from support import tools
from support.agent import isolated_environment, running_agent

_PROJECT = Path(__file__).parents[1]
_NOMAD_CI = (sys.executable, "-m", "nomad_ci")
_ROUNDS_PER_RUN = 4  # telling two versions apart takes more samples than timing one
_LOOP = 'for job in "$PWD"/jobs/*/*; do cd "$job" && nomad job plan job.nomad.hcl || exit; done'


@dataclass(frozen=True)
class Sample:
    seconds: float
    megabytes: float

    @property
    def cells(self) -> str:
        return f"{self.seconds:.3f} s | {self.megabytes:.0f} MB"


@dataclass(frozen=True)
class Work:
    name: str
    measure: Callable[[], Sample]
    runs: int

    def median(self) -> Sample:
        return _median([self.measure() for _ in range(self.runs)])


class Bench:
    def __init__(
        self,
        folder: Path,
        nomad: Path,
        address: str,
        jobs: int,
        loop_limit: int = 0,
        code: Path | None = None,
        *,
        templated: bool = False,
    ) -> None:
        """`code` is a folder that holds the `nomad_ci` to time, in place of the installed one."""
        self._root, self._jobs, self._loop_limit = folder / "repository", jobs, loop_limit
        self._env = isolated_environment(nomad, folder) | {"NOMAD_ADDR": address or f"unix://{os.devnull}"}
        if code:
            self._env["PYTHONPATH"] = str(code)
        generate(self._root, jobs, templated=templated)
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

    def _hook_without_jobs(self) -> Sample:
        self._append("README.md")
        self._time("git", "add", "README.md")
        sample = self._time(*_NOMAD_CI, "lock", "--hook", GIT_INDEX_FILE=".git/index")
        self._time("git", "-c", "gc.autoDetach=false", "commit", "-qm", "docs")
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

    def _plan_one_job(self) -> Sample:
        return self._plan(partial(self._append, f"{folder_of(0)}/config.yml"))

    def _plan_loop(self) -> Sample | None:
        return self._time("bash", "-c", _LOOP) if self._jobs <= self._loop_limit else None

    def diff_of(self, old: str, new: str) -> Sample:
        path = self._root / folder_of(0) / "config.yml"
        path.write_text(old)
        self._time("git", "commit", "-qam", "change", "--allow-empty")
        path.write_text(new)
        return self._time(*_NOMAD_CI, "plan", "--offline", "--format", "markdown")

    def first_deploy(self) -> Work:
        return Work("First deploy of every job", partial(self._time, *_NOMAD_CI, "deploy"), 1)

    def local_work(self) -> list[Work]:
        return [
            Work("Hook on a commit that touches no job", self._hook_without_jobs, 9),
            Work("Hook after a referenced file changes", partial(self._hook, "config.yml"), 9),
            Work("Hook after a jobspec changes", partial(self._hook, "job.nomad.hcl"), 9),
            Work("Lock with a cold cache", self._cold_lock, 3),
        ]

    def validation(self) -> Work:
        return Work("Validation of every job", partial(self._time, *_NOMAD_CI, "validate"), 2)

    def status(self) -> Work:
        return Work("Status of every job", partial(self._time, *_NOMAD_CI, "status"), 2)

    def one_job_plan(self) -> Work:
        return Work("Plan of a one-job change", self._plan_one_job, 5)

    def wide_plans(self) -> list[Work]:
        return [
            Work("Plan of a file that every job reads", partial(self._plan, partial(self._append, SHARED)), 1),
            Work("Plan of an edit to every jobspec", partial(self._plan, self._edit_every_jobspec), 1),
        ]

    def rows(self) -> Iterator[tuple[str, Sample, Sample | None]]:
        for work in self.local_work():
            yield work.name, work.median(), None
        deploy = self.first_deploy()
        yield deploy.name, deploy.median(), None
        plan_loop = self._plan_loop()
        for work in (self.one_job_plan(), *self.wide_plans()):
            yield work.name, work.median(), plan_loop


def _diff_rows(nomad: Path) -> None:
    """A whole offline plan, for one job whose template is a large file."""
    print("| Lines | Size | Edits | Time | Memory |\n|--:|--:|---|--:|--:|")
    for spacing, edits in ((50, "About 1 line in 50"), (2, "About every other line")):
        for lines in (11_000, 110_000):
            with tempfile.TemporaryDirectory(prefix="nomad-ci-bench-") as folder:
                bench = Bench(Path(folder), nomad, "", 1)
                old, new = large_file(lines, spacing)
                sample = Work("", partial(bench.diff_of, old, new), 3).median()
            print(f"| {lines:,} | {len(new) / 1e6:.1f} MB | {edits} | {sample.cells} |", flush=True)


def _median(samples: list[Sample]) -> Sample:
    return Sample(statistics.median(item.seconds for item in samples), max(item.megabytes for item in samples))


def _in_turns(ours: Work, theirs: Work) -> tuple[str, Sample, Sample]:
    """Each goes first in every other round, so that a change in the machine's load falls on both alike."""
    samples: dict[Work, list[Sample]] = {ours: [], theirs: []}
    turns = [ours, theirs]
    for _ in range(ours.runs * _ROUNDS_PER_RUN):
        for work in turns:
            samples[work].append(work.measure())
        turns.reverse()
    return ours.name, _median(samples[ours]), _median(samples[theirs])


def _narrow_rows(ours: Bench, theirs: Bench) -> Iterator[tuple[str, Sample, Sample]]:
    yield from map(_in_turns, ours.local_work(), theirs.local_work())
    yield _in_turns(ours.validation(), theirs.validation())
    for bench in (ours, theirs):
        bench.first_deploy().measure()
    yield _in_turns(ours.one_job_plan(), theirs.one_job_plan())
    yield _in_turns(ours.status(), theirs.status())


def _first_deploys(nomad: Path, jobs: int, revision: str, rounds: int) -> tuple[str, Sample, Sample]:
    """Each round has new agents, since a first deploy needs an empty cluster."""
    samples: tuple[list[Sample], list[Sample]] = ([], [])
    name = ""
    for number in range(rounds):
        with _both_versions(nomad, jobs, revision) as benches:
            for side in (1, 0) if number % 2 else (0, 1):
                work = benches[side].first_deploy()
                name = work.name
                samples[side].append(work.measure())
    return name, _median(samples[0]), _median(samples[1])


def _lay_out_code(folder: Path, revision: str) -> list[Path]:
    """The working copy's package and the revision's, side by side and both byte-compiled."""
    ours, theirs = folder / "ours", folder / "theirs"
    archive = subprocess.run(["git", "archive", revision, "nomad_ci"], cwd=_PROJECT, stdout=subprocess.PIPE)
    if archive.returncode:
        raise SystemExit(f"cannot unpack nomad_ci/ at {revision}")
    theirs.mkdir()
    subprocess.run(["tar", "-x", "-C", theirs], input=archive.stdout, check=True)
    shutil.copytree(_PROJECT / "nomad_ci", ours / "nomad_ci", ignore=shutil.ignore_patterns("__pycache__"))
    compileall.compile_dir(folder, quiet=1)
    return [ours, theirs]


@contextmanager
def _both_versions(nomad: Path, jobs: int, revision: str) -> Iterator[list[Bench]]:
    """Each has an agent of its own, since an older one may refuse the other's ledger."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="nomad-ci-bench-")))
        yield [
            Bench(code, nomad, stack.enter_context(running_agent(nomad)).address, jobs, code=code)
            for code in _lay_out_code(folder, revision)
        ]


def _against_revision(nomad: Path, sizes: list[int], revision: str, first_deploys: int) -> None:
    print(f"| Jobs | Work | Now | Memory | At {revision} | Memory | Faster by |\n|--:|---|--:|--:|--:|--:|--:|")
    for jobs in sizes:
        if first_deploys:
            rows = [_first_deploys(nomad, jobs, revision, first_deploys)]
        else:
            with _both_versions(nomad, jobs, revision) as benches:
                rows = list(_narrow_rows(*benches))
        for work, ours, theirs in rows:
            gain = theirs.seconds / ours.seconds
            print(f"| {jobs:,} | {work} | {ours.cells} | {theirs.cells} | {gain:.2f}x |", flush=True)


def _templated_against_plain(nomad: Path, sizes: list[int]) -> None:
    print("| Jobs | Work | Templated | Memory | Plain | Memory | Ratio |\n|--:|---|--:|--:|--:|--:|--:|")
    for jobs in sizes:
        with tempfile.TemporaryDirectory(prefix="nomad-ci-bench-") as folder:
            templated = Bench(Path(folder, "templated"), nomad, "", jobs, templated=True)
            plain = Bench(Path(folder, "plain"), nomad, "", jobs)
            for work, ours, theirs in map(_in_turns, templated.local_work(), plain.local_work()):
                ratio = ours.seconds / theirs.seconds
                print(f"| {jobs:,} | {work} | {ours.cells} | {theirs.cells} | {ratio:.2f} |", flush=True)


def _against_loop(nomad: Path, sizes: list[int], loop_limit: int) -> None:
    print("| Jobs | Work | nomad-ci | Memory | Shell loop | Faster by |\n|--:|---|--:|--:|--:|--:|")
    for jobs in sizes:
        with tempfile.TemporaryDirectory(prefix="nomad-ci-bench-") as folder, running_agent(nomad) as agent:
            for work, ours, loop in Bench(Path(folder), nomad, agent.address, jobs, loop_limit).rows():
                beside = f"{loop.seconds:.1f} s | {loop.seconds / ours.seconds:.1f}x" if loop else " | "
                print(f"| {jobs:,} | {work} | {ours.cells} | {beside} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[25, 100, 1000, 10_000], metavar="JOBS")
    parser.add_argument("--loop-limit", type=int, default=1000, metavar="JOBS", help="skip the shell loop above this")
    parser.add_argument("--against", metavar="REV", help="compare with nomad-ci at this commit, not with the loop")
    parser.add_argument("--first-deploys", type=int, default=0, metavar="N", help="with --against, time N of those")
    parser.add_argument("--diffs", action="store_true", help="time the plan of an edit to a large file instead")
    parser.add_argument("--templated", action="store_true", help="compare templated jobs with plain ones instead")
    parser.add_argument("--action", action="store_true", help="time the Action's steps beside --against instead")
    parser.add_argument("--growth", action="store_true", help="show how time grows with the input's size instead")
    args, nomad = parser.parse_args(), tools.program("nomad")
    if args.action and not args.against:
        parser.error("--action needs --against")
    if args.action:
        action.print_table(nomad, args.against)
    elif args.growth:
        growth.print_table()
    elif args.diffs:
        _diff_rows(nomad)
    elif args.templated:
        _templated_against_plain(nomad, args.sizes)
    elif args.against:
        _against_revision(nomad, args.sizes, args.against, args.first_deploys)
    else:
        _against_loop(nomad, args.sizes, args.loop_limit)


if __name__ == "__main__":
    main()
