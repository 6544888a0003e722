"""What a reviewer is told about one job's change: its effect, its differences and its hazards."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from nomad_ci.core.problems import Failure, Problem, warning
from nomad_ci.core.results import Effect, Result
from nomad_ci.explain import differences, effects, hazards
from nomad_ci.explain.differences import Differences
from nomad_ci.explain.effects import Forecast
from nomad_ci.nomad import defaults
from nomad_ci.nomad.job import NomadJob
from nomad_ci.plan.jobs import drift, ineffective_edits, live_edits, submission
from nomad_ci.plan.jobs.checking import JobChecks
from nomad_ci.plan.jobs.decide import JobFacts
from nomad_ci.plan.jobs.dry_run import Trial
from nomad_ci.plan.jobs.sides import Sides, Versions
from nomad_ci.plan.model import Change, Outcome
from nomad_ci.plan.resources.decide import ResourceFacts
from nomad_ci.plan.world import World
from nomad_ci.render.rendered import Rendered
from nomad_ci.render.safe_job import Edits
from nomad_ci.render.scrubbing import scrubbed

_ALWAYS_REPLACES = ("env", "meta", "config", "template", "resources")


class JobPreview:
    """The expected outcome of one job's change, gathered step by step.

    `awaited` are the resources that the job needs, and that the same deploy is to write.
    """

    def __init__(
        self, world: World, checks: JobChecks, change: Change[JobFacts], awaited: Sequence[Change[ResourceFacts]]
    ) -> None:
        target, self._checks = change.job, checks
        self._world, self._change, self._options, self._awaited = world, change, target.options, awaited
        self._new = Rendered(target, world.run.binary, change.facts.wanted.supplied)
        self._live = world.live_job(change.address) if change.facts.exists and change.action == "submit" else None
        is_reverted = self._live is not None and drift.is_reverted(change.entry, self._live, target.options)
        self._is_edited_by_hand = change.facts.is_drifted and not is_reverted
        self.earlier = world.baseline.earlier(self._new, change.entry, is_reverted=is_reverted)
        self._versions = Versions(self._new, self.earlier, self._live)
        self._differences = Differences()
        self._problems = list(change.decision.problems)

    def outcome(self) -> Outcome:
        try:
            effect = self._effect()
        except Failure as error:
            if self._world.is_fatal(error, self._change.address):
                raise
            effect, self._problems = effects.FAILS, list(error.problems)
            self._differences = self._without_cluster()
        results: dict[str, Result] = {"held": "held", "fails": "failed"}
        return Outcome(
            results.get(effect.kind, "deployed"),
            problems=tuple(scrubbed(self._new, self._problems)),
            effect=effect,
            fields=self._differences.fields,
            diffs=self._differences.texts,
        )

    def _effect(self) -> Effect:
        change = self._change
        if change.action == "submit":
            effect = self._effect_of_submitting()
        else:
            effect = effects.WITHOUT_SUBMITTING[change.action]
        if change.waits:
            self._differences = self._without_cluster()
        if self.earlier and change.action in ("submit", "nothing", "follow"):
            self._problems += ineffective_edits.by_variables(self.earlier.rendered, self._new, change.commands)
        return effect

    def _without_cluster(self) -> Differences:
        """The differences of a job that is not sent, which may be because it cannot be rendered."""
        versions = self._versions
        try:
            return differences.describe(versions.from_renders() if self.earlier else versions.of_new_job())
        except Failure:
            return differences.describe(versions.in_files())

    def _effect_of_submitting(self) -> Effect:
        change, new = self._change, self._new
        of_runs = effects.of_runs(change)
        if of_runs and of_runs.kind == "runs_once":
            self._problems.append(hazards.ONE_SHOT)
        trial = self._world.dry_run(change, new, self._awaited, keeps_secrets=self._keeps_secrets)
        if change.decision.registers:
            self._problems += self._findings(is_judged=trial.dry_run is not None and new.has_inputs)
        self._problems += [*trial.caveats, *self._caveat_for_unknown_values()]
        if job := new.safe.with_placeholders:
            self._problems += hazards.long_deadlines(job, self._options)
        self._problems += trial.problems
        forecast = None
        if trial.dry_run and trial.sent:
            forecast = Forecast(trial.dry_run, trial.sent, self._live, promotes=self._options.promote)
        if change.decision.registers:
            sides, is_certain = self._find_differences(trial)
            if change.facts.exists and not is_certain:
                forecast = None
            self._problems += self._about_running_tasks(trial, sides, forecast)
        if of_runs:
            return effects.with_next_launch(of_runs, trial.dry_run)
        return forecast.effect() if forecast else effects.unchecked(change)

    def _findings(self, *, is_judged: bool) -> list[Problem]:
        """Raises for an error. What only fails the binary's validation is a warning, since a server may take it."""
        problems = []
        for problem in self._checks.problems(self._change, self._new, self._live, validates=not is_judged):
            if problem.code == "invalid-job":
                problems.append(replace(problem, severity="warning"))
            elif problem.code != "render" or problem.severity == "error":
                problems.append(problem)
        if any(problem.severity == "error" for problem in problems):
            raise Failure(*problems)
        return [problem for problem in problems if problem.code != "not-checked" or problem.line]

    @property
    def _keeps_secrets(self) -> bool:
        return not self._new.has_inputs and self._versions.has_same_secrets

    def _caveat_for_unknown_values(self) -> Iterator[Problem]:
        new = self._new
        new.require_valid()
        if new.safe.with_placeholders:
            return
        why = ""
        if new.why_unknown and not self._world.can_render(new):
            why = f" (with placeholders, line {new.why_unknown[0].line}: {new.why_unknown[0].message})"
        message = f"the job cannot be rendered without its run-time values{why}, so its files are compared instead"
        if new.has_inputs:
            message += ", and its values are hidden"
        yield warning("not-checked", message, "If a variable is not secret, list it in `public_vars`.")

    def _find_differences(self, trial: Trial) -> tuple[Sides, bool]:
        """Returns the sides, and whether they are known well enough to go by the dry run."""
        versions, live, edited = self._versions, self._live, self._edits_by_hand()
        if live and trial.dry_run:
            sides = versions.from_live(live, trial.dry_run.diff, edited)
        elif self.earlier:
            sides = versions.from_renders(self._before())
        else:
            sides = versions.of_new_job()
        self._differences = differences.describe(sides)
        if live and self._is_edited_by_hand:
            self._problems += self._overwritten(edited, live, trial.sent)
        needs_no_old_secrets = live is not None or self.earlier is None
        if versions.has_both_real or (needs_no_old_secrets and self._new.has_inputs):
            return sides, True
        if versions.conditional:
            self._problems.append(hazards.unknown_settings(versions.conditional))
            return sides, any(defaults.is_among(key, _ALWAYS_REPLACES) for key in sides.changed_keys)
        if self._differences.is_empty and self._change.decision.is_new_spec and self.earlier:
            # Placeholders can come through an edit that alters the real value.
            self._differences = differences.describe(versions.in_files())
            return Sides(), False
        return sides, True

    def _before(self) -> NomadJob | None:
        """The job that runs now. Without a cluster, the one that git had stands for it."""
        if self._live or not self._change.facts.exists:
            return self._live
        return self._versions.old_job

    def _edits_by_hand(self) -> Edits | None:
        """None if Nomad no longer shows what they were."""
        if self._change.entry and self._live and self._is_edited_by_hand:
            return self._world.edits_by_hand(self._change.entry, self._live, self._options)
        return {}

    def _overwritten(self, edited: Edits | None, live: NomadJob, sent: NomadJob | None) -> list[Problem]:
        deployed = self.earlier.rendered if self.earlier else None
        if edited is None:
            edited = live_edits.unlike_git(deployed, live, self._options)
        return live_edits.overwritten(edited, live, sent, (deployed or self._new).safe)

    def _about_running_tasks(self, trial: Trial, sides: Sides, forecast: Forecast | None) -> Iterator[Problem]:
        change, before, shape = self._change, self._before(), self._change.wanted.shape
        if not before:
            return
        if old := self._versions.old_job:
            yield from ineffective_edits.by_live_job(old, self._new, self._live)
        if before.is_stopped or not shape or shape.is_one_shot or shape.is_parent:
            return
        after = trial.sent
        if not after and (job := self._new.safe.with_placeholders):
            after = NomadJob.of(submission.prepare(job.data, self._new.target, before))
        if not after:
            return
        if not forecast or forecast.effect().stops:  # an older Nomad ignores a system job's count
            yield from hazards.scaled_to_zero(before, after)
        if not change.decision.restamps:
            replaced = forecast.replacements if forecast else {}
            going_on = [name for name, count in before.counts.items() if count and after.counts.get(name)]
            kept = [name for name in going_on if name not in replaced]
            yield from ineffective_edits.until_replaced(sides.changed_keys, kept, change.commands)
