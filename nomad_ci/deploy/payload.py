"""What goes to Nomad with a job: its source for the UI, and the tokens that older clusters ask for."""

import os

from nomad_ci import disk
from nomad_ci.nomad.cluster import Submission
from nomad_ci.nomad.job import JobData, NomadJob
from nomad_ci.plan.recovery import ATTEMPT_MARK
from nomad_ci.render.renders import Render
from nomad_ci.render.secrecy import looks_secret, mask_lines

_LARGEST_SOURCE = 900_000  # past 1 MB Nomad drops it and shows the previous version's instead


def stored_source(render: Render, commit: str, attempt: str) -> Submission:
    """Never a masked jobspec, which someone could submit again from the UI."""
    sources = render.sources.public
    text = disk.decode_leniently(sources.text)
    syntax = "json" if sources.is_api_json else "hcl2"
    lines = text.split("\n")
    if len(sources.text) > _LARGEST_SOURCE or mask_lines(lines) != lines:
        text = f"# Deployed by nomad-ci at commit {commit}. The source is too large or sensitive to store.\n"
        syntax = "hcl2"
    given = {**sources.environment, **sources.variables}
    variables = {name: value for name, value in given.items() if not looks_secret(name)}
    if sum(map(len, variables.values())) + len(text) > _LARGEST_SOURCE:
        variables = {}
    return Submission(text, syntax, variables | {ATTEMPT_MARK: attempt})


def with_tokens(job: JobData) -> JobData:
    """Before 1.10, Nomad can check the submitter's own Consul and Vault tokens. It stores neither."""
    tokens = {"ConsulToken": os.environ.get("CONSUL_HTTP_TOKEN")}
    if any(task.vault is not None for task in NomadJob.of(job).tasks):
        tokens["VaultToken"] = os.environ.get("VAULT_TOKEN")
    return job | {name: token for name, token in tokens.items() if token}
