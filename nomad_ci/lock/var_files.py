"""A job's var files: committed, known only at run time, or computed."""

import posixpath
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from nomad_ci.config.settings import SourceOptions
from nomad_ci.core import globs
from nomad_ci.core.problems import Failure, Problem
from nomad_ci.hcl import nodes
from nomad_ci.hcl.nodes import Attribute, HclError
from nomad_ci.hcl.values import Value
from nomad_ci.lock.file_access import Inputs, explain_absence
from nomad_ci.lock.model import NAMED_AS_VAR_FILE
from nomad_ci.lock.observations import ObservedTree
from nomad_ci.lock.outline import explained
from nomad_ci.lock.supplied import Supplied
from nomad_ci.lock.variables import VarFile, calls_functions, parse_var_file, read_var_file

if TYPE_CHECKING:
    from nomad_ci.lock.terraform_files import TerraformFiles

_HINT = "Fix the expression. A var file can call Terraform's functions, but cannot refer to variables."


class ComputedVarFile(Mapping[str, Value]):
    """A var file that calls functions. Nomad refuses these, so we work the values out.

    Each is worked out on first use, so a job depends only on the files that its own variables read.
    """

    def __init__(
        self, path: str, source: str, attributes: list[Attribute], files_from: Callable[[str], "TerraformFiles"]
    ) -> None:
        self._path, self._source, self._files_from = path, source, files_from
        self._attributes = {attribute.name: attribute for attribute in attributes}
        self._values: dict[str, Value] = {}
        self._files: dict[str, TerraformFiles] = {}
        self.warnings: list[Problem] = []

    def __iter__(self) -> Iterator[str]:
        return iter(self._attributes)

    def __len__(self) -> int:
        return len(self._attributes)

    def __contains__(self, name: object) -> bool:
        return name in self._attributes

    def __getitem__(self, name: str) -> Value:
        self._work_out(name)
        return self._values[name]

    def inputs_of(self, name: str) -> Inputs:
        self._work_out(name)
        return self._files[name].inputs

    def wording_of(self, name: str) -> str:
        """Its expression, in a form that does not change with its place in the file."""
        return nodes.wording(self._attributes[name].value)

    def is_private(self, name: str) -> bool:
        """Whether a run-time or filtered file has a part in the value."""
        return bool(self.inputs_of(name).runtime_files) or self._files[name].has_private_content

    def _work_out(self, name: str) -> None:
        if name in self._values:
            return
        attribute = self._attributes[name]
        files = self._files[name] = self._files_from(posixpath.dirname(self._path))
        with explained("evaluation", self._path, self._source, _HINT):
            try:
                value = files.evaluator.evaluate(attribute.value, {})
            except HclError as error:
                self._raise_file_errors(files)
                if error.offset is None:
                    error.offset = attribute.offset
                raise
        self._raise_file_errors(files)
        self.warnings += files.inputs.problems_in(self._path, self._source)
        self._values[name] = value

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
        source, attributes = parse_var_file(path, content)
        file = ComputedVarFile(path, source, attributes, self._files_from)
        self.computed.append(file)
        return file

    def _files_from(self, folder: str) -> "TerraformFiles":
        from nomad_ci.lock.terraform_files import TerraformFiles  # most jobs are spared Terraform's functions

        if self._supplied.stand_ins is not None:  # what a private file gives has a stand-in, so the file needs none
            return TerraformFiles(self._tree, folder, self._options, Supplied(concealer=self._supplied.concealer))
        return TerraformFiles(self._tree, folder, self._options, self._supplied)
