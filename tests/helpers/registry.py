"""A real container registry on loopback, and a way to put images in one."""

import contextlib
import hashlib
import json
import subprocess

import requests

from support import tools
from support.agent import eventually, free_ports
from tests.helpers.gitea import tolerantly

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
INDEX = "application/vnd.oci.image.index.v1+json"


@contextlib.contextmanager
def running_registry():
    """crane's, which has no log-ins. Yields its host."""
    host = f"127.0.0.1:{free_ports(1)[0]}"
    command = [tools.program("crane"), "registry", "serve", "--address", host]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: tolerantly(_call, "GET", f"http://{host}/v2/"), "the registry")
            yield host
        finally:
            process.terminate()


def push(image, auth=None):
    """Pushes an empty image as HOST/NAME:TAG, and an index of platforms as HOST/NAME:multi. Returns its digest."""
    name, _, tag = image.rpartition(":")
    base = "http://" + name.replace("/", "/v2/", 1)
    platform = {"os": "linux", "architecture": "arm64"}
    content = json.dumps(platform).encode()
    config = _descriptor("application/vnd.oci.image.config.v1+json", content)
    _call("POST", f"{base}/blobs/uploads/", params={"digest": config["digest"]}, data=content, auth=auth)

    def put(version, kind, **parts):
        content = json.dumps({"schemaVersion": 2, "mediaType": kind, **parts}).encode()
        _call("PUT", f"{base}/manifests/{version}", data=content, headers={"Content-Type": kind}, auth=auth)
        return _descriptor(kind, content)

    manifest = put(tag, MANIFEST, config=config, layers=[])
    put("multi", INDEX, manifests=[manifest | {"platform": platform}])
    return manifest["digest"]


def _descriptor(kind, content):
    return {"mediaType": kind, "size": len(content), "digest": f"sha256:{hashlib.sha256(content).hexdigest()}"}


def _call(method, url, **options):
    with requests.Session() as session:
        session.trust_env = False
        reply = session.request(method, url, timeout=60, **options)
    reply.raise_for_status()
    return reply
