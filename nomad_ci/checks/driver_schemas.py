"""The drivers' schemas, in a dialect of JSON Schema that reads a `config` as a Nomad client does.

- `type` allows what HCL converts to that type, and a null.
- `block` holds the schema of a block that may be given once, and `blocks` of one that may be repeated.
- `needsOneOf` lists settings of which one must have a value.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

from nomad_ci import schemas
from nomad_ci.render.public_data import Hidden

if TYPE_CHECKING:
    from jsonschema import ValidationError

DRIVERS = ("docker", "podman", "exec", "exec2", "raw_exec", "java", "qemu")
PLUGINS = ("podman", "exec2")  # these have versions of their own
COMMENT = "//"  # as a key of a block

Schema = dict[str, Any]

_NUMBER = re.compile(r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)([eEpP][+-]?[0-9]+)?|[Ii]nf)")
_ONE_VARIABLE = re.compile(r"\$\{[A-Za-z_][\w.-]*\}")


@cache
def schema_of(driver: str) -> Schema:
    return schemas.load_driver(driver)


def violations(driver: str, config: Any) -> Iterator["ValidationError"]:
    yield from _validator(driver).iter_errors(config)


@cache
def _validator(driver: str) -> Any:
    return _dialect()(schema_of(driver))


@cache
def _dialect() -> Any:
    from jsonschema import Draft202012Validator, validators  # slow to import

    keywords = {"type": _type, "block": _block, "blocks": _blocks, "needsOneOf": _needs_one_of}
    return validators.extend(Draft202012Validator, keywords)  # type: ignore[no-untyped-call]


def _violation(**details: Any) -> "ValidationError":
    """It has no message, since jsonschema's own would quote the value."""
    from jsonschema import ValidationError

    return ValidationError("", **details)


def _type(_validator: Any, wanted: str, value: Any, _schema: Schema) -> Iterator["ValidationError"]:
    if not _converts(value, wanted):
        yield _violation()


def _converts(value: Any, wanted: str) -> bool:
    if value is None or isinstance(value, Hidden):
        return True
    if isinstance(value, list):
        return wanted == "array"
    if isinstance(value, dict):
        return wanted == "object"
    if wanted == "string":
        return True
    if isinstance(value, str):
        return _text_converts(value, wanted)
    if isinstance(value, bool):
        return wanted == "boolean"
    return wanted == "integer" and value == int(value)


def _text_converts(text: str, wanted: str) -> bool:
    is_one_expression = text.startswith("${") and text.endswith("}")
    if wanted == "object":
        return is_one_expression
    if wanted == "array":  # a function can give a list, but no variable is one
        return is_one_expression and not _ONE_VARIABLE.fullmatch(text)
    if "${" in text or "%{" in text:
        return True
    if wanted == "boolean":
        return text in ("true", "false", "1", "0")
    return _NUMBER.fullmatch(text) is not None


def _block(validator: Any, body: Schema, value: Any, schema: Schema) -> Iterator["ValidationError"]:
    if isinstance(value, list) and len(value) > 1 and not any(isinstance(item, Hidden) for item in value):
        yield _violation(validator="maxItems", path=[1])
    yield from _blocks(validator, body, value, schema)


def _blocks(validator: Any, body: Schema, value: Any, schema: Schema) -> Iterator["ValidationError"]:
    if isinstance(value, dict):
        yield from validator.descend(value, body)
    elif isinstance(value, list):
        for position, item in enumerate(value):
            for error in _blocks(validator, body, item, schema):
                error.path.appendleft(position)
                yield error
    elif value is not None and not isinstance(value, Hidden):
        yield _violation(instance=value)


def _needs_one_of(_validator: Any, names: list[str], config: Any, _schema: Schema) -> Iterator["ValidationError"]:
    if any(isinstance(key, Hidden) for key in config):
        return
    if all(config.get(name) in (None, "") for name in names):
        yield _violation()
