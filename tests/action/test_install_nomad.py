"""Installing Nomad, from a loopback stand-in for HashiCorp's releases."""

import os
import platform
import socket
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

from nomad_ci.core.problems import Failure
from nomad_ci.github.install import nomad_release, versions
from tests.helpers.servers import serving
from tests.helpers.set_up_actions import Releases

VERSIONS = ("1.9.7", "1.10.5", "1.11.2", "1.11.3", "1.11.4+ent", "2.0.1", "2.1.0-beta.1")
ZIP = ("1.11.3", "linux_amd64")


@pytest.fixture
def releases(tmp_path, monkeypatch):
    stand_in = Releases(*VERSIONS)
    stand_in.interfere = lambda request: None
    monkeypatch.setattr(nomad_release, "time", SimpleNamespace(sleep=lambda _: None))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    pretend(monkeypatch, "Linux", "x86_64")

    def install(version="1.11.3", digests="", **changes):
        """Returns what the installed program prints."""
        environ = stand_in.environ | changes
        return subprocess.getoutput(str(nomad_release.install(version, digests, tmp_path / "job/bin", environ)))

    def refusal(*args, **changes):
        with pytest.raises(Failure) as raised:
            install(*args, **changes)
        return raised.value.problems[0].message

    with serving(lambda request: stand_in.interfere(request) or stand_in(request)) as address:
        stand_in.environ = {"NOMAD_CI_RELEASES_URL": address, "RUNNER_TOOL_CACHE": str(tmp_path / "cache")}
        stand_in.install, stand_in.refusal = install, refusal
        yield stand_in


def pretend(monkeypatch, system, machine):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "machine", lambda: machine)


def test_each_system_gets_its_own_build_once(releases, monkeypatch):
    for _ in range(2):
        for system, machine, build in (
            ("Linux", "x86_64", "linux_amd64"),
            ("Linux", "aarch64", "linux_arm64"),
            ("Darwin", "x86_64", "darwin_amd64"),
            ("Darwin", "arm64", "darwin_arm64"),
        ):
            pretend(monkeypatch, system, machine)
            assert releases.install() == f"1.11.3 {build}"
        assert len(releases.requests) == 8
    pretend(monkeypatch, "Linux", "riscv64")
    assert "linux on riscv64" in releases.refusal()


@pytest.mark.parametrize(
    ("wanted", "version"),
    [
        *[("v1.11.2", "1.11.2"), ("1.11.4+ent", "1.11.4+ent"), ("2.1.0-beta.1", "2.1.0-beta.1")],
        *[("latest", "2.0.1"), ("", "2.0.1"), ("*", "2.0.1"), ("1", "1.11.3"), ("1.10", "1.10.5")],
        *[("1.9.x", "1.9.7"), ("~1.10.1", "1.10.5"), ("^1.9.0", "1.11.3"), (">= 1.9 <1.11", "1.10.5")],
        *[("1.9.0 - 1.11.2", "1.11.2"), ("1.9.x || 1.10.x", "1.10.5"), ("<=1.11", "1.11.3")],
    ],
)
def test_what_the_version_may_say(wanted, version):
    assert versions.resolve(wanted, lambda: VERSIONS) == version


def test_versions_that_cannot_be_had(releases):
    assert releases.install("1.10.x") == "1.10.5 linux_amd64"
    assert "has no Nomad 1.99.0" in releases.refusal("1.99.0")
    assert "no release of Nomad matches `3`" in releases.refusal("3")
    releases.requests.clear()
    for wanted in ("../1.11.3", "1.11.3/..", "newest", "1.11.3\n::error::x", "1 ||"):
        assert "the input `nomad-version`" in releases.refusal(wanted)
    assert "the input `nomad-sha256`" in releases.refusal("1.11.3", "abc")
    assert "secret" not in releases.refusal(NOMAD_CI_RELEASES_URL="http://user:secret@127.0.0.1")
    assert releases.requests == []
    releases.files["/nomad/index.json"] = b"<html>"
    assert "no list of Nomad's versions" in releases.refusal("latest")


