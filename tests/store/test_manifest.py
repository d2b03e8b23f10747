"""Damage to any key of a manifest gets a clear error."""

import json

import pytest

import segrecord
from tests.coco_sets import converted, put, write_set
from tests.golden import cases


def as_released(split):
    """Takes from a manifest the keys that earlier releases did not write."""
    content = json.loads((split / "manifest.json").read_bytes())
    later = ("rules", "frequencies", "full_checksum")
    put(split / "manifest.json", {key: value for key, value in content.items() if key not in later})
    return split


def damaged(value):
    """Copies of a JSON value in which one number, text or key is changed."""
    if isinstance(value, dict):
        for key, inner in value.items():
            others = {name: value[name] for name in value if name != key}
            yield {**others, f"9{key}": inner}
            yield {**others, f"{key}_": inner}
            yield from ({**value, key: changed} for changed in damaged(inner))
    elif isinstance(value, list):
        yield [*value, "more"]
        for index, inner in enumerate(value):
            yield from ([*value[:index], changed, *value[index + 1 :]] for changed in damaged(inner))
    elif isinstance(value, str):
        yield value + "_"
    else:
        yield from (not value,) if isinstance(value, bool) else ((value or 0) + 1, -1, 10**400)


def test_a_checksum_covers_every_key(tmp_path):
    split = converted(write_set(tmp_path / "source"), tmp_path / "out")
    versions = list(damaged(json.loads((split / "manifest.json").read_bytes())))
    assert len(versions) > 100
    for content in versions:
        put(split / "manifest.json", content)
        with pytest.raises(segrecord.Error, match=r"manifest.json"):
            segrecord.open(split)


@pytest.mark.parametrize(
    ("archive", "name"),
    [
        ("version-1", "pets"),
        ("version-2", "park"),
        pytest.param("version-2", "films", marks=pytest.mark.slow),
        pytest.param("version-1", "street", marks=pytest.mark.slow),
    ],
)
def test_the_rows_of_released_records_show_damage_to_their_statistics(run, tmp_path, archive, name):
    cases.unpack(archive, tmp_path)
    split = tmp_path / "records" / name / "train"
    content = json.loads((split / "manifest.json").read_bytes())
    assert run("verify", split).status == 0
    # No row shows the first, and no release reads the second.
    unknowable = {key: content["statistics"].pop(key, {}) for key in ("image_bytes", "examples_per_image")}
    occurring = {key: value for key, value in content["statistics"].items() if value}
    for statistics in list(damaged(occurring))[::3]:
        put(split / "manifest.json", {**content, "statistics": {**statistics, **unknowable}})
        verified, told = run("verify", split), run("info", split)
        assert verified.status == 1 and "damaged" in verified.err, str(statistics)
        assert told.status == 0 or "damaged" in told.err, statistics
