"""How each job stands in the cluster, beside what the ledger says of it."""

from dataclasses import replace

from nomad_ci import order
from nomad_ci.ledger.entry import Entry
from nomad_ci.ledger.store import Ledger
from nomad_ci.nomad import rollout, specs
from nomad_ci.nomad.api import Cluster
from nomad_ci.nomad.binary import JobData
from nomad_ci.plan import decide, drift
from nomad_ci.plan.roster import assemble
from nomad_ci.plan.survey import Survey
from nomad_ci.problems import Problem, Severity, some_of
from nomad_ci.render.rendering import Rendering
from nomad_ci.render.target import Target
from nomad_ci.results import JobReport, Report, Standing
from nomad_ci.review import facts
from nomad_ci.review.planner import Request


def status(request: Request, ledger: Ledger, drift_is: Severity) -> Report:
    """Needs no secrets, so it cannot tell whether one has changed."""
    roster = assemble(request.head, request.env, request.runtime, ledger.entries)
    survey = Survey(roster, ledger.entries, request.origin, request.flags)

    def look_up(subject: Target | Entry) -> JobReport:
        target = subject if isinstance(subject, Target) else None
        entry = ledger.entries.get(subject.address)
        entry = entry if decide.is_known(entry) else None
        jobspec = subject.job.jobspec if isinstance(subject, Target) else subject.jobspec
        report = (
            target.report()
            if target
            else JobReport(subject.address.id, subject.address.namespace, request.env, jobspec)
        )
        live = ledger.cluster.job(subject.address)
        difference = _drift(ledger.cluster, entry, live, request) if entry else None
        is_pending = not target or not entry or _is_behind(survey, target, entry)
        standing = Standing(
            entry.commit if entry else None, _health(ledger.cluster, subject, entry, live), difference, is_pending
        )
        rendering = Rendering(target, request.binary) if target else None
        report = replace(report, standing=standing, live=facts.gather(ledger.cluster, subject.address, live, rendering))
        hint = "Put the change in the jobspec, or undo it with `nomad-ci deploy --repair`."
        return (
            report.with_problems(Problem("drift", f"the job {difference}", hint, severity=drift_is))
            if difference
            else report
        )

    others = [
        entry
        for entry in ledger.entries.values()
        if entry.address not in roster.by_address and entry.state != "released"
    ]
    subjects: list[Target | Entry] = [*roster.targets.values(), *others]
    if request.named:
        subjects = [roster.targets[path] for path in request.named if path in roster.targets]
    jobs = sorted(order.side_by_side(look_up, subjects), key=lambda job: job.name)
    problems = tuple(problem for job in roster.unreadable.values() for problem in job.problems)
    notes = () if ledger.header else ("nomad-ci has not deployed to this environment yet, so it cannot tell drift.",)
    return Report("status", tuple(jobs), problems, notes, request.env)


def _is_behind(survey: Survey, target: Target, entry: Entry) -> bool:
    report = survey.report(target, survey.want(target))
    return any(name not in entry.supplied for name in report.because)


def _drift(cluster: Cluster, entry: Entry, live: JobData | None, request: Request) -> str | None:
    if specs.is_one_shot(entry.shape) or entry.state not in ("deployed", "awaiting_promotion"):
        return None
    if not live or live["Stop"]:
        return "was stopped" if live else "is missing"
    options = request.head.config.options(entry.jobspec, request.env)
    if not drift.is_drifted(entry, live, options):
        return None
    if entry.live == drift.ADOPTED_DIFFERENT:
        return "differed from its jobspec when it was adopted"
    job = request.head.lock.job(request.env, entry.jobspec)
    edited = drift.edited_fields(cluster, entry, live, options, request.head.tree.read(job.spec_file) if job else b"")
    return "was edited" + (f": {some_of(edited)}" if edited else "")


def _health(cluster: Cluster, subject: Target | Entry, entry: Entry | None, live: JobData | None) -> str:
    if entry and entry.state in ("failed", "unknown"):
        return entry.state
    if not live:
        return "succeeded" if entry and specs.is_one_shot(entry.shape) and entry.state == "deployed" else "absent"
    shape = specs.shape_of(live)
    if live["Stop"] or specs.is_template(shape):
        return "stopped" if live["Stop"] else "scheduled" if "periodic" in shape else "ready"
    current = rollout.current_allocations(cluster.allocations(subject.address))
    if specs.is_one_shot(shape):
        if live["Status"] != "dead":
            return "running"
        return "succeeded" if all(item["ClientStatus"] == "complete" for item in current) else "failed"
    for deployment in cluster.deployments(subject.address):
        if deployment["JobVersion"] == live["Version"] and deployment["Status"] not in ("successful", "cancelled"):
            is_waiting = rollout.awaits_promotion(deployment)
            return "failed" if deployment["Status"] == "failed" else "awaiting promotion" if is_waiting else "deploying"
    running = sum(item["ClientStatus"] == "running" for item in current)
    wanted = max(len(current), 1) if shape == "system" else sum(group["Count"] for group in specs.groups(live))
    return f"{'healthy' if running >= wanted else 'degraded'} ({running}/{wanted})"
