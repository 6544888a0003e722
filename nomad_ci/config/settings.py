"""The settings of `nomad-ci.toml`, and the options that they give each job."""

import json
import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from nomad_ci.core import globs

CONFIG_FILE = "nomad-ci.toml"
DEFAULT_ENV = "default"
JOBSPEC_SUFFIXES = (".nomad", ".hcl", ".job", ".nomad.json")
ENV_SETTINGS = ("ledger_namespace", "branch", "ui_url")  # the keys of [envs.NAME] that are not job options

_PATH_LISTS = ("extra_files", "runtime_files", "trigger_files")
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


@dataclass(frozen=True)
class SourceOptions:
    """The options that decide what a job is made from. Analysis sees only these, and is cached by them."""

    vars: Mapping[str, str] = field(default_factory=dict)
    var_files: tuple[str, ...] = ()
    workdir: str | None = None
    namespace: str | None = None
    region: str | None = None
    extra_files: tuple[str, ...] = ()
    runtime_files: tuple[str, ...] = ()
    home: str | None = None
    plain: bool = False
    allow_fs: bool = True
    trigger_files: tuple[str, ...] = ()
    template: str | None = None
    typed_vars: tuple[str, ...] = ()  # the names of the `vars` that are not strings


@dataclass(frozen=True)
class JobOptions(SourceOptions):
    """All of one job's options in one environment."""

    envs: tuple[str, ...] | None = None
    public_vars: tuple[str, ...] = ()
    trigger_jobs: tuple[str, ...] = ()
    always: bool = False
    depends_on: tuple[str, ...] = ()
    timeout: str = "15m"
    promote: bool = False
    preserve_counts: bool | tuple[str, ...] | None = None
    preserve_resources: bool = False
    preserve_meta: tuple[str, ...] = ()
    detach: bool = False
    rerun_if_dead: bool = False
    policy_override: bool = False
    purge_on_destroy: bool = False
    deregister_on_destroy: bool = True
    deregister_on_id_change: bool = True
    ignore: tuple[str, ...] = ()

    @property
    def timeout_seconds(self) -> float:
        return sum(float(size) * _UNIT_SECONDS[unit] for size, unit in re.findall(r"([\d.]+)(ms|s|m|h)", self.timeout))


# Those that a config can set.
OPTION_FIELDS = tuple(option for option in fields(JobOptions) if option.name != "typed_vars")


class ResourceOptions(NamedTuple):
    """All of one resource's options in one environment. Those from `name` on are for ACL policies."""

    kind: str = ""
    envs: tuple[str, ...] | None = None
    namespace: str | None = None
    region: str | None = None
    name: str = ""
    job: str = ""
    group: str = ""
    task: str = ""


