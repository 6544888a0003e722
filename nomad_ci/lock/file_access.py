"""What `file`, `filebase64`, `fileexists` and `fileset` find from one working directory."""

import base64
import posixpath
import re
import unicodedata
from collections.abc import Container, Hashable
from dataclasses import dataclass, field, replace

from nomad_ci.config.settings import SourceOptions
from nomad_ci.core import globs
from nomad_ci.core.problems import Code, Problem, Severity, line_at
from nomad_ci.git.tree import LOCK_FILE, Resolved
from nomad_ci.hcl import values
from nomad_ci.hcl.nodes import HclError, LimitError
from nomad_ci.hcl.reach import Certainty, Reached
from nomad_ci.hcl.values import UNKNOWN, Unknown, Value
from nomad_ci.lock.model import READ_BY_JOB, absence_message
from nomad_ci.lock.observations import ObservedTree
from nomad_ci.lock.supplied import Supplied

_RUNTIME_HINT = "If it exists only at deploy time, list it in `runtime_files`."
_GAP = "\0"  # stands for the part of a path that is known only at run time
_CHECKOUT_FOLDER = "/<checkout>"
_CHECKOUT = _CHECKOUT_FOLDER * 32  # deep, so that `..` and `dirname` can leave the repository and still be followed


@dataclass
class Inputs:
    """The files that a job was found to read, and the problems that came up on the way."""

    files: set[str] = field(default_factory=set)
    links: set[str] = field(default_factory=set)
    runtime_files: set[str] = field(default_factory=set)
    problems: list[tuple[Problem, int]] = field(default_factory=list)  # each with the offset of its call
    is_widened: bool = False
    has_calls: bool = False  # whether any call looked for a file, found or not

    @property
    def has_errors(self) -> bool:
        return any(problem.severity == "error" for problem, _ in self.problems)

    def include(self, other: "Inputs") -> None:
        self.files |= other.files
        self.links |= other.links
        self.runtime_files |= other.runtime_files
        self.is_widened |= other.is_widened
        self.has_calls |= other.has_calls

    def problems_in(self, path: str, source: str) -> list[Problem]:
        """The problems, at their lines in the file that made the calls. A missing file keeps its own path."""
        placed = [
            replace(problem, path=problem.path or path, line=line_at(source, offset))
            for problem, offset in self.problems
        ]
        return list(dict.fromkeys(placed))

    def add(self, resolved: Resolved) -> None:
        self.files.add(resolved.path)
        self.links.update(resolved.links)


def explain_absence(resolved: Resolved, subject: str = READ_BY_JOB) -> Problem:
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
    return Problem("missing-file", absence_message(subject, path, "does not exist"), hint, path)


def view_key(options: SourceOptions, supplied: Supplied) -> Hashable:
    """All that `FileAccess` and `TerraformFiles` take from a job, but for the content of its private files."""
    names = None if supplied.files is None else frozenset(supplied.files)
    settings = (options.runtime_files, bool(options.extra_files), options.home, options.allow_fs)
    return settings, names, supplied.has_every_file, supplied.concealer


