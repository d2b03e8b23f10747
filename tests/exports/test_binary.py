import ast

import numpy as np
import pytest
from cityscapesscripts.helpers.labels import id2label
from PIL import Image

import segrecord
from tests import coco_sets
from tests.sources import cityscapes_set


@pytest.fixture(scope="module")
def original_transform(shared):
    """ENet's own `_val_sync_transform`, without the module around it, which imports torchvision."""
    module = ast.parse((shared / "originals/enet_preprocess.py.txt").read_text())
    module.body = [node for node in module.body if getattr(node, "name", "") == "_val_sync_transform"]
    names = {"Image": Image, "np": np}
    exec(compile(module, "enet_preprocess", "exec"), names)
    return names["_val_sync_transform"]


@pytest.fixture(scope="module")
def city(tmp_path_factory):
    root = tmp_path_factory.mktemp("city")
    cityscapes_set.build(root / "source", size=(48, 96), splits={"val": 1, "test": 1})
    segrecord.convert(root / "source", root / "records", workers=1)
    return root


def normalised(pixels):
    """torchvision's ToTensor and Normalize. Each float64 step, rounded, is that step in float32."""
    values = pixels.transpose(2, 0, 1).astype(np.float64)
    mean, std = (np.float32(each)[:, None, None] for each in ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]))
    values = np.float32(values / 255).astype(np.float64)
    values = np.float32(values - mean).astype(np.float64)
    return np.float32(values / std)


def train_ids(label_ids):
    return np.array([id2label[each].trainId for each in range(34)], np.int32)[label_ids]


# The long side becomes 960, 481 (a margin of 0.5), 483 (1.5), 653.99..., and 480.
@pytest.mark.parametrize("size", [(512, 1024), (400, 401), (161, 160), (109, 80), (64, 64)])
def test_files_equal_enets_byte_for_byte(run, original_transform, tmp_path, size):
    source = cityscapes_set.build(tmp_path / "source", size=size, splits={"val": 1})
    segrecord.convert(source, tmp_path / "records", workers=1)
    assert run("export", tmp_path / "records", tmp_path / "out", "--to", "bin").status == 0
    (image,), (labels,) = source.rglob("*leftImg8bit.png"), source.rglob("*labelIds.png")
    pixels, label_ids = original_transform(Image.open(image).convert("RGB"), Image.open(labels))
    assert sorted(path.name for path in tmp_path.glob("out/[!.]*")) == [f"{image.stem}.bin", "labels"]
    assert (tmp_path / "out" / f"{image.stem}.bin").read_bytes() == normalised(pixels).tobytes()
    assert (tmp_path / "out/labels" / f"{image.stem}.bin").read_bytes() == train_ids(label_ids).tobytes()


@pytest.mark.parametrize("dtype", ["uint8", "float16"])
@pytest.mark.parametrize(("size", "window"), [("40x48", np.s_[:, 28:68]), ("96x20", np.s_[14:34])])
def test_size_and_type(run, city, tmp_path, dtype, size, window):
    assert (
        run("export", city / "records/val", tmp_path, "--to", "bin", "--size", size, "--dtype", dtype).status
        == 0
    )
    (image,), (labels,) = city.glob("source/*/val/*/*8bit.png"), city.glob("source/*/val/*/*labelIds.png")
    pixels = np.array(Image.open(image))[window]
    expected = pixels.transpose(2, 0, 1) if dtype == "uint8" else normalised(pixels).astype(dtype)
    assert (tmp_path / f"{image.stem}.bin").read_bytes() == expected.tobytes()
    expected = train_ids(np.array(Image.open(labels))[window])
    assert (tmp_path / f"labels/{image.stem}.bin").read_bytes() == expected.tobytes()


def test_each_split_has_a_folder_and_only_labelled_ones_have_labels(run, city, tmp_path):
    assert run("export", city / "records", tmp_path, "--to", "bin", "--size", "8").status == 0
    assert sorted(str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*.bin")) == [
        "test/berlin_000000_000019_leftImg8bit.bin",
        "val/frankfurt_000000_000019_leftImg8bit.bin",
        "val/labels/frankfurt_000000_000019_leftImg8bit.bin",
    ]


def test_two_samples_of_one_name_are_an_error(run, tmp_path):
    for folder in ("a", "b"):
        coco_sets.put(tmp_path / f"source/images/{folder}/x.jpg", coco_sets.encoded(coco_sets.pixels()))
        mask = coco_sets.encoded(coco_sets.pixels()[..., 0] % 3, "PNG")
        coco_sets.put(tmp_path / f"source/masks/{folder}/x.png", mask)
    segrecord.convert(tmp_path / "source", tmp_path / "records", workers=1)
    result = run("export", tmp_path / "records", tmp_path / "out", "--to", "bin")
    assert result.status == 1 and "'a/x' and 'b/x' would both be written" in result.err
    assert not (tmp_path / "out").exists()
