"""nomad-ci in a process of its own, forked from one that has done its imports: those are most of a short run."""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.helpers.preloaded", __name__])


class Forked:
    """As much of `subprocess.Popen` as the tests use."""

    def __init__(self, args, cwd, env):
        self._folder = tempfile.TemporaryDirectory()
        self._outputs = [Path(self._folder.name, name) for name in ("out", "err")]
        self._process = _CONTEXT.Process(target=_main, args=(list(map(os.fspath, args)), cwd, env, self._outputs))
        self._process.start()
        self.kill = self._process.kill

    def communicate(self, timeout):
        self._process.join(timeout)
        self.returncode = self._process.exitcode
        if self.returncode is None:
            self.kill()
            raise TimeoutError(f"nomad-ci did not end in {timeout} seconds")
        with self._folder:
            return [path.read_bytes().decode(errors="replace") for path in self._outputs]


def _main(args, cwd, env, outputs):
    from nomad_ci import cli

    for stream, path in zip((sys.stdout, sys.stderr), outputs, strict=True):
        with path.open("wb") as file:
            os.dup2(file.fileno(), stream.fileno())
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    sys.exit(cli.main(args))
