"""One instance of a module: the values of its variables, locals, outputs and data sources."""

import posixpath
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from nomad_ci.core import limits
from nomad_ci.core.problems import failure, line_at
from nomad_ci.hcl import nodes, values
from nomad_ci.hcl.evaluate import Scope
from nomad_ci.hcl.nodes import Expression, HclError, LimitError
from nomad_ci.hcl.values import Value
from nomad_ci.init.importer import conversion, printing, terms
from nomad_ci.init.importer.calculator import Calculator
from nomad_ci.init.importer.files import Declaration, Folder, Folders, Name, Written
from nomad_ci.init.importer.reduction import Reduction
from nomad_ci.init.importer.terms import Formula, MachinePath, Missing
from nomad_ci.init.importer.tfvars import Tfvars

_LIMIT_HINT = "Correct it, or exclude its folder in nomad-ci.toml and write the tables for its jobs by hand."
# The arguments that name one of Nomad's objects. The provider gives them back as they were written.
_NAMING = ("name", "namespace", "path", "plugin_id", "volume_id")
_NAMED_BY_ID = ("nomad_acl_policy", "nomad_namespace", "nomad_node_pool")


@dataclass
class Root:
    """A folder that Terraform is run in, and what all of its modules share."""

    folders: Folders
    folder: Folder
    tfvars: Tfvars
    calculator: Calculator
    copies: int = 0
    listed_by_files: list[Written] = field(default_factory=list)  # each `count` or `for_each` that reads files


@dataclass(frozen=True)
class Copy:
    """One of the copies that `count` or `for_each` makes of a block.

    Where there is none, or none can be told, a stand-in with `absence` serves to find the jobspecs that it would use.
    """

    key: str | int | None = None
    scope: Scope = field(default_factory=dict)
    absence: "Absence | None" = None

    @property
    def suffix(self) -> str:
        if self.key is None:
            return ""
        return f"[{printing.one_line(nodes.Literal(self.key))}]"


@dataclass(frozen=True)
class Absence:
    """Why a block has no copies to import. Without `missing`, Terraform makes none either."""

    argument: str
    written: Written
    missing: Missing | None = None


@dataclass(frozen=True)
class Caller:
    """The `module` block that a module comes from."""

    module: "Module"
    name: str
    block: Declaration
    copy: Copy


