"""Gathers what the decision needs to know about one job, from its render and from the cluster."""

from dataclasses import dataclass, replace

from nomad_ci.ledger.claims import Claim, read_claim
from nomad_ci.ledger.entry import Entry
from nomad_ci.ledger.store import Owner
from nomad_ci.nomad import specs
from nomad_ci.nomad.api import Cluster, ClusterError
from nomad_ci.nomad.binary import JobData
from nomad_ci.plan import decide, drift, submission
from nomad_ci.plan.decide import Decision, Flags, Live, Want
from nomad_ci.render.rendering import Rendering


@dataclass(frozen=True)
class Finding:
    want: Want
    decision: Decision
    live: JobData | None = None
    is_drifted: bool = False
    claim: Claim | None = None


def is_as_recorded(want: Want, entry: Entry | None) -> bool:
    """Whether the ledger already says what the job renders to."""
    if not entry or not entry.spec or not decide.is_known(entry):
        return False
    return (want.fingerprint, want.supplied) == (entry.fingerprint, entry.supplied)


def with_spec(want: Want, entry: Entry | None, rendering: Rendering) -> Want:
    if entry and is_as_recorded(want, entry):
        return replace(want, spec=entry.spec, public_spec=entry.public_spec, shape=entry.shape)
    return replace(want, spec=rendering.spec, public_spec=rendering.public_spec, shape=specs.shape_of(rendering.real))


def matches_live(cluster: Cluster, rendering: Rendering, live: JobData) -> bool:
    target = rendering.target
    rendered = submission.with_live_randomness(rendering.real, rendering.steady, live)
    job = submission.prepare(rendered, target.address, live, target.options)
    if specs.shape_of(job) != specs.shape_of(live) or live["Stop"]:
        return False
    try:
        return drift.matches(
            job, live, cluster.plan(target.address, job, policy_override=target.options.policy_override)
        )
    except ClusterError as error:
        if error.problems[0].code != "nomad-refused" or not error.is_refusal:
            raise
        return False  # an invalid job is not the one that runs


def _is_enabled(periodic_job: JobData) -> bool:
    return (periodic_job.get("Periodic") or {}).get("Enabled") is not False


def examine(
    cluster: Cluster,
    us: Owner,
    rendering: Rendering,
    want: Want,
    entry: Entry | None,
    flags: Flags,
    *,
    can_render: bool = True,
) -> Finding:
    target = rendering.target
    claim, job = read_claim(cluster, target.address), cluster.job(target.address)
    live = None
    if job:
        is_drifted = drift.is_drifted(entry, job, target.options)
        is_in_doubt = (
            can_render and not is_as_recorded(want, entry) and decide.needs_comparison(entry, is_drifted=is_drifted)
        )
        matches = is_in_doubt and matches_live(cluster, rendering, job)
        live = Live(specs.shape_of(job), job["Stop"], job["Status"] == "dead", is_drifted, matches)
    decision = decide.decide(want, entry, live, claim.rival_of(us), flags)
    if decision.launches and job and not _is_enabled(rendering.real if decision.registers and can_render else job):
        decision = replace(decision, launches=False) if decision.registers else Decision("nothing")
    return Finding(want, decision, job, bool(live and live.is_drifted), claim)
