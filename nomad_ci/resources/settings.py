"""A resource's data as a flat list of settings under the spec's own names, for comparing and showing."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from nomad_ci.resources import units
from nomad_ci.resources.fields import Data, Field, Fields

Settings = Mapping[str, str]  # text by label, such as `meta.team`


def public(data: Data, fields: Fields) -> dict[str, str]:
    return {label: text for label, text, is_secret in _flattened(data, fields, "") if not is_secret}


def secret(data: Data, fields: Fields) -> dict[str, str]:
    return {label: text for label, text, is_secret in _flattened(data, fields, "") if is_secret}


def top_key(label: str) -> str:
    return label.partition(".")[0]


def differing(wanted: Settings, live: Settings, fields: Fields) -> list[str]:
    """The labels at which the cluster is not as a spec has it. Both sides may be digests."""
    written = set(map(top_key, wanted))
    labels = [label for label in {**wanted, **live} if wanted.get(label) != live.get(label)]
    return [label for label in labels if top_key(label) in written or not fields[top_key(label)].is_filled_in]


def _flattened(data: Data, fields: Fields, prefix: str) -> Iterator[tuple[str, str, bool]]:
    for name, field in fields.items():
        value, label = data.get(field.api), prefix + name
        if value is None or not (value or _counts_when_empty(field)):
            continue
        if field.form == "map":
            yield from ((f"{label}.{key}", text, field.is_secret) for key, text in sorted(value.items()))
        elif field.form == "block" and isinstance(value, dict):
            yield from _flattened(value, field.inner, f"{label}.")
        elif (text := _text(value, field)) != field.default:
            yield label, text, field.is_secret


def _counts_when_empty(field: Field) -> bool:
    return field.is_meant_when_empty or field.form == "switch"


def _text(value: Any, field: Field) -> str:
    match field.form:
        case "text":
            return str(value)
        case "bytes":
            return units.bytes_text(value)
        case "duration":
            return units.duration_text(units.parse_seconds(value) or 0)
        case "blocks":
            return ", ".join(sorted(" ".join(public(block, field.inner).values()) for block in value))
        case "block":  # a list of topologies
            return json.dumps([topology.get("Segments") for topology in value], ensure_ascii=False, sort_keys=True)
    return json.dumps(value, ensure_ascii=False)
