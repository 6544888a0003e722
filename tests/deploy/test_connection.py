"""The variables of Nomad's CLI, and what a user is told when the cluster says no."""

import base64
import contextlib
import json
import select
import shutil
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from nomad_ci.commands.runs import open_cluster
from nomad_ci.core.address import Address
from nomad_ci.nomad import api, connection
from support.agent import free_ports, running_agent
from tests.helpers.jobspecs import env, periodic, service, template
from tests.helpers.servers import Proxy, serving
from tests.helpers.site import Site


def test_mutual_tls(repo, tmp_path, nomad):
    for command in (("ca", "create"), ("cert", "create", "-server"), ("cert", "create", "-cli")):
        assert repo.execute("nomad", "tls", *command).code == 0
    ca, server, cli = (
        f"{repo.root}/{name}" for name in ("nomad-agent-ca.pem", "global-server-nomad", "global-cli-nomad")
    )
    settings = f"""tls {{
      http                = true
      verify_https_client = true
      ca_file             = "{ca}"
      cert_file           = "{server}.pem"
      key_file            = "{server}-key.pem"
    }}"""
    (tmp_path / "authorities").mkdir()
    shutil.copy(ca, tmp_path / "authorities")
    identity = {"NOMAD_CLIENT_CERT": f"{cli}.pem", "NOMAD_CLIENT_KEY": f"{cli}-key.pem"}
    with (
        running_agent(nomad, settings, acls=True, tls={"verify": ca, "cert": tuple(identity.values())}) as agent,
        Site.open(tmp_path, agent) as site,
    ):
        site.commit({"web.nomad": service("web")})
        trust = {"NOMAD_CACERT": ca}
        for wrong in (
            identity,
            trust,
            identity | trust | {"NOMAD_TLS_SERVER_NAME": "other"},
            {"NOMAD_ADDR": agent.address.replace("https", "http")},
        ):
            assert site.deploy(env=wrong, code=1).codes == ["unreachable"]
        assert site.deploy(env=identity | trust | {"NOMAD_TLS_SERVER_NAME": "server.global.nomad"}).results == {
            "web": "deployed"
        }
        for right in ({"NOMAD_CAPATH": str(tmp_path / "authorities")}, {"NOMAD_SKIP_VERIFY": "true"}):
            assert site.deploy(env=identity | right).err == ""


def test_a_unix_socket(site, tmp_path_factory):
    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with (
                socket.create_connection(("127.0.0.1", urlsplit(site.agent.address).port)) as agent,
                contextlib.suppress(OSError),
            ):
                while data := (ready := select.select([self.request, agent], [], [])[0][0]).recv(65536):
                    (agent if ready is self.request else self.request).sendall(data)

    path = tmp_path_factory.mktemp("s") / "api.sock"
    with socketserver.ThreadingUnixStreamServer(str(path), Relay) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            assert site.ship({"a.nomad": periodic("a")}, env={"NOMAD_ADDR": f"unix://{path}"}) == {"a": "deployed"}
        finally:
            relay.shutdown()


def test_basic_auth_a_trailing_slash_and_a_wildcard_namespace(site):
    site.commit({"a.nomad": periodic(site.namespace)})
    proxy = Proxy(site.agent.address)
    with serving(proxy) as address:
        run = site.plan(
            env={
                "NOMAD_ADDR": f"{address}/",
                "NOMAD_HTTP_AUTH": "me:p:w",
                "NOMAD_NAMESPACE": "*",
                "NOMAD_REGION": "global",
            }
        )
    assert run.jobs[site.namespace]["namespace"] == "default"
    assert {request.headers["Authorization"] for request in proxy.requests} == {
        f"Basic {base64.b64encode(b'me:p:w').decode()}"
    }


def test_connections_stay_under_the_agents_limit():
    active, peak, guard = 0, 0, threading.Lock()

    def slow(_):
        nonlocal active, peak
        with guard:
            active, peak = active + 1, max(peak, active + 1)
        threading.Event().wait(0.05)
        with guard:
            active -= 1
        return 404, {"X-Nomad-Index": 1}, b"job not found"

    with serving(slow) as address, ThreadPoolExecutor(150) as pool:
        cluster = open_cluster({"NOMAD_ADDR": address})
        list(pool.map(cluster.job, [Address("global", "default", "a")] * 150))
    assert 1 < peak <= connection.MOST_CONNECTIONS < 100


def test_a_silent_server_times_out(monkeypatch):
    monkeypatch.setattr(api, "TIMEOUT_SECONDS", (0.1, 0.1))
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(api.ClusterError, match="timed out"):
        open_cluster({"NOMAD_ADDR": f"http://127.0.0.1:{silent.getsockname()[1]}"}).job(
            Address("global", "default", "a")
        )


def test_a_redirect_does_not_carry_the_token_away(site):
    seen = []
    site.commit({"a.nomad": periodic("a")})
    with serving(seen.append) as elsewhere, serving(lambda _: (307, {"Location": elsewhere}, b"")) as address:
        assert "redirects" in site.deploy(env={"NOMAD_ADDR": address}, code=1).problem("unreachable")["message"]
    assert seen == []


