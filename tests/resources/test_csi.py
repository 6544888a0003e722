"""CSI volumes on a real agent, with a stand-in for the plugin. No raw_exec task can mount one, so none is mounted."""

import json

import pytest

from tests.helpers.jobspecs import periodic
from tests.helpers.resources import config, csi_volume, mounting, plugin_job, unique
from tests.helpers.servers import Proxy, serving

MADE, FOUND = "volumes/made.hcl", "volumes/found.hcl"


def deploy(site, *args, **options):
    token = site.token(
        "deploy",
        "deploy-csi-volumes",
        "mount-csi-volumes",
        edit=lambda rules: rules.replace('"submit-job"', '"submit-job", "csi-register-plugin"'),
    )
    return site.deploy(*args, env=token, **options)


def test_the_plugin_then_its_volumes_then_the_job(site):
    plugin, disks = unique("plugin"), site.root.parent / "disks"

    def made(password="hunter2-first", size="1GiB", tier="fast"):
        more = f'capacity_min = "{size}"\nsecrets {{\n  password = "{password}"\n}}\n'
        more += f'parameters {{ "a.b/tier" = "{tier}" }}\ncontext {{ size = "{size}" }}\n'
        return {MADE: csi_volume("made", plugin, f'{more}mount_options {{\n  mount_flags = ["pass={password}"]\n}}\n')}

    files = {
        "nomad-ci.toml": config("volumes"),
        "a-db.nomad": periodic("db", group=mounting("made", "csi")),
        "z-plugin.nomad": plugin_job(plugin, disks),
        FOUND: csi_volume("found", plugin, 'external_id = "disk-7"\ncontext {\n  server = "nas"\n}\n'),
    }
    site.commit(files | made(), lock=True)
    said = []

    def plan():
        said.append(site.plan(env=site.token("plan", "plan-csi-volumes")))
        return said[-1]

    def ship(changes, code=0):
        site.commit(changes, lock=True)
        plan()
        said.append(deploy(site, code=code))
        return said[-1]

    assert plan().outcomes == {"plugin": "starts", MADE: "creates", FOUND: "creates", "db": "future_runs"}
    assert [plan().resources[path]["effect"]["summary"] for path in (MADE, FOUND)] == ["is created", "is registered"]
    assert set(deploy(site).outcomes.values()) == {"deployed"}
    volume = site.get("volume/csi/made")
    assert site.job("plugin")["CreateIndex"] < volume["CreateIndex"] < site.job("db")["CreateIndex"]
    assert (volume["ExternalID"], site.get("volume/csi/found")["ExternalID"]) == ("disk-made", "disk-7")
    assert {path.name: path.read_text() for path in disks.iterdir()} == {"made": "hunter2-first"}
    assert deploy(site).outcomes == {}
    assert [row["health"] for row in site.status("--check").resources.values()] == ["ready", "ready"]

    assert ship(made(size="2GiB")).outcomes == {MADE: "deployed"}
    grown = site.get("volume/csi/made")
    assert (grown["Capacity"], grown["Context"]) == (2**31, {"zone": "a"})  # which is the plugin's own
    assert ship(made("hunter2-second", "2GiB")).outcomes == {MADE: "deployed"}
    assert said[-2].resources[MADE]["fields"] == [
        {"block": "", "name": name, "old": "(hidden)", "new": "(hidden)"}
        for name in ("mount_options.mount_flags", "secrets.password")
    ]
    assert "cannot change `parameters`" in ship(made(size="2GiB", tier="slow")).problem("held")["message"]

    wrong = csi_volume("third", plugin, 'secrets {\n  password = "hunter2-wrong"\n}\n')
    run = ship(made("hunter2-second", "2GiB") | {"volumes/third.hcl": wrong}, code=1)
    assert "cannot log in with (hidden)" in run.problem("nomad-refused")["message"]

    site.by_hand("volume", "create", "-", input=csi_volume("hand", plugin).encode())
    flags = 'mount_options {\n  mount_flags = ["pass=hunter2-third"]\n}\n'
    hand = {"volumes/third.hcl": None, "volumes/hand.hcl": csi_volume("hand", plugin, flags)}
    assert "Nomad does not show `mount_options.mount_flags`" in ship(hand).problem("not-checked")["message"]
    assert deploy(site, "hand", "--repair").outcomes == {"volumes/hand.hcl": "deployed"}
    assert site.get("volume/csi/hand")["MountOptions"]["MountFlags"]

    stored = [str(site.ledger()), site.read("nomad-ci.lock"), site.read(".git/nomad-ci/cache")]
    assert [text for text in (*stored, *(run.out + run.err for run in said)) if "hunter2" in text] == []


def test_a_volume_whose_plugin_is_missing_fails_alone(any_site):
    site = any_site
    jobs = {"db.nomad": periodic("db", group=mounting("made", "csi")), "web.nomad": periodic("web")}
    site.commit({"nomad-ci.toml": config("volumes"), MADE: csi_volume("made", "absent"), **jobs})
    run = deploy(site, code=1)
    assert run.outcomes == {MADE: "failed", "db": "blocked", "web": "deployed"}
    assert "no CSI plugin named: absent" in run.problem("nomad-refused")["message"]


@pytest.mark.parametrize("any_site", ["oldest_agent"], indirect=True)
def test_an_update_erases_nothing_that_the_spec_leaves_out(any_site):
    site, plugin = any_site, unique("plugin")
    hidden = 'secrets {\npassword = "a"\n}\nmount_options {\nmount_flags = ["ro"]\n}\n'

    def specs(size, more=""):
        least = f'capacity_min = "{size}GiB"\n'
        return {
            MADE: csi_volume("made", plugin, least),
            "volumes/plain.hcl": csi_volume("plain", plugin, least + more),
            "volumes/hidden.hcl": csi_volume("hidden", plugin, least),
        }

    files = {"nomad-ci.toml": config("volumes"), "plugin.nomad": plugin_job(plugin, site.root.parent / "disks")}
    site.commit(files | {MADE: specs(1)[MADE] + 'capacity_max = "4GiB"\n'}, lock=True)
    deploy(site)
    site.by_hand("volume", "create", "-", input=specs(1)["volumes/plain.hcl"].encode())
    site.by_hand("volume", "create", "-", input=(specs(1)["volumes/hidden.hcl"] + hidden).encode())
    site.commit(specs(1), lock=True)
    deploy(site)

    site.commit(specs(2, "secrets {}\n"), lock=True)
    proxy = Proxy(site.agent.address)
    with serving(proxy) as address:
        run = site.deploy(env=site.management | {"NOMAD_ADDR": address})
    assert run.outcomes == {MADE: "deployed", "volumes/plain.hcl": "deployed", "volumes/hidden.hcl": "held"}
    assert "erase any `mount_options.mount_flags` and `secrets`" in run.problem("held")["message"]
    grown = site.get("volume/csi/made")
    assert (grown["Capacity"], grown["RequestedCapacityMax"], grown["Context"]) == (2**31, 2**32, {"zone": "a"})
    # Nomad refuses any other value for a volume that is mounted, which no raw_exec task can do.
    [update] = [request for request in proxy.requests if request.path.startswith("/v1/volume/csi/made/create")]
    assert json.loads(update.body)["Volumes"][0]["MountOptions"] == {}

    assert deploy(site, "--repair").outcomes == {"volumes/hidden.hcl": "held"}
    assert site.get("volume/csi/hidden")["MountOptions"]["MountFlags"]
    assert deploy(site, "hidden", "--repair").outcomes == {"volumes/hidden.hcl": "deployed"}