class FileAccess:
    """The file system as a jobspec sees it from one working directory, with a record of what it reads.

    `supplied` holds the run-time files once they are known, at deploy time.
    """

    def __init__(self, tree: ObservedTree, workdir: str, options: SourceOptions, supplied: Supplied) -> None:
        self.inputs = Inputs()
        self._tree, self._workdir, self._options, self._runtime = tree, workdir, options, supplied.files
        self._concealer = supplied.concealer
        self._is_runtime = globs.matcher(options.runtime_files)

    def _from_root(self, path: str) -> str:
        path = unicodedata.normalize("NFC", path)
        if re.match(r"~(/|$)", path):
            path = (self._options.home or "/~") + path[1:]
        return posixpath.normpath(posixpath.join(self._workdir, path))

    def _text(self, path: Value) -> str | Unknown | None:
        """A path as text. None for a value that is no path at all; Nomad reports that, if it gets there."""
        if path is None or isinstance(path, list | dict):
            return None
        return _from_workdir(values.concatenate([path]), self._workdir)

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

    def _read(self, path: str) -> bytes | None:
        content = self._tree.read(path)
        if self._concealer and content is not None:
            return self._concealer.content(path, content)
        return content

    def _glob(self, pattern: str) -> dict[str, Resolved]:
        try:
            return self._tree.glob(pattern)
        except globs.GlobError as error:
            raise LimitError(f"this pattern cannot be used: {_without_pattern(error)}") from None

    def _fileset_pattern(self, folder: str, pattern: str) -> str:
        path = unicodedata.normalize("NFC", f"{folder or '.'}/{pattern}")
        return posixpath.normpath(posixpath.join(globs.escape(self._workdir), path))

    def _runtime_matches(self, pattern: str) -> list[str]:
        """The items of `runtime_files` that a glob could match."""
        matches, start = globs.matcher([f"./{pattern}"]), _fixed_folder(pattern)
        return [
            listed
            for listed in self._options.runtime_files
            if matches(f"./{listed}") or (globs.is_glob(listed) and _overlap(start, _fixed_folder(listed)))
        ]

    def value(self, function: str, *arguments: Value) -> Value:
        """The result of a call, for when a path depends on it."""
        _check_count(function, arguments)
        if function == "abspath":
            return _abspath(arguments[0], self._workdir)
        texts = [values.to_string(argument) for argument in arguments]
        if function == "pathexpand":
            if texts[0].startswith("~"):
                return self._from_root(texts[0])
            return texts[0]
        path = str(self._text(texts[0]))
        if function == "fileset":
            return self._fileset(path, texts[1])
        found = self._locate(path)
        if isinstance(found, str):
            return self._runtime_value(function, found)
        return self._committed_value(function, found)

    def content(self, path: str, *, has_every_file: bool) -> tuple[bytes | None, bool]:
        """A file's bytes, or None until they are known; and whether it is a run-time or filtered file."""
        found, supplied = self._locate(path), self._runtime or {}
        if isinstance(found, str):
            if has_every_file and found not in supplied:
                raise HclError(f"the run-time file `{found}` does not exist")
            return supplied.get(found), True
        if found.kind != "file":
            raise HclError(explain_absence(found).message)
        committed = self._read(found.path)
        return supplied.get(found.path, committed), committed is None

    def record_inner_template(self, reached: Reached) -> None:
        """Reports a `templatefile` whose path only run time gives, since that template could read any further file."""
        is_late = any(isinstance(path, Unknown) for path in values.options(reached.arguments[0]))
        if is_late and not self._options.extra_files:
            self._report_unbounded(reached, "the template there could read any file")

    def _runtime_value(self, function: str, path: str) -> Value:
        if self._runtime is None:
            return UNKNOWN
        if function == "fileexists":
            return path in self._runtime
        if path not in self._runtime:
            raise HclError(f"the run-time file `{path}` does not exist")
        return _content_value(function, self._runtime[path])

    def _committed_value(self, function: str, found: Resolved) -> Value:
        if function == "fileexists" and found.kind != "folder":
            return found.kind == "file"
        if found.kind != "file":
            raise HclError(explain_absence(found).message)
        content = self._read(found.path)
        if content is None and self._runtime:  # it is behind a git filter
            content = self._runtime.get(found.path)
        return _content_value(function, content)

    def _fileset(self, folder: str, pattern: str) -> Value:
        full = self._fileset_pattern(folder, pattern)
        committed = [name for name, resolved in self._glob(full).items() if resolved.kind == "file"]
        late = self._runtime_names(full)
        names = committed + [name for name in late if not globs.is_glob(name) or name in committed]
        start = self._from_root(folder or ".")
        relative = [posixpath.relpath(f"/{name}", f"/{start}") for name in names]
        if late and self._runtime is None:
            return Unknown(members=tuple((name, name) for name in relative))
        return values.to_set(relative)

    def _runtime_names(self, pattern: str) -> list[str]:
        """The run-time files that a glob matches; until they are known, the items of `runtime_files` that it could."""
        if self._runtime is None:
            return self._runtime_matches(pattern)
        matches = globs.matcher([f"./{pattern}"])
        return [path for path in self._runtime if matches(f"./{path}")]

    def record(self, reached: Reached, exposed_abspaths: Container[int]) -> None:
        """Notes what a call can read, or why that cannot be told."""
        self.inputs.has_calls = True
        name = reached.call.name
        _check_count(name, reached.arguments)
        choices = [values.options(argument) for argument in reached.arguments]
        if name == "abspath" and reached.call.offset not in exposed_abspaths:
            return
        if name in ("abspath", "pathexpand"):
            self._check_portable(reached, choices[0])
        elif not self._options.allow_fs:
            message = f"`{name}` is used while `allow_fs` is false"
            self._report(reached, "fs-not-allowed", message, "Remove one of the two.")
        elif name == "fileset":
            for folder in choices[0]:
                for pattern in choices[1]:
                    self._record_fileset(reached, folder, pattern)
        else:
            self._record_paths(reached, choices[0])

    def _record_paths(self, reached: Reached, paths: tuple[Value, ...]) -> None:
        is_certain = reached.certainty == Certainty.CERTAIN and len(paths) == 1
        is_needed = is_certain and reached.call.name != "fileexists"
        for path in paths:
            text = self._text(path)
            if isinstance(text, Unknown):
                self._widen(reached, _with_gaps(text))
            elif text is not None:
                self._record_file(reached, self._locate(text), is_needed=is_needed)

    def _check_portable(self, reached: Reached, paths: tuple[Value, ...]) -> None:
        starts = [path.parts[0] if isinstance(path, Unknown) else path for path in paths]
        if reached.call.name == "abspath":
            if not all(isinstance(start, str) and start.startswith("/") for start in starts):
                message = "`abspath` gives a different job on every machine"
                hint = "Write the path out, or pass it as a variable. Use `abspath` only to name a file to read."
                self._report(reached, "runner-dependent", message, hint)
        elif not self._options.home and any(start is None or str(start).startswith("~") for start in starts):
            message = "`pathexpand` gives the home folder of whoever runs it"
            self._report(reached, "runner-dependent", message, 'Say what `~` means with `home = "/home/NAME"`.')

    def _record_file(self, reached: Reached, found: Resolved | str, *, is_needed: bool) -> None:
        if isinstance(found, str):
            self.inputs.runtime_files.add(found)
        elif found.kind == "file":
            self.inputs.add(found)
        elif is_needed or found.kind in ("outside", "loop"):
            self.inputs.problems.append((explain_absence(found), reached.call.offset))

    def _record_fileset(self, reached: Reached, folder: Value, pattern: Value) -> None:
        folder, pattern = self._text(folder), self._text(pattern)
        if folder is None or pattern is None:
            return
        if isinstance(folder, Unknown) or isinstance(pattern, Unknown):
            text = _with_gaps(values.concatenate([folder or ".", "/", pattern]))
            self._widen(reached, _wildcards_as_gaps(text))
            return
        full = self._fileset_pattern(folder, pattern)
        matches = self._glob(full)
        late = self._runtime_matches(full)
        self.inputs.runtime_files.update(late)
        if not late:
            self._check_fileset(reached, full, has_matches=bool(matches))
        if not _is_outside(full):
            for found in matches.values():
                self._record_file(reached, found, is_needed=False)

    def _check_fileset(self, reached: Reached, pattern: str, *, has_matches: bool) -> None:
        if any(_is_outside(posixpath.normpath(option)) for option in globs.alternatives(pattern)):
            self._record_file(reached, Resolved("outside", pattern), is_needed=True)
        elif not has_matches and reached.certainty == Certainty.CERTAIN:
            hint = "Correct the pattern, or set `workdir` to the folder that it starts from."
            self._report(reached, "empty-fileset", f"`fileset` matches nothing: `{pattern}`", hint, "warning")

    def _widen(self, reached: Reached, text: str) -> None:
        """Takes every file that a path with gaps could name. A gap may span folders."""
        self.inputs.is_widened = True
        if self._options.extra_files:
            return
        full = self._from_root(text)
        if not _is_bounded(text):
            if not self._record_late_matches(_gap_regex(full)):
                self._report_unbounded(reached, "nothing narrows it down")
            return
        if _is_outside(full):
            self._record_file(reached, Resolved("outside", full.replace(_GAP, "*")), is_needed=True)
            return
        allowed = _gap_regex(full)
        folder = posixpath.dirname(full.partition(_GAP)[0])
        candidates = self._glob(posixpath.join(globs.escape(folder), "**"))
        found = [resolved for name, resolved in candidates.items() if allowed.fullmatch(name)]
        has_late_matches = self._record_late_matches(allowed)
        for resolved in found:
            self._record_file(reached, resolved, is_needed=False)
        is_optional = reached.call.name == "fileexists" or reached.certainty == Certainty.GUARDED
        if not found and not has_late_matches and not is_optional:
            shown = re.sub(f"{_GAP}+", "*", text)
            self._report_unbounded(reached, f"no file matches `{shown}`")

    def _record_late_matches(self, allowed: re.Pattern[str]) -> bool:
        """Returns whether any item of `runtime_files` could match."""
        late = [listed for listed in self._options.runtime_files if allowed.fullmatch(listed) or globs.is_glob(listed)]
        self.inputs.runtime_files.update(late)
        return bool(late)

    def _report_unbounded(self, reached: Reached, why: str) -> None:
        hint = "Give the variable a value in `vars` or `var_files`, or list the possible files in `extra_files`."
        self._report(reached, "unbounded-path", f"this path is known only at run time, and {why}", hint)

    def _report(self, reached: Reached, code: Code, message: str, hint: str, severity: Severity = "error") -> None:
        self.inputs.problems.append((Problem(code, message, hint, severity=severity), reached.call.offset))


