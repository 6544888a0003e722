"""Finds the programs that we run, installing conda-forge's builds into a cache where they are not on PATH."""

import asyncio
import fcntl
import os
import shutil
import sys
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "nomad-ci"
VERSIONS = {
    "nomad": "1.11.3",
    "act": "0.2.87",
    "gitea": "1.25.5",
    "actionlint": "1.7.12",
    "git-lfs": "3.7.1",
    "conftest": "0.68.0",
    "crane": "0.21.6",
}
OLDEST_NOMAD = "1.6.3"
OPENTOFU = "1.11.5"
_PACKAGES = {"tofu": "opentofu"}  # where the package is not named after its program


def program(name: str) -> Path:
    found = shutil.which(name)
    return Path(found).absolute() if found else pinned(name, VERSIONS[name])


def pinned(name: str, version: str) -> Path:
    prefix = CACHE / f"{name}-{version}"
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "install.lock").open("w") as guard:
        fcntl.flock(guard, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            print(f"Installing {name} {version} from conda-forge into {prefix}", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            asyncio.run(_install(f"{_PACKAGES.get(name, name)} =={version}", prefix))
            # Its own folder, so that putting it on PATH brings none of its dependencies along.
            (prefix / "alone").mkdir()
            (prefix / "alone" / name).symlink_to(prefix / "bin" / name)
            (prefix / "complete").touch()
    return prefix / "alone" / name


async def _install(spec: str, prefix: Path) -> None:
    from rattler import VirtualPackage, install, solve

    records = await solve(["conda-forge"], [spec], virtual_packages=VirtualPackage.detect())
    await install(records, prefix, cache_dir=CACHE / "packages", show_progress=False)


if __name__ == "__main__":
    for tool in VERSIONS:
        program(tool)
    pinned("nomad", OLDEST_NOMAD)
    pinned("tofu", OPENTOFU)
    os._exit(0)  # rattler's threads can still call into Python as it shuts down, and crash it
