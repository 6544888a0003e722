"""What a reviewer is told about one update: its effect, its differences and its hazards."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from nomad_ci.hints import Commands
from nomad_ci.ledger.entry import Entry
from nomad_ci.nomad import defaults
from nomad_ci.nomad.api import ClusterError
from nomad_ci.nomad.cluster import Cluster, NoVaultToken
from nomad_ci.nomad.job import JobData, NomadJob
from nomad_ci.nomad.scheduling import DryRun
from nomad_ci.plan import drift, submission
from nomad_ci.plan.baseline import Baseline
from nomad_ci.plan.model import Update
from nomad_ci.plan.resources.observe import Sight
from nomad_ci.problems import Failure, Problem, some_of, warning
from nomad_ci.render import validation
from nomad_ci.render.redaction import Redacted, Unshowable
from nomad_ci.render.renders import Render
from nomad_ci.render.scrubbing import scrubbed
from nomad_ci.results import Effect, JobReport
from nomad_ci.review import effects, hazards, live_edits, overruled
from nomad_ci.review.compare import Differences
from nomad_ci.review.differences import Differ, LiveJob
from nomad_ci.review.effects import Forecast
from nomad_ci.review.live_edits import Edits
from nomad_ci.review.resources import awaited as awaiting

_ALWAYS_REPLACES = ("env", "meta", "config", "template", "resources")


class Preview:
    """The explanation of one update, gathered step by step. Without a cluster, no dry run is made."""

    def __init__(
        self,
        update: Update,
        new: Render,
        entry: Entry | None,
        live: NomadJob | None,
        baseline: Baseline,
        cluster: Cluster | None,
        commands: Commands,
        awaited: Sequence[Sight],
    ) -> None:
        """`awaited` are the resources that the job needs, and that the same deploy is to write."""
        self._awaited = awaited
        self._update, self._new, self._entry, self._cluster, self._commands = update, new, entry, cluster, commands
        self._target = new.target
        self._is_real = cluster is not None and not new.sources.lacking
        self._live = live
        self._is_reverted = self._live is not None and drift.is_reverted(entry, self._live, self._target.options)
        self.earlier = baseline.earlier(new, entry, is_reverted=self._is_reverted)
        self._differ = Differ(new, self.earlier)
        self._differences = Differences()
        self._problems = list(update.decision.problems)
        self._sent: JobData | None = None if self._is_real else {}  # what Nomad's messages may quote

    def add_to(self, row: JobReport) -> JobReport:
        try:
            effect = self._predict()
        except Failure as error:
            if self._cluster and self._cluster.is_down(error, self._update.address):
                raise
            effect, self._problems = effects.FAILS, list(error.problems)
            self._differences = self._without_cluster()
        row = replace(row, effect=effect, fields=self._differences.fields, diffs=self._differences.texts)
        return row.with_problems(*scrubbed(self._new, self._problems, self._sent))

    def _predict(self) -> Effect:
        action, effect = self._update.decision.action, effects.from_decision(self._update)
        if action == "submit":
            effect = self._predict_submission(effect)
        elif action in ("hold", "skip", "block", "fail"):
            self._differences = self._without_cluster()
        if action == "block":  # in a plan, nothing has failed yet
            self._problems = [replace(problem, severity="warning") for problem in self._problems]
        if self.earlier and action in ("submit", "nothing", "follow"):
            self._problems += overruled.by_variables(self.earlier.render, self._new, self._commands)
        assert effect
        return effect

    def _without_cluster(self) -> Differences:
        """For a job that is not sent, which may be because it cannot be rendered."""
        try:
            return self._differ.from_renders() if self.earlier else self._differ.of_new_job()
        except Failure:
            return self._differ.in_files()

    def _predict_submission(self, by_decision: Effect | None) -> Effect:
        update, new = self._update, self._new
        if by_decision and by_decision.kind == "runs_once":
            self._problems.append(hazards.ONE_SHOT)
        self._problems += [*self._faults(), *self._caveats()]
        if new.redacted:
            self._problems += hazards.long_deadlines(NomadJob.of(new.redacted.first), self._target.options)
        dry_run = self._dry_run(self._cluster) if self._cluster else None
        forecast = None
        if dry_run and self._sent:
            forecast = Forecast(dry_run, NomadJob.of(self._sent), self._live, promotes=self._target.options.promote)
        if update.decision.registers:
            is_certain = self._find_differences(dry_run)
            if update.exists and not is_certain:
                forecast = None
            self._problems += self._about_running_tasks(forecast)
        if by_decision:
            return by_decision
        return forecast.effect() if forecast else effects.unchecked(update)

    def _faults(self) -> list[Problem]:
        """Without a real job for the cluster to judge, the binary does. A jobspec that cannot render is an error."""
        if self._is_real and not awaiting.bars_dry_run(self._awaited):
            return []
        return self._found_by_binary()

    def _found_by_binary(self) -> list[Problem]:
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
            if not lacking:
                message += ", and its values are hidden"
            yield warning("not-checked", message, "If a variable is not secret, list it in `public_vars`.")

    def _dry_run(self, cluster: Cluster) -> DryRun | None:
        target, redacted, live = self._target, self._new.redacted, self._live
        if not self._is_real and not redacted:
            return None
        rendered = self._approximation(redacted) if redacted and not self._is_real else self._new.real
        stamp = "planned" if self._update.decision.restamps else None
        self._sent = sent = submission.prepare(rendered, target, live, stamp)
        self._problems += awaiting.caveats(self._awaited)
        if awaiting.bars_dry_run(self._awaited):
            return None
        try:
            dry_run = cluster.dry_run(target.address, sent, policy_override=target.options.policy_override)
        except NoVaultToken:  # like a secret, it is for the deploy to have
            message = "the plan has no Vault token, without which this cluster does not check the job"
            self._problems.append(warning("not-checked", message, "The deploy needs VAULT_TOKEN."))
            if self._is_real:  # otherwise it has judged already
                self._problems += self._found_by_binary()
            return None
        except ClusterError as error:
            doubt = "" if self._is_real else "A placeholder may be the cause."
            if awaiting.may_lift_refusal(self._awaited):
                doubt = "That is for its namespace as it is now, which the deploy changes first."
            if not doubt or error.problem.code != "nomad-refused":
                raise
            self._problems.append(replace(error.problem, severity="warning", hint=doubt))
            return None
        job = NomadJob.of(sent)
        if live and job.shape.is_per_node:
            dry_run = hazards.with_full_nodes(cluster, target.address, job, dry_run)
        dry_run = awaiting.without_false_failures(dry_run, job, self._awaited)
        self._problems += hazards.from_dry_run(dry_run, job)
        if redacted:
            self._problems += hazards.missing_variables(cluster, target.address, NomadJob.of(redacted.first))
        return dry_run

    def _approximation(self, redacted: Redacted) -> JobData:
        """Live values stand in for the fields that hold a secret, unless any of those may have changed."""
        if self._live and self.earlier and self.earlier.is_deployed and self._differ.hidden_fields_agree:
            return submission.with_live_secrets(redacted, self._live)
        return redacted.first

    def _find_differences(self, dry_run: DryRun | None) -> bool:
        """Returns whether they are known well enough to go by the dry run."""
        differ, live = self._differ, self._live
        edited = self._edited_keys()
        if live and dry_run:
            self._differences = differ.from_live(LiveJob(live, dry_run.diff, edited))
        elif self.earlier:
            self._differences = differ.from_renders(live or self._as_git_had_it())
        else:
            self._differences = differ.of_new_job()
        self._warn_of_drift(edited)
        needs_no_old_secrets = live is not None or self.earlier is None
        if differ.has_both_real or (needs_no_old_secrets and not self._new.sources.lacking):
            return True
        if differ.steered:
            self._problems.append(hazards.steered(differ.steered))
            return any(defaults.is_among(key, _ALWAYS_REPLACES) for key in self._differences.keys)
        if self._differences.is_empty and self._update.decision.is_new_spec and self.earlier:
            self._differences = differ.in_files()  # placeholders can come through an edit that alters the real value
            return False
        return True

    def _as_git_had_it(self) -> NomadJob | None:
        """Offline, that stands for the live job."""
        old = self._differ.old_job
        return NomadJob.of(old) if old and self._update.exists else None

    def _edited_keys(self) -> Edits | None:
        """What was changed by hand in the live job. None if Nomad no longer shows that."""
        if self._cluster and self._entry and self._live and self._update.is_drifted and not self._is_reverted:
            return live_edits.edited_keys(self._cluster, self._entry, self._live, self._target.options)
        return {}

    def _warn_of_drift(self, edited: Edits | None) -> None:
        if not self._live or not self._update.is_drifted or self._is_reverted:
            return
        deployed = self.earlier.render if self.earlier else None
        if edited is None:
            edited = live_edits.unlike_git(deployed, self._live, self._target.options)
        jobspec = self._new.sources.public.text
        if problem := live_edits.overwritten(edited, self._live, self._sent or {}, deployed or self._new, jobspec):
            self._problems.append(problem)

    def _about_running_tasks(self, forecast: Forecast | None) -> Iterator[Problem]:
        before, shape = self._live or self._as_git_had_it(), self._update.wanted.shape
        if not before:
            return
        if old := self._differ.old_job:
            yield from overruled.by_live_job(old, self._new, self._live)
        if before.is_stopped or not shape or shape.is_one_shot or shape.is_parent:
            return
        if self._sent:
            after = NomadJob.of(self._sent)
        elif self._new.redacted:
            after = NomadJob.of(submission.prepare(self._new.redacted.first, self._target, before))
        else:
            return
        yield from hazards.scaled_to_zero(before, after)
        replaced = forecast.replacements if forecast else {}
        going_on = [name for name, count in before.counts.items() if count and after.counts.get(name)]
        if not self._update.decision.restamps:
            kept = [name for name in going_on if name not in replaced]
            yield from overruled.until_replaced(self._differences.keys, kept, self._commands)
