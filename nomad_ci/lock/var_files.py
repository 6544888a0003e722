"""A job's var files: committed, known only at run time, or computed."""

import posixpath
from collections.abc import Container, Hashable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

from nomad_ci.config.settings import SourceOptions
from nomad_ci.core import globs
from nomad_ci.core.problems import Failure, Problem
from nomad_ci.git.repository import GitError
from nomad_ci.git.tree import MissingSubmodule, Tree
from nomad_ci.hcl import nodes
from nomad_ci.hcl.nodes import Attribute, HclError
from nomad_ci.hcl.values import Value
from nomad_ci.lock import file_access
from nomad_ci.lock.file_access import Inputs, explain_absence
from nomad_ci.lock.model import NAMED_AS_VAR_FILE
from nomad_ci.lock.observations import Observation, ObservedTree
from nomad_ci.lock.outline import explained
from nomad_ci.lock.supplied import Supplied
from nomad_ci.lock.variables import VarFile, calls_functions, parse_var_file, read_var_file

if TYPE_CHECKING:
    from nomad_ci.lock.terraform_files import TerraformFiles

_HINT = "Fix the expression. A var file can call Terraform's functions, but cannot refer to variables."


class _Result(NamedTuple):
    """One worked-out value, or the errors that came in its place, with what it was made from."""

    value: Value
    errors: tuple[Problem, ...]
    inputs: Inputs
    is_private: bool
    observations: list[Observation]


# Many jobs may name one var file. No result that a run-time or filtered file has a part in is kept here.
_shared: WeakKeyDictionary[Tree, dict[Hashable, _Result]] = WeakKeyDictionary()


class ComputedVarFile(Mapping[str, Value]):
    """A var file that calls functions. Nomad refuses these, so we work the values out.

    Each is worked out on first use, so a job depends only on the files that its own variables read.
    """

    def __init__(
        self, path: str, content: bytes, tree: ObservedTree, options: SourceOptions, supplied: Supplied
    ) -> None:
        self._path, self._tree, self._options, self._supplied = path, tree, options, supplied
        self._source, attributes = parse_var_file(path, content)
        self._attributes = {attribute.name: attribute for attribute in attributes}
        self._results: dict[str, _Result] = {}
        self.warnings: list[Problem] = []

    def __iter__(self) -> Iterator[str]:
        return iter(self._attributes)

    def __len__(self) -> int:
        return len(self._attributes)

    def __contains__(self, name: object) -> bool:
        return name in self._attributes

    def __getitem__(self, name: str) -> Value:
        return self._result(name).value

    def inputs_of(self, name: str) -> Inputs:
        return self._result(name).inputs

    def wording_of(self, name: str) -> str:
        """Its expression, in a form that does not change with its place in the file."""
        return nodes.wording(self._attributes[name].value)

    def is_private(self, name: str) -> bool:
        """Whether a run-time or filtered file has a part in the value."""
        return self._result(name).is_private

    def _result(self, name: str) -> _Result:
        if name in self._results:
            return self._results[name]
        shared = _shared.setdefault(self._tree.tree, {})
        key = (self._path, self._source, name, file_access.view_key(self._options, self._supplied))
        result = shared.get(key) or self._work_out(self._attributes[name])
        if not result.is_private:
            shared[key] = result
        self._tree.include(result.observations)  # the cache of each job must know what the value was made from
        if result.errors:
            raise Failure(*result.errors)
        self.warnings += result.inputs.problems_in(self._path, self._source)
        self._results[name] = result
        return result

    def _work_out(self, attribute: Attribute) -> _Result:
        from nomad_ci.lock.terraform_files import TerraformFiles  # most jobs are spared Terraform's functions

        tree = ObservedTree(self._tree.tree)
        files = TerraformFiles(tree, posixpath.dirname(self._path), self._options, self._supplied)
        value, errors = None, tuple[Problem, ...]()
        try:
            value = self._evaluate(attribute, files)
        except (GitError, MissingSubmodule):
            self._tree.include(tree.observations)
            raise
        except Failure as error:
            errors = error.problems
        is_private = bool(files.inputs.runtime_files) or files.has_private_content
        return _Result(value, errors, files.inputs, is_private, tree.observations)

    def _evaluate(self, attribute: Attribute, files: "TerraformFiles") -> Value:
        with explained("evaluation", self._path, self._source, _HINT):
            try:
                value = files.evaluator.evaluate(attribute.value, {})
            except HclError as error:
                self._raise_file_errors(files)
                if error.offset is None:
                    error.offset = attribute.offset
                raise
        self._raise_file_errors(files)
        return value

    def _raise_file_errors(self, files: "TerraformFiles") -> None:
        if files.inputs.has_errors:
            raise Failure(*map(self._in_this_file, files.inputs.problems_in(self._path, self._source)))

    def _in_this_file(self, problem: Problem) -> Problem:
        if problem.code != "missing-file":
            return problem
        hint = (
            "Add the file to git, or correct the path, which starts at the var file's own folder. "
            "If it exists only at deploy time, list it in `runtime_files`."
        )
        return replace(problem, path=self._path, hint=hint)


class VarFiles:
    """The var files of one job, in their order. `inputs` has the links and run-time files among their paths."""

    def __init__(self, tree: ObservedTree, paths: tuple[str, ...], options: SourceOptions, supplied: Supplied) -> None:
        self._tree, self._options, self._supplied = tree, options, supplied
        self.inputs = Inputs()
        self.by_path: dict[str, VarFile] = {}
        self.committed: list[Mapping[str, Value]] = []  # those that anyone with the repository can read
        self.computed: list[ComputedVarFile] = []
        for path in paths:
            self._add(path)

    def inputs_of(self, names: Container[str]) -> Inputs:
        """The files that computed values of these variables read.

        Even a value that a later var file outranks counts, since that file may be known only at run time.
        """
        inputs = Inputs()
        for file in self.computed:
            for name in file:
                if name in names and name not in self._options.vars:
                    inputs.include(file.inputs_of(name))
        return inputs

    def _add(self, path: str) -> None:
        if globs.matcher(self._options.runtime_files)(path):
            self.inputs.runtime_files.add(path)
            self.by_path[path] = self._read_supplied(path)
            return
        found = self._tree.resolve(path)
        if found.kind != "file":
            hint = "Correct the path, which starts at the root of the repository, or add it to `runtime_files`."
            raise Failure(replace(explain_absence(found, NAMED_AS_VAR_FILE), hint=hint))
        self.inputs.links.update(found.links)
        content = self._tree.read(found.path)
        if content is None:  # it is behind a git filter
            self.by_path[found.path] = self._read_supplied(found.path)
            return
        file = self._read_committed(found.path, content)
        self.committed.append(file)
        self.by_path[found.path] = file

    def _read_supplied(self, path: str) -> VarFile:
        if self._supplied.files is None:
            return None
        return read_var_file(path, self._supplied.files.get(path, b""))

    def _read_committed(self, path: str, content: bytes) -> Mapping[str, Value]:
        if self._supplied.concealer:
            content = self._supplied.concealer.var_file(path, content)
        if not calls_functions(path, content):
            return read_var_file(path, content)
        supplied = self._supplied
        if supplied.stand_ins is not None:  # what a private file gives has a stand-in, so the file needs none
            supplied = Supplied(concealer=supplied.concealer)
        file = ComputedVarFile(path, content, self._tree, self._options, supplied)
        self.computed.append(file)
        return file
