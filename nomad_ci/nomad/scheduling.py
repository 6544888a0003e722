"""Views of what Nomad's scheduler says that it would do with a job, and why it could not."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import field
from msgspec.structs import astuple, replace

from nomad_ci.core.problems import count_of
from nomad_ci.nomad.view import View


class PlacementFailure(View, frozen=True):
    """Why one group found no node. The numbers count nodes."""

    nodes_exhausted: int = 0
    coalesced_failures: int = 0  # how many more allocations failed alike
    dimension_exhausted: Mapping[str, int] = {}
    constraint_filtered: Mapping[str, int] = {}
    class_filtered: Mapping[str, int] = {}
    quota_exhausted: tuple[str, ...] = ()

    @property
    def reason(self) -> str:
        reasons = []
        for name, nodes in self.dimension_exhausted.items():
            reasons.append(f"{name} is exhausted on {count_of(nodes, 'node')}")
        for name, nodes in (*self.constraint_filtered.items(), *self.class_filtered.items()):
            reasons.append(f"`{name}` rules out {count_of(nodes, 'node')}")
        for name in self.quota_exhausted:
            reasons.append(f"the quota on {name} is used up")
        return ", ".join(reasons) or "no node is ready in its datacenters and node pool"

    @property
    def full_nodes(self) -> int:
        """For a system job: the nodes that it should run on, and that have no room for it."""
        return 1 + self.coalesced_failures if self.nodes_exhausted else 0

    @property
    def lacks_port(self) -> bool:
        return any("port collision" in name for name in self.dimension_exhausted)

    @property
    def lacks_writer(self) -> bool:
        return any("writer claims" in name for name in (*self.constraint_filtered, *self.dimension_exhausted))

    @property
    def lacks_volume(self) -> bool:
        causes = ("missing compatible host volumes", "missing CSI Volume")
        return any(cause in name for cause in causes for name in (*self.constraint_filtered, *self.dimension_exhausted))


class NodeCount(NamedTuple):
    """The nodes that one group of a system job should run on. Some versions of Nomad leave the full ones out."""

    eligible: int = 0
    failure: PlacementFailure | None = None

    @property
    def full(self) -> int:
        return self.failure.full_nodes if self.failure else 0


class FirstStep(View, frozen=True):
    """What the scheduler would do at once to one group's allocations. Those that come later count as ignored."""

    place: int = 0
    stop: int = 0
    migrate: int = 0
    ignore: int = 0
    in_place_update: int = 0
    destructive_update: int = 0
    canary: int = 0
    preemptions: int = 0

    @property
    def leaves_allocations(self) -> bool:
        return any(astuple(replace(self, stop=0)))


class Victim(View, frozen=True):
    job_id: str = ""


class Annotations(View, frozen=True):
    steps: Mapping[str, FirstStep] = field(default_factory=dict, name="DesiredTGUpdates")
    preempted: tuple[Victim, ...] = field(default=(), name="PreemptedAllocs")


class DiffNode(View, frozen=True):
    """A job, group, task, block or field in Nomad's own diff. Its values, which may be secret, are not read."""

    type: str
    name: str = ""
    fields: tuple["DiffNode", ...] = ()
    objects: tuple["DiffNode", ...] = ()
    groups: tuple["DiffNode", ...] = field(default=(), name="TaskGroups")
    tasks: tuple["DiffNode", ...] = ()

    @property
    def is_unchanged(self) -> bool:
        return self.type == "None"

    @property
    def is_edited(self) -> bool:
        """As opposed to added or deleted."""
        return self.type == "Edited"


class DryRun(View, frozen=True):
    """The answer to `nomad job plan`."""

    diff: DiffNode
    annotations: Annotations = Annotations()
    placement_failures: Mapping[str, PlacementFailure] = field(default_factory=dict, name="FailedTGAllocs")
    warnings: str = ""
    next_periodic_launch: str = ""

    @property
    def next_launch(self) -> str | None:
        """In the job's own time zone. For a job that has none, Nomad gives the year 1."""
        return None if self.next_periodic_launch[:4] in ("", "0001") else self.next_periodic_launch
