"""Parsing `nomad-ci.toml`, and explaining what is wrong with it."""

import json
import re
import tomllib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from nomad_ci import schemas
from nomad_ci.config.settings import CONFIG_FILE, DEFAULT_ENV, ENV_SETTINGS, line_of
from nomad_ci.core import globs
from nomad_ci.core.problems import Failure, Problem, failure, suggestion

if TYPE_CHECKING:
    from jsonschema import ValidationError

_TOML_WORDS = {"array": "a list", "object": "a table", "string": "a string", "boolean": "true or false"}
_GLOB_OPTIONS = ("include", "exclude", "extra_files", "runtime_files", "trigger_files")

Mistake = tuple[tuple[str, ...], str, str]  # the keys that lead to it, message, hint


def parse(text: str) -> dict[str, Any]:
    """The config as plain JSON data, checked."""
    data = _load(text)
    mistakes: list[Mistake] = []
    for error in schemas.violations("config", data):
        mistakes += _explain(error)
    if not mistakes:
        mistakes += _beyond_the_schema(data)
    if mistakes:
        problems = [Problem("config", what, fix, CONFIG_FILE, line_of(text, keys)) for keys, what, fix in mistakes]
        raise Failure(*sorted(problems, key=lambda problem: problem.line or 0))
    return data


def _load(text: str) -> dict[str, Any]:
    try:
        text.encode()
        data: dict[str, Any] = json.loads(json.dumps(tomllib.loads(text), default=str))
    except UnicodeEncodeError as error:
        line = text.count("\n", 0, error.start) + 1
        raise failure("encoding", "this line is not UTF-8", "Save the file as UTF-8.", CONFIG_FILE, line) from None
    except (ValueError, RecursionError) as error:
        message = str(error)
        line = len(text.splitlines())
        if place := re.search(r" \(at line (\d+), column \d+\)", message):
            message = message.replace(place[0], "")
            line = int(place[1])
        hint = 'Fix the TOML. Quote strings, and paths in table names: [jobs."jobs/web.nomad.hcl"].'
        raise failure("config", f"not valid TOML: {message}", hint, CONFIG_FILE, line) from None
    return data


def _explain(error: "ValidationError") -> Iterator[Mistake]:
    keys = tuple(key for key in error.absolute_path if isinstance(key, str))
    schema: Any = error.schema
    instance: Any = error.instance
    if error.validator == "additionalProperties":
        for key in instance.keys() - schema["properties"].keys():
            yield (*keys, key), f"unknown key `{key}`", _where_it_belongs(key, keys, list(schema["properties"]))
        return
    subject = f"`{keys[-1]}`"
    if isinstance(error.absolute_path[-1], int):
        subject = f"each item of {subject}"
    if error.validator == "type":
        types = schema["type"]
        if isinstance(types, str):
            types = [types]
        wanted = " or ".join(_TOML_WORDS[name] for name in types)
        if "array" in types:
            hint = f"Write {keys[-1]} = [{json.dumps(instance)}]."
        else:
            hint = f"Write it as {wanted}."
        yield keys, f"{subject} must be {wanted}", hint
    else:
        yield keys, f"{subject} cannot be {json.dumps(instance)}", schema.get("description", "Give it a value.")


def _where_it_belongs(key: str, table: tuple[str, ...], allowed: list[str]) -> str:
    schema = schemas.load("config")
    if table[:1] == ("resources",):
        return suggestion(key, allowed).strip() or f"The keys of a resource are: {', '.join(allowed)}."
    if key in schema["$defs"]["job"]["properties"]:
        return 'It is a job option: put it under [defaults], [envs.NAME] or [jobs."PATH"].'
    if key == "instances":
        return 'Instances belong to a jobspec: write [jobs."PATH".instances.NAME].'
    if key in ENV_SETTINGS:
        return f"Put it under [envs.NAME]; without other environments, under [envs.{DEFAULT_ENV}]."
    if table and key in schema["properties"]:
        return "Move it to the top of the file, above the first table."
    return suggestion(key, allowed).strip() or f"The keys here are: {', '.join(allowed)}."


def _beyond_the_schema(data: dict[str, Any]) -> Iterator[Mistake]:
    """What a schema cannot see: bad globs and names of environments that do not exist."""
    envs = list(data.get("envs") or [DEFAULT_ENV])
    tables: dict[tuple[str, ...], dict[str, Any]] = {(): data, ("defaults",): data.get("defaults", {})}
    for kind in ("jobs", "envs", "resources"):
        for name, table in data.get(kind, {}).items():
            tables[kind, name] = table
            for instance, own in table.get("instances", {}).items():
                tables[kind, name, "instances", instance] = own
    for keys, table in tables.items():
        yield from _bad_patterns(keys, table)
        if keys:  # at the top of the file, `envs` declares them
            yield from _unknown_envs(keys, table, envs)


def _bad_patterns(keys: tuple[str, ...], table: dict[str, Any]) -> Iterator[Mistake]:
    for option in (*_GLOB_OPTIONS, "jobs", "resources"):
        for pattern in table.get(option, ()):
            try:
                globs.matcher([pattern])
            except globs.GlobError as error:
                yield (*keys, pattern), f"bad pattern `{pattern}`: {error}", "Correct or simplify the pattern."


def _unknown_envs(keys: tuple[str, ...], table: dict[str, Any], envs: list[str]) -> Iterator[Mistake]:
    for name in table.get("envs", ()):
        if name not in envs:
            hint = f"{suggestion(name, envs)}Declare it with [envs.{name}]."
            yield (*keys, "envs"), f"there is no environment `{name}`", hint
