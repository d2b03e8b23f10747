import json

import mindspore.dataset as ds
import numpy as np
import pytest
from PIL import Image

import segrecord
from tests.dropins.maskrcnn.conftest import coco, old  # noqa: F401
from tests.dropins.maskrcnn.oracle import EVAL, TRAIN, tool

# ruff: noqa: F811


def rows_of(first):
    """By MindSpore's own reader."""
    rows = ds.MindDataset(str(first), shuffle=False, num_parallel_workers=1)
    iterator = rows.create_dict_iterator(num_epochs=1, output_numpy=True)
    return [[(name, row[name].shape, row[name].tobytes()) for name in sorted(row)] for row in iterator]


def one_image_set(folder, size, objects, orientation=1):
    """Records of one image, which `orientation` turns to `size`."""
    folder.mkdir()
    pixels = np.zeros((*(size[::-1] if orientation > 4 else size), 3), np.uint8)
    pixels[:8] = 255
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(pixels).save(folder / "a.jpg", exif=exif)
    square = {"image_id": 1, "category_id": 1, "segmentation": [[1, 1, 5, 1, 5, 5, 1, 5]]}
    images = [{"id": 1, "file_name": "a.jpg", "height": size[0], "width": size[1]}]
    data = {"images": images, "annotations": [square] * objects, "categories": [{"id": 1, "name": "a"}]}
    (folder / "annotations.json").write_text(json.dumps(data))
    segrecord.convert(folder, folder / "records", workers=1)
    return folder / "records"


def test_the_export_holds_the_originals_rows_and_the_original_reads_it(coco, old, tmp_path, run, capfd):
    segrecord.convert(coco.root, tmp_path / "records", splits=["train"], workers=1)
    out = tmp_path / "out"
    assert run("export", tmp_path / "records", out, "--to", "modelzoo").status == 0
    assert sorted(file.name for file in out.glob("[!.]*")) == [
        f"maskrcnn.mindrecord{n}{end}" for n in range(8) for end in ("", ".db")
    ]
    assert {file.stat().st_mode & 0o777 for file in out.glob("[!.]*")} == {out.stat().st_mode & 0o666}
    assert sorted(rows_of(out / "maskrcnn.mindrecord0")) == sorted(rows_of(old / f"{TRAIN}0"))

    original, usual = tool(coco.shared), ds.config.get_prefetch_size()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(original, "DEFAULTS", {**original.DEFAULTS, "img_width": 160, "img_height": 96})
        original.read(out, samples="2", workers=1)
    ds.config.set_prefetch_size(usual)
    assert json.loads(capfd.readouterr().out)["samples_per_second"] > 0


@pytest.mark.parametrize(("shards", "first"), [(1, "maskrcnn.mindrecord"), (3, "maskrcnn.mindrecord0")])
def test_rows_keep_their_order_and_unlabelled_images_get_placeholders(old, tmp_path, run, shards, first):
    assert run("export", old / EVAL, tmp_path / "out", "--to", "modelzoo", "--shards", shards).status == 0
    assert rows_of(tmp_path / "out" / first) == rows_of(old / EVAL)


def test_a_rotated_photo_is_written_upright(tmp_path, run):
    records = one_image_set(tmp_path / "set", (16, 24), objects=130, orientation=6)
    result = run("export", records, tmp_path / "out", "--to", "modelzoo", "--shards", 1)
    assert "130 objects. Set max_instance_count" in result.err
    rows = ds.MindDataset(str(tmp_path / "out/maskrcnn.mindrecord"), ["image"], num_parallel_workers=1)
    ((image,),) = rows.map(ds.vision.Decode()).create_tuple_iterator(num_epochs=1, output_numpy=True)
    assert image.shape == (16, 24, 3)
    assert image[:, 17:].min() > 200 and image[:, :15].max() < 50


def test_rows_may_outgrow_the_usual_page_but_not_the_largest(tmp_path, run):
    large, huge = (one_image_set(tmp_path / str(n), (1000, 1000), objects=n) for n in (40, 300))
    assert run("export", large, tmp_path / "large", "--to", "modelzoo", "--shards", 1).status == 0
    assert segrecord.open(tmp_path / "large/maskrcnn.mindrecord")[0].masks.sum() == 40 * 16
    result = run("export", huge, tmp_path / "huge", "--to", "modelzoo")
    assert result.status == 1
    assert "sample '1' would take 300," in result.err
    assert not (tmp_path / "huge").exists()
