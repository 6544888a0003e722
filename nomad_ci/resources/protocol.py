"""What each kind of resource has to offer, and the values that it deals in."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, Protocol
from urllib.parse import quote

from nomad_ci.core.address import Address, Kind
from nomad_ci.resources.fields import Data, Fields
from nomad_ci.resources.hcl1 import Body

MANAGEMENT = "a management token"
ONCE_UNUSED = "The first deploy after they have stopped applies the change."


class Binding(NamedTuple):
    """What the config says of an ACL policy, whose file has only its rules."""

    name: str = ""
    namespace: str = ""
    job: str = ""
    group: str = ""
    task: str = ""


class Spec(NamedTuple):
    """A resource as its file has it. `data` is in the API's form, secrets included."""

    kind: Kind
    name: str
    data: Data
    namespace: str = ""  # only where a volume's spec names one
    needs: tuple[tuple[Kind, str], ...] = ()  # the namespaces and node pools that must be there first
    csi_plugin: str = ""  # the one that must be healthy first
    at_creation: Mapping[str, Any] = {}  # sent with the first request alone, and never compared


class Live(NamedTuple):
    """A resource as the cluster has it."""

    data: Data
    health: str = "ready"
    is_in_use: bool = False
    nomad_id: str = ""  # where Nomad picks one
    is_too_old: bool = False  # the cluster cannot store what the spec asks for


class Write(NamedTuple):
    """The request that creates or updates a resource. `needs` is the right that it takes."""

    path: str
    body: Data
    needs: str
    is_repeatable: bool = True
    registers: bool = False  # it tells Nomad of storage that is already there
    caveat: str = ""  # what Nomad will take, and not act on


class Refusal(NamedTuple):
    """Why a change is not made in place."""

    reason: str
    way_out: str = "Undo the edit, or write a second spec under a new name."


class Reader(Protocol):
    """Reads from the cluster, in one resource's region and namespace. `needs` is the right that the read takes."""

    def one(self, path: str, needs: str) -> Data | None: ...

    def host_volumes(self, prefix: str, needs: str) -> list[dict[str, Any]]: ...

    def oldest_server_version(self, needs: str) -> tuple[int, ...]: ...


class Driver(Protocol):
    """One kind of resource. None of them can delete."""

    FIELDS: Fields

    def recognises(self, body: Body) -> bool:
        """Whether a file of unknown kind is one of these."""

    def read(self, source: str, binding: Binding) -> Spec:
        """Raises `HclError`."""

    def look(self, reader: Reader, address: Address, spec: Spec, nomad_id: str) -> Live | None:
        """`nomad_id` is the one that it had when it was last seen, if any."""

    def refusal(self, spec: Spec, live: Live, changed: Collection[str]) -> Refusal | None:
        """Why Nomad cannot change these top-level keys in place, beyond those that `FIELDS` has as fixed."""

    def write(self, spec: Spec, live: Live | None) -> Write: ...


def path_to(folder: str, name: str) -> str:
    return f"{folder}/{quote(name, safe='')}"
