"""Running the nomad binary on a job's files alone, with nothing from our environment."""

import contextlib
import hashlib
import json
import os
import posixpath
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import zlib
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from nomad_ci.core import disk, limits
from nomad_ci.core.cache import Cache
from nomad_ci.core.once import computed_once
from nomad_ci.core.problems import Failure, Problem, failure
from nomad_ci.nomad.job import JobData

if TYPE_CHECKING:
    from nomad_ci.nomad.listener import Listener

_DIAGNOSTIC = re.compile(r"(?:^|: )(stdin|<[^>]*>):(\d+)?(?:,[-\d,]+)?: (.*)")
_VAR_FILE = re.compile(r"<var-file (\d+)>")
_HINT = "Fix the jobspec. The message is Nomad's own."
_SMALLEST_BINARY = 50 * 2**20
_MOST_BYTES_REMEMBERED = 64 * 2**20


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
    variables: Mapping[str, str] = field(default_factory=dict)  # as -var
    secrets: Mapping[str, str] = field(default_factory=dict)  # outrank var files, yet stay off the command line
    secret_expressions: Collection[str] = ()  # the names of those that are HCL, as a list is, rather than text
    environment: Mapping[str, str] = field(default_factory=dict)
    home: str | None = None
    template_lines: Sequence[int] = ()  # where the text was filled from a template: the line that each came from

    def true_line(self, line: int) -> int:
        """The line of the jobspec that gave this line of the text."""
        if not self.template_lines:
            return line
        return self.template_lines[min(line, len(self.template_lines)) - 1]


class Binary:
    """The nomad binary on PATH. It remembers its renders, since a job is looked at more than once in a run.

    With a `cache`, its version is remembered from one run to the next.
    """

    def __init__(self, cache: Cache | None = None) -> None:
        self._cache = cache
        self._cores = threading.Semaphore((os.cpu_count() or 1) + 1)
        self._renders: dict[bytes, bytes] = {}
        self._bytes_remembered = 0
        self._version_answer: Future[str] | None = None

    @cached_property
    def path(self) -> str:
        """Looked for on first use, since some commands get by without it."""
        path = shutil.which("nomad")
        if not path:
            message = "the nomad binary is not on PATH, and only it can render a jobspec"
            raise failure("no-nomad", message, "Install Nomad 1.6 or later, in the version that your cluster runs.")
        return os.path.abspath(path)

    def require(self) -> str:
        """Fails at once if there is none, rather than once for each job."""
        return self.path

    def ask_version(self) -> None:
        """Starts to find it out, since that takes as long as a render and is needed right after the first."""
        if not self._remembered_version:
            pool = ThreadPoolExecutor(1)
            self._version_answer = pool.submit(self._read_version)
            pool.shutdown(wait=False)

    @cached_property
    def version(self) -> str:
        if self._remembered_version:
            return self._remembered_version
        version = self._version_answer.result() if self._version_answer else self._read_version()
        if self._cache and self._identity:
            self._cache.put(self._identity, version)
        return version

    @property
    def release(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.version)[:3]))

    @cached_property
    def _identity(self) -> str | None:
        return _identity_of(self.path)

    @cached_property
    def _remembered_version(self) -> str | None:
        return self._cache.get(self._identity) if self._cache and self._identity else None

    def _read_version(self) -> str:
        found = re.search(r"Nomad v(\S+)", self._run(["version"], b"", None, {}).stdout.decode(errors="replace"))
        if not found:
            raise failure("no-nomad", f"`{self.path} version` does not name a Nomad version", "Reinstall Nomad.")
        return found[1]

    def render(self, sources: Sources) -> JobData:
        job: JobData = json.loads(self._output(sources))["Job"]
        return job

    def _output(self, sources: Sources) -> bytes:
        key = _digest(sources)
        if key in self._renders:
            return zlib.decompress(self._renders[key])
        process = self._run_on(sources, ["job", "run", "-output"])
        if process.returncode:
            raise Failure(*_diagnostics(process.stderr.decode(errors="replace"), sources))
        self._remember(key, process.stdout)
        return process.stdout

    def _remember(self, key: bytes, output: bytes) -> None:
        if key not in self._renders and self._bytes_remembered < _MOST_BYTES_REMEMBERED:
            self._renders[key] = zlib.compress(output, 1)
            self._bytes_remembered += len(self._renders[key])

    @computed_once
    def _listener(self) -> "Listener":
        from nomad_ci.nomad.listener import Listener  # only validation needs a server

        return Listener()

    def validate(self, sources: Sources) -> list[str]:
        """Nomad's structural complaints, as a tree of lines. Driver settings are checked only by a client."""
        with self._listener.expecting() as (agent, requests):
            process = self._run_on(sources, ["job", "validate"], agent)
        for request in requests:
            self._remember(_digest(sources), request)
        if not process.returncode:
            return []
        output = process.stderr.decode(errors="replace")
        if "validation errors" not in output:
            raise Failure(*_diagnostics(output, sources))
        return output.splitlines()

    def format(self, path: str, text: bytes) -> bytes:
        process = self._run(["fmt", "-list=false", "-"], text, None, {})
        if process.returncode:
            output = process.stderr.decode(errors="replace")
            line = re.search(r"line (\d+)", output)
            message = next(iter(output.strip().splitlines()), "nomad fmt failed").removeprefix("Error: ")
            raise failure("syntax", message, "Fix the HCL.", path, int(line[1]) if line else None)
        return process.stdout

    def _run_on(
        self, sources: Sources, command: list[str], agent: Mapping[str, str] | None = None
    ) -> subprocess.CompletedProcess[bytes]:
        with tempfile.TemporaryDirectory(prefix="nomad-ci-") as folder:
            scratch = os.path.realpath(folder)
            workdir = _lay_out(sources, scratch)
            arguments = ["-json"] if sources.is_api_json else ["-hcl2-strict=false"]
            for number, (_, content) in enumerate(_var_files(sources)):
                _write(f"{scratch}/var-files/{number}", content)
                arguments.append(f"-var-file={scratch}/var-files/{number}")
            arguments += [f"-var={name}={value}" for name, value in sources.variables.items()]
            env = {f"NOMAD_VAR_{name}": value for name, value in sources.environment.items()}
            env |= agent or {}
            if sources.home:
                env["HOME"] = sources.home
            try:
                # From standard input, since Nomad would treat a file name as a URL to fetch.
                process = self._run([*command, *arguments, "-"], sources.text, workdir, env)
            except subprocess.TimeoutExpired:
                message = f"Nomad did not finish with this jobspec in {limits.RENDER_SECONDS} seconds"
                raise failure("limit", message, "Simplify its expressions.", sources.jobspec) from None
            process.stderr = _without_scratch(process.stderr, scratch)
            return process

    def _run(
        self, arguments: list[str], stdin: bytes, workdir: str | None, extra_env: Mapping[str, str]
    ) -> subprocess.CompletedProcess[bytes]:
        # This address cannot be an agent's. The Go settings cut start-up time.
        env = {"NOMAD_ADDR": f"unix://{os.devnull}", "NOMAD_CLI_NO_COLOR": "1", "CHECKPOINT_DISABLE": "1"}
        env |= {"GOGC": "400", "GOMAXPROCS": "1", "GODEBUG": "asyncpreemptoff=1,memprofilerate=0"}
        env |= extra_env
        if not self._identity:  # a shim needs PATH, whereas Nomad itself only loses time searching it
            env["PATH"] = os.environ.get("PATH", "")
        if "SYSTEMROOT" in os.environ:  # on Windows, a program cannot open a socket without it
            env["SYSTEMROOT"] = os.environ["SYSTEMROOT"]
        pipe = subprocess.PIPE
        with (
            self._cores,
            subprocess.Popen(
                [self.path, *arguments], stdin=pipe, stdout=pipe, stderr=pipe, cwd=workdir, env=env
            ) as process,
        ):
            limit_memory(process.pid)
            try:
                stdout, stderr = process.communicate(stdin, limits.RENDER_SECONDS)
            finally:
                process.kill()
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)


