"""The one comment that each environment has on a pull request, through PyGithub."""

import base64
import contextlib
import re
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from github import Auth, Github, GithubException
from github.IssueComment import IssueComment

from nomad_ci.core import limits
from nomad_ci.github.connection import Connection, Refusal
from nomad_ci.github.event import Event
from nomad_ci.report.markdown import COMMENT_LIMIT, comment_length

T = TypeVar("T")
Body = Callable[[int], str]  # Markdown of at most this many characters
Receipt = tuple[Body, str]  # with its rows, for a later run to amend

_MARKER = re.compile(r"<!-- nomad-ci env=(?P<env>\S+) kind=(?P<kind>\w+) run=(?P<run>\d+) head=(?P<head>\w*) -->\r?\n")
_PLAN_FOLD = "\n<!-- nomad-ci plan -->\n<details><summary>The plan, before the merge</summary>\n\n"
_SAVED_PLAN = re.compile(r"\n<!-- nomad-ci saved=([A-Za-z0-9+/=]*) -->\Z")
_ROWS = re.compile(r"\n<!-- nomad-ci rows=([A-Za-z0-9+/=]*) -->\Z")
_FOLD_END = "\n</details>\n"
_SHORTEST_LIMIT = COMMENT_LIMIT // 16
_PERMISSION = "pull-requests: write"
_LAG_PAUSES = (2, 4, 8, 16, 30)


@dataclass(frozen=True)
class Posted:
    """A comment that nomad-ci wrote, with the facts from its marker."""

    id: int
    kind: str
    run: int
    head: str
    text: str
    packed_plan: str
    rows: str  # of a receipt

    @property
    def plan(self) -> str:
        if self.kind == "plan":
            return self.text
        return self.text.partition(_PLAN_FOLD)[2].removesuffix(_FOLD_END.rstrip())

    @property
    def saved_plan(self) -> str:
        return _unpacked(self.packed_plan)


