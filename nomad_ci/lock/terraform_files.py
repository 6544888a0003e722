"""The tree as Terraform's functions see it, for templates and computed var files."""

from nomad_ci.config.settings import SourceOptions
from nomad_ci.hcl.nodes import UnsupportedError
from nomad_ci.hcl.reach import Reached
from nomad_ci.hcl.values import Value
from nomad_ci.lock.file_access import FileAccess
from nomad_ci.lock.observations import ObservedTree
from nomad_ci.lock.supplied import Supplied
from nomad_ci.terraform.evaluator import TerraformEvaluator


class TerraformFiles:
    """The files from one folder, with an evaluator that reads them, and in `inputs` a record of what it may read."""

    def __init__(self, tree: ObservedTree, folder: str, options: SourceOptions, supplied: Supplied) -> None:
        self._access = FileAccess(tree, folder, options, supplied)
        self._has_every_file = supplied.has_every_file
        self.inputs = self._access.inputs
        self.evaluator = TerraformEvaluator(self, on_file_call=self._record, functions={"sensitive": _refuse_sensitive})
        self.has_private_content = False  # from a run-time or filtered file, whether or not it is at hand

    def read(self, path: str) -> bytes | None:
        content, is_private = self._access.content(path, has_every_file=self._has_every_file)
        self.has_private_content |= is_private
        return content

    def exists(self, path: str) -> Value:
        return self._access.value("fileexists", path)

    def names(self, folder: str, pattern: str) -> Value:
        return self._access.value("fileset", folder, pattern)

    def _record(self, reached: Reached) -> None:
        self._access.record(reached, ())
        if reached.call.name == "templatefile":
            self._access.record_inner_template(reached)


def _refuse_sensitive(value: Value) -> Value:
    hint = "Remove the call. To keep the value hidden, give it as NOMAD_VAR_NAME, or a name such as `db_password`."
    raise UnsupportedError("nomad-ci cannot mark a value, and a plan could show it", hint=hint)