def _without_pattern(error: globs.GlobError) -> str:
    """What is wrong with a pattern that could be made from a secret."""
    if isinstance(error.__cause__, re.error):
        return "it has a bad character class"
    return str(error)


def _check_count(function: str, arguments: "tuple[Value, ...] | list[Value]") -> None:
    expected = 2 if function in ("fileset", "templatefile") else 1
    if len(arguments) != expected:
        raise HclError(f"`{function}` does not take {len(arguments)} argument(s)")


def _content_value(function: str, content: bytes | None) -> Value:
    if content is None:
        return UNKNOWN
    if function == "filebase64":
        return base64.b64encode(content).decode()
    try:
        return content.decode()
    except UnicodeDecodeError:
        raise HclError("`file` reads only UTF-8; use `filebase64`") from None


def _is_outside(path: str) -> bool:
    return path.startswith(("/", "../"))


def _with_gaps(path: Unknown) -> str:
    return "".join(_GAP if part is None else part for part in path.parts)


def _wildcards_as_gaps(pattern: str) -> str:
    return re.sub(r"\{.*\}|\[[^\]]*\]|\*\*/|[*?{}\[\]\\]", _GAP, pattern)


def _is_bounded(text: str) -> bool:
    """Whether the known parts of a path narrow it down. `..` after a gap could lead anywhere."""
    if not re.search(r"[^./\0]", text):
        return False
    return ".." not in text[text.index(_GAP) :].split("/")


