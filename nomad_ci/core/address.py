"""The name by which everything that we manage is known."""

from typing import Literal, NamedTuple

ResourceKind = Literal["namespace", "node_pool", "acl_policy", "csi_volume", "host_volume"]
# A jobspec or a resource's spec that cannot be read defines nothing, and so is known by its path.
Kind = Literal["job", "jobspec", "spec"] | ResourceKind

DEFAULT_NAMESPACE, DEFAULT_REGION = "default", "global"
VOLUME_KINDS: tuple[Kind, ...] = ("csi_volume", "host_volume")
NOUNS: dict[Kind, str] = {
    "job": "job",
    "jobspec": "job",
    "spec": "resource",
    "namespace": "namespace",
    "node_pool": "node pool",
    "acl_policy": "ACL policy",
    "csi_volume": "CSI volume",
    "host_volume": "host volume",
}


class Address(NamedTuple):
    """Where something lives in a cluster. It stays the same when the file that defines the thing moves.

    Of the resources, only volumes have a namespace.
    """

    region: str
    namespace: str
    id: str
    kind: Kind = "job"

    @property
    def name(self) -> str:
        return display_name(self.namespace, self.id, self.kind)

    @property
    def is_resource(self) -> bool:
        return self.kind not in ("job", "jobspec")


def display_name(namespace: str, identifier: str, kind: Kind = "job") -> str:
    name = identifier if namespace in ("default", "") else f"{namespace}/{identifier}"
    if NOUNS[kind] == "job":
        return name
    return f"{NOUNS[kind]} {name}"


def configured_kind(kind: Kind) -> str:
    """As the config and the JSON have it, where a volume's own spec says which type it is."""
    return "volume" if kind in VOLUME_KINDS else kind


def key_of(jobspec: str, instance: str) -> str:
    """What tells a job from the others of its environment even when it cannot be read. A user can name it so, too."""
    return f"{jobspec}#{instance}" if instance else jobspec
