"""What `file`, `filebase64`, `fileexists` and `fileset` find from one working directory."""

import base64
import posixpath
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field

from nomad_ci import globs
from nomad_ci.config.settings import SourceOptions
from nomad_ci.git.tree import LOCK_FILE, Resolved
from nomad_ci.hcl import values
from nomad_ci.hcl.nodes import HclError, LimitError
from nomad_ci.hcl.reach import Certainty, Reached
from nomad_ci.hcl.values import UNKNOWN, Unknown, Value
from nomad_ci.lock.observations import ObservedTree
from nomad_ci.problems import Code, Problem, Severity

_RUNTIME_HINT = "If it exists only at deploy time, list it in `runtime_files`."


@dataclass
class Inputs:
    files: set[str] = field(default_factory=set)
    links: set[str] = field(default_factory=set)
    runtime_files: set[str] = field(default_factory=set)
    problems: list[tuple[Problem, int]] = field(default_factory=list)  # each with the offset of its call
    is_widened: bool = False

    @property
    def has_errors(self) -> bool:
        return any(problem.severity == "error" for problem, _ in self.problems)

    def add(self, resolved: Resolved) -> None:
        self.files.add(resolved.path)
        self.links.update(resolved.links)


def explain_absence(resolved: Resolved, subject: str) -> Problem:
    """Why a path that `subject` names is not a file in the tree."""
    path = resolved.path
    if resolved.kind == "outside":
        message = f"{subject} `{path}`, which is outside the repository"
        return Problem("outside-repository", message, f"Move the file into the repository. {_RUNTIME_HINT}")
    if resolved.kind == "loop":
        return Problem("limit", f"{subject} `{path}`, a symlink that leads back to itself", "Fix or remove the link.")
    if resolved.kind == "folder":
        return Problem("missing-file", f"{subject} `{path or '.'}`, which is a folder", "Name a file in it.")
    if path == LOCK_FILE:
        return Problem("missing-file", f"{subject} `{path}`, which cannot be an input to itself", "Read another file.")
    hint = f"Add the file or correct the path; `workdir` sets the folder that it starts from. {_RUNTIME_HINT}"
    return Problem("missing-file", f"{subject} `{path}`, which does not exist", hint, path)


