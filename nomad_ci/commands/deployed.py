"""What is deployed, for the commands that act on that and not on a commit."""

from collections.abc import Sequence
from typing import Self

from nomad_ci.commands import names, runs
from nomad_ci.commands.names import Candidate
from nomad_ci.core.options import Options
from nomad_ci.lock.snapshot import Snapshot, Workspace
from nomad_ci.nomad.cluster import Cluster
from nomad_ci.plan import holding
from nomad_ci.plan.inventory import take_inventory


class Deployed:
    """One environment as its ledger has it. HEAD only lends names, so a job need not be readable, or there at all."""

    def __init__(self, workspace: Workspace, head: Snapshot, options: Options, cluster: Cluster, env: str) -> None:
        self.run = runs.unchecked_run(workspace, head, options, cluster, env)
        self.ledger = runs.loaded_ledger(self.run, cluster)
        self.inventory = take_inventory(head, env, self.run.runtime, {**self.ledger.entries, **self.ledger.resources})
        self.ledger.holds.follow(self.inventory.keys)
        self.jobs, self.resources = self._known_jobs(), self._known_resources()

    @classmethod
    def one(cls, workspace: Workspace, head: Snapshot, options: Options, cluster: Cluster) -> Self:
        return cls(workspace, head, options, cluster, names.one_environment(head.config, options.env))

    def _known_jobs(self) -> list[Candidate]:
        """The ledger outranks HEAD, since this run may lack the NOMAD_NAMESPACE that deploys have."""
        jobs = {job.address: job for job in self._paused() if not job.address.is_resource}
        for address, entry in self.ledger.entries.items():
            jobs[address] = Candidate(address, entry.jobspec, entry.instance)
        deployed = {(address.id, job.key) for address, job in jobs.items()}
        for address, target in self.inventory.targets.items():
            if address in jobs or (address.id, target.key) not in deployed:
                jobs[address] = Candidate(address, target.jobspec, target.job.instance)
        return list(jobs.values())

    def _known_resources(self) -> list[Candidate]:
        paths = {item.address: item.jobspec for item in self._paused() if item.address.is_resource}
        paths |= {address: entry.jobspec for address, entry in self.ledger.resources.items()}
        targets = self.inventory.resources.values()
        paths |= {target.address: target.key for target in targets if target.key not in paths.values()}
        return [Candidate(address, path) for address, path in paths.items()]

    def _paused(self) -> list[Candidate]:
        return [Candidate(pause.address, pause.jobspec) for pause in self.ledger.holds.current.pauses if pause.address]

    def named(self, candidates: Sequence[Candidate], typed: Sequence[str]) -> list[Candidate]:
        return names.resolve(self.run.head, candidates, typed, self.run.commands.line("status"))

    @property
    def usual_namespace(self) -> str:
        """That of a job whose jobspec names none."""
        return self.run.head.config.environment_options(self.run.env).namespace or self.run.runtime.namespace

    def hold_notes(self) -> list[str]:
        return holding.notes(self.ledger.holds.current, self.run.env)
