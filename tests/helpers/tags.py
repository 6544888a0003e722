"""Jobs that take an image tag, for the tests of releases."""

import re
import shlex

from tests.helpers.jobspecs import IMPATIENT, NO_RETRIES, env, periodic, service

TAG = 'variable "tag" {\ndefault = "git"\n}'


def cron(edition=1, name="cron", top=TAG, **parts):
    return {f"{name}.nomad": periodic(name, top=top, task=env(TAG="var.tag", EDITION=edition), **parts)}


def web(edition=1, **parts):
    """It crashes if its tag or its edition is `bad`."""
    script = "[ $TAG != bad ] && [ $EDITION != bad ] && exec sleep 3600"
    task = env(TAG="var.tag", EDITION=f'"{edition}"')
    return {"web.nomad": service("web", top=TAG, task=task, script=script, pace=IMPATIENT, group=NO_RETRIES, **parts)}


def migration(site):
    """A one-shot job with the same variable, which `cron` depends on."""
    return {
        "migrate.nomad": site.counted("migrate", top=TAG, task=env(TAG="var.tag")),
        "nomad-ci.toml": '[jobs."cron.nomad"]\ndepends_on = ["migrate"]',
    }


def live(site, name="cron", **query):
    """A job's tag and edition."""
    variables = site.job(name, **query)["TaskGroups"][0]["Tasks"][0]["Env"]
    return variables["TAG"], variables.get("EDITION")


def commands_in(hint):
    return [shlex.split(command) for command in re.findall(r"`nomad-ci ([^`]+)`", hint)]


def codes(run):
    """These tests commit as a bot does, so the lock is always stale."""
    return [code for code in run.codes if code != "stale-lock"]


def stored(site):
    """The text of every Variable of the site's project."""
    paths = [item["Path"] for item in site.agent.call("GET", "vars", prefix="nomad-ci/")]
    return {path: site.agent.call("GET", f"var/{path}")["Items"] for path in paths if site.namespace in path}