class Config:
    """A repository's settings, from data that has passed the schema."""

    def __init__(self, data: Mapping[str, Any], text: str = "") -> None:
        self.data = data
        self.text = text
        self.project: str | None = data.get("project")
        self.envs: list[str] = list(data.get("envs") or [DEFAULT_ENV])
        self.rules: list[str] = [posixpath.normpath(folder) for folder in data.get("rules", ())]
        self.check_images: list[str] = list(data.get("check_images", ()))
        self.tables: list[tuple[str, Mapping[str, Any]]] = list(data.get("jobs", {}).items())
        self._included: Callable[[str], bool] = _has_jobspec_suffix
        if "include" in data:
            self._included = globs.matcher(map(posixpath.normpath, data["include"]))
        self._excluded = globs.matcher(map(posixpath.normpath, data.get("exclude", ())))
        self._tables_by_path: dict[str, list[int]] = {}
        self._table_globs = []
        for index, (name, _) in enumerate(self.tables):
            pattern = posixpath.normpath(name)
            self._tables_by_path.setdefault(pattern, []).append(index)
            if globs.is_glob(pattern):
                self._table_globs.append((index, globs.matcher([pattern])))
        templates = {posixpath.normpath(name) for name, table in self.tables if _sets_template(table)}
        self._template_paths = templates
        self._template_globs = [globs.matcher([pattern]) for pattern in templates if globs.is_glob(pattern)]
        self._options: dict[tuple[str, tuple[int, ...], str], JobOptions] = {}
        self.orders_jobs = _has_key(data, ("depends_on", "trigger_jobs"))  # False spares a look at every job's options
        self.resource_matchers = {name: globs.matcher([posixpath.normpath(name)]) for name in data.get("resources", ())}

    def selects(self, path: str) -> bool:
        if self._included(path) or (self._template_paths and self._is_named_as_template(path)):
            return not self._excluded(path)
        return False

    def _is_named_as_template(self, path: str) -> bool:
        return path in self._template_paths or any(matches(path) for matches in self._template_globs)

    def tables_for(self, jobspec: str) -> tuple[int, ...]:
        if not self.tables:
            return ()
        if not self._table_globs:
            return tuple(self._tables_by_path.get(jobspec, ()))
        by_glob = [index for index, matches in self._table_globs if matches(jobspec)]
        return tuple(sorted({*self._tables_by_path.get(jobspec, ()), *by_glob}))

    def instances(self, jobspec: str) -> list[str]:
        """The name of each job that the jobspec gives. Without instances there is one, and its name is empty."""
        tables = [self.tables[index][1] for index in self.tables_for(jobspec)]
        declared = [table["instances"] for table in tables if "instances" in table]
        return sorted({name for instances in declared for name in instances}) if declared else [""]

    def options(self, jobspec: str, env: str, instance: str = "") -> JobOptions:
        key = (env, self.tables_for(jobspec), instance)
        if key not in self._options:
            tables = [self.tables[index][1] for index in key[1]]
            own = [table.get("instances", {}).get(instance, {}) for table in tables]
            self._options[key] = _merge([self.data.get("defaults", {}), self._env_table(env), *tables, *own])
        return self._options[key]

    def names_resource(self, path: str) -> bool:
        return any(matches(path) for matches in self.resource_matchers.values()) and not self._excluded(path)

    def resource_options(self, path: str, env: str) -> ResourceOptions:
        """A resource's options in one environment.

        A resource takes its environments, namespace and region from the same places as a job does.
        """
        shared = self.environment_options(env)
        merged: dict[str, Any] = {"envs": shared.envs, "namespace": shared.namespace, "region": shared.region}
        for name, matches in self.resource_matchers.items():
            if matches(path):
                merged |= self.data["resources"][name]
        return ResourceOptions(**merged)

    def environment_options(self, env: str) -> JobOptions:
        return _merge([self.data.get("defaults", {}), self._env_table(env)])

    def ledger_namespace(self, env: str) -> str:
        namespace: str = self._env_table(env).get("ledger_namespace", "default")
        return namespace

    def branch(self, env: str) -> str | None:
        """The only branch that the environment may be deployed from, if it names one."""
        branch: str | None = self._env_table(env).get("branch")
        return branch

    def ui_url(self, env: str) -> str | None:
        url: str | None = self._env_table(env).get("ui_url")
        return url

    def line_of(self, *keys: str) -> int | None:
        return line_of(self.text, keys)

    def _env_table(self, env: str) -> Mapping[str, Any]:
        table: Mapping[str, Any] = self.data.get("envs", {}).get(env, {})
        return table


def _has_jobspec_suffix(path: str) -> bool:
    return path.endswith(JOBSPEC_SUFFIXES)


def _has_key(table: Mapping[str, Any], keys: tuple[str, ...]) -> bool:
    """At any depth."""
    return any(key in keys or (isinstance(value, dict) and _has_key(value, keys)) for key, value in table.items())


def _sets_template(table: Mapping[str, Any]) -> bool:
    return "template" in table or any(map(_sets_template, table.get("instances", {}).values()))


def line_of(text: str, keys: tuple[str, ...]) -> int | None:
    """Where a nested key is written, as near as a search can tell: tomllib keeps no positions."""
    uncommented = re.sub(r"(?m)^[ \t]*#.*", "", text)
    position = None
    for key in keys:
        if found := re.compile(rf"(?<![\w-]){re.escape(key)}(?![\w-])").search(uncommented, position or 0):
            position = found.start()
    if position is None:
        return None
    return uncommented.count("\n", 0, position) + 1


def _merge(layers: list[Mapping[str, Any]]) -> JobOptions:
    merged: dict[str, Any] = {}
    variables: dict[str, object] = {}
    for layer in layers:
        for name, value in layer.items():
            if name == "vars":
                variables |= value
            elif name == "var_files":  # the only list that adds to those of earlier layers
                merged[name] = (*merged.get(name, ()), *map(posixpath.normpath, value))
            elif name in _PATH_LISTS:
                merged[name] = tuple(map(posixpath.normpath, value))
            elif isinstance(value, list):
                merged[name] = tuple(value)
            elif name not in (*ENV_SETTINGS, "instances"):
                merged[name] = value
    texts = {name: _variable_text(value) for name, value in variables.items()}
    typed = sorted(name for name, value in variables.items() if not isinstance(value, str))
    return JobOptions(vars=texts, typed_vars=tuple(typed), **merged)


def _variable_text(value: object) -> str:
    """A TOML value as `-var` takes it: a string as it is, anything else as an HCL expression."""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, sort_keys=True).replace("${", "$${").replace("%{", "%%{")
