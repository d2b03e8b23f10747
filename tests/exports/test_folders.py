import csv
import io

import numpy as np
import pytest
from PIL import Image

import segrecord
from tests import coco_sets
from tests.sources import cityscapes_set, label_sets


def assert_round_trip(run, source, tmp_path):
    segrecord.convert(source, tmp_path / "records", workers=1)
    assert run("export", tmp_path / "records", tmp_path / "out", "--to", "folders").status == 0
    again = label_sets.convert(tmp_path / "out", tmp_path)
    assert set(again) == {path.parent.name for path in tmp_path.glob("records/*/manifest.json")}
    for split, theirs in again.items():
        ours = segrecord.open(tmp_path / "records" / split)
        assert (theirs.classes, theirs.column("key")) == (ours.classes, ours.column("key"))
        for before, after in zip(ours, theirs):
            assert np.array_equal(before.image, after.image) and np.array_equal(
                before.label_map, after.label_map
            )


def test_every_split_of_cityscapes_converts_back(run, tmp_path):
    source = cityscapes_set.build(tmp_path / "city", splits={"train": 2, "val": 1, "test": 1})
    assert_round_trip(run, source, tmp_path)
    assert not (tmp_path / "out/masks/test").exists()


@pytest.mark.parametrize(
    ("names", "values"),
    [
        (["background", 'a, "b"'], (0, 255)),  # Nothing but ignore, which must not become the object.
        (["=1+1", "-a", "'=b", "@c'", "'d'", "+"], (0, 1, 2, 3)),
        (["7", "猫", "value"], (2, 1, 255)),
        ([f"class {n}" for n in range(300)], (0, 255, 299, 65535)),
    ],
)
def test_odd_classes_and_rotated_images_convert_back(run, tmp_path, names, values):
    ignore, table, turned = 255 if len(names) < 256 else 65535, io.StringIO(), Image.Exif()
    turned[0x0112] = 6
    cells = [f"'{name}" if name.lstrip("'")[0] in "=+-@" else name for name in names]
    rows = [("value", "name"), *enumerate(cells), (ignore, "__ignore__")]
    csv.writer(table, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    mask = label_sets.stripes(*values, dtype=np.min_scalar_type(ignore))
    image = coco_sets.encoded(coco_sets.pixels(0, *label_sets.SHAPE[::-1]), exif=turned)
    files = {"classes.csv": table.getvalue(), "images/a/b.1.jpg": image, "masks/a/b.1.png": mask}
    assert_round_trip(run, label_sets.write(tmp_path / "source", files), tmp_path)
    assert np.array_equal(label_sets.pixels(tmp_path / "out/masks/train/a/b.1.png"), mask)
    assert segrecord.open(tmp_path / "records/train").classes == names
    with (tmp_path / "out/classes.csv").open(encoding="utf-8", newline="") as file:
        assert not any(cell[0] in "=+-@" for row in csv.reader(file) for cell in row)
