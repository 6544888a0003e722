"""A job's JSON as a flat table of fields.

The ledger stores digests of such tables, so what counts as a field must not change. What a field is called is up to
the caller's `Naming`.
"""

import functools
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from nomad_ci.nomad import edits
from nomad_ci.nomad.job import JobData

Key = tuple[str, ...]
Fields = dict[Key, Any]

# Maps whose keys are the user's own, and in which an empty value is a value.
_FREE_FORM = {
    "Meta", "CanaryMeta", "Env", "Config", "Policy", "Header", "GetterOptions", "GetterHeaders", "TaggedAddresses",
}  # fmt: skip
_LABEL_FIELDS = ("Name", "Label", "DestPath")
_PORT_LISTS = ("DynamicPorts", "ReservedPorts")
# Nomad writes null for these when they are unset, so a zero was written on purpose. Other zeros mean "unset", and
# every new version of the binary adds some.
_MEANT_WHEN_ZERO = {
    "Count", "Attempts", "Canary", "Max", "Min", "MaxParallel", "Uid", "Gid", "Splay", "Stagger", "Interval", "Delay",
    "MaxDelay", "KillTimeout", "Weight", "Priority", "MinHealthyTime", "HealthyDeadline", "ProgressDeadline", "CPU",
    "MemoryMB", "SizeMB", "MaxFiles", "MaxFileSizeMB", "AutoRevert", "AutoPromote", "Unlimited", "Enabled", "Replace",
    "RenderTemplates",
}  # fmt: skip


@dataclass(frozen=True)
class Naming:
    """The words from which a table's keys are made."""

    irregular: Mapping[str, str]  # by Nomad's name; any other field is named in snake case
    static_port: str
    order: str  # ends the key of the field that lists the labels of some blocks
    empty_block: str  # the value of a block that sets nothing, since `vault {}` differs from no block
    labelled_block: str  # a format, with `kind` and a quoted `label`

    def field(self, name: str) -> str:
        return self.irregular.get(name) or _snake_case(name)

    def block(self, kind: str, label: object) -> str:
        return self.labelled_block.format(kind=kind, label=json.dumps(label, ensure_ascii=False))


@functools.cache
def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def flatten(job: JobData, naming: Naming, *, keeps_zeros: bool = False) -> Fields:
    return dict(_Walk(naming, keeps_zeros).members((), edits.unstamped(job)))


@dataclass(frozen=True)
class _Walk:
    """One pass over a job."""

    naming: Naming
    keeps_zeros: bool

    def members(self, prefix: Key, block: Mapping[str, Any], *, is_port: bool = False) -> Iterator[tuple[Key, Any]]:
        for field, value in block.items():
            if value is None or value == []:
                continue
            key = (*prefix, self.naming.field(field))
            if isinstance(value, dict):
                yield from self._mapping(key, field, value)
            elif isinstance(value, list) and isinstance(value[0], dict):
                yield from self._blocks(prefix, field, value)
            elif value or self.keeps_zeros or field in _MEANT_WHEN_ZERO:
                if is_port and field == "Value":
                    key = (*prefix, self.naming.static_port)
                yield key, value

    def _mapping(self, key: Key, field: str, value: dict[str, Any]) -> Iterator[tuple[Key, Any]]:
        if field == "Volumes":
            if value:
                yield from self._blocks(key[:-1], field, list(value.values()))
        elif field in _FREE_FORM:
            if value:
                yield from _free_form(key, value)
        else:
            yield from self._block(key, value)

    def _block(self, key: Key, block: Mapping[str, Any], *, is_port: bool = False) -> list[tuple[Key, Any]]:
        members = list(self.members(key, block, is_port=is_port))
        return members or [(key, self.naming.empty_block)]

    def _blocks(self, prefix: Key, field: str, blocks: list[dict[str, Any]]) -> Iterator[tuple[Key, Any]]:
        kind, label_field = self.naming.field(field), _label_field(blocks)
        if not label_field:
            for position, block in enumerate(blocks):
                yield from self._block((*prefix, _numbered(kind, position)), block)
            return
        labels = [block[label_field] for block in blocks]
        if len(labels) > 1 and field not in ("Volumes", *_PORT_LISTS):
            yield (*prefix, f"{kind} {self.naming.order}"), labels
        for label, block in zip(labels, blocks, strict=True):
            rest = {name: value for name, value in block.items() if name != label_field}
            yield from self._block((*prefix, self.naming.block(kind, label)), rest, is_port=field in _PORT_LISTS)


def _label_field(blocks: list[dict[str, Any]]) -> str | None:
    """The field that tells the blocks apart, if one does."""
    for field in _LABEL_FIELDS:
        labels = [block.get(field) for block in blocks]
        if all(labels):
            return field if len(set(labels)) == len(labels) else None
    return None


def _numbered(name: str, position: int) -> str:
    return f"{name}[{position}]" if position else name


def _free_form(key: Key, value: Any) -> Iterator[tuple[Key, Any]]:
    if value and isinstance(value, dict):
        for name, item in value.items():
            yield from _free_form((*key, name), item)
    elif value and isinstance(value, list) and all(isinstance(item, dict) for item in value):
        for position, item in enumerate(value):
            yield from _free_form((*key[:-1], _numbered(key[-1], position)), item)
    else:
        yield key, value
