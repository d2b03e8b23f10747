"""Records and configs of the first release give the same samples and batches now."""

import json

import pytest

from tests.release import observe


@pytest.fixture(scope="module")
def folder(release, shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    release.run(observe.__file__, "convert", folder, shared, "")
    return folder


@pytest.fixture(scope="module")
def seen(release, current, folder, shared):
    arguments = observe.__file__, "read", folder, shared, release.root / "config"
    return [json.loads(version.run(*arguments)) for version in (release, current)]


@pytest.mark.parametrize("name", observe.SETS)
def test_samples(seen, name):
    then, now = seen
    assert then[name]["rows"] and now[name] == then[name]


@pytest.mark.parametrize("name", observe.CONFIGS)
def test_batches(seen, name):
    then, now = seen
    assert all(then[name]) and now[name] == then[name]


def test_every_config_of_the_release_is_compared(release):
    assert {path.stem for path in (release.root / "config").glob("*.yaml")} == set(observe.CONFIGS)
