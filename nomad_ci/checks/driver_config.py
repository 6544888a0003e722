"""The check of each `config` against its driver's schema."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from nomad_ci.checks.configs import Config, configs_of
from nomad_ci.checks.driver_schemas import COMMENT, DRIVERS, PLUGINS, Schema, schema_of, violations
from nomad_ci.checks.model import Field, Finding
from nomad_ci.checks.quoting import near_miss, quoted
from nomad_ci.core.problems import Severity, suggestion
from nomad_ci.nomad.job import JobData
from nomad_ci.render.public_data import Hidden

if TYPE_CHECKING:
    from jsonschema import ValidationError

_WILL_FAIL = "so the task will not start"
# Where the jobspec has what people put in `config` by mistake.
_OF_THE_TASK = (
    "action", "affinity", "artifact", "constraint", "consul", "csi_plugin", "dispatch_payload", "driver", "env",
    "identity", "kill_signal", "kill_timeout", "leader", "lifecycle", "logs", "meta", "resources", "restart", "secret",
    "service", "shutdown_delay", "template", "user", "vault", "volume_mount",
)  # fmt: skip
_HOMES = {
    **dict.fromkeys(_OF_THE_TASK, "Move it out of `config`, into the task."),
    **dict.fromkeys(("cpu", "cores", "memory", "memory_max"), "Move it into the task's `resources` block."),
    **dict.fromkeys(("count", "ephemeral_disk"), "Move it out of `config`, into the group."),
    "config": "Move its settings out, into the `config` around it.",
    "environment": "Use the task's `env` block, outside `config`.",
}
# How a driver does what another has a setting for.
_INSTEAD = {
    "tmpfs": 'With docker, use a `mount` block with `type = "tmpfs"`.',
    "volumes": "Use the group's `volume` and the task's `volume_mount` blocks.",
    "ports": "Remove it: the task gets every port of the group's `network` block.",
}
# Names for one thing, of which each driver knows one at most.
_SYNONYMS = (
    ("work_dir", "working_dir", "workdir", "cwd"),
    ("command", "cmd"),
    ("args", "arguments"),
    ("network_mode", "network", "net"),
    ("dns_servers", "dns"),
    ("readonly_rootfs", "read_only", "readonly"),
    ("userns_mode", "userns"),
    ("target", "destination"),
)
_NOUNS = {"string": "a string", "integer": "a whole number", "boolean": "true or false", "object": "a map"}
_UNITS = {"shm_size": "bytes", "size": "bytes", "memory_hard_limit": "megabytes", "cpu_cfs_period": "microseconds"}


def check(job: JobData) -> Iterator[Finding]:
    for config in configs_of(job):
        if config.driver not in DRIVERS:
            continue
        for error in violations(config.driver, config.settings):
            field = (*config.field, *error.absolute_path)
            if error.validator == "additionalProperties":
                yield from _unknown_keys(config, field, error)
            elif error.validator == "needsOneOf":
                yield from _missing_key(config, error)
            elif error.validator == "maxItems":
                message = f"{config.driver} takes only one {_setting(error)} block, {_WILL_FAIL}"
                yield Finding("driver-config", message, "Merge them into one.", field)
            else:
                yield _wrong_type(config, field, error)


def _setting(error: "ValidationError") -> str:
    """The innermost name on the way to a value."""
    return quoted(next(step for step in reversed(error.absolute_path) if isinstance(step, str)))


def _missing_key(config: Config, error: "ValidationError") -> Iterator[Finding]:
    if not config.task:
        return
    known = schema_of(config.driver)["properties"]
    names: Any = error.validator_value
    if any(_meant(key, known) in names for key in config.settings if key not in known):
        return  # the misspelling is the one mistake
    needed = " or ".join(f"`{name}`" for name in names)
    message = f"the {config.driver} driver needs {needed}, {_WILL_FAIL}"
    blank = [name for name in names if name in config.settings]
    yield Finding("driver-config", message, f"Give {needed} a value in `config`.", (*config.field, *blank[:1]))


def _unknown_keys(config: Config, field: Field, error: "ValidationError") -> Iterator[Finding]:
    block: Any = error.instance
    schema: Any = error.schema
    known, is_nested = schema["properties"], bool(error.absolute_path)
    for key in block:
        if key in known or key == COMMENT or isinstance(key, Hidden):
            continue
        place = f"{config.driver}'s {_setting(error)} block" if is_nested else f"the {config.driver} driver"
        message = f"{place} has no setting {quoted(key)}, {_WILL_FAIL}"
        severity, hint = _diagnosis(config.driver, key, known, is_nested=is_nested)
        if severity == "warning":
            message += f" unless a newer {'plugin' if config.driver in PLUGINS else 'Nomad'} has it"
        yield Finding("driver-config", message, hint, (*field, key), severity)


def _diagnosis(driver: str, key: str, known: Schema, *, is_nested: bool) -> tuple[Severity, str]:
    """An error where the key is plainly a slip. Any other could be one that a later version adds."""
    if key in _HOMES and not is_nested:
        return "error", _HOMES[key]
    if meant := _meant(key, known):
        return "error", f"Did you mean `{meant}`?"
    if is_nested and key in schema_of(driver)["properties"]:
        return "error", "Move it out of this block, directly into `config`."
    owners = [other for other in DRIVERS if key in schema_of(other)["properties"]]
    if owners and not is_nested:
        instead = _INSTEAD.get(key, "Remove it, or change `driver`.")
        hint = f"It is a setting of {' and '.join(owners[:2])}. {instead}"
        return "warning" if driver in PLUGINS else "error", hint  # the plugins keep gaining the others' settings
    return (
        "warning",
        f'{suggestion(key, known)}If the driver does have it, set `ignore = ["driver-config"]` for the job.',
    )


def _meant(key: str, known: Schema) -> str | None:
    synonyms = [name for names in _SYNONYMS if key in names for name in names if name in known]
    if synonyms:
        return synonyms[0]
    if any(key in schema_of(driver)["properties"] for driver in PLUGINS) or key in schema_of("docker")["properties"]:
        return None  # spelled rightly, for another driver
    return near_miss(key, known)


def _wrong_type(config: Config, field: Field, error: "ValidationError") -> Finding:
    schema: Any = error.schema
    value, name = error.instance, _setting(error)
    wanted, hint = _wanted(schema, value, name.strip("`"))
    subject = name
    if isinstance(field[-1], int):
        subject = f"each item of {name}"
    message = f"{subject} must be {wanted}, not {_kind_of(value)}, {_WILL_FAIL}"
    return Finding("driver-config", message, hint, field)


def _wanted(schema: Schema, value: Any, name: str) -> tuple[str, str]:
    """What a setting takes, and how to write that."""
    wanted = schema.get("type")
    as_block = f"Write it as `{name} {{ key = value }}`."
    if wanted is None:
        return "a block", as_block
    if wanted == "array" and schema["items"]["type"] == "object":
        if isinstance(value, dict):
            return "a block or a list of maps", f"Put the map in square brackets: `{name} = [ … ]`."
        return "a block or a list of maps", as_block
    if wanted == "array":
        return "a list of strings", f'Write it as `{name} = ["…", "…"]`, with one string for each item.'
    if wanted == "object":
        return _NOUNS[wanted], as_block
    if wanted == "integer" and name in _UNITS:
        return _NOUNS[wanted], f"Give it in {_UNITS[name]}, with no unit."
    if wanted == "string" and name == "command" and isinstance(value, list):
        return _NOUNS[wanted], "Keep the program in `command`, and put the rest in `args`."
    if wanted == "string" and isinstance(value, list) and name not in ("args", "entrypoint"):
        return _NOUNS[wanted], "Give one value, with no brackets or braces around it."
    if wanted == "string":
        return _NOUNS[wanted], "Give a string here. `concat` joins lists, and `jsonencode` makes a string of anything."
    return _NOUNS[wanted], f"Set `{name}` to {_NOUNS[wanted]}."


def _kind_of(value: Any) -> str:
    """Never the value itself, which could be a secret."""
    if isinstance(value, list):
        return "a block" if value and all(isinstance(item, dict) for item in value) else "a list"
    kinds = {dict: "a map", bool: "a bool", int: "a number", float: "a fraction"}
    return kinds.get(type(value), "this string")
