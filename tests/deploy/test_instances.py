"""One jobspec, several jobs; and meta that another tool owns."""

from tests.helpers.jobspecs import env, periodic, template

SITE = periodic(
    "site",
    top='variable "name" {}\nvariable "tag" {\ndefault = "1"\n}',
    job="id = var.name",
    task=env(TAG="var.tag") + template('file("${var.name}.yml")'),
)
FILES = {"site.nomad": SITE, "blog.yml": "a", "shop.yml": "b", "other.nomad": periodic("other")}


def instances(*names, more=""):
    tables = [f'[jobs."site.nomad".instances.{name}]\nvars = {{ name = "{name}" }}\n' for name in names]
    return {"nomad-ci.toml": "".join(tables) + more}


def test_each_instance_is_locked_listed_and_named(repo):
    repo.commit(FILES | instances("blog", "shop"), lock=True)
    assert '[jobs."default"."site.nomad".instances."blog"]\nid = "blog"' in repo.read("nomad-ci.lock")
    listed = {name: (job["instance"], job["files"]) for name, job in repo.ask("list").jobs.items()}
    assert listed == {"blog": ("blog", ["blog.yml"]), "shop": ("shop", ["shop.yml"]), "other": (None, [])}
    assert set(repo.ask("validate", "site.nomad").jobs) == {"blog", "shop"}
    assert '"ID": "shop"' in repo.run("render", "site.nomad#shop").out
    assert "`'site.nomad#blog'`" in repo.run("render", "site.nomad", code=2).err

    repo.write({"shop.yml": "c"})
    assert list(repo.ask("diff", "--base", "HEAD").jobs) == ["shop"]
    assert "out of date for shop (shop.yml)" in repo.run("lock", "--check", code=1).err


def test_mistakes_name_their_instance_or_line(repo):
    repo.write(FILES | instances("blog", "wiki"))
    assert "(instance `wiki`)" in repo.ask("lock", code=2).problem("missing-file")["message"]
    repo.write(instances("blog", more='[jobs."site.nomad".instances.twin]\nvars = { name = "blog" }\n'))
    assert "site.nomad#twin" in repo.ask("lock", code=2).problem("duplicate-job")["message"]
    repo.write(instances("blog", more='envs = ["nowhere"]\n'))
    assert repo.ask("lock", code=2).problem("config")["line"] == 3


def test_an_instance_is_a_job_like_any_other(site):
    site.ship(FILES | {"nomad-ci.toml": '[jobs."site.nomad"]\nvars = { name = "blog" }'})
    assert site.ship(instances("blog", "shop", more='depends_on = ["site.nomad#blog"]')) == {"shop": "deployed"}
    assert site.deploy("--var", "shop:tag=2").results == {"shop": "deployed"}

    site.operate("pause", "blog", "--reason", "why")
    site.commit({"blog.yml": "new", "shop.yml": "new"})
    assert site.plan("site.nomad").effects == {"blog": "held", "shop": "held"}
    site.operate("resume", "site.nomad")
    assert site.deploy("site.nomad").results == {"blog": "deployed", "shop": "deployed"}

    versions = site.versions()
    site.commit(instances("shop"))
    assert site.plan("--base", "HEAD~").jobs["blog"]["because"] == ["nomad-ci.toml"]
    assert site.deploy().results == {"blog": "stopped"}
    assert site.versions() == versions | {"blog": versions["blog"] + 1}
    assert site.ship({"nomad-ci.toml": '[jobs."site.nomad"]\ninstances = {}'}) == {"shop": "stopped"}


def test_preserved_meta_is_kept_and_is_no_drift(site):
    def by_another_tool(**meta):
        live = site.job("web")
        site.agent.call("POST", "jobs", {"Job": live | {"Meta": (live["Meta"] or {}) | meta}})

    site.run_by_hand(periodic("web", job='meta = { "pack.name" = "web" }'))
    files = {"web.nomad": periodic("web"), "nomad-ci.toml": '[defaults]\npreserve_meta = ["pack.*"]'}
    assert site.ship(files) == {"web": "adopted"}
    by_another_tool(**{"pack.version": "2"})
    site.status("--check")

    site.commit({"web.nomad": periodic("web", task=env(A=1))}, lock=True)
    plan = site.plan()
    assert ([field["name"] for field in plan.jobs["web"]["fields"]], plan.codes) == (["env.A"], [])
    assert site.deploy().codes == []
    assert site.job("web")["Meta"] == {"pack.name": "web", "pack.version": "2"}

    by_another_tool(**{"pack.version": "3", "hotfix": "1"})
    assert site.status().jobs["web"]["drift"] == "was edited: meta.hotfix"
    site.write({"web.nomad": periodic("web", job='meta = { "pack.name" = "mine" }')})
    assert "`preserve_meta` keeps" in site.plan().problem("no-effect")["message"]
