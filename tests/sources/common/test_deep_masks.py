import itertools

import cv2
import numpy as np
import pytest
import tifffile

from segrecord.core.problems import BadItem
from segrecord.formats.label_images import as_numbers, read_label
from tests.sources.label_sets import convert, maps, row, stripes, write


def numbers(path):
    return as_numbers(read_label(path), path)


@pytest.mark.parametrize("dtype", ["?", "u1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"])
def test_tiffs_of_every_type_give_back_the_array_that_was_saved(tmp_path, dtype):
    mask, path = stripes(0, 1, 2, 300, dtype=int).astype(dtype), tmp_path / "a.tif"
    forms = [(mask, {})]
    if dtype in ("u1", "u2"):
        forms += [(np.dstack([mask] * 3), {"photometric": "rgb"})]
        forms += [(np.stack([mask] * 3), {"photometric": "rgb", "planarconfig": "separate"})]
    for (values, form), order, compression in itertools.product(forms, "<>", (None, "zlib")):
        tifffile.imwrite(path, values, byteorder=order, compression=compression, **form)
        assert np.array_equal(numbers(path), mask), (form, order, compression)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("alpha", [[], [stripes(65535, dtype="u2")]])
def test_16_bit_color_keeps_its_low_byte(tmp_path, name, alpha):
    def saved(mask):
        cv2.imwrite(str(tmp_path / name), np.dstack([mask[..., ::-1], *alpha]))
        return tmp_path / name

    for values in ((0, 1, 2), (0, 1, 300, 65535)):
        mask = stripes(*values, dtype="u2")
        assert np.array_equal(numbers(saved(np.dstack([mask] * 3))), mask)
    for colors in (stripes((0, 0, 0), (200, 10, 0), dtype="u2"), stripes((0,) * 3, (128,) * 3, dtype="u2")):
        for stretch in (1, 257):
            assert np.array_equal(read_label(saved(colors * stretch)), colors)


@pytest.mark.parametrize(
    ("values", "options", "cause"),
    [
        (stripes(0, 0.5, dtype="f8"), {}, "not whole numbers"),
        (stripes(0, 2**40, dtype="i8"), {}, "at most 32 bits"),
        (np.zeros((2, 6, 8), "i8"), {}, "several pages"),
        (stripes(0, dtype="i8"), {"extratags": [(274, "H", 1, 3)]}, "rotation"),
    ],
)
def test_what_cannot_be_kept_is_refused(tmp_path, values, options, cause):
    tifffile.imwrite(tmp_path / "a.tif", values, **options)
    with pytest.raises(BadItem, match=cause):
        read_label(tmp_path / "a.tif")


@pytest.mark.filterwarnings("ignore:Truncated File Read")
def test_a_cut_off_file_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", stripes(1, dtype="i8"))
    for end in (6, 100, -9):
        with pytest.raises(BadItem, match="cannot be read"):
            read_label(write(tmp_path, {"b.tif": (tmp_path / "a.tif").read_bytes()[:end]}) / "b.tif")


def test_such_masks_convert(tmp_path):
    write(tmp_path, {"images/a.jpg": 0, "images/b.jpg": 0, "masks/a.png": b""})
    cv2.imwrite(str(tmp_path / "masks/a.png"), np.dstack([stripes(0, 1, 2, dtype="u2")] * 3))
    tifffile.imwrite(tmp_path / "masks/b.tif", stripes(3, 0, dtype="i8"))
    assert maps(convert(tmp_path, tmp_path)["train"]) == {"a": row(0, 1, 2), "b": row(3, 0)}
