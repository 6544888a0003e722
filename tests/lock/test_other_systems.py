"""Windows' paths, an old git, and a checkout that another user owns."""

import ntpath
import os
import shutil
import sys
from types import SimpleNamespace

import pytest

from nomad_ci.commands import names
from nomad_ci.render import runtime
from tests.helpers.jobspecs import jobspec, reading

UNDER_NTPATH = """
import ntpath, sys, types
from nomad_ci import cli
from nomad_ci.commands import names
names.os = types.SimpleNamespace(path=ntpath)
sys.exit(cli.main())
"""


@pytest.mark.parametrize(
    ("command", "code", "said"),
    [
        ("validate", 2, "minimum MemoryMB"),
        ("fmt", 1, "was reformatted"),
        ("list", 0, "web"),
    ],
)
def test_a_path_in_a_folder_finds_its_job_on_windows(repo, command, code, said):
    repo.write({"jobs/web.nomad.hcl": jobspec("web", memory=2).replace("job ", "job   ")})
    run = repo.execute(sys.executable, "-c", UNDER_NTPATH, command, "--", "jobs/web.nomad.hcl")
    assert run.code == code
    assert said in run.out + run.err


@pytest.mark.parametrize(
    ("typed", "path"),
    [(r"C:\repo\jobs\web.nomad", "jobs/web.nomad"), (r"c:\Repo\a\..\b\c", "b/c"), (r"D:\a\b", "D:/a/b")],
)
def test_windows_paths_are_written_as_git_writes_them(monkeypatch, typed, path):
    monkeypatch.setattr(names, "os", SimpleNamespace(path=ntpath))
    snapshot = SimpleNamespace(tree=SimpleNamespace(repository=SimpleNamespace(root="C:/repo")))
    assert names.from_root(snapshot, typed) == path


def test_run_time_files_are_named_with_slashes_on_windows(repo, monkeypatch):
    repo.write({"keys/a.pem": "x"})
    monkeypatch.setattr(runtime, "os", SimpleNamespace(path=SimpleNamespace(**vars(os.path) | {"sep": "\\"})))
    monkeypatch.setattr(runtime.glob, "glob", lambda *_, **__: [r"keys\a.pem"])
    tree = SimpleNamespace(repository=SimpleNamespace(root=str(repo.root)), is_filtered=None)
    job = SimpleNamespace(runtime_files=["keys/*"], committed_var_files=[], is_widened=False, is_computed=False)
    assert runtime.private_files(tree, job) == {"keys/a.pem": b"x"}


def test_git_before_2_31(repo, tmp_path):
    """The stand-in is today's git, given an option that it does not know in place of the one that 2.31 added."""
    old = tmp_path / "old" / "git"
    old.parent.mkdir()
    old.write_text(f'#!/bin/bash\nexec {shutil.which("git")} "${{@/--path-format=/--path-formats=}}"\n')
    old.chmod(0o755)
    repo.write({"web.nomad": reading('"a"')})
    problem = repo.ask("lock", code=2, env={"PATH": f"{old.parent}:{repo.env['PATH']}"}).problem("git")
    assert problem["message"].endswith("is too old")
    assert problem["hint"] == "Install git 2.31 or later."


def test_a_checkout_that_another_user_owns(repo):
    env = {"GIT_TEST_ASSUME_DIFFERENT_OWNER": "1"}
    hint = repo.ask("list", code=2, env=env).problem("git")["hint"]
    assert hint.startswith("Another user owns the checkout.")
    env["GIT_CONFIG_GLOBAL"] = str(repo.root.parent / "gitconfig")
    assert repo.execute("sh", "-c", hint.split("`")[1], env=env).code == 0
    repo.run("list", env=env)
