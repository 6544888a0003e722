"""Whether an image exists: on real registries, and on stand-ins for what those cannot be made to do."""

import base64
import contextlib
import json
import os
import socket
import ssl
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qs

import pytest

from nomad_ci.checks import docker_login, image_reference, registry
from nomad_ci.checks.images import Images, images_of
from nomad_ci.render.public_data import Hidden
from support.agent import free_ports
from tests.helpers.gitea import running_gitea
from tests.helpers.registry import INDEX, MANIFEST, push, running_registry
from tests.helpers.servers import serving

DIGEST = f"sha256:{'0' * 64}"
SECRET = "hunter2-Xq81zz"
FOUND = (200, {"Content-Type": MANIFEST}, b"{}")


def job(*images, driver="docker", **config):
    tasks = [{"Name": f"t{at}", "Driver": driver, "Config": {"image": x} | config} for at, x in enumerate(images)]
    return {"TaskGroups": [{"Name": "g", "Tasks": tasks}]}


def ask(image, *also_listed):
    """The finding on one image, whose registry is listed."""
    found = Images([image.partition("/")[0], *also_listed]).findings(job(image))
    assert SECRET not in repr(found) and encoded("ada", SECRET) not in repr(found)
    return found[0] if found else None


def unchecked(image, *also_listed):
    finding = ask(image, *also_listed)
    assert (finding.code, finding.severity) == ("not-checked", "warning")
    return f"{finding.message}. {finding.hint}"


def encoded(user, secret):
    return base64.b64encode(f"{user}:{secret}".encode()).decode()


@contextlib.contextmanager
def stand_in(answer, tls=None):
    """Yields its host, and the requests that it has had."""
    asked = []
    with serving(lambda request: asked.append(request) or answer(request), tls) as address:
        yield address.partition("//")[2], asked


def guarded(challenge, authorization):
    def answer(request):
        return FOUND if request.headers.get("Authorization") == authorization else (401, refusal, b"")

    refusal = {"WWW-Authenticate": challenge}
    return answer


@pytest.fixture(autouse=True)
def docker_config(tmp_path, monkeypatch):
    """Writes Docker's config. Until then there is none."""
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    return lambda **config: (tmp_path / "config.json").write_text(json.dumps(config))


@pytest.fixture
def helper(tmp_path, monkeypatch):
    """Installs the credential helper `test`, which notes what it was asked."""
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def install(output, code=0):
        program = tmp_path / "docker-credential-test"
        program.write_text(f"#!/bin/sh\necho \"$1 $(cat)\" >> '{tmp_path}/asked'\necho '{output}'\nexit {code}\n")
        program.chmod(0o755)
        return tmp_path / "asked"

    return install


@pytest.mark.parametrize(
    ("image", "reference"),
    [
        ("redis", ("docker.io", "library/redis", "latest")),
        ("redis:7", ("docker.io", "library/redis", "7")),
        ("acme/web:1.2-rc_1", ("docker.io", "acme/web", "1.2-rc_1")),
        ("index.docker.io/redis", ("docker.io", "library/redis", "latest")),
        ("localhost/web", ("localhost", "web", "latest")),
        ("registry:5000/a/b__c/d--e", ("registry:5000", "a/b__c/d--e", "latest")),
        ("[::1]:5000/web:1", ("[::1]:5000", "web", "1")),
        (f"Registry.Test:443/web:1@{DIGEST}", ("registry.test", "web", DIGEST)),
        *((f"registry.test/{name}", None) for name in ("Web", "web:", "../web", "web?x", "web:1\n", "web@sha256:1")),
    ],
)
def test_references(image, reference):
    assert image_reference.parse(image) == reference


def test_which_images_a_job_pulls():
    assert images_of(job("redis", "https://a.test/b", "${meta.x}/b", Hidden("a:(hidden)"), None, 5)) == {
        "redis",
        "a.test/b",
    }
    assert images_of(job("a.test/b", "docker://a.test/c", "redis", driver="podman")) == {"a.test/b", "a.test/c"}
    assert images_of(job("a.test/b", load="b.tar")) == images_of(job("a.test/b", driver="qemu")) == set()
    sidecar = {"Connect": {"SidecarTask": {"Driver": "", "Config": {"image": "envoy:1"}}}}
    assert images_of({"TaskGroups": [{"Name": "g", "Services": [sidecar]}]}) == {"envoy:1"}


