"""Wording, escaping and size. Set UPDATE_SNAPSHOTS=1 to accept new wording."""

import contextlib
import html
import os
import pty
import re
import subprocess
from pathlib import Path

import cmarkgfm
import pytest
from cmarkgfm.cmark import Options

from nomad_ci.core.problems import warning
from nomad_ci.core.results import Effect, FieldDiff, JobReport, Report, TextDiff
from nomad_ci.report import markdown
from nomad_ci.report.text import Text
from tests.helpers.jobspecs import batch, env, periodic, reading, service, template

SNAPSHOTS = Path(__file__).parents[1] / "data" / "snapshots"
HOSTILE = [
    "```",
    "````diff",
    "</details>",
    "a | b",
    "@octocat",
    "\x1b[31mred",
    "::error::boom",
    "x ##[error]boom",
    "<img src=x>",
    "[a](http://x)",
    "\r::warning::x",
    "\u202egnp",
]


def assert_snapshot(name, text):
    path = SNAPSHOTS / name
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text(text)
    assert text == path.read_text()


def as_html(text):
    return cmarkgfm.github_flavored_markdown_to_html(text, options=Options.CMARK_OPT_UNSAFE)


def tags(text):
    return re.findall(r"</?(\w+)", as_html(text))


@pytest.fixture
def busy(site):
    shared = template('file("shared/logging.yml")', "local/logging.yml")
    canary = "canary = 1\nauto_promote = true"
    files = {
        "web.nomad": service("web", update=canary, group="count = 3", task=shared + template('file("web.yml")')),
        "api.nomad": service("api", task=shared),
        "cache.nomad": service("cache", task='kill_timeout = "30s"'),
        "report.nomad": periodic("report"),
        "docs.nomad": periodic("docs"),
        "web.yml": "port: 80\nworkers: 4\n",
        "shared/logging.yml": "level: info\n",
    }
    site.ship(files)
    edits = {
        "report.nomad": None,
        "migrate.nomad": batch("migrate"),
        "web.yml": "port: 80\nworkers: 8\n",
        "shared/logging.yml": "level: debug\n",
    }
    site.commit(
        edits | {"cache.nomad": service("cache", group="count = 2"), "docs.nomad": periodic("docs", top="# nightly")},
        lock=True,
    )
    return site


def test_wording_of_a_plan_and_its_deploy(busy):
    def printed(role, *args):
        out = busy.run(*args, env=busy.token(role)).out.replace(f"{busy.namespace}/", "")
        return re.sub(r"\b[0-9a-f]{7}\b", "0000000", out)

    assert_snapshot("plan.txt", printed("plan", "plan", "--base", "HEAD~"))
    assert_snapshot("plan.md", printed("plan", "plan", "--base", "HEAD~", "--format", "markdown"))
    assert_snapshot("offline.txt", printed("plan", "plan", "--base", "HEAD~", "--offline"))
    assert_snapshot("deploy.md", printed("deploy", "deploy", "--format", "markdown"))
    assert_snapshot(
        "status.md", re.sub(r"[\d-]{10}T[\d:]{8}Z", "TIME", printed("plan", "status", "--format", "markdown"))
    )


def test_wording_of_errors(repo):
    repo.write(
        {
            "a.nomad": reading('file("gone.yml")'),
            "b.nomad": 'job "b" {\n  count = \n}\n',
            "c.nomad": reading('"[[ .tag ]]"'),
        }
    )
    assert_snapshot("errors.txt", repo.run("lock", code=2).err)


def test_users_text_stays_text(repo):
    def commit(names, lines):
        repo.commit()
        quoted = [name.replace("\x1b", "\\u001b").replace("\r", "\\r") for name in names]
        jobs = {
            f"{at}.nomad": batch(name, task=template(f'file("{at}{name}")') + env(A=f'"{name}"'))
            for at, name in enumerate(quoted)
        }
        repo.write(jobs | {f"{at}{name}": "\n".join(lines) for at, name in enumerate(names)})

    names = [name.replace("//", "") for name in HOSTILE]
    commit(names, [*HOSTILE, "old"])
    commit(names, [*HOSTILE[::-1], "new"])
    outputs = {form: repo.run("plan", "--offline", "--format", form).out for form in ("text", "markdown", "json")}
    for text in (*outputs.values(), repo.run("list").out, repo.run("diff", "--base", "HEAD").out):
        assert not re.search(r"(?m)[\x1b\r\u202e]|^\s*::|##\[", text)
    rendered = as_html(outputs["markdown"])
    assert "img" not in tags(outputs["markdown"])
    assert "a" not in tags(outputs["markdown"])
    assert tags(outputs["markdown"]).count("details") == 2 * (len(names) + 1)  # the notes are folded too
    assert rendered.count("<td>") == 3 * len(names)
    assert "@octocat" not in re.sub(r"(?s)<code.*?</code>", "", rendered)
    assert all(name in html.unescape(rendered) for name in ("```", "</details>", "a | b", "@octocat", "::error::boom"))


