"""The guide's recipe for committed output, as it is printed, with the real pre-commit and Jinja2."""

import re

import yaml

from tests.helpers import hooks
from tests.helpers.jobspecs import reading
from tests.helpers.repository import PROJECT

GUIDE = (PROJECT / "docs/templates.md").read_text()
TEMPLATE, VALUES = "templates/web.nomad.hcl.j2", "templates/values.json"


def blocks(language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", GUIDE)


def test_the_hook_renders_and_ci_catches_stale_output(repo, published):
    hook_config, workflow = map(yaml.safe_load, blocks("yaml"))
    script = workflow["jobs"]["plan"]["steps"][-1]["run"]

    def ci_passes(files):
        """For a commit that ran no hook."""
        repo.commit(files)
        code = repo.execute("bash", "-ec", script, env={"PYTHONPATH": None}).code
        repo.git("reset", "-q", "--hard", "HEAD~")
        return code == 0

    [render] = hook_config["repos"][0]["hooks"]
    assert render["additional_dependencies"] == ["Jinja2"]
    render["additional_dependencies"] = re.findall(r"(?m)^jinja2==\S+", (PROJECT / "requirements/test.txt").read_text())
    hooks.install(repo, published)
    ours = yaml.safe_load(repo.read(".pre-commit-config.yaml"))["repos"]
    files = {"render.py": (PROJECT / "examples/render.py").read_text(), "nomad-ci.toml": blocks("toml")[-1]}
    files[".pre-commit-config.yaml"] = yaml.safe_dump({"repos": [hook_config["repos"][0], *ours]})
    repo.write(files | {TEMPLATE: reading('"{{ image_tag }}"'), VALUES: '{"image_tag": "v1"}'}).git("add", ".")
    assert repo.execute("pre-commit", "run", "render-jobs", env={"PYTHONPATH": None}).code == 0
    repo.commit(lock=True)

    repo.write({VALUES: '{"image_tag": "v2"}'})
    assert not hooks.commit(repo, "-a")[0]
    assert '"v2"' in repo.read("jobs/web.nomad.hcl")
    assert "This commit changes web (jobs/web.nomad.hcl)." in hooks.commit(repo, "-a")[1]
    assert hooks.commit(repo, "-a")[0]
    assert repo.ask("lock", "--check").codes == []

    assert ci_passes({"README.md": "no job changes"})
    assert not ci_passes({VALUES: '{"image_tag": "v3"}'})
    assert not ci_passes({TEMPLATE: None})
    assert not ci_passes({"templates/api.nomad.hcl.j2": reading('"a"', name="api")})
