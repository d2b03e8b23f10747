"""The files of ModelZoo's DeepLab."""

import io
import itertools
import pickle

import cv2
import numpy as np
import pytest
from mindspore.mindrecord import FileWriter
from PIL import Image

import segrecord
from segrecord.store.opening import open_split
from tests.coco_sets import encoded, pixels
from tests.dropins.deeplab_sets import write_modelzoo, write_pairs
from tests.store.test_minddataset import assert_same

LABELS = {f"{n}.jpg": np.array([0, 1, 2 + n, 255], np.uint8)[pixels(n)[..., 0] % 4] for n in range(5)}
JPEGS = {name: encoded(pixels(n)) for n, name in enumerate(LABELS)}


def with_palette(labels):
    image = Image.fromarray(labels)
    image.putpalette(pixels(9, 256, 1).tobytes())
    return image


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    pairs = {
        name: (JPEGS[name], with_palette(labels) if n % 2 else Image.fromarray(labels))
        for n, (name, labels) in enumerate(LABELS.items())
    }
    return write_modelzoo(write_pairs(tmp_path_factory.mktemp("deeplab") / "pairs", pairs))


def assert_holds_the_set(records):
    assert records.labels.task == "semantic" and sorted(records.column("file_name")) == list(LABELS)
    for row, name in enumerate(records.column("file_name")):
        sample = pickle.loads(pickle.dumps(records[row]))
        assert np.array_equal(sample.image, Image.open(io.BytesIO(JPEGS[name])))
        assert np.array_equal(sample.label_map, LABELS[name])
        assert records.column("present")[row] == [0, 1, 2 + int(name[0])]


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


def write_set(path, pairs):
    writer = FileWriter(str(path))
    writer.add_schema(
        {"file_name": {"type": "string"}, "label": {"type": "bytes"}, "data": {"type": "bytes"}}
    )
    writer.write_raw_data([{"file_name": "a.jpg", "data": data, "label": label} for data, label in pairs])
    writer.commit()
    return path


def by_opencv(data, flag):
    """As DeepLab's own loader decodes a file."""
    return cv2.imdecode(np.frombuffer(data, np.uint8), flag)


def test_images_are_turned_as_deeplabs_decoder_turns_them(tmp_path):
    files = []
    for format, height, code in itertools.product(["JPEG", "PNG"], [30, 40], range(1, 9)):
        exif = Image.Exif()
        exif[0x0112] = code
        files.append(encoded(pixels(code, height, 40), format, exif=exif))
    expected = [by_opencv(data, cv2.IMREAD_COLOR)[..., ::-1] for data in files]
    # This label map fits only the stored pixels of an image that EXIF turns on its side.
    files.append(files[5])
    expected.append(by_opencv(files[5], cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)[..., ::-1])
    labels = [encoded(image[..., 0] % 3, "PNG") for image in expected]
    records = segrecord.open(write_set(tmp_path / "set", zip(files, labels)))
    assert len(records) == 33
    for sample, image in zip(records, expected):
        np.testing.assert_allclose(sample.image, image, atol=1)
        np.testing.assert_array_equal(sample.label_map, image[..., 0] % 3)


def test_gray_labels_survive_an_optimizer_and_a_palette_for_viewing_does_not_count(tmp_path):
    indices = pixels()[..., 0] % 3

    def with_grays(values, grays, **options):
        image = Image.fromarray(values)
        image.putpalette(np.repeat(grays, 3).tolist())
        return encoded(image, "PNG", **options)

    optimized = [with_grays(indices, grays) for grays in ([0, 15, 255], [255, 7, 0], [0, 1, 12, 0, 0])]
    optimized.append(with_grays(indices, [0, 15, 255], transparency=b"\xff\x80\0"))
    optimized += [encoded(Image.fromarray(indices).convert(mode), "PNG") for mode in ("LA", "RGB", "RGBA")]
    cases = [(data, by_opencv(data, cv2.IMREAD_GRAYSCALE)) for data in optimized]
    cases += [(with_grays(indices, grays), indices) for grays in ([0, 128, 255], [0, 0, 0], range(256))]
    cases.append((with_grays(indices % 2, [0, 255]), indices % 2))
    path = write_set(tmp_path / "set", [(JPEGS["0.jpg"], data) for data, _ in cases])
    segrecord.convert(path, tmp_path / "out", workers=1)
    for records in (segrecord.open(path), segrecord.open(tmp_path / "out")):
        np.testing.assert_array_equal([each.label_map for each in records], [each for _, each in cases])


@pytest.mark.parametrize(
    ("label", "cause"),
    [
        (encoded(pixels(), "PNG"), "holds RGB colors, not numbers"),
        (encoded(LABELS["0.jpg"], "JPEG"), "is a JPEG"),
        (encoded(LABELS["0.jpg"], "PNG")[:200], "label file cannot be read"),
        (encoded(LABELS["0.jpg"][:9], "PNG"), "label map is"),
    ],
    ids=["colors", "jpeg", "cut", "size"],
)
def test_a_bad_label_file_is_named(tmp_path, run, label, cause):
    write_set(tmp_path / "set", [(JPEGS["0.jpg"], label)])
    with pytest.raises(segrecord.Error, match=f"set is damaged: in its row 0, .*{cause}"):
        _ = open_split(tmp_path / "set", "train", classes=3)[0].label_map
    for result in (run("verify", tmp_path / "set"), run("convert", tmp_path / "set", tmp_path / "out")):
        assert result.status == 1 and cause in result.err
