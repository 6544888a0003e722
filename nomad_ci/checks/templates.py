"""What a job's `template` blocks read and set. Nothing here raises, and a text with no action loads no parser."""

import functools
from typing import TYPE_CHECKING, NamedTuple

from nomad_ci.core import limits
from nomad_ci.core.once import computed_once
from nomad_ci.core.results import HIDDEN
from nomad_ci.nomad.job import JobData
from nomad_ci.render.public_data import Hidden

if TYPE_CHECKING:
    from nomad_ci.checks.gotemplate.env_lines import Environment
    from nomad_ci.checks.gotemplate.nodes import Body, Mistake
    from nomad_ci.checks.gotemplate.usage import Use

VAULT_FUNCTIONS = frozenset({"secret", "secrets", "pkiCert"})
_CONSUL_FUNCTIONS = frozenset({
    "caLeaf", "caRoots", "connect", "datacenters", "exportedServices", "importedServices", "key", "keyExists",
    "keyOrDefault", "ls", "node", "nodes", "partitions", "peerings", "safeLs", "safeTree", "service", "services",
    "tree",
})  # fmt: skip
_READERS = VAULT_FUNCTIONS | _CONSUL_FUNCTIONS | {
    "nomadVar", "nomadVarExists", "nomadVarList", "nomadVarListSafe", "nomadService", "nomadServices", "env",
    "mustEnv", "envOrDefault", "file",
}  # fmt: skip


class Read(NamedTuple):
    """One call of a function that reads something by a name which the template spells out."""

    function: str
    argument: str
    offset: int  # of the argument's opening quote
    is_certain: bool  # that every run evaluates it
    keys: tuple[tuple[str, int], ...] = ()  # of a `nomadVar`: those that are printed with no guard, and where


class Parsed:
    """One text with its delimiters, and what is worked out from it on first use."""

    def __init__(self, text: str, left: str, right: str) -> None:
        self.text, self.left, self.right = text, left, right
        self.has_actions = left in text

    @computed_once
    def _outcome(self) -> "tuple[Body, Mistake | None]":
        from nomad_ci.checks.gotemplate.nodes import TemplateError, Term

        if not self.has_actions and len(self.text) <= limits.GO_TEMPLATE_CHARACTERS:
            return (Term("TEXT", self.text, 0),), None
        from nomad_ci.checks.gotemplate.parse import parse

        try:
            return parse(self.text, self.left, self.right), None
        except TemplateError as error:
            return (), error.mistake

    @computed_once
    def mistakes(self) -> "list[Mistake]":
        """In syntax and scopes. Function names are not judged here."""
        if not self.has_actions:
            return []
        from nomad_ci.checks.gotemplate import scopes

        body, mistake = self._outcome
        return [mistake] if mistake else scopes.mistakes(body)

    @computed_once
    def uses(self) -> "list[Use]":
        if not self.has_actions:
            return []
        from nomad_ci.checks.gotemplate import usage

        return usage.uses(self._outcome[0])

    @computed_once
    def environment(self) -> "Environment":
        from nomad_ci.checks.gotemplate import env_lines

        body, mistake = self._outcome
        return env_lines.Environment(None, []) if mistake else env_lines.environment(body)


def parsed(template: JobData) -> Parsed | None:
    """None if the job does not hold the text, or a secret decides its delimiters."""
    text = template.get("EmbeddedTmpl")
    left, right = template.get("LeftDelim") or "{{", template.get("RightDelim") or "}}"
    if not text or template.get("SourcePath") or isinstance(left, Hidden) or isinstance(right, Hidden):
        return None
    return _remembered(str(text), left, right)


_remembered = functools.lru_cache(maxsize=512)(Parsed)


def reads(template: JobData) -> list[Read]:
    """In the order of the text. A name that a secret has a part in is left out."""
    text, found = parsed(template), []
    is_hidden = isinstance(template.get("EmbeddedTmpl"), Hidden)
    for use in text.uses if text else ():
        function = use.function.value
        if function not in _READERS or not use.arguments:
            continue
        name = use.arguments[-1 if function == "nomadService" else 0]
        if name and not (is_hidden and HIDDEN in name.value):
            keys = tuple((key, offset) for key, offset in use.keys if not (is_hidden and HIDDEN in key))
            found.append(Read(function, name.value, name.offset, use.is_certain, keys))
    return found


def uses_consul(function: str) -> bool:
    return function in _CONSUL_FUNCTIONS


def environment_keys(template: JobData) -> set[str] | None:
    """The names that a template may set, which is none without `env = true`. None if that cannot be told."""
    if not template.get("Envvars"):
        return set()
    text = parsed(template)
    if not text or text.environment.names is None:
        return None
    if isinstance(template["EmbeddedTmpl"], Hidden):
        if any(HIDDEN in line.partition("=")[0] for line in text.text.split("\n")):
            return None
        if text.environment.mistakes or any(HIDDEN in name for name in text.environment.names):
            return None
    return set(text.environment.names)
