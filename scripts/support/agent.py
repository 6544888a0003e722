"""A throwaway Nomad agent that talks to loopback alone."""

import contextlib
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import requests

T = TypeVar("T")

# A bare `nomad agent -dev` probes cloud metadata addresses, Consul, Docker and an update server. This turns those off.
_SETTINGS = """
bind_addr            = "127.0.0.1"
disable_update_check = true
log_level            = "WARN"
data_dir             = "{folder}/data"

advertise {{
  http = "127.0.0.1"
  rpc  = "127.0.0.1"
  serf = "127.0.0.1"
}}

ports {{
  http = {ports[0]}
  rpc  = {ports[1]}
  serf = {ports[2]}
}}

consul {{
  address          = "unix://{folder}/no-consul.sock"
  auto_advertise   = false
  server_auto_join = false
  client_auto_join = false
}}

# Otherwise it publishes metrics for every job each second, which at 10,000 jobs takes half a core.
telemetry {{
  collection_interval = "1h"
  filter_default      = false
}}

client {{
  network_interface = "{loopback}"
  cpu_total_compute = 100000
  memory_total_mb   = 64000

  # On a nearly full disk Nomad would otherwise delete a finished task's logs at once.
  gc_disk_usage_threshold  = 100
  gc_inode_usage_threshold = 100

  options = {{
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,consul,vault"
    "driver.allowlist"     = "raw_exec"
  }}
}}
"""
_ACLS = """
acl {{
  enabled                  = {enabled}
  token_min_expiration_ttl = "1s"
}}
"""


def free_ports(count: int) -> list[int]:
    """From below the ranges that the kernel and Nomad hand out, so that they are still free when an agent starts."""
    ports: set[int] = set()
    while len(ports) < count:
        port = 10_000 + secrets.randbelow(10_000)
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            ports.add(port)
    return list(ports)


def eventually(check: Callable[[], T | None], what: str, seconds: float = 90) -> T:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        if result := check():
            return result
        time.sleep(0.1)
    raise TimeoutError(f"gave up waiting for {what}")


def isolated_environment(nomad: Path, home: Path) -> dict[str, str]:
    """The caller's environment, less all that could point at a real cluster, repository or workflow."""
    prefixes = ("NOMAD_", "CONSUL_", "VAULT_", "GIT_", "GITHUB_", "INPUT_", "ACTIONS_", "RUNNER_", "PRE_COMMIT", "SKIP")
    kept = {name: text for name, text in os.environ.items() if not name.startswith(prefixes)}
    person = {
        f"GIT_{role}_{part}": text
        for role in ("AUTHOR", "COMMITTER")
        for part, text in (("NAME", "nomad-ci"), ("EMAIL", "nomad-ci@localhost"))
    }
    return (
        kept
        | person
        | {
            "PATH": f"{nomad.parent}{os.pathsep}{os.environ['PATH']}",
            "NOMAD_ADDR": f"unix://{home}/no-agent.sock",
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "PRE_COMMIT_HOME": str(home / "pre-commit"),
            "no_proxy": ",".join(filter(None, ["127.0.0.1", os.environ.get("no_proxy")])),
        }
    )


class Agent:
    """A client for one agent's HTTP API."""

    def __init__(self, address: str, binary: Path) -> None:
        self.address, self.binary = address, binary
        self.session = requests.Session()
        self.session.trust_env = False
        self.session.headers["Accept-Encoding"] = "identity"  # on loopback, compressing only takes time

    def call(self, method: str, path: str, body: object = None, **query: str) -> Any:
        """None for a 404."""
        reply = self.session.request(method, f"{self.address}/v1/{path}", json=body, params=query, timeout=60)
        if reply.status_code == 404:
            return None
        if not reply.ok:
            raise requests.HTTPError(f"{method} {path}: {reply.status_code} {reply.text}")
        return reply.json() if reply.content else None

    def wait_until_ready(self, process: "subprocess.Popen[bytes]", log: Path, *, has_acls: bool) -> None:
        def is_ready() -> bool:
            if process.poll() is not None:
                raise RuntimeError(f"the Nomad agent exited:\n{log.read_text()[-2000:]}")
            with contextlib.suppress(requests.RequestException):
                if has_acls and "X-Nomad-Token" not in self.session.headers:
                    self.session.headers["X-Nomad-Token"] = self.call("POST", "acl/bootstrap")["SecretID"]
                return any(
                    node["Status"] == "ready" and (node["Drivers"] or {}).get("raw_exec")
                    for node in self.call("GET", "nodes")
                )
            return False

        eventually(is_ready, "the Nomad agent")


def scratch_folder() -> Path:
    """Tasks need unix sockets in here, and the path of one has at most 104 bytes."""
    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) < 30 else "/tmp"
    return Path(tempfile.mkdtemp(prefix="nomad-agent-", dir=parent))


def start_process(
    binary: Path, folder: Path, ports: list[int], settings: str, *options: str
) -> "subprocess.Popen[bytes]":
    """Starts an agent with `settings` on top of those that keep it on loopback. Its log goes to `folder`."""
    loopback = next(name for _, name in socket.if_nameindex() if name in ("lo", "lo0"))
    (folder / "base.hcl").write_text(_SETTINGS.format(folder=folder, ports=ports, loopback=loopback))
    (folder / "more.hcl").write_text(settings)
    command = [str(binary), "agent", *options, f"-config={folder}/base.hcl", f"-config={folder}/more.hcl"]
    env = {"PATH": os.environ["PATH"], "TMPDIR": str(folder), "NOMAD_ADDR": f"http://127.0.0.1:{ports[0]}"}
    with (folder / "log").open("ab") as log:
        # Its own session, so that Ctrl-C reaches us alone and we stop it in good order.
        return subprocess.Popen(command, stdout=log, stderr=log, env=env, start_new_session=True)


def stop_process(process: "subprocess.Popen[bytes]") -> None:
    process.send_signal(signal.SIGINT)  # a dev agent takes its tasks down with it
    try:
        process.wait(60)
    except subprocess.TimeoutExpired:
        process.kill()


@contextlib.contextmanager
def running_agent(
    binary: Path, settings: str = "", *, acls: bool = False, tls: Mapping[str, Any] | None = None
) -> Iterator[Agent]:
    """`tls` holds the `verify` and `cert` with which to call an agent whose settings turn TLS on."""
    folder, ports = scratch_folder(), free_ports(3)
    agent = Agent(f"{'https' if tls else 'http'}://127.0.0.1:{ports[0]}", binary)
    if tls:
        agent.session.verify, agent.session.cert = tls["verify"], tls["cert"]
    process = start_process(binary, folder, ports, _ACLS.format(enabled=str(acls).lower()) + settings, "-dev")
    try:
        agent.wait_until_ready(process, folder / "log", has_acls=acls)
        yield agent
    finally:
        stop_process(process)
        shutil.rmtree(folder, ignore_errors=True)
