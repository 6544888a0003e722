"""Whose a job is."""

import re
from dataclasses import dataclass

from nomad_ci.core.address import NOUNS, Address, Kind
from nomad_ci.core.digests import digest
from nomad_ci.core.hints import Commands
from nomad_ci.core.problems import Problem
from nomad_ci.ledger.entry import Entry


@dataclass(frozen=True)
class Owner:
    """One environment of one project. Each has a ledger of its own."""

    project: str
    env: str

    @property
    def folder(self) -> str:
        return f"nomad-ci/ledgers/{self.name}"

    @property
    def history_folder(self) -> str:
        return f"nomad-ci/history/{self.name}"

    @property
    def holds_path(self) -> str:
        return f"nomad-ci/holds/{self.name}"

    @property
    def name(self) -> str:
        """Variable paths allow few characters; the digest keeps apart names that differ in the others."""
        readable = (re.sub(r"[^A-Za-z0-9_-]", "-", name)[:36] for name in (self.project, self.env))
        return f"{'~'.join(readable)}~{digest([self.project, self.env], 8)}"


@dataclass(frozen=True)
class Actor:
    """Who began a run, as their own machine or workflow says. Nothing checks it."""

    name: str = "unknown"
    run_url: str = ""


@dataclass(frozen=True)
class Claim:
    """The owner that the cluster names for a job, if any, as it was read."""

    job: Address
    owner: Owner | None = None
    index: int = 0

    def rival_of(self, us: Owner) -> Owner | None:
        return None if self.owner == us else self.owner

    def lets_stop(self, us: Owner, entry: Entry) -> bool:
        if self.owner is None:
            # Another project took the job and let it go, unless our own stop was cut short.
            return entry.state == "stopping"
        return self.owner == us


def owned_elsewhere(owner: Owner, commands: Commands, kind: Kind = "job") -> Problem:
    identity = "ID or namespace" if kind == "job" else "name"
    take = commands.line("deploy", "--adopt")
    return Problem(
        "owned-elsewhere",
        f"the {NOUNS[kind]} belongs to the project `{owner.project}`, environment `{owner.env}`",
        f"If each is to have its own, give it another {identity}. To take it from there, run {take}.",
    )