class Module:
    """One instance of a module. Each of its values is worked out on first use."""

    def __init__(self, root: Root, folder: Folder, caller: Caller | None = None) -> None:
        self.root, self.folder, self.caller = root, folder, caller
        self.callers: tuple[Caller, ...] = ()
        if caller:
            self.callers = (*caller.module.callers, caller)
        self._calculator = root.calculator
        self._values: dict[Name, Value] = {}
        self._children: dict[str, list[Module]] = {}

    @property
    def prefix(self) -> str:
        """What the addresses of its resources start with."""
        return "".join(f"module.{caller.name}{caller.copy.suffix}." for caller in self.callers)

    def value(self, written: Written, scope: Scope | None = None, constraint: Expression | None = None) -> Value:
        """An expression that fails is `Missing`, so that it costs only the jobs that need it."""
        try:
            value = Reduction(self._calculator, self, written).value(written.expression, scope or {})
            if written.doubt:  # as a secret, so that constants in the expression are not printed
                return Missing(reason=written.doubt, is_secret=True, reads=terms.files_in(value))
            if constraint:
                return conversion.FormulaConverter(self._calculator).convert(value, constraint)
            return value
        except values.Undecidable:
            return Missing(reason=f"the value at {written.file.path}:{written.line} cannot be worked out exactly")
        except LimitError as error:
            raise failure("limit", error.message, _LIMIT_HINT, written.file.path, written.line) from None
        except HclError as error:
            line = line_at(written.file.source, error.offset or written.offset)
            return Missing(reason=f"{error.message} at {written.file.path}:{line}")

    def copies(self, block: Declaration) -> list[Copy]:
        argument = "for_each" if "for_each" in block.arguments else "count"
        written = block.arguments.get(argument)
        if not written:
            return [Copy(absence=self._disabled(block))]
        value = self.value(written)
        if isinstance(value, Formula):
            self.root.listed_by_files.append(written)
        if argument == "count":
            made = self._counted(self._calculator.present_value(value), written)
        else:
            made = self._keyed(self._calculator.members(value), written)
        if isinstance(made, Missing):
            return [Copy(None, {"each": made, "count": made}, Absence(argument, written, made))]
        nothing = Missing(reason=f"`{argument}` gives nothing")
        return made or [Copy(None, {"each": nothing, "count": nothing}, Absence(argument, written))]

    def _disabled(self, block: Declaration) -> Absence | None:
        """OpenTofu's `enabled`, for a block with no `count` or `for_each`."""
        written = block.inner("lifecycle").get("enabled")
        if not written:
            return None
        enabled = self._calculator.present_value(self.value(written, {}, nodes.Name("bool", 0)))
        if isinstance(enabled, Missing):
            return Absence("enabled", written, enabled)
        if enabled:
            return None
        return Absence("enabled", written)

    def _counted(self, count: Value, written: Written) -> list[Copy] | Missing:
        if isinstance(count, Missing):
            return count
        if isinstance(count, str) and count.isascii() and count.isdigit():
            count = int(count[: limits.NUMBER_DIGITS])
        if type(count) is not int or count < 0:
            return Missing(reason="it is not a whole number from 0 up")
        self._allow(count, written.file.path, written.line)
        return [Copy(index, {"count": {"index": index}}) for index in range(count)]

    def _keyed(self, collection: Value, written: Written) -> list[Copy] | Missing:
        if isinstance(collection, Missing):
            return collection
        is_set = isinstance(collection, values.Set)
        if is_set and (missing := terms.missing_in(collection)):
            return missing
        if not isinstance(collection, dict) and not (is_set and all(isinstance(key, str) for key in collection)):
            return Missing(reason="it is neither a map nor a set of strings")
        self._allow(len(collection), written.file.path, written.line)
        return [Copy(key, {"each": {"key": key, "value": item}}) for key, item in values.pairs(collection)]

    def _allow(self, copies: int, path: str, line: int) -> None:
        self.root.copies += copies
        if self.root.copies > limits.TERRAFORM_COPIES:
            message = f"this makes more than {limits.TERRAFORM_COPIES:,} modules and resources in all"
            raise failure("limit", message, _LIMIT_HINT, path, line)

    def children(self, name: str) -> list["Module"]:
        """The instances of a module that this one calls. Empty if it is not in the repository."""
        if name not in self._children:
            block = self.folder.calls[name]
            folder = self.root.folders.called(self.folder, block)
            if not folder:
                return []
            self._refuse_cycle(folder, block)
            copies = self.copies(block)
            if copies[0].key is None:
                self._allow(1, block.file.path, block.line)
            self._children[name] = [Module(self.root, folder, Caller(self, name, block, copy)) for copy in copies]
        return self._children[name]

    def _refuse_cycle(self, called: Folder, block: Declaration) -> None:
        above = [*(caller.module.folder.path for caller in self.callers), self.folder.path]
        if called.path in above:
            cycle = [path or "." for path in (*above[above.index(called.path) :], called.path)]
            message = f"modules call each other in a cycle: {' → '.join(cycle)}"
            raise failure("limit", message, "Remove one of the calls.", block.file.path, block.line)
        if len(above) > limits.NESTING:
            message = f"modules are nested more than {limits.NESTING} deep"
            raise failure("limit", message, _LIMIT_HINT, block.file.path, block.line)

    def look_up(self, words: Sequence[str]) -> tuple[Value, int]:
        match words:
            case ["path", "module", *_]:
                return posixpath.relpath(f"/{self.folder.path}", f"/{self.root.folder.path}"), 2
            case ["path", "root", *_]:
                return ".", 2
            case ["path", "cwd", *_]:
                return MachinePath(relative="."), 2
            case ["terraform" | "tofu", *_]:
                return Missing(reason="the workspace is chosen when Terraform runs", source="workspace"), 1
            case ["var", name, *_]:
                return self._once(("var", name), lambda: self._traced(name, self._variable(name))), 2
            case ["local", name, *_] if name in self.folder.locals:
                return self._once(("local", name), lambda: self.value(self.folder.locals[name])), 2
            case ["module", name, *rest] if name in self.folder.calls:
                return self._called(name, rest)
            case ["data" | "ephemeral" as mode, kind, name, *_]:
                return self._once((mode, kind, name), lambda: self._resource(mode, kind, name)), 3
            case [kind, name, *_] if ("resource", kind, name) in self.folder.declarations:
                return self._once((kind, name), lambda: self._resource("resource", kind, name)), 2
        return Missing(reason=f"`{'.'.join(words[:2])}` is not declared"), 1

    def _once(self, name: Name, work_out: Callable[[], Value]) -> Value:
        if name not in self._values:
            self._values[name] = Missing(reason=f"`{'.'.join(name)}` depends on itself")
            self._values[name] = self._calculator.without_secrets(name[-1], work_out())
        return self._values[name]

    def _traced(self, name: str, value: Value) -> Value:
        if isinstance(value, Missing) and not value.source:
            return replace(value, source=f"{self.root.folder.path} {self.prefix}var.{name}")
        return value

    def _variable(self, name: str) -> Value:
        block = self.folder.declarations.get(("variable", name))
        if not block:
            return Missing(reason=f"`var.{name}` is not declared")
        if _is_sensitive(block):
            return Missing(reason=f"`var.{name}` is sensitive", is_secret=True)
        default = block.arguments.get("default")
        constraint = block.arguments["type"].expression if "type" in block.arguments else None
        if self.caller:
            given: Written | Missing | None = self.caller.block.arguments.get(name)
        else:
            given = self.root.tfvars.get(name)
        if isinstance(given, Missing):
            return given
        if given:
            if self.caller:
                value = self.caller.module.value(given, self.caller.copy.scope, constraint)
            else:
                value = self.value(given, {}, constraint)
            if value is not None or block.constant("nullable") is not False:
                return value
        if not default:
            return Missing(reason=f"`var.{name}` has no value in the repository")
        return self.value(default, {}, constraint)

    def _called(self, name: str, rest: list[str]) -> tuple[Value, int]:
        """The outputs of a called module.

        Where it can, it works out one output alone, since the others may need the asker's own results.
        """
        if not self.root.folders.called(self.folder, self.folder.calls[name]):
            return Missing(reason=f"`module.{name}` is not in the repository"), 2
        children = self.children(name)
        copies = [child.callers[-1].copy for child in children]
        if copies == [Copy()] and rest:
            return children[0]._output(rest[0]), 3
        return self._once(("module", name), lambda: _gathered(copies, [child._outputs() for child in children])), 2

    def _outputs(self) -> Value:
        return {name: self._output(name) for name in self.folder.outputs}

    def _output(self, name: str) -> Value:
        block = self.folder.outputs.get(name)
        if not block or "value" not in block.arguments:
            return Missing(reason=f"`{self.prefix}{name}` is not declared")
        if _is_sensitive(block):
            return Missing(reason=f"`{self.prefix}{name}` is sensitive", is_secret=True)
        return self._once(("output", name), lambda: self.value(block.arguments["value"]))

    def _resource(self, mode: str, kind: str, name: str) -> Value:
        address = f"{mode}.{kind}.{name}".removeprefix("resource.")
        live = Missing(reason=f"`{address}` needs live data")
        block = self.folder.declarations.get((mode, kind, name))
        if not block:
            return Missing(reason=f"`{address}` is not declared")
        if kind == "template_file" and "template" in block.arguments:
            copies = self.copies(block)
            return _gathered(copies, [{"rendered": self._template_file(block, copy.scope)} for copy in copies])
        if (mode, kind) == ("data", "local_file") and "filename" in block.arguments:
            copies = self.copies(block)
            filename = block.arguments["filename"]
            reading = filename.part(terms.call("file", filename.expression))
            return _gathered(copies, [{"content": self.value(reading, copy.scope)} for copy in copies])
        if kind.startswith("nomad_"):
            copies = self.copies(block)
            return _gathered(copies, [replace(live, attributes=self._names(kind, block, copy)) for copy in copies])
        if "for_each" in block.arguments:  # its keys can steer another `for_each`
            copies = self.copies(block)
            return _gathered(copies, [live] * len(copies))
        return live

    def _names(self, kind: str, block: Declaration, copy: Copy) -> dict[str, Value]:
        """The attributes of one of Nomad's objects that need no live data."""
        names = {}
        for name in block.arguments.keys() & _NAMING:
            value = self.value(block.arguments[name], copy.scope, nodes.Name("string", 0))
            if value is not None:  # which leaves it to the provider
                names[name] = self._calculator.without_secrets(name, value)
        if kind in _NAMED_BY_ID and "name" in names:
            names["id"] = names["name"]
        return names

    def _template_file(self, block: Declaration, scope: Scope) -> Value:
        """The result of a `template_file` data source: as `templatefile`, but its variables are all strings."""
        template = self.value(block.arguments["template"], scope)
        variables: Value = {}
        if written := block.arguments.get("vars"):
            variables = self.value(written, scope, conversion.MAP_OF_STRINGS)
        try:
            return self._calculator.filled(template, variables)
        except HclError as error:
            return Missing(reason=f"{error.message} at {block.file.path}:{block.line}")


def _is_sensitive(block: Declaration) -> bool:
    marks = [mark for mark in ("sensitive", "ephemeral") if mark in block.arguments]
    return any(block.constant(mark) not in (False, "false") for mark in marks)


def _gathered(copies: list[Copy], results: list[Value]) -> Value:
    """What a reference to the whole block gives: one result, a list of them for `count`, or a map for `for_each`."""
    first = copies[0]
    if first.absence:
        nothing: dict[str, Value] = {"count": [], "for_each": {}, "enabled": None}
        return first.absence.missing or nothing[first.absence.argument]
    if first.key is None:
        return results[0]
    if isinstance(first.key, int):
        return results
    return {copy.key: result for copy, result in zip(copies, results, strict=True)}
