"""The few parts of a jobspec that its files and identity can depend on."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from nomad_ci import disk, limits
from nomad_ci.hcl import json_syntax, nodes, parse, reach
from nomad_ci.hcl.nodes import Attribute, Block, Expression, HclError, LimitError
from nomad_ci.lock import discovery, templating
from nomad_ci.lock.model import Syntax
from nomad_ci.problems import Code, Failure, failure
from nomad_ci.shape import Shape

IDENTITY_FIELDS = ("id", "namespace", "region")

_HINTS: dict[Code, str] = {
    "syntax": "Fix the HCL.",
    "evaluation": "Fix the expression. If Nomad accepts it, list the files that it can read in `extra_files`.",
    "limit": "Simplify the file, or exclude it in nomad-ci.toml.",
}
_UNTEMPLATING = {
    "Terraform": "Turn each placeholder into a `variable` or a `file()` call",
    "Jinja": "Turn each placeholder into a `variable`",
    "Levant": "Turn each placeholder into a `variable`, commit the output of `levant render`",
    "nomad-pack": "Commit the output of `nomad-pack render`",
}


@dataclass(frozen=True)
class Declaration:
    type: Expression | None
    default: Expression | None
    offset: int
    validations: tuple[tuple[int, int], ...] = ()


@dataclass(frozen=True)
class Outline:
    source: str
    syntax: Syntax
    job: Block  # only the statements that look outside the jobspec
    identity: Mapping[str, Attribute]
    variables: Mapping[str, Declaration] = field(default_factory=dict)
    locals: Mapping[str, Expression] = field(default_factory=dict)
    random_calls: tuple[nodes.Call, ...] = ()
    apparent_shape: Shape = field(default_factory=Shape)


@contextmanager
def explained(code: Code, path: str, source: str) -> Iterator[None]:
    """Turns errors from the HCL layer into problems with a file and a line."""
    try:
        yield
    except HclError as error:
        code = "limit" if isinstance(error, LimitError) else code
        line = None if error.offset is None else nodes.line_at(source, error.offset)
        is_in_template = code == "syntax" and line and re.search(r"[$%]\{", source.split("\n")[line - 1])
        escapes = " For a literal `${` or `%{`, write `$${` or `%%{`." if is_in_template else ""
        hint = "Fix the JSON." if code == "syntax" and discovery.is_json(source) else _HINTS[code] + escapes
        raise failure(code, error.message, error.hint or hint, path, line) from None
    except RecursionError:
        message = f"expressions or values are nested more than {limits.NESTING} deep"
        raise failure("limit", message, _HINTS["limit"], path) from None


def read_outline(path: str, content: bytes, *, plain: bool) -> Outline | None:
    """None if the file turns out to hold no job."""
    source = disk.decode(content, path)
    with explained("syntax", path, source):
        try:
            if discovery.is_json(source):
                if api_job := _api_outline(source, json_syntax.load(source)):
                    return api_job
                file, syntax = json_syntax.parse_jobspec(source, json_syntax.load(source)), "hcl-json"
            else:
                file, syntax = parse.parse(source), "hcl"
        except HclError as error:
            is_syntax = not plain and not isinstance(error, LimitError)
            if is_syntax and (sign := templating.sign_in_unparsable(source, error.offset or 0)):
                raise _templated(path, source, sign, "") from None
            raise
        if not any(block.labels for block in file.blocks("job")):
            _refuse_misspelt_job(path, file)
            return None
        if not plain and (sign := templating.sign_in(source, file)):
            raise _templated(path, source, sign, " If the text is meant literally, set `plain = true` for this job.")
        return _outline(source, "hcl" if syntax == "hcl" else "hcl-json", file)


def _refuse_misspelt_job(path: str, file: Block) -> None:
    """Otherwise a slip in the word `job` would look like the job's removal."""
    for block in file.body if discovery.has_nomad_suffix(path) else ():
        if isinstance(block, Block) and (block.blocks("group") or block.blocks("task")):
            raise HclError(f"there is no `job` block with a name; this one is `{block.kind}`", block.offset)


def _templated(path: str, source: str, sign: templating.Sign, alternative: str) -> Failure:
    return failure(
        "templated",
        f"this looks like a {sign.tool} template: Nomad would not fill in `{sign.text[:80]}`",
        f"{_UNTEMPLATING[sign.tool]}, or exclude the file in nomad-ci.toml.{alternative}",
        path,
        nodes.line_at(source, sign.offset),
    )


def _outline(source: str, syntax: Syntax, file: Block) -> Outline:
    job, *others = file.blocks("job")
    if others or len(job.labels) != 1:
        raise HclError("a jobspec holds exactly one `job` block, with one name", (others or [job])[0].offset)
    identity = {name: attribute for name in IDENTITY_FIELDS if (attribute := job.attribute(name))}
    identity.setdefault("id", Attribute("id", nodes.Literal(job.labels[0]), job.offset))
    variables = {block.labels[0]: _declaration(block) for block in file.blocks("variable") if block.labels}
    for block in file.blocks("variables"):
        variables |= {item.name: Declaration(None, item.value, item.offset) for item in block.attributes()}
    local = {item.name: item.value for block in file.blocks("locals") for item in block.attributes()}
    is_random = any(name in source for name in nodes.RANDOM_FUNCTIONS)
    random_calls = tuple(nodes.calls(file, nodes.RANDOM_FUNCTIONS)) if is_random else ()
    return Outline(
        source, syntax, reach.relevant_part(job), identity, variables, local, random_calls, _apparent_shape(job)
    )


def _apparent_shape(job: Block) -> Shape:
    written = job.attribute("type")
    name = str(written.value.value) if written and isinstance(written.value, nodes.Literal) else "service"
    return Shape(name, bool(job.blocks("periodic")), bool(job.blocks("parameterized")))


def _declaration(block: Block) -> Declaration:
    constraint, default = block.attribute("type"), block.attribute("default")
    validations = tuple((rule.offset, rule.end) for rule in block.blocks("validation"))
    return Declaration(
        constraint.value if constraint else None, default.value if default else None, block.offset, validations
    )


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
