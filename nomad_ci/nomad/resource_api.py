"""The requests for resources. What to ask and to send is each kind's own business."""

import re
from typing import Any

from nomad_ci.core.address import Address
from nomad_ci.core.problems import failure
from nomad_ci.nomad.api import Call, ClusterError, Place
from nomad_ci.nomad.cluster import Cluster
from nomad_ci.resources.fields import Data
from nomad_ci.resources.protocol import MANAGEMENT, Write, path_to


class ResourceApi:
    """A cluster, in one resource's region and namespace. Any method can raise `Failure`."""

    def __init__(self, cluster: Cluster, address: Address) -> None:
        self._cluster, self._place = cluster, Place(address.region, address.namespace or None)

    def one(self, path: str, needs: str) -> Data | None:
        if self._place.namespace in self._cluster.future_namespaces:
            return None
        reply = self._cluster.api.send(Call("get", self._place, path, needs))
        data: Data | None = self._cluster.api.json_of(reply, Data) if reply.ok else None
        return data

    def host_volumes(self, prefix: str, needs: str) -> list[dict[str, Any]]:
        query = {"type": "host", "prefix": prefix}
        reply = self._cluster.api.send(Call("get", self._place, "volumes", needs, query=query, is_indexed=False))
        is_marked = "X-Nomad-Index" in reply.headers
        if reply.ok and not is_marked and not reply.content:  # how an older Nomad answers for a type that it lacks
            hint = "Upgrade the cluster, or set the volume up in the client's config and take it out of nomad-ci.toml."
            raise failure("old-nomad", "dynamic host volumes need Nomad 1.10, and this cluster is older", hint)
        if not is_marked:
            raise self._cluster.api.not_nomad(reply)
        volumes: list[dict[str, Any]] = self._cluster.api.json_of(reply, list[dict[str, Any]])
        return volumes

    def oldest_server_version(self, needs: str) -> tuple[int, ...]:
        """In any region, since each gets a copy of every policy."""
        reply = self._cluster.api.send(Call("get", self._place, "agent/members", needs, is_indexed=False))
        versions = []
        for member in self._cluster.api.json_of(reply, Data).get("Members") or ():
            if member["Status"] == "alive":
                numbers = re.findall(r"\d+", member["Tags"]["build"])
                versions.append(tuple(map(int, numbers[:3])))
        if not versions:
            raise self._cluster.api.not_nomad(reply)
        return min(versions)

    def send(self, write: Write) -> None:
        call = Call("put", self._place, write.path, write.needs, write.body, is_repeatable=write.is_repeatable)
        self._cluster.api.send(call)

    def policies(self, prefix: str) -> list[Data]:
        """Any token but a management one is shown only its own."""
        reply = self._cluster.api.send(Call("get", self._place, "acl/policies", MANAGEMENT, query={"prefix": prefix}))
        listed = self._cluster.api.json_of(reply, list[Data])
        found = [self.one(path_to("acl/policy", item["Name"]), MANAGEMENT) for item in listed]
        return [policy for policy in found if policy]

    def delete_policy(self, name: str) -> None:
        self._cluster.api.send(Call("delete", self._place, path_to("acl/policy", name), MANAGEMENT))

    def lacks_management(self) -> bool:
        """False where that cannot be told, or the cluster has no ACLs."""
        try:
            token = self.one("acl/token/self", "")
        except ClusterError:
            return False
        return token is not None and token.get("Type") == "client" and token.get("AccessorID") != "acls-disabled"