def test_users_text_in_a_message_stays_text():
    for text in HOSTILE:
        report = Report("plan", general=(warning("render", f"bad value {text} and `{text}`", text, text, 1),))
        plain = Report("plan", general=(warning("render", "bad value x and `x`", "x", "x", 1),))
        assert set(tags(markdown.render(report))) == set(tags(markdown.render(plain)))
        assert "@octocat" not in re.sub(r"(?s)<code.*?</code>", "", as_html(markdown.render(report)))


@pytest.mark.parametrize("distinct", [False, True], ids=["shared warnings", "a warning each"])
def test_300_jobs_fit_with_every_name_and_warning(distinct):
    def job(number):
        name = f"payments-service-{number:03}"
        diff = TextDiff(f"jobs/{name}/config.yml", tuple(f"+line {line} of {name} 😀" for line in range(200)))
        report = JobReport(
            name,
            "default",
            "default",
            f"jobs/{name}.nomad",
            (),
            "changed",
            (diff.title,),
            effect=Effect("restarts", "restarts 3"),
            fields=(FieldDiff("", "count", "1", "2"),),
            diffs=(diff,),
        )
        return report.with_problems(
            warning(
                "placement",
                f"group `{name if distinct else 'g'}` cannot be placed: memory is exhausted on 3 nodes",
                "Add capacity.",
            )
        )

    jobs = tuple(map(job, range(300)))
    text = markdown.render(Report("plan", jobs))
    assert len(text.encode("utf-16-le")) // 2 <= 65_536
    alerts = "".join(line for line in text.splitlines() if line.startswith(">"))
    assert all(f"`{job.id}`" in alerts and text.count(f"`{job.id}`") >= 2 for job in jobs)
    assert alerts.count("cannot be placed") == (300 if distinct else 1)
    assert tags(text).count("details") % 2 == 0
    assert "Shortened to fit" in as_html(text).splitlines()[-1]


def test_one_huge_diff_shrinks_without_crowding_out_the_others():
    diffs = [TextDiff("big", tuple(f"+{line}" for line in range(50_000))), TextDiff("small", ("+kept",))]
    jobs = tuple(JobReport(diff.title, "default", "default", "x", change="changed", diffs=(diff,)) for diff in diffs)
    text = markdown.render(Report("plan", jobs))
    assert len(text) <= 65_536
    assert "+kept" in text
    assert "more lines" in text


def in_a_terminal(repo, *args, env):
    leader, follower = pty.openpty()
    with subprocess.Popen(
        [*repo.command, *args],
        cwd=repo.root,
        env=repo.env | {"TERM": "xterm", "CI": ""} | env,
        stdout=follower,
        stderr=follower,
    ):
        os.close(follower)
        chunks = []
        with open(leader, "rb", buffering=0) as screen, contextlib.suppress(OSError):
            while chunk := screen.read(65536):
                chunks.append(chunk)
    return b"".join(chunks).decode()


def test_colour_only_in_a_terminal(repo):
    repo.commit({"web.nomad": periodic("web", task=env(A=1))})
    repo.replace("web.nomad", "A = 1", "A = 2")
    assert "\x1b[33m" in in_a_terminal(repo, "plan", "--offline", env={"NO_COLOR": ""})
    assert "\x1b" not in in_a_terminal(repo, "plan", "--offline", env={"NO_COLOR": "1"})
    assert "\x1b" not in repo.run("plan", "--offline").out


def test_progress_redraws_in_a_terminal_and_is_plain_elsewhere(site):
    site.commit({"web.nomad": service("web")})
    assert "\x1b[1F\x1b[J" in in_a_terminal(site, "deploy", env=site.token("deploy"))
    lines = site.deploy("web", "--force").err
    assert "web: 0/1 healthy\n" in lines
    assert "\x1b" not in lines


@pytest.mark.parametrize("render", [markdown.render, Text(colour=False).report])
def test_a_held_job_is_not_listed_among_what_the_deploy_would_apply(render):
    held, waiting = (
        JobReport(name, "default", "default", f"{name}.nomad", change="changed", effect=effect, backlog=True)
        for name, effect in (("bad", Effect("held", "held")), ("late", Effect("starts", "starts")))
    )
    assert "also apply" not in render(Report("plan", (held,)))
    shown = render(Report("plan", (held, waiting)))
    assert re.findall("also apply|go on holding|late|bad", shown) == ["also apply", "late", "go on holding", "bad"]
