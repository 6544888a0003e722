"""Commands for hints, written so that they can be pasted as they stand."""

import shlex
from typing import NamedTuple

from nomad_ci.core.address import Address


class Commands(NamedTuple):
    """What a command must name in order to reach one job, or one environment, of this repository."""

    env: str | None = None  # None where there is only one
    job: str | None = None

    @staticmethod
    def for_environment(env: str, envs: list[str]) -> "Commands":
        return Commands(env if len(envs) > 1 else None)

    def line(self, command: str, *flags: str) -> str:
        words = ["nomad-ci", command]
        if self.job:
            words.append(self.job)
        words += flags
        if self.env:
            words += ["--env", self.env]
        return pasteable(*words)

    @property
    def for_all_jobs(self) -> "Commands":
        return Commands(self.env)


def pasteable(*words: str) -> str:
    return f"`{shlex.join(words)}`"


def nomad_command(job: Address, command: str, *arguments: str) -> str:
    """One of Nomad's own, in a job's region and namespace."""
    region = [] if job.region == "global" else [f"-region={job.region}"]  # offline, that stands for the agent's own
    return pasteable("nomad", *command.split(), *region, f"-namespace={job.namespace}", *arguments)
