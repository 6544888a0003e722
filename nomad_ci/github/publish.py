"""Puts a report on its pull request, if it has one. Whatever goes wrong at GitHub is a warning, and no more."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from nomad_ci.github.event import Event
from nomad_ci.problems import Failure, failure, warning
from nomad_ci.report import markdown
from nomad_ci.results import Report

if TYPE_CHECKING:
    from nomad_ci.github.comment import Comments


class Publisher:
    """The link from one workflow run's reports to its pull request's comments."""

    def __init__(self, event: Event, token: str) -> None:
        self._event, self._token = event, token

    def publish(self, report: Report) -> Report:
        try:
            if self._token and not self._event.is_untrusted:
                self._post(report)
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

    def saved_plan(self, commit: str, env: str) -> tuple[int, str] | None:
        """Raises `Failure` if GitHub cannot be asked."""
        try:
            return self._comments.saved_plan(commit, env)
        except Failure:
            raise
        except Exception as error:
            message = f"the pull request's plan cannot be read ({type(error).__name__})"
            raise failure("github", message, "Run the workflow again.") from None

    @cached_property
    def _comments(self) -> "Comments":
        from nomad_ci.github.comment import Comments

        return Comments(self._event, self._token)

    def _post(self, report: Report) -> None:
        def body(limit: int) -> str:
            return markdown.render(report, limit, more_at=f"[the job summary](<{self._event.run_url}>)")

        env, is_news = report.env or "", any(job.is_touched for job in report.jobs)
        if report.kind == "plan" and (number := self._event.pull_request):
            self._comments.post_plan(number, env, body, report.saved_plan, creates=is_news)
        elif report.kind == "deploy" and self._event.name == "push" and report.commit:
            self._comments.post_receipt(report.commit, env, body, creates=is_news)
