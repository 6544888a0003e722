"""Installs the Action's packages and, meanwhile, Nomad. Tells the runner where they are."""

import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from nomad_ci.core.problems import Failure, Problem, exit_code
from nomad_ci.github import runner
from nomad_ci.github.install import packages


def main() -> int:
    try:
        _install(Path(tempfile.mkdtemp(prefix="nomad-ci.", dir=os.environ.get("RUNNER_TEMP"))))
        return 0
    except Failure as error:
        problems = error.problems
    except OSError as error:
        problems = (Problem("io", f"the install failed: {error}", "Check the runner's disk space and permissions."),)
    runner.annotate(problems)
    return exit_code(problems)


def _install(folder: Path) -> None:
    with ThreadPoolExecutor(1) as pool:
        python = pool.submit(packages.install, folder)
        if _needs_nomad():
            from nomad_ci.github.install import nomad_release

            version, digests = runner.text_input("nomad-version"), runner.text_input("nomad-sha256")
            runner.add_to_path(str(nomad_release.install(version, digests, folder / "bin", os.environ).parent))
    runner.set_outputs({"python": str(python.result()), "libraries": os.environ.get("LD_LIBRARY_PATH", "")})


def _needs_nomad() -> bool:
    if runner.text_input("command") == "lock":
        return False
    # A binary that is already there cannot be held against the digest of a zip file.
    return bool(runner.text_input("nomad-sha256")) or not shutil.which("nomad")


if __name__ == "__main__":
    sys.exit(main())
