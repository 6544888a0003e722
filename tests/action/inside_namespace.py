"""Run by `test_under_act.py`, inside the network namespace."""

import fcntl
import json
import os
import re
import socket
import struct
import sys
from pathlib import Path

from support import tools
from support.agent import eventually, running_agent
from tests.helpers import hooks
from tests.helpers.gitea import running_gitea, tolerantly
from tests.helpers.repository import PROJECT, Repo
from tests.helpers.set_up_actions import write_stand_ins
from tests.helpers.site import Site

REPOSITORY = "acme/infra"
CONFIG = "jobs/web/service-config.yml"
AFTERWARDS = """        id: nomad
      - run: echo "jobs=$JOBS python=$(command -v python3)"; test -s "$REPORT"
        env:
          JOBS: ${{ steps.nomad.outputs.jobs }}
          REPORT: ${{ steps.nomad.outputs.report }}
"""


def bring_loopback_up():
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "act must never run where it could reach a network"
    set_flags, up_and_running = 0x8914, 0x41
    with socket.socket() as control:
        fcntl.ioctl(control, set_flags, struct.pack("16sH22x", b"lo", up_and_running))


class Act:
    def __init__(self, folder, site, gitea):
        self._folder, self._site, self._gitea, self._runs = folder, site, gitea, 0
        self._action = hooks.publish(folder / "action", site.env).root
        self._stand_ins = write_stand_ins(folder / "stand-ins", site.agent.binary)
        nested = re.findall(r"uses: (\S+/(\S+)@\S+)", (PROJECT / "action.yml").read_text())
        self._actions = {"OWNER/nomad-ci@REF": self._action} | {uses: self._stand_ins / name for uses, name in nested}

    def run(self, name, commit, payload, role, *, has_tools=True):
        self._runs += 1
        site, gitea, folder = self._site, self._gitea, self._folder / f"run-{self._runs}"
        checkout = Repo.create(folder / "checkout", site.env)
        checkout.git("remote", "add", "origin", f"{gitea.address}/{REPOSITORY}.git")
        # As actions/checkout leaves it with `persist-credentials: false`: one commit, and no way to fetch more.
        checkout.git(
            "-c",
            f"http.extraheader=Authorization: token {gitea.token}",
            "fetch",
            "-q",
            "--depth=1",
            "origin",
            f"{commit}:refs/remotes/origin/run",
        )
        checkout.git("checkout", "-q", "FETCH_HEAD")
        (folder / "event.json").write_text(json.dumps(payload | {"repository": {"default_branch": "main"}}))
        variables = {
            "GITHUB_API_URL": f"{gitea.address}/api/v1",
            "GITHUB_SERVER_URL": gitea.address,
            "GITHUB_REPOSITORY": REPOSITORY,
            "GITHUB_RUN_ID": self._runs,
        }
        variables |= {"NOMAD_NAMESPACE": site.namespace, "PIP_NO_INDEX": 1, "PIP_FIND_LINKS": os.environ["WHEELS"]}
        command = [
            tools.program("act"), name, "-e", folder / "event.json", "-P", "ubuntu-latest=-self-hosted",
            "--container-daemon-socket", "-", "--no-cache-server", "--cache-server-addr", "127.0.0.1",
            "--artifact-server-addr", "127.0.0.1", "--action-offline-mode", "--github-instance", "127.0.0.1:9",
            "-s", f"GITHUB_TOKEN={gitea.token}", "-s", f"NOMAD_TOKEN={site.token(role)['NOMAD_TOKEN']}",
            "--var", f"NOMAD_ADDR={site.agent.address}",
            *(part for key, value in variables.items() for part in ("--env", f"{key}={value}")),
            *(part for key, value in self._actions.items() for part in ("--local-repository", f"{key}={value}")),
        ]  # fmt: skip
        python = Path(sys.executable).parent if has_tools else self._stand_ins / "too-old"
        on_path = [site.agent.binary.parent, python] if has_tools else [python]
        path = os.pathsep.join(map(str, [*on_path, self._stand_ins / "bin"]))
        checkout.env = {
            "HOME": str(folder),
            "PATH": path,
            "ACT_DISABLE_VERSION_CHECK": "1",
            "DOCKER_HOST": f"unix://{folder}/none",
        }
        run = checkout.execute(*command)
        assert run.code == 0, run.out + run.err
        assert f"python={python}/python3" in run.out
        assert set(re.findall(r"set up (\w+ [\d.]+)", run.out)) == (
            set() if has_tools else {"Python 3.11", "Nomad 1.11.3"}
        )
        return run.out


def test_pull_request_to_deploy(tmp_path, nomad):
    bring_loopback_up()
    with running_agent(nomad, acls=True) as agent, running_gitea("acme") as gitea, Site.open(tmp_path, agent) as site:
        act, pulls = Act(tmp_path, site, gitea), f"repos/{REPOSITORY}/pulls"
        gitea.call("POST", "user/repos", name="infra", private=True, default_branch="main")
        remote = f"{gitea.address}/{REPOSITORY}.git".replace("//", f"//acme:{gitea.token}@")
        example = PROJECT / "examples/infra"
        site.write({str(path.relative_to(example)): path.read_bytes() for path in example.rglob("*") if path.is_file()})
        workflow = (PROJECT / "examples/workflows/basic.yml").read_text() + AFTERWARDS
        base = site.commit({".github/workflows/nomad.yml": workflow, "github.py": "raise SystemExit(9)"}, lock=True)
        site.git("push", "-q", remote, "main")
        site.deploy()

        site.git("switch", "-qc", "topic")
        seen = []
        for workers in (8, 9):
            head = site.commit(
                {CONFIG: (example / CONFIG).read_text().replace("workers: 4", f"workers: {workers}")}, lock=True
            )
            site.git("push", "-q", remote, "topic")
            if not seen:
                eventually(
                    lambda: tolerantly(gitea.call, "POST", pulls, head="topic", base="main", title="More workers"),
                    "the branch",
                )
            pull = eventually(
                lambda head=head: (found := gitea.call("GET", f"{pulls}/1"))["head"]["sha"] == head and found,
                "the push",
            )
            event = {"number": 1, "pull_request": pull}
            assert 'jobs=["web"]' in act.run("pull_request", head, event, "plan", has_tools=not seen)
            [comment] = gitea.call("GET", f"repos/{REPOSITORY}/issues/1/comments")
            assert f"-  workers: 4\n+  workers: {workers}" in comment["body"]
            assert "replaces 2 allocations, one at a time, after 1 canary" in comment["body"]
            seen.append(comment["id"])
        assert seen[0] == seen[1]

        eventually(lambda: tolerantly(gitea.call, "POST", f"{pulls}/1/merge", Do="merge"), "the merge")
        merge = gitea.call("GET", f"{pulls}/1")["merge_commit_sha"]
        assert 'jobs=["web"]' in act.run(
            "push", merge, {"before": base, "after": merge, "ref": "refs/heads/main"}, "deploy"
        )
        assert site.versions() == {"web": 1, "worker": 0, "migrate": 0}