def test_a_release_that_is_not_as_listed_is_not_installed_or_kept(releases, tmp_path):
    releases.files[releases.path(*ZIP)] += b"x"
    assert "but SHA256SUMS says" in releases.refusal()
    del releases.files[releases.path(*ZIP)]
    assert "does not have it" in releases.refusal()
    releases.files["/nomad/1.11.3/nomad_1.11.3_SHA256SUMS"] = b"<html>"
    assert "does not list nomad_1.11.3_linux_amd64.zip" in releases.refusal()
    assert list(tmp_path.iterdir()) == []


def test_the_digest_holds_against_the_server_and_the_cache(releases):
    genuine, digest = dict(releases.files), releases.digest(*ZIP)
    releases.publish("1.11.3", "echo altered")
    assert releases.install() == "altered"
    assert "not in `nomad-sha256`" in releases.refusal("1.11.3", digest)
    releases.files = genuine
    assert releases.install("1.11.3", f"{'0' * 64}\n{digest.upper()}") == "1.11.3 linux_amd64"
    releases.files = {}
    assert releases.install("1.11.3", digest) == "1.11.3 linux_amd64"


def test_a_cache_that_is_damaged_or_cannot_be_written_costs_only_a_download(releases, tmp_path):
    releases.install()
    [entry] = (tmp_path / "cache").rglob("*.zip")
    for content in (entry.read_bytes()[:50], releases.files[releases.path("1.9.7", "linux_amd64")]):
        entry.write_bytes(content)
        assert releases.install("1.11.3", releases.digest(*ZIP)) == "1.11.3 linux_amd64"
        assert entry.read_bytes() == releases.files[releases.path(*ZIP)]
    assert releases.install(RUNNER_TOOL_CACHE=str(entry)) == "1.11.3 linux_amd64"


def test_runs_that_share_a_cache_can_install_at_once(releases, tmp_path):
    together = threading.Barrier(3, timeout=60)

    def wait_for_the_others(request):
        together.wait()

    releases.interfere = wait_for_the_others
    code = (
        "import os, pathlib, sys; from nomad_ci.github.install.nomad_release import install; "
        "install('1.11.3', '', pathlib.Path(sys.argv[1]), os.environ)"
    )
    env = os.environ | releases.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    runs = [subprocess.Popen([sys.executable, "-c", code, tmp_path / name], env=env) for name in "abc"]
    assert [run.wait() for run in runs] == [0, 0, 0]
    assert [path.suffix for path in (tmp_path / "cache").glob("*/*/*")] == [".zip"]


def test_a_passing_fault_is_tried_again_and_a_lasting_one_is_named(releases):
    faults = iter([(503, {}, b""), (429, {}, b"")])
    releases.interfere = lambda request: next(faults, None)
    assert releases.install() == "1.11.3 linux_amd64"
    releases.interfere = lambda request: (403, {}, b"")
    assert "it answered 403" in releases.refusal("1.9.7")


def test_a_download_that_is_cut_short(releases):
    with socket.create_server(("127.0.0.1", 0)) as server:

        def cut_each():
            for _ in range(3):
                with server.accept()[0] as connection:
                    connection.recv(65536)
                    connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 1000\r\n\r\nPK")

        threading.Thread(target=cut_each, daemon=True).start()
        moved = (302, {"Location": f"http://127.0.0.1:{server.getsockname()[1]}/"}, b"")
        releases.interfere = lambda request: moved if request.path.endswith(".zip") else None
        assert "the download was cut short" in releases.refusal()


def test_a_build_that_does_not_run_here_is_not_kept(releases):
    releases.publish("1.11.3", "echo 'GLIBC_2.34 not found' >&2; exit 1")
    assert "does not run here: GLIBC_2.34 not found" in releases.refusal()
    releases.publish("1.11.3")
    assert releases.install().startswith("1.11.3 ")
