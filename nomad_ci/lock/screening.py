"""The one way by which an evaluated value reaches a message.

An analysis that has something to report is run again with its secrets taken out. A problem that comes up there in the
same words holds nothing of a secret, whatever the jobspec computed from it. Any other loses its details.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from nomad_ci import secrecy
from nomad_ci.config.settings import JobOptions, SourceOptions
from nomad_ci.core import disk
from nomad_ci.core.problems import Code, Failure, Problem
from nomad_ci.core.results import HIDDEN
from nomad_ci.git.repository import GitError
from nomad_ci.hcl import values
from nomad_ci.hcl.values import UNKNOWN, Value
from nomad_ci.lock.supplied import Supplied

Analyse = Callable[[Supplied], Sequence[Problem]]  # gives the warnings, or raises the errors

_SHORTEST_SECRET_NUMBER = 1000  # a PIN; smaller numbers are counts and sizes
_CAUSES: dict[Code, str] = {
    "empty-fileset": "`fileset` matches nothing",
    "missing-file": "the job reads a file that does not exist",
    "outside-repository": "the job reads a file outside the repository",
    "syntax": "with its values, this is not valid HCL",
    "unbounded-path": "it cannot be told which files the job reads here",
}


@dataclass(frozen=True)
class _Concealer:
    """What takes the secrets out of one analysis, as it meets them. Each becomes `(hidden)`, or else unknown."""

    with_text: bool

    def value(self, name: str, value: Value) -> Value:
        """A variable, a local, or a member of one, without its secrets."""
        if isinstance(value, values.OneOf):
            return values.one_of(self.value(name, option) for option in value.options)
        if _is_secret(name, value):
            is_text = self.with_text and isinstance(value, str)
            return HIDDEN if is_text else UNKNOWN
        if isinstance(value, dict):
            return type(value)({key: self.value(key, item) for key, item in value.items()})
        if isinstance(value, list):
            return type(value)(self.value("", item) for item in value)
        return value

    def content(self, path: str, content: bytes) -> bytes | None:
        """A committed file's content, without its secrets. None stands for unknown."""
        if secrecy.is_secret_file(path, content):
            return HIDDEN.encode() if self.with_text else None
        return disk.encode(secrecy.mask_line(disk.decode_leniently(content)))

    def var_file(self, path: str, content: bytes) -> bytes:
        """The values of one that is no secret as a whole are judged by their names."""
        return b"" if secrecy.is_secret_file(path, content) else content

    def supplied(self, given: Supplied, options: SourceOptions) -> Supplied:
        listed = options.public_vars if isinstance(options, JobOptions) else ()
        public_names = {name.removeprefix("NOMAD_VAR_") for name in listed}
        overrides = self._variables(given.overrides, set(given.overrides))
        environment = self._variables(given.environment, public_names)
        files = None
        if self.with_text and given.files is not None:
            files = {path: b"" if path in options.var_files else HIDDEN.encode() for path in given.files}
        has_every_file = given.has_every_file and files is not None
        return Supplied(overrides, environment, files, given.stand_ins, has_every_file, self)

    def _variables(self, given: Mapping[str, str], public_names: set[str]) -> dict[str, str]:
        named = {name: text for name, text in given.items() if name in public_names and not secrecy.looks_secret(name)}
        kept = {name: text for name, text in named.items() if not secrecy.holds_secret(text)}
        if self.with_text:
            return dict.fromkeys(given, HIDDEN) | kept
        return kept


def _is_secret(name: str, value: Value) -> bool:
    has_secret_name = secrecy.looks_secret(name)
    if isinstance(value, str):
        # Under any such name a path or a switch is no secret, and all else is one.
        return secrecy.holds_secret(value) or (has_secret_name and secrecy.is_secret_setting("password", value))
    if values.is_number(value):
        return has_secret_name and abs(value) >= _SHORTEST_SECRET_NUMBER
    return has_secret_name and isinstance(value, list | dict | values.Unknown)


def screened(
    problems: Sequence[Problem], analyse: Analyse, jobspec: str, options: SourceOptions, supplied: Supplied
) -> tuple[Problem, ...]:
    """The problems that `analyse` gave for `supplied`, as they may be shown."""
    if all(problem.code == "limit" for problem in problems):  # these quote no value, and are slow to meet again
        return tuple(problems)
    public: list[Problem] = []
    for found in _without_secrets(analyse, options, supplied):
        public += found
        if all(problem in public for problem in problems):
            break
    own_files = (jobspec, *options.var_files)
    return tuple(dict.fromkeys(_as_shown(problem, public, own_files) for problem in problems))


def _without_secrets(analyse: Analyse, options: SourceOptions, supplied: Supplied) -> Iterator[Sequence[Problem]]:
    """Text keeps to the real branches, and fails where a secret is decoded. An unknown value does neither."""
    for concealer in (_Concealer(with_text=True), _Concealer(with_text=False)):
        try:
            problems = analyse(concealer.supplied(supplied, options))
        except GitError:
            raise
        except Failure as error:
            problems = error.problems
        yield problems


def _as_shown(problem: Problem, public: list[Problem], own_files: tuple[str, ...]) -> Problem:
    if problem in public:
        return problem
    cause = _CAUSES.get(problem.code, "this cannot be evaluated")
    message = f"{cause}; the details are hidden, as a value that may be secret has a part in it"
    path = problem.path if problem.path in own_files else own_files[0]  # a missing file comes with its own path
    return replace(problem, message=message, path=path)
