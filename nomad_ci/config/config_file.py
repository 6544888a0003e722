"""Parsing `nomad-ci.toml`, and explaining what is wrong with it."""

import json
import re
import tomllib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from nomad_ci import globs, schemas
from nomad_ci.config.settings import CONFIG_FILE, DEFAULT_ENV, line_of
from nomad_ci.problems import Failure, Problem, failure, suggestion

if TYPE_CHECKING:
    from jsonschema import ValidationError

_TOML_WORDS = {"array": "a list", "object": "a table", "string": "a string", "boolean": "true or false"}
_GLOB_OPTIONS = ("include", "exclude", "extra_files", "runtime_files", "trigger_files")

Finding = tuple[tuple[str, ...], str, str]  # keys, message, hint


def parse(text: str) -> dict[str, Any]:
    """The config as plain JSON data, checked."""
    try:
        text.encode()
        data: dict[str, Any] = json.loads(json.dumps(tomllib.loads(text), default=str))
    except UnicodeEncodeError as error:
        line = text.count("\n", 0, error.start) + 1
        raise failure("encoding", "this line is not UTF-8", "Save the file as UTF-8.", CONFIG_FILE, line) from None
    except (ValueError, RecursionError) as error:
        place = re.search(r" \(at line (\d+), column \d+\)", str(error))
        message = str(error).replace(place[0], "") if place else str(error)
        hint = 'Fix the TOML. Quote strings, and paths in table names: [jobs."jobs/web.nomad.hcl"].'
        line = int(place[1]) if place else len(text.splitlines())
        raise failure("config", f"not valid TOML: {message}", hint, CONFIG_FILE, line) from None
    findings = [finding for error in schemas.violations("config", data) for finding in _explain(error)]
    findings = findings or list(_mistakes(data))
    if findings:
        problems = [Problem("config", what, fix, CONFIG_FILE, line_of(text, keys)) for keys, what, fix in findings]
        raise Failure(*sorted(problems, key=lambda problem: problem.line or 0))
    return data


def _explain(error: "ValidationError") -> Iterator[Finding]:
    keys = tuple(key for key in error.absolute_path if isinstance(key, str))
    schema: Any = error.schema
    instance: Any = error.instance
    if error.validator == "additionalProperties":
        for key in instance.keys() - schema["properties"].keys():
            yield (*keys, key), f"unknown key `{key}`", _where_it_belongs(key, keys, list(schema["properties"]))
        return
    subject = f"each item of `{keys[-1]}`" if isinstance(error.absolute_path[-1], int) else f"`{keys[-1]}`"
    if error.validator == "type":
        types = [schema["type"]] if isinstance(schema["type"], str) else schema["type"]
        wanted = " or ".join(_TOML_WORDS[name] for name in types)
        example = f" Write {keys[-1]} = [{json.dumps(instance)}]." if "array" in types else ""
        yield keys, f"{subject} must be {wanted}", example.strip() or f"Write it as {wanted}."
    else:
        yield keys, f"{subject} cannot be {json.dumps(instance)}", schema.get("description", "Give it a value.")


def _where_it_belongs(key: str, table: tuple[str, ...], allowed: list[str]) -> str:
    schema = schemas.load("config")
    if key in schema["$defs"]["job"]["properties"]:
        return 'It is a job option: put it under [defaults], [envs.NAME] or [jobs."PATH"].'
    if key == "ledger_namespace":
        return f"Put it under [envs.NAME]; without other environments, under [envs.{DEFAULT_ENV}]."
    if table and key in schema["properties"]:
        return "Move it to the top of the file, above the first table."
    return suggestion(key, allowed).strip() or f"The keys here are: {', '.join(allowed)}."


def _mistakes(data: dict[str, Any]) -> Iterator[Finding]:
    """What a schema cannot see: bad globs and names of environments that do not exist."""
    envs = list(data.get("envs") or [DEFAULT_ENV])
    tables: dict[tuple[str, ...], dict[str, Any]] = {(): data, ("defaults",): data.get("defaults", {})}
    tables |= {(kind, name): table for kind in ("jobs", "envs") for name, table in data.get(kind, {}).items()}
    for keys, table in tables.items():
        patterns = [pattern for option in _GLOB_OPTIONS for pattern in table.get(option, ())]
        for pattern in patterns + list(table.get("jobs", ())):
            try:
                globs.matcher([pattern])
            except globs.GlobError as error:
                yield (*keys, pattern), f"bad pattern `{pattern}`: {error}", "Correct or simplify the pattern."
        for name in table.get("envs", ()) if keys else ():
            if name not in envs:
                hint = f"{suggestion(name, envs)}Declare it with [envs.{name}]."
                yield (*keys, "envs"), f"there is no environment `{name}`", hint
