"""Where an imported job, as the lock has it, would not be the job that Terraform deploys."""

import os
from dataclasses import replace

from nomad_ci.config.settings import Config
from nomad_ci.core import globs
from nomad_ci.core.problems import Problem
from nomad_ci.git.tree import Tree
from nomad_ci.init.importer.files import ignored_files
from nomad_ci.init.importer.jobs import Imported
from nomad_ci.lock import batch
from nomad_ci.lock.model import Job


class Comparison:
    """The checks of imported jobs against one tree and its proposed config."""

    def __init__(self, tree: Tree, config: Config) -> None:
        self._tree, self._config = tree, config
        self._ignored = ignored_files(tree)

    def difference(self, imported: Imported, job: Job) -> Problem | None:
        return _other_region(imported, job) or _fallback(imported, job) or self._ignored_input(job)

    def _ignored_input(self, job: Job) -> Problem | None:
        """The problem, if the job looks for a file that git ignores.

        Terraform's `fileexists`, `fileset` and `try(file(…))` see the files that git ignores.
        """
        if not self._ignored:
            return None
        options = replace(self._config.options(job.jobspec, job.env, job.instance), workdir=job.workdir)
        request = (job.jobspec, self._tree.read(job.spec_file), options)
        [(_, observations)] = batch.analyse(self._tree, [request])
        for question, subject, answer in observations:
            path = None
            if question == "glob" and not job.is_widened:  # a widened job lists more than it reads
                matches = globs.matcher([f"./{subject}"])
                path = next((ignored for ignored in self._ignored if matches(f"./{ignored}")), None)
            elif question == "resolve" and answer == "missing":
                path = subject
            if path and os.path.isfile(os.path.join(self._tree.repository.root, path)):
                message = f"the job looks for `{path}`, which Terraform finds and git ignores"
                hint = "Add the file to git, or list it in `runtime_files` and give it to every deploy."
                return Problem("uncommitted-file", message, hint, job.jobspec)
        return None


def _other_region(imported: Imported, job: Job) -> Problem | None:
    """The problem, if the jobspec sets another region than the provider.

    To Nomad, the provider's region outranks the jobspec's. Our `region` is only for a jobspec that has none.
    """
    region = imported.options.get("region")
    if not region or region == job.region:
        return None
    message = f"Terraform sends the job to its provider's region, `{region}`, and the jobspec sets another"
    return Problem("setup", message, "Delete `region` from the jobspec, so that the provider's holds.", job.jobspec)


def _fallback(imported: Imported, job: Job) -> Problem | None:
    """The problem, if a run-time variable has a default.

    Until a deploy has had a run-time variable, nothing would stop one that lacks it.
    """
    for variable in imported.run_time:
        if variable.name in job.variables and job.variables[variable.name].has_value:
            message = f"a deploy that lacks NOMAD_VAR_{variable.name} would use a default that Terraform overrides"
            hint = f"Delete the default of `{variable.name}` from the jobspec, or put its true value in `vars`."
            return Problem("missing-input", message, hint, job.jobspec)
    return None
