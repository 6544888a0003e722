import pytest

from tests.helpers.jobspecs import env, jobspec, periodic, reading, template


def heredoc(text):
    return template(f"<<EOF\n{text}\nEOF")


def test_jobs_are_found_by_content(repo):
    repo.write(
        {
            "a/x.nomad": jobspec("one"),
            "b.nomad.hcl": jobspec("label", job='id = "two-${1 + 1}"'),
            "c.hcl": jobspec("three"),
            "nomad.job": jobspec("four"),
            "agent.hcl": "server {\n  enabled = true\n}\n",
            "broken-packer.hcl": "source {{{",
            "quoted.hcl": 'data = <<E\njob "x" {}\nE\n',
            "commented.nomad": '# job "x" {}\n',
            "notes.txt": jobspec("five"),
        }
    )
    assert sorted(repo.ask("list").jobs) == ["four", "one", "three", "two-2"]


def test_include_and_exclude(repo):
    files = {name: jobspec(name) for name in ("a.spec", "sub/a.spec", "old/b.spec", "sub/[c].spec", "d.nomad")}
    repo.write(files | {"nomad-ci.toml": 'include = ["*.spec"]\nexclude = ["old", "a.spec", "sub/[c].spec"]'})
    assert list(repo.ask("list").jobs) == ["sub/a.spec"]


@pytest.mark.parametrize(
    ("source", "tool"),
    [
        (reading('"[[ .app.version ]]"'), "Levant"),
        (jobspec("web", group="count = [[ or .count 1 ]]"), "Levant"),
        ('job [[ template "job_name" . ]] {\n}\n', "nomad-pack"),
        (reading('"app:{{ app_version }}"'), "Jinja"),
        (jobspec("web", group="count = {{ count | default(1) }}"), "Jinja"),
        (jobspec("web", group="{% if big %}\ncount = 3\n{% endif %}"), "Jinja"),
        (jobspec("web", task=heredoc("port: {{ web_port }}")), "Jinja"),
        (reading('"${db_password}"'), "Terraform"),
        (jobspec("web", task=env(region='"${region}"')), "Terraform"),
        (jobspec("web", task=heredoc("${config}")), "Terraform"),
        (jobspec("web", group="count = ${count}"), "Terraform"),
        (reading('file("${path.module}/a")'), "Terraform"),
    ],
)
def test_templates_are_named(repo, source, tool):
    problem = repo.write({"web.nomad": source}).ask("lock", code=2).problem("templated")
    assert f"a {tool} template" in problem["message"]
    assert problem["line"]


@pytest.mark.parametrize(
    "task",
    [
        env(A='"${NOMAD_PORT_http} ${attr.kernel.name} ${meta.rack} ${HOME} ${http_proxy}"'),
        env(port='"80"', B='"${port}"'),
        env(A='"{{.Name}}/{{.ID}}"'),
        heredoc('if [[ -f x ]] && [[ ./a -nt b ]] && [[ $x == "y" ]]; then\nfor f in *; do echo ${f}; done\nfi'),
        heredoc("[[inputs.cpu]]\n[[template]]\nreturn 301 https://${host}${request_uri};"),
        heredoc('{{ range service "db" }}{{ .Address }}{{ end }} {{ env "X" }} {{ timestamp }}'),
        'template {\nleft_delimiter = "[["\nright_delimiter = "]]"\ndata = "[[ .Address ]] {{ host_name }}"\n}',
        "# once [[ .templated ]] with {{ jinja_too }}",
    ],
)
def test_plain_jobspecs_are_not_taken_for_templates(repo, task):
    assert repo.write({"web.nomad": jobspec("web", task=task)}).ask("lock").codes == []


def test_plain_overrules_the_guess(repo):
    repo.write({"web.nomad": reading('"{{ user_name }}"'), "nomad-ci.toml": '[jobs."web.nomad"]\nplain = true'})
    assert repo.ask("lock").codes == []


def test_two_jobspecs_cannot_share_an_address(repo):
    repo.write(
        {
            "a.nomad": jobspec("web"),
            "b.nomad": jobspec("web", job='namespace = "default"'),
            "c.nomad": jobspec("web", job='namespace = "x"'),
        }
    )
    run = repo.ask("list", code=2)
    assert [(problem["code"], problem["path"]) for problem in run.json["problems"]] == [
        ("duplicate-job", "a.nomad"),
        ("duplicate-job", "b.nomad"),
    ]
    assert len(run.json["jobs"]) == 3


def test_an_id_must_be_known_but_a_namespace_may_wait(repo):
    repo.write(
        {
            "a.nomad": jobspec("a", top='variable "x" {}', job="id = var.x"),
            "b.nomad": jobspec("b", top='variable "x" {}', job="namespace = var.x"),
        }
    )
    run = repo.ask("list", code=2)
    assert (list(run.jobs), run.codes) == (["b"], ["unknown-identity"])


def test_utf16_is_refused_not_skipped(repo):
    assert repo.write({"web.nomad": jobspec("web").encode("utf-16")}).ask("lock", code=2).codes == ["encoding"]


@pytest.mark.parametrize("name", ["web.nomad", "vars.hcl", "nomad-ci.toml"])
def test_cr_line_endings_are_refused_not_read_as_one_comment(repo, name):
    files = {"web.nomad": jobspec("web"), "vars.hcl": "a = 1", "nomad-ci.toml": '[defaults]\nvar_files = ["vars.hcl"]'}
    repo.write(files | {name: f"# a comment\n{files[name]}".replace("\n", "\r")})
    assert repo.ask("lock", code=2).problem("encoding")["path"] == name


def test_a_jobspec_with_cr_line_endings_fails_under_its_own_name(site):
    site.ship({"other.nomad": periodic("other")})
    source = f"# a comment\n{periodic('web')}".replace("\n", "\r")
    assert site.ship({"jobs/main.nomad": source}, code=2) == {"web": "failed"}


def test_an_encrypted_jobspec_is_refused_not_skipped(repo):
    assert repo.encrypt("*.nomad").write({"web.nomad": jobspec("web")}).ask("lock", code=2).codes == ["filtered-file"]


@pytest.mark.parametrize(
    ("name", "source"),
    [("a.nomad", jobspec("a").replace("job ", "jbo ")), ("a.nomad.json", '// exported\n{"Job": {"ID": "a"}}')],
)
def test_a_broken_jobspec_does_not_pass_for_a_removed_job(repo, name, source):
    assert repo.write({name: source}).ask("lock", code=2).codes == ["syntax"]


@pytest.mark.parametrize(
    ("parts", "marker", "advice"),
    [
        ({"job": 'meta {\n"team.name" = "a"\n}'}, "team.name", "HCL1"),
        ({"job": "priority = = 1", "task": 'user = "unclosed'}, "priority", "Fix the HCL"),
        ({"job": 'datacenters = ["a"\npriority = 1'}, "priority", "Fix the HCL"),
        ({"top": 'variable "name" {}', "job": "id = var.nmae"}, "nmae", "Did you mean `name`?"),
        ({"job": "id = local.nope"}, "nope", "`locals` block"),
    ],
)
def test_the_first_error_is_named_with_its_own_fix(repo, parts, marker, advice):
    source = jobspec("a", **parts)
    [problem] = repo.write({"a.nomad": source}).ask("lock", code=2).json["problems"]
    assert problem["line"] == source[: source.index(marker)].count("\n") + 1
    assert advice in problem["hint"]
