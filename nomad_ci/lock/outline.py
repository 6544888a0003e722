"""The few parts of a jobspec that its files and identity can depend on."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from nomad_ci.core import disk, limits
from nomad_ci.core.problems import Code, Failure, Problem, line_at
from nomad_ci.core.shape import Shape
from nomad_ci.hcl import abspath_flow, json_syntax, nodes, parse, reach, values
from nomad_ci.hcl.nodes import Attribute, Block, Expression, HclError, LimitError
from nomad_ci.lock import discovery, foreign_templates
from nomad_ci.lock.model import JobspecProblem, Syntax
from nomad_ci.terraform import gaps

IDENTITY_FIELDS = ("id", "namespace", "region")

_EVALUATION_HINT = "Fix the expression. If Nomad accepts it, list the files that it can read in `extra_files`."
_SECRET_LINE_HINT = (
    "Put text in double quotes, with a backslash before each quote or backslash in it, and `$${` for `${`."
)
_UNTEMPLATING = {
    "Terraform": 'Set `template = "terraform"` in a [jobs."PATH"] table for it',
    "Jinja": "Turn each placeholder into a `variable`",
    "Jinja or Mako": "Turn each placeholder into a `variable`, write `$${` where the task is to get a literal `${`",
    "Levant": "Turn each placeholder into a `variable`, commit the output of `levant render`",
    "nomad-pack": "Commit the output of `nomad-pack render`",
}
_IF_LITERAL = " If the text is meant literally, set `plain = true` for this job."


class Declaration(NamedTuple):
    """A variable as its jobspec declares it. `validations` holds the start and end of each `validation` block."""

    type: Expression | None
    default: Expression | None
    offset: int
    validations: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True)
class Outline:
    """A parsed jobspec, cut down to what its files and identity can depend on."""

    source: str
    syntax: Syntax
    job: Block  # only the statements that look outside the jobspec
    identity: Mapping[str, Attribute]
    variables: Mapping[str, Declaration] = field(default_factory=dict)
    locals: Mapping[str, Expression] = field(default_factory=dict)
    random_calls: tuple[nodes.Call, ...] = ()
    apparent_shape: Shape = field(default_factory=Shape)
    exposed_abspaths: frozenset[int] = frozenset()  # the offsets of calls whose result does more than name a file
    warnings: tuple[Problem, ...] = ()

    def whole_file(self) -> Block:
        """Parses it again. The API's JSON has no expressions, and so gives an empty one."""
        if self.syntax == "hcl":
            return parse.parse(self.source)
        if self.syntax == "hcl-json":
            return json_syntax.parse_jobspec(self.source, json_syntax.load(self.source))
        return Block("", (), ())


@contextmanager
def explained(code: Code, path: str, source: str, hint: str = "") -> Iterator[None]:
    """Turns errors from the HCL layer into problems with a file and a line. `hint` is for those that have none."""
    try:
        yield
    except HclError as error:
        raise Failure(_as_problem(error, code, path, source, hint)) from None
    except RecursionError:
        message = f"expressions or values are nested more than {limits.NESTING} deep"
        raise Failure(_too_complex(message, path, None)) from None


def _as_problem(error: HclError, code: Code, path: str, source: str, hint: str) -> Problem:
    line = None
    if error.offset is not None:
        line = line_at(source, error.offset)
    if type(error) is LimitError:
        if error.hint:
            return Problem("limit", error.message, error.hint, path, line)
        return _too_complex(error.message, path, line)
    if _could_quote_a_secret(code, path, source, error.offset):
        message = "this is not valid here; the details are hidden, as the line may hold a secret"
        return Problem(code, message, _SECRET_LINE_HINT, path, line)
    if error.hint or hint:
        return Problem(code, error.message, error.hint or hint, path, line)
    if code != "syntax":
        return Problem(code, error.message, _EVALUATION_HINT, path, line)
    if discovery.is_json(source):
        return Problem(code, error.message, "Fix the JSON.", path, line)
    tips = _syntax_tips(source, error.offset)
    return JobspecProblem(code, error.message, " ".join(["Fix the HCL.", *tips]), path, line, fix=" ".join(tips))