@pytest.mark.parametrize(
    ("dropped", "named"),
    [('"submit-job", ', "submit-job"), ('"read-job", ', "read-job"), ('"write", ', '"write" on the variables')],
)
def test_a_403_names_the_missing_capability(any_site, dropped, named):
    any_site.commit({"a.nomad": periodic("a")})
    token = any_site.token("deploy", edit=lambda rules: rules.replace(dropped, ""))
    assert named in any_site.deploy(env=token, code=1).problem("forbidden")["message"]


def test_the_planning_policy_cannot_deploy(site):
    site.commit({"a.nomad": periodic("a")})
    assert site.deploy(env=site.token("plan"), code=1).codes == ["forbidden"]


@pytest.mark.parametrize(
    "fault", ["missing file", "syntax", "no binary", "unreachable", "bad token", "no token", "not an address"]
)
def test_a_fault_gives_a_short_error_and_changes_nothing(site, tmp_path, fault):
    site.commit({"a.nomad": periodic("a", task=template('file("a.txt")')), "a.txt": "1"}, lock=True)
    site.deploy()
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    edit = {"a.nomad": periodic("a", task=env(A=1))}
    files, variables, code, fix = {
        "missing file": ({"a.txt": None}, {}, 2, "Add the file"),
        "syntax": ({"a.nomad": 'job "a" {'}, {}, 2, "Fix the HCL"),
        "no binary": (edit, {"PATH": str(tmp_path / "bin")}, 2, "Install Nomad"),
        "unreachable": (edit, {"NOMAD_ADDR": f"http://127.0.0.1:{free_ports(1)[0]}"}, 1, "Check NOMAD_ADDR"),
        "bad token": (edit, {"NOMAD_TOKEN": "00000000-0000-0000-0000-000000000001"}, 1, "NOMAD_TOKEN"),
        "no token": (edit, {"NOMAD_TOKEN": ""}, 1, "Set NOMAD_TOKEN"),
        "not an address": (edit, {"NOMAD_ADDR": "127.0.0.1:1"}, 2, "https://"),
    }[fault]
    site.commit(files, lock=bool(variables))
    lock = site.read("nomad-ci.lock")
    for command in ("plan", "deploy") if variables else ("lock", "plan", "deploy"):
        error, hint = site.run(command, env=site.token("deploy") | variables, code=code).err.splitlines()
        assert error.startswith("error: ")
        assert fix in hint
    assert (site.read("nomad-ci.lock"), site.versions(), site.job("a")["Stop"]) == (lock, {"a": 0}, False)


def vault(request):
    """A stand-in with what an older Nomad server asks of Vault. It knows each token that does not say it is wrong."""
    if request.path.startswith("/v1/sys/"):
        return 200, {}, {"initialized": True, "sealed": False, "data": {"capabilities": ["root"]}}
    token = json.loads(request.body or "{}").get("token", "")
    if "wrong" in token:
        return 403, {}, {"errors": [f"bad token {token}"]}
    return 200, {}, {"data": {"policies": ["root"], "ttl": 0, "creation_ttl": 0}}


def test_a_cluster_that_checks_the_submitters_vault_token(tmp_path, oldest_nomad):
    tokens = {"VAULT_TOKEN": "hunter2-vault", "CONSUL_HTTP_TOKEN": "hunter2-consul"}
    source = periodic("a", task='vault {\npolicies = ["a"]\n}')
    with contextlib.ExitStack() as stack:
        address = stack.enter_context(serving(vault))
        settings = f'vault {{\nenabled = true\naddress = "{address}"\ntoken = "own"\nallow_unauthenticated = false\n}}'
        agent = stack.enter_context(running_agent(oldest_nomad, settings))
        site = stack.enter_context(Site.open(tmp_path, agent))
        site.commit({"a.nomad": source}, lock=True)
        runs = [site.plan(env=tokens), site.plan(), site.deploy(code=1)]
        assert [run.outcomes for run in runs] == [{"a": "future_runs"}, {"a": "future_runs"}, {"a": "failed"}]
        assert "not-checked" not in runs[0].codes
        assert "VAULT_TOKEN" in runs[1].problem("not-checked")["hint"]
        assert "VAULT_TOKEN" in runs[2].problem("forbidden")["hint"]

        for command in (site.plan, site.deploy):
            runs.append(command(env={"VAULT_TOKEN": "hunter2-wrong"}, code=1))
            assert "bad token (hidden)" in runs[-1].problem("nomad-refused")["message"]
        runs.append(site.deploy(env=tokens))
        assert runs[-1].outcomes == {"a": "deployed"}

        # Adopting a job takes a dry run too, in which neither token may count as a difference.
        assert (
            site.execute(
                "nomad", "job", "run", "-", input=source.replace('job "a"', 'job "b"').encode(), env=tokens
            ).code
            == 0
        )
        site.commit({"b.nomad": source.replace('job "a"', 'job "b"')}, lock=True)
        runs.append(site.deploy(env=tokens))
        assert site.versions() == {"a": 0, "b": 0}
        stored = [site.ledger(), site.job("a"), site.get("job/a/submission", version="0")]
    assert "hunter2" not in str([stored, *(run.out + run.err for run in runs)])
