"""Logging in with an OIDC token from a local issuer, through the auth method and binding rule that the docs give."""

import json
import re
import time
from urllib.parse import parse_qs, urlsplit

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.helpers.repository import PROJECT
from tests.helpers.servers import serving

KEY = rsa.generate_private_key(65537, 2048)


@pytest.fixture
def issuer(fresh):
    site, claims = fresh.site, {"repository_id": "123456", "ref": "refs/heads/main", "event_name": "push"}

    def answer(request):
        if request.path == "/keys":
            return 200, {}, {"keys": [jwt.algorithms.RSAAlgorithm.to_jwk(KEY.public_key(), as_dict=True)]}
        assert request.headers["Authorization"] == "Bearer runner"
        standard = {
            "iss": address,
            "aud": parse_qs(urlsplit(request.path).query)["audience"],
            "iat": int(time.time()),
            "exp": int(time.time()) + 300,
        }
        return 200, {}, {"value": jwt.encode(claims | standard, KEY, "RS256")}

    with serving(answer) as address:
        config = json.loads((PROJECT / "examples/policies/github-auth-method.json").read_text())
        config |= {"JWKSURL": f"{address}/keys", "BoundIssuer": [address]}
        site.write({"../config.json": json.dumps(config)})
        method = site.namespace
        site.by_hand(
            "acl",
            "auth-method",
            "create",
            f"-name={method}",
            "-type=JWT",
            "-token-locality=local",
            "-max-token-ttl=1h",
            "-config=@../config.json",
        )
        for role, selector in re.findall(
            r"-bind-name=nomad-ci-(\w+) \\\n\s*-selector='(.*)'", (PROJECT / "docs/security.md").read_text()
        ):
            site.by_hand(
                "acl",
                "binding-rule",
                "create",
                f"-auth-method={method}",
                "-bind-type=policy",
                f"-bind-name={site.policy(role)}",
                f"-selector={selector}",
            )
        variables = {
            "ACTIONS_ID_TOKEN_REQUEST_URL": f"{address}/token?api-version=2",
            "ACTIONS_ID_TOKEN_REQUEST_TOKEN": "runner",
        }
        yield claims, variables | {"NOMAD_TOKEN": "", "INPUT_AUTH_METHOD": method}


def test_main_may_deploy_and_a_pull_request_may_only_plan(fresh, issuer):
    claims, variables = issuer
    step = fresh.run(fresh.push("0" * 40), env=variables)
    assert step.report.results == {"api": "deployed", "web": "deployed"}
    secrets = [line.removeprefix("::add-mask::") for line in step.out.splitlines() if line.startswith("::add-mask::")]
    assert [(step.out + step.err + step.summary + step.report.out).count(secret) for secret in secrets] == [1, 1]

    claims |= {"ref": "refs/pull/1/merge", "event_name": "pull_request"}
    event = fresh.on_branch({"web.yml": "workers: 8\n"})
    assert fresh.run(event, env=variables).report.effects == {"web": "future_runs"}
    assert fresh.run(event, env=variables, command="deploy", code=1).report.codes == ["forbidden"]


def test_a_refused_log_in_says_what_to_check(fresh, issuer):
    claims, variables = issuer
    event = fresh.push("0" * 40)
    assert "id-token: write" in fresh.run(event, env=variables | {"ACTIONS_ID_TOKEN_REQUEST_URL": ""}, code=2).err
    assert (
        "audience" in fresh.run(event, env=variables, auth_audience="other", code=1).report.problem("forbidden")["hint"]
    )
    claims["repository_id"] = "999"
    assert (
        "no role or policy bindings matched"
        in fresh.run(event, env=variables, code=1).report.problem("forbidden")["message"]
    )
    assert fresh.site.versions() == {}
