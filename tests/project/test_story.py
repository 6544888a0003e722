"""The main job, with real git, pre-commit and Nomad."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support.agent import eventually
from tests.helpers import hooks
from tests.helpers.jobspecs import jobspec
from tests.helpers.repository import PROJECT
from tests.helpers.servers import serving

CONFIG = "jobs/web/service-config.yml"


def test_an_edit_to_a_referenced_file_ships_as_one_new_version(site, published):
    example = PROJECT / "examples/infra"
    hooks.install(site, published)
    site.commit(
        {str(path.relative_to(example)): path.read_bytes() for path in example.rglob("*") if path.is_file()}
        | {"nomad-ci.toml": (example / "nomad-ci.toml").read_text().replace("example/infra", site.project)},
        lock=True,
    )
    assert site.deploy().results == dict.fromkeys(("migrate", "web", "worker"), "deployed")
    worker = site.running("worker")

    site.git("switch", "-qc", "topic")
    site.replace(CONFIG, "workers: 4", "workers: 8")
    assert [hooks.commit(site, "-a")[0] for _ in range(2)] == [False, True]
    assert site.git("diff", "--name-only", "main").split() == [CONFIG, "nomad-ci.lock"]
    comment = site.run("plan", "--base", "main", "--format", "markdown", env=site.token("plan")).out
    assert f"| `{site.namespace}/web` | `{CONFIG}` | replaces 2 allocations, one at a time, after 1 canary |" in comment
    assert "-  workers: 4\n+  workers: 8" in comment
    assert "migrate" not in comment

    site.git("switch", "-q", "main")
    site.git("merge", "--no-ff", "--no-edit", "topic")
    assert site.deploy().results == {"web": "deployed"}
    assert site.get("job/web/deployment")["TaskGroups"]["web"]["PlacedCanaries"]
    assert not any(version["Stop"] for version in site.get("job/web/versions")["Versions"])
    assert site.deploy().jobs == {}
    assert (site.versions(), site.running("worker")) == ({"migrate": 0, "web": 1, "worker": 0}, worker)

    plain = site.by_hand("job", "run", "-output", "web.nomad.hcl", cwd="jobs/web").out
    assert json.loads(plain) == json.loads(site.run("render", "web").out)
    assert "+/-" not in site.by_hand("job", "plan", "web.nomad.hcl", cwd="jobs/web").out


def test_it_runs_outside_the_checkout_from_a_wheel_and_from_a_git_url(repo, published, tmp_path):
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, published.root], check=True
    )
    repo.write({"web.nomad": jobspec("web")})
    for name, source in (("wheel", next(tmp_path.glob("*.whl"))), ("git", f"git+{published.root.as_uri()}")):
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / name], check=True)
        subprocess.run(
            [
                sys.executable,
                "-m",
                "pip",
                "--python",
                tmp_path / name / "bin/python",
                "install",
                "-q",
                "--no-compile",
                source,
            ],
            check=True,
        )
        repo.git("clean", "-fdq", "--exclude=web.nomad")
        for command in ("init", "lock --check", "validate", "plan --offline"):
            run = repo.execute(tmp_path / name / "bin/nomad-ci", *command.split(), env={"PYTHONPATH": None})
            assert run.code == 0, run.err
        repo.write({"typo.nomad": jobspec("typo").replace("command", "comand")})
        run = repo.execute(tmp_path / name / "bin/nomad-ci", "validate", env={"PYTHONPATH": None})
        assert (run.code, "[driver-config]" in run.err) == (2, True), run.err
        assert not list((tmp_path / name).glob("lib/*/site-packages/github"))
        assert (published.git("rev-parse", "HEAD") if name == "git" else "repo: local") in repo.read(
            ".pre-commit-config.yaml"
        )


@pytest.fixture
def scratch():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


def start_demo(repo, scratch, **variables):
    env = repo.env | {"TMPDIR": str(scratch), "PYTHONPATH": f"{PROJECT}{os.pathsep}{PROJECT}/scripts"} | variables
    command = [sys.executable, "-m", "support.demo"]
    return subprocess.Popen(
        command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, start_new_session=True
    )


def test_the_demo_never_touches_the_users_cluster_and_the_readme_shows_its_mistake(repo, scratch):
    seen = []
    with serving(seen.append) as address:
        demo = start_demo(repo, scratch, NOMAD_ADDR=address, NOMAD_NAMESPACE="prod", NOMAD_TOKEN="theirs")
        output = demo.communicate(timeout=300)[0]
    assert (demo.returncode, seen, list(scratch.iterdir())) == (0, [], []), output
    assert "migrate: 0 → 0\nweb: 0 → 1\nworker: 0 → 0" in output
    assert re.search(r"(?s)run `nomad-ci rollback worker`.*worker: deployed \(back to .*worker: held", output), output
    assert re.search(r"(?s)\[not-proved\].*web: deployed.*web: deployed.*1\.5\.0.*1\.5\.0", output), output
    assert re.search(r"(?s)\$ nomad-ci validate\n.*?\n\n", output)[0].strip() in (PROJECT / "README.md").read_text()
    assert re.search(r"(?s)### Nomad plan.*</details>", output)[0] in (PROJECT / "docs/plans.md").read_text()


def test_the_demo_cleans_up_on_ctrl_c(repo, scratch):
    demo = start_demo(repo, scratch)
    address = re.search(r"http://[\d.:]+\d", demo.stdout.readline())[0]
    assert any("healthy" in line for line in demo.stdout)
    os.killpg(demo.pid, signal.SIGINT)
    assert "Traceback" not in demo.communicate(timeout=120)[0]
    assert (demo.returncode, list(scratch.iterdir())) == (130, [])
    assert eventually(lambda: repo.execute("nomad", "status", env={"NOMAD_ADDR": address}).code, "the agent to be gone")
