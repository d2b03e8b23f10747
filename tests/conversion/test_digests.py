"""The same conversion is recognised, by this release and over the first one's records."""

import dataclasses
import functools
import json
import os
import time
from pathlib import Path

import msgspec
import numpy as np
import pytest

import segrecord
from segrecord.conversion.digests import digest
from segrecord.core.tasks import Task
from tests.coco_sets import encoded, pixels, put
from tests.release.conftest import release  # noqa: F401
from tests.store import golden_sources

# ruff: noqa: F811


def test_names_of_classes_and_fields_at_their_default_do_not_count():
    old = dataclasses.make_dataclass("Old", ["size"])
    new = dataclasses.make_dataclass("New", ["size", ("added", int, 0)])
    assert digest(old(3)) == digest(new(3)) == digest(msgspec.defstruct("Other", ["size"])(3))
    assert len({digest(new(3)), digest(new(4)), digest(new(3, 1))}) == 3


def test_every_kind_of_value_counts():
    def values(n):
        raw, partial = msgspec.Raw(b"[%d]" % n), functools.partial(max, key=n)
        return [
            Path(f"/{n}"),
            np.full(3, n),
            np.int32(n),
            raw,
            list(Task)[n],
            {"a": [n]},
            partial,
            (min, max)[n],
        ]

    assert list(map(digest, values(0))) == list(map(digest, values(0)))
    assert len({digest(value) for n in (0, 1) for value in values(n)}) == 16


def test_the_bytes_never_change():
    """Otherwise all finished records would look like those of another conversion."""
    item = dataclasses.make_dataclass("Item", ["path", "task", "size"])(
        Path("/a/é.jpg"), Task.VIDEO, (3, 4.5)
    )
    assert digest([item, np.arange(2, dtype="u1")]).hex() == "7d99652f62131cd2"


@pytest.fixture(scope="module")
def released(release, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    program = "import pathlib, sys, tests.store.golden_sources as s; s.convert_all(pathlib.Path(sys.argv[1]))"
    release.run("-c", program, folder)
    return folder


def states(folder):
    return {file: file.stat().st_mtime_ns for file in (folder / "train").iterdir()}


@pytest.mark.parametrize("task", ["instance", "semantic", "panoptic", "video"])
def test_converting_again_over_version_1_does_nothing(released, caplog, task):
    source, out = released / "sources" / task, released / task
    before, options = states(out), {"shard_rows": 2} if task == "instance" else {}
    segrecord.convert(source, out, **options)
    for file in source.rglob("*"):
        os.utime(file, (time.time() + 99,) * 2)
    segrecord.convert(source, out, **options)
    assert states(out) == before and segrecord.open(out).manifest.version == 1
    assert "earlier release" not in caplog.text


def test_another_conversion_over_version_1_is_still_refused(released, tmp_path, caplog):
    def edited(name, edit):
        golden_sources.instance(tmp_path / name)
        path = tmp_path / name / "annotations/instances_train.json"
        data = json.loads(path.read_bytes())
        edit(data)
        put(path, data)
        return path

    relabelled = edited(
        "relabelled", lambda data: data["annotations"][0].update(data["annotations"][1], id=1)
    )
    fewer, repainted = edited("fewer", lambda data: data["images"].pop()), edited("repainted", len)
    put(tmp_path / "repainted/train/2.jpg", encoded(pixels(0, 36, 40), "BMP"))
    same = released / "sources/instance"
    for source, options in [
        *((path.parents[1], {}) for path in (relabelled, fewer, repainted)),
        *((same, {name: True}) for name in ("clear_crowd", "keep_bytes")),
        (same, {"shard_rows": 3, "white_level": 9}),
    ]:
        with pytest.raises(segrecord.Error, match="another source or other options"):
            segrecord.convert(source, released / "instance", **options)
    for file in relabelled.parents[1].rglob("*"):  # Now the difference could be one that a release corrected.
        os.utime(file, (1, 1))
    segrecord.convert(relabelled.parents[1], released / "instance")
    assert "would give some images other labels, such as '1'" in caplog.text
