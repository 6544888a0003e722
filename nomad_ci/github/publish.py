"""Puts a report on its pull request, if it has one. Whatever goes wrong at GitHub is a warning, and no more."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from nomad_ci.github import links, receipts
from nomad_ci.github.event import Event
from nomad_ci.problems import Failure, failure, warning
from nomad_ci.report import markdown, wording
from nomad_ci.results import Report

if TYPE_CHECKING:
    from nomad_ci.github.comment import Body, Comments, Posted, Receipt

_MOST_EARLIER_RECEIPTS = 10


class Publisher:
    """The link from one workflow run's reports to its pull request's comments."""

    def __init__(self, event: Event, token: str) -> None:
        self._event, self._token = event, token

    def publish(self, report: Report) -> Report:
        return self._guarded(report, lambda: self._post(report))

    def publish_to_others(self, report: Report, done: Collection[str] = ()) -> Report:
        """Corrects the comment of each environment that has one, apart from those that are `done`."""

        def post() -> None:
            for env in self._commented_envs(report):
                if env not in done:
                    self._post(replace(report, env=env))

        return self._guarded(report, post)

    def saved_plan(self, commit: str, env: str) -> tuple[int, str] | None:
        """Raises `Failure` if GitHub cannot be asked."""
        try:
            return self._comments.saved_plan(commit, env)
        except Failure:
            raise
        except Exception as error:
            message = f"the pull request's plan cannot be read ({type(error).__name__})"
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
        return replace(report, general=(*report.general, problem))

    @cached_property
    def _comments(self) -> "Comments":
        from nomad_ci.github.comment import Comments

        return Comments(self._event, self._token)

    def _commented_envs(self, report: Report) -> list[str]:
        if report.kind == "plan" and self._event.pull_request:
            return self._comments.environments(self._event.pull_request)
        if self._is_for_a_merge(report) and (number := self._comments.merged_pull_request(report.commit or "")):
            return self._comments.environments(number)
        return []

    def _is_for_a_merge(self, report: Report) -> bool:
        return report.kind == "deploy" and self._event.name == "push" and bool(report.commit)

    def _post(self, report: Report) -> None:
        env, commit = report.env or "", report.commit or ""
        if report.kind == "plan" and (number := self._event.pull_request):
            is_news = bool(report.adopted) or any(job.is_touched for job in report.jobs)
            self._comments.post_plan(number, env, self._body(report), report.saved_plan, creates=is_news)
        if report.kind not in wording.RECEIPTS:
            return
        earlier = list(report.earlier_commits[:_MOST_EARLIER_RECEIPTS])
        if self._is_for_a_merge(report):
            self._comments.post_receipt(commit, env, lambda posted: self._own_receipt(report, posted))
            earlier = [other for other in earlier if other != commit]
        for other in earlier:
            self._comments.post_receipt(other, env, lambda posted: self._earlier_receipt(report, posted))

    def _own_receipt(self, report: Report, posted: "Posted | None") -> "Receipt | None":
        if not posted:
            return self._receipt(report if receipts.has_acted(report) else None)
        return self._receipt(report if posted.kind == "plan" else receipts.after_another_run(posted.rows, report))

    def _earlier_receipt(self, report: Report, posted: "Posted | None") -> "Receipt | None":
        return self._receipt(receipts.after_later_run(posted.rows, posted.head, report) if posted else None)

    def _receipt(self, report: Report | None) -> "Receipt | None":
        return (self._body(report), receipts.write(report)) if report else None

    def _body(self, report: Report) -> "Body":
        more_at = f"[the job summary](<{self._event.run_url}>)"
        return lambda limit: markdown.render(links.with_run(report, self._event), limit, more_at=more_at)
