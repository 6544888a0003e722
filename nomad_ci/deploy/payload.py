"""What goes to Nomad with a job: its source for the UI, and the tokens that older clusters ask for."""

import os

from nomad_ci import disk
from nomad_ci.nomad import specs
from nomad_ci.nomad.api import Data
from nomad_ci.nomad.binary import JobData
from nomad_ci.plan.recovery import ATTEMPT_MARK
from nomad_ci.render.rendering import Rendering
from nomad_ci.render.secrecy import looks_secret, mask_lines

_LARGEST_SOURCE = 900_000  # past 1 MB Nomad drops it and shows the previous version's instead


def stored_source(rendering: Rendering, commit: str, attempt: str) -> Data:
    """Never a masked jobspec, which someone could submit again from the UI."""
    sources = rendering.public_sources
    text, syntax = disk.decode_leniently(sources.text), "json" if sources.is_api_json else "hcl2"
    lines = text.split("\n")
    if len(sources.text) > _LARGEST_SOURCE or mask_lines(lines) != lines:
        text, syntax = (
            f"# Deployed by nomad-ci at commit {commit}. The source is too large or sensitive to store.\n",
            "hcl2",
        )
    flags = {name: value for name, value in {**sources.environment, **sources.flags}.items() if not looks_secret(name)}
    if sum(map(len, flags.values())) + len(text) > _LARGEST_SOURCE:
        flags = {}
    return {"Source": text, "Format": syntax, "VariableFlags": flags | {ATTEMPT_MARK: attempt}}


def with_tokens(job: JobData) -> JobData:
    """Before 1.10, Nomad can check the submitter's own Consul and Vault tokens. It stores neither."""
    tokens = {"ConsulToken": os.environ.get("CONSUL_HTTP_TOKEN")}
    if any(task.get("Vault") for _, task in specs.tasks(job)):
        tokens["VaultToken"] = os.environ.get("VAULT_TOKEN")
    return job | {name: token for name, token in tokens.items() if token}
