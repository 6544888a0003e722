"""The name by which everything that we manage is known."""

from typing import Literal, NamedTuple

# A jobspec that cannot be read defines no job, and so is known by its path.
Kind = Literal["job", "jobspec"]


class Address(NamedTuple):
    """Where something lives in a cluster. It stays the same when the file that defines the thing moves."""

    region: str
    namespace: str
    id: str
    kind: Kind = "job"

    @property
    def name(self) -> str:
        return display_name(self.namespace, self.id)


def display_name(namespace: str, identifier: str) -> str:
    return identifier if namespace == "default" else f"{namespace}/{identifier}"


def key_of(jobspec: str, instance: str) -> str:
    """What tells a job from the others of its environment even when it cannot be read. A user can name it so, too."""
    return f"{jobspec}#{instance}" if instance else jobspec
