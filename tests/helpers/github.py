"""A stand-in for GitHub. Replies are checked against githubkit's models, generated from GitHub's OpenAPI."""

import functools
import itertools
import json
import re
from urllib.parse import parse_qs, urlsplit

from githubkit_schemas.latest import models

REPOSITORY = "acme/infra"
TIME = "2026-01-01T00:00:00Z"
LOGINS = {"workflow": "github-actions[bot]", "app": "deployer[bot]", "personal": "someone"}


def _least(schema, definitions):
    """The smallest value that a schema allows."""
    if "$ref" in schema:
        return _least(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "anyOf" in schema:
        return None if {"type": "null"} in schema["anyOf"] else _least(schema["anyOf"][0], definitions)
    if "enum" in schema or "const" in schema:
        return schema.get("enum", [schema.get("const")])[0]
    if schema.get("type") == "object":
        return {name: _least(schema["properties"][name], definitions) for name in schema.get("required", ())}
    return (
        TIME
        if schema.get("format") == "date-time"
        else {"string": "x", "integer": 1, "boolean": False, "array": []}.get(schema.get("type"))
    )


@functools.cache
def _blank(model):
    schema = model.model_json_schema()
    return _least(schema, schema.get("$defs", {}))


def reply(model, **fields):
    blank = _blank(model)
    document = blank | {
        name: blank[name] | value if isinstance(blank.get(name), dict) else value for name, value in fields.items()
    }
    model.model_validate(document)
    return document


def error(status, message, **headers):
    return (
        status,
        {name.replace("_", "-"): value for name, value in headers.items()},
        reply(models.BasicError, message=message),
    )


class GitHub:
    """Serves under /api/v3, as Enterprise Server does. A token's kind is its text.

    Its clock counts the seconds that runs have waited for it. Until `listed_at` a commit has no pull requests, until
    `closed_at` the merged ones still read as open, and until `down_until` every answer is a 502.
    """

    def __init__(self):
        self.address, self.requests, self.comments = None, [], []
        self.head, self.merged, self.limit = "", {}, 65_536
        self.clock, self.has_commit = lambda: 0, lambda commit: True
        self.listed_at = self.closed_at = self.down_until = 0
        self.interfere = lambda request, answer: answer()
        self._ids, self._pulls = itertools.count(1), {}

    def add_comment(self, login, body, pull=1):
        number = next(self._ids)
        self._pulls[number] = pull
        url = f"{self.address}/api/v3/repos/{REPOSITORY}/issues/comments/{number}"
        self.comments.append(
            reply(models.IssueComment, id=number, url=url, body=body, user=reply(models.SimpleUser, login=login))
        )
        return self.comments[-1]

    @property
    def ours(self):
        return [comment["body"] for comment in self.comments if comment["user"]["login"] in LOGINS.values()]

    def on(self, pull):
        return [comment["body"] for comment in self.comments if self._pulls[comment["id"]] == pull]

    def __call__(self, request):
        self.requests.append(request)
        if self.clock() < self.down_until:
            return error(502, "Bad Gateway")
        return self.interfere(request, lambda: self._answer(request))

    def _answer(self, request):
        url, kind = urlsplit(request.path), request.headers["Authorization"].split()[-1]
        route = f"{request.method} {url.path.removeprefix('/api/v3').removeprefix(f'/repos/{REPOSITORY}')}"
        body = json.loads(request.body or "{}").get("body", "")
        if route == "GET /user":
            return (
                (200, {}, reply(models.PublicUser, login=LOGINS[kind]))
                if kind == "personal"
                else error(403, "Resource not accessible by integration")
            )
        if route == "POST /api/graphql":
            return 200, {}, {"data": {"viewer": {"login": LOGINS[kind]}}}
        if len(body) > self.limit:
            details = [
                {"resource": "IssueComment", "code": "unprocessable", "field": "data", "message": "Body is too long"}
            ]
            return 422, {}, reply(models.ValidationError, message="Validation Failed", errors=details)
        if found := re.fullmatch(r"GET /issues/(\d+)/comments", route):
            return self._page(url, [item for item in self.comments if self._pulls[item["id"]] == int(found[1])])
        if found := re.fullmatch(r"POST /issues/(\d+)/comments", route):
            return 201, {}, self.add_comment(LOGINS[kind], body, int(found[1]))
        if found := re.fullmatch(r"GET /pulls/(\d+)", route):
            return 200, {}, self._pull(models.PullRequest, int(found[1]))
        if route == "GET /pulls":
            return 200, {}, [self._pull(models.PullRequestSimple, number) for number in self._closed()]
        if found := re.fullmatch(r"GET /commits/(\w+)/pulls", route):
            if not self.has_commit(found[1]):
                return error(422, f"No commit found for SHA: {found[1]}")
            listed = self.merged.get(found[1], ()) if self.clock() >= self.listed_at else ()
            return 200, {}, [self._pull(models.PullRequestSimple, number) for number, _ in listed]
        if found := re.fullmatch(r"(PATCH|DELETE) /issues/comments/(\d+)", route):
            [comment] = [comment for comment in self.comments if comment["id"] == int(found[2])]
            if found[1] == "DELETE":
                self.comments.remove(comment)
                return 204, {}, b""
            comment["body"] = body
            return 200, {}, comment
        return error(404, "Not Found")

    def _closed(self):
        """The commit that each merged pull request ended at."""
        if self.clock() < self.closed_at:
            return {}
        return {number: commit for commit, pulls in self.merged.items() for number, at in pulls if at}

    def _pull(self, model, number):
        commit = self._closed().get(number)
        state = {"state": "closed", "merged_at": TIME} if commit else {"state": "open", "merged_at": None}
        pull = reply(model, number=number, head={"sha": self.head}, **state)
        return pull | {"merge_commit_sha": commit}  # the models are of a later API version than GitHub's default

    def _page(self, url, comments):
        query = parse_qs(url.query)
        size, page = min(int(query.get("per_page", [30])[0]), 100), int(query.get("page", [1])[0])
        link = {"Link": f'<{self.address}{url.path}?per_page={size}&page={page + 1}>; rel="next"'}
        return 200, link if page * size < len(comments) else {}, comments[(page - 1) * size : page * size]