class Comments:
    """Our comments on one repository's pull requests."""

    def __init__(self, event: Event, connection: Connection, token: str) -> None:
        self._event, self._connection = event, connection
        # PyGithub's own retry repeats a POST, which doubles the comment, and sleeps for as long as a rate limit lasts.
        self._github = Github(
            base_url=(event.environ.get("GITHUB_API_URL") or "https://api.github.com").rstrip("/"),
            auth=Auth.Token(token),
            lazy=True,
            per_page=100,
            retry=None,
            verify=connection.authorities,
            seconds_between_requests=None,
            seconds_between_writes=None,
        )
        self._repository = self._github.get_repo(event.environ.get("GITHUB_REPOSITORY", ""))
        self._listed: dict[int, list[IssueComment]] = {}
        self._limit = COMMENT_LIMIT
        self._merged_by: dict[str, int] = {}
        self._lag_pauses = iter(_LAG_PAUSES)

    def post_plan(self, number: int, env: str, body: Body, saved_plan: str, *, creates: bool) -> None:
        """Without `creates`, only corrects a comment that is already there."""
        head = self._event.field("pull_request.head.sha") or ""

        def post() -> None:
            existing = self._find(number, env)
            if existing and self._is_newer(existing, number, head):
                return
            if existing or creates:
                marker = self._marker(env, "plan", head)
                ending = self._ending(_packed(saved_plan))
                self._write(number, existing, marker + body(self._limit - len(marker) - len(ending)) + ending)

        self._posting(post)

    def post_receipt(self, number: int, env: str, commit: str, make: Callable[[Posted | None], Receipt | None]) -> None:
        """`make` is given the comment that is there. If it returns None, that stays as it is."""

        def post() -> None:
            existing = self._find(number, env)
            if made := make(existing):
                body, rows = made
                marker = self._marker(env, "receipt", commit)
                ending = self._ending(existing.packed_plan if existing else "")  # a later deploy may have to go by it
                ending = self._carried_rows(rows, self._limit - len(ending)) + ending
                room = self._limit - len(ending)
                receipt = marker + body(room - len(marker))
                self._write(number, existing, self._with_plan(receipt, existing, room) + ending)

        self._posting(post)

    def environments(self, number: int) -> list[str]:
        """Those that have a comment on the pull request."""
        return self._reading(lambda: list(dict.fromkeys(marker["env"] for _, marker in self._ours(number))))

    def find(self, number: int, env: str) -> Posted | None:
        return self._reading(lambda: self._find(number, env))

    def merged_pull_request(self, commit: str, named: int | None) -> int | None:
        """The pull request that merged a commit. `named` is the one that the commit's subject names."""
        if commit not in self._merged_by and (number := self._reading(lambda: self._look_up(commit, named))):
            self._merged_by[commit] = number
        return self._merged_by.get(commit)

    def _ending(self, packed_plan: str) -> str:
        """Always the last line, so that nothing which a plan quotes can pass for it."""
        fits = len(packed_plan) <= self._limit * 2 // 3
        return f"\n<!-- nomad-ci saved={packed_plan if fits else ''} -->"

    def _carried_rows(self, rows: str, room: int) -> str:
        packed = _packed(rows)
        return f"\n<!-- nomad-ci rows={packed if len(packed) <= room // 2 else ''} -->"

    def _with_plan(self, receipt: str, existing: Posted | None, room: int) -> str:
        """Keeps the earlier plan folded under the receipt, if there is room."""
        if not existing or not existing.plan:
            return receipt
        both = f"{receipt}{_PLAN_FOLD}{existing.plan}{_FOLD_END}"
        if comment_length(both) > room:
            return receipt
        return both

    def _marker(self, env: str, kind: str, head: str) -> str:
        return f"<!-- nomad-ci env={env} kind={kind} run={self._event.run_id} head={head} -->\n"

    def _look_up(self, commit: str, named: int | None) -> int | None:
        """GitHub lists a commit's pull requests only some time after the merge. They themselves know it sooner."""
        listed = self._get(f"commits/{commit}/pulls", {"per_page": 100})
        if listed is None:  # a commit that GitHub never had, or a server without this endpoint
            return None
        merged = [pull for pull in listed if pull.get("merged_at")]
        if merged:
            return _merged_as(commit, merged) or int(merged[0]["number"])
        if named and (number := _merged_as(commit, self._once_closed(named))):
            return number
        return _merged_as(commit, self._lately_closed)

    def _once_closed(self, number: int) -> list[Any]:
        """The pull request, if there is one. A merge queue pushes first, and marks it as merged afterwards."""
        while pull := self._get(f"pulls/{number}"):
            pause = next(self._lag_pauses, None) if pull["state"] == "open" else None
            if not pause or not self._connection.wait(pause):
                return [pull]
        return []

    @cached_property
    def _lately_closed(self) -> list[Any]:
        return self._get("pulls", {"state": "closed", "sort": "updated", "direction": "desc", "per_page": 30}) or []

    def _get(self, path: str, query: dict[str, Any] | None = None) -> Any:
        """None if there is no such thing. PyGithub's objects would fetch each item again for a field that it lacks."""
        try:
            return self._github.requester.requestJsonAndCheck("GET", f"{self._repository.url}/{path}", query)[1]
        except GithubException as error:
            if error.status in (404, 422):
                return None
            raise

    def _ours(self, number: int) -> Iterator[tuple[IssueComment, re.Match[str]]]:
        if number not in self._listed:
            self._listed[number] = list(self._repository.get_issue(number).get_comments())
        for comment in self._listed[number]:
            marker = _MARKER.match(comment.body or "")
            if marker and comment.user and comment.user.login in self._our_logins:
                yield comment, marker

    def _find(self, number: int, env: str) -> Posted | None:
        found = [_posted(comment, marker) for comment, marker in self._ours(number) if marker["env"] == env]
        if not found:
            return None
        found.sort(key=lambda ours: ours.run, reverse=True)
        for double in found[1:]:  # two runs that began together can each have created one
            with contextlib.suppress(GithubException):
                self._repository.get_issue(number).get_comment(double.id).delete()
        return found[0]

    @cached_property
    def _our_logins(self) -> tuple[str, ...]:
        """A personal token can ask REST who it is. GITHUB_TOKEN and an App's can only ask GraphQL."""
        try:
            return (self._github.get_user().login,)
        except GithubException as error:
            if error.status not in (401, 403, 404) or _refusal(error).is_temporary:
                raise
        try:
            login = self._github.requester.graphql_query("query { viewer { login } }", {})[1]["data"]["viewer"]["login"]
        except (GithubException, KeyError, TypeError) as error:
            if isinstance(error, GithubException) and _refusal(error).is_temporary:
                raise
            return ("github-actions[bot]", "gitea-actions")
        return (f"{login.removesuffix('[bot]')}[bot]",)

    def _is_newer(self, existing: Posted, number: int, head: str) -> bool:
        if existing.kind == "receipt" or existing.run > self._event.run_id:
            return True
        is_of_another_head = existing.run == self._event.run_id and existing.head != head
        if not is_of_another_head and not self._event.is_rerun:
            return False
        pull = self._get(f"pulls/{number}")
        if not pull:
            return False
        if pull.get("merged_at"):  # the deploy goes by the plan that people saw before the merge
            return True
        return is_of_another_head and pull["head"]["sha"] == existing.head

    def _write(self, number: int, existing: Posted | None, text: str) -> None:
        issue = self._repository.get_issue(number)
        if existing:
            issue.get_comment(existing.id).edit(text)
        else:
            issue.create_comment(text)
        if self._event.name != "pull_request":  # a run may come to one pull request by several of its commits
            del self._listed[number]

    def _reading(self, work: Callable[[], T]) -> T:
        otherwise = "the pull request cannot be read"
        return self._connection.persist(lambda: self._try(work), otherwise=otherwise, permission=_PERMISSION)

    def _posting(self, work: Callable[[], None]) -> None:
        otherwise = "the comment was not posted"
        self._connection.persist(lambda: self._try(work), otherwise=otherwise, permission=_PERMISSION)

    def _try(self, work: Callable[[], T]) -> T:
        """After a failure the comments are listed again, since a write that seemed to fail may have landed."""
        try:
            return work()
        except GithubException as error:
            self._listed.clear()
            if error.status == 422 and "too long" in str(error.data) and self._limit > _SHORTEST_LIMIT:
                self._limit //= 4
                return self._try(work)
            raise _refusal(error) from None
        except OSError:
            self._listed.clear()
            raise


