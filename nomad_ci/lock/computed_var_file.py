"""A var file that calls functions. Nomad refuses these, so we work the values out."""

import posixpath
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from nomad_ci.hcl import nodes
from nomad_ci.hcl.nodes import Attribute, HclError
from nomad_ci.hcl.values import Value
from nomad_ci.lock.file_access import Inputs
from nomad_ci.lock.outline import explained
from nomad_ci.problems import Failure, Problem

if TYPE_CHECKING:
    from nomad_ci.lock.terraform_files import TerraformFiles

_HINT = "Fix the expression. A var file can call Terraform's functions, but cannot refer to variables."


class ComputedVarFile(Mapping[str, Value]):
    """Each value is worked out on first use, so a job depends only on the files that its own variables read."""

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
        self.warnings += files.problems(self._path, self._source)
        self._values[name] = value

    def _raise_file_errors(self, files: "TerraformFiles") -> None:
        if files.inputs.has_errors:
            raise Failure(*map(self._in_this_file, files.problems(self._path, self._source)))

    def _in_this_file(self, problem: Problem) -> Problem:
        if problem.code != "missing-file":
            return problem
        hint = (
            "Add the file to git, or correct the path, which starts at the var file's own folder. "
            "If it exists only at deploy time, list it in `runtime_files`."
        )
        return replace(problem, path=self._path, hint=hint)