def _too_complex(message: str, path: str, line: int | None) -> Problem:
    hint = "Simplify the file, or exclude it in nomad-ci.toml."
    return JobspecProblem("limit", message, hint, path, line, fix="Simplify the file.")


def _could_quote_a_secret(code: Code, path: str, source: str, offset: int | None) -> bool:
    """A secret that lacks its quotes, or breaks out of them, is taken for names and tokens, which errors quote."""
    from nomad_ci import secrecy

    if offset is None:
        return False
    is_bare_word = re.compile(r"[\w-]++(?![(.\[])").match(source, offset) is not None
    if code != "syntax" and not is_bare_word:
        return False
    if secrecy.is_secret_file(path, disk.encode(source)):
        return True
    lines = source.split("\n")
    number = line_at(source, offset) - 1
    return secrecy.mask_lines(lines)[number] != lines[number]


def _syntax_tips(source: str, offset: int | None) -> list[str]:
    if offset is None:
        return []
    tips = []
    if source.startswith("'", offset):
        tips.append("Its strings take double quotes.")
    line = source.split("\n")[line_at(source, offset) - 1]
    if re.search(r"[$%]\{", line):
        tips.append("For a literal `${` or `%{`, write `$${` or `%%{`.")
    return tips


def read_outline(path: str, content: bytes, *, plain: bool, has_gaps: bool = False) -> Outline | None:
    """Parses a jobspec. None if it holds no job. `has_gaps` is for a template that is filled only in part."""
    source = disk.decode(content, path)
    with explained("syntax", path, source):
        syntax: Syntax = "hcl"
        try:
            if discovery.is_json(source):
                document = json_syntax.load(source)
                if api_job := _api_outline(source, document):
                    return api_job
                file = json_syntax.parse_jobspec(source, document)
                syntax = "hcl-json"
            else:
                file = parse.parse(source)
        except HclError as error:
            if not plain:
                _refuse_unparsable_template(path, source, error)
            raise
        if not any(block.labels for block in file.blocks("job")):
            _refuse_misspelt_job(path, file)
            return None
        if has_gaps:
            file = gaps.as_unknowns(file)
        if plain:
            return _outline(source, syntax, file)
        if sign := foreign_templates.sign_in(source, file):
            raise Failure(_bare_name(path, source, file, sign) or _templated(path, source, sign, _IF_LITERAL))
        return replace(_outline(source, syntax, file), warnings=_template_warnings(path, source, file))


def _bare_name(path: str, source: str, file: Block, sign: foreign_templates.Sign) -> Problem | None:
    """The likelier cause, where a jobspec that declares a variable has `${name}`."""
    name = sign.text.removeprefix("${").removesuffix("}")
    if sign.tool != "Terraform" or name not in _declarations(file):
        return None
    fix = f"Did you mean `${{var.{name}}}`?"
    hint = f'{fix} If the file is a template for Terraform, set `template = "terraform"` for it.{_IF_LITERAL}'
    message = f"Nomad would not fill in `{sign.text}`"
    return JobspecProblem("templated", message, hint, path, line_at(source, sign.offset), fix=fix)


def _template_warnings(path: str, source: str, file: Block) -> tuple[Problem, ...]:
    sign = foreign_templates.weak_sign_in(source, file)
    if not sign:
        return ()
    return (replace(_templated(path, source, sign, _IF_LITERAL), severity="warning"),)


def _refuse_unparsable_template(path: str, source: str, error: HclError) -> None:
    if isinstance(error, LimitError):
        return
    if sign := foreign_templates.sign_in_unparsable(source, error.offset or 0):
        raise Failure(_templated(path, source, sign, "")) from None


def _refuse_misspelt_job(path: str, file: Block) -> None:
    """Raises for a slip in the word `job`, which would otherwise look like the job's removal."""
    for block in file.body:
        if not isinstance(block, Block) or not (block.blocks("group") or block.blocks("task")):
            continue
        if discovery.has_nomad_suffix(path) or discovery.is_nearly_job(block.kind):
            raise HclError(f"there is no `job` block with a name; this one is `{block.kind}`", block.offset)


