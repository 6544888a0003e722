"""What a cluster holds that tasks read when they start. Each answer is None where the token may not look."""

import posixpath
import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

from nomad_ci.core.address import Address
from nomad_ci.nomad.api import Call, ClusterError, Place
from nomad_ci.nomad.cluster import Cluster
from nomad_ci.nomad.resource_api import ResourceApi
from nomad_ci.resources import acl_rules
from nomad_ci.resources.fields import Data

T = TypeVar("T")

_MOST_NODES = 20


class VariableState(NamedTuple):
    """What shows of one Variable. Without `is_certain`, a list may have left it out."""

    exists: bool
    is_certain: bool
    keys: frozenset[str] | None = None
    nearby: tuple[str, ...] = ()


class Catalog:
    """One run's questions. The answers that no deploy changes are remembered."""

    def __init__(self, cluster: Cluster) -> None:
        self._future_namespaces = cluster.future_namespaces
        self._cluster = cluster.for_one_environment()
        self._answers: dict[Hashable, Any] = {}
        self._guard = threading.RLock()

    def variable(self, place: Place, path: str) -> VariableState | None:
        """Nomad takes a Variable before its namespace is made, though few are put there so early."""
        state = self._visible_state(place, path)
        if not state and place.namespace in self._future_namespaces:
            return VariableState(exists=False, is_certain=False)
        return state

    def _visible_state(self, place: Place, path: str) -> VariableState | None:
        state = _unless_refused(lambda: self._read_variable(place, path))
        if state and state.exists:
            return state
        nearby = _unless_refused(lambda: self._cluster.variable_paths(place, posixpath.dirname(path) or path)) or ()
        if state:
            return state._replace(nearby=tuple(nearby))
        is_certain = path in nearby or self._may_list(place, path)
        return VariableState(path in nearby, is_certain, nearby=tuple(nearby)) if nearby or is_certain else None

    def _may_list(self, place: Place, path: str) -> bool:
        """A list leaves out what the token may not see, so only its own policies tell whether the path would show."""
        region = place.region or ""
        token = self._token(region)
        if not token or token.get("Roles"):  # whose policies it is not shown
            return False
        own = self._remembered(("policies", region), lambda: self._in_region(region).policies("")) or ()
        return acl_rules.surely_lists_variable([policy["Rules"] for policy in own], place.namespace or "", path)

    def _read_variable(self, place: Place, path: str) -> VariableState:
        """Its values go no further than here."""
        found = self._cluster.variable(place, path)
        return VariableState(found is not None, is_certain=True, keys=frozenset(found.items) if found else None)

    def services(self, place: Place) -> set[str] | None:
        """The names that are registered with Nomad. Those that this run goes on to register are in git."""
        if place.namespace in self._future_namespaces:
            return set()
        listed = self._remembered(("services", place), lambda: self._list(place, "services"))
        if listed is None:
            return None
        return {service["ServiceName"] for namespace in listed for service in namespace.get("Services") or ()}

    def has_consul(self, region: str) -> bool | None:
        return self._remembered(("consul", region), lambda: self._has_consul(Place(region)))

    def _has_consul(self, place: Place) -> bool | None:
        nodes = [node for node in self._list(place, "nodes") if node["Status"] == "ready"]
        for node in nodes[:_MOST_NODES]:
            reply = self._cluster.api.send(Call("get", place, f"node/{node['ID']}"))
            attributes = self._cluster.api.json_of(reply, Data).get("Attributes") or {}
            if any(name.startswith("consul.") for name in attributes):
                return True
        return False if 0 < len(nodes) <= _MOST_NODES else None

    def has_acls(self, region: str) -> bool:
        return self._token_type(region) is not None

    def policies(self, region: str) -> list[Data] | None:
        """Only a management token is shown them all."""
        if self._token_type(region) != "management":
            return None
        return self._remembered(("policies", region), lambda: self._in_region(region).policies(""))

    def _token_type(self, region: str) -> str | None:
        token = self._token(region)
        return token.get("Type") if token and token.get("AccessorID") != "acls-disabled" else None

    def _token(self, region: str) -> Data | None:
        return self._remembered(("token", region), lambda: self._in_region(region).one("acl/token/self", ""))

    def _in_region(self, region: str) -> ResourceApi:
        return ResourceApi(self._cluster, Address(region, "", ""))

    def _list(self, place: Place, path: str) -> list[Data]:
        listed: list[Data] = self._cluster.api.json_of(self._cluster.api.send(Call("get", place, path)), list[Data])
        return listed

    def _remembered(self, question: Hashable, ask: Callable[[], T]) -> T | None:
        with self._guard:
            if question not in self._answers:
                self._answers[question] = _unless_refused(ask)
            answer: T | None = self._answers[question]
            return answer


def _unless_refused(ask: Callable[[], T]) -> T | None:
    try:
        return ask()
    except ClusterError as error:
        if not error.is_refusal:
            raise
        return None
