"""What a reviewer is told about one update: its effect, its differences and its hazards."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from nomad_ci.ledger.entry import Entry
from nomad_ci.nomad.api import ClusterError
from nomad_ci.nomad.cluster import Cluster
from nomad_ci.nomad.job import JobData, NomadJob
from nomad_ci.plan import drift, submission
from nomad_ci.plan.baseline import Earlier
from nomad_ci.plan.model import Update
from nomad_ci.problems import Failure, Problem, some_of, warning
from nomad_ci.render import validation
from nomad_ci.render.redaction import Redacted, Unshowable
from nomad_ci.render.renders import Render
from nomad_ci.render.scrubbing import scrubbed
from nomad_ci.results import Effect, JobReport
from nomad_ci.review import differences, effects, hazards
from nomad_ci.review.compare import Differences


class Preview:
    """The explanation of one update, gathered step by step. Without a cluster, no dry run is made."""

    def __init__(
        self, update: Update, new: Render, earlier: Earlier | None, entry: Entry | None, cluster: Cluster | None
    ) -> None:
        self._update, self._new, self._earlier, self._entry, self._cluster = update, new, earlier, entry, cluster
        self._target = new.target
        self._is_real = cluster is not None and not new.sources.lacking
        self._problems = list(update.decision.problems)
        self._differences = self._between_renders()  # None: the renders cannot show them
        self._sent: JobData | None = None if self._is_real else {}  # what Nomad's messages may quote

    def add_to(self, report: JobReport, is_outage: Callable[[Failure], bool]) -> JobReport:
        try:
            effect = self._predict()
        except Failure as error:
            if is_outage(error):
                raise
            effect, self._problems = effects.FAILS, list(error.problems)
        shown = self._differences or self._between_files()
        report = replace(report, effect=effect, fields=shown.fields, diffs=shown.texts)
        return report.with_problems(*scrubbed(self._new, self._problems, self._sent))

    def _between_renders(self) -> Differences | None:
        if not self._earlier:
            return None
        old_spec = None
        if self._entry and self._earlier.is_deployed and self._is_real:
            old_spec = self._entry.latest.spec
        return differences.between(self._earlier.render, self._new, old_spec)

    def _between_files(self) -> Differences:
        if not self._earlier or self._earlier.render.has_inputs_of(self._new):
            return Differences()
        return differences.in_files(self._earlier.render, self._new)

    def _predict(self) -> Effect:
        update = self._update
        effect = effects.from_decision(update)
        if update.decision.action == "block":  # in a plan, nothing has failed yet
            self._problems = [replace(problem, severity="warning") for problem in self._problems]
        if effect and update.decision.action != "submit":
            return effect
        if effect and effect.kind == "runs_once":
            self._problems.append(hazards.ONE_SHOT)
        self._problems += [*self._faults(), *self._caveats()]
        if update.decision.is_new_spec and self._differences and self._differences.is_empty:
            self._differences = None  # the renders do not show it, so the files must
            if not self._is_real:
                effect = effect or effects.unchecked(update)
        if self._new.redacted:
            self._problems += hazards.long_deadlines(NomadJob.of(self._new.redacted.first), self._target.options)
        scheduled = self._dry_run(self._cluster) if self._cluster else None
        return effect or scheduled or effects.unchecked(update)

    def _faults(self) -> list[Problem]:
        """Without a real job for the cluster to judge, the binary does. A jobspec that cannot render is an error."""
        if self._is_real:
            return []
        found = validation.validate(self._new)
        if errors := [problem for problem in found if problem.severity == "error" and problem.code != "invalid-job"]:
            raise Failure(*errors)
        return [replace(problem, severity="warning") for problem in found if problem.code == "invalid-job"]

    def _caveats(self) -> Iterator[Problem]:
        lacking, redaction = self._new.sources.lacking, self._new.redaction
        if self._cluster and lacking:
            message = f"the plan has placeholders for {some_of(f'`{name}`' for name in lacking)}"
            yield warning("not-checked", message, "The deploy needs the real values. A change in them is not shown.")
        if isinstance(redaction, Unshowable):
            why = ""
            if redaction.problems and not self._is_real:
                why = f" (with placeholders, line {redaction.problems[0].line}: {redaction.problems[0].message})"
            message = f"the job cannot be rendered without its run-time values{why}, so its files are compared instead"
            yield warning("not-checked", message, "If a variable is not secret, list it in `public_vars`.")

    def _dry_run(self, cluster: Cluster) -> Effect | None:
        target, redacted = self._target, self._new.redacted
        if not self._is_real and not redacted:
            return None
        live = cluster.job(target.address) if self._update.exists else None
        rendered = self._approximation(redacted, live) if redacted and not self._is_real else self._new.real
        stamp = "planned" if self._update.decision.restamps else None
        self._sent = sent = submission.prepare(rendered, target, live, stamp)
        try:
            dry_run = cluster.dry_run(target.address, sent, policy_override=target.options.policy_override)
        except ClusterError as error:
            if self._is_real or error.problem.code != "nomad-refused":
                raise
            self._problems.append(replace(error.problem, severity="warning", hint="A placeholder may be the cause."))
            return None
        job = NomadJob.of(sent)
        if live and job.shape.is_per_node:
            dry_run = hazards.with_full_nodes(cluster, target.address, job, dry_run)
        self._problems += hazards.from_dry_run(dry_run, job)
        if redacted:
            self._problems += hazards.missing_variables(cluster, target.address, NomadJob.of(redacted.first))
        if live:
            self._warn_of_drift(cluster, live)
        if live and not self._earlier:
            self._differences = differences.from_live(self._new, sent, live, dry_run.diff)
        return effects.from_dry_run(dry_run, job, live)

    def _warn_of_drift(self, cluster: Cluster, live: NomadJob) -> None:
        if self._entry and self._update.is_drifted:
            jobspec = self._new.sources.public.text
            edited = drift.edited_fields(cluster, self._entry, live, self._target.options, jobspec)
            self._problems.append(hazards.overwritten_edits(edited))

    def _approximation(self, redacted: Redacted, live: NomadJob | None) -> JobData:
        """Live values stand in for the fields that hold a secret, unless any of those may have changed."""
        earlier = self._earlier
        if live and earlier and earlier.is_deployed and differences.hidden_fields_agree(earlier.render, self._new):
            return submission.with_live_secrets(redacted, live)
        return redacted.first