class FileAccess:
    """`runtime` holds the run-time files once they are known, at deploy time."""

    def __init__(
        self, tree: ObservedTree, workdir: str, options: SourceOptions, runtime: Mapping[str, bytes] | None
    ) -> None:
        self.inputs = Inputs()
        self._tree, self._workdir, self._options, self._runtime = tree, workdir, options, runtime
        self._is_runtime = globs.matcher(options.runtime_files)

    def _from_root(self, path: str, *, is_pattern: bool = False) -> str:
        path = unicodedata.normalize("NFC", path)
        if re.match(r"~(/|$)", path) and not is_pattern:
            path = (self._options.home or "/~") + path[1:]
        start = globs.escape(self._workdir) if is_pattern else self._workdir
        return posixpath.normpath(posixpath.join(start, path))

    def _locate(self, path: str) -> Resolved | str:
        """A plain string names a run-time file."""
        wanted = self._from_root(path)
        if self._is_runtime(wanted):
            return wanted
        resolved = self._tree.resolve(wanted)
        if resolved.kind != "file" and self._is_runtime(resolved.path):
            self.inputs.links.update(resolved.links)
            return resolved.path
        return resolved

    def _glob(self, pattern: str) -> dict[str, Resolved]:
        try:
            return self._tree.glob(pattern)
        except globs.GlobError as error:
            raise LimitError(f"the pattern `{pattern}` cannot be used: {error}") from None

    def _fileset_pattern(self, folder: str, pattern: str) -> str:
        return self._from_root(f"{folder or '.'}/{pattern}", is_pattern=True)

    def _runtime_matches(self, pattern: str) -> list[str]:
        """The entries of `runtime_files` that a glob could match."""
        matches, start = globs.matcher([f"./{pattern}"]), _fixed_folder(pattern)
        return [
            entry
            for entry in self._options.runtime_files
            if matches(f"./{entry}") or (globs.is_glob(entry) and _overlap(start, _fixed_folder(entry)))
        ]

    def value(self, function: str, *arguments: Value) -> Value:
        """The result of a call, for when a path depends on it."""
        _check_count(function, arguments)
        texts = [values.to_string(argument) for argument in arguments]
        if function == "abspath":
            return UNKNOWN
        if function == "pathexpand":
            return self._from_root(texts[0]) if texts[0].startswith("~") else texts[0]
        if function == "fileset":
            return self._fileset(*texts)
        found = self._locate(texts[0])
        if isinstance(found, str):
            if self._runtime is None:
                return UNKNOWN
            exists, content = found in self._runtime, self._runtime.get(found)
        elif function == "fileexists" and found.kind != "folder":
            return found.kind == "file"
        elif found.kind == "file":
            exists, content = True, self._tree.read(found.path)
            content = (self._runtime or {}).get(found.path) if content is None else content
        else:
            raise HclError(explain_absence(found, "the job reads").message)
        if function != "fileexists" and not exists:
            raise HclError(f"the run-time file `{found}` does not exist")
        return exists if function == "fileexists" else _content_value(function, content)

    def _fileset(self, folder: str, pattern: str) -> Value:
        full = self._fileset_pattern(folder, pattern)
        names = [name for name, resolved in self._glob(full).items() if resolved.kind == "file"]
        entries = self._runtime_matches(full)
        matches = globs.matcher([f"./{full}"])
        late = entries if self._runtime is None else [path for path in self._runtime if matches(f"./{path}")]
        start = self._from_root(folder or ".")
        relative = [
            posixpath.relpath(f"/{name}", f"/{start}")
            for name in (*names, *late)
            if not globs.is_glob(name) or name in names
        ]
        if entries and self._runtime is None:
            return Unknown(members=tuple((name, name) for name in relative))
        return values.to_set(relative)

    def record(self, reached: Reached) -> None:
        """Notes what a call can read, or why that cannot be told."""
        name = reached.call.name
        _check_count(name, reached.arguments)
        choices = [values.options(argument) for argument in reached.arguments]
        if name in ("abspath", "pathexpand"):
            self._check_portable(reached, choices[0])
        elif not self._options.allow_fs:
            self._report(
                reached, "fs-not-allowed", f"`{name}` is used while `allow_fs` is false", "Remove one of the two."
            )
        elif name == "fileset":
            for folder in choices[0]:
                for pattern in choices[1]:
                    self._record_fileset(reached, folder, pattern)
        else:
            for path in choices[0]:
                text = _text(path)
                if isinstance(text, Unknown):
                    self._widen(reached, text, is_pattern=False)
                elif text is not None:
                    is_needed = name != "fileexists" and reached.certainty == Certainty.CERTAIN and len(choices[0]) == 1
                    self._record_file(reached, self._locate(text), is_needed=is_needed)

    def _check_portable(self, reached: Reached, paths: tuple[Value, ...]) -> None:
        starts = [path.parts[0] if isinstance(path, Unknown) else path for path in paths]
        if reached.call.name == "abspath":
            if not all(isinstance(start, str) and start.startswith("/") for start in starts):
                message = "`abspath` gives a different job on every machine"
                self._report(reached, "runner-dependent", message, "Write the path out, or pass it as a variable.")
        elif not self._options.home and any(start is None or str(start).startswith("~") for start in starts):
            message = "`pathexpand` gives the home folder of whoever runs it"
            self._report(reached, "runner-dependent", message, 'Say what `~` means with `home = "/home/NAME"`.')

    def _record_file(self, reached: Reached, found: Resolved | str, *, is_needed: bool) -> None:
        if isinstance(found, str):
            self.inputs.runtime_files.add(found)
        elif found.kind == "file":
            self.inputs.add(found)
        elif is_needed or found.kind in ("outside", "loop"):
            self.inputs.problems.append((explain_absence(found, "the job reads"), reached.call.offset))

    def _record_fileset(self, reached: Reached, folder: Value, pattern: Value) -> None:
        folder, pattern = _text(folder), _text(pattern)
        if folder is None or pattern is None:
            return
        if isinstance(folder, Unknown) or isinstance(pattern, Unknown):
            self._widen(reached, values.concatenate([folder or ".", "/", pattern]), is_pattern=True)
            return
        full = self._fileset_pattern(folder, pattern)
        matches = self._glob(full)
        late = self._runtime_matches(full)
        self.inputs.runtime_files.update(late)
        if not late and any(posixpath.normpath(option).startswith(("/", "../")) for option in globs.alternatives(full)):
            self._record_file(reached, Resolved("outside", full), is_needed=True)
        elif not matches and not late and reached.certainty == Certainty.CERTAIN:
            hint = "Correct the pattern, or set `workdir` to the folder that it starts from."
            self._report(reached, "empty-fileset", f"`fileset` matches nothing: `{full}`", hint, "warning")
        for found in matches.values() if not full.startswith(("/", "../")) else ():
            self._record_file(reached, found, is_needed=False)

    def _widen(self, reached: Reached, path: Unknown, *, is_pattern: bool) -> None:
        """Takes every file that the known text allows. A gap may span folders."""
        self.inputs.is_widened = True
        if self._options.extra_files:
            return
        gap = "\0"
        text = "".join(gap if part is None else part for part in path.parts)
        if is_pattern:
            text = re.sub(r"\{.*\}|\[[^\]]*\]|\*\*/|[*?{}\[\]\\]", gap, text)
        shown = re.sub(f"{gap}+", "*", text)
        # `..` after a gap could lead anywhere.
        is_bounded = re.search(r"[^./\0]", text) and ".." not in text[text.index(gap) :].split("/")
        full = self._from_root(text)
        if is_bounded and full.startswith(("/", "../")):
            self._record_file(reached, Resolved("outside", full.replace(gap, "*")), is_needed=True)
            return
        folder = posixpath.dirname(full.partition(gap)[0])
        # A gap that is a whole folder may be `.`, and so vanish with its slash.
        runs = [re.escape(run) for run in re.split(r"(?:(?<![^/])\0/|\0)+", full)]
        allowed = re.compile(globs.sequence_regex(runs, "."), re.DOTALL)
        candidates = self._glob(posixpath.join(globs.escape(folder), "**")) if is_bounded else {}
        found = [resolved for name, resolved in candidates.items() if allowed.fullmatch(name)]
        late = [entry for entry in self._options.runtime_files if allowed.fullmatch(entry) or globs.is_glob(entry)]
        self.inputs.runtime_files.update(late)
        for resolved in found:
            self._record_file(reached, resolved, is_needed=False)
        is_optional = is_bounded and (reached.call.name == "fileexists" or reached.certainty == Certainty.GUARDED)
        if not found and not late and not is_optional:
            what = f"no file matches `{shown}`" if is_bounded else "nothing narrows it down"
            hint = "Give the variable a value in `vars` or `var_files`, or list the possible files in `extra_files`."
            self._report(reached, "unbounded-path", f"this path is known only at run time, and {what}", hint)

    def _report(self, reached: Reached, code: Code, message: str, hint: str, severity: Severity = "error") -> None:
        self.inputs.problems.append((Problem(code, message, hint, severity=severity), reached.call.offset))


def _check_count(function: str, arguments: "tuple[Value, ...] | list[Value]") -> None:
    if len(arguments) != (2 if function == "fileset" else 1):
        raise HclError(f"`{function}` does not take {len(arguments)} argument(s)")


def _text(path: Value) -> str | Unknown | None:
    """None for a value that is no path at all; Nomad reports that, if it gets there."""
    if path is None or isinstance(path, list | dict):
        return None
    text: str | Unknown = values.concatenate([path])
    return text


def _content_value(function: str, content: bytes | None) -> Value:
    if content is None:
        return UNKNOWN
    if function == "filebase64":
        return base64.b64encode(content).decode()
    try:
        return content.decode()
    except UnicodeDecodeError:
        raise HclError("`file` reads only UTF-8; use `filebase64`") from None


def _fixed_folder(pattern: str) -> str:
    return posixpath.dirname(re.split(r"[*?\[{]", pattern)[0])


def _overlap(first: str, second: str) -> bool:
    shorter, longer = sorted((first, second), key=len)
    return posixpath.join(longer, "").startswith(posixpath.join(shorter, ""))
