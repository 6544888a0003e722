"""The plan for one job: its decision, its effect, its changes and its hazards."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from nomad_ci.ledger.entry import Entry
from nomad_ci.ledger.store import Owner
from nomad_ci.nomad import specs
from nomad_ci.nomad.api import Cluster, ClusterError
from nomad_ci.nomad.binary import JobData
from nomad_ci.plan import decide, drift, examine, submission
from nomad_ci.plan.decide import Live, Want
from nomad_ci.plan.examine import Finding
from nomad_ci.plan.survey import Obstacle, Survey
from nomad_ci.problems import Failure, Problem, some_of, warning
from nomad_ci.render import validation
from nomad_ci.render.rendering import Rendering, Unshowable
from nomad_ci.results import Effect, JobReport
from nomad_ci.review import changes, effects, hazards
from nomad_ci.review.compare import Changes


@dataclass(frozen=True)
class Sides:
    new: Rendering
    old: Rendering | None  # what the diffs are drawn from
    old_is_deployed: bool


class Preview:
    """Without a cluster, the base commit stands in for the ledger and every job is taken to be running."""

    def __init__(self, survey: Survey, cluster: Cluster | None, us: Owner, sides: Sides) -> None:
        self._survey, self._cluster, self._us = survey, cluster, us
        self._new, self._old, self._old_is_deployed = sides.new, sides.old, sides.old_is_deployed
        self._target = sides.new.target
        self._entry: Entry | None = survey.entry(self._target)
        self._is_real = cluster is not None and not sides.new.lacking
        self._changes: Changes | None = None
        self._sent: JobData | None = None

    def complete(self, report: JobReport, obstacle: Obstacle | None) -> JobReport:
        try:
            effect, problems = self._predict(obstacle)
        except Failure as error:
            if isinstance(error, ClusterError) and error.problems[0].code == "unreachable":
                raise
            effect, problems = Effect("fails", "fails"), list(error.problems)
        if self._changes is None and self._old and not self._is_untouched():
            self._changes = changes.in_files(self._old, self._new)
        shown = self._changes or Changes()
        report = replace(report, effect=effect, fields=shown.fields, diffs=shown.diffs)
        return report.with_problems(*self._new.scrubbed(problems, self._sent or (None if self._is_real else {})))

    def _is_untouched(self) -> bool:
        old, new = self._old, self._new
        return old is not None and (old.target.fingerprint, old.supplied) == (new.target.fingerprint, new.supplied)

    def _predict(self, obstacle: Obstacle | None) -> tuple[Effect, list[Problem]]:
        if self._old:
            old_spec = self._entry.spec if self._entry and self._old_is_deployed and self._is_real else ""
            self._changes = Changes() if self._is_untouched() else changes.between(self._old, self._new, old_spec)
        finding = self._examine()
        decision, want = finding.decision, finding.want
        if decision.is_new_spec:
            self._survey.revisions[self._target.job.jobspec] = specs.revision_of(want.spec)
        problems = [decision.problem] if decision.problem else []
        if decision.action == "submit" and obstacle:
            return Effect("held", "held"), [replace(obstacle.problem(), severity="warning")]
        exists = finding.live is not None if self._cluster else self._entry is not None
        effect = effects.without_scheduler(decision, want.shape, exists=exists)
        if decision.action != "submit":
            return effect or effects.NOTHING, problems
        if effect and effect.kind == "runs_once":
            problems.append(hazards.ONE_SHOT)
        problems += [*self._faults(), *self._caveats()]
        if decision.is_new_spec and self._changes is not None and not self._changes:
            self._changes = None  # the renders do not show it, so the files must
            if not self._is_real:
                effect = effect or effects.unchecked(decision, exists=exists)
        if shown := self._shown():
            problems += hazards.long_deadlines(shown[0], self._target.options)
        if self._cluster and (self._is_real or shown):
            scheduled, found = self._schedule(self._cluster, finding)
            effect, problems = effect or scheduled, problems + found
        return effect or effects.unchecked(decision, exists=exists), problems

    def _shown(self) -> tuple[JobData, JobData] | None:
        try:
            return self._new.shown
        except Unshowable:
            return None

    def _examine(self) -> Finding:
        want, flags = self._survey.want(self._target), self._survey.flags(self._target)
        is_exact = self._is_real or examine.is_as_recorded(want, self._entry)
        want = examine.with_spec(want, self._entry, self._new) if is_exact else self._estimate(want)
        if self._cluster:
            return examine.examine(
                self._cluster, self._us, self._new, want, self._entry, flags, can_render=self._is_real
            )
        live = Live(self._old_shape() or want.shape) if self._entry else None
        return Finding(want, decide.decide(want, self._entry, live, None, flags))

    def _estimate(self, want: Want) -> Want:
        """Without the secrets there is no real digest, so the renders with placeholders decide."""
        shown, entry = self._shown(), self._entry
        is_same = self._old_is_deployed and self._changes is not None and not self._changes
        if is_same and self._old and not self._is_untouched():
            is_same = not changes.may_differ_unseen(self._old, self._new)
        if entry and not entry.spec:
            self._entry = entry = replace(entry, spec="assumed")
        shape = specs.shape_of(shown[0]) if shown else (entry and entry.shape) or str(self._target.job.apparent_shape)
        return replace(want, spec=entry.spec if entry and is_same else f"new {want.fingerprint}", shape=shape)

    def _old_shape(self) -> str | None:
        try:
            return specs.shape_of(self._old.shown[0]) if self._old and self._shown() else None
        except (Unshowable, Failure):
            return None

    def _faults(self) -> list[Problem]:
        """Without a real job for the cluster to judge, the binary does. A jobspec that cannot render is an error."""
        found = [] if self._is_real else validation.validate(self._new)
        if errors := [problem for problem in found if problem.severity == "error" and problem.code != "invalid-job"]:
            raise Failure(*errors)
        return [replace(problem, severity="warning") for problem in found if problem.code == "invalid-job"]

    def _caveats(self) -> Iterator[Problem]:
        lacking = self._new.lacking
        if self._cluster and lacking:
            message = f"the plan has placeholders for {some_of(f'`{name}`' for name in lacking)}"
            yield warning("not-checked", message, "The deploy needs the real values. A change in them is not shown.")
        try:
            _ = self._new.shown
        except Unshowable as error:
            first = error.problems[0] if error.problems and not self._is_real else None
            why = f" (with placeholders, line {first.line}: {first.message})" if first else ""
            message = f"the job cannot be rendered without its run-time values{why}, so its files are compared instead"
            hint = "If a variable is not secret, list it in `public_vars`."
            yield warning("not-checked", message, hint)

    def _schedule(self, cluster: Cluster, finding: Finding) -> tuple[Effect | None, list[Problem]]:
        target, live, shown = self._target, finding.live, self._shown()
        rendered = self._new.real if self._is_real else self._approximation(live)
        stamp = "planned" if finding.decision.restamps else ""
        self._sent = job = submission.prepare(rendered, target.address, live, target.options, stamp)
        try:
            plan = cluster.plan(target.address, job, policy_override=target.options.policy_override)
        except ClusterError as error:
            if self._is_real or error.problems[0].code != "nomad-refused":
                raise
            return None, [replace(error.problems[0], severity="warning", hint="A placeholder may be the cause.")]
        problems = list(hazards.from_plan(plan, job))
        if shown:
            problems += hazards.missing_variables(cluster, target.address, shown[0])
        if live and self._entry and finding.is_drifted:
            edited = drift.edited_fields(cluster, self._entry, live, target.options, self._new.public_sources.text)
            problems.append(hazards.overwritten_edits(edited))
        if live and not self._old:
            self._changes = changes.from_live(self._new, job, live, plan)
        return effects.from_plan(plan, job, live), problems

    def _approximation(self, live: JobData | None) -> JobData:
        """Live values stand in for the fields that hold a secret, unless any of those may have changed."""
        first, second = self._new.shown
        is_steady = (
            self._old is not None and self._old_is_deployed and changes.secret_fields_agree(self._old, self._new)
        )
        return submission.with_live_secrets(first, second, live) if live and is_steady else first
