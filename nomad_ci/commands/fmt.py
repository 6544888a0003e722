"""`fmt`: formats jobspecs, by hand or as a pre-commit hook."""

import os

from nomad_ci.commands import names
from nomad_ci.core import disk
from nomad_ci.core.options import Options
from nomad_ci.core.problems import Problem
from nomad_ci.core.results import Report
from nomad_ci.lock import discovery
from nomad_ci.lock.snapshot import Workspace
from nomad_ci.nomad.binary import Binary

_BOM = b"\xef\xbb\xbf"


def run(options: Options) -> Report:
    """Formats jobspecs alone: `nomad fmt` would also rewrite other tools' HCL and templates."""
    with Workspace() as workspace:
        head = workspace.working_copy()
        jobspecs = {job.spec_file for job in head.lock.jobs if job.syntax == "hcl"}
        jobspecs -= {job.spec_file for job in head.lock.jobs if job.template}
        if options.paths:
            jobspecs &= {names.from_root(head, path) for path in options.paths}
        changed = []
        if jobspecs:  # otherwise the binary need not be installed
            binary = Binary()
            root = workspace.repository.root
            changed = [path for path in sorted(jobspecs) if _reformat(binary, root, path, options.check)]
    if options.check:
        message, hint = "the jobspec is not formatted", "Run `nomad-ci fmt`."
    else:
        message, hint = "the jobspec was reformatted", "Stage it and commit again."
    return Report("fmt", general=tuple(Problem("unformatted", message, hint, path) for path in changed))


def _reformat(binary: Binary, root: str, path: str, only_checks: bool) -> bool:
    full_path = os.path.join(root, path)
    before = disk.read_if_present(full_path) or b""
    if not discovery.may_hold_job(path, before):
        return False
    body = before.removeprefix(_BOM)
    newline = b"\r\n" if b"\r\n" in body else b"\n"
    after = binary.format(path, body).rstrip(b"\r\n") + newline
    if before.startswith(_BOM):
        after = _BOM + after
    if after != before and not only_checks:
        mode = os.stat(full_path).st_mode
        disk.replace_file(full_path, after)
        os.chmod(full_path, mode)
    return after != before
