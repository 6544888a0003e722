"""Running conftest on the rules' files alone, with no network and nothing from our environment."""

import json
import os
import posixpath
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nomad_ci.checks import rego_functions
from nomad_ci.config.settings import CONFIG_FILE
from nomad_ci.core import limits
from nomad_ci.core.problems import Failure, Problem, cut_short, failure, suggestion
from nomad_ci.nomad.binary import limit_memory

Files = Mapping[str, bytes]  # Rego and its data, by their paths in the repository

_FILE = r"(?:rules|data)/(?P<number>\d+)\.(?:rego|json|ya?ml)"
_DIAGNOSTICS = (
    rf"Message:(?P<text>.*?) Location:{_FILE}:(?P<line>\d+)",
    rf"(?P<text>rule is using .*): rule in {_FILE} at line (?P<line>\d+)",
    rf"{_FILE}(?::(?P<line>\d+))?: (?:\w+_error: )?(?P<text>.*)",
)
_INSTALL = "Install conftest 0.68 or later, as with `brew install conftest`. A workflow needs a step that does so."


def require_compiles(files: Files) -> None:
    # No rule is in this package, so none runs.
    _test(files, {}, "--namespace=nomad_ci.nothing", "the rules cannot be loaded", "Fix the file.")


def evaluate(files: Files, document: Mapping[str, Any], subject: str) -> list[dict[str, Any]]:
    """conftest's result for each package. `subject` names the document in a message."""
    hint = "Fix the rule. Any value can be the text `(hidden)`, so test its type first, as with `is_number`."
    return _test(files, document, "--all-namespaces", f"the rules failed on {subject}, so it cannot pass", hint)


def _test(files: Files, document: Mapping[str, Any], scope: str, otherwise: str, hint: str) -> list[dict[str, Any]]:
    # Without the last, a function that fails makes its rule undefined, which is a pass.
    arguments = ["test", scope, "--output=json", "--no-fail", "--parser=json", "--show-builtin-errors"]
    arguments += ["--policy=rules", "--data=data", "--capabilities=capabilities.json", "-"]
    with tempfile.TemporaryDirectory(prefix="nomad-ci-") as scratch:
        _lay_out(files, Path(scratch))
        try:
            process = _run(arguments, json.dumps(document).encode(), scratch)
        except subprocess.TimeoutExpired:
            message = f"{otherwise}: conftest did not finish in {limits.RULES_SECONDS} seconds"
            raise failure("broken-rules", message, "Simplify the rules' loops.", CONFIG_FILE) from None
        except OSError as error:
            raise failure("broken-rules", f"conftest cannot be run: {error.strerror}", _INSTALL, CONFIG_FILE) from None
    output = process.stderr.decode(errors="replace")
    if process.returncode:
        raise Failure(*_diagnostics(output, list(files), otherwise, hint))
    try:
        results: list[dict[str, Any]] = json.loads(process.stdout)
    except ValueError:
        raise failure("broken-rules", f"{otherwise}: conftest gave no results", _INSTALL, CONFIG_FILE) from None
    return results


def _lay_out(files: Files, scratch: Path) -> None:
    """By number, since conftest gives a meaning to a comma or a colon in a path."""
    (scratch / "rules").mkdir()
    (scratch / "data").mkdir()
    for number, (path, content) in enumerate(files.items()):
        suffix = posixpath.splitext(path)[1]
        folder = "rules" if suffix == ".rego" else "data"
        (scratch / folder / f"{number}{suffix}").write_bytes(content)
    (scratch / "capabilities.json").write_text(json.dumps(rego_functions.capabilities()))


def _run(arguments: list[str], stdin: bytes, scratch: str) -> subprocess.CompletedProcess[bytes]:
    program = shutil.which("conftest")
    if not program:
        message = "conftest is not on PATH, and no job can pass `rules` without it"
        raise failure("broken-rules", message, _INSTALL, CONFIG_FILE)
    # It looks for conftest.toml where it runs, and for plugins in its home. A wrapper script needs PATH.
    env = {"HOME": scratch, "USERPROFILE": scratch, "GOMAXPROCS": "1"}
    env |= {name: os.environ[name] for name in ("PATH", "SYSTEMROOT") if name in os.environ}
    command, pipe = [os.path.abspath(program), *arguments], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, cwd=scratch, env=env) as process:
        limit_memory(process.pid)
        try:
            stdout, stderr = process.communicate(stdin, limits.RULES_SECONDS)
        finally:
            process.kill()
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def _diagnostics(output: str, paths: list[str], otherwise: str, hint: str) -> list[Problem]:
    def with_true_names(text: str) -> str:
        return cut_short(re.sub(_FILE, lambda file: paths[int(file["number"])], text), 300)

    for pattern in _DIAGNOSTICS:
        problems = []
        for found in re.finditer(pattern, output):
            cause, advice = _explained(with_true_names(found["text"]), hint)
            line = int(found["line"]) if found["line"] else None
            problems.append(Problem("broken-rules", f"{otherwise}: {cause}", advice, paths[int(found["number"])], line))
        if problems:
            return list(dict.fromkeys(problems))
    last_words = with_true_names(output.strip().partition("\n")[0].removeprefix("Error: running test: "))
    cause, advice = _explained(last_words, _INSTALL)
    return [Problem("broken-rules", f"{otherwise}: {cause or 'conftest was ended'}", advice, CONFIG_FILE)]


def _explained(text: str, hint: str) -> tuple[str, str]:
    """What conftest said and what to do about it, in better words where its own would mislead."""
    if function := re.fullmatch(r"undefined function (?!data\.)(\S+)", text):
        cause = f"`{function[1]}` is not a function that a rule may call"
        limit = "A rule sees only its input and data: it has no network, no files and no environment."
        return cause, suggestion(function[1], rego_functions.ARITIES) + limit
    if re.search(r"keyword is required|without 'contains' keyword", text):
        return text, "Write Rego 1.0: `deny contains msg if { … }`."
    if '"msg" field' in text:
        return "a rule gave an object with no text in `msg`", 'Have it give a text, or `{"msg": "…"}`.'
    if re.search(r"out of memory|cannot allocate memory", text):
        return f"conftest needs more than {limits.RENDER_MEMORY_BYTES // 2**20:,} MB", "Simplify the rules' loops."
    return text, hint
