"""The steps that the import takes on values: computing known ones, and building formulas from the others."""

import contextlib
import os
import posixpath
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property

from nomad_ci import secrecy
from nomad_ci.core import globs, limits
from nomad_ci.git.tree import Resolved, Tree
from nomad_ci.hcl import nodes, values
from nomad_ci.hcl.nodes import Expression, HclError, LimitError, UnsupportedError
from nomad_ci.hcl.values import Value
from nomad_ci.init.importer import printing, terms
from nomad_ci.init.importer.files import ignored_files
from nomad_ci.init.importer.terms import Formula, Keys, MachinePath, Missing
from nomad_ci.terraform import conversion, file_functions, templates
from nomad_ci.terraform.evaluator import TerraformEvaluator
from nomad_ci.terraform.functions import FUNCTIONS

Build = Callable[..., Expression]  # makes a node from its operands

_SHORTEST_SECRET_NUMBER = 1000  # a PIN; smaller numbers are counts and sizes
_SEPARATORS = ("", ":", ",", ";", "=", "/")  # as `split` and `join` take them

# These only move their arguments' members about, so a member need not be known.
_REARRANGING = (
    "concat",
    "element",
    "keys",
    "length",
    "lookup",
    "merge",
    "slice",
    "tolist",
    "tomap",
    "values",
    "zipmap",
)


class RootFiles:
    """The tree's files, by paths that start at a root module."""

    def __init__(self, tree: Tree, folder: str) -> None:
        self._tree, self._folder = tree, folder

    def find(self, path: str) -> Resolved:
        if path.startswith("~"):
            return Resolved("outside", path)
        return self._tree.resolve(posixpath.normpath(posixpath.join(self._folder, path)))

    def read(self, path: str) -> bytes | None:
        """A file's content. None if it is encrypted or secret, since what is read here can end up in the config."""
        found = self.find(path)
        if found.kind != "file":
            raise HclError(f"`{found.path}` is not a file in the repository")
        if self._tree.is_filtered(found.path):
            return None
        content = self._tree.read(found.path)
        if secrecy.is_secret_file(found.path, content):
            return None
        return content

    def exists(self, path: str) -> Value:
        return self.find(path).kind == "file"

    def is_only_on_disk(self, path: str) -> bool:
        """Whether a file exists outside git, so that Terraform sees it and the lock does not."""
        found = self.find(path)
        return found.kind == "missing" and os.path.isfile(os.path.join(self._tree.repository.root, found.path))

    def ignored_match(self, folder: str, pattern: str) -> str | None:
        """A file that `fileset` gives to Terraform, and not to the lock."""
        start = self.find(folder).path
        try:
            matches = globs.matcher([f"./{posixpath.normpath(posixpath.join(globs.escape(start), pattern))}"])
            return next((path for path in self._ignored if matches(f"./{path}")), None)
        except globs.GlobError:
            return None  # the lock will name it

    @cached_property
    def _ignored(self) -> list[str]:
        return ignored_files(self._tree)

    def names(self, folder: str, pattern: str) -> Value:
        start = posixpath.normpath(posixpath.join(self._folder, folder))
        try:
            found = self._tree.glob(posixpath.join(globs.escape(start), pattern))
        except globs.GlobError as error:
            raise LimitError(f"the pattern of this `fileset` cannot be used: {error}") from None
        names = [name for name, resolved in found.items() if resolved.kind == "file"]
        return values.to_set(posixpath.relpath(f"/{name}", f"/{start}") for name in names)


