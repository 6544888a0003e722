"""Terraform's functions on IP networks."""

import ipaddress
from collections.abc import Callable

from nomad_ci.hcl.nodes import HclError
from nomad_ci.hcl.values import List, Value, to_integer, to_string

Network = ipaddress.IPv4Network | ipaddress.IPv6Network


def _network(prefix: Value) -> Network:
    try:
        if to_string(prefix).partition("/")[2].isdigit():
            return ipaddress.ip_network(to_string(prefix), strict=False)
    except ValueError:
        pass
    raise HclError("a network such as `10.0.0.0/8` is needed")


def _cidrhost(prefix: Value, number: Value) -> str:
    try:
        return str(_network(prefix)[to_integer(number)])
    except IndexError:
        raise HclError("the network has no host of that number") from None


def _cidrnetmask(prefix: Value) -> str:
    if _network(prefix).version != 4:
        raise HclError("only an IPv4 network has a mask")
    return str(_network(prefix).netmask)


def _subnet_size(network: Network, bits: Value) -> int:
    if not 0 <= to_integer(bits) <= network.max_prefixlen - network.prefixlen:
        raise HclError("the prefix cannot be made longer by that many bits")
    return network.num_addresses >> to_integer(bits)


def _cidrsubnet(prefix: Value, bits: Value, number: Value) -> str:
    network = _network(prefix)
    start = _subnet_size(network, bits) * to_integer(number)
    if not 0 <= start < network.num_addresses:
        raise HclError("the network has no subnet of that number")
    return f"{network[start]}/{network.prefixlen + to_integer(bits)}"


def _cidrsubnets(prefix: Value, *extensions: Value) -> List:
    subnets, taken = List(), 0
    for bits in extensions:
        size = _subnet_size(_network(prefix), bits)
        number = (taken + size - 1) // size
        subnets.append(_cidrsubnet(prefix, bits, number))
        taken = (number + 1) * size
    return subnets


FUNCTIONS: dict[str, Callable[..., Value]] = {
    "cidrhost": _cidrhost,
    "cidrnetmask": _cidrnetmask,
    "cidrsubnet": _cidrsubnet,
    "cidrsubnets": _cidrsubnets,
}
