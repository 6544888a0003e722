"""The Action's first steps, as `action.yml` has them. `inside_namespace.py` runs them under act too."""

import os
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest
import yaml

from tests.helpers.repository import PROJECT
from tests.helpers.servers import serving
from tests.helpers.set_up_actions import SYSTEMS, Releases

STEPS = {step["id"]: step for step in yaml.safe_load((PROJECT / "action.yml").read_text())["runs"]["steps"]}


@pytest.fixture
def releases():
    stand_in = Releases("1.11.3")
    with serving(stand_in) as stand_in.address:
        yield stand_in


@pytest.fixture
def step(tmp_path, nomad, releases):
    def run(name, *, code=0, **variables):
        (tmp_path / "output").write_text("")
        env = {
            "PATH": os.pathsep.join([str(nomad.parent), os.defpath]), "RUNNER_OS": "Linux", "RUNNER_TEMP": tmp_path,
            "GITHUB_ACTION_PATH": PROJECT, "GITHUB_OUTPUT": tmp_path / "output", "GITHUB_PATH": tmp_path / "path",
            "FOUND_PYTHON": sys.executable, "PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "HOME": tmp_path,
            "INPUT_NOMAD_VERSION": "1.11.3", "NOMAD_CI_RELEASES_URL": releases.address,
        }  # fmt: skip
        command = [shutil.which("bash"), "-eo", "pipefail", "-c", STEPS[name]["run"]]
        done = subprocess.run(command, cwd=tmp_path, env=env | variables, capture_output=True, text=True)
        assert done.returncode == code, done.stdout + done.stderr
        done.outputs = dict(line.split("=", 1) for line in (tmp_path / "output").read_text().splitlines())
        return done

    return run


def test_windows_is_refused_at_once(step):
    assert next(iter(STEPS)) == "found"
    assert "does not run on Windows" in step("found", RUNNER_OS="Windows", code=2).stdout


def test_a_runner_without_python_goes_on_to_fetch_one(step, tmp_path):
    assert step("found", PATH=tmp_path).outputs == {}


def test_installs_all_that_the_action_imports_even_with_a_python_that_has_no_pip(step, tmp_path, wheels, releases):
    venv.create(tmp_path / "bare", symlinks=True)
    for name in ("pip.py", "venv.py", "nomad_ci.py"):  # in the checkout
        (tmp_path / name).write_text("raise SystemExit(9)")
    found = step("found", PATH=tmp_path / "bare/bin").outputs["python"]
    digests = ",".join(releases.digest("1.11.3", system) for system in SYSTEMS)
    (tmp_path / "wheels").symlink_to(wheels)  # pip's settings may name paths in the workspace
    done = step("install", FOUND_PYTHON=found, PIP_FIND_LINKS="wheels", INPUT_NOMAD_SHA256=digests)
    # With a digest, the nomad that was on PATH is not used.
    assert subprocess.getoutput(f"{(tmp_path / 'path').read_text().strip()}/nomad").startswith("1.11.3 ")

    python = Path(done.outputs["python"])
    [cache] = python.parents[1].glob("lib/*/site-packages/hcl2/*.bin")
    written = cache.stat().st_mtime_ns
    code = (
        "import nomad_ci.cli, nomad_ci.commands.action, nomad_ci.github.comment, jsonschema, yaml; "
        "from nomad_ci.hcl import parse; parse.parse('a = 1')"
    )
    subprocess.run([python, "-I", "-W", "error", "-c", code], check=True)
    assert cache.stat().st_mtime_ns == written, "the parser that the install built went unused"


def test_a_wheel_that_was_altered_is_refused(step, tmp_path, wheels):
    altered = shutil.copytree(wheels, tmp_path / "altered")
    with next(altered.glob("lark-*")).open("ab") as wheel:
        wheel.write(b"\0")
    done = step("install", PIP_FIND_LINKS=altered, code=1)
    assert "DO NOT MATCH THE HASHES" in done.stderr
    assert done.stdout.startswith("::error title=nomad-ci%3A unreachable::pip could not fetch")
    assert (done.outputs, list(tmp_path.glob("nomad-ci.*/venv/lib/*/site-packages/lark*"))) == ({}, [])


def test_a_refused_nomad_fails_the_step_with_an_annotation_and_lock_asks_for_none(step, tmp_path, releases):
    done = step("install", INPUT_NOMAD_SHA256="0" * 64, code=2)
    assert done.stdout.startswith("::error title=nomad-ci%3A no-nomad::")
    assert not (tmp_path / "path").exists()
    releases.requests.clear()
    step("install", INPUT_NOMAD_SHA256="0" * 64, INPUT_COMMAND="lock", code=1)  # pip has no wheels here
    assert releases.requests == []


@pytest.mark.parametrize("system", ["macosx_13_0_x86_64", "macosx_14_0_arm64", "manylinux2014_aarch64"])
def test_each_package_has_a_wheel_for_the_other_runners(system, tmp_path):
    options = ("--quiet", "--no-deps", "--require-hashes", "--only-binary=:all:", "--platform", system)
    wanted = ("--requirement", PROJECT / "requirements/action.txt", "--dest", tmp_path)
    subprocess.run([sys.executable, "-m", "pip", "download", *options, *wanted], check=True)
    assert list(tmp_path.glob(f"msgspec-*{system.rpartition('_')[2]}*.whl"))


def test_every_wheel_is_installed_by_unpacking_it(wheels):
    for wheel in wheels.iterdir():
        with zipfile.ZipFile(wheel) as archive:
            assert [name for name in archive.namelist() if ".data/" in name] == []
