"""A throwaway cluster on loopback: three servers and two clients in the region `east`, and one agent in `west`."""

import contextlib
import json
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

import requests

from support.agent import Agent, eventually, free_ports, scratch_folder, start_process, stop_process

_SERVER = """
server {{
  enabled          = true
  bootstrap_expect = {count}

  # A node that dies is noticed in seconds.
  min_heartbeat_ttl = "5s"
  heartbeat_grace   = "5s"

  server_join {{
    retry_join     = {peers}
    retry_interval = "1s"
  }}
}}
"""
_CLIENT = """
plugin "raw_exec" {{
  config {{
    enabled = true
  }}
}}

client {{
  enabled         = true
  servers         = {servers}
  memory_total_mb = {memory}
}}
"""

LARGE_MB, SMALL_MB = 8000, 2000


class Member(Agent):
    """One agent of the cluster. It keeps its state and its ports when it is killed and started again."""

    def __init__(self, binary: Path, folder: Path, region: str, ports: list[int]) -> None:
        super().__init__(f"http://127.0.0.1:{ports[0]}", binary)
        self.name, self.rpc, self.serf = folder.name, f"127.0.0.1:{ports[1]}", f"127.0.0.1:{ports[2]}"
        self.settings = f'name = "{self.name}"\nregion = "{region}"\n'
        self._folder, self._ports = folder, ports
        self._process: subprocess.Popen[bytes] | None = None
        folder.mkdir()

    def start(self) -> None:
        if not self._process:
            self._process = start_process(self.binary, self._folder, self._ports, self.settings)

    def kill(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None

    def stop(self) -> None:
        if self._process:
            stop_process(self._process)
            self._process = None


class Federation:
    """The two regions. The clients of `east` differ in their memory, so that a job can fit one and not the other."""

    def __init__(self, binary: Path, folder: Path) -> None:
        ports = iter(free_ports(18))

        def member(name: str, region: str) -> Member:
            return Member(binary, folder / name, region, [next(ports) for _ in range(3)])

        self.servers = [member(f"server-{number}", "east") for number in range(3)]
        self.large, self.small, self.west = member("large", "east"), member("small", "east"), member("west", "west")
        self.members = [*self.servers, self.large, self.small, self.west]
        peers = json.dumps([server.serf for server in self.servers])
        for server in self.servers:
            server.settings += _SERVER.format(count=3, peers=peers)
        for client, memory in ((self.large, LARGE_MB), (self.small, SMALL_MB)):
            client.settings += _CLIENT.format(
                servers=json.dumps([server.rpc for server in self.servers]), memory=memory
            )
        self.west.settings += _SERVER.format(count=1, peers=peers)
        self.west.settings += _CLIENT.format(servers=json.dumps([self.west.rpc]), memory=LARGE_MB)

    @property
    def leader(self) -> Member:
        address = self.large.call("GET", "status/leader")
        return next(server for server in self.servers if server.rpc == address)

    def node_id(self, client: Member) -> str:
        return str(next(node["ID"] for node in self.large.call("GET", "nodes") if node["Name"] == client.name))

    def restore(self) -> None:
        """Starts whatever is not running, undoes drains, and waits until all is well."""
        for member in self.members:
            member.start()
        eventually(self._is_well, "the cluster")

    def _is_well(self) -> bool:
        with contextlib.suppress(requests.RequestException):
            nodes = self.large.call("GET", "nodes")
            for node in nodes:
                if node["SchedulingEligibility"] != "eligible":
                    self.large.call("POST", f"node/{node['ID']}/drain", {"MarkEligible": True})
            nodes += self.large.call("GET", "nodes", region="west")
            ready = [node for node in nodes if node["Status"] == "ready" and (node["Drivers"] or {}).get("raw_exec")]
            knows_west = all(server.call("GET", "regions") == ["east", "west"] for server in self.servers)
            return len(ready) == 3 and knows_west and len(self.large.call("GET", "status/peers")) == 3
        return False

    def stop_jobs(self) -> None:
        """A client that is not a dev agent leaves its tasks running when it exits."""
        for agent in (self.large, self.west):
            for job in agent.call("GET", "jobs", namespace="*"):
                agent.call("DELETE", f"job/{quote(job['ID'], safe='')}", namespace=job["Namespace"])
        eventually(self._is_idle, "the cluster's tasks to stop")

    def _is_idle(self) -> bool:
        allocations = [
            item for agent in (self.large, self.west) for item in agent.call("GET", "allocations", namespace="*")
        ]
        return not any(item["ClientStatus"] in ("pending", "running") for item in allocations)


@contextlib.contextmanager
def running_federation(binary: Path) -> Iterator[Federation]:
    folder = scratch_folder()
    federation = Federation(binary, folder)
    try:
        federation.restore()
        yield federation
        federation.restore()
        federation.stop_jobs()
    finally:
        for member in reversed(federation.members):
            member.stop()
        shutil.rmtree(folder, ignore_errors=True)