def _identity_of(path: str) -> str | None:
    """None for a version manager's shim, which can lead to another Nomad without changing."""
    path = os.path.realpath(path)
    status = os.stat(path)
    if os.path.basename(path) != "nomad" or status.st_size < _SMALLEST_BINARY:
        return None
    return f"version {path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _var_files(sources: Sources) -> list[tuple[str, bytes]]:
    """Each with what the user knows it as. A secret has one to itself, so that an error can be traced to it."""
    files = list(sources.var_files)
    for name, text in sources.secrets.items():
        content = json.dumps({name: text})  # in a JSON var file, `${` is plain text
        if name in sources.secret_expressions:
            content = f"{name} = (\n{text}\n)\n"
        files.append((f"--var {name}", disk.encode(content)))
    return files


def _without_scratch(output: bytes, scratch: str) -> bytes:
    if not output:
        return output
    folder = re.escape(os.fsencode(scratch))
    output = re.sub(folder + rb"/var-files/(\d+)", rb"<var-file \1>", output)
    return re.sub(folder + rb"(?:[/\\]tree\b)*", b".", output)


def _digest(sources: Sources) -> bytes:
    return hashlib.sha256(repr(sources).encode(errors="backslashreplace")).digest()


def limit_memory(pid: int) -> None:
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


def _diagnostics(output: str, sources: Sources) -> list[Problem]:
    if re.search(r"out of memory|cannot allocate memory", output[:2000]):
        message = f"Nomad needs more than {limits.RENDER_MEMORY_BYTES // 2**20:,} MB for this jobspec"
        return [Problem("limit", message, "Simplify its expressions.", sources.jobspec)]
    problems: list[Problem] = []
    for found in filter(None, map(_DIAGNOSTIC.search, output.splitlines())):
        problem = _diagnostic(found, sources)
        # After any failed expression Nomad adds this one, which says nothing new.
        is_echo = bool(problems) and "value must be known" in problem.message
        if not is_echo:
            problems.append(problem)
    if problems:
        return problems
    summary = re.sub(r"^Error getting job struct: (Error parsing job file from -:)?", "", output.strip())
    summary = _with_true_names(summary, sources)
    return [Problem("render", " ".join(summary.split())[:500] or "nomad failed", _HINT, sources.jobspec)]


def _diagnostic(found: re.Match[str], sources: Sources) -> Problem:
    place, line, message = found.groups()
    message = _with_true_names(message, sources)
    line_number = int(line) if line else None
    if place == "stdin":
        return Problem("render", message, _HINT, sources.jobspec, line_number and sources.true_line(line_number))
    var_file = _VAR_FILE.fullmatch(place)
    if not var_file:
        return Problem("render", message, _HINT, sources.jobspec)
    name = _with_true_names(place, sources)
    if int(var_file[1]) < len(sources.var_files):
        return Problem("render", message, _HINT, name, line_number)
    return Problem("render", f"`{name}`: {message}", "Correct the value, or its variable.", sources.jobspec)


def _with_true_names(message: str, sources: Sources) -> str:
    names = [name for name, _ in _var_files(sources)]
    message = _VAR_FILE.sub(lambda found: names[int(found[1])], message)
    message = re.sub(r"(?<=stdin:)\d+", lambda line: str(sources.true_line(int(line[0]))), message)
    return message.replace("stdin:", f"{sources.jobspec}:")
