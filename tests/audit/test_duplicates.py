import itertools

import numpy as np
from PIL import Image

from tests.audit.conftest import jpeg, photo, written


def unlabelled(images):
    return [{"key": key, "image": image, "label_map": None} for key, image in images.items()]


def test_altered_copies_of_real_photographs_are_found_and_nothing_else(audit, shared, tmp_path):
    files = sorted((shared / "data/coco128/train2017").iterdir())
    turns = (None, Image.Transpose.FLIP_LEFT_RIGHT, Image.Transpose.ROTATE_90)
    copies = {}
    for file, (scale, quality, turn) in zip(files, itertools.product((1, 0.4, 1.3), (95, 25), turns)):
        image = Image.open(file).convert("RGB")
        image = image.resize((int(image.width * scale), int(image.height * scale)))
        copies[file.stem] = jpeg(np.asarray(image if turn is None else image.transpose(turn)), quality)
    records = written(
        tmp_path / "r", train=unlabelled({file.stem: file for file in files}), val=unlabelled(copies)
    )
    assert audit(records)["duplicates"] == [[f"train/{key}", f"val/{key}"] for key in copies]


def test_copies_within_a_split_stretched_lossless_or_turned_by_exif_are_one_group(audit, tmp_path):
    picture, exif = photo(0, 200, 300), Image.Exif()
    exif[0x0112] = 6
    images = {
        "a": jpeg(picture),
        "b": picture,
        "c": np.asarray(Image.fromarray(picture).resize((160, 160))),
        "d": jpeg(np.rot90(picture), exif=exif),
        "e": jpeg(picture),
        **{f"other {n}": photo(n, 200, 300) for n in range(1, 9)},
    }
    found = audit(written(tmp_path / "r", train=unlabelled(images)))
    assert found["duplicates"] == [[f"train/{key}" for key in "abcde"]]


def test_a_slow_pan_does_not_chain_and_its_leak_is_found(audit, tmp_path):
    wide = Image.fromarray(photo(0, 256, 512))
    frames = {
        f"{n:03}": np.asarray(wide.resize((128, 128), box=(0.3 * n, 0, 0.3 * n + 256, 256)))
        for n in range(200)
    }
    copy = {"copy": jpeg(frames["100"][:, ::-1], 95)}
    groups = audit(written(tmp_path / "r", train=unlabelled(frames), val=unlabelled(copy)))["duplicates"]
    assert {"train/100", "val/copy"} <= set(groups[0])
    assert 2 < max(map(len, groups)) < 50 and sum(map(len, groups)) == len(set(itertools.chain(*groups)))


def test_frames_of_a_fixed_camera_in_which_something_moved_are_no_copies(audit, tmp_path):
    frames = {n: photo(0, 300, 400) for n in range(6)}
    for n, frame in frames.items():
        frame[100:120, 30 * n : 30 * n + 12] = 255
    assert audit(written(tmp_path / "r", train=unlabelled(frames)))["duplicates"] == []


def test_blank_images_are_copies_only_as_the_same_file(audit, tmp_path):
    images = {"a": (40, 0), "b": (50, 0), "c": (40, 0), "d": (40, 255)}
    images = {key: np.full((side, side, 3), gray, np.uint8) for key, (side, gray) in images.items()}
    assert audit(written(tmp_path / "r", train=unlabelled(images)))["duplicates"] == [["train/a", "train/c"]]


def test_copies_of_any_bands_are_found(audit, tmp_path):
    images = {n: np.dstack([photo(n), photo(n + 9)]).astype(np.float32) * 0.001 for n in range(4)}
    records = written(tmp_path / "r", train=unlabelled(images), val=unlabelled({"x": images[2][::-1]}))
    found = audit(records)
    assert (found["duplicates"], found["outliers"]) == ([["train/2", "val/x"]], [])
