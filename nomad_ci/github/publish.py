"""Puts a report on its pull requests, if it has any. Whatever goes wrong at GitHub is a warning, and no more."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

from nomad_ci.core.problems import Failure, failure, warning
from nomad_ci.core.results import Report
from nomad_ci.git.repository import Repository
from nomad_ci.github import links, merges, receipts
from nomad_ci.github.connection import Connection
from nomad_ci.github.event import Event
from nomad_ci.github.merges import Merge
from nomad_ci.lock.snapshot import Snapshot, Workspace
from nomad_ci.report import markdown, wording

if TYPE_CHECKING:
    from nomad_ci.github.comment import Body, Comments, Posted, Receipt

_MOST_EARLIER_RECEIPTS = 10
_NAMED_PULL_REQUEST = re.compile(r"^Merge pull request #(\d{1,9}) |\(#(\d{1,9})\)$")  # a merge's subject, or a squash's


class Publisher:
    """The link from one workflow run's reports to the comments on pull requests."""

    def __init__(self, event: Event, connection: Connection, token: str) -> None:
        self._event, self._connection, self._token = event, connection, token
        self.repository: Repository | None = None  # once the checkout has been opened

    def publish(self, report: Report) -> Report:
        return self._guarded(report, lambda: self._post(report))

    def publish_deploy(self, report: Report, workspace: Workspace, head: Snapshot, *, is_whole: bool) -> Report:
        """Gives a receipt to each pull request that was pushed, or merged since the last deploy."""
        commit = report.commit or ""
        last_deployed = report.earlier_commits[:1] if is_whole else ()
        catches_up = any(other != commit for other in last_deployed)
        if not self._is_for_a_push(report) and not catches_up:
            return self.publish(report)

        def post() -> None:
            covered = self._merges(commit, report.env, *last_deployed, self._event.before)
            self._post_receipts(report, covered, merges.shares(report, covered, workspace, head))

        return self._guarded(report, post)

    def publish_to_others(self, report: Report, done: Collection[str] = ()) -> Report:
        """Corrects the comment of each environment that has one, apart from those that are `done`."""

        def post() -> None:
            for env in self._commented_envs(report):
                if env not in done:
                    self._post(replace(report, env=env))

        return self._guarded(report, post)

    def saved_plan(self, commit: str, env: str) -> tuple[int, str] | None:
        """The pull request that merged a commit, and the plan in our comment on it. Raises if GitHub cannot say."""
        try:
            number = self._pull_request_of(commit)
            if not number:
                return None
            posted = self._comments.find(number, env)
            return number, posted.saved_plan if posted else ""
        except Failure:
            raise
        except Exception as error:
            message = f"the pull request's plan cannot be read from GitHub ({type(error).__name__})"
            raise failure("github", message, "Run the workflow again.") from None

    def _guarded(self, report: Report, post: Callable[[], None]) -> Report:
        try:
            if self._token and not self._event.is_untrusted:
                post()
            return report
        except Failure as error:
            problem = replace(error.problems[0], severity="warning")
        except Exception as error:
            if isinstance(error, ImportError):
                hint = "Install the `github` extra."
            else:
                hint = "The job summary has the report."
            problem = warning("github", f"the comment was not posted ({type(error).__name__})", hint)
        return replace(report, general=tuple(dict.fromkeys([*report.general, problem])))

    @cached_property
    def _comments(self) -> "Comments":
        from nomad_ci.github.comment import Comments

        return Comments(self._event, self._connection, self._token)

    def _pull_request_of(self, commit: str) -> int | None:
        named = None
        if self.repository and (found := _NAMED_PULL_REQUEST.search(self.repository.subject(commit))):
            named = int(found[1] or found[2])
        return self._comments.merged_pull_request(commit, named)

    def _merges(self, commit: str, env: str | None, *bases: str) -> list[Merge]:
        """What a deploy of the commit covers. If there has been one, its receipt says how far back that went."""
        number = self._pull_request_of(commit)
        if not self.repository:
            return [Merge(number, commit, commit)] if number else []
        if number and env and (posted := self._comments.find(number, env)):
            bases = (*bases, receipts.covered_since(posted.rows))
        return merges.covered(self.repository, commit, bases, self._pull_request_of)

    def _commented_envs(self, report: Report) -> list[str]:
        numbers = []
        if report.kind == "plan" and self._event.pull_request:
            numbers = [self._event.pull_request]
        elif self._is_for_a_push(report):
            numbers = [merge.number for merge in self._merges(report.commit or "", None, self._event.before)]
        return list(dict.fromkeys(env for number in numbers for env in self._comments.environments(number)))

    def _is_for_a_push(self, report: Report) -> bool:
        return report.kind == "deploy" and self._event.name == "push" and bool(report.commit)

    def _post(self, report: Report) -> None:
        if report.kind == "plan" and (number := self._event.pull_request):
            is_news = bool(report.adopted) or any(job.is_touched for job in report.jobs)
            self._comments.post_plan(number, report.env or "", self._body(report), report.saved_plan, creates=is_news)
        elif self._is_for_a_push(report) and not report.jobs:  # it failed before it came to any job
            covered = self._merges(report.commit or "", report.env, self._event.before)
            self._post_receipts(report, covered, [report] * len(covered))
        elif report.kind in wording.RECEIPTS:
            self._post_receipts(report, [], [])

    def _post_receipts(self, report: Report, covered: Sequence[Merge], shares: Sequence[Report]) -> None:
        env, commit = report.env or "", report.commit or ""
        since = covered[-1].base if len(covered) > 1 else ""
        for merge, share in zip(covered, shares, strict=True):
            # Later runs know this deploy by its commit, so that commit's receipt is their way to the others.
            creates = receipts.has_acted(report if merge.commit == commit else share)
            self._comments.post_receipt(merge.number, env, commit, partial(self._own_receipt, share, since, creates))
        done = {merge.number for merge in covered}
        for earlier in report.earlier_commits[:_MOST_EARLIER_RECEIPTS]:
            for merge in self._merges(earlier, env):
                if merge.number not in done:
                    done.add(merge.number)
                    self._comments.post_receipt(merge.number, env, earlier, partial(self._earlier_receipt, report))

    def _own_receipt(self, report: Report, since: str, creates: bool, posted: "Posted | None") -> "Receipt | None":
        if not posted:
            return self._receipt(report if creates else None, since)
        if posted.kind == "plan":
            return self._receipt(report, since)
        return self._receipt(receipts.after_another_run(posted.rows, report), since)

    def _earlier_receipt(self, report: Report, posted: "Posted | None") -> "Receipt | None":
        if not posted:
            return None
        amended = receipts.after_later_run(posted.rows, posted.head, report)
        return self._receipt(amended, receipts.covered_since(posted.rows))

    def _receipt(self, report: Report | None, since: str) -> "Receipt | None":
        return (self._body(report), receipts.write(report, since)) if report else None

    def _body(self, report: Report) -> "Body":
        more_at = f"[the job summary](<{self._event.run_url}>)"
        return lambda limit: markdown.render(links.with_run(report, self._event), limit, more_at=more_at)
