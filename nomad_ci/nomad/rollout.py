"""Views of what Nomad does with a job: its evaluations and deployments."""

from collections.abc import Iterable, Mapping

from msgspec import field

from nomad_ci.nomad.scheduling import PlacementFailure
from nomad_ci.nomad.view import View


class Evaluation(View, frozen=True):
    status: str
    job_id: str = ""
    create_index: int = 0
    modify_index: int = 0
    wait: int = 0
    wait_until: str = ""
    placement_failures: Mapping[str, PlacementFailure] = field(default_factory=dict, name="FailedTGAllocs")

    @property
    def is_being_decided(self) -> bool:
        """One that waits for a later time is a retry, not a decision in the making."""
        has_later_time = self.wait_until.startswith("2")  # an unset time is in the year 1
        return self.status == "pending" and not self.wait and not has_later_time


class GroupProgress(View, frozen=True):
    """One group's part in a deployment."""

    desired_total: int = 0
    desired_canaries: int = 0
    healthy_allocs: int = 0
    promoted: bool = False
    auto_promote: bool = False

    @property
    def wanted_now(self) -> int:
        """How many allocations must be healthy before anyone promotes."""
        if self.desired_canaries and not self.promoted:
            return self.desired_canaries
        return self.desired_total


class Deployment(View, frozen=True):
    id: str
    status: str
    status_description: str = ""
    job_version: int = 0
    create_index: int = 0
    groups: Mapping[str, GroupProgress] = field(default_factory=dict, name="TaskGroups")

    @property
    def is_active(self) -> bool:
        return self.status not in ("successful", "failed", "cancelled")

    @property
    def was_failed_by_hand(self) -> bool:
        return self.status == "failed" and self.status_description.startswith("Deployment marked as failed")

    @property
    def _unpromoted(self) -> list[GroupProgress]:
        return [group for group in self.groups.values() if group.desired_canaries and not group.promoted]

    @property
    def awaits_promotion(self) -> bool:
        if self.status != "running" or not self._unpromoted:
            return False
        if all(group.auto_promote for group in self.groups.values() if group.desired_canaries):
            return False
        return all(group.healthy_allocs >= group.desired_canaries for group in self._unpromoted)

    @property
    def progress(self) -> str:
        if self._unpromoted:
            healthy = sum(group.healthy_allocs for group in self._unpromoted)
            wanted = sum(group.desired_canaries for group in self._unpromoted)
            return f"{healthy}/{wanted} canaries healthy"
        healthy = sum(group.healthy_allocs for group in self.groups.values())
        wanted = sum(group.desired_total for group in self.groups.values())
        if self.status == "paused":
            return f"{healthy}/{wanted} healthy, paused"
        return f"{healthy}/{wanted} healthy"


def newest(deployments: Iterable[Deployment], version: int | None = None) -> Deployment | None:
    """Of one version of the job, or of any."""
    chosen = [item for item in deployments if version in (None, item.job_version)]
    return max(chosen, key=lambda item: item.create_index, default=None)
