"""The code of earlier releases, taken from this repository's history."""

import subprocess
import sys

from tests.helpers.repository import PROJECT

FIRST, PREVIOUS = "1a2c112", "a66719c"


def unpack(folder, commit):
    """Returns the environment in which a new process runs that code."""
    archive = subprocess.run(["git", "archive", commit, "nomad_ci"], cwd=PROJECT, capture_output=True)
    assert archive.returncode == 0, f"the upgrade tests need commit {commit}; fetch the history: {archive.stderr}"
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    env = {"PYTHONPATH": str(folder)}
    where = [sys.executable, "-c", "import nomad_ci; print(nomad_ci.__file__)"]
    assert subprocess.check_output(where, cwd=folder.parent, env=env, text=True).startswith(str(folder))
    return env
