"""Running the nomad binary on a job's files alone, with nothing from our environment."""

import contextlib
import json
import os
import posixpath
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from nomad_ci import limits
from nomad_ci.problems import Code, Failure, Problem, failure

JobData = dict[str, Any]

_DIAGNOSTIC = re.compile(r"(?:^|: )(stdin|\S*?/var-files/(\d+)\S*?|<[^>]*>):(\d+)?(?:,[-\d,]+)?: (.*)")
_HINT = "Fix the jobspec. The message is Nomad's own."


@dataclass(frozen=True)
class Sources:
    """All that one run of the binary may see. Paths start at the root of the repository."""

    jobspec: str
    text: bytes
    is_api_json: bool = False
    workdir: str = "."
    files: Mapping[str, bytes] = field(default_factory=dict)
    links: Mapping[str, str] = field(default_factory=dict)
    var_files: Sequence[tuple[str, bytes]] = ()
    flags: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, str] = field(default_factory=dict)  # outrank var files, yet stay off the command line
    environment: Mapping[str, str] = field(default_factory=dict)
    home: str | None = None


class Binary:
    def __init__(self) -> None:
        path = shutil.which("nomad")
        if not path:
            raise failure(
                "no-nomad",
                "the nomad binary is not on PATH, and only it can render a jobspec",
                "Install Nomad 1.6 or later, in the version that your cluster runs.",
            )
        self.path = os.path.abspath(path)
        self._cores = threading.Semaphore((os.cpu_count() or 1) + 1)

    @cached_property
    def version(self) -> str:
        found = re.search(r"Nomad v(\S+)", self._run(["version"], b"", None, {}).stdout.decode(errors="replace"))
        if not found:
            raise failure("no-nomad", f"`{self.path} version` does not name a Nomad version", "Reinstall Nomad.")
        return found[1]

    def render(self, sources: Sources) -> JobData:
        process = self._run_on(sources, ["job", "run", "-output"])
        if process.returncode:
            raise Failure(*_diagnostics("render", process.stderr.decode(errors="replace"), sources))
        job: JobData = json.loads(process.stdout)["Job"]
        return job

    def validate(self, sources: Sources) -> list[str]:
        """Nomad's structural complaints, as a tree of lines. Driver settings are checked only by a client."""
        process = self._run_on(sources, ["job", "validate"])
        output = process.stderr.decode(errors="replace")
        if process.returncode and "validation errors" not in output:
            raise Failure(*_diagnostics("render", output, sources))
        return output.splitlines() if process.returncode else []

    def format(self, path: str, text: bytes) -> bytes:
        process = self._run(["fmt", "-list=false", "-"], text, None, {})
        if process.returncode:
            output = process.stderr.decode(errors="replace")
            line = re.search(r"line (\d+)", output)
            message = next(iter(output.strip().splitlines()), "nomad fmt failed").removeprefix("Error: ")
            raise failure("syntax", message, "Fix the HCL.", path, int(line[1]) if line else None)
        return process.stdout

    def _run_on(self, sources: Sources, command: list[str]) -> subprocess.CompletedProcess[bytes]:
        with tempfile.TemporaryDirectory(prefix="nomad-ci-") as scratch:
            workdir = _lay_out(sources, scratch)
            arguments = ["-json"] if sources.is_api_json else ["-hcl2-strict=false"]
            for number, (_, content) in enumerate(sources.var_files):
                _write(f"{scratch}/var-files/{number}", content)
                arguments.append(f"-var-file={scratch}/var-files/{number}")
            if sources.secrets:
                _write(f"{scratch}/var-files/secrets", json.dumps(sources.secrets).encode())
                arguments.append(f"-var-file={scratch}/var-files/secrets")
            arguments += [f"-var={name}={value}" for name, value in sources.flags.items()]
            env = {f"NOMAD_VAR_{name}": value for name, value in sources.environment.items()}
            if sources.home:
                env["HOME"] = sources.home
            try:
                # From standard input, since Nomad would treat a file name as a URL to fetch.
                return self._run([*command, *arguments, "-"], sources.text, workdir, env)
            except subprocess.TimeoutExpired:
                message = f"Nomad did not finish with this jobspec in {limits.RENDER_SECONDS} seconds"
                raise failure("limit", message, "Simplify its expressions.", sources.jobspec) from None

    def _run(
        self, arguments: list[str], stdin: bytes, workdir: str | None, extra_env: Mapping[str, str]
    ) -> subprocess.CompletedProcess[bytes]:
        # `job validate` always tries an agent; this address cannot be one. The Go settings cut start-up time.
        env = {"NOMAD_ADDR": f"unix://{os.devnull}", "NOMAD_CLI_NO_COLOR": "1", "CHECKPOINT_DISABLE": "1"}
        env |= {"GOGC": "400", "GOMAXPROCS": "1", "PATH": os.environ.get("PATH", ""), **extra_env}
        pipe = subprocess.PIPE
        with (
            self._cores,
            subprocess.Popen(
                [self.path, *arguments], stdin=pipe, stdout=pipe, stderr=pipe, cwd=workdir, env=env
            ) as process,
        ):
            _limit_memory(process.pid)
            try:
                stdout, stderr = process.communicate(stdin, limits.RENDER_SECONDS)
            finally:
                process.kill()
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)


def _limit_memory(pid: int) -> None:
    if sys.platform == "linux":
        import resource

        with contextlib.suppress(OSError, ValueError):
            resource.prlimit(pid, resource.RLIMIT_DATA, (limits.RENDER_MEMORY_BYTES, limits.RENDER_MEMORY_BYTES))


def _write(path: str, content: bytes) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "xb") as file:
        file.write(content)


def _lay_out(sources: Sources, scratch: str) -> str:
    """Writes the files, and returns the folder to run in. Run-time files may lie above the root."""
    relative = {path: content for path, content in sources.files.items() if not posixpath.isabs(path)}
    depth = max((path.split("/").count("..") for path in relative), default=0)
    root = os.path.join(scratch, *["tree"] * (depth + 1))
    workdir = os.path.join(root, sources.workdir)
    os.makedirs(workdir)
    for path, content in relative.items():
        _write(os.path.normpath(os.path.join(root, path)), content)
    for path, target in sources.links.items():
        os.makedirs(os.path.dirname(os.path.join(root, path)), exist_ok=True)
        os.symlink(target, os.path.join(root, path))
    return workdir


def _diagnostics(code: Code, output: str, sources: Sources) -> list[Problem]:
    if re.search(r"out of memory|cannot allocate memory", output[:2000]):
        message = f"Nomad needs more than {limits.RENDER_MEMORY_BYTES // 2**20:,} MB for this jobspec"
        return [Problem("limit", message, "Simplify its expressions.", sources.jobspec)]
    problems: list[Problem] = []
    for found in filter(None, map(_DIAGNOSTIC.search, output.splitlines())):
        place, var_file, line, message = found.groups()
        path = sources.var_files[int(var_file)][0] if var_file else sources.jobspec
        # After any failed expression Nomad adds this one, which says nothing new.
        if not (problems and "value must be known" in message):
            message = message.replace("stdin:", f"{sources.jobspec}:")
            problems.append(Problem(code, message, _HINT, path, int(line) if line and place[0] != "<" else None))
    summary = re.sub(r"^Error getting job struct: (Error parsing job file from -:)?", "", output.strip())
    return problems or [Problem(code, " ".join(summary.split())[:500] or "nomad failed", _HINT, sources.jobspec)]
