"""Real TensorFlow reads every export here, in one process, and the tests compare what it saw."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from cityscapesscripts.helpers.labels import id2label
from PIL import Image, ImageOps

import segrecord
from segrecord.cli.main import main
from segrecord.formats import tfrecord
from tests import coco_sets
from tests.sources import cityscapes_set, label_sets

LABEL = "image/segmentation/class/encoded"
# From `create_features` in deeplab2/data/data_utils.py, and the names in deeplab2/common.py.
IMAGE_KEYS = {f"image/{name}" for name in ("encoded", "filename", "format", "height", "width", "channels")}
LABEL_KEYS = {LABEL, "image/segmentation/class/format"}


def export(source, out, *flags, **options):
    records = source.with_name(f"{out.name}-records")
    segrecord.convert(source, records, workers=1, **options)
    assert main(["export", str(records), str(out), "--to", "tfrecord", *flags]) == 0


def write_videos(root, count, kind="JPEG"):
    """Video n has two frames, in which object n + 1 covers the top and the void the bottom row."""
    for number in range(count):
        mask = np.zeros((coco_sets.HEIGHT, coco_sets.WIDTH), np.uint8)
        mask[:5], mask[-1] = number + 1, 255
        for frame in range(2):
            name, rgb = f"480p/v{number:02d}/{frame:05d}", coco_sets.pixels(number + frame)
            coco_sets.put(root / f"JPEGImages/{name}.jpg", coco_sets.encoded(rgb, kind if frame else "JPEG"))
            coco_sets.put(root / f"Annotations/{name}.png", coco_sets.encoded(mask, "PNG"))
    return root


def write_odd_images(root):
    turned = Image.Exif()
    turned[0x0112] = 6
    pixels = coco_sets.pixels()
    files = {
        "plain.jpg": coco_sets.encoded(pixels),
        "turned.jpg": coco_sets.encoded(coco_sets.pixels(1, coco_sets.WIDTH, coco_sets.HEIGHT), exif=turned),
        "alpha.png": coco_sets.encoded(np.dstack([pixels, (pixels[..., 0] > 20) * np.uint8(255)]), "PNG"),
        "other.webp": coco_sets.encoded(pixels, "WEBP", lossless=True),
    }
    for name, data in files.items():
        coco_sets.put(root / "images" / name, data)
        coco_sets.put(root / "masks" / f"{Path(name).stem}.png", coco_sets.encoded(pixels[..., 0] % 3, "PNG"))
    return root


@pytest.fixture(scope="module")
def root(shared, tmp_path_factory):
    python = os.environ.get("SEGRECORD_TENSORFLOW_PYTHON")
    if not python:
        reason = "set SEGRECORD_TENSORFLOW_PYTHON to the python of an environment that has tensorflow-cpu"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    root = tmp_path_factory.mktemp("tfrecord")
    out = root / "out"
    city = cityscapes_set.build(root / "city", splits={"train": 11, "val": 2, "test": 1}, panoptic=True)
    export(city, out / "semantic")
    export(city, out / "panoptic", "--shards", "1", task="panoptic")
    coco = shutil.copytree(shared / "data/coco-panoptic/sample_data", root / "coco")
    export(coco / "panoptic_examples.json", out / "coco", "--shards", "1")
    export(write_odd_images(root / "odd"), out / "odd", "--shards", "1")
    wide = {
        "classes.txt": "\n".join(f"class{n}" for n in range(300)),
        "images/a.png": coco_sets.pixels(0, *label_sets.SHAPE),
        "masks/a.png": label_sets.stripes(0, 255, 299, 65535, dtype=np.uint16),
    }
    export(label_sets.write(root / "wide", wide), out / "wide", "--shards", "1")
    export(shutil.copytree(shared / "data/davis2017", root / "davis"), out / "video-davis")
    export(write_videos(root / "many", 25), out / "video-many")
    export(write_videos(root / "mixed", 1, "PNG"), out / "video-mixed", "--shards", "1")
    data = bytearray((out / "odd/train-00000-of-00001.tfrecord").read_bytes())
    data[-1] ^= 1
    coco_sets.put(out / "damaged/x.tfrecord", bytes(data))
    subprocess.run([python, Path(__file__).with_name("tensorflow_reader.py"), out], check=True)
    return root


def shards(root, name):
    folder = root / "out" / name

    def loaded(value):
        if isinstance(value, list):
            return list(map(loaded, value))
        return np.load(folder / value) if str(value).endswith(".npy") else value

    text = (folder / "read.json").read_text()
    return json.loads(text, object_hook=lambda entry: {key: loaded(value) for key, value in entry.items()})


def examples(root, name, split="train"):
    return [each for shard, held in shards(root, name).items() if shard.startswith(split) for each in held]


def read_png(root, pattern):
    (file,) = root.glob(pattern)
    return np.array(Image.open(file))


@pytest.mark.slow
def test_tensorflow_checks_the_checksums(root):
    assert shards(root, "damaged") == {"x.tfrecord": "corrupted"}


@pytest.mark.slow
def test_shards_are_named_and_filled_as_deeplab2s(root):
    sizes = {"test": [1] + [0] * 9, "train": [2] * 5 + [1] + [0] * 4, "val": [1, 1] + [0] * 8}
    assert {name: len(held) for name, held in shards(root, "semantic").items()} == {
        f"{split}-0000{shard}-of-00010.tfrecord": size
        for split in sizes
        for shard, size in enumerate(sizes[split])
    }


@pytest.mark.slow
@pytest.mark.parametrize("split", ["train", "val", "test"])
def test_semantic_examples_equal_the_source(root, split):
    images = sorted(root.glob(f"city/leftImg8bit/{split}/*/*.png"))
    read = examples(root, "semantic", split)
    assert [f"{each['image/filename']}_leftImg8bit.png" for each in read] == [image.name for image in images]
    for example, image in zip(read, images):
        assert set(example) - {"pixels"} == (IMAGE_KEYS if split == "test" else IMAGE_KEYS | LABEL_KEYS)
        assert [example[f"image/{key}"] for key in ("format", "height", "width", "channels")] == [
            "png",
            96,
            192,
            3,
        ]
        assert np.array_equal(example["pixels"], Image.open(image))
        if split != "test":
            ids = read_png(root, f"city/gtFine/{split}/*/{example['image/filename']}_gtFine_labelIds.png")
            assert example["image/segmentation/class/format"] == "raw"
            expected = np.vectorize(lambda each: id2label[each].trainId)(ids)
            assert np.array_equal(
                example[LABEL], expected * 1000
            )  # CITYSCAPES_PANOPTIC_INFORMATION's divisor


@pytest.mark.slow
def test_the_ignore_index_of_many_classes_is_below_the_divisor(root):
    """`get_semantic_and_panoptic_label` in deeplab2/data/dataset_utils.py refuses any other."""
    (example,) = examples(root, "wide")
    assert np.unique(example[LABEL]).tolist() == [0, 255_000, 299_000, 300_000]


@pytest.mark.slow
def test_coco_panoptic_is_numbered_as_deeplab2_reads_it(root, shared):
    """Its `COCO_PANOPTIC_INFORMATION` has the divisor 256, void 0, and the things 1 to 80 of 133 classes."""
    ids = [
        each["id"]
        for each in json.loads((shared / "data/coco-panoptic/panoptic_coco_categories.json").read_text())
    ]
    read = {each["image/filename"]: each[LABEL] for each in examples(root, "coco")}
    for annotation in json.loads((root / "coco/panoptic_examples.json").read_text())["annotations"]:
        segments = label_sets.pixels(root / "coco/panoptic_examples" / annotation["file_name"]) @ [
            1,
            256,
            65536,
        ]
        expected, seen = np.zeros(segments.shape, int), []
        for segment in (each for each in annotation["segments_info"] if not each["iscrowd"]):
            seen.append(ids.index(segment["category_id"]) + 1)
            expected[segments == segment["id"]] = seen[-1] * 256 + (seen[-1] <= 80) * seen.count(seen[-1])
        assert 257 in expected and 0 in expected
        assert np.array_equal(read[str(annotation["image_id"])].reshape(expected.shape), expected)


@pytest.mark.slow
def test_panoptic_examples_equal_cityscapesscripts_segments(root):
    prepared = root / "city/gtFine/cityscapes_panoptic_val_trainId"
    annotations = json.loads(prepared.with_suffix(".json").read_text())["annotations"]
    read = {each["image/filename"]: each for each in examples(root, "panoptic", "val")}
    assert len(read) == len(annotations) == 2
    for annotation in annotations:
        ids = read_png(prepared, annotation["file_name"]) @ np.array([1, 256, 65536])
        expected, seen = np.full(ids.shape, 255_000), []
        for segment in (each for each in annotation["segments_info"] if not each["iscrowd"]):
            label = segment["category_id"]
            seen.append(label)
            expected[ids == segment["id"]] = label * 1000 + (seen.count(label) if label >= 11 else 0)
        example = read[annotation["image_id"]]
        assert example["image/segmentation/class/format"] == "raw"
        assert np.array_equal(example[LABEL], expected)


@pytest.mark.slow
def test_tensorflow_sees_the_labelled_image_whatever_its_format(root):
    read = {each["image/filename"]: each for each in examples(root, "odd")}
    assert read["plain"]["image/format"] == "jpeg"
    assert read["plain"]["image/encoded"].tobytes() == (root / "odd/images/plain.jpg").read_bytes()
    for name in ("turned.jpg", "alpha.png", "other.webp"):
        example, upright = (
            read[Path(name).stem],
            ImageOps.exif_transpose(Image.open(root / "odd/images" / name)),
        )
        assert example["image/format"] == "png"
        assert np.array_equal(example["pixels"], upright.convert("RGB"))


@pytest.mark.slow
def test_davis_sequences_equal_the_source(root):
    read = examples(root, "video-davis")
    assert [each["video_id"] for each in read] == ["bear", "tennis"]
    for video in read:
        frames = sorted(root.glob(f"davis/JPEGImages/480p/{video['video_id']}/*"))
        masks = sorted(root.glob(f"davis/Annotations/480p/{video.pop('video_id')}/*"))
        assert [each.tobytes() for each in video.pop("image/encoded")] == [
            file.read_bytes() for file in frames
        ]
        assert np.array_equal(
            video.pop("segmentation/object/encoded"), [np.array(Image.open(each)) for each in masks]
        )
        assert video.pop("pixels").shape == (2, 480, 854, 3)
        assert video == {
            "clip/frames": 2,
            "image/format": "JPEG",
            "image/channels": 3,
            "image/height": 480,
            "image/width": 854,
            "segmentation/object/format": "PNG",
            "segmentation/object/height": 480,
            "segmentation/object/width": 854,
        }


@pytest.mark.slow
def test_25_videos_in_10_shards_are_all_there(root):
    assert list(shards(root, "video-many")) == [f"train-0000{n}-of-00010.tfrecord" for n in range(10)]
    read = examples(root, "video-many")
    assert [each["video_id"] for each in read] == [f"v{n:02d}" for n in range(25)]
    assert [np.unique(each["segmentation/object/encoded"]).tolist() for each in read] == [
        [0, n + 1, 255] for n in range(25)
    ]


@pytest.mark.slow
def test_a_video_of_mixed_formats_is_all_png(root):
    (video,) = examples(root, "video-mixed")
    assert video["image/format"] == "PNG"
    assert [each[:4].tobytes() for each in video["image/encoded"]] == [b"\x89PNG"] * 2
    assert np.array_equal(video["pixels"][1], coco_sets.pixels(1))


def test_validation_videos_take_one_shard(tmp_path):
    source = write_videos(tmp_path / "source", 2)
    coco_sets.put(source / "ImageSets/2017/val.txt", b"v00\nv01\n")
    export(source, tmp_path / "out")
    assert [path.name for path in tmp_path.glob("out/[!.]*")] == ["val-00000-of-00001.tfrecord"]


def test_a_video_too_large_for_one_message_is_an_error(run, tmp_path, monkeypatch):
    segrecord.convert(write_videos(tmp_path / "source", 1), tmp_path / "records", workers=1)
    monkeypatch.setattr(tfrecord, "MAX_MESSAGE_BYTES", 1000)
    result = run("export", tmp_path / "records", tmp_path / "out", "--to", "tfrecord")
    assert result.status == 1 and "video 'v00'" in result.err and not (tmp_path / "out").exists()
