"""Renders each Jinja template in templates/ to a jobspec in jobs/. See docs/templates.md."""

import json
import pathlib

import jinja2

HEADING = "# Written by render.py. Edit the template instead.\n"

templates, jobs = pathlib.Path("templates"), pathlib.Path("jobs")
values = json.loads((templates / "values.json").read_text(encoding="utf-8"))
jinja = jinja2.Environment(
    loader=jinja2.FileSystemLoader(templates), undefined=jinja2.StrictUndefined, keep_trailing_newline=True
)
rendered = {path.stem: jinja.get_template(path.name).render(values) for path in templates.glob("*.nomad.hcl.j2")}

jobs.mkdir(exist_ok=True)
for old in jobs.glob("*.nomad.hcl"):
    if old.name not in rendered and old.read_text(encoding="utf-8").startswith(HEADING):  # its template is gone
        old.unlink()
for name, text in rendered.items():
    (jobs / name).write_text(HEADING + text, encoding="utf-8", newline="\n")
