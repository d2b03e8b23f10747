"""The files of ModelZoo's DeepLab, written by its own script."""

import io
import pickle
import runpy
import sys

import numpy as np
import pytest
from mindspore.mindrecord import FileWriter
from PIL import Image

import segrecord
from segrecord.store.opening import open_split
from tests.coco_sets import encoded, pixels, put
from tests.store.test_minddataset import assert_same

LABELS = {f"{n}.jpg": np.array([0, 1, 2 + n, 255], np.uint8)[pixels(n)[..., 0] % 4] for n in range(5)}
JPEGS = {name: encoded(pixels(n)) for n, name in enumerate(LABELS)}


def with_palette(labels):
    image = Image.fromarray(labels)
    image.putpalette(pixels(9, 256, 1).tobytes())
    return image


@pytest.fixture(scope="module")
def first(shared, tmp_path_factory):
    root = tmp_path_factory.mktemp("deeplab")
    for n, (name, labels) in enumerate(LABELS.items()):
        put(root / name, JPEGS[name])
        put(root / f"{name}.png", encoded(with_palette(labels) if n % 2 else labels, "PNG"))
    put(root / "list.txt", "".join(f"{name} {name}.png\n" for name in LABELS).encode())
    flags = [
        f"--data_root={root}",
        f"--data_lst={root}/list.txt",
        f"--dst_path={root}/files/voc_",
        "--num_shards=2",
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["build_seg_data.py", *flags])
        runpy.run_path(str(shared / "clients/deeplabv3/src/data/build_seg_data.py"), run_name="__main__")
    return root / "files/voc_0"


def assert_holds_the_set(records):
    assert records.task == "semantic" and sorted(records.file_names()) == list(LABELS)
    for row, name in enumerate(records.file_names()):
        sample = pickle.loads(pickle.dumps(records[row]))
        assert np.array_equal(sample.image, Image.open(io.BytesIO(JPEGS[name])))
        assert np.array_equal(sample.label_map, LABELS[name])
        assert records.present()[row] == [0, 1, 2 + int(name[0])]


def test_they_open_with_palette_labels_as_indices(first, run):
    records = segrecord.open(first)
    assert_holds_the_set(records)
    assert_same(records)
    assert records.classes == [f"class_{n}" for n in range(7)]
    assert records.manifest.statistics.class_pixels[255] == sum(
        (each == 255).sum() for each in LABELS.values()
    )
    assert run("info", first).status == run("verify", first).status == 0


def test_told_the_number_of_classes_opening_decodes_nothing(first):
    records = open_split(first, "train", classes=21)
    assert len(records.classes) == 21 and not records.manifest.statistics.class_pixels
    assert_holds_the_set(records)


def test_they_convert_with_no_flags_or_with_names(first, tmp_path, run):
    assert run("convert", first.parent, tmp_path / "plain").status == 0
    assert_holds_the_set(segrecord.open(tmp_path / "plain"))
    assert run("convert", first, tmp_path / "named", "--classes", ",".join("gfedcba")).status == 0
    assert_holds_the_set(segrecord.open(tmp_path / "named"))
    assert segrecord.open(tmp_path / "named").classes == list("gfedcba")
    assert "outside the class table" in run("convert", first, tmp_path / "few", "--classes", "a,b").err
    assert "no objects" in run("convert", first, tmp_path / "objects", "--task", "instance").err


@pytest.mark.parametrize(
    ("label", "cause"),
    [
        (encoded(pixels(), "PNG"), "holds no class numbers"),
        (encoded(LABELS["0.jpg"], "JPEG"), "holds no class numbers"),
        (encoded(LABELS["0.jpg"], "PNG")[:200], "label file cannot be read"),
        (encoded(LABELS["0.jpg"][:9], "PNG"), "label map is"),
    ],
    ids=["colors", "jpeg", "cut", "size"],
)
def test_a_bad_label_file_is_named(tmp_path, run, label, cause):
    writer = FileWriter(str(tmp_path / "set"))
    writer.add_schema(
        {"file_name": {"type": "string"}, "label": {"type": "bytes"}, "data": {"type": "bytes"}}
    )
    writer.write_raw_data([{"file_name": "a.jpg", "data": JPEGS["0.jpg"], "label": label}])
    writer.commit()
    with pytest.raises(segrecord.Error, match=f"set is damaged: in its row 0, .*{cause}"):
        _ = open_split(tmp_path / "set", "train", classes=3)[0].label_map
    for result in (run("verify", tmp_path / "set"), run("convert", tmp_path / "set", tmp_path / "out")):
        assert result.status == 1 and cause in result.err
