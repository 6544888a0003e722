"""Stand-ins for setup-python and setup-nomad, which download, and for a runner that needs both."""

import json
import os
import sys
from pathlib import Path


def write_stand_ins(folder, nomad):
    """`bin` is the system's PATH without its nomad, and `too-old` has a python3 that will not do."""
    _script(folder / "too-old/python3", "exit 1")
    # Like the real builds outside GitHub's own tool cache, this starts only if it is told where its library is.
    python = folder / "fetched/bin/python"
    _script(python, f'[ "$LD_LIBRARY_PATH" = "{folder}/fetched/lib" ] && exec "{sys.executable}" "$@"')
    _action(
        folder / "setup-python",
        f'echo "set up Python ${{{{ inputs.python-version }}}}"; echo "path={python}" >>"$GITHUB_OUTPUT"',
        inputs={"python-version": {}, "update-environment": {}},
        outputs={"python-path": {"value": "${{ steps.only.outputs.path }}"}},
    )
    _action(
        folder / "setup-nomad",
        f'echo "set up Nomad ${{{{ inputs.version }}}}"; echo "{nomad.parent}" >>"$GITHUB_PATH"',
        inputs={"version": {}},
    )
    (folder / "bin").mkdir()
    programs = {path.name: path for place in os.defpath.split(os.pathsep) for path in Path(place).iterdir()}
    for name in programs.keys() - {"nomad"}:
        (folder / "bin" / name).symlink_to(programs[name])
    return folder


def _script(path, line):
    path.parent.mkdir(parents=True)
    path.write_text(f"#!/bin/sh\n{line}\n")
    path.chmod(0o755)


def _action(folder, script, **interface):
    folder.mkdir()
    runs = {"using": "composite", "steps": [{"id": "only", "shell": "bash", "run": script}]}
    (folder / "action.yml").write_text(json.dumps({"name": folder.name, "runs": runs, **interface}))