def _posted(comment: IssueComment, marker: re.Match[str]) -> Posted:
    text = comment.body[marker.end() :].replace("\r\n", "\n").rstrip()
    packed_plan = packed_rows = ""
    if ending := _SAVED_PLAN.search(text):
        text, packed_plan = text[: ending.start()].rstrip(), ending[1]
    if marker["kind"] == "receipt" and (ending := _ROWS.search(text)):
        text, packed_rows = text[: ending.start()].rstrip(), ending[1]
    run = int(marker["run"])
    return Posted(comment.id, marker["kind"], run, marker["head"], text, packed_plan, _unpacked(packed_rows))


def _packed(text: str) -> str:
    return base64.b64encode(zlib.compress(text.encode(), 9)).decode() if text else ""


def _unpacked(packed: str) -> str:
    try:
        return zlib.decompressobj().decompress(base64.b64decode(packed), limits.FILE_BYTES).decode()
    except (ValueError, zlib.error):
        return ""


def _merged_as(commit: str, pulls: list[Any]) -> int | None:
    for pull in pulls:
        if pull.get("merged_at") and pull.get("merge_commit_sha") == commit:
            return int(pull["number"])
    return None


def _refusal(error: GithubException) -> Refusal:
    message = error.data.get("message", "") if isinstance(error.data, dict) else ""
    return Refusal(error.status, error.headers or {}, str(message))
