"""Run by `test_under_act.py`, inside the network namespace."""

import json
import os
import re
import sys
from pathlib import Path

from support.agent import eventually, running_agent
from tests.action.act import act_command, act_environment, bring_loopback_up
from tests.helpers import hooks
from tests.helpers.gitea import running_gitea, tolerantly
from tests.helpers.repository import PROJECT, Repo
from tests.helpers.servers import serving
from tests.helpers.set_up_actions import Releases, write_stand_ins
from tests.helpers.site import Site

REPOSITORY = "acme/infra"
CONFIG = "jobs/web/service-config.yml"
AFTERWARDS = """        id: nomad
      - run: echo "jobs=$JOBS python=$(command -v python3) nomad=$(command -v nomad)"; test -s "$REPORT"
        env:
          JOBS: ${{ steps.nomad.outputs.jobs }}
          REPORT: ${{ steps.nomad.outputs.report }}
"""


class Act:
    def __init__(self, folder, site, gitea, releases):
        self._releases = releases
        self._folder, self._site, self._gitea, self._runs = folder, site, gitea, 0
        self._action = hooks.publish(folder / "action", site.env).root
        self._stand_ins = write_stand_ins(folder / "stand-ins")
        nested = re.findall(r"uses: (\S+/(\S+)@\S+)", (PROJECT / "action.yml").read_text())
        self._actions = {"OWNER/nomad-ci@REF": self._action} | {uses: self._stand_ins / name for uses, name in nested}

    def run(self, name, commit, payload, *, has_tools=True):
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
            "NOMAD_CI_RELEASES_URL": self._releases,
        }
        variables |= {"NOMAD_NAMESPACE": site.namespace, "PIP_NO_INDEX": 1, "PIP_FIND_LINKS": os.environ["WHEELS"]}
        secrets = {"GITHUB_TOKEN": gitea.token, "NOMAD_PLAN_TOKEN": site.token("plan")["NOMAD_TOKEN"]}
        if name == "push":  # act has no environments to keep it in
            secrets |= site.token("deploy")
        command = act_command(
            name, folder, secrets=secrets, vars={"NOMAD_ADDR": site.agent.address}, env=variables, actions=self._actions
        )
        python = Path(sys.executable).parent if has_tools else self._stand_ins / "too-old"
        on_path = [site.agent.binary.parent, python] if has_tools else [python]
        path = os.pathsep.join(map(str, [*on_path, self._stand_ins / "bin"]))
        checkout.env = act_environment(folder, path)
        run = checkout.execute(*command)
        assert run.code == 0, run.out + run.err
        assert f"python={python}/python3" in run.out
        assert (f"nomad={site.agent.binary}" in run.out) == has_tools
        assert bool(re.search(r"nomad=\S+/nomad-ci\.\w+/bin/nomad", run.out)) != has_tools
        assert set(re.findall(r"(?:set up|Installed) (\w+ [\d.]+)", run.out)) == (
            set() if has_tools else {"Python 3.11", "Nomad 1.11.3"}
        )
        return run.out


def test_pull_request_to_deploy(tmp_path, nomad):
    bring_loopback_up()
    with (
        running_agent(nomad, acls=True) as agent,
        running_gitea("acme") as gitea,
        Site.open(tmp_path, agent) as site,
        serving(Releases("1.11.3", script=f'exec "{nomad}" "$@"')) as releases,
    ):
        act, pulls = Act(tmp_path, site, gitea, releases), f"repos/{REPOSITORY}/pulls"
        gitea.call("POST", "user/repos", name="infra", private=True, default_branch="main")
        remote = f"{gitea.address}/{REPOSITORY}.git".replace("//", f"//acme:{gitea.token}@")
        example = PROJECT / "examples/infra"
        site.write({str(path.relative_to(example)): path.read_bytes() for path in example.rglob("*") if path.is_file()})
        workflow = (PROJECT / "examples/workflows/basic.yml").read_text()
        workflow = workflow.replace("\n  deploy:", f"{AFTERWARDS}\n  deploy:") + AFTERWARDS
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
            assert 'jobs=["web"]' in act.run("pull_request", head, event, has_tools=not seen)
            [comment] = gitea.call("GET", f"repos/{REPOSITORY}/issues/1/comments")
            assert f"-  workers: 4\n+  workers: {workers}" in comment["body"]
            assert "replaces 2 allocations, one at a time, after 1 canary" in comment["body"]
            seen.append(comment["id"])
        assert seen[0] == seen[1]

        eventually(lambda: tolerantly(gitea.call, "POST", f"{pulls}/1/merge", Do="merge"), "the merge")
        merge = gitea.call("GET", f"{pulls}/1")["merge_commit_sha"]
        assert 'jobs=["web"]' in act.run("push", merge, {"before": base, "after": merge, "ref": "refs/heads/main"})
        assert site.versions() == {"web": 1, "worker": 0, "migrate": 0}