def _templated(path: str, source: str, sign: foreign_templates.Sign, alternative: str) -> Problem:
    from nomad_ci import secrecy

    shown = secrecy.mask_line(sign.text)[:80]
    message = f"this looks like a {sign.tool} template: Nomad would not fill in `{shown}`"
    fix = _UNTEMPLATING[sign.tool]
    hint = f"{fix}, or exclude the file in nomad-ci.toml.{alternative}"
    return JobspecProblem("templated", message, hint, path, line_at(source, sign.offset), fix=f"{fix}.{alternative}")


def _outline(source: str, syntax: Syntax, file: Block) -> Outline:
    job, *others = file.blocks("job")
    if others or len(job.labels) != 1:
        culprit = others[0] if others else job
        raise HclError("a jobspec holds exactly one `job` block, with one name", culprit.offset)
    local = {item.name: item.value for block in file.blocks("locals") for item in block.attributes()}
    random_calls: tuple[nodes.Call, ...] = ()
    if any(name in source for name in nodes.RANDOM_FUNCTIONS):  # far cheaper than the walk
        random_calls = tuple(nodes.calls(file, nodes.RANDOM_FUNCTIONS))
    exposed_abspaths: frozenset[int] = frozenset()
    if "abspath" in source or syntax != "hcl":  # JSON can spell a name with escapes
        exposed_abspaths = abspath_flow.exposed_calls(job, local)
    return Outline(
        source=source,
        syntax=syntax,
        job=reach.relevant_part(job),
        identity=_identity(job),
        variables=_declarations(file),
        locals=local,
        random_calls=random_calls,
        apparent_shape=_apparent_shape(job),
        exposed_abspaths=exposed_abspaths,
    )


def _identity(job: Block) -> dict[str, Attribute]:
    identity = {}
    for name in IDENTITY_FIELDS:
        if attribute := job.attribute(name):
            identity[name] = attribute
    identity.setdefault("id", Attribute("id", nodes.Literal(job.labels[0]), job.offset))
    return identity


def _declarations(file: Block) -> dict[str, Declaration]:
    declared = {block.labels[0]: _declaration(block) for block in file.blocks("variable") if block.labels}
    for block in file.blocks("variables"):
        for item in block.attributes():
            declared[item.name] = Declaration(None, item.value, item.offset)
    return declared


def _apparent_shape(job: Block) -> Shape:
    written = _expression(job, "type")
    name = "service"
    if isinstance(written, nodes.Literal) and not values.is_open(written.value):
        name = str(written.value)
    return Shape(name, bool(job.blocks("periodic")), bool(job.blocks("parameterized")))


def _declaration(block: Block) -> Declaration:
    validations = tuple((rule.offset, rule.end) for rule in block.blocks("validation"))
    return Declaration(_expression(block, "type"), _expression(block, "default"), block.offset, validations)


def _expression(block: Block, name: str) -> Expression | None:
    attribute = block.attribute(name)
    return attribute.value if attribute else None


def _api_outline(source: str, document: json_syntax.Members) -> Outline | None:
    """The JSON that `nomad job run -output` prints, with or without its `Job` wrapper."""
    fields = {key.lower(): value for key, value in document}
    if isinstance(fields.get("job"), json_syntax.Members):
        fields = {key.lower(): value for key, value in fields["job"]}
    if not isinstance(fields.get("id"), str) and not isinstance(fields.get("taskgroups"), list):
        return None
    if not fields.get("id"):
        raise HclError('the job has no "ID"', 0)
    texts = {name: fields[name] for name in IDENTITY_FIELDS if isinstance(fields.get(name), str)}
    if "id" not in texts:
        raise HclError('the job\'s "ID" must be a string', 0)
    identity = {
        name: Attribute(name, nodes.Literal(text), source.find(json.dumps(text))) for name, text in texts.items()
    }
    return Outline(source, "api-json", Block("job", (), ()), identity)
