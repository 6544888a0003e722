"""A whole deploy of one environment, under its lease."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace

from nomad_ci import order
from nomad_ci.address import Address
from nomad_ci.deploy.apply import Application, Context
from nomad_ci.deploy.progress import Progress
from nomad_ci.deploy.retire import retire
from nomad_ci.ledger import claims as ownership
from nomad_ci.ledger.entry import Entry
from nomad_ci.ledger.lease import Lease
from nomad_ci.ledger.store import Header, Ledger
from nomad_ci.nomad import specs
from nomad_ci.plan import adoption, drift, recovery, removals
from nomad_ci.plan.roster import Roster, assemble, stop_options
from nomad_ci.plan.survey import Obstacle, Survey
from nomad_ci.problems import Failure, Problem, some_of, warning
from nomad_ci.render.rendering import Rendering
from nomad_ci.render.secrecy import looks_secret
from nomad_ci.render.target import Target
from nomad_ci.results import FAILURES, JobReport, Report
from nomad_ci.review import facts
from nomad_ci.review.planner import Request


@dataclass(frozen=True)
class Conduct:
    max_parallel: int = 10
    fail_fast: bool = False
    allow_rollback: bool = False


class Deployer:
    def __init__(self, request: Request, ledger: Ledger, progress: Progress, conduct: Conduct) -> None:
        self._request, self._ledger, self._conduct = request, ledger, conduct
        self._context = Context(ledger, progress, threading.Event())
        self._problems: list[Problem] = []
        self._reports: dict[tuple[str, str, str], JobReport] = {}
        self._first_failure: str | None = None

    def deploy(self) -> Report:
        with self._lease():
            if not self._is_superseded():
                try:
                    self._deploy()
                except Failure as error:  # what was done before it still belongs in the report
                    self._problems += error.problems
        return self._report()

    def promote(self) -> Report:
        with self._lease():
            survey = self._survey(self._roster())
            for jobspec in self._request.named:
                if jobspec in survey.roster.targets:
                    self._keep(self._application(survey, survey.roster.targets[jobspec]).promote())
                else:
                    self._problems += survey.roster.unreadable[jobspec].problems
        return self._report()

    @contextlib.contextmanager
    def _lease(self) -> Iterator[None]:
        purpose = f"commit {self._request.origin.commit[:7]}"
        with Lease(self._ledger, purpose, self._context.progress.announce):
            self._ledger.load()
            yield

    def _report(self) -> Report:
        jobs = tuple(sorted(self._reports.values(), key=lambda job: job.name))
        return Report("deploy", jobs, tuple(self._problems), env=self._request.env, commit=self._request.origin.commit)

    def _keep(self, report: JobReport | None) -> JobReport | None:
        if report:
            self._reports[(report.live or {}).get("region", ""), report.namespace, report.id] = report
            if report.result in FAILURES:
                self._first_failure = self._first_failure or report.id
        return report

    def _roster(self) -> Roster:
        return assemble(self._request.head, self._request.env, self._request.runtime, self._ledger.entries)

    def _survey(self, roster: Roster) -> Survey:
        return Survey(roster, self._ledger.entries, self._request.origin, self._request.flags, self._request.named)

    def _application(self, survey: Survey, target: Target) -> Application:
        return Application(self._context, survey, Rendering(target, self._request.binary))

    def _is_superseded(self) -> bool:
        request, header = self._request, self._ledger.header
        ours, deployed = request.origin.commit, header.commit if header else ""
        if self._conduct.allow_rollback or deployed in ("", ours):
            return False
        is_older = request.workspace.repository.is_ancestor(ours, deployed)
        if is_older:
            message = f"nothing was deployed: a later commit, {deployed[:7]}, already has been"
            self._problems.append(warning("old-commit", message, "To go back to this commit, pass --allow-rollback."))
        elif is_older is None:
            message = f"the last deployed commit, {deployed[:7]}, cannot be fetched, so this one is taken to be newer"
            self._problems.append(warning("old-commit", message, "That is expected after a force push."))
        return bool(is_older)

    def _deploy(self) -> None:
        ledger, request = self._ledger, self._request
        in_doubt = [entry for entry in ledger.entries.values() if recovery.is_in_doubt(entry)]
        ledger.record(*[recovery.settle(ledger.cluster, entry, ledger.entries.values()) for entry in in_doubt])
        roster = self._roster()
        unadopted = self._adopt(roster)
        # The commit moves first, so that an older run cannot follow one that was cut short.
        commit = (ledger.header or Header()).commit if request.named else request.origin.commit
        if ledger.header != Header(commit, unadopted):
            ledger.write_header(Header(commit, unadopted))
        ledger.record(*filter(None, (self._with_settings(target) for target in roster.targets.values())))
        ledger.record(*self._with_vars_for_later(roster))
        survey = self._survey(roster)
        for jobspec in (path for path in roster.unreadable if not request.named or path in request.named):
            report = roster.unreadable_report(jobspec)
            address = Address(request.runtime.region, report.namespace, report.id)
            live = facts.gather(ledger.cluster, address, None, None)
            self._reports["", "", jobspec] = replace(report, result="failed", live=live)
        selected = survey.selection() | {path for path, target in roster.targets.items() if target.absent}
        survey.walk(lambda *job: self._apply(survey, *job), selected, self._conduct.max_parallel, self._context.halt)
        self._remove(survey)

    def _apply(self, survey: Survey, target: Target, obstacle: Obstacle | None) -> JobReport | None:
        if self._conduct.fail_fast and self._first_failure:
            obstacle = obstacle or Obstacle(self._first_failure, "", True)
        return self._keep(self._application(survey, target).run(obstacle))

    def _with_settings(self, target: Target) -> Entry | None:
        """Saves what must outlast this run even if the job is not deployed in it: its --var values and stop options."""
        entry, repository = self._ledger.entries.get(target.address), self._request.origin.repository
        if self._request.named and target.job.jobspec not in self._request.named:
            return None
        if not entry:
            pending = Entry(
                *target.address[:3], target.job.jobspec, "pending", repository=repository, vars=target.public_flags
            )
            return pending if target.public_flags else None
        is_ours = entry.repository and not removals.is_foreign(entry.repository, repository)
        current = replace(
            entry, jobspec=target.job.jobspec, vars=target.public_flags, stop_options=stop_options(target.options)
        )
        current = current if is_ours else replace(current, repository=repository)
        return current if current != entry else None

    def _with_vars_for_later(self, roster: Roster) -> Iterator[Entry]:
        """A --var for a job that cannot be read now applies once it can."""
        flags = [flag for flag in self._request.runtime.flags if flag.value is not None and not looks_secret(flag.name)]
        for entry in self._ledger.entries.values() if flags else ():
            given = {flag.name: flag.value or "" for flag in flags if flag.job in (None, entry.id, entry.jobspec)}
            if given and entry.jobspec in roster.unreadable:
                yield replace(entry, vars={**entry.vars, **given})

    def _adopt(self, roster: Roster) -> tuple[str, ...]:
        """Returns the jobspecs that must be adopted later, once they can be read."""
        ledger, request = self._ledger, self._request
        adopter = adoption.Adopter(
            ledger.cluster, request.binary, ledger.owner, roster, request.origin, takes_over=request.flags.adopt
        )
        postponed = list(ledger.header.unadopted if ledger.header else roster.unreadable)
        if ledger.header:
            readable = [
                path
                for path in postponed
                if path in roster.targets and roster.targets[path].address not in ledger.entries
            ]
            found = adopter.from_cluster(readable, is_whole=False)
        elif request.base:
            base = assemble(request.base, request.env, request.runtime, {})
            found = adopter.from_base(base, base.targets)
            found += adopter.from_cluster(adoption.unknown_to(base, roster), is_whole=False) or []
            postponed = [path for path in postponed if path in base.unreadable]
        else:
            found = adopter.from_cluster(roster.targets, is_whole=True)
            postponed = postponed if found is not None or not roster.targets else []
        self._take_in(roster, found or [])
        return tuple(path for path in postponed if path in roster.unreadable)

    def _take_in(self, roster: Roster, adoptees: list[adoption.Adoptee]) -> None:
        ledger = self._ledger
        order.side_by_side(lambda item: ownership.take(ledger.cluster, item.claim, ledger.owner), adoptees)
        ledger.record(*(item.entry for item in adoptees))

        def report(target: Target) -> JobReport:
            rendering = Rendering(target, self._request.binary)
            live = facts.gather(ledger.cluster, target.address, ledger.cluster.job(target.address), rendering)
            return replace(target.report(), change="none", result="adopted", live=live)

        targets = [target for item in adoptees if (target := roster.by_address.get(item.entry.address))]
        for adopted in order.side_by_side(report, targets):
            self._keep(adopted)
        if different := [item.entry.id for item in adoptees if item.entry.live == drift.ADOPTED_DIFFERENT]:
            message = f"adopted as they run, which is not as their jobspecs say: {some_of(sorted(different), 20)}"
            hint = "Their next change brings them in line. For all but batch jobs, so does `nomad-ci deploy --repair`."
            self._problems.append(warning("drift", message, hint))
        if skipped := [item.entry.id for item in adoptees if item.entry.vars and specs.is_one_shot(item.entry.shape)]:
            message = f"adopted as done, and so not run with this run's --var: {some_of(sorted(skipped), 20)}"
            self._problems.append(warning("not-running", message, "To run one, deploy it with --force."))
        if dormant := [item.entry.id for item in adoptees if item.entry.state == "dormant"]:
            hint = "Edits to them are held. Start them all with `nomad-ci deploy --repair`, or one with --force."
            self._problems.append(
                warning("not-running", f"adopted, but not running: {some_of(sorted(dormant), 20)}", hint)
            )

    def _remove(self, survey: Survey) -> None:
        """Last of all, so that replacements are up first."""
        request, targets = self._request, survey.roster.targets
        new = [job.address.id for job in targets.values() if not ((entry := survey.entry(job)) and entry.was_healthy)]

        def remove(removal: removals.Removal) -> None:
            jobspec = removal.orphan.entry.jobspec
            replacement = survey.entry(targets[jobspec]) if jobspec in targets else None
            is_replaced = replacement is not None and replacement.state == "deployed"
            removal = removals.after_rollouts(
                removal, new, is_replaced=is_replaced, allowed=request.flags.allow_removals
            )
            if removal.action == "stop" and self._conduct.fail_fast and self._first_failure:
                removal = removals.held(
                    removal, f"`{self._first_failure}` failed and --fail-fast is on", "Deploy again."
                )
            options = request.head.config.options(jobspec, request.env)
            self._keep(retire(self._context, removal, options, takes_over=request.flags.adopt))

        order.side_by_side(remove, survey.removals(), self._conduct.max_parallel, self._context.halt)