def _gap_regex(path: str) -> re.Pattern[str]:
    # A gap that is a whole folder may be `.`, and so vanish with its slash.
    runs = [re.escape(run) for run in re.split(r"(?:(?<![^/])\0/|\0)+", path)]
    return re.compile(globs.sequence_regex(runs, "."), re.DOTALL)


def _fixed_folder(pattern: str) -> str:
    return posixpath.dirname(re.split(r"[*?\[{]", pattern)[0])


def _overlap(first: str, second: str) -> bool:
    shorter, longer = sorted((first, second), key=len)
    return posixpath.join(longer, "").startswith(posixpath.join(shorter, ""))


def _abspath(path: Value, workdir: str) -> Value:
    """A path in a checkout whose true place is not known. Unknown for one that was written as an absolute path."""
    text = values.concatenate([path])
    start = text
    if isinstance(text, Unknown):
        start = text.parts[0] or ""
    if not start.startswith("/"):
        text = values.concatenate([posixpath.join(_CHECKOUT, workdir, ""), text])
    elif not start.startswith(_CHECKOUT_FOLDER):
        return UNKNOWN
    if isinstance(text, Unknown):
        return text
    return posixpath.normpath(text)


def _from_workdir(path: str | Unknown, workdir: str) -> str | Unknown:
    """The same place from the working directory, if the path came from `abspath`."""
    if isinstance(path, str):
        return _relative_text(path, workdir)
    start, *rest = path.parts
    if not start or not start.startswith(_CHECKOUT_FOLDER):
        return path
    folder, _, name = start.rpartition("/")
    return Unknown((f"{_relative_text(folder, workdir)}/{name}", *rest))


def _relative_text(path: str, workdir: str) -> str:
    if not path.startswith(_CHECKOUT_FOLDER):
        return path
    return "./" + posixpath.relpath(path, posixpath.join(_CHECKOUT, workdir))
