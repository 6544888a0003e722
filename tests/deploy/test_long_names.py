"""An entry stays small, whatever its job's files are called."""

from random import Random

import pytest

from nomad_ci.core.limits import VARIABLE_BYTES
from nomad_ci.core.problems import Failure
from nomad_ci.ledger import formats, store
from nomad_ci.ledger.entry import Attempt, Entry, Given, Intent, Record, Registration, Release
from nomad_ci.ledger.supplied import condensed
from tests.helpers.jobspecs import env, periodic

CYRILLIC, CHINESE = range(0x430, 0x450), range(0x4E00, 0x9FA0)


def names(count, length, alphabet):
    """They are random, so that compression cannot hide their size."""
    random = Random(1)
    return ["".join(map(chr, random.choices(alphabet, k=length))) for _ in range(count)]


def reading_all(name, **parts):
    return periodic(name, task=env(ALL='md5(join("", [for name in fileset(".", "d/*") : file(name)]))'), **parts)


def largest_item(site):
    return max(len(text) for items in site.ledger().values() for text in items.values())


@pytest.mark.parametrize("option", ["", 'runtime_files = ["d/*"]', 'trigger_files = ["d"]'])
def test_a_job_with_many_cyrillic_files_deploys_and_updates(site, option):
    files = {f"d/{name}": "1" for name in names(180, 45, CYRILLIC)}
    site.write(files | {".gitignore": "d/\n" if "runtime" in option else ""})
    first = {"web.nomad": reading_all("web"), "nomad-ci.toml": f"[defaults]\n{option}\n"}
    assert site.ship(first) == {"web": "deployed"}
    assert largest_item(site) < 5000
    assert site.ship({min(files): "2"}) == {"web": "deployed"}
    assert site.versions() == {"web": 1}


def test_an_upgrade_restarts_no_job_whose_entry_lists_such_files(site, previous_code):
    files = {f"d/{name}": "1" for name in names(60, 45, CYRILLIC)}
    site.commit(files | {"web.nomad": reading_all("web")}, lock=True)
    site.deploy(env=previous_code)
    assert largest_item(site) > 12_000
    site.deploy()
    assert site.versions() == {"web": 0}
    results = site.ship({min(files): "2"})
    assert (results, largest_item(site) < 5000) == ({"web": "deployed"}, True)


@pytest.mark.parametrize(("count", "length"), [(10, 200), (180, 11), (500, 4), (5000, 40)])
def test_run_time_files_fit_in_the_fullest_entry(count, length):
    random = Random(2)

    def record():
        given = {name: Given(random.randbytes(8).hex()) for name in names(count, length, CHINESE)}
        return Record(supplied=condensed(given))

    attempt = Attempt(record(), intent=Intent(old_attempt=Attempt(record())))
    entry = Entry("global", "default", "web", "web.nomad", "submitting", deployed=record(), attempt=attempt)
    assert len(formats.write_entry(entry)) < VARIABLE_BYTES


def digests(count, prefix):
    random = Random(3)
    return {prefix + name: random.randbytes(6).hex() for name in names(count, 20, CYRILLIC)}


def with_groups(count):
    return Record(registration=Registration(digests=digests(count, "count group ")))


def with_triggers(count):
    return Record(run_key=digests(count, "trigger_jobs."))


def with_values(count):
    return Record(Release(vars=digests(count, "")))


@pytest.mark.parametrize(
    ("record_with", "advice"), [(with_groups, "groups"), (with_triggers, "trigger_jobs"), (with_values, "--var")]
)
def test_hundreds_of_other_names_fit_and_thousands_get_the_right_hint(record_with, advice):
    def entry(count):
        record = record_with(count)
        return Entry("global", "default", "web", "web.nomad", "watching", deployed=record, attempt=Attempt(record))

    store._require_fit(entry(500))
    with pytest.raises(Failure) as refusal:
        store._require_fit(entry(5000))
    assert advice in refusal.value.problems[0].hint
