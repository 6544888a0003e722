"""Inputs to an analysis that are not in the tree."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol


class Concealer(Hashable, Protocol):
    """What takes the secrets out of an analysis, as it meets each value, file and var file."""

    def value(self, name: str, value: Any) -> Any: ...
    def content(self, path: str, content: bytes) -> bytes | None: ...
    def var_file(self, path: str, content: bytes) -> bytes: ...


@dataclass(frozen=True)
class Supplied:
    """What a plan or deploy knows and the lock does not."""

    overrides: Mapping[str, str] = field(default_factory=dict)  # from `--var`
    environment: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, bytes] | None = None  # run-time and filtered files, by path
    # The rest is for templates and computed var files.
    stand_ins: Mapping[str, Any] | None = None  # for a redacted render: values that outrank every other source
    has_every_file: bool = False  # whether a run-time file that is not in `files` is missing, rather than unknown
    concealer: Concealer | None = None  # for an analysis that is to see no secret
