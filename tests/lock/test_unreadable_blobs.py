import os
import shutil
from pathlib import Path

import pytest

from tests.helpers.jobspecs import env, jobspec

FILES = {
    "jobs/web.nomad": jobspec("web", top='variable "v" {}', task=env(A='file("link")', B="var.v")),
    "jobs/link": Path("a.txt"),
    "jobs/a.txt": "1",
    "jobs/vars.hcl": 'v = "1"',
    "nomad-ci.toml": '[defaults]\nvar_files = ["jobs/vars.hcl"]',
}
EDITS = {
    "jobs/web.nomad": FILES["jobs/web.nomad"].replace("3600", "60"),
    "jobs/link": Path("../jobs/a.txt"),
    "jobs/a.txt": "2",
    "jobs/vars.hcl": 'v = "2"',
    "nomad-ci.toml": FILES["nomad-ci.toml"] + "\n# edited",
}


def cut_off_clone(repo, folder):
    """A partial clone that has the blobs of HEAD, and no way to fetch others."""
    repo.git("config", "uploadpack.allowFilter", "true")
    clone = repo.clone(folder / "partial", "--filter=blob:none")
    clone.git("remote", "set-url", "origin", folder / "gone")
    return clone


@pytest.mark.parametrize("name", EDITS)
def test_a_blob_that_cannot_be_fetched_gives_gits_error(repo, tmp_path, name):
    base = repo.commit(FILES)
    repo.commit({name: EDITS[name]})
    problem = cut_off_clone(repo, tmp_path).ask("plan", "--offline", "--base", base, code=2).problem("git")
    assert problem["path"] == name
    assert "does not appear to be a git repository" in problem["message"]


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("echo 'fatal: out of luck' >&2; exit 128", "out of luck"),
        ('read oid; printf "$oid blob 500\\njob"; kill -9 $$', "signal 9"),
        ('read oid; printf "$oid blob 5"; exit 3', "exit code 3"),
        ('read oid; echo "$oid missing"; cat', "does not have the object"),
        ("yes noise | head -c 300000 >&2; echo 'fatal: at last' >&2; exit 128", "at last"),
    ],
)
def test_git_dying_in_mid_read_is_an_error_and_is_not_remembered(repo, tmp_path, script, words):
    repo.commit({"web.nomad": jobspec("web")})
    wrapper = tmp_path / "bin" / "git"
    wrapper.parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\ncase "$*" in *--batch) {script} ;; *) exec {shutil.which("git")} "$@" ;; esac\n')
    wrapper.chmod(0o755)
    run = repo.ask("lock", code=2, env={"PATH": f"{wrapper.parent}{os.pathsep}{repo.env['PATH']}"})
    assert words in run.problem("git")["message"]
    assert list(repo.ask("lock").jobs) == ["web"]
