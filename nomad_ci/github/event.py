"""What started the workflow, and which commits that means comparing."""

import base64
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from nomad_ci.core import disk
from nomad_ci.core.problems import failure
from nomad_ci.git.repository import Repository

_DEPENDABOT = "dependabot[bot]"
_UNMERGED_EVENTS = ("pull_request", "pull_request_review", "pull_request_review_comment", "merge_group")
_UNMERGED_REFS = ("refs/pull/", "refs/heads/gh-readonly-queue/")
_DELIBERATE_EVENTS = ("push", "workflow_dispatch", "schedule", "release")  # someone with write access chose the commit


@dataclass(frozen=True)
class Event:
    """The event that started a workflow run, with the run's environment variables."""

    name: str
    payload: Mapping[str, Any]
    environ: Mapping[str, str]

    def field(self, path: str) -> Any:
        value: Any = self.payload
        for key in path.split("."):
            if not isinstance(value, Mapping):
                return None
            value = value.get(key)
        return value

    @property
    def pull_request(self) -> int | None:
        if self.name != "pull_request":
            return None
        number: int | None = self.field("pull_request.number") or self.field("number")
        return number

    @property
    def is_untrusted(self) -> bool:
        """A fork's or Dependabot's pull request, which gets no secrets and may not comment."""
        if self.name != "pull_request":
            return False
        head = self.field("pull_request.head") or {}
        base = self.field("pull_request.base.repo.full_name") or self.environ.get("GITHUB_REPOSITORY")
        is_fork = "repo" in head and (head["repo"] or {}).get("full_name", "") != base
        return is_fork or _DEPENDABOT in (self.environ.get("GITHUB_ACTOR"), self.field("pull_request.user.login"))

    @property
    def is_unmerged(self) -> bool:
        """Whether the run is a pull request's or a merge queue's."""
        return self.name in _UNMERGED_EVENTS or self._ref.startswith(_UNMERGED_REFS)

    @property
    def _ref(self) -> str:
        return str(self.field("ref") or self.environ.get("GITHUB_REF", ""))

    @property
    def before(self) -> str:
        """Where the branch was before a push."""
        return str(self.field("before") or "")

    @property
    def is_rerun(self) -> bool:
        return self.environ.get("GITHUB_RUN_ATTEMPT", "1") not in ("", "1")

    @property
    def run_id(self) -> int:
        text = self.environ.get("GITHUB_RUN_ID", "")
        return int(text) if text.isdecimal() else 0

    @property
    def server(self) -> str:
        return (self.environ.get("GITHUB_SERVER_URL") or "https://github.com").rstrip("/")

    @property
    def _repository_url(self) -> str:
        return f"{self.server}/{quote(self.environ.get('GITHUB_REPOSITORY', ''))}"

    @property
    def run_url(self) -> str:
        return f"{self._repository_url}/actions/runs/{self.run_id}"

    def file_url(self, commit: str, path: str) -> str:
        return f"{self._repository_url}/blob/{quote(commit)}/{quote(path, errors='surrogateescape')}"

    def default_command(self) -> str | None:
        """None for an event that asks for nothing."""
        if self.name == "push":
            if self._ref == f"refs/heads/{self.field('repository.default_branch')}":
                return "deploy"
            return None
        if command := {"pull_request": "plan", "merge_group": "plan", "schedule": "status"}.get(self.name):
            return command
        raise failure("usage", f"the `{self.name}` event does not say what to do", "Set the Action's `command` input.")

    def require_merged(self, command: str, repository: Repository) -> None:
        """Refuses a command that changes the cluster, if the checkout is or may be a pull request's code."""
        hint = "Run it on `push` or `workflow_dispatch`. For a pull request, use `command: plan`."
        if self.is_unmerged:
            message = f"`{command}` changes the cluster, so it is refused in a pull request's or a merge queue's run"
            raise failure("usage", message, hint)
        cause = self.field("workflow_run.event") if self.name == "workflow_run" else self.name
        is_queued = f"refs/heads/{self.field('workflow_run.head_branch')}".startswith(_UNMERGED_REFS)
        if cause in _DELIBERATE_EVENTS and not is_queued:
            return
        # A comment or a check starts on the default branch, but its workflow can check out any pull request.
        commit, branch = repository.commit("HEAD"), str(self.field("repository.default_branch"))
        if not repository.is_on_branch(commit, branch):
            message = f"on `{self.name}`, `{command}` is refused unless the checkout is merged into `{branch}`"
            raise failure("usage", f"{message}, and {commit[:7]} is not", hint)

    def commits(self, repository: Repository) -> tuple[str, str | None]:
        """The head and the base, fetched if the checkout lacks them."""
        head = repository.commit("HEAD")
        if self.name == "pull_request":
            return self._on_current_base(repository, *self._pull_request_commits(repository, head))
        if self.name == "merge_group":
            base = self.field("merge_group.base_sha")
        else:
            base = self.before
        if repository.obtain(str(base)):
            return head, base
        if self.name == "merge_group":
            raise _no_base()
        return head, None  # a new branch, a force push, or an event without a base

    def _pull_request_commits(self, repository: Repository, checkout: str) -> tuple[str, str]:
        tip = self.field("pull_request.head.sha")
        for merge in dict.fromkeys([checkout, self.environ.get("GITHUB_SHA", "")]):
            if not repository.obtain(merge):
                continue
            parents = repository.parents(merge)
            if parents[1:] == [tip] and repository.obtain(parents[0]):
                return merge, parents[0]
        # No merge commit: `base.sha` may be ahead of where the branch began, so find that.
        base = str(self.field("pull_request.base.sha"))
        if repository.obtain(base) and repository.is_shallow():
            repository.fetch("--unshallow", "origin", base, checkout)
        if repository.obtain(base) and (fork_point := repository.ask("merge-base", base, checkout)):
            return checkout, fork_point
        raise _no_base()

    def _on_current_base(self, repository: Repository, head: str, base: str) -> tuple[str, str]:
        """A re-run keeps its first test merge, and GitHub does not make a new one each time that the base moves."""
        branch = self.field("pull_request.base.ref")
        tip = repository.remote_tip(branch) if branch else None
        if not tip or tip == base:
            return head, base
        if not repository.obtain(tip):
            raise _no_base()
        merge = repository.merged(tip, head, base)
        if not merge:
            message = f"the pull request no longer merges cleanly into `{branch}`, which is now at {tip[:7]}"
            raise failure("git", message, f"Merge `{branch}` into its branch, or rebase it, and push.")
        return merge, tip

    def fetch_credentials(self, repository: Repository, token: str) -> dict[str, str]:
        """Git settings, as variables that leave nothing on disk, for a checkout that kept no credentials."""
        if not token or repository.ask("config", "--get-urlmatch", "http.extraheader", f"{self.server}/"):
            return {}
        count = int(self.environ.get("GIT_CONFIG_COUNT") or 0)
        basic = base64.b64encode(f"x-access-token:{token}".encode()).decode()
        return {
            "GIT_CONFIG_COUNT": str(count + 1),
            f"GIT_CONFIG_KEY_{count}": f"http.{self.server}/.extraheader",
            f"GIT_CONFIG_VALUE_{count}": f"AUTHORIZATION: basic {basic}",
        }


def _no_base() -> Exception:
    hint = "Give the job `contents: read`, or check out with `fetch-depth: 0`."
    return failure("git", "the commit that this change is based on cannot be fetched", hint)


def read_event(environ: Mapping[str, str]) -> Event:
    name = environ.get("GITHUB_EVENT_NAME")
    if not name:
        raise failure("usage", "this is not a GitHub Actions run", "Use `nomad-ci plan` or `nomad-ci deploy` here.")
    if name == "pull_request_target":
        message = "`pull_request_target` would hand secrets to a jobspec that anyone can write, so it is refused"
        raise failure("usage", message, "Use `pull_request`. Forks then get an offline plan in the job summary.")
    path = environ.get("GITHUB_EVENT_PATH", "")
    try:
        payload = json.loads(disk.read_if_present(path) or "{}")
    except ValueError as error:
        raise failure("usage", f"the event is not valid JSON: {error}", "Check GITHUB_EVENT_PATH.", path) from None
    return Event(name, payload, environ)