class Calculator:
    """The calculations of one root module. Each job gets a new budget of steps."""

    def __init__(self, files: RootFiles) -> None:
        self.files = files
        self.renew_budget()

    def renew_budget(self) -> None:
        self._evaluator = TerraformEvaluator(self.files)

    def spend(self, steps: int) -> None:
        self._evaluator.spend(steps)

    def is_constant(self, value: Value) -> bool:
        leaves = values.leaves(value)
        self.spend(len(leaves))
        return not any(map(values.is_open, leaves))

    def apply(self, build: Build, operands: list[Value]) -> Value:
        if self.is_constant(operands):
            return self._computed(build, operands)
        return self.formula(build, operands)

    def formula(self, build: Build, operands: list[Value]) -> Formula | Missing:
        size = 1 + terms.size_of(operands)
        self.spend(size)
        if missing := terms.missing_in(operands):
            return missing
        if size > limits.TOKENS:
            raise LimitError(f"written out, this expression would have more than {limits.TOKENS:,} parts")
        return Formula(expression=build(*map(terms.as_expression, operands)), size=size, reads=terms.files_in(operands))

    def _computed(self, build: Build, operands: list[Value]) -> Value:
        scope = {str(position): operand for position, operand in enumerate(operands)}
        return self.compute(build(*(nodes.Name(name, 0) for name in scope)), scope)

    def compute(self, expression: Expression, scope: Mapping[str, Value]) -> Value:
        try:
            value = self._evaluator.evaluate(expression, scope)
        except UnsupportedError as error:
            return Missing(reason=error.message)
        if terms.is_vague(value):
            return Missing(reason="it cannot be worked out without a file that is encrypted or looks secret")
        return value

    def convert(self, value: Value, constraint: Expression | None) -> Value:
        converter = conversion.TerraformConverter(self._evaluator.evaluate)
        converted = converter.convert(value, constraint)
        if terms.is_vague(converted):
            raise values.Undecidable
        return converted

    def call(self, name: str, arguments: list[Value], *, expands_last: bool = False) -> Value:
        def build(*parts: Expression) -> Expression:
            return nodes.Call(name, parts, expands_last, 0, 0)

        if name in file_functions.NAMES and arguments:
            return self._reading(name, build, arguments)
        if name not in FUNCTIONS and name != "templatestring":
            return terms.missing_in(arguments) or self._computed(build, [])
        if name == "templatestring" and len(arguments) == 2:
            return self.filled(*arguments)
        if name == "merge" and terms.missing_in(arguments):  # so that one unknown member does not cost the others
            arguments = [self.members(argument) for argument in arguments]
        if name in _REARRANGING and not any(map(values.is_open, arguments[:2])):
            with contextlib.suppress(values.Undecidable):
                return _rearranged(name, arguments)
        return self.apply(build, arguments)

    def _reading(self, name: str, build: Build, arguments: list[Value]) -> Value:
        path, *others = arguments
        if isinstance(path, MachinePath):
            path = path.relative
        if isinstance(path, str):
            path = path.removeprefix("./") or "."
        result = self.formula(build, [path, *others])
        present = self.present_value(path)  # another file may give the path
        if not isinstance(present, str):
            return result
        found = self.files.find(present)
        is_absent = found.kind != "file" and name not in ("fileexists", "fileset")
        if found.kind == "outside" or is_absent:
            # A path that comes from another file could be one of that file's secrets.
            shown = printing.one_line(path.expression) if isinstance(path, Formula) else found.path
            return Missing(reason=f"it reads `{shown}`, which is not a file in the repository")
        if name == "fileexists" and self.files.is_only_on_disk(present):
            return Missing(reason=f"it looks for `{found.path}`, which git ignores")
        pattern = self.present_value(others[0]) if name == "fileset" and others else None
        if isinstance(pattern, str) and (ignored := self.files.ignored_match(present, pattern)):
            return Missing(reason=f"it lists `{ignored}`, which git ignores")
        if name in ("file", "templatefile"):
            reading = terms.Reading(found.path, path, *others[:1])
            return replace(result, reading=reading, reads=result.reads | {found.path})
        return result

    def filled(self, template: Value, variables: Value) -> Value:
        """The result of `templatestring`, which for a file's text is `templatefile`."""
        if isinstance(template, Formula) and template.reading and template.reading.variables is None:
            return self.call("templatefile", [template.reading.argument, variables])
        return self.apply(lambda *parts: terms.call("templatestring", *parts), [template, variables])

    def present_value(self, value: Value) -> Value:
        """The value with each formula worked out from the files as they are now."""

        def work_out(_: Keys, leaf: Value) -> Value:
            if not isinstance(leaf, Formula):
                return leaf
            try:
                return self.compute(leaf.expression, {})
            except LimitError:
                raise
            except HclError:  # its message could quote the file
                return Missing(reason="it fails on the files as they are")

        return terms.with_leaves(value, work_out)

    def members(self, collection: Value) -> Value:
        """A formula that gives a map, as a map of formulas with the keys that it has now."""
        if not isinstance(collection, Formula):
            return collection
        present = self.present_value(collection)
        if not isinstance(present, dict):
            return present
        return {key: replace(collection, expression=terms.member(collection.expression, key)) for key in present}

    def fills_alike(self, source: str, first: dict[str, Value], second: dict[str, Value]) -> bool:
        """Whether a template gives the same text for two sets of variables, as far as they are known."""
        try:
            template = templates.parse(source)
            texts = [self._evaluator.fill(template, self.present_value(given)) for given in (first, second)]
        except HclError:
            return False
        return repr(texts[0]) == repr(texts[1])

    def without_secrets(self, name: str, value: Value) -> Value:
        """A secret that nobody marked as sensitive is not to be copied or printed either."""

        def screen(keys: Keys, leaf: Value) -> Value:
            constants = list(terms.constants_given_by(leaf.expression)) if isinstance(leaf, Formula) else [leaf]
            self.spend(max(1, len(constants)))
            if any(self._is_secret(keys, constant) for constant in constants):
                reason = f"`{'.'.join(filter(None, keys))}` looks like a secret"
                return Missing(reason=reason, is_secret=True, reads=terms.files_in(leaf))
            return leaf

        return terms.with_leaves(value, screen, (name,))

    def _is_secret(self, keys: Keys, constant: Value) -> bool:
        if type(constant) is int and abs(constant) >= _SHORTEST_SECRET_NUMBER:
            constant = values.to_string(constant)
        if not isinstance(constant, str) or constant.strip() in _SEPARATORS:
            return False
        looks_secret = secrecy.is_secret_member(keys, constant) or secrecy.holds_secret(constant)
        return looks_secret and not self.files.exists(constant)


def _rearranged(name: str, arguments: list[Value]) -> Value:
    """The evaluator would go through every member, which a `lookup` in a large map cannot afford."""
    try:
        result = FUNCTIONS[name](*arguments)
    except TypeError:
        raise HclError(f"`{name}` does not take {len(arguments)} argument(s)") from None
    if terms.is_vague(result):
        raise values.Undecidable
    return result