def test_a_real_registry():
    with running_registry() as host:
        digest = push(f"{host}/acme/web:1")
        there = [f"{host}/acme/web{version}" for version in (":1", ":multi", f"@{digest}", f":gone@{digest}")]
        missing = [f"{host}/acme/{name}" for name in ("web:2", "web", f"web:1@{DIGEST}", "wbe:1")]
        found = Images([host]).findings(job(*missing, *there))
    assert [(item.code, item.severity, item.field) for item in found] == [
        ("missing-image", "error", ("group", "g", "task", f"t{at}", "config", "image")) for at in range(4)
    ]
    assert found[0].message == f"`{host}` has no image `{missing[0]}`, so a node cannot pull it to start the task"
    assert "`latest`" in found[1].hint and "digest" in found[2].hint


def test_a_real_registry_with_log_ins(docker_config, helper):
    with running_gitea("ada") as gitea:
        host = gitea.address.removeprefix("http://")
        gitea.call("POST", "orgs", username="acme", visibility="private")
        for owner in ("ada", "acme"):
            push(f"{host}/{owner}/web:1", auth=("ada", gitea.token))
        assert ask(f"{host}/ada/web:1") is None
        assert ask(f"{host}/ada/web:2").code == "missing-image"
        assert f"has no log-in for it. Check the image's name, and run `docker login {host}`" in unchecked(
            f"{host}/acme/web:1"
        )

        docker_config(auths={host: {"auth": encoded("ada", SECRET)}})
        assert "will not say with the log-in in Docker's config" in unchecked(f"{host}/acme/web:1")

        docker_config(auths={f"http://{host}/v2/": {"auth": encoded("ada", gitea.token)}})
        assert ask(f"{host}/acme/web:1") is ask(f"{host}/acme/web:multi") is None
        assert ask(f"{host}/acme/web:2").code == "missing-image"

        docker_config(auths={host: {}}, credsStore="absent", credHelpers={host: "test"})
        asked = helper(json.dumps({"Username": "ada", "Secret": gitea.token}))
        assert Images([host]).findings(job(f"{host}/acme/web:1", f"{host}/acme/web:multi")) == []
        assert asked.read_text() == f"get {host}\n"


def test_only_new_images_on_listed_registries_are_asked_about_and_only_once():
    with stand_in(lambda _: FOUND) as (host, asked), stand_in(lambda _: FOUND) as (other, strays):
        images, data = Images([host]), job(f"{host}/new", f"{host}/new:latest", f"{host}/old", f"{other}/web")
        with ThreadPoolExecutor(4) as pool:
            assert not any(pool.map(lambda _: images.findings(data, {f"{host}/old:latest"}), range(8)))
        assert "not a valid name" in unchecked(f"{host}/web:")
    assert ([(item.method, item.path) for item in asked], strays) == ([("HEAD", "/v2/new/manifests/latest")], [])
    assert INDEX in asked[0].headers["Accept"]


