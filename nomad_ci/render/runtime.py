"""What a run brings besides its commit: `--var`, `NOMAD_VAR_*`, and files that are never committed."""

import glob
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from nomad_ci.core import disk, globs
from nomad_ci.core.address import DEFAULT_NAMESPACE, DEFAULT_REGION
from nomad_ci.core.problems import failure
from nomad_ci.git.tree import Tree
from nomad_ci.lock.model import Job, Unreadable

_NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # Python gives each byte that is not UTF-8 as a surrogate


@dataclass(frozen=True)
class Override:
    """One `--var`, or without a value one `--drop-var`. Without a job, it is for every job that has the variable.

    What is dropped can also be a run-time file, by its path.
    """

    job: str | None
    name: str
    value: str | None

    def is_for(self, job: Job | Unreadable) -> bool:
        return self.job in (None, job.id, job.jobspec, job.key)

    def applies_to(self, job: Job) -> bool:
        if not self.is_for(job):
            return False
        if self.name in job.variables:
            return True
        return self.value is None and bool(job.runtime_files) and globs.matcher(job.runtime_files)(self.name)


@dataclass(frozen=True)
class Runtime:
    """A run's variables, and the region and namespace of jobs that name none."""

    region: str
    namespace: str = DEFAULT_NAMESPACE
    overrides: tuple[Override, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    agents_region: Callable[[], str] | None = None  # asks the cluster

    def gives_values_to(self, job: Job) -> bool:
        return any(override.applies_to(job) for override in self.overrides)

    def names_given_to(self, job: Job) -> set[str]:
        """Those of its --var and --drop-var flags."""
        return {override.name for override in self.overrides if override.applies_to(job)}

    def region_for(self, named: str | None) -> str:
        """To Nomad, a job's `global` means the region of the agent that it is sent to."""
        if named == DEFAULT_REGION and self.agents_region:
            return self.agents_region()
        return named or self.region


def require_text(value: str, what: str) -> None:
    """Refuses a value that could not be stored or shown."""
    if _NOT_TEXT.search(value):
        raise failure(
            "encoding", f"{what} is not UTF-8 text", "Check the encoding of the shell or file that it is from."
        )


def private_files(tree: Tree, job: Job) -> dict[str, bytes]:
    """Those of a job's run-time files that are here, and the filtered files that its analysis needs."""
    root, files = tree.repository.root, {}
    for pattern in job.runtime_files:
        for path in _on_disk(root, pattern):
            files[path] = disk.read_if_present(os.path.join(root, path))
    deciding = list(job.committed_var_files)
    if job.is_widened or job.is_computed:
        deciding += job.files
    for path in filter(tree.is_filtered, deciding):
        files[path] = tree.read_unfiltered(path)
    return {path: content for path, content in files.items() if content is not None}


def _on_disk(root: str, pattern: str) -> list[str]:
    if os.path.isfile(os.path.join(root, pattern)):
        return [pattern]
    options = globs.alternatives(globs.rooted(pattern)) if globs.is_glob(pattern) else [f"{pattern}/**"]
    found: set[str] = set()
    for option in options:
        matches = glob.glob(option, root_dir=root, recursive=True, include_hidden=True)
        found.update(path.replace(os.path.sep, "/") for path in matches)
    return sorted(path for path in found if os.path.isfile(os.path.join(root, path)) and not path.startswith(".git/"))
