"""A virtual environment with the hash-pinned packages, ready for a quick start."""

import importlib.util
import os
import re
import subprocess
import sys
import sysconfig
import venv
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from nomad_ci.core.problems import failure

_ACTION = Path(__file__).parents[3]
_PIP_OPTIONS = ("--quiet", "--disable-pip-version-check", "--no-input", "--no-deps", "--only-binary=:all:")
_FOR_THE_PARSER = ("lark==", "python-hcl2==", "regex==")
_BUILD_PARSER = "import gc; gc.disable(); import hcl2; hcl2.parses_to_tree('')"
_SELDOM_IMPORTED = r"/(terraform|init|importer|install)/[^/]*$"


def install(folder: Path) -> Path:
    """Returns the environment's Python. While one core builds the parser, another compiles what most runs import."""
    home = folder / "venv"
    python, site = home / "bin/python", Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}))
    # Putting pip into the environment takes longer than all the rest, so the runner's own does the work if it can.
    has_pip = importlib.util.find_spec("pip") is not None
    venv.create(home, symlinks=True, with_pip=not has_pip)
    (site / "nomad-ci.pth").write_bytes(bytes(_ACTION) + b"\n")
    pip_python = Path(sys.executable) if has_pip else python
    pins = re.findall(r"(?m)^\w.*(?:\n .*)*", (_ACTION / "requirements/action.txt").read_text())

    def build_parser() -> None:
        """This takes longest, so it does not wait for the other packages."""
        _fetch(pip_python, [pin for pin in pins if pin.startswith(_FOR_THE_PARSER)], folder / "parser", site)
        _warm_up(python, "-c", _BUILD_PARSER)

    with ThreadPoolExecutor(1) as pool:
        parser = pool.submit(build_parser)
        _fetch(pip_python, [pin for pin in pins if not pin.startswith(_FOR_THE_PARSER)], folder / "wheels", site)
        _warm_up(python, "-m", "compileall", "-x", _SELDOM_IMPORTED, _ACTION / "nomad_ci", site / "github")
        _warm_up(python, "-c", "import nomad, jwt, jsonschema, msgspec, regex")
    parser.result()
    return python


def _fetch(python: Path, pins: list[str], wheels: Path, site: Path) -> None:
    """pip follows the runner's settings for mirrors, proxies and certificates, and checks each hash."""
    requirements = wheels.with_suffix(".txt")
    requirements.write_text("\n".join(pins))
    wanted = ("--require-hashes", "--requirement", requirements, "--dest", wheels)
    env = os.environ | {"PIP_REQUIRE_VIRTUALENV": "0"}
    if subprocess.run([python, "-I", "-m", "pip", "download", *_PIP_OPTIONS, *wanted], env=env).returncode:
        hint = (
            "Its reason is in this step's log. Check that the runner reaches a package index (PIP_INDEX_URL names a "
            "mirror), and that it is Linux or macOS on x64 or ARM64. If a hash did not match, do not trust that index."
        )
        raise failure("unreachable", "pip could not fetch and check the packages that nomad-ci needs", hint)
    for wheel in wheels.iterdir():  # we use none of their scripts, so to unpack them is to install them
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site)


def _warm_up(python: Path, *arguments: str | Path) -> None:
    """This only saves time, so it may fail: the run itself reports whatever is really wrong."""
    subprocess.run([python, "-I", *arguments], capture_output=True)