def test_a_basic_log_in_comes_from_docker_and_never_from_netrc(docker_config, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text(f"machine 127.0.0.1 login ada password {SECRET}")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with stand_in(guarded('Basic realm="x"', f"Basic {encoded('ada', SECRET)}")) as (host, _):
        assert "without a log-in" in unchecked(f"{host}/web")
        docker_config(auths={host: {"username": "ada", "password": SECRET}})
        assert ask(f"{host}/web") is None


def test_a_log_in_that_cannot_be_had_is_named(docker_config, helper):
    with stand_in(guarded("Basic", "none")) as (host, _):
        docker_config(auths={host: {"auth": SECRET}})
        assert "config.json cannot be read" in unchecked(f"{host}/web")
        docker_config(credsStore="test")
        assert "`docker-credential-test` is not on PATH" in unchecked(f"{host}/web")
        helper(f"cannot use {SECRET}", 1)
        assert "`docker-credential-test` failed" in unchecked(f"{host}/web")
        helper("credentials not found in native keychain", 1)
        assert "has no log-in for it" in unchecked(f"{host}/web")


def test_tokens_come_from_another_host_only_if_it_is_listed(docker_config):
    with (
        stand_in(lambda _: (200, {}, {"access_token": "t0"})) as (realm, asked),
        stand_in(guarded(f'Bearer realm="http://{realm}/token",service="s"', "Bearer t0")) as (host, _),
    ):
        docker_config(auths={host: {"auth": encoded("ada", SECRET)}})
        assert f'add `"{realm}"` to `check_images`' in unchecked(f"{host}/web")
        assert asked == []
        assert ask(f"{host}/web", realm) is None
        docker_config(auths={host: {"auth": encoded("ada", ""), "identitytoken": SECRET}})
        assert ask(f"{host}/web", realm) is None
    assert asked[0].path == "/token?service=s&scope=repository%3Aweb%3Apull"
    assert asked[0].headers["Authorization"] == f"Basic {encoded('ada', SECRET)}"
    assert parse_qs(asked[1].body.decode())["refresh_token"] == [SECRET]


def test_a_redirect_is_followed_only_to_a_listed_host_and_without_the_log_in(docker_config):
    def redirect(request):
        if "Authorization" not in request.headers:
            return 401, {"WWW-Authenticate": "Basic"}, b""
        return 307, {"Location": location}, b""

    with stand_in(lambda _: FOUND) as (mirror, asked), stand_in(redirect) as (host, _):
        docker_config(auths={host: {"auth": encoded("ada", SECRET)}})
        location = f"http://ada:{SECRET}@{mirror}/"
        assert "not a plain address" in unchecked(f"{host}/web", mirror)
        location = "/again"
        assert "answered 307" in unchecked(f"{host}/web")
        location = f"http://{mirror}/?signature={SECRET}"
        assert f"redirects to `{mirror}`, and only the hosts in `check_images` are asked" in unchecked(f"{host}/web")
        assert asked == []
        assert ask(f"{host}/web", mirror) is None
    assert "Authorization" not in asked[0].headers


def test_docker_hub_has_other_names_for_its_api_and_its_log_in(docker_config, helper, monkeypatch):
    with stand_in(guarded("Basic", f"Basic {encoded('ada', SECRET)}")) as (host, asked):
        monkeypatch.setattr(registry, "HUB_API", host)
        monkeypatch.setattr(registry, "canonical_host", {host: "docker.io"}.get)
        docker_config(auths={"https://index.docker.io/v1/": {"auth": encoded("ada", SECRET)}})
        assert Images(["docker.io"]).findings(job("redis:7")) == []
    assert asked[-1].path == "/v2/library/redis/manifests/7"
    docker_config(credsStore="test")
    noted = helper("{}")
    docker_login.login_for("docker.io")
    assert noted.read_text() == "get https://index.docker.io/v1/\n"


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ((404, {}, b"<h1>Not Found</h1>"), "answered 404, but not as a registry does"),
        ((200, {"Content-Type": "text/html"}, b"Sign in"), "answered 200, but not as a registry does"),
        ((403, {}, {"errors": [{"code": "DENIED", "message": SECRET}]}), "will not say"),
        ((429, {}, b""), "answered 429"),
        ((503, {}, b""), "answered 503"),
        (None, "cannot be reached"),
    ],
)
def test_only_a_registrys_own_no_is_an_error(reply, reason):
    with stand_in(lambda _: reply) as (host, _):
        assert reason in unchecked(f"{host}/web")


def test_a_repository_that_is_unknown_to_a_stranger_may_be_private():
    def answer(request):
        if request.path.startswith("/token"):
            return 200, {}, {"token": "anonymous"}
        if "Authorization" not in request.headers:
            return 401, {"WWW-Authenticate": f'Bearer realm="http://{host}/token"'}, b""
        return 404, {}, {"errors": [{"code": "NAME_UNKNOWN"}]}

    with stand_in(answer) as (host, _):
        assert "without a log-in" in unchecked(f"{host}/web")


def test_a_silent_registry_is_waited_for_once(monkeypatch):
    monkeypatch.setattr(registry, "SECONDS", 0.5)
    assert "cannot be reached" in unchecked(f"127.0.0.1:{free_ports(1)[0]}/web")
    with socket.create_server(("127.0.0.1", 0)) as server:
        host = f"127.0.0.1:{server.getsockname()[1]}"
        found = Images([host]).findings(job(f"{host}/a", f"{host}/b"))
        server.setblocking(False)
        server.accept()[0].close()
        with pytest.raises(BlockingIOError):
            server.accept()
    assert ["did not answer in 0.5 seconds" in item.message for item in found] == [True, True]


def test_a_private_authority_and_no_plain_http_beyond_loopback(repo, tmp_path, monkeypatch):
    for command in (("ca", "create"), ("cert", "create", "-server")):
        assert repo.execute("nomad", "tls", *command, cwd=tmp_path).code == 0
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "global-server-nomad.pem", tmp_path / "global-server-nomad-key.pem")
    with (
        stand_in(lambda _: FOUND) as (plain, asked),
        stand_in(guarded(f'Bearer realm="http://{plain}/"', "none"), tls) as (downgrading, _),
        stand_in(lambda _: FOUND, tls) as (host, _),
    ):
        assert "SSL_CERT_FILE" in unchecked(f"{host}/web")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "nomad-agent-ca.pem"))
        assert ask(f"{host}/web") is None

        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(registry, "_is_loopback", lambda url: False)
        assert "no HTTPS connection" in unchecked(f"{plain}/web")
        assert "over plain HTTP" in unchecked(f"{downgrading}/web", plain)
    assert asked == []
